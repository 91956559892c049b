// The runtime's own types, shared by its C files.
#ifndef XPURUNTIME_RUNTIME_H
#define XPURUNTIME_RUNTIME_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "abi.h"

#define XR_INTERNAL __attribute__((visibility("hidden")))

// All of a launch's helpers want these locks at once, and a sleep costs more than the wait.
#define XR_BRIEF_MUTEX PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP

enum { XR_MAX_THREADS = 1024, XR_MAX_SHARED = 227 * 1024, XR_MESSAGE_SIZE = 1024, XR_SIGNAL_STACK_SIZE = 64 * 1024 };

// Each block of a cooperative launch has a thread to itself. This is two for each multiprocessor of an H100.
enum { XR_MAX_COOPERATIVE_BLOCKS = 264 };

// Unused bytes on both sides of shared memory: enough for a whole block to miss it by a float4 each.
enum { XR_SHARED_PADDING = XR_MAX_THREADS * 16 };

#define XR_EACH_LANE(lane, set) \
  for (uint32_t rest_ = (set), lane; rest_ && (lane = __builtin_ctz(rest_), 1); rest_ &= rest_ - 1)

// A loaded kernel.
struct xr_kernel {
  xr_entry *entry;
  void *(*touch_tls)(void);  // gives the address of the byte at offset tls_anchor
  unsigned long tls_anchor, tls_size;
  bool polls;           // its blocks may wait for one another
  bool lanes_spin;      // atomic; some lanes of a warp have outlasted the others' patience
  int64_t block_nanos;  // what a block has lately cost one core; 0 before the first launch
};

struct xr_launch {
  unsigned grid[3], block[3];
  unsigned shared_size, args_size;
  int cores;
  bool cooperative;
};

// A launch in flight.
struct xr_job {
  struct xr_kernel *kernel;
  struct xr_launch launch;
  const void *args;
  uint64_t blocks, chunk;
  char *message;
  int status;  // atomic; the first failure stays
  bool printed, checked;

  // The grid's barrier, guarded by the mutex of grid.c.
  uint64_t arrived, returned, generation;

  // Guarded by the pool's mutex.
  int wanted, helpers;
  struct xr_job *next_open;

  uint64_t next_block __attribute__((aligned(64)));  // atomic
};

struct xr_thread {
  void *sp;
  uint64_t value;  // what it brings to a warp operation, then what it takes away
  uint32_t mask;
  uint16_t stack;
  uint8_t op, operand;
};

struct xr_warp {
  uint32_t live, ready, meeting, converging, at_warps_barrier, stepping, has_stepped;  // sets of lanes
  uint32_t waited;  // the work of some lanes since others began to wait for them at a step
};

// All that one core needs to run blocks. Workers are pooled, so that there are only as many
// sets of stacks as there have been cores at work at once.
struct xr_worker {
  struct xr_work work;
  struct xr_job *job;
  struct xr_runner *runner;  // null unless the launch is checked
  void *host_sp;
  int64_t began;  // its part of the job
  uint64_t blocks_run;

  // The running block. It is set up only when one of its threads first suspends.
  bool scheduling, rotate;
  unsigned thread_count, started, live, arrived, votes, barrier_result;
  uint16_t at_named_barrier[XR_NAMED_BARRIERS];
  unsigned running_stack;
  uint32_t ready_warps;
  void *block_loop_sp;
  struct xr_warp warps[XR_MAX_THREADS / 32];
  struct xr_thread threads[XR_MAX_THREADS];

  uint32_t call_depths[XR_MAX_THREADS];  // of the threads that have stepped

  unsigned polls;
  int64_t stalled_since;
  uint64_t stalled_at_block;

  char *stacks;
  size_t stack_spacing;
  unsigned stack_count, free_count;
  uint16_t free_stacks[XR_MAX_THREADS];
  struct xr_worker *next_idle;
};

// launch.c
XR_INTERNAL void xr_set_up(void);
XR_INTERNAL int xr_run(struct xr_kernel *, struct xr_launch, const void *args, char *message);
XR_INTERNAL int64_t xr_work_on(struct xr_job *, bool may_recruit);
XR_INTERNAL void xr_record_failure(struct xr_job *, int status, const char *message);
XR_INTERNAL void xr_fail(struct xr_work *, int status, const char *message);
XR_INTERNAL void xr_note_poll(struct xr_worker *);
XR_INTERNAL int64_t xr_now(void);
XR_INTERNAL struct xr_worker *xr_running_worker(void);

// grid.c
XR_INTERNAL void xr_run_together(struct xr_job *);
XR_INTERNAL void xr_sync_grid(struct xr_work *);

// pool.c
XR_INTERNAL bool xr_start_thread(pthread_t *, void *(*run)(void *), void *argument);
XR_INTERNAL void xr_recruit(struct xr_job *, int helpers, bool beyond_cores);
XR_INTERNAL void xr_dismiss(struct xr_job *);

// scheduler.c
struct xr_resume {
  void *sp;
  uint64_t result;
};
XR_INTERNAL struct xr_resume xr_schedule(struct xr_worker *, unsigned op_and_thread, uint64_t value, unsigned mask,
                                         unsigned operand, void *sp);

// lockstep.c
XR_INTERNAL uint32_t xr_end_steps(struct xr_worker *, unsigned warp);  // gives the lanes that may go on

// fiber.c
XR_INTERNAL unsigned long long xr_suspend(struct xr_work *, unsigned, unsigned long long, unsigned, unsigned);
XR_INTERNAL void xr_switch(void **save_sp, void *sp);
XR_INTERNAL bool xr_add_stack(struct xr_worker *);
XR_INTERNAL void xr_free_stacks(struct xr_worker *);
XR_INTERNAL void *xr_new_fiber(struct xr_worker *, unsigned stack, xr_entry *, unsigned first_thread);

// What the checker (check.h) is told of a checked launch.
XR_INTERNAL void xr_check_block(struct xr_worker *, uint64_t block);
XR_INTERNAL void xr_check_poll(struct xr_worker *);
XR_INTERNAL void xr_check_barrier(struct xr_worker *);
XR_INTERNAL void xr_check_group_barrier(struct xr_worker *, unsigned barrier);  // named, then by a tile's first warp
XR_INTERNAL void xr_check_meeting(struct xr_worker *, unsigned warp, uint32_t group);
XR_INTERNAL void xr_check_deadlock(struct xr_worker *);
XR_INTERNAL bool xr_check_print(struct xr_worker *, const char *text, size_t length);  // whether to print it

// signals.c
XR_INTERNAL void xr_catch_faults(void);

#endif
