// printf, assert, traps and clocks, and what the CPU cannot offer.
#pragma once

// Returns the number of arguments, as CUDA's does.
extern "C" inline int printf(const char* format, ...) {
  if (!format) return -1;
  __builtin_va_list args;
  __builtin_va_start(args, format);
  __xr::work->print(__xr::work, format, args);
  __builtin_va_end(args);
  int count = 0;
  for (; *format; format++) {
    if (*format == '%' && format[1] && *++format != '%') count++;
  }
  return count;
}

namespace __xr {
[[noreturn]] __attribute__((cold, noinline)) inline void fail(xr_status status, const char* file, int line,
                                                              const char* function, const char* condition) {
  char message[1024];
  __builtin_snprintf(
      message, sizeof message,
      file ? "%7$s:%8$d: %9$s: block: [%1$u,%2$u,%3$u], thread: [%4$u,%5$u,%6$u] Assertion `%10$s` failed."
           : "block: [%u,%u,%u], thread: [%u,%u,%u]",
      blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z, file, line, function, condition);
  work->fail(work, status, message);
  __builtin_unreachable();
}

// Stands for what needs a GPU. A kernel that can reach it is refused, with the message that the number names.
template <unsigned Id> [[noreturn]] __attribute__((cold, noinline)) void unsupported() {
  [[maybe_unused]] volatile unsigned unlike_the_others = Id;
  work->fail(work, XR_TRAPPED, "a function that cannot run on the CPU device");
  __builtin_unreachable();
}
}  // namespace __xr

[[noreturn]] __XR_INLINE void __trap() { __xr::fail(XR_TRAPPED, nullptr, 0, nullptr, nullptr); }
__XR_INLINE void __brkpt() { __trap(); }
__XR_INLINE void __prof_trigger(int) {}

// The clock ticks once a nanosecond.
__XR_INLINE long long clock64() { return __xr::poll(), __xr::work->nanoseconds(); }
__XR_INLINE clock_t clock() noexcept { return (unsigned)clock64(); }

// Other threads run meanwhile. CUDA too sleeps for a millisecond at most.
__XR_INLINE void __nanosleep(unsigned duration) {
  long long end = clock64() + (duration < 1000000 ? duration : 1000000);
  do __xr::give_way();
  while (__xr::work->nanoseconds() < end);
}

// A launch starts only when those before it have ended.
__XR_INLINE void cudaGridDependencySynchronize() {}
__XR_INLINE void cudaTriggerProgrammaticLaunchCompletion() {}

typedef unsigned long long cudaTextureObject_t;
typedef unsigned long long cudaSurfaceObject_t;
enum cudaSurfaceBoundaryMode { cudaBoundaryModeZero, cudaBoundaryModeClamp, cudaBoundaryModeTrap };
