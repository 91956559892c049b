// Schedules the threads of one block on one core.
//
// A kernel's entry runs threads one after another in a plain loop, and comes here only when one
// must wait. That thread keeps the stack it is on, and a new fiber takes up the loop at the next
// thread. So a block in which nothing waits costs nothing here.
#include <stdio.h>
#include <string.h>

#include "runtime.h"

// The stack of the fiber that loops over the blocks.
enum { BLOCK_LOOP_STACK = 0 };

static uint32_t lanes_below(unsigned count) { return count >= 32 ? ~0u : (1u << count) - 1; }

static unsigned warp_count(const struct xr_worker *w) { return (w->thread_count + 31) / 32; }

static void begin_block(struct xr_worker *w) {
  w->scheduling = true;
  w->rotate = false;
  w->live = w->thread_count;
  w->started = w->arrived = w->votes = 0;
  memset(w->at_named_barrier, 0, sizeof w->at_named_barrier);
  w->running_stack = BLOCK_LOOP_STACK;
  for (unsigned i = 0; i < warp_count(w); i++) {
    uint32_t lanes = lanes_below(w->thread_count - 32 * i);
    w->warps[i] = (struct xr_warp){.live = lanes, .ready = lanes};
  }
  w->ready_warps = lanes_below(warp_count(w));
}

static void wake(struct xr_worker *w, unsigned warp, uint32_t lanes) {
  w->warps[warp].ready |= lanes;
  if (lanes) w->ready_warps |= 1u << warp;
}

static void release_barrier(struct xr_worker *w) {
  if (w->runner) xr_check_barrier(w);
  w->barrier_result = w->votes;
  w->arrived = w->votes = 0;
  for (unsigned i = 0; i < warp_count(w); i++) wake(w, i, w->warps[i].live);
}

static void try_warps_barrier(struct xr_worker *w, unsigned warp, unsigned count) {
  unsigned first = warp & ~(count - 1);
  unsigned end = first + count < warp_count(w) ? first + count : warp_count(w);
  for (unsigned i = first; i < end; i++) {
    if (w->warps[i].at_warps_barrier != w->warps[i].live) return;
    if (w->warps[i].live && w->threads[32 * i + __builtin_ctz(w->warps[i].live)].operand != count) return;
  }
  if (w->runner) xr_check_group_barrier(w, XR_NAMED_BARRIERS + first);
  for (unsigned i = first; i < end; i++) {
    w->warps[i].at_warps_barrier = 0;
    wake(w, i, w->warps[i].live);
  }
}

static void release_named_barrier(struct xr_worker *w, unsigned name) {
  if (w->runner) xr_check_group_barrier(w, name);
  w->at_named_barrier[name] = 0;
  for (unsigned i = 0; i < w->started; i++) {
    struct xr_thread *thread = &w->threads[i];
    if (thread->op == XR_NAMED && thread->operand == name && thread->mask)
      thread->mask = 0, wake(w, i / 32, 1u << i % 32);
  }
}

static uint32_t lanes_holding(const struct xr_thread *lanes, uint32_t among, uint64_t value) {
  uint32_t found = 0;
  XR_EACH_LANE(i, among) found |= (uint32_t)(lanes[i].value == value) << i;
  return found;
}

// Gives each lane of a group the set of lanes that hold its value.
static void match(struct xr_thread *lanes, uint32_t group) {
  while (group) {
    uint32_t same = lanes_holding(lanes, group, lanes[__builtin_ctz(group)].value);
    XR_EACH_LANE(i, same) lanes[i].value = same;
    group &= ~same;
  }
}

static void shuffle(struct xr_thread *lanes, uint32_t group) {
  uint64_t values[32] = {0};  // CUDA leaves an absent lane's value undefined
  XR_EACH_LANE(i, group) values[i] = lanes[i].value;
  XR_EACH_LANE(i, group) lanes[i].value = values[lanes[i].operand];
}

static int64_t combine(unsigned op, int64_t a, int64_t b) {
  switch (op) {
    case XR_ADD: return a + b;
    case XR_MIN: return a < b ? a : b;
    case XR_MAX: return a > b ? a : b;
    case XR_AND: return a & b;
    case XR_XOR: return a ^ b;
    default: return a | b;  // in a ballot each lane brings its own bit
  }
}

static void reduce(struct xr_thread *lanes, uint32_t group, unsigned op) {
  int64_t total = lanes[__builtin_ctz(group)].value;
  XR_EACH_LANE(i, group & (group - 1)) total = combine(op, total, lanes[i].value);
  XR_EACH_LANE(i, group) lanes[i].value = total;
}

// Carries out the warp operation that a lane waits at, if all the lanes that it names are there.
static void try_meeting(struct xr_worker *w, unsigned warp, unsigned lane) {
  struct xr_thread *lanes = &w->threads[32 * warp];
  uint32_t mask = lanes[lane].mask, group = mask & w->warps[warp].live;
  unsigned op = lanes[lane].op;
  if (group & ~w->warps[warp].meeting) return;
  XR_EACH_LANE(i, group) {
    if ((lanes[i].mask & w->warps[warp].live) != group || lanes[i].op != op) return;
  }
  if (w->runner) xr_check_meeting(w, warp, group);
  if (op == XR_SHUFFLE) {
    shuffle(lanes, group);
  } else if (op == XR_MATCH) {
    match(lanes, group);
  } else {
    reduce(lanes, group, op);
  }
  w->warps[warp].meeting &= ~group;
  wake(w, warp, group);
}

static void converge(struct xr_worker *w, unsigned warp) {
  match(&w->threads[32 * warp], w->warps[warp].converging);
  wake(w, warp, w->warps[warp].converging);
  w->warps[warp].converging = 0;
}

// Its value orders a lane among those that wait at steps: the deepest in calls first, then the earliest place.
static void wait_at_step(struct xr_worker *w, unsigned id, uint32_t place) {
  struct xr_warp *warp = &w->warps[id / 32];
  uint32_t bit = 1u << id % 32, depth = (warp->has_stepped & bit ? w->call_depths[id] : 0) + (place == XR_ENTERING);
  w->threads[id].value = (uint64_t)~depth << 32 | place;
  w->call_depths[id] = depth - (place == XR_LEAVING);
  warp->stepping |= bit, warp->has_stepped |= bit;
}

// Threads that have returned count as having arrived wherever others wait for them.
static void retire(struct xr_worker *w, unsigned first, unsigned end) {
  w->live -= end - first;
  for (unsigned i = first / 32; 32 * i < end; i++) {
    struct xr_warp *warp = &w->warps[i];
    uint32_t gone = lanes_below(end - 32 * i) & ~(first > 32 * i ? lanes_below(first - 32 * i) : 0);
    warp->live &= ~gone;
    warp->ready &= ~gone;
    if (!warp->ready && warp->converging) converge(w, i);
    if (!warp->ready) w->ready_warps &= ~(1u << i);
    XR_EACH_LANE(lane, warp->meeting) {
      if (warp->meeting >> lane & 1) try_meeting(w, i, lane);
    }
    if (warp->stepping && !warp->ready) wake(w, i, xr_end_steps(w, i));
  }
  if (w->arrived && w->arrived == w->live) release_barrier(w);
}

// Opens the barriers of wide tiles whose missing threads have returned, and reports whether there was any.
static bool wake_stragglers(struct xr_worker *w) {
  for (unsigned i = 0; i < warp_count(w); i++) {
    struct xr_warp *warp = &w->warps[i];
    if (warp->at_warps_barrier) {
      try_warps_barrier(w, i, w->threads[32 * i + __builtin_ctz(warp->at_warps_barrier)].operand);
    }
  }
  return w->ready_warps;
}

static void fail_deadlocked(struct xr_worker *w) {
  if (w->runner) xr_check_deadlock(w);
  char message[XR_MESSAGE_SIZE] = "its threads wait at different barriers";
  for (unsigned i = 0; i < warp_count(w); i++) {
    if (!w->warps[i].meeting) continue;
    unsigned thread = 32 * i + __builtin_ctz(w->warps[i].meeting);
    snprintf(message, sizeof message,
             "thread %u of a block waits in a warp operation for the lanes of mask 0x%08x, some of which wait "
             "elsewhere (%u threads are at __syncthreads)",
             thread, w->threads[thread].mask, w->arrived);
    break;
  }
  xr_fail(&w->work, XR_DEADLOCKED, message);
}

// Chooses the thread to follow the last ready lane of a warp. Staying with the warp keeps few
// stacks in use, but a thread that polls may be waiting for another warp.
static unsigned next_after_warp(struct xr_worker *w, unsigned index) {
  struct xr_warp *warp = &w->warps[index];
  if (warp->converging && (!warp->ready || w->rotate)) converge(w, index);
  if (warp->stepping) wake(w, index, xr_end_steps(w, index));
  if (!warp->ready) w->ready_warps &= ~(1u << index);
  if (!warp->ready || w->rotate) {
    w->rotate = false;
    if (!w->ready_warps && !wake_stragglers(w)) fail_deadlocked(w);
    uint32_t later = w->ready_warps & ~1u << index;
    index = __builtin_ctz(later ? later : w->ready_warps);
  }
  return 32 * index + __builtin_ctz(w->warps[index].ready);
}

static struct xr_resume start_fiber(struct xr_worker *w) {
  if (w->free_count) {
    w->running_stack = w->free_stacks[--w->free_count];
  } else if (xr_add_stack(w)) {
    w->running_stack = w->stack_count - 1;
  } else {
    xr_fail(&w->work, XR_NO_MEMORY, "");
  }
  return (struct xr_resume){xr_new_fiber(w, w->running_stack, w->job->kernel->entry, w->started), 0};
}

struct xr_resume xr_schedule(struct xr_worker *w, unsigned op_and_thread, uint64_t value, unsigned mask,
                             unsigned operand, void *sp) {
  unsigned id = op_and_thread >> XR_THREAD_SHIFT, op = op_and_thread & ((1 << XR_THREAD_SHIFT) - 1);
  unsigned index = id / 32, lane = id % 32;
  uint32_t bit = 1u << lane;
  struct xr_thread *thread = &w->threads[id];
  struct xr_warp *warp = &w->warps[index];

  if (!w->scheduling) begin_block(w);
  if (id >= w->started) {
    if (id > w->started) retire(w, w->started, id);
    w->started = id + 1;
    thread->stack = w->running_stack;
  }
  thread->sp = sp;
  thread->op = op;
  warp->ready &= ~bit;

  if (op == XR_BARRIER) {
    w->votes += value;
    if (++w->arrived == w->live) {
      release_barrier(w);
      index = __builtin_ctz(w->ready_warps), lane = 31;
    }
  } else if (op >= XR_SHUFFLE) {
    thread->value = value, thread->mask = mask | bit, thread->operand = operand;
    warp->meeting |= bit;
    if (!(mask & warp->live & ~warp->meeting)) try_meeting(w, index, lane), lane = 31;
  } else if (op == XR_EXIT) {
    if (thread->stack == BLOCK_LOOP_STACK) {
      w->block_loop_sp = sp;
    } else {
      w->free_stacks[w->free_count++] = thread->stack;
    }
    if (warp->meeting || w->arrived) {
      retire(w, id, id + 1);
    } else {
      warp->live &= ~bit, w->live--;
    }
    if (!w->live) {
      w->scheduling = false;
      return (struct xr_resume){w->block_loop_sp, 0};
    }
  } else if (op == XR_STEP) {
    wait_at_step(w, id, value);
  } else if (op == XR_CONVERGE) {
    thread->value = value;
    warp->converging |= bit;
  } else if (op == XR_NAMED) {
    thread->operand = operand, thread->mask = mask;
    if (!mask) wake(w, index, bit);
    if (++w->at_named_barrier[operand] >= value) release_named_barrier(w, operand);
  } else if (op == XR_WARPS) {
    thread->operand = operand;
    warp->at_warps_barrier |= bit;
    if (warp->at_warps_barrier == warp->live) try_warps_barrier(w, index, operand);
  } else {
    wake(w, index, bit);
    w->rotate = true;
    if (op == XR_POLL) w->runner ? xr_check_poll(w) : xr_note_poll(w);
  }

  uint32_t later = w->warps[index].ready & ~1u << lane;
  unsigned next = later ? 32 * index + __builtin_ctz(later) : next_after_warp(w, index);
  if (next >= w->started) return start_fiber(w);
  thread = &w->threads[next];
  __builtin_prefetch(w->threads[(next + 2) % XR_MAX_THREADS].sp);
  return (struct xr_resume){thread->sp, thread->op == XR_BARRIER ? w->barrier_result : thread->value};
}
