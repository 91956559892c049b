// Conversions and arithmetic with a rounding mode.
#pragma once

extern "C" int fesetround(int) noexcept;

namespace __xr {
// The values are those of <fenv.h>.
enum Rounding { rn = 0, rd = 0x400, ru = 0x800, rz = 0xc00 };

template <class T> __XR_INLINE T whole(Rounding mode, T x) {
  return mode == rn ? rint(x) : mode == rz ? trunc(x) : mode == ru ? ceil(x) : floor(x);
}

// Saturates, and gives what a GPU gives for NaN.
template <class To, class From> __XR_INLINE To to_integer(Rounding mode, From x) {
  constexpr To top_bit = To(1ull << (8 * sizeof(To) - 1)), low = To(-1) < 0 ? top_bit : 0, high = To(~low);
  if (x != x) return sizeof(To) == 8 || sizeof(From) == 8 ? top_bit : 0;
  x = whole(mode, x);
  return x <= From(low) ? low : x >= From(high) ? high : To(x);
}

// Hides a value from the optimizer, which would fuse operations or move them past a change of mode.
template <class T> __XR_INLINE T pin(T x) {
  volatile T pinned = x;
  return pinned;
}

template <class Op> __XR_INLINE auto rounded(Rounding mode, Op op) {
  if (mode != rn) fesetround(mode);
  auto result = pin(op());
  if (mode != rn) fesetround(rn);
  return result;
}
}  // namespace __xr

#define __XR_MODES(F, ...) F(rn, __VA_ARGS__) F(rz, __VA_ARGS__) F(ru, __VA_ARGS__) F(rd, __VA_ARGS__)

// These are templates only so that the compiler need not look into the unused ones.
#define __XR_TO_INTEGER(mode, name, To, From) \
  template <class T = To> __XR_INLINE To __##name##_##mode(From x) { return __xr::to_integer<T>(__xr::mode, x); }
#define __XR_ROUNDED(mode, name, Result, params, expression)                    \
  template <class T = Result> inline Result __##name##_##mode params {          \
    using __xr::pin;                                                            \
    return __xr::rounded(__xr::mode, [&] { return T(expression); });            \
  }
#define __XR_INTEGER(name, I)                                       \
  __XR_MODES(__XR_TO_INTEGER, float2##name, I, float)               \
  __XR_MODES(__XR_TO_INTEGER, double2##name, I, double)             \
  __XR_MODES(__XR_ROUNDED, name##2float, float, (I x), pin(x))      \
  __XR_MODES(__XR_ROUNDED, name##2double, double, (I x), pin(x))
#define __XR_ARITHMETIC(letter, F)                                             \
  __XR_MODES(__XR_ROUNDED, letter##add, F, (F x, F y), pin(x) + pin(y))        \
  __XR_MODES(__XR_ROUNDED, letter##sub, F, (F x, F y), pin(x) - pin(y))        \
  __XR_MODES(__XR_ROUNDED, letter##mul, F, (F x, F y), pin(x) * pin(y))        \
  __XR_MODES(__XR_ROUNDED, letter##div, F, (F x, F y), pin(x) / pin(y))        \
  __XR_MODES(__XR_ROUNDED, letter##rcp, F, (F x), 1 / pin(x))                  \
  __XR_MODES(__XR_ROUNDED, letter##sqrt, F, (F x), sqrt(pin(x)))

#pragma xpuruntime if "_r[nzud][^a-z_]"
__XR_INTEGER(int, int)
__XR_INTEGER(uint, unsigned)
__XR_INTEGER(ll, long long)
__XR_INTEGER(ull, unsigned long long)
__XR_ARITHMETIC(f, float)
__XR_ARITHMETIC(d, double)
__XR_MODES(__XR_ROUNDED, double2float, float, (double x), pin(x))
__XR_MODES(__XR_ROUNDED, fmaf, float, (float x, float y, float z), fmaf(pin(x), y, z))
__XR_MODES(__XR_ROUNDED, fmaf_ieee, float, (float x, float y, float z), fmaf(pin(x), y, z))
__XR_MODES(__XR_ROUNDED, fma, double, (double x, double y, double z), fma(pin(x), y, z))
#pragma xpuruntime endif

#undef __XR_ARITHMETIC
#undef __XR_INTEGER
#undef __XR_ROUNDED
#undef __XR_TO_INTEGER
