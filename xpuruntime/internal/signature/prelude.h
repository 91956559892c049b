// Computes one integer for each parameter of a kernel; probe.go reads them back.
// This follows the user's source, so it is plain C++11 and every name has a prefix that
// the user's macros will not hit.

template <unsigned long long... xpu_Codes> struct xpu_signature {};

namespace xpu_probe {

// In the order of signature.Scalar.
enum {
  xpu_void,
  xpu_bool,
  xpu_char,
  xpu_i8,
  xpu_u8,
  xpu_i16,
  xpu_u16,
  xpu_i32,
  xpu_u32,
  xpu_i64,
  xpu_u64,
  xpu_f16,
  xpu_bf16,
  xpu_f32,
  xpu_f64,
  xpu_struct,
  xpu_address
};

// NVRTC would make a device variable of each static constant.
#define XPU_CODE(code) enum : unsigned long long { xpu_code = code }

// Every build parses some 70 of these, and a common base class would cost it an instantiation for each.
#define XPU_IS(scalar, lanes) { XPU_CODE(scalar + (lanes << 5)); }

template <class xpu_T, bool = __is_enum(xpu_T)> struct xpu_kind XPU_IS(xpu_struct, 1);
template <class xpu_T> struct xpu_underlying { typedef __underlying_type(xpu_T) xpu_type; };
template <class xpu_T> struct xpu_kind<xpu_T, true> : xpu_kind<typename xpu_underlying<xpu_T>::xpu_type> {};
template <class xpu_T> struct xpu_kind<xpu_T*, false> XPU_IS(xpu_address, 1);

#define XPU_KIND(type, scalar, lanes) template <> struct xpu_kind<type, false> XPU_IS(scalar, lanes);
XPU_KIND(void, xpu_void, 1)
XPU_KIND(bool, xpu_bool, 1)
XPU_KIND(char, xpu_char, 1)
XPU_KIND(signed char, xpu_i8, 1)
XPU_KIND(unsigned char, xpu_u8, 1)
XPU_KIND(short, xpu_i16, 1)
XPU_KIND(unsigned short, xpu_u16, 1)
XPU_KIND(char16_t, xpu_u16, 1)
XPU_KIND(int, xpu_i32, 1)
XPU_KIND(unsigned, xpu_u32, 1)
XPU_KIND(char32_t, xpu_u32, 1)
XPU_KIND(long, xpu_i64, 1)
XPU_KIND(unsigned long, xpu_u64, 1)
XPU_KIND(long long, xpu_i64, 1)
XPU_KIND(unsigned long long, xpu_u64, 1)
XPU_KIND(float, xpu_f32, 1)
XPU_KIND(double, xpu_f64, 1)

// "struct name" finds CUDA's type if it was declared, and otherwise makes an unused one here.
// Declaring it globally again would hide it from the user's templates in NVRTC.
XPU_KIND(struct __half, xpu_f16, 1)
XPU_KIND(struct __half2, xpu_f16, 2)
XPU_KIND(struct __nv_bfloat16, xpu_bf16, 1)
XPU_KIND(struct __nv_bfloat162, xpu_bf16, 2)
XPU_KIND(struct dim3, xpu_u32, 3)
#define XPU_VECTOR(name, scalar, lanes) XPU_KIND(struct name, scalar, lanes)
#define XPU_VECTORS(stem, scalar)                                \
  XPU_VECTOR(stem##1, scalar, 1) XPU_VECTOR(stem##2, scalar, 2) \
  XPU_VECTOR(stem##3, scalar, 3) XPU_VECTOR(stem##4, scalar, 4)
#define XPU_WIDE_VECTORS(stem, scalar)                                  \
  XPU_VECTOR(stem##1, scalar, 1) XPU_VECTOR(stem##2, scalar, 2)         \
  XPU_VECTOR(stem##3, scalar, 3) XPU_VECTOR(stem##4, scalar, 4)         \
  XPU_VECTOR(stem##4_16a, scalar, 4) XPU_VECTOR(stem##4_32a, scalar, 4)
#ifdef __CUDACC_RTC__
#pragma nv_diag_suppress 1215, 1444  // CUDA 13 deprecates long4 and its like
#endif
XPU_VECTORS(char, xpu_i8)
XPU_VECTORS(uchar, xpu_u8)
XPU_VECTORS(short, xpu_i16)
XPU_VECTORS(ushort, xpu_u16)
XPU_VECTORS(int, xpu_i32)
XPU_VECTORS(uint, xpu_u32)
XPU_VECTORS(float, xpu_f32)
XPU_WIDE_VECTORS(long, xpu_i64)
XPU_WIDE_VECTORS(ulong, xpu_u64)
XPU_WIDE_VECTORS(longlong, xpu_i64)
XPU_WIDE_VECTORS(ulonglong, xpu_u64)
XPU_WIDE_VECTORS(double, xpu_f64)
#undef XPU_WIDE_VECTORS
#undef XPU_VECTORS
#undef XPU_VECTOR
#undef XPU_KIND
#undef XPU_IS

template <class xpu_T, class = void> struct xpu_layout { XPU_CODE(1ull << 10); };
template <class xpu_T> struct xpu_layout<xpu_T, decltype(void(sizeof(xpu_T)))> {
  XPU_CODE(1ull * alignof(xpu_T) << 10 | 1ull * sizeof(xpu_T) << 32);
};
template <> struct xpu_layout<void, void> : xpu_layout<struct xpu_incomplete> {};

template <class xpu_T> struct xpu_value { XPU_CODE(0ull | xpu_kind<xpu_T>::xpu_code | xpu_layout<xpu_T>::xpu_code); };

// What a pointer points to, with its qualifiers and array bounds taken off.
template <class xpu_T> struct xpu_element : xpu_value<xpu_T> {};
template <class xpu_T> struct xpu_element<xpu_T* __restrict__> : xpu_value<xpu_T*> {};
template <class xpu_T, decltype(sizeof 0) xpu_N> struct xpu_element<xpu_T[xpu_N]> : xpu_element<xpu_T> {};
template <class xpu_T> struct xpu_target : xpu_element<xpu_T> {};
template <class xpu_T> struct xpu_target<volatile xpu_T> { XPU_CODE(xpu_element<xpu_T>::xpu_code | 1u << 31); };
template <class xpu_T> struct xpu_target<const xpu_T> { XPU_CODE(xpu_element<xpu_T>::xpu_code | 1 << 9); };
template <class xpu_T> struct xpu_target<const volatile xpu_T> {
  XPU_CODE(xpu_target<volatile xpu_T>::xpu_code | 1 << 9);
};

// A complex number is a struct with two lanes: a class that has imag(), or an aggregate, of two floats or doubles.
template <class xpu_T, class = void> struct xpu_has_parts { XPU_CODE(__is_aggregate(xpu_T)); };
#ifndef imag
template <class xpu_T> struct xpu_has_parts<xpu_T, decltype(void(((const xpu_T*)8)->imag()))> { XPU_CODE(1); };
#endif
template <class xpu_T, class xpu_P, class = void> struct xpu_pair { XPU_CODE(0); };
template <class xpu_T, class xpu_P> struct xpu_pair<xpu_T, xpu_P, decltype(void(xpu_T{*(xpu_P*)8, *(xpu_P*)8}))> {
  XPU_CODE(1 << 5);
};
// No other class has its constructors tried, since that may be an error.
template <class xpu_T, class xpu_P, bool = xpu_has_parts<xpu_T>::xpu_code != 0> struct xpu_complex { XPU_CODE(0); };
template <class xpu_T, class xpu_P> struct xpu_complex<xpu_T, xpu_P, true> : xpu_pair<xpu_T, xpu_P> {};
template <class xpu_T,
          int = __is_class(xpu_T) && (xpu_kind<xpu_T>::xpu_code & 31) == 0ull + xpu_struct ? sizeof(xpu_T) : 0>
struct xpu_more_lanes {
  XPU_CODE(0);
};
template <class xpu_T> struct xpu_more_lanes<xpu_T, 8> : xpu_complex<xpu_T, float> {};
template <class xpu_T> struct xpu_more_lanes<xpu_T, 16> : xpu_complex<xpu_T, double> {};

template <class xpu_T> struct xpu_param {
  XPU_CODE(0ull + xpu_value<xpu_T>::xpu_code + xpu_more_lanes<xpu_T>::xpu_code);
};
template <class xpu_T> struct xpu_param<xpu_T*> { XPU_CODE(xpu_target<xpu_T>::xpu_code | 1 << 8); };
template <class xpu_T> struct xpu_param<xpu_T* __restrict__> : xpu_param<xpu_T*> {};
template <class xpu_T> struct xpu_param<xpu_T&> : xpu_param<xpu_T*> {};

template <class xpu_F> struct xpu_of {
  static_assert(sizeof(xpu_F) == 0, "a kernel is a __global__ function that returns void");
  typedef xpu_signature<> xpu_type;
};
template <class... xpu_A> struct xpu_of<void (*)(xpu_A...)> {
  typedef xpu_signature<xpu_param<xpu_A>::xpu_code...> xpu_type;
};
#ifdef __cpp_noexcept_function_type
template <class... xpu_A> struct xpu_of<void (*)(xpu_A...) noexcept> : xpu_of<void (*)(xpu_A...)> {};
#endif
#undef XPU_CODE

}  // namespace xpu_probe
