// All that NVRTC offers without an #include. It includes no system header, to compile quickly.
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
#define __XR_UNSUPPORTED(what) __attribute__((error(what " cannot run on the CPU device; use a CUDA device")))

#include "language.h"
#include "vector_types.h"
#include "threads.h"
#include "address_spaces.h"
#include "warp.h"
#include "atomics.h"
#include "math_functions.h"
#include "intrinsics.h"
#include "services.h"
#include "entry.h"
