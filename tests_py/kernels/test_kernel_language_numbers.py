"""Vector types, 16-bit floats, math functions and intrinsics."""

import math
import statistics

import numpy as np
import pytest
from kernel_language import runner
from numpy.testing import assert_allclose, assert_array_equal

NORMAL = statistics.NormalDist()

# Each is tried on values between 0 and 1.
FUNCTIONS = {
    **{
        name: getattr(math, name)
        for name in (
            *("acos", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "erfc", "exp"),
            *("expm1", "log", "log10", "log1p", "log2", "sin", "sinh", "sqrt", "tan", "tanh"),
        )
    },
    "cbrt": lambda x: x ** (1 / 3),
    "rcbrt": lambda x: x ** (-1 / 3),
    "rsqrt": lambda x: x**-0.5,
    "exp2": lambda x: 2**x,
    "exp10": lambda x: 10**x,
    "tgamma": math.gamma,
    "sinpi": lambda x: math.sin(math.pi * x),
    "cospi": lambda x: math.cos(math.pi * x),
    "normcdf": NORMAL.cdf,
    "normcdfinv": NORMAL.inv_cdf,
    "erfinv": lambda x: NORMAL.inv_cdf((x + 1) / 2) / math.sqrt(2),
    "erfcinv": lambda x: -NORMAL.inv_cdf(x / 2) / math.sqrt(2),
    "erfcx": lambda x: math.exp(x * x) * math.erfc(x),
    "cyl_bessel_i0": np.i0,
}

# `one` is 1 at run time, so that the device works these out and not the compiler.
EXACT = {
    "__popc(0xf0f0 * one)": 8,
    "__popcll(-1ll * one)": 64,
    "__clz(one)": 31,
    "__clz(one - 1)": 32,
    "__clzll(one)": 63,
    "__ffs(8 * one)": 4,
    "__ffs(one - 1)": 0,
    "__brev(6 * one)": 0x60000000,
    "__brevll(2 * one) >> 32": 0x40000000,
    "__fns(0xb4 * one, 3, 2)": 5,
    "__byte_perm(0x33221100 * one, 0x77665544, 0x0572)": 0x00557722,
    "__funnelshift_l(0x80000000, one, 33)": 3,
    "__funnelshift_rc(5, 7 * one, 40)": 7,
    "__mulhi(-one, 5)": -1,
    "__umulhi(0x80000000, 6 * one)": 3,
    "__umul64hi(1ull << 63, 6 * one)": 3,
    "__mul24(0x1000002 * one, -3)": -6,
    "__sad(-3, 4 * one, 10)": 17,
    "__rhadd(2147483647, 2 * one)": 2**30 + 1,
    "__dp4a(0x01ff0203 * one, 0x02020202, 100)": 110,
    "__vaddus4(0x01f00203 * one, 0x01200101)": 0x02FF0304,
    "__vabsdiffu4(0x01050203 * one, 0x04010203)": 0x03040000,
    "__vmaxs2(0x0001ffff * one, 0x80000002)": 0x00010002,
    "__float_as_int(1.0f * one)": 0x3F800000,
    "__int_as_float(0x42280000 * one)": 42,
    "__double2hiint(2.0 * one)": 0x40000000,
    "__float2int_rn(2.5f * one)": 2,
    "__float2int_rz(-2.9f * one)": -2,
    "__float2int_ru(2.1f * one)": 3,
    "__float2int_rd(-2.1f * one)": -3,
    "__float2int_rn(1e20f * one)": 2**31 - 1,
    "__float2uint_rz(-5.0f * one)": 0,
    "__float2int_rn(__int_as_float(0x7fc00000 * one))": 0,
    "__double2ll_ru(1e10 + 0.5 * one)": 10**10 + 1,
    "__int2float_rz(16777219 * one)": 16777218,
    "__int2float_ru(16777217 * one)": 16777218,
    "__int2float_rn(16777217 * one)": 16777216,
    "__float_as_int(__fadd_ru(1.0f * one, 1e-20f))": 0x3F800001,
    "__float_as_int(__fsub_rz(1.0f * one, 1e-20f))": 0x3F7FFFFF,
    "__float_as_int(__fdiv_rd(1.0f * one, 3.0f))": 0x3EAAAAAA,
    "__float_as_int(__double2float_rd(0.1 * one))": 0x3DCCCCCC,
    "__float_as_int(1.0f * one / 3.0f)": 0x3EAAAAAB,
    "__saturatef(7.0f * one)": 1,
    "fmaxf(__int_as_float(0x7fc00000 * one), 3.0f)": 3,
    "min(-one, 2u)": 2,
    "max(one, 5) + abs(-4 * one) + llabs(-2ll * one)": 11,
    "roundf(2.5f * one) + rintf(2.5f * one)": 5,
    "norm3df(2.0f * one, 3.0f, 6.0f) + 0.5f": 7,
    "sizeof(sqrt(2.0f * one)) + sizeof(exp(1.0 * one))": 12,
    "isnan(sqrtf(-1.0f * one)) && isinf(1.0f / (one - 1))": 1,
    "__half_as_ushort(__float2half_rz(1e6f * one))": 0x7BFF,
    "__half_as_ushort(__float2half_ru(1.0001f * one))": 0x3C01,
    "__half_as_ushort(__float2half_rd(-1e-10f * one))": 0x8001,
    "__half_as_ushort(__int2half_rn(2049 * one))": 0x6800,
    "__half2int_rd(__float2half(-1.5f * one))": -2,
    "__high2float(__hfma2(__floats2half2_rn(1, 2 * one), __float2half2_rn(3), "
    "__float2half2_rn(4)))": 10,
    "__hlt(__float2half(1.0f * one), __float2half(2.0f))": 1,
    "__half2float(hsqrt(__float2half(16.0f * one)))": 4,
    "__bfloat16_as_ushort(__float2bfloat16_rz(1.999f * one))": 0x3FFF,
    "__bfloat162float(__hmul(__float2bfloat16(3.0f * one), __float2bfloat16(5.0f)))": 15,
    "INT_MAX - UINT8_MAX + (FLT_EPSILON == 1.0f / (1 << 23))": 2**31 - 255,
    "sizeof(std::int64_t) + sizeof(uint16_t) + offsetof(float4, z)": 18,
    "std::floor(M_PI * 100 * one)": 314,
    "warpSize": 32,
}

LAYOUTS = {
    **{"char3": (3, 1), "uchar4": (4, 4), "short2": (4, 4), "ushort4": (8, 8), "int2": (8, 8)},
    **{"uint3": (12, 4), "float3": (12, 4), "float4": (16, 16), "longlong2": (16, 16)},
    **{"double2": (16, 16), "double3": (24, 8), "dim3": (12, 4), "__half2": (4, 4)},
    **{"half": (2, 2), "__nv_bfloat16": (2, 2), "__nv_bfloat162": (4, 4)},
}


def stores(expressions):
    return "\n".join(f"*out++ = {expression};" for expression in expressions)


run = runner(
    f"""
#include <cuda_runtime.h>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

__global__ void exact(int one, long long* out) {{ {stores(EXACT)} }}
__global__ void layouts(int* out) {{
    {stores(f"{of}({name})" for name in LAYOUTS for of in ("sizeof", "alignof"))}
}}
__global__ void doubles(double x, double* out) {{ {stores(f"{name}(x)" for name in FUNCTIONS)} }}
__global__ void floats(float x, float* out) {{ {stores(f"{name}f(x)" for name in FUNCTIONS)} }}
"""
    + """
__global__ void vectors(float4 offset, const float4* in, float4* out) {
    float4 v = __ldg(in + threadIdx.x);
    out[threadIdx.x] = make_float4(v.w + offset.x, v.z + offset.y, v.y + offset.z, v.x + offset.w);
}

__global__ void to_half(const float* in, __half* out) {
    out[blockIdx.x * 256 + threadIdx.x] = __float2half(in[blockIdx.x * 256 + threadIdx.x]);
}

__global__ void to_half_from_double(const double* in, __half* out) {
    out[blockIdx.x * 256 + threadIdx.x] = __double2half(in[blockIdx.x * 256 + threadIdx.x]);
}

__global__ void from_half(const __half* in, float* out) {
    out[blockIdx.x * 256 + threadIdx.x] = in[blockIdx.x * 256 + threadIdx.x];
}

__global__ void to_bfloat16(const float* in, unsigned short* out) {
    int i = blockIdx.x * 256 + threadIdx.x;
    out[i] = __bfloat16_as_ushort(__float2bfloat16(in[i]));
}

__global__ void half_pairs(__half scale, const __half2* in, __half2* out) {
    __shared__ __half2 staged[32];
    staged[threadIdx.x] = in[threadIdx.x] * __half2half2(scale);
    __syncthreads();
    out[threadIdx.x] = __shfl_xor_sync(0xffffffff, __lowhigh2highlow(staged[31 - threadIdx.x]), 31);
}

__global__ void half_atomics(__half* out) {
    atomicAdd(out + threadIdx.x % 2, __float2half(1.0f));
    atomicAdd((__half2*)out + 1, __floats2half2_rn(0.5f, -1.0f));
}
"""
)


def test_intrinsics(run):
    out = run("exact", 1, 1, 1, np.zeros(len(EXACT), np.int64))
    assert dict(zip(EXACT, out.tolist(), strict=True)) == EXACT


def test_sizes_and_alignments(run):
    out = run("layouts", 1, 1, np.zeros((len(LAYOUTS), 2), np.int32))
    assert dict(zip(LAYOUTS, map(tuple, out.tolist()), strict=True)) == LAYOUTS


@pytest.mark.parametrize("x", [0.015625, 0.375, 0.8125])
@pytest.mark.parametrize(
    ("name", "dtype", "error"), [("doubles", "f8", 1e-12), ("floats", "f4", 2e-6)]
)
def test_math_functions(run, name, dtype, error, x):
    out = run(name, 1, 1, x, np.zeros(len(FUNCTIONS), dtype))
    expected = {name: float(function(x)) for name, function in FUNCTIONS.items()}
    assert dict(zip(FUNCTIONS, out.tolist(), strict=True)) == pytest.approx(expected, rel=error)


def test_vectors(run):
    data = np.arange(32, dtype=np.float32).reshape(8, 4)
    out = run("vectors", 1, 8, (1.0, 2.0, 3.0, 4.0), data, np.zeros_like(data))
    assert_array_equal(out, data[:, ::-1] + [1, 2, 3, 4])


def test_every_half_widens_exactly(run):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    out = run("from_half", 256, 256, halves, np.zeros(2**16, np.float32))
    assert_array_equal(out, halves.astype(np.float32))


@pytest.mark.parametrize(("name", "dtype"), [("to_half", "f4"), ("to_half_from_double", "f8")])
def test_rounding_to_half_at_and_around_every_tie(run, name, dtype):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(dtype)
    ties = (halves + np.append(halves[1:], np.array(65536, dtype))) / 2
    values = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), -halves])
    out = run(name, values.size // 256, 256, values, np.zeros(values.size, np.float16))
    with np.errstate(over="ignore"):
        assert_array_equal(out.view(np.uint16), values.astype(np.float16).view(np.uint16))


def test_rounding_to_bfloat16(run):
    kept = np.arange(0x7F00, dtype=np.uint32)
    for dropped, carry in [(0x7FFF, 0), (0x8000, kept & 1), (0x8001, 1)]:
        values = (kept << 16 | dropped).view(np.float32)
        out = run("to_bfloat16", kept.size // 256, 256, values, np.zeros(kept.size, np.uint16))
        assert_array_equal(out, kept + carry)


def test_pairs_of_halves(run):
    data = np.linspace(-3, 3, 64).astype(np.float16).reshape(32, 2)
    out = run("half_pairs", 1, 32, 1.5, data, np.zeros_like(data))
    assert_allclose(out, (data * np.float16(1.5))[:, ::-1], rtol=0)


def test_half_atomics(run):
    assert_array_equal(run("half_atomics", 8, 64, np.zeros(4, np.float16)), [256, 256, 256, -512])
