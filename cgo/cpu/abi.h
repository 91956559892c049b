// What the runtime and a compiled kernel know of each other. Both sides include this file.
#ifndef XPURUNTIME_ABI_H
#define XPURUNTIME_ABI_H

// Why a CUDA thread hands its core back to the scheduler.
enum xr_op {
  XR_EXIT,      // this thread has returned, and so have those that its fiber ran before it
  XR_BARRIER,   // gives the number of threads whose value is 1; with an `operand` they may wait at different places
  XR_WARPS,     // a barrier over an aligned run of `operand` warps
  XR_NAMED,     // barrier number `operand`, for `value` threads; it waits only if `mask` is 1
  XR_POLL,      // lets every other thread and block run: this one may be waiting for them
  XR_PASS,      // lets the rest of the block run
  XR_STEP,      // waits at the place `value` until no lane of the warp is at an earlier one
  XR_CONVERGE,  // gives the lanes that reach the place named by `value` together
  XR_SHUFFLE,   // this and the rest wait for the lanes in `mask`
  XR_BALLOT,
  XR_MATCH,
  XR_ADD,
  XR_MIN,
  XR_MAX,
  XR_AND,
  XR_OR,
  XR_XOR
};

// The places of a function's steps rise as it runs. These are the first and last of one that is called.
enum { XR_ENTERING = 0, XR_LEAVING = 0x7fffffff };

// How a launch ended.
enum xr_status {
  XR_DONE,
  XR_ASSERTED,
  XR_TRAPPED,
  XR_DEADLOCKED,
  XR_BAD_ADDRESS,
  XR_BAD_INSTRUCTION,
  XR_NO_MEMORY,
  XR_FOUND
};

// One core's share of a launch.
struct xr_work {
  unsigned grid[3], block[3];
  unsigned first_block[3];  // the blocks to run: block_count of them, x fastest
  unsigned block_count;
  const void *args;
  void *static_shared, *dynamic_shared;  // the first is all the module's thread-local data
  unsigned long static_shared_size, dynamic_shared_size;

  unsigned long long (*suspend)(struct xr_work *, unsigned op_and_thread, unsigned long long value, unsigned mask,
                                unsigned operand);
  void (*fail)(struct xr_work *, int status, const char *message);  // never returns
  void (*print)(struct xr_work *, const char *format, __builtin_va_list args);
  long long (*nanoseconds)(void);
  void (*sync_grid)(struct xr_work *);  // one thread of each block calls it; null unless the launch is cooperative
};

#define XR_THREAD_SHIFT 8
#define XR_NAMED_BARRIERS 16
#define XR_TURNS_A_POLL 32

// A kernel's entry. Thread 0 starts all of the work's blocks; any other thread starts the rest of
// the block that is running. It never returns to a caller that passed another thread.
typedef void xr_entry(struct xr_work *, unsigned first_thread);

#endif
