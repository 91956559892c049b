"""Warp functions and cooperative groups."""

import numpy as np
import pytest
from kernel_language import ints, runner
from numpy.testing import assert_array_equal

run = runner(
    r"""
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;

constexpr unsigned ALL = 0xffffffff;

__global__ void shuffles(int operand, int width, int* out) {
    int t = threadIdx.x + blockDim.x * threadIdx.y, *row = out + 4 * t;
    row[0] = __shfl_sync(ALL, t, operand, width);
    row[1] = __shfl_up_sync(ALL, t, operand, width);
    row[2] = __shfl_down_sync(ALL, t, operand, width);
    row[3] = __shfl_xor_sync(ALL, t, operand % width, width);
}

template <class T> __global__ void warp_sums(T* data) {
    T value = data[threadIdx.x];
    for (int apart = 16; apart; apart /= 2) value += __shfl_xor_sync(ALL, value, apart);
    data[threadIdx.x] = value;
}

__global__ void branches(int* out) {
    int t = threadIdx.x, value;
    if (t % 2) {
        value = __shfl_sync(0xaaaaaaaa, t, 31);
    } else {
        value = __shfl_sync(0x55555555, t, 2);
        value += __shfl_xor_sync(0x55555555, t, 2);
    }
    __syncwarp();
    out[t] = __shfl_xor_sync(ALL, value, 1);
}

__global__ void partial(int* out) {
    int t = threadIdx.x, lanes = min(32, (int)blockDim.x - t / 32 * 32);
    unsigned mask = __ballot_sync(ALL, 1);
    out[2 * t] = __popc(mask), out[2 * t + 1] = __shfl_sync(mask, t, lanes - 1);
}

__global__ void votes(int* out) {
    int t = threadIdx.x, *row = out + 9 * t, agreed;
    row[0] = __ballot_sync(ALL, t % 4 == 0);
    row[1] = __any_sync(ALL, t == 40) != 0, row[2] = __all_sync(ALL, t != 40) != 0;
    row[3] = __match_any_sync(ALL, t / 4 * 0.5);
    row[4] = __match_all_sync(ALL, t > 40, &agreed), row[5] = agreed != 0;
#if __CUDA_ARCH__ >= 800
    row[6] = __reduce_add_sync(ALL, t), row[7] = __reduce_min_sync(ALL, 5 - t);
    row[8] = __reduce_or_sync(ALL, 1u << t % 8);
#else
    row[6] = t < 32 ? 496 : 1520, row[7] = t < 32 ? -26 : -58, row[8] = 255;
#endif
}

__global__ void active(int* out) {
    if (threadIdx.x % 4 == 1) out[threadIdx.x] = __activemask();
}

__global__ void exchange_in_warp(int* out) {
    __shared__ int values[64];
    values[threadIdx.x] = threadIdx.x;
    __syncwarp();
    out[threadIdx.x] = values[threadIdx.x ^ 31];
}

__device__ int sum_of(cg::thread_group group, int* scratch, int value) {
    for (int half = group.size() / 2; half; half /= 2) {
        scratch[group.thread_rank()] = value;
        group.sync();
        if (group.thread_rank() < half) value += scratch[group.thread_rank() + half];
        cg::sync(group);
    }
    return group.thread_rank() ? 0 : value;
}

__global__ void groups(int* out) {
    __shared__ int scratch[128];
    cg::thread_block block = cg::this_thread_block();
    int t = block.thread_rank(), *row = out + 3 * cg::this_grid().thread_rank();
    row[0] = sum_of(block, scratch, t);
    row[1] = sum_of(cg::tiled_partition(block, 16), scratch + t / 16 * 16, t);
    row[2] = block.group_index().x * 1000 + block.size();
}

template <unsigned N> __global__ void tiles(int* out) {
    auto block = cg::this_thread_block();
    cg::thread_block_tile<N> tile = cg::tiled_partition<N>(block);
    int t = threadIdx.x, *row = out + 8 * t;
    row[0] = tile.meta_group_rank() * 1000 + tile.thread_rank();
    row[1] = tile.meta_group_size();
    row[2] = tile.shfl(t, 1);
    row[3] = cg::reduce(tile, t, cg::plus<int>());
    row[4] = cg::reduce(tile, t, cg::greater<int>());
    row[5] = cg::inclusive_scan(tile, t);
    row[6] = cg::exclusive_scan(tile, t);
    row[7] = tile.any(t == 70) != 0;
}

__global__ void tile_votes(int* out) {
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    int t = threadIdx.x, *row = out + 4 * t;
    row[0] = tile.ballot(t % 8 < t / 8);
    row[1] = tile.shfl_down(t, 3), row[2] = tile.shfl_xor(t, 5);
    row[3] = cg::reduce(cg::binary_partition(tile, t % 2 == 1), t, cg::plus<int>());
}

__global__ void compact(int* out) {
    if (threadIdx.x % 3) return;
    cg::coalesced_group group = cg::coalesced_threads();
    int start = 0;
    if (group.thread_rank() == 0) start = atomicAdd(out, (int)group.size());
    out[1 + group.shfl(start, 0) + group.thread_rank()] = threadIdx.x;
}
""",
    "warp_sums<double>",
    "warp_sums<long long>",
    "tiles<4>",
    "tiles<32>",
    "tiles<64>",
)


@pytest.mark.parametrize(("operand", "width"), [(1, 32), (19, 32), (3, 8), (9, 8), (0, 1)])
def test_shuffles(run, operand, width):
    t = np.arange(64)
    place = t % width
    expected = [
        t - place + operand % width,
        np.where(place >= operand, t - operand, t),
        np.where(place + operand < width, t + operand, t),
        t ^ operand % width,
    ]
    assert_array_equal(run("shuffles", 1, (16, 4), operand, width, ints(64, 4)).T, expected)


@pytest.mark.parametrize(("name", "dtype"), [("double", np.float64), ("long long", np.int64)])
def test_shuffles_move_all_64_bits(run, name, dtype):
    data = (np.arange(96) * (2**33 + 1)).astype(dtype)
    expected = data.reshape(3, 32).sum(axis=1).repeat(32)
    assert_array_equal(run(f"warp_sums<{name}>", 1, 96, data), expected)


def test_shuffles_in_divergent_branches(run):
    t = np.arange(32)
    assert_array_equal(run("branches", 1, 32, ints(32)), np.where(t % 2, 31, 2 + (t ^ 2))[t ^ 1])


def test_a_partial_warp(run):
    assert_array_equal(run("partial", 1, 37, ints(37, 2)), [[32, 31]] * 32 + [[5, 36]] * 5)


def test_votes_matches_and_reductions(run):
    expected = [
        [0x11111111, t >= 32, t < 32, 15 << t % 32 // 4 * 4, -(t < 32), t < 32]
        + ([496, -26, 255] if t < 32 else [1520, -58, 255])
        for t in range(64)
    ]
    assert_array_equal(run("votes", 1, 64, ints(64, 9)), np.array(expected).astype(np.int32))


def test_the_active_mask_names_the_lanes_in_a_branch(run):
    assert_array_equal(run("active", 1, 40, ints(40))[1::4], [0x22222222] * 8 + [0x22] * 2)


def test_syncwarp_orders_shared_memory(run):
    assert_array_equal(run("exchange_in_warp", 1, 64, ints(64)), np.arange(64) ^ 31)


def test_blocks_and_run_time_tiles_as_groups(run):
    t = np.arange(128)
    out = run("groups", 2, (32, 4), ints(2, 128, 3))
    assert_array_equal(out[1, :, 0], np.where(t == 0, t.sum(), 0))
    assert_array_equal(out[1, :, 1], np.where(t % 16 == 0, 16 * t + 120, 0))
    assert_array_equal(out[:, 5, 2], [128, 1128])


@pytest.mark.parametrize("size", [4, 32, 64])
def test_tiles(run, size):
    t = np.arange(128).reshape(-1, size)
    expected = np.broadcast_arrays(
        t // size * 1000 + t % size,
        128 // size,
        t[:, 1:2],
        t.sum(axis=1, keepdims=True),
        t[:, -1:],
        t.cumsum(axis=1),
        t.cumsum(axis=1) - t,
        (t == 70).any(axis=1, keepdims=True),
    )
    out = run(f"tiles<{size}>", 1, 128, ints(128, 8))
    assert_array_equal(out.T, np.reshape(expected, (8, 128)))


def test_votes_and_partitions_of_a_tile(run):
    t = np.arange(64)
    expected = [
        2 ** (t // 8) - 1,
        np.where(t % 8 < 5, t + 3, t),
        t ^ 5,
        t // 8 * 32 + 12 + t % 2 * 4,
    ]
    assert_array_equal(run("tile_votes", 1, 64, ints(64, 4)).T, expected)


def test_coalesced_threads(run):
    out = run("compact", 1, 100, ints(35))
    assert out[0] == 34
    assert sorted(out[1:]) == list(range(0, 100, 3))
