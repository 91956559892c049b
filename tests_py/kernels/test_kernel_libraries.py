"""The toolkit's headers: fp8, complex numbers, libcu++ and CUB."""

import numpy as np
from kernel_language import ints, runner
from numpy.testing import assert_allclose, assert_array_equal

run = runner(
    r"""
#include <cooperative_groups.h>
#include <cuComplex.h>
#include <cub/block/block_adjacent_difference.cuh>
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_exchange.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/functional>
#include <cuda/pipeline>
#include <cuda/std/type_traits>
#include <cuda_fp8.h>
#pragma nv_diag_suppress static_var_with_dynamic_init
namespace cg = cooperative_groups;

static_assert(cuda::std::is_same<cuda::std::remove_const_t<const int>, int>::value, "");

__global__ void narrowed(const float* in, unsigned char* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[3 * i] = __nv_fp8_e4m3(in[i]).__x;
    out[3 * i + 1] = __nv_fp8x2_e5m2(make_float2(0, in[i])).__x >> 8;
    out[3 * i + 2] = __nv_cvt_float_to_fp8(in[i], __NV_NOSAT, __NV_E5M2);
}

__global__ void widened(float* out) {
    __nv_fp8_e4m3 x;
    x.__x = threadIdx.x;
    out[threadIdx.x] = float(x);
    out[256 + threadIdx.x] = __half(__nv_cvt_fp8_to_halfraw(threadIdx.x, __NV_E5M2));
}

__global__ void complexes(float2* z) {
    cuFloatComplex a = z[0], b = z[1];
    z[0] = cuCmulf(a, cuConjf(b)), z[1] = cuCdivf(a, b);
    z[2] = make_cuFloatComplex(cuCabsf(a), cuCimagf(cuCsubf(a, b)));
}

#define PRIMITIVE(name, ...)                       \
    __shared__ __VA_ARGS__::TempStorage name##_room; \
    __VA_ARGS__ name(name##_room)

struct Running {
    int total;
    __device__ int operator()(int tile) { return (total += tile) - tile; }
};

__global__ void block_sums(const int* in, int* out) {
    PRIMITIVE(load, cub::BlockLoad<int, 96, 2, cub::BLOCK_LOAD_WARP_TRANSPOSE>);
    PRIMITIVE(store, cub::BlockStore<int, 96, 2>);
    PRIMITIVE(scan, cub::BlockScan<int, 96>);
    PRIMITIVE(reduce, cub::BlockReduce<int, 96>);
    int items[2], sums[2], t = threadIdx.x, aggregate;
    load.Load(in, items, 190, 1);
    Running running{100};
    for (int row = 0; row < 2; row++) {
        scan.ExclusiveSum(items, sums, running);
        store.Store(out + 192 * row, sums);
        __syncthreads();
    }
    scan.ExclusiveScan(items[0], out[384 + t], 3, cuda::maximum<>{}, aggregate);
    int total = reduce.Sum(items);
    __syncthreads();
    int least = reduce.Reduce(items[1], cuda::minimum<>{}, 5);
    if (t == 0) out[480] = aggregate, out[481] = total, out[482] = least;
}

__global__ void warp_sums(const int* in, int* out) {
    __shared__ cub::WarpScan<int, 8>::TempStorage scans[8];
    __shared__ cub::WarpReduce<int>::TempStorage reductions[2];
    int t = threadIdx.x;
    cub::WarpScan<int, 8>(scans[t / 8]).InclusiveSum(in[t], out[t]);
    int sum = cub::WarpReduce<int>(reductions[t / 32]).HeadSegmentedSum(in[t], t % 4 == 0);
    if (t % 4 == 0) out[64 + t / 4] = sum;
}

struct Greater {
    __device__ bool operator()(float a, float b) const { return a > b; }
};

__global__ void sorts(const float* in, int* out) {
    PRIMITIVE(radix, cub::BlockRadixSort<float, 64, 3, int>);
    PRIMITIVE(merge, cub::BlockMergeSort<float, 64, 3, int>);
    float keys[3], others[3];
    int t = threadIdx.x, places[3], other_places[3];
    for (int i = 0; i < 3; i++) keys[i] = others[i] = in[places[i] = other_places[i] = 3 * t + i];
    radix.SortBlockedToStriped(keys, places);
    cub::StoreDirectStriped<64>(t, out, places);
    merge.StableSort(others, other_places, Greater());
    cub::StoreDirectBlocked(t, out + 192, other_places);
}

__global__ void neighbours(const int* in, int* out) {
    PRIMITIVE(exchange, cub::BlockExchange<int, 64, 2>);
    PRIMITIVE(edges, cub::BlockDiscontinuity<int, 64>);
    PRIMITIVE(steps, cub::BlockAdjacentDifference<int, 64>);
    PRIMITIVE(histogram, cub::BlockHistogram<int, 64, 2, 128, cub::BLOCK_HISTO_ATOMIC>);
    int t = threadIdx.x, items[2], results[2];
    cub::LoadDirectStriped<64>(t, in, items);
    exchange.StripedToBlocked(items, items);
    edges.FlagHeads(results, items, cuda::std::not_equal_to<>{});
    cub::StoreDirectBlocked(t, out, results);
    steps.SubtractLeft(items, results, cuda::std::minus<>{});
    cub::StoreDirectBlocked(t, out + 128, results);
    histogram.Histogram(items, out + 256);
}

// The second warp copies rows for the first to sum.
__global__ void piped(const int* in, int rows, int* out) {
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    __shared__ int stages[2][32];
    int t = threadIdx.x, lane = t % 32;
    auto role = t < 32 ? cuda::pipeline_role::consumer : cuda::pipeline_role::producer;
    auto pipe = cuda::make_pipeline(cg::this_thread_block(), &state, role);
    for (int row = 0; row < rows; row++) {
        if (t < 32) {
            pipe.consumer_wait();
            out[t] += (row + 1) * stages[row % 2][31 - t];
            pipe.consumer_release();
        } else {
            pipe.producer_acquire();
            cuda::memcpy_async(&stages[row % 2][lane], in + 32 * row + lane,
                               cuda::aligned_size_t<4>(4), pipe);
            pipe.producer_commit();
        }
    }
}

__global__ void phases(const int* in, int rows, int* out) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ int row_copy[64];
    auto block = cg::this_thread_block();
    if (threadIdx.x == 0) init(&barrier, 64);
    block.sync();
    for (int row = 0; row < rows; row++) {
        cuda::memcpy_async(block, row_copy, in + 64 * row, sizeof row_copy, barrier);
        barrier.arrive_and_wait();
        cuda::atomic_ref<int, cuda::thread_scope_device> sum(out[threadIdx.x]);
        sum.fetch_add(row_copy[63 - threadIdx.x], cuda::memory_order_relaxed);
        barrier.wait(barrier.arrive());
    }
}
"""
)


def digits(*shape):
    return np.random.default_rng(shape).integers(0, 10, shape, np.int32)


CODES = np.arange(128)
E4M3 = np.where(CODES < 8, CODES / 512, (8 + CODES % 8) * 2.0 ** (CODES // 8 - 10))[:127]
E5M2 = (CODES << 8).astype("u2").view("f2").astype("f8")[:124]


def nearest(x, values):
    """Gives the codes of the nearest values. Ties go to the even code."""
    distances = abs(np.minimum(abs(x), values[-1])[:, None] - values)
    closest = distances == distances.min(axis=1, keepdims=True)
    return np.argmax(closest * (2 - np.arange(len(values)) % 2), axis=1) | np.signbit(x) << 7


def test_fp8_rounds_to_nearest_and_saturates(run):
    ties = [(values[1:] + values[:-1]) / 2 for values in (E4M3, E5M2)]
    x = np.concatenate([*ties, E4M3 * 1.03, -E5M2 * 0.9, [61439, 61440, 1e9, -np.inf]]).astype("f4")
    e4m3, e5m2, unsaturated = run("narrowed", len(x), 1, x, np.zeros((len(x), 3), "u1")).T
    assert_array_equal(e4m3, nearest(x, E4M3))
    assert_array_equal(e5m2, nearest(x, E5M2))
    assert_array_equal(unsaturated, nearest(x, np.append(E5M2, 65536)))


def test_fp8_widens(run):
    e4m3, e5m2 = run("widened", 1, 256, np.zeros((2, 256), "f4"))
    assert_array_equal(e4m3, [*E4M3, np.nan, *-E4M3, np.nan])
    assert_array_equal(e5m2, (np.arange(256) << 8).astype("u2").view("f2"))


def test_complex_numbers(run):
    a, b = 3 + 4j, 1e30 - 2e30j
    z = run("complexes", 1, 1, np.complex64([a, b, 0]).view("f4")).view("c8")
    assert_allclose(z, [a * b.conjugate(), a / b, 5 + (a - b).imag * 1j], rtol=1e-6)


def test_cub_block_scans_and_reductions(run):
    data = np.append(digits(190), np.int32([1, 1]))
    out = run("block_sums", 1, 96, data[:190], ints(483))
    assert_array_equal(out[:384], np.cumsum([100, *data, *data])[:-1])
    assert_array_equal(out[384:480], np.maximum.accumulate([3, *data[::2]])[:-1])
    assert_array_equal(out[480:], [data[::2].max(), data.sum(), data[1:10:2].min()])


def test_cub_warp_scans_and_reductions(run):
    data = digits(64)
    out = run("warp_sums", 1, 64, data, ints(80))
    assert_array_equal(
        out, [*data.reshape(8, 8).cumsum(axis=1).flat, *data.reshape(16, 4).sum(axis=1)]
    )


def test_cub_sorts_are_stable(run):
    keys = (digits(192) - 4).astype("f4")
    keys[::2] *= -1  # which makes both zeros
    assert_array_equal(
        run("sorts", 1, 64, keys, ints(2, 192)), np.argsort([keys, -keys], kind="stable")
    )


def test_cub_neighbours_and_histogram(run):
    data = digits(128) // 4
    heads, steps, counts = run("neighbours", 1, 64, data, ints(3, 128))
    assert_array_equal(heads, np.diff(data, prepend=-1) != 0)
    assert_array_equal(steps, np.diff(data, prepend=0))
    assert_array_equal(counts, np.bincount(data, minlength=128))


def test_a_pipeline_between_warps(run):
    data = digits(7, 32)
    assert_array_equal(run("piped", 1, 64, data, 7, ints(32)), np.arange(1, 8) @ data[:, ::-1])


def test_a_barrier_has_phases(run):
    data = digits(5, 64)
    assert_array_equal(run("phases", 3, 64, data, 5, ints(64)), 3 * data.sum(axis=0)[::-1])
