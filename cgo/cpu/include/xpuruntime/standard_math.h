// What the system's <math.h> and <stdlib.h> would declare, for a build that does without them.
#pragma once

#define __XR_MATH2(name)                             \
  extern "C" double name(double, double) noexcept;   \
  extern "C" float name##f(float, float) noexcept;   \
  __XR_INLINE float name(float x, float y) { return name##f(x, y); }

__XR_MATH1(acos) __XR_MATH1(acosh) __XR_MATH1(asin) __XR_MATH1(asinh) __XR_MATH1(atan) __XR_MATH1(atanh)
__XR_MATH1(cbrt) __XR_MATH1(ceil) __XR_MATH1(cos) __XR_MATH1(cosh) __XR_MATH1(erf) __XR_MATH1(erfc)
__XR_MATH1(exp) __XR_MATH1(exp2) __XR_MATH1(expm1) __XR_MATH1(fabs) __XR_MATH1(floor)
__XR_MATH1(lgamma) __XR_MATH1(log) __XR_MATH1(log10) __XR_MATH1(log1p)
__XR_MATH1(log2) __XR_MATH1(logb) __XR_MATH1(nearbyint) __XR_MATH1(rint) __XR_MATH1(round) __XR_MATH1(sin)
__XR_MATH1(sinh) __XR_MATH1(sqrt) __XR_MATH1(tan) __XR_MATH1(tanh) __XR_MATH1(tgamma) __XR_MATH1(trunc)
__XR_MATH2(atan2) __XR_MATH2(copysign) __XR_MATH2(fdim) __XR_MATH2(fmod) __XR_MATH2(hypot) __XR_MATH2(nextafter)
__XR_MATH2(pow) __XR_MATH2(remainder)
#undef __XR_MATH2

// The functions of other shapes, for T and the suffix f of its C name.
#define __XR_OTHER_MATH(T, f)                                                                             \
  extern "C" {                                                                                            \
  T fma##f(T, T, T) noexcept, frexp##f(T, int*) noexcept, ldexp##f(T, int) noexcept;                      \
  T modf##f(T, T*) noexcept, remquo##f(T, T, int*) noexcept, nan##f(const char*) noexcept;                \
  T scalbn##f(T, int) noexcept, scalbln##f(T, long) noexcept, jn##f(int, T) noexcept, yn##f(int, T) noexcept; \
  int ilogb##f(T) noexcept;                                                                               \
  long lrint##f(T) noexcept, lround##f(T) noexcept;                                                       \
  long long llrint##f(T) noexcept, llround##f(T) noexcept;                                                \
  void sincos##f(T, T*, T*) noexcept;                                                                     \
  }                                                                                                       \
  __XR_INLINE T abs(T x) { return __builtin_fabs##f(x); }                                                 \
  __XR_INLINE bool isnan(T x) { return __builtin_isnan(x); }                                              \
  __XR_INLINE bool isinf(T x) { return __builtin_isinf(x); }                                              \
  __XR_INLINE bool isfinite(T x) { return __builtin_isfinite(x); }                                        \
  __XR_INLINE bool signbit(T x) { return __builtin_signbit(x); }

__XR_OTHER_MATH(float, f)
__XR_OTHER_MATH(double, )
#undef __XR_OTHER_MATH

// The C library's are calls, which keep a loop from being vectorized.
static __XR_INLINE float fminf(float x, float y) { return min(x, y); }
static __XR_INLINE float fmaxf(float x, float y) { return max(x, y); }
static __XR_INLINE double fmin(double x, double y) { return min(x, y); }
static __XR_INLINE double fmax(double x, double y) { return max(x, y); }
__XR_INLINE float fmin(float x, float y) { return min(x, y); }
__XR_INLINE float fmax(float x, float y) { return max(x, y); }

__XR_INLINE float fma(float x, float y, float z) { return fmaf(x, y, z); }
__XR_INLINE float frexp(float x, int* exponent) { return frexpf(x, exponent); }
__XR_INLINE float ldexp(float x, int exponent) { return ldexpf(x, exponent); }
__XR_INLINE float modf(float x, float* whole) { return modff(x, whole); }
__XR_INLINE float remquo(float x, float y, int* quotient) { return remquof(x, y, quotient); }
__XR_INLINE float scalbn(float x, int exponent) { return scalbnf(x, exponent); }
__XR_INLINE float scalbln(float x, long exponent) { return scalblnf(x, exponent); }

#define __XR_ABS(T) static __XR_INLINE T abs(T x) { return x < 0 ? 0 - (unsigned T)x : x; }
__XR_ABS(int)
__XR_ABS(long)
__XR_ABS(long long)
#undef __XR_ABS
static __XR_INLINE long labs(long x) { return abs(x); }
static __XR_INLINE long long llabs(long long x) { return abs(x); }

#define __XR_PROMOTE1(name) \
  template <class T> __XR_INLINE __xr::AsDouble<T> name(T x) { return name(double(x)); }
#define __XR_PROMOTE2(name)                               \
  template <class T, class U, class = __xr::AsDouble<U>> \
  __XR_INLINE __xr::AsDouble<T> name(T x, U y) { return name(double(x), double(y)); }
__XR_PROMOTE1(sqrt) __XR_PROMOTE1(exp) __XR_PROMOTE1(exp2) __XR_PROMOTE1(log) __XR_PROMOTE1(log2) __XR_PROMOTE1(log10)
__XR_PROMOTE1(sin) __XR_PROMOTE1(cos) __XR_PROMOTE1(tan) __XR_PROMOTE1(atan) __XR_PROMOTE1(tanh) __XR_PROMOTE1(fabs)
__XR_PROMOTE1(floor) __XR_PROMOTE1(ceil) __XR_PROMOTE1(round)
__XR_PROMOTE2(pow) __XR_PROMOTE2(atan2) __XR_PROMOTE2(fmod) __XR_PROMOTE2(fmin) __XR_PROMOTE2(fmax)
__XR_PROMOTE2(copysign) __XR_PROMOTE2(hypot)
#undef __XR_PROMOTE2
#undef __XR_PROMOTE1
