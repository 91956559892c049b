// Keeps a warp together over volatile memory: of the lanes that wait at steps, only the earliest go on.
//
// Those may be spinning on what a later lane has yet to do, as Volta and later GPUs permit. A long loop looks
// the same from here, so the later lanes wait long the first time, and briefly once the kernel is known to spin.
#include "runtime.h"

// These count steps, summed over the lanes that run.
enum { PATIENCE = 1 << 22, PATIENCE_WITH_SPINNERS = 1 << 11 };

static uint32_t earliest(const struct xr_thread *lanes, uint32_t among) {
  uint64_t least = UINT64_MAX;
  uint32_t found = 0;
  XR_EACH_LANE(i, among) {
    if (lanes[i].value < least) least = lanes[i].value, found = 0;
    found |= (uint32_t)(lanes[i].value == least) << i;
  }
  return found;
}

static bool runs_out_of_patience(struct xr_worker *w, struct xr_warp *warp, uint32_t running) {
  bool *spins = &w->job->kernel->lanes_spin, known = __atomic_load_n(spins, __ATOMIC_RELAXED);
  if (known ? warp->waited < PATIENCE_WITH_SPINNERS && !w->rotate : warp->waited < PATIENCE) {
    warp->waited += __builtin_popcount(running) * (w->rotate ? XR_TURNS_A_POLL : 1);
    return false;
  }
  if (!known) __atomic_store_n(spins, true, __ATOMIC_RELAXED);
  warp->waited = PATIENCE;
  return true;
}

uint32_t xr_end_steps(struct xr_worker *w, unsigned index) {
  struct xr_warp *warp = &w->warps[index];
  // A lane that is ready may yet come to an earlier step than any.
  uint32_t going = warp->ready ? 0 : earliest(&w->threads[32 * index], warp->stepping);
  if (going == warp->stepping) {
    warp->waited = 0;
  } else if (runs_out_of_patience(w, warp, going | warp->ready)) {
    going = warp->stepping;
  }
  warp->stepping &= ~going;
  return going;
}
