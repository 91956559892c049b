// The 8-bit floating-point types, their pairs and their fours.
#pragma once

#include <cuda_bf16.h>

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

inline __nv_fp8_storage_t __nv_cvt_double_to_fp8(double x, __nv_saturation_t saturate,
                                                 __nv_fp8_interpretation_t format) {
  return format == __NV_E4M3 ? __xr::Tiny<3>::round(x, saturate) : __xr::Tiny<2>::round(x, saturate);
}

inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t format) {
  return __half(format == __NV_E4M3 ? __xr::Tiny<3>::widen(x) : __xr::Tiny<2>::widen(x));
}
inline __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t x, __nv_fp8_interpretation_t format) {
  return {__nv_cvt_fp8_to_halfraw(x, format).x, __nv_cvt_fp8_to_halfraw(x >> 8, format).x};
}

#define __XR_FROM(name, _T, value)                                                                                   \
  inline __nv_fp8_storage_t __nv_cvt_##name##_to_fp8(_T x, __nv_saturation_t saturate, __nv_fp8_interpretation_t format) { \
    return __nv_cvt_double_to_fp8(value, saturate, format);                                                          \
  }
__XR_FROM(float, float, x)
__XR_FROM(halfraw, __half_raw, float(__half(x)))
__XR_FROM(bfloat16raw, __nv_bfloat16_raw, float(__nv_bfloat16(x)))
#undef __XR_FROM

#define __XR_FROM_PAIR(name, _Pair, _T)                                                                                    \
  inline __nv_fp8x2_storage_t __nv_cvt_##name##2_to_fp8x2(_Pair x, __nv_saturation_t saturate, __nv_fp8_interpretation_t format) { \
    return __nv_cvt_##name##_to_fp8(_T{x.x}, saturate, format) | __nv_cvt_##name##_to_fp8(_T{x.y}, saturate, format) << 8;  \
  }
__XR_FROM_PAIR(double, double2, double)
__XR_FROM_PAIR(float, float2, float)
__XR_FROM_PAIR(halfraw, __half2_raw, __half_raw)
__XR_FROM_PAIR(bfloat16raw, __nv_bfloat162_raw, __nv_bfloat16_raw)
#undef __XR_FROM_PAIR

#define __XR_FP8_CAST(_T) \
  explicit operator _T() const { return __xr::to_integer<_T>(__xr::rz, float(*this)); }

// Every constructor saturates.
#define __XR_FP8(format, _Format)                                                                        \
  struct __nv_fp8_##format {                                                                             \
    __nv_fp8_storage_t __x;                                                                              \
    __nv_fp8_##format() = default;                                                                       \
    template <class _T, class = __xr::AsDouble<_T>>                                                      \
    explicit __nv_fp8_##format(_T x) : __x(_Format::round(x, true)) {}                                   \
    explicit __nv_fp8_##format(__half x) : __nv_fp8_##format(float(x)) {}                                \
    explicit __nv_fp8_##format(__nv_bfloat16 x) : __nv_fp8_##format(float(x)) {}                         \
    explicit operator float() const { return _Format::widen(__x); }                                      \
    explicit operator double() const { return float(*this); }                                            \
    explicit operator __half() const { return float(*this); }                                            \
    explicit operator __nv_bfloat16() const { return float(*this); }                                     \
    explicit operator bool() const { return __x & 0x7f; }                                                \
    __XR_FP8_CAST(char) __XR_FP8_CAST(signed char) __XR_FP8_CAST(unsigned char) __XR_FP8_CAST(short)     \
    __XR_FP8_CAST(unsigned short) __XR_FP8_CAST(int) __XR_FP8_CAST(unsigned) __XR_FP8_CAST(long)         \
    __XR_FP8_CAST(unsigned long) __XR_FP8_CAST(long long) __XR_FP8_CAST(unsigned long long)              \
  };                                                                                                     \
  struct __nv_fp8x2_##format {                                                                           \
    __nv_fp8x2_storage_t __x;                                                                            \
    __nv_fp8x2_##format() = default;                                                                     \
    explicit __nv_fp8x2_##format(double2 v) : __x(_Format::round(v.x, true) | _Format::round(v.y, true) << 8) {} \
    explicit __nv_fp8x2_##format(float2 v) : __nv_fp8x2_##format(double2{v.x, v.y}) {}                   \
    explicit __nv_fp8x2_##format(__half2 v) : __nv_fp8x2_##format(float2{v.x, v.y}) {}                   \
    explicit __nv_fp8x2_##format(__nv_bfloat162 v) : __nv_fp8x2_##format(float2{v.x, v.y}) {}            \
    explicit operator float2() const { return {_Format::widen(__x), _Format::widen(__x >> 8)}; }         \
    explicit operator __half2() const { return {_Format::widen(__x), _Format::widen(__x >> 8)}; }        \
  };                                                                                                     \
  struct __nv_fp8x4_##format {                                                                           \
    __nv_fp8x4_storage_t __x;                                                                            \
    __nv_fp8x4_##format() = default;                                                                     \
    template <class _Pair>                                                                               \
    explicit __nv_fp8x4_##format(_Pair low, _Pair high)                                                  \
        : __x(__nv_fp8x2_##format(low).__x | unsigned(__nv_fp8x2_##format(high).__x) << 16) {}           \
    explicit __nv_fp8x4_##format(float4 v) : __nv_fp8x4_##format(float2{v.x, v.y}, float2{v.z, v.w}) {}  \
    explicit __nv_fp8x4_##format(double4 v) : __nv_fp8x4_##format(double2{v.x, v.y}, double2{v.z, v.w}) {} \
    explicit operator float4() const {                                                                   \
      return {_Format::widen(__x), _Format::widen(__x >> 8), _Format::widen(__x >> 16), _Format::widen(__x >> 24)}; \
    }                                                                                                    \
  };
__XR_FP8(e4m3, __xr::Tiny<3>)
__XR_FP8(e5m2, __xr::Tiny<2>)
#undef __XR_FP8
#undef __XR_FP8_CAST
