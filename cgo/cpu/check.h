// The kernel checker's types. check_run.c says how the parts fit.
#ifndef XPURUNTIME_CHECK_H
#define XPURUNTIME_CHECK_H

#include <semaphore.h>

#include "runtime.h"

// What memory holds until it is written: a NaN in every floating-point type of two bytes or more.
#define XR_POISON 0x7ff5ffa7u

enum xr_range_flag {
  XR_WRITABLE = 1,
  XR_INDIRECT = 2,  // the launch was not given it, so it counts only where nothing else lies
  XR_FREED = 4,
  XR_UNTRACKED = 8,     // stacks, constants and the built-in headers' state
  XR_SHARED = 16,       // it begins each block unwritten
  XR_THREAD_LOCAL = 32  // its start is an offset in the module's thread-local data
};

// The ids of the ranges that the checker adds itself.
enum { XR_NO_RANGE = -1, XR_DYNAMIC_SHARED = -2, XR_HEAP = -3 };

// Memory that a kernel may reach.
struct xr_range {
  uintptr_t start, size;
  int flags, id;
  int slot;  // where the arguments hold its only known address, or -1
};

enum xr_cause {
  XR_OUTSIDE = 1,
  XR_MISALIGNED,
  XR_UNWRITTEN,
  XR_RACE,
  XR_CONST_WRITE,
  XR_UNDEFINED,
  XR_NEVER_ARRIVES,  // the other thread has returned
  XR_WAITS_ELSEWHERE,
  XR_NOT_IN_MASK,
  XR_SOURCE_RETURNED,
  XR_GRID_LEFT,
  XR_BAD_FREE
};

// How memory is accessed. A strong access is an atomic or a volatile one. One in step is volatile, in a shared
// array of a kernel that never polls: no flag, then, but older code that counts on a warp moving as one.
enum xr_how { XR_WRITE = 1, XR_STRONG = 2, XR_BLOCK_SCOPE = 4, XR_UPDATE = 8, XR_COMPARE = 16, XR_IN_STEP = 32 };

enum { XR_TRACE_DEPTH = 6, XR_DETAIL_SIZE = 128 };

// What one thread did, and where.
struct xr_act {
  uintptr_t trace[XR_TRACE_DEPTH];  // return addresses, innermost first
  uint64_t block;
  unsigned thread, how;
};

struct xr_finding {
  int cause;
  struct xr_act act, other;
  uintptr_t address, size;  // for a mask or an alignment, only the second
  struct xr_range range;    // the one that was meant
  char detail[XR_DETAIL_SIZE];
};

struct xr_check_request {
  uintptr_t code, code_size;
  unsigned range_count;
  bool repeatable;  // nothing else sees its memory meanwhile, so it may be undone and run again
};

// A function that a checked build calls by name.
struct xr_hook {
  const char *name;
  void *function;
};

// A place in the code that calls a hook.
struct xr_site {
  const struct xr_range *range;  // the last that it touched
  uintptr_t trace[XR_TRACE_DEPTH];
  bool peeks;                  // it reads the first guess for a compare-and-swap
  struct xr_finding *suspect;  // a race, unless it does
};

// One access, as the shadow memory keeps it. Its time also tells its block. No access has time 0.
struct xr_record {
  uint32_t time;
  uint16_t site, thread : 10, how : 6;
};

// The numbers are nodes of check_order.c, or 0.
struct xr_checked_thread {
  uint32_t acquired, last_acquired;
  uint32_t released, released_in_block;  // by its last fence of each scope
  uint32_t fence_node, fence_acquired;
  uint64_t fence_changes;
  uint16_t site;  // where it waits
  uint8_t group_barrier, polls;
  bool block_scope, meets_anywhere;
};

enum { XR_WARPS_A_BLOCK = XR_MAX_THREADS / 32, XR_GROUP_BARRIERS = XR_NAMED_BARRIERS + XR_WARPS_A_BLOCK };

// An OS thread of a checked launch, and the block that it runs.
struct xr_runner {
  struct xr_check *check;
  struct xr_worker *worker;
  unsigned thread;
  uint64_t block;

  // An access before one of these times is ordered before what the block, the warp or the thread does now.
  uint32_t began, resumed, barrier_time, warp_time[XR_WARPS_A_BLOCK], lane_time[XR_MAX_THREADS][32];
  uint32_t barrier_node, group_barriers[XR_GROUP_BARRIERS];
  bool has_nodes;
  struct xr_checked_thread threads[XR_MAX_THREADS];

  struct xr_range *ranges, heap_block;
  unsigned range_count;

  sem_t turn;
  pthread_t os_thread;
  struct xr_runner *next;
  bool finished, at_grid_barrier;
};

#define XR_VECTOR(type)     \
  struct {                  \
    type *at;               \
    size_t count, capacity; \
  }

struct xr_map {
  struct xr_map_entry *entries;
  size_t count, capacity;
};

// One run of a checked launch.
struct xr_check {
  struct xr_job job;
  struct xr_check_request request;
  const struct xr_range *ranges;
  struct xr_finding finding;
  char message[XR_MESSAGE_SIZE];

  // A trial repeats the first run, to see what changes. It looks for no race and prints nothing.
  bool trial, switched_views, excuses_undefined;
  uint8_t garbage;  // what the first `varied` reads of unwritten memory get; the rest get zeros
  uint64_t varied, unwritten_reads, steps, max_steps, printed;
  struct xr_finding last_varied;

  uint16_t *site_at;
  XR_VECTOR(struct xr_site) sites;

  // check_memory.c
  struct xr_map directories;
  struct xr_page *pages;
  void *spare_lists[5];  // by the size of their cells, each leading to the next
  struct {
    uintptr_t number;
    struct xr_page **pages;
  } recent[64];
  XR_VECTOR(struct xr_rewrite) rewrites;
  bool rewrites_may_wait;

  // check_order.c
  uint32_t now, grid_time, swept_root, swept_to, sweep;
  uint64_t changes;
  XR_VECTOR(struct xr_span) spans;
  XR_VECTOR(struct xr_node) nodes;
  struct xr_map published;

  // check_turns.c
  struct xr_runner *runners;
  unsigned runner_count;
  uint64_t at_grid_barrier;
  sem_t all_finished;

  struct xr_chunk *chunks;
  size_t chunk_left;
};

// check_run.c
XR_INTERNAL int xr_run_checked(struct xr_kernel *, struct xr_launch, const void *args, struct xr_check_request,
                               const struct xr_range *, struct xr_finding *, char *message);
XR_INTERNAL struct xr_act xr_act_now(struct xr_runner *, unsigned how, void *const *frame);
XR_INTERNAL struct xr_act xr_act_of(struct xr_check *, struct xr_record);
XR_INTERNAL void xr_report(struct xr_runner *, struct xr_finding) __attribute__((noreturn));
XR_INTERNAL unsigned xr_add_site(struct xr_runner *, void *const *frame);

// A hook's frame holds its return address.
static inline unsigned xr_site_of(struct xr_runner *r, void *const *frame) {
  unsigned site = r->check->site_at[((uintptr_t)frame[1] - r->check->request.code) / 4];
  return site ? site : xr_add_site(r, frame);
}

// check_storage.c. What cannot get memory ends the run.
XR_INTERNAL void *xr_take_zeros(struct xr_runner *, size_t);
XR_INTERNAL void *xr_grow(struct xr_runner *, void *items, size_t *capacity, size_t item_size);
XR_INTERNAL uintptr_t xr_map_get(const struct xr_map *, uint64_t key, uint64_t subkey);
XR_INTERNAL void xr_map_set(struct xr_runner *, struct xr_map *, uint64_t key, uint64_t subkey, uintptr_t value);
XR_INTERNAL uint64_t xr_mix(uint64_t, uint64_t);
XR_INTERNAL void xr_free_storage(struct xr_check *);

// Gives a vector's new last item.
#define XR_APPEND(r, v)                                                                       \
  (*((v).count == (v).capacity ? (v).at = xr_grow(r, (v).at, &(v).capacity, sizeof *(v).at) : 0, \
     &(v).at[(v).count++]))

// check_bounds.c
XR_INTERNAL bool xr_add_own_ranges(struct xr_runner *);
XR_INTERNAL const struct xr_range *xr_range_at(struct xr_runner *, uintptr_t address, size_t size, unsigned how);
XR_INTERNAL const struct xr_range *xr_admit(struct xr_runner *, uintptr_t address, size_t size, unsigned how,
                                            void *const *frame);
XR_INTERNAL void *xr_heap_allocate(struct xr_runner *, size_t);
XR_INTERNAL void xr_heap_free(struct xr_runner *, void *, void *const *frame);

// check_memory.c
XR_INTERNAL void xr_track(struct xr_runner *, const struct xr_range *, uintptr_t address, size_t size, unsigned how,
                          void *const *frame);
XR_INTERNAL void xr_settle_rewrites(struct xr_runner *, bool reading);
XR_INTERNAL void xr_forget(struct xr_runner *, uintptr_t address, size_t size);
XR_INTERNAL uint64_t xr_digest_writes(const struct xr_check *);
XR_INTERNAL void xr_restore(struct xr_check *, bool writes_too);

// check_order.c
XR_INTERNAL void xr_order_begin_block(struct xr_runner *);
XR_INTERNAL void xr_order_resume(struct xr_runner *);
XR_INTERNAL void xr_order_grid(struct xr_check *);
XR_INTERNAL void xr_order_block(struct xr_runner *);
XR_INTERNAL void xr_order_lanes(struct xr_runner *, unsigned warp, uint32_t lanes);
XR_INTERNAL void xr_order_arrive(struct xr_runner *, unsigned group_barrier, bool waits);
XR_INTERNAL void xr_order_open(struct xr_runner *, unsigned group_barrier);
XR_INTERNAL void xr_order_fence(struct xr_runner *, bool whole_grid);
XR_INTERNAL void xr_order_strong(struct xr_runner *, uintptr_t address, unsigned how, bool shared);
XR_INTERNAL uint64_t xr_block_at(const struct xr_check *, uint32_t time);
XR_INTERNAL bool xr_ordered_from_afar(struct xr_runner *, struct xr_record);

static inline bool xr_of_this_block(const struct xr_runner *r, struct xr_record earlier) {
  return earlier.time >= r->resumed || (earlier.time >= r->began && xr_block_at(r->check, earlier.time) == r->block);
}

// Reports whether a barrier, or the thread's own order, puts an access before the running thread's next.
static inline bool xr_ordered_nearby(const struct xr_runner *r, struct xr_record earlier, bool shared) {
  if (earlier.time < r->check->grid_time) return true;
  if (!xr_of_this_block(r, earlier)) return shared;
  if (earlier.thread == r->thread || earlier.time < r->barrier_time) return true;
  return earlier.thread / 32 == r->thread / 32 &&
         (earlier.time < r->warp_time[r->thread / 32] || earlier.time < r->lane_time[r->thread][earlier.thread % 32]);
}

// check_barriers.c
XR_INTERNAL void xr_check_wait(struct xr_runner *, unsigned op, unsigned mask, unsigned operand, void *const *frame);
XR_INTERNAL struct xr_act xr_act_waiting(struct xr_runner *, unsigned thread);

// check_turns.c
XR_INTERNAL void xr_run_in_turns(struct xr_check *);
XR_INTERNAL extern __thread struct xr_runner *xr_this_runner;

// check_hooks.c. The list ends with a null name.
XR_INTERNAL const struct xr_hook *xr_hooks(void);

#endif
