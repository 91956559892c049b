#pragma once

typedef float2 cuFloatComplex, cuComplex;
typedef double2 cuDoubleComplex;

#define __XR_COMPLEX(_C, _T, f)                                                                        \
  __XR_INLINE _C make_##_C(_T real, _T imaginary) { return {real, imaginary}; }                        \
  __XR_INLINE _T cuCreal##f(_C z) { return z.x; }                                                      \
  __XR_INLINE _T cuCimag##f(_C z) { return z.y; }                                                      \
  __XR_INLINE _T cuCabs##f(_C z) { return hypot(z.x, z.y); }                                           \
  __XR_INLINE _C cuConj##f(_C z) { return {z.x, -z.y}; }                                               \
  __XR_INLINE _C cuCadd##f(_C a, _C b) { return {a.x + b.x, a.y + b.y}; }                              \
  __XR_INLINE _C cuCsub##f(_C a, _C b) { return {a.x - b.x, a.y - b.y}; }                              \
  __XR_INLINE _C cuCmul##f(_C a, _C b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }      \
  __XR_INLINE _C cuCfma##f(_C a, _C b, _C c) { return cuCadd##f(cuCmul##f(a, b), c); }                 \
  __XR_INLINE _C cuCdiv##f(_C a, _C b) {                                                               \
    _T size = fabs(b.x) + fabs(b.y); /* dividing by it first keeps the squares in range */            \
    _C unit = {b.x / size, b.y / size}, product = cuCmul##f({a.x / size, a.y / size}, cuConj##f(unit)); \
    _T square = unit.x * unit.x + unit.y * unit.y;                                                     \
    return {product.x / square, product.y / square};                                                   \
  }
__XR_COMPLEX(cuFloatComplex, float, f)
__XR_COMPLEX(cuDoubleComplex, double, )
#undef __XR_COMPLEX

__XR_INLINE cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
__XR_INLINE cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex z) { return {z.x, z.y}; }
__XR_INLINE cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex z) { return {float(z.x), float(z.y)}; }
