// Intrinsics on integers and bits, cache-hinted loads and stores, and the fast math functions.
#pragma once

__XR_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
__XR_INLINE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
__XR_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
__XR_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
__XR_INLINE int __ffs(int x) { return __builtin_ffs(x); }
__XR_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned long long __brevll(unsigned long long x) {
  x = (x >> 1 & 0x5555555555555555) | (x & 0x5555555555555555) << 1;
  x = (x >> 2 & 0x3333333333333333) | (x & 0x3333333333333333) << 2;
  return __builtin_bswap64((x >> 4 & 0x0f0f0f0f0f0f0f0f) | (x & 0x0f0f0f0f0f0f0f0f) << 4);
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

// The position of the offset-th set bit of mask, counting from base up or down.
inline unsigned __fns(unsigned mask, unsigned base, int offset) {
  if (offset == 0) return mask >> base & 1 ? base : ~0u;
  for (int left = abs(offset); base < 32; base += offset > 0 ? 1 : -1) {
    if ((mask >> base & 1) && --left == 0) return base;
  }
  return ~0u;
}

namespace __xr {
__XR_INLINE unsigned long long join(unsigned low, unsigned high) { return (unsigned long long)high << 32 | low; }
}  // namespace __xr

inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= unsigned(__xr::join(x, y) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

inline unsigned __funnelshift_l(unsigned lo, unsigned hi, unsigned n) { return __xr::join(lo, hi) << n % 32 >> 32; }
inline unsigned __funnelshift_lc(unsigned lo, unsigned hi, unsigned n) {
  return __xr::join(lo, hi) << min(n, 32) >> 32;
}
inline unsigned __funnelshift_r(unsigned lo, unsigned hi, unsigned n) { return __xr::join(lo, hi) >> n % 32; }
inline unsigned __funnelshift_rc(unsigned lo, unsigned hi, unsigned n) { return __xr::join(lo, hi) >> min(n, 32); }

inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline int __mul24(int a, int b) { return unsigned(int(unsigned(a) << 8) >> 8) * unsigned(int(unsigned(b) << 8) >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __hadd(int a, int b) { return ((long long)a + b) >> 1; }
inline int __rhadd(int a, int b) { return ((long long)a + b + 1) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return ((unsigned long long)a + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return ((unsigned long long)a + b + 1) >> 1; }
inline unsigned __sad(int a, int b, unsigned c) { return unsigned(max(a, b)) - unsigned(min(a, b)) + c; }
inline unsigned __usad(unsigned a, unsigned b, unsigned c) { return max(a, b) - min(a, b) + c; }

namespace __xr {
// Sums the products of the parts of a, of type A, with the bytes of b, of type B.
template <class A, class B> inline unsigned dot(unsigned a, unsigned b, unsigned sum) {
  for (size_t i = 0; i < 4 / sizeof(A); i++) sum += A(a >> 8 * sizeof(A) * i) * B(b >> 8 * i);
  return sum;
}

// Applies op to each pair of parts of type T.
template <class T, class Op> inline unsigned each_part(unsigned a, unsigned b, Op op) {
  unsigned result = 0, width = 8 * sizeof(T), low = T(-1) < 0 ? 1u << (width - 1) : 0, all = (1u << width) - 1;
  for (unsigned at = 0; at < 32; at += width)
    result |= (op(T(a >> at), T(b >> at), -int(low), int(all - low)) & all) << at;
  return result;
}
}  // namespace __xr

#define __XR_DOTS(T, Byte, Short, Bytes, Shorts)                                                         \
  inline T __dp4a(T a, T b, T c) { return __xr::dot<Byte, Byte>(a, b, c); }                              \
  inline T __dp2a_lo(T a, T b, T c) { return __xr::dot<Short, Byte>(a, b, c); }                          \
  inline T __dp2a_hi(T a, T b, T c) { return __xr::dot<Short, Byte>(a, unsigned(b) >> 16, c); }          \
  inline T __dp4a(Bytes a, Bytes b, T c) { return __dp4a(__xr::bits<T>(a), __xr::bits<T>(b), c); }       \
  inline T __dp2a_lo(Shorts a, Bytes b, T c) { return __dp2a_lo(__xr::bits<T>(a), __xr::bits<T>(b), c); } \
  inline T __dp2a_hi(Shorts a, Bytes b, T c) { return __dp2a_hi(__xr::bits<T>(a), __xr::bits<T>(b), c); }
__XR_DOTS(int, signed char, short, char4, short2)
__XR_DOTS(unsigned, unsigned char, unsigned short, uchar4, ushort2)
#undef __XR_DOTS

// These are templates only so that the compiler need not look into the unused ones.
#define __XR_SIMD(name, sign, expression)                                                               \
  template <class T = sign char> inline unsigned __v##name##4(unsigned x, unsigned y) {                 \
    return __xr::each_part<T>(x, y, [](int a, int b, int low, int high) { return expression; });        \
  }                                                                                                     \
  template <class T = sign short> inline unsigned __v##name##2(unsigned x, unsigned y) {                \
    return __xr::each_part<T>(x, y, [](int a, int b, int low, int high) { return expression; });        \
  }
#define __XR_BOTH(name, expression) __XR_SIMD(name##s, signed, expression) __XR_SIMD(name##u, unsigned, expression)
#pragma xpuruntime if "__v[a-z]+[24]"
__XR_SIMD(add, unsigned, a + b) __XR_SIMD(sub, unsigned, a - b) __XR_SIMD(haddu, unsigned, (a + b) >> 1)
__XR_SIMD(addss, signed, max(low, min(high, a + b))) __XR_SIMD(addus, unsigned, min(high, a + b))
__XR_SIMD(subss, signed, max(low, min(high, a - b))) __XR_SIMD(subus, unsigned, max(low, a - b))
__XR_SIMD(cmpeq, unsigned, -(a == b)) __XR_SIMD(cmpne, unsigned, -(a != b))
__XR_BOTH(min, min(a, b)) __XR_BOTH(max, max(a, b)) __XR_BOTH(absdiff, abs(a - b)) __XR_BOTH(avg, (a + b + (a + b >= 0)) >> 1)
__XR_BOTH(cmplt, -(a < b)) __XR_BOTH(cmple, -(a <= b)) __XR_BOTH(cmpgt, -(a > b)) __XR_BOTH(cmpge, -(a >= b))
#pragma xpuruntime endif
#undef __XR_BOTH
#undef __XR_SIMD

template <class T> __XR_INLINE T __ldg(const T* p) { return *p; }
template <class T> __XR_INLINE T __ldca(const T* p) { return *p; }
template <class T> __XR_INLINE T __ldcs(const T* p) { return *p; }
template <class T> __XR_INLINE T __ldlu(const T* p) { return *p; }
template <class T> __XR_INLINE T __ldcg(const T* p) { return __atomic_signal_fence(__ATOMIC_SEQ_CST), *p; }
template <class T> __XR_INLINE T __ldcv(const T* p) { return __xr::poll(), __ldcg(p); }
template <class T> __XR_INLINE void __stwb(T* p, __xr::Same<T> value) { *p = value; }
template <class T> __XR_INLINE void __stcg(T* p, __xr::Same<T> value) { *p = value; }
template <class T> __XR_INLINE void __stcs(T* p, __xr::Same<T> value) { *p = value; }
template <class T> __XR_INLINE void __stwt(T* p, __xr::Same<T> value) { *p = value; }

#ifndef __clang__
#define __builtin_assume(condition) ((void)0)
#endif

__XR_INLINE int __float_as_int(float x) { return __xr::bits<int>(x); }
__XR_INLINE unsigned __float_as_uint(float x) { return __xr::bits<unsigned>(x); }
__XR_INLINE float __int_as_float(int x) { return __xr::bits<float>(x); }
__XR_INLINE float __uint_as_float(unsigned x) { return __xr::bits<float>(x); }
__XR_INLINE long long __double_as_longlong(double x) { return __xr::bits<long long>(x); }
__XR_INLINE double __longlong_as_double(long long x) { return __xr::bits<double>(x); }
__XR_INLINE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__XR_INLINE int __double2loint(double x) { return __double_as_longlong(x); }
__XR_INLINE double __hiloint2double(int high, int low) { return __xr::bits<double>(__xr::join(low, high)); }

// The system's <math.h> declares most of these, as noexcept.
__XR_INLINE float __expf(float x) noexcept { return expf(x); }
__XR_INLINE float __exp10f(float x) noexcept { return exp10f(x); }
__XR_INLINE float __logf(float x) noexcept { return logf(x); }
__XR_INLINE float __log2f(float x) noexcept { return log2f(x); }
__XR_INLINE float __log10f(float x) noexcept { return log10f(x); }
__XR_INLINE float __sinf(float x) noexcept { return sinf(x); }
__XR_INLINE float __cosf(float x) noexcept { return cosf(x); }
__XR_INLINE float __tanf(float x) noexcept { return tanf(x); }
__XR_INLINE float __tanhf(float x) noexcept { return tanhf(x); }
__XR_INLINE void __sincosf(float x, float* s, float* c) noexcept { sincosf(x, s, c); }
__XR_INLINE float __powf(float x, float y) noexcept { return powf(x, y); }
__XR_INLINE float __fdividef(float x, float y) { return x / y; }
__XR_INLINE float __frsqrt_rn(float x) { return 1 / sqrt(double(x)); }
__XR_INLINE float __saturatef(float x) { return x > 0 ? min(x, 1.0f) : 0; }

#include "rounding.h"
