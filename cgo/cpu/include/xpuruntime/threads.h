// The built-in indices, and the ways in which a thread waits for others.
//
// In a single source every variable here is static, and none has its address taken. In a kernel that
// does not wait, the compiler therefore keeps them all in registers and can vectorize the loop over threads.
#pragma once

#include <abi.h>

__XR_STATE uint3 threadIdx, blockIdx;
__XR_STATE dim3 blockDim, gridDim;
constexpr int warpSize = 32;

// Its alignment keeps the module out of the loader's small static TLS area, which libraries that
// are loaded later may need.
alignas(256) __XR_STATE char __xr_tls_anchor asm("__xr_tls_anchor");

// The runtime calls this before a kernel. A thread's first use of a module's TLS allocates it, and
// before version 2.40 glibc does not keep the vector registers while it does.
extern "C" __attribute__((weak, visibility("default"))) void* __xr_touch_tls() { return &__xr_tls_anchor; }

namespace __xr {
__XR_STATE xr_work* work;
// The thread has waited, so other fibers have taken over the rest of the block.
__XR_STATE bool suspended;
// Loop turns since a thread last began or gave way.
__XR_STATE unsigned polls, strides;
__XR_STATE size_t static_shared, static_shared_size, dynamic_shared, dynamic_shared_size;

__XR_INLINE unsigned thread_rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
__XR_INLINE unsigned lane() { return thread_rank() % 32; }

__XR_UNCHECKED unsigned long long switch_away(xr_op op, unsigned long long value, unsigned mask, unsigned operand) {
  unsigned x = threadIdx.x, y = threadIdx.y, z = threadIdx.z;
  value = work->suspend(work, op | thread_rank() << XR_THREAD_SHIFT, value, mask, operand);
  threadIdx.x = x, threadIdx.y = y, threadIdx.z = z;
  suspended = true;
  __xr_switch_to(thread_rank());
  return value;
}

__XR_INLINE unsigned long long suspend(xr_op op, unsigned long long value = 0, unsigned mask = 0,
                                       unsigned operand = 0) {
  return __xr_will_wait(op, mask, operand), switch_away(op, value, mask, operand);
}

// A kernel that can reach this function is known to have blocks that may wait for one another.
__attribute__((noinline)) inline void give_way() { suspend(XR_POLL); }

// Marks a turn of what may be a loop that waits for another thread.
__XR_INLINE constexpr void poll() {
  if (!__builtin_is_constant_evaluated() && __builtin_expect(++polls == XR_TURNS_A_POLL, 0)) polls = 0, give_way();
}

// Marks a turn of a grid-stride loop. Neighbouring threads use the same cache lines, so each
// gives way before it has pushed them out.
__XR_INLINE void stride() {
  if (__builtin_expect(++strides == 16, 0)) strides = 0, suspend(XR_PASS);
}

// A kernel that can reach this function is known to synchronize its grid.
__attribute__((noinline)) inline void sync_grid() {
  static __thread bool block_arrived;
  if (!work->sync_grid) work->fail(work, XR_TRAPPED, "a synchronization of the grid, whose launch is not cooperative");
  block_arrived = false;
  suspend(XR_BARRIER);
  if (!block_arrived) block_arrived = true, work->sync_grid(work);
  suspend(XR_BARRIER);
}

// Room for the lanes of each warp to leave values for one another.
template <class T> __XR_INLINE T& warp_scratch() {
  alignas(64) static __thread T of_warp[32];
  return of_warp[thread_rank() / 32];
}

// What `extern __shared__` arrays are bound to.
struct DynamicShared {
  template <class T> __XR_INLINE operator T&() const { return *reinterpret_cast<T*>(dynamic_shared); }
};

__XR_INLINE bool is_shared(const volatile void* p) {
  return (size_t)p - static_shared < static_shared_size || (size_t)p - dynamic_shared < dynamic_shared_size;
}

// A kernel's body starts by asking this, so that its __launch_bounds__ can be read without running it.
__XR_STATE bool describing;
__XR_STATE unsigned described_threads;
__XR_INLINE bool describe(unsigned max_threads = 1024, unsigned = 0, unsigned = 0) {
  if (describing) described_threads = max_threads;
  return describing;
}
}  // namespace __xr

__XR_INLINE void __syncthreads() { __xr::suspend(XR_BARRIER); }
__XR_INLINE int __syncthreads_count(int predicate) { return __xr::suspend(XR_BARRIER, predicate != 0); }
__XR_INLINE int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
__XR_INLINE int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }

__XR_INLINE void __threadfence_block() { __xr_fence(false), __atomic_signal_fence(__ATOMIC_SEQ_CST); }
__XR_INLINE void __threadfence() { __xr_fence(true), __atomic_thread_fence(__ATOMIC_SEQ_CST), __xr::poll(); }
__XR_INLINE void __threadfence_system() { __threadfence(); }
