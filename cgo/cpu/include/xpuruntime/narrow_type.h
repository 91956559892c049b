// A 16-bit floating-point type _H, its pair _H2, and all that __half and __nv_bfloat16 spell alike.
// It is included once for each, with those two, their raw forms and _Format defined.

struct __align__(2) _HRaw { unsigned short x; };
struct __align__(4) _H2Raw { unsigned short x, y; };

struct __align__(2) _H {
  unsigned short __x;

  _H() = default;
  __XR_INLINE constexpr _H(const _HRaw& raw) : __x(raw.x) {}
  __XR_INLINE operator _HRaw() const { return {__x}; }
  __XR_INLINE operator _HRaw() const volatile { return {__x}; }
  __XR_INLINE volatile _H& operator=(const _HRaw& raw) volatile { return __x = raw.x, *this; }
  __XR_INLINE _H& operator=(const _HRaw& raw) { return __x = raw.x, *this; }
  __XR_INLINE operator float() const { return _Format::widen(__x); }
  __XR_INLINE operator bool() const { return (__x & 0x7fff) != 0; }
  template <class _T, class = __xr::AsDouble<_T>> __XR_INLINE _H(_T value) : __x(_Format::round(value, __xr::rn)) {}

  // As many conversions as CUDA's, so that what is ambiguous there is ambiguous here.
#define __XR_CAST(_T) \
  operator _T() const { return __xr::to_integer<_T>(__xr::rz, _Format::widen(__x)); }
  __XR_CAST(char) __XR_CAST(signed char) __XR_CAST(unsigned char) __XR_CAST(short) __XR_CAST(unsigned short)
  __XR_CAST(int) __XR_CAST(unsigned) __XR_CAST(long) __XR_CAST(unsigned long) __XR_CAST(long long)
  __XR_CAST(unsigned long long)
#undef __XR_CAST
};

struct __align__(4) _H2 {
  _H x, y;

  _H2() = default;
  __XR_INLINE constexpr _H2(const _H& low, const _H& high) : x(low), y(high) {}
  __XR_INLINE constexpr _H2(const _H2Raw& raw) : x(_HRaw{raw.x}), y(_HRaw{raw.y}) {}
  __XR_INLINE operator _H2Raw() const { return {x.__x, y.__x}; }
};

// A float has over twice the precision, so a sum, product or quotient is still rounded correctly.
#define __XR_BINARY(name, name2, expression)                 \
  __XR_INLINE _H name(_H __a, _H __b) {                      \
    float a = __a, b = __b;                                  \
    return expression;                                       \
  }                                                          \
  __XR_INLINE _H2 name2(_H2 a, _H2 b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define __XR_OPERATOR(op, name)                                                   \
  __XR_INLINE _H operator op(const _H& a, const _H& b) { return float(a) op float(b); }        \
  __XR_INLINE _H2 operator op(const _H2& a, const _H2& b) { return {a.x op b.x, a.y op b.y}; } \
  __XR_INLINE _H& operator op##=(_H& a, const _H& b) { return a = a op b; }       \
  __XR_INLINE _H2& operator op##=(_H2& a, const _H2& b) { return a = a op b; }    \
  __XR_BINARY(__h##name, __h##name##2, a op b)                                    \
  __XR_BINARY(__h##name##_rn, __h##name##2_rn, a op b)                            \
  __XR_BINARY(__h##name##_sat, __h##name##2_sat, __saturatef(a op b))
__XR_OPERATOR(+, add) __XR_OPERATOR(-, sub) __XR_OPERATOR(*, mul) __XR_OPERATOR(/, div)
__XR_BINARY(__hmin, __hmin2, a == b && signbit(a) ? a : min(a, b))
__XR_BINARY(__hmax, __hmax2, a == b && signbit(b) ? a : max(a, b))
__XR_BINARY(__hmin_nan, __hmin2_nan, a != a || b != b ? a + b : float(__hmin(__a, __b)))
__XR_BINARY(__hmax_nan, __hmax2_nan, a != a || b != b ? a + b : float(__hmax(__a, __b)))
#undef __XR_OPERATOR
#undef __XR_BINARY
__XR_INLINE _H2 __h2div(_H2 a, _H2 b) { return a / b; }

#define __XR_FUSED(name, name2, expression)                                 \
  inline _H name(_H a, _H b, _H c) {                                        \
    double r = double(float(a)) * double(float(b)) + double(float(c));      \
    return expression;                                                      \
  }                                                                         \
  inline _H2 name2(_H2 a, _H2 b, _H2 c) { return {name(a.x, b.x, c.x), name(a.y, b.y, c.y)}; }
__XR_FUSED(__hfma, __hfma2, r)
__XR_FUSED(__hfma_sat, __hfma2_sat, r > 0 ? min(r, 1.0) : 0.0)
__XR_FUSED(__hfma_relu, __hfma2_relu, r < 0 ? 0.0 : r)
#undef __XR_FUSED
inline _H2 __hcmadd(_H2 a, _H2 b, _H2 c) {
  return {__hfma(-float(a.y), b.y, __hfma(a.x, b.x, c.x)), __hfma(a.y, b.x, __hfma(a.x, b.y, c.y))};
}

#define __XR_UNARY(name, name2, expression) \
  __XR_INLINE _H name(_H __a) {             \
    float a = __a;                          \
    return expression;                      \
  }                                         \
  __XR_INLINE _H2 name2(_H2 a) { return {name(a.x), name(a.y)}; }
#define __XR_MATH(name) __XR_UNARY(h##name, h2##name, name##f(a))
__XR_UNARY(__hneg, __hneg2, -a) __XR_UNARY(__habs, __habs2, fabsf(a)) __XR_UNARY(hrcp, h2rcp, 1 / a)
__XR_UNARY(htanh_approx, h2tanh_approx, tanhf(a))
__XR_MATH(ceil) __XR_MATH(floor) __XR_MATH(rint) __XR_MATH(trunc) __XR_MATH(sqrt) __XR_MATH(rsqrt) __XR_MATH(sin)
__XR_MATH(cos) __XR_MATH(tanh) __XR_MATH(exp) __XR_MATH(exp2) __XR_MATH(exp10) __XR_MATH(log) __XR_MATH(log2)
__XR_MATH(log10)
#undef __XR_MATH
#undef __XR_UNARY

#define __XR_STEPS(_T, one, negate)                                        \
  __XR_INLINE _T operator+(const _T& a) { return a; }                      \
  __XR_INLINE _T operator-(const _T& a) { return negate(a); }              \
  __XR_INLINE _T& operator++(_T& a) { return a += one; }                   \
  __XR_INLINE _T& operator--(_T& a) { return a -= one; }                   \
  __XR_INLINE _T operator++(_T& a, int) { _T old = a; return ++a, old; }   \
  __XR_INLINE _T operator--(_T& a, int) { _T old = a; return --a, old; }
__XR_STEPS(_H, _H(1.0f), __hneg)
__XR_STEPS(_H2, _H2(1.0f, 1.0f), __hneg2)
#undef __XR_STEPS

// Those whose names end in u are also true where either side is NaN.
#define __XR_COMPARE(name, expression)                                                                   \
  __XR_INLINE bool __h##name(_H __a, _H __b) {                                                           \
    float a = __a, b = __b;                                                                              \
    return expression;                                                                                   \
  }                                                                                                      \
  inline _H2 __h##name##2(_H2 a, _H2 b) { return {float(__h##name(a.x, b.x)), float(__h##name(a.y, b.y))}; } \
  inline bool __hb##name##2(_H2 a, _H2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }         \
  inline unsigned __h##name##2_mask(_H2 a, _H2 b) { return __h##name(a.x, b.x) * 0xffffu | __h##name(a.y, b.y) * 0xffff0000u; }
#define __XR_RELATION(op, name, test, by_operator)                                          \
  __XR_COMPARE(name, test)                                                                  \
  __XR_COMPARE(name##u, test || a != a || b != b)                                           \
  __XR_INLINE bool operator op(const _H& a, const _H& b) { return __h##by_operator(a, b); } \
  inline bool operator op(const _H2& a, const _H2& b) { return __hb##by_operator##2(a, b); }
__XR_RELATION(==, eq, a == b, eq) __XR_RELATION(!=, ne, a < b || a > b, neu) __XR_RELATION(<, lt, a < b, lt)
__XR_RELATION(<=, le, a <= b, le) __XR_RELATION(>, gt, a > b, gt) __XR_RELATION(>=, ge, a >= b, ge)
#undef __XR_RELATION
#undef __XR_COMPARE

__XR_INLINE bool __hisnan(_H a) { return isnan(float(a)); }
__XR_INLINE int __hisinf(_H a) { return isinf(float(a)) ? (a.__x >> 15 ? -1 : 1) : 0; }
__XR_INLINE _H2 __hisnan2(_H2 a) { return {float(__hisnan(a.x)), float(__hisnan(a.y))}; }

__XR_INLINE float __low2float(_H2 a) { return a.x; }
__XR_INLINE float __high2float(_H2 a) { return a.y; }
__XR_INLINE _H2 __lowhigh2highlow(_H2 a) { return {a.y, a.x}; }

// The conversions have the type in their names: half or bfloat16.
#define __XR_TO(mode, name, short_name, _T)                                                           \
  template <class _U = _T> inline _H __##short_name##2##name##_##mode(_T a) {                         \
    return _HRaw{_Format::round(_U(a), __xr::mode)};                                                  \
  }
#define __XR_BOTH_WAYS(mode, name, short_name, _T)                                                    \
  __XR_TO(mode, name, short_name, _T)                                                                 \
  template <class _U = _T> inline _T __##name##2##short_name##_##mode(_H a) {                         \
    return __xr::to_integer<_U>(__xr::mode, float(a));                                                \
  }
#define __XR_CONVERSIONS(name)                                                                        \
  __XR_MODES(__XR_TO, name, float, float)                                                             \
  __XR_MODES(__XR_BOTH_WAYS, name, short, short) __XR_MODES(__XR_BOTH_WAYS, name, ushort, unsigned short) \
  __XR_MODES(__XR_BOTH_WAYS, name, int, int) __XR_MODES(__XR_BOTH_WAYS, name, uint, unsigned)         \
  __XR_MODES(__XR_BOTH_WAYS, name, ll, long long) __XR_MODES(__XR_BOTH_WAYS, name, ull, unsigned long long) \
  __XR_INLINE _H __float2##name(float a) { return a; }                                                \
  __XR_INLINE _H __double2##name(double a) { return a; }                                              \
  __XR_INLINE float __##name##2float(_H a) { return a; }                                              \
  __XR_INLINE signed char __##name##2char_rz(_H a) { return a; }                                      \
  __XR_INLINE unsigned char __##name##2uchar_rz(_H a) { return a; }                                   \
  __XR_INLINE short __##name##_as_short(_H a) { return a.__x; }                                       \
  __XR_INLINE unsigned short __##name##_as_ushort(_H a) { return a.__x; }                             \
  __XR_INLINE _H __short_as_##name(short a) { return _HRaw{(unsigned short)a}; }                      \
  __XR_INLINE _H __ushort_as_##name(unsigned short a) { return _HRaw{a}; }                            \
  __XR_INLINE _H2 __float2##name##2_rn(float a) { return {a, a}; }                                    \
  __XR_INLINE _H2 __floats2##name##2_rn(float a, float b) { return {a, b}; }                          \
  __XR_INLINE _H2 __float22##name##2_rn(float2 a) { return {a.x, a.y}; }                              \
  __XR_INLINE float2 __##name##22float2(_H2 a) { return {a.x, a.y}; }                                 \
  __XR_INLINE _H2 __##name##2##name##2(_H a) { return {a, a}; }                                       \
  __XR_INLINE _H2 __halves2##name##2(_H a, _H b) { return {a, b}; }                                   \
  __XR_INLINE _H2 make_##name##2(_H a, _H b) { return {a, b}; }                                       \
  __XR_INLINE _H __low2##name(_H2 a) { return a.x; }                                                  \
  __XR_INLINE _H __high2##name(_H2 a) { return a.y; }                                                 \
  __XR_INLINE _H2 __low2##name##2(_H2 a) { return {a.x, a.x}; }                                       \
  __XR_INLINE _H2 __high2##name##2(_H2 a) { return {a.y, a.y}; }                                      \
  __XR_INLINE _H2 __lows2##name##2(_H2 a, _H2 b) { return {a.x, b.x}; }                               \
  __XR_INLINE _H2 __highs2##name##2(_H2 a, _H2 b) { return {a.y, b.y}; }

__XR_SHUFFLES(_H)
__XR_SHUFFLES(_H2)
inline _H atomicAdd(_H* p, _H value) {
  return __xr::update(p, [=](_H old) { return old + value; });
}
inline _H2 atomicAdd(_H2* p, _H2 value) {
  return __xr::update(p, [=](_H2 old) { return old + value; });
}
