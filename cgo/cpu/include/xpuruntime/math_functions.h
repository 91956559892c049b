// CUDA's math library, over the C library's.
#pragma once

// Integers and mixed types are taken as doubles.
namespace __xr {
template <class T> struct Number {};
#define __XR_NUMBER(T) template <> struct Number<T> { typedef double type; };
__XR_NUMBER(bool) __XR_NUMBER(char) __XR_NUMBER(signed char) __XR_NUMBER(unsigned char) __XR_NUMBER(short)
__XR_NUMBER(unsigned short) __XR_NUMBER(int) __XR_NUMBER(unsigned) __XR_NUMBER(long) __XR_NUMBER(unsigned long)
__XR_NUMBER(long long) __XR_NUMBER(unsigned long long) __XR_NUMBER(float) __XR_NUMBER(double)
#undef __XR_NUMBER
template <class T> using AsDouble = typename Number<T>::type;
}  // namespace __xr

#define __XR_FLOAT_ORDER(T)                                       \
  __XR_INLINE T min(T x, T y) { return x < y || y != y ? x : y; } \
  __XR_INLINE T max(T x, T y) { return x > y || y != y ? x : y; }
__XR_FLOAT_ORDER(float)
__XR_FLOAT_ORDER(double)
#undef __XR_FLOAT_ORDER

#define __XR_MATH1(name)                             \
  extern "C" double name(double) noexcept;           \
  extern "C" float name##f(float) noexcept;          \
  __XR_INLINE float name(float x) { return name##f(x); }
#ifndef __XR_HOSTED
#include "standard_math.h"
#endif
__XR_MATH1(exp10) __XR_MATH1(j0) __XR_MATH1(j1) __XR_MATH1(y0) __XR_MATH1(y1)
#undef __XR_MATH1

// Newer C libraries declare these, and a definition has to agree with them.
__XR_INLINE float rsqrtf(float x) noexcept { return 1 / sqrtf(x); }
__XR_INLINE double rsqrt(double x) noexcept { return 1 / sqrt(x); }
#define __XR_TESTS(T, f)                                                   \
  __XR_INLINE int __isnan##f(T x) noexcept { return __builtin_isnan(x); }     \
  __XR_INLINE int __isinf##f(T x) noexcept { return __builtin_isinf(x) != 0; }     \
  __XR_INLINE int __finite##f(T x) noexcept { return __builtin_isfinite(x); } \
  __XR_INLINE int __signbit##f(T x) noexcept { return __builtin_signbit(x) != 0; }
__XR_TESTS(float, f)
__XR_TESTS(double, )
#undef __XR_TESTS

__XR_INLINE float jn(int n, float x) { return jnf(n, x); }
__XR_INLINE float yn(int n, float x) { return ynf(n, x); }
__XR_INLINE void sincos(float x, float* s, float* c) { sincosf(x, s, c); }
__XR_INLINE float rsqrt(float x) { return rsqrtf(x); }
__XR_INLINE float fdividef(float x, float y) { return x / y; }
__XR_INLINE float pow(float x, int y) { return powf(x, y); }
__XR_INLINE double pow(double x, int y) { return pow(x, double(y)); }

#define __XR_ORDER(Result, A, B)                                                               \
  __XR_INLINE Result min(A a, B b) { return (Result)a < (Result)b ? (Result)a : (Result)b; }   \
  __XR_INLINE Result max(A a, B b) { return (Result)a > (Result)b ? (Result)a : (Result)b; }
#define __XR_INTEGER(T)                                                                        \
  __XR_ORDER(T, T, T)                                                                          \
  __XR_ORDER(unsigned T, unsigned T, unsigned T)                                               \
  __XR_ORDER(unsigned T, T, unsigned T)                                                        \
  __XR_ORDER(unsigned T, unsigned T, T)
__XR_INTEGER(int)
__XR_INTEGER(long)
__XR_INTEGER(long long)
#undef __XR_INTEGER
#undef __XR_ORDER
__XR_INLINE double min(float x, double y) { return min(double(x), y); }
__XR_INLINE double min(double x, float y) { return min(x, double(y)); }
__XR_INLINE double max(float x, double y) { return max(double(x), y); }
__XR_INLINE double max(double x, float y) { return max(x, double(y)); }
__XR_INLINE unsigned umin(unsigned a, unsigned b) { return min(a, b); }
__XR_INLINE unsigned umax(unsigned a, unsigned b) { return max(a, b); }
__XR_INLINE long long llmin(long long a, long long b) { return min(a, b); }
__XR_INLINE long long llmax(long long a, long long b) { return max(a, b); }
__XR_INLINE unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
__XR_INLINE unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

#include "special_functions.h"
