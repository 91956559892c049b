// The math functions that CUDA has and the C library lacks. Each is computed as a double.
#pragma once

namespace __xr {
constexpr double pi = 3.141592653589793, sqrt_pi = 1.772453850905516, sqrt_2 = 1.4142135623730951;

// The sine of (x + quarters / 2) half turns, reduced exactly so that the zeros are zeros.
inline double sin_half_turns(double x, int quarters) {
  if (!isfinite(x)) return __builtin_nan("");
  double turn = fmod(x, 2.0), nearest = rint(2 * turn), rest = (turn - nearest / 2) * pi;
  quarters += int(nearest);
  double value = quarters & 1 ? cos(rest) : sin(rest);
  return quarters & 2 ? 0 - value : value;
}

// The modified Bessel function of order 0 or 1. Every term of its series is positive.
inline double bessel_i(int order, double x) {
  double term = order ? x / 2 : 1, sum = term;
  for (int k = 1; fabs(term) > fabs(sum) * 1e-17; k++) sum += term *= x * x / (4.0 * k * (k + order));
  return x != x ? x : sum;
}

// Newton's method, from a first guess of the root of f.
template <class Step> inline double refine(double x, Step step) {
  for (int i = 0; i < 20; i++) {
    double change = step(x);
    x -= change;
    if (fabs(change) <= fabs(x) * 1e-16) break;
  }
  return x;
}

inline double erfinv_near_zero(double y) {
  return refine(y * sqrt_pi / 2, [=](double x) { return (erf(x) - y) * sqrt_pi / 2 * exp(x * x); });
}
}  // namespace __xr

inline double erfcx(double x) {
  if (x < -27) return __builtin_inf();
  if (x < 25) return exp(x * x) * (1 + fma(x, x, -x * x)) * erfc(x);
  double term = 1, sum = 1;
  for (int k = 1; k < 9; k++) sum += term *= -(2 * k - 1) / (2 * x * x);
  return sum / (x * __xr::sqrt_pi);
}

inline double erfcinv(double y) {
  if (!(y > 0 && y < 2)) return y == 0 ? __builtin_inf() : y == 2 ? -__builtin_inf() : __builtin_nan("");
  if (y > 0.5 && y < 1.5) return __xr::erfinv_near_zero(1 - y);
  // On the logarithm of erfc, which is nearly a parabola however far out the tail is.
  double tail = log(y < 1 ? y : 2 - y);
  double root = __xr::refine(sqrt(-tail),
                             [=](double x) { return (x * x + tail - log(erfcx(x))) * erfcx(x) * __xr::sqrt_pi / 2; });
  return y < 1 ? root : -root;
}

inline double erfinv(double y) { return fabs(y) < 0.5 ? __xr::erfinv_near_zero(y) : copysign(erfcinv(1 - fabs(y)), y); }
inline double normcdf(double x) { return erfc(-x / __xr::sqrt_2) / 2; }
inline double normcdfinv(double p) { return 0 - __xr::sqrt_2 * erfcinv(2 * p); }
inline double sinpi(double x) noexcept { return __xr::sin_half_turns(x, 0); }
inline double cospi(double x) noexcept { return __xr::sin_half_turns(x, 1); }
inline double rcbrt(double x) { return 1 / cbrt(x); }
inline double cyl_bessel_i0(double x) { return __xr::bessel_i(0, x); }
inline double cyl_bessel_i1(double x) { return __xr::bessel_i(1, x); }

#define __XR_FLOAT(name)                                  \
  inline float name##f(float x) noexcept { return name(double(x)); } \
  inline float name(float x) { return name(double(x)); }
__XR_FLOAT(erfcx) __XR_FLOAT(erfcinv) __XR_FLOAT(erfinv) __XR_FLOAT(normcdf) __XR_FLOAT(normcdfinv) __XR_FLOAT(sinpi)
__XR_FLOAT(cospi) __XR_FLOAT(rcbrt) __XR_FLOAT(cyl_bessel_i0) __XR_FLOAT(cyl_bessel_i1)
#undef __XR_FLOAT

#define __XR_NORMS(T, f)                                                                  \
  inline void sincospi##f(T x, T* s, T* c) { *s = sinpi(x), *c = cospi(x); }              \
  inline T norm##f(int count, const T* values) {                                          \
    double length = 0;                                                                    \
    for (int i = 0; i < count; i++) length = hypot(length, double(values[i]));            \
    return length;                                                                        \
  }                                                                                       \
  inline T norm3d##f(T a, T b, T c) { return hypot(hypot(double(a), double(b)), double(c)); } \
  inline T norm4d##f(T a, T b, T c, T d) { return hypot(hypot(double(a), double(b)), hypot(double(c), double(d))); } \
  inline T rhypot##f(T a, T b) { return 1 / hypot(double(a), double(b)); }                \
  inline T rnorm##f(int count, const T* values) { return 1 / norm##f(count, values); }    \
  inline T rnorm3d##f(T a, T b, T c) { return 1 / norm3d##f(a, b, c); }                   \
  inline T rnorm4d##f(T a, T b, T c, T d) { return 1 / norm4d##f(a, b, c, d); }
__XR_NORMS(float, f)
__XR_NORMS(double, )
#undef __XR_NORMS
inline void sincospi(float x, float* s, float* c) { sincospif(x, s, c); }
