"""Tensor cores: wmma, and the PTX of tiled matrix products."""

import numpy as np
import pytest
from kernel_language import ints, runner
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.usefixtures("recent_device")


@pytest.fixture
def recent_device(device):
    if device.kind == "cuda" and device.compute_capability < (9, 0):
        pytest.skip("these instructions need compute capability 9.0")


PRODUCTS = {
    "product<16, 16, 16, half, half, float, wmma::row_major, wmma::col_major>": (
        16,
        16,
        16,
        "f2",
        "f4",
        "CF",
    ),
    "product<32, 8, 16, half, half, half, wmma::col_major, wmma::row_major>": (
        32,
        8,
        16,
        "f2",
        "f2",
        "FC",
    ),
    "product<8, 32, 16, signed char, signed char, int, wmma::row_major, wmma::row_major>": (
        8,
        32,
        16,
        "i1",
        "i4",
        "CC",
    ),
    "product<16, 16, 8, wmma::precision::tf32, float, float, wmma::col_major, wmma::col_major>": (
        16,
        16,
        8,
        "f4",
        "f4",
        "FF",
    ),
    "product<8, 8, 4, double, double, double, wmma::row_major, wmma::col_major>": (
        8,
        8,
        4,
        "f8",
        "f8",
        "CF",
    ),
}

run = runner(
    r"""
#include <cuda_fp16.h>
#include <mma.h>
using namespace nvcuda;

template <class Layout> constexpr bool by_rows = false;
template <> constexpr bool by_rows<wmma::row_major> = true;

// Each warp has a product of its own, and stores its transpose.
template <int M, int N, int K, class Element, class In, class Out, class LayoutA,
          class LayoutB> __global__ void product(const In* a, const In* b, const Out* c, Out* d) {
    int warp = threadIdx.x / 32;
    wmma::fragment<wmma::matrix_a, M, N, K, Element, LayoutA> left;
    wmma::fragment<wmma::matrix_b, M, N, K, Element, LayoutB> right;
    wmma::fragment<wmma::accumulator, M, N, K, Out> sum;
    wmma::load_matrix_sync(left, a + warp * M * K, by_rows<LayoutA> ? K : M);
    wmma::load_matrix_sync(right, b + warp * K * N, by_rows<LayoutB> ? N : K);
    wmma::load_matrix_sync(sum, c + warp * M * N, N, wmma::mem_row_major);
    wmma::mma_sync(sum, left, right, sum);
    for (int i = 0; i < sum.num_elements; i++) sum.x[i] = sum.x[i] + sum.x[i];
    wmma::store_matrix_sync(d + warp * M * N, sum, M, wmma::mem_col_major);
}

__global__ void held(const half* halves, const float* floats, float* out) {
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
    static_assert(a.num_elements == 16 && b.num_elements == 16 && c.num_elements == 8, "");
    wmma::load_matrix_sync(a, halves, 16);
    wmma::load_matrix_sync(b, halves, 16);
    wmma::load_matrix_sync(c, floats, 16, wmma::mem_row_major);
    for (int i = 0; i < 8; i++) {
        float* mine = out + 8 * threadIdx.x + i;
        mine[0] = a.x[i], mine[256] = b.x[i], mine[512] = c.x[i];
    }
}

__device__ unsigned shared(const void* p) { return __cvta_generic_to_shared(p); }

// The last 8 elements of `a` become zeros on their way to shared memory.
__global__ void tiled(const half* a, const half* b, half* d) {
    __shared__ __align__(16) half left[16][16], right[16][8];
    extern __shared__ __align__(16) half result[][8];
    int t = threadIdx.x;
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], %2, %3;\n"
                 :: "r"(shared(&left[t / 2][t % 2 * 8])), "l"(a + 8 * t), "n"(16),
                 "r"(t == 31 ? 0 : 16));
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8;"
        :: "r"(shared(&right[0][0] + 4 * t)), "l"(b + 4 * t));
    asm volatile("cp.async.commit_group;\n cp.async.wait_group 0;" ::: "memory");
    __syncthreads();
    unsigned A[4], B[2], D[2] = {};
    asm volatile("ldmatrix.sync.aligned.x4.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(A[0]), "=r"(A[1]), "=r"(A[2]), "=r"(A[3])
                 : "r"(shared(&left[t % 16][t / 16 * 8])));
    asm volatile("ldmatrix.sync.aligned.x2.trans.m8n8.shared.b16 {%0, %1}, [%2];"
                 : "=r"(B[0]), "=r"(B[1]) : "r"(shared(right[t % 16])));
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, "
        "{%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
                 : "+r"(D[0]), "+r"(D[1])
                 : "r"(A[0]), "r"(A[1]), "r"(A[2]), "r"(A[3]), "r"(B[0]), "r"(B[1]));
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(D[1]));
    asm volatile("stmatrix.sync.aligned.x2.m8n8.shared.b16 [%0], {%1, %2};"
                 :: "r"(shared(result[t % 16])), "r"(D[0]), "r"(D[1]) : "memory");
    __syncthreads();
    for (int i = t; i < 128; i += 32) d[i] = result[i / 8][i % 8];
}

// The rows of `a`, and the columns of `b`, are 8 words long.
#define MMA(name, shape, types, Out, c) \
    __global__ void name(const unsigned* a, const unsigned* b, Out* d) { \
        int at = threadIdx.x / 4 * 8 + threadIdx.x % 4; \
        Out* p = d + threadIdx.x * 2; \
        asm("mma.sync.aligned." shape ".row.col." types \
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
            : c(p[0]), c(p[1]), c(p[64]), c(p[65]) \
            : "r"(a[at]), "r"(a[at + 64]), "r"(a[at + 4]), "r"(a[at + 68]), "r"(b[at]), \
            "r"(b[at + 4])); \
    }
MMA(mma_f16, "m16n8k16", "f32.f16.f16.f32", float, "+f")
MMA(mma_bf16, "m16n8k16", "f32.bf16.bf16.f32", float, "+f")
MMA(mma_tf32, "m16n8k8", "f32.tf32.tf32.f32", float, "+f")
MMA(mma_e5m2, "m16n8k32", "f32.e5m2.e5m2.f32", float, "+f")
MMA(mma_s8, "m16n8k32", "s32.s8.s8.s32", int, "+r")
""",
    *PRODUCTS,
    *(f"mma_{name}" for name in ("f16", "bf16", "tf32", "e5m2", "s8")),
)


def small(*shape):
    """Gives whole numbers whose products and sums every format holds exactly."""
    return np.random.default_rng(shape).integers(-4, 5, shape)


@pytest.mark.parametrize("name", PRODUCTS)
def test_wmma_product(run, name):
    m, n, k, factor, total, orders = PRODUCTS[name]
    a, b, c = small(2, m, k), small(2, k, n)[::-1], small(2, m, n)
    stored = [
        np.stack([x.ravel(order) for x in matrices]).astype(factor)
        for matrices, order in zip((a, b), orders, strict=True)
    ]
    d = run(name, 1, 64, *stored, c.astype(total), np.zeros((2, n, m), total))
    assert_array_equal(d, 2 * (a @ b + c).transpose(0, 2, 1))


def test_fragments_hold_what_a_gpus_do(run):
    places = np.arange(256)
    a, b, c = run(
        "held", 1, 32, places.astype("f2"), places.astype("f4"), np.zeros((3, 32, 8), "f4")
    )
    lane = np.arange(32)[:, None]
    first = lane // 4 * 16 + lane % 4 * 2
    assert_array_equal(a, np.add(first, [0, 1, 128, 129, 8, 9, 136, 137]))
    assert_array_equal(b, np.add(first, [0, 1, 8, 9, 128, 129, 136, 137]))
    assert_array_equal(c, a)


def test_a_tile_goes_through_shared_memory_and_registers(run):
    a, b = small(16, 16), small(16, 8)
    d = run("tiled", 1, 32, a.astype("f2"), b.astype("f2"), np.zeros((16, 8), "f2"), shared_mem=256)
    a[15, 8:] = 0
    assert_array_equal(d, np.vstack([a[:8] @ b, (a[8:] @ b).T]))


@pytest.mark.parametrize(
    ("name", "k", "encode"),
    [
        ("f16", 16, lambda x: x.astype("f2")),
        ("bf16", 16, lambda x: (x.astype("f4").view("u4") >> 16).astype("u2")),
        ("tf32", 8, lambda x: x.astype("f4")),
        ("e5m2", 32, lambda x: (x.astype("f2").view("u2") >> 8).astype("u1")),
        ("s8", 32, lambda x: x.astype("i1")),
    ],
)
def test_mma_sync(run, name, k, encode):
    a, b = small(16, k), small(8, k)
    ones = ints(16, 8) + 1 if name == "s8" else np.ones((16, 8), "f4")
    assert_array_equal(
        run(f"mma_{name}", 1, 32, encode(a).view("u4"), encode(b).view("u4"), ones), a @ b.T + 1
    )
