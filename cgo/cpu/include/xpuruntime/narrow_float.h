// Conversions of narrow floating-point formats. The user's macros come before this header and
// those that include it, so their template parameters have reserved names.
#pragma once

namespace __xr {
template <int _Fraction> struct Narrow {
  static constexpr int __bias = (1 << (14 - _Fraction)) - 1;
  static constexpr unsigned __infinity = 0x7fff >> _Fraction << _Fraction;

  static __XR_INLINE float widen(unsigned short x) {
    if (_Fraction == 7) return bits<float>(unsigned(x) << 16);
#if defined(__F16C__) && defined(__FLT16_MAX__)
    return bits<_Float16>(x);
#else
    unsigned sign = (x & 0x8000u) << 16, rest = (x & 0x7fffu) << 13;
    if ((x & __infinity) == __infinity) return bits<float>(sign | rest | 0x7f800000);
    return bits<float>(sign | bits<unsigned>(bits<float>(rest) * 0x1p112f));
#endif
  }

  // Every NaN becomes the one that a GPU gives.
  static unsigned short round(double x, Rounding mode) {
    if (x != x) return 0x7fff;
    unsigned sign = signbit(x) ? 0x8000 : 0;
    if (isinf(x)) return sign | __infinity;
    int exponent = max(int(bits<unsigned long long>(x) >> 52 & 0x7ff) - 1023, 1 - __bias);
    double units = fabs(whole(mode, x * bits<double>((1023ull + _Fraction - exponent) << 52)));
    // A fraction that rounds up to the next power of two carries into the exponent.
    unsigned magnitude = ((exponent + __bias - 1) << _Fraction) + unsigned(units);
    if (magnitude >= __infinity) magnitude = __infinity - (mode == rz || mode == (sign ? ru : rd));
    return sign | magnitude;
  }

  static __XR_INLINE unsigned short round(float x, Rounding mode) {
    if (mode == rn && _Fraction == 7) {
      unsigned word = bits<unsigned>(x);
      return x != x ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
    }
#if defined(__F16C__) && defined(__FLT16_MAX__)
    if (mode == rn) return x != x ? 0x7fff : bits<unsigned short>(_Float16(x));
#endif
    return round(double(x), mode);
  }

  // Bits that a double cannot hold are kept as one sticky bit, so that it is rounded only once.
  template <class _Integer> static unsigned short round(_Integer x, Rounding mode) {
    unsigned long long magnitude = x < 0 ? 0 - (unsigned long long)x : x;
    if (magnitude >> 53) magnitude = (magnitude | ((magnitude & 0x7ff) ? 0x800 : 0)) & ~0x7ffull;
    return round(x < 0 ? -double(magnitude) : double(magnitude), mode);
  }
};

// The 8-bit formats: e5m2, and e4m3, which has no infinity.
template <int _Fraction> struct Tiny {
  static constexpr int __bias = (1 << (6 - _Fraction)) - 1;
  static constexpr unsigned __largest = _Fraction == 3 ? 0x7e : 0x7b;

  static float widen(unsigned char x) {
    unsigned rest = x & 0x7f;
    float magnitude = bits<float>(rest << (23 - _Fraction)) * bits<float>((254u - __bias) << 23);
    if (rest > __largest) magnitude = rest == 0x7c ? __builtin_inff() : __builtin_nanf("");
    return x & 0x80 ? -magnitude : magnitude;
  }

  static unsigned char round(double x, bool saturate) {
    if (x != x) return 0x7f;
    double size = min(fabs(x), 1e6);
    int exponent = max(int(bits<unsigned long long>(size) >> 52) - 1023, 1 - __bias);
    unsigned magnitude = ((exponent + __bias - 1) << _Fraction) + unsigned(rint(ldexp(size, _Fraction - exponent)));
    return (signbit(x) ? 0x80 : 0) | min(magnitude, __largest + !saturate);
  }
};

// Tensor cores ignore the low 13 bits of a tf32. Rounding to one takes ties away from zero.
__XR_INLINE float truncate_to_tf32(float x) { return bits<float>(bits<unsigned>(x) & ~0x1fffu); }
__XR_INLINE float round_to_tf32(float x) {
  return x != x ? x : truncate_to_tf32(bits<float>(bits<unsigned>(x) + 0x1000));
}
}  // namespace __xr
