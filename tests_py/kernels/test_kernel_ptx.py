"""Inline PTX, which the CPU device translates."""

import numpy as np
import pytest
from kernel_language import ints, runner
from numpy.testing import assert_allclose, assert_array_equal

import xpuruntime as xr

# Each makes the word in %0 of those in %1 and %2, which its lambda gets as unsigned numbers.
WORDS = {
    "add.s32 %0, %1, %2;": lambda a, b: a + b,
    "mul.hi.s32 %0, %1, %2;": lambda a, b: signed(a) * signed(b) >> 32,
    "mad.lo.u32 %0, %1, %2, 7;": lambda a, b: a * b + 7,
    "min.s32 %0, %1, %2;": lambda a, b: min(signed(a), signed(b)),
    "shr.s32 %0, %1, %2;": lambda a, b: signed(a) >> min(b, 32),
    "shl.b32 %0, %1, %2;": lambda a, b: a << min(b, 32),
    "bfind.u32 %0, %1;": lambda a, _: a.bit_length() - 1,
    "clz.b32 %0, %1;": lambda a, _: 32 - a.bit_length(),
    "bfe.s32 %0, %1, 4, 8;": lambda a, _: (a >> 4 & 255 ^ 128) - 128,
    "bfi.b32 %0, %1, %2, 28, 8;": lambda a, b: b & 0x0FFFFFFF | a << 28,
    "prmt.b32 %0, %1, %2, 0x8410;": lambda a, b: (
        a & 0xFFFF | (b & 255) << 16 | (255 << 24 if a & 128 else 0)
    ),
    "lop3.b32 %0, %1, %2, 0xff00, 0xea;": lambda a, b: a & b | 0xFF00,
    "shf.l.wrap.b32 %0, %1, %2, 8;": lambda a, b: b << 8 | a >> 24,
    "{ .reg .b16 lo, hi; mov.b32 {lo, hi}, %1; mov.b32 %0, {hi, lo}; }": lambda a, _: (
        a >> 16 | a << 16
    ),
    "{ .reg .u64 w; mul.wide.u32 w, %1, %2; shr.u64 w, w, 20; cvt.u32.u64 %0, w; }": lambda a, b: (
        a * b >> 20
    ),
    "{ .reg .pred p; setp.lt.s32 p, %1, %2; selp.b32 %0, 5, -6, p;"
    " @!p add.s32 %0, %0, 1; }": lambda a, b: 5 if signed(a) < signed(b) else -5,
    "{ .reg .pred p; .reg .u32 r<2>; and.b32 r0, %1, 7; mov.u32 r1, 0;"
    " AGAIN: add.u32 r1, r1, 3; sub.s32 r0, r0, 1;"
    " setp.gt.s32 p, r0, 0; @p bra AGAIN; mov.u32 %0, r1; }": lambda a, _: 3 * max(a & 7, 1),
}


def signed(word):
    return (word ^ 1 << 31) - (1 << 31)


STATEMENTS = "\n".join(
    f'asm("{text}" : "=r"(out[{i}]) : "r"(a), "r"(b));' for i, text in enumerate(WORDS)
)

run = runner(
    f"""
__global__ void words(const unsigned* in, unsigned* out) {{
    unsigned a = in[2 * threadIdx.x], b = in[2 * threadIdx.x + 1];
    out += {len(WORDS)} * threadIdx.x;
    {STATEMENTS}
}}
"""
    r"""
__global__ void floats(const float* in, float* out) {
    float x = in[threadIdx.x];
    out += 6 * threadIdx.x;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(out[0]) : "f"(x));
    asm("fma.rn.f32 %0, %1, 0f40000000, 1.5;" : "=f"(out[1]) : "f"(x));
    asm("cvt.rmi.f32.f32 %0, %1;" : "=f"(out[2]) : "f"(x));
    asm("{ .reg .s32 i; cvt.rni.s32.f32 i, %1; cvt.rn.f32.s32 %0, i; }" : "=f"(out[3]) : "f"(x));
    asm("{ .reg .b32 pair; .reg .b16 lo, hi; cvt.rn.f16x2.f32 pair, %2, 0f3f800000; "
        "add.f16x2 pair, pair, pair;"
        "mov.b32 {lo, hi}, pair; cvt.f32.f16 %0, lo; cvt.f32.f16 %1, hi; }"
        : "=f"(out[4]), "=f"(out[5]) : "f"(x));
}

__global__ void memory(const int4* in, int* total, int* out) {
    __shared__ int staged[32];
    unsigned lane, address;
    int4 v;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    asm("ld.global.nc.L1::no_allocate.v4.s32 {%0, %1, %2, %3}, [%4 + 16];"
        : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(in + lane));
    asm("{ .reg .u64 a; cvta.to.shared.u64 a, %1; cvt.u32.u64 %0, a; }" : "=r"(address)
        : "l"(staged + lane));
    asm volatile("st.shared.u32 [%0], %1;" :: "r"(address), "r"(v.x + v.w) : "memory");
    asm volatile("red.global.add.s32 [%0], %1;" :: "l"(total), "r"(v.y) : "memory");
    asm volatile("membar.gl; bar.sync 0;" ::: "memory");
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(out[32 + lane]) : "l"(total)
        : "memory");
    asm volatile("shfl.sync.up.b32 %0, %1, 1, 0, -1;" : "=r"(out[lane]) : "r"(staged[31 - lane]));
}

// The second warp hands values to the first, while the third stays out of it.
__global__ void handed(int* out) {
    __shared__ int slots[2][32];
    __shared__ unsigned long long barrier;
    unsigned t = threadIdx.x, address = __cvta_generic_to_shared(&barrier);
    if (t == 0) asm volatile("mbarrier.init.shared.b64 [%0], 32;" :: "r"(address) : "memory");
    __syncthreads();
    if (t < 32) {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        out[t] = slots[0][t];
        asm volatile("{ .reg .pred p; WAIT: mbarrier.test_wait.parity.shared.b64 p, [%0], 0; "
            "@!p bra WAIT; }"
                     :: "r"(address) : "memory");
        out[32 + t] = slots[1][t];
    } else if (t < 64) {
        slots[0][t - 32] = t;
        asm volatile("bar.arrive 1, 64;" ::: "memory");
        __nanosleep(100);
        slots[1][t - 32] = 2 * t;
        asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }"
            :: "r"(address) : "memory");
    }
}
"""
)


@pytest.fixture(autouse=True)
def _recent_device(device):
    if device.kind == "cuda" and device.compute_capability < (8, 0):
        pytest.skip("these instructions need compute capability 8.0")


def test_integer_instructions(run):
    pairs = np.random.default_rng(0).integers(0, 2**32, (32, 2), np.uint32)
    pairs[:8] = [
        [0, 0],
        [1, 31],
        [2**31, 32],
        [2**32 - 1, 33],
        [2**31, 1],
        [5, 2**31],
        [128, 4],
        [2**31 - 1, 2**32 - 1],
    ]
    out = run("words", 1, 32, pairs, np.zeros((32, len(WORDS)), np.uint32))
    for column, (text, expected) in zip(out.T, WORDS.items(), strict=True):
        assert column.tolist() == [expected(a, b) % 2**32 for a, b in pairs.tolist()], text


def test_float_instructions(run):
    x = np.float32([-2.5, -0.3, 0, 0.5, 1.5, 3.14159])
    out = run("floats", 1, 6, x, np.zeros((6, 6), np.float32))
    assert_allclose(
        out.T,
        [2**x, 2 * x + 1.5, np.floor(x), np.rint(x), np.full(6, 2), 2 * x.astype("f2")],
        rtol=1e-6,
    )


def test_memory_instructions(run):
    data = np.arange(33 * 4, dtype=np.int32).reshape(33, 4)
    shifted, totals = run("memory", 1, 32, data, ints(1), ints(2, 32))
    backwards = (data[1:, 0] + data[1:, 3])[::-1]
    assert_array_equal(shifted, [backwards[0], *backwards[:-1]])
    assert_array_equal(totals, data[1:, 1].sum())


def test_barriers_for_part_of_a_block(run):
    assert_array_equal(run("handed", 3, 96, ints(2, 32)), np.outer([1, 2], np.arange(32, 64)))


@pytest.mark.parametrize("operand", ["2", "2.0"])
def test_a_float_operand_of_another_type_is_refused(device, operand):
    source = (
        f'__global__ void k(float* p) {{ asm("mov.f32 %0, %1;" : "=f"(*p) : "f"({operand})); }}'
    )
    with pytest.raises(xr.CompileError, match="constraint"):
        xr.Kernel(source, "k")
