// What the scheduler tells the checker: who meets at each barrier and warp operation, and who fails to.
#include "check.h"

struct xr_act xr_act_waiting(struct xr_runner *r, unsigned thread) {
  struct xr_act act = xr_act_of(r->check, (struct xr_record){r->resumed, r->threads[thread].site, thread, 0});
  return act.block = r->block, act;
}

static bool is_live(const struct xr_worker *w, unsigned thread) {
  return w->warps[thread / 32].live >> thread % 32 & 1;
}

static unsigned first_live(const struct xr_worker *w) {
  unsigned thread = 0;
  while (!is_live(w, thread)) thread++;
  return thread;
}

static void report_pair(struct xr_runner *r, int cause, unsigned thread, unsigned other) {
  struct xr_finding finding = {.cause = cause, .act = xr_act_waiting(r, thread)};
  finding.other = cause == XR_WAITS_ELSEWHERE ? xr_act_waiting(r, other) : (struct xr_act){{0}, r->block, other, 0};
  xr_report(r, finding);
}

void xr_check_wait(struct xr_runner *r, unsigned op, unsigned mask, unsigned operand, void *const *frame) {
  r->threads[r->thread].site = xr_site_of(r, frame);
  if (op >= XR_SHUFFLE && !(mask >> r->thread % 32 & 1)) {
    xr_report(r, (struct xr_finding){.cause = XR_NOT_IN_MASK, .act = xr_act_now(r, 0, frame), .size = mask});
  }
  r->threads[r->thread].meets_anywhere = op == XR_BARRIER && operand;
  if (op == XR_NAMED) xr_order_arrive(r, operand, mask);
  if (op == XR_WARPS) xr_order_arrive(r, XR_NAMED_BARRIERS + (r->thread / 32 & -operand), true);
}

void xr_check_barrier(struct xr_worker *w) {
  struct xr_runner *r = w->runner;
  unsigned first = first_live(w);
  for (unsigned i = 0; i < w->thread_count; i++) {
    if (!is_live(w, i)) report_pair(r, XR_NEVER_ARRIVES, first, i);
    if (r->threads[i].site != r->threads[first].site && !r->threads[i].meets_anywhere) {
      report_pair(r, XR_WAITS_ELSEWHERE, first, i);
    }
  }
  xr_order_block(r);
}

void xr_check_group_barrier(struct xr_worker *w, unsigned barrier) { xr_order_open(w->runner, barrier); }

// A lane outside the mask is often read, and its value dropped. One inside it was counted on.
void xr_check_meeting(struct xr_worker *w, unsigned warp, uint32_t group) {
  XR_EACH_LANE(lane, group) {
    const struct xr_thread *thread = &w->threads[32 * warp + lane];
    unsigned source = 32 * warp + thread->operand;
    if (thread->op == XR_SHUFFLE && (thread->mask & ~group) >> thread->operand & 1 && source < w->thread_count) {
      report_pair(w->runner, XR_SOURCE_RETURNED, 32 * warp + lane, source);
    }
  }
  xr_order_lanes(w->runner, warp, group);
}

void xr_check_deadlock(struct xr_worker *w) {
  struct xr_runner *r = w->runner;
  unsigned waiting = first_live(w), from = 0;
  for (unsigned warp = (w->thread_count + 31) / 32; warp--;) {
    if (w->warps[warp].meeting) from = 32 * warp, waiting = from + __builtin_ctz(w->warps[warp].meeting);
  }
  for (unsigned i = from; i < w->thread_count; i++) {
    bool differs = r->threads[i].site != r->threads[waiting].site || w->threads[i].mask != w->threads[waiting].mask;
    if (is_live(w, i) && differs) report_pair(r, XR_WAITS_ELSEWHERE, waiting, i);
  }
  unsigned absent = 0;
  while (absent < w->thread_count && is_live(w, absent)) absent++;
  report_pair(r, absent < w->thread_count ? XR_NEVER_ARRIVES : XR_WAITS_ELSEWHERE, waiting, absent % w->thread_count);
}
