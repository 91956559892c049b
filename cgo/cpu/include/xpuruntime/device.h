// All that NVRTC offers without an #include. Only a hosted build includes system headers, which are slow.
//
// What lies between `#pragma xpuruntime if "pattern"` and its `endif` is compiled only if later code matches.
#pragma once

// The qualifiers stay in the preprocessed text, where the compiler driver rewrites them.
#define __global__ __global__
#define __device__ __device__
#define __host__ __host__
#define __shared__ __shared__
#define __constant__ __constant__
#define __managed__ __managed__
#define __forceinline__ __forceinline__
#define __noinline__ __noinline__
#define __launch_bounds__(...) __launch_bounds__(__VA_ARGS__)

#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
#define __grid_constant__
#define __inline_hint__
#define __maxnreg__(n)

#define __XR_INLINE inline __attribute__((always_inline))

// The state of the running thread. Linked sources share it, which keeps it out of registers.
#ifdef __XR_LINKED
#define __XR_STATE __attribute__((weak, visibility("hidden"))) __thread
#else
#define __XR_STATE static __thread
#endif

#include "language.h"
#include "checks.h"
#include "vector_types.h"
#include "threads.h"
#include "lockstep.h"
#include "address_spaces.h"
#include "warp.h"
#include "atomics.h"
#include "math_functions.h"
#include "intrinsics.h"
#include "services.h"
#include "entry.h"
#include "narrow_float.h"
#include "barrier.h"
#include "ptx.h"

#ifdef __XR_HOSTED
#include <cuda_runtime.h>
#endif
