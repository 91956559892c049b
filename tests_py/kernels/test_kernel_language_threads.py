"""Indices, shared memory, barriers, atomics and loops."""

import numpy as np
import pytest
from kernel_language import ints, launch, runner
from numpy.testing import assert_array_equal

import xpuruntime as xr

run = runner(
    r"""
#define GLOBAL (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void indices(int wait, int* out) {
    int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    int* row = out + 6 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
    if (wait) __syncthreads();
    row[0] = blockIdx.z, row[1] = blockIdx.y, row[2] = blockIdx.x;
    row[3] = threadIdx.z, row[4] = threadIdx.y, row[5] = threadIdx.x;
}

__global__ void transpose(const int* in, int rows, int columns, int* out) {
    __shared__ int tile[16][17];
    int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
    if (x < columns && y < rows) tile[threadIdx.y][threadIdx.x] = in[y * columns + x];
    __syncthreads();
    x = blockIdx.y * 16 + threadIdx.x, y = blockIdx.x * 16 + threadIdx.y;
    if (x < rows && y < columns) out[y * rows + x] = tile[threadIdx.x][threadIdx.y];
}

template <class T> struct SharedMemory {
    __device__ operator T*() {
        extern __shared__ __align__(16) unsigned char bytes[];
        return reinterpret_cast<T*>(bytes);
    }
};

__device__ void halve(int half, int* __restrict__ values) {
    if (threadIdx.x < half) values[threadIdx.x] += values[threadIdx.x + half];
    __syncthreads();
}

template <class T> __global__ void reverse(T* data) {
    T* staged = SharedMemory<T>();
    staged[threadIdx.x] = data[GLOBAL];
    __syncthreads();
    data[GLOBAL] = staged[blockDim.x - 1 - threadIdx.x];
}

extern __shared__ int everywhere[];
extern __shared__ int everywhere[];

__global__ void block_sums(const int* in, int* out) {
    extern __shared__ int alias[];
    everywhere[threadIdx.x] = in[GLOBAL];
    __syncthreads();
    for (int half = blockDim.x / 2; half; half /= 2) halve(half, alias);
    if (threadIdx.x == 0) out[blockIdx.x] = everywhere[0];
}

template <int N> __device__ int* scratch() {
    static __shared__ int values[N];
    return values;
}

__global__ void both_kinds(int count, int* out) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) everywhere[i] = i;
    scratch<64>()[threadIdx.x] = 1, scratch<65>()[threadIdx.x] = 2;
    __syncthreads();
    int other = 63 - threadIdx.x;
    out[threadIdx.x] = everywhere[count - 1 - other] + scratch<64>()[other] + scratch<65>()[other];
}

__global__ void votes(int* out) {
    int t = threadIdx.x, *row = out + 5 * t;
    row[0] = __syncthreads_count(t % 3 == 0);
    row[1] = __syncthreads_and(t < 100) != 0, row[2] = __syncthreads_and(t < 99) != 0;
    row[3] = __syncthreads_or(t == 99) != 0, row[4] = __syncthreads_or(t == 100) != 0;
}

__global__ void leave_early(int first, int end, int* out) {
    __shared__ int values[256];
    if (threadIdx.x < first || threadIdx.x >= end) return;
    values[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[GLOBAL] = values[first + end - 1 - threadIdx.x];
}

__global__ void integer_atomics(int* out) {
    int i = GLOBAL;
    unsigned* u = (unsigned*)out;
    atomicAdd(out, i), atomicSub(out + 1, 2), atomicMin(out + 2, -i), atomicMax(out + 3, i);
    atomicOr(out + 4, 1 << i % 20), atomicXor(out + 5, i * 7), atomicAnd(out + 6, ~(1 << i % 9));
    atomicInc(u + 7, 6), atomicDec(u + 8, 6), atomicAdd_system(out + 9, 1);
    for (int old = 0, seen; (seen = atomicCAS(out + 10, old, old + 3)) != old;) old = seen;
    atomicAdd(out + 12, atomicExch(out + 11, i));
    atomicAdd((unsigned long long*)(out + 14), 1ull << 31);
}

template <class T> __global__ void add_ones(T* total) { atomicAdd(total, T(1)); }

__global__ void histogram(const unsigned char* bytes, int n, unsigned* counts) {
    __shared__ unsigned local[256];
    local[threadIdx.x] = 0;
    __syncthreads();
    for (int i = GLOBAL; i < n; i += gridDim.x * blockDim.x) atomicAdd_block(&local[bytes[i]], 1u);
    __syncthreads();
    atomicAdd(&counts[threadIdx.x], local[threadIdx.x]);
}

__global__ void independent_turns(int n, int* out) {
    int stride = gridDim.x * blockDim.x;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += stride) out[i] += i;
}

__global__ void dependent_turns(int n, int* out) {
    int turn = 0;
    for (int i = GLOBAL; i < n; i += gridDim.x * blockDim.x) out[i] = turn++;
}

__global__ void locked(int* out) {
    while (atomicCAS(out, 0, 1) != 0) {}
    __threadfence();
    *(volatile int*)(out + 1) += 1;
    __threadfence();
    atomicExch(out, 0);
}

__global__ void relay(volatile int* out) {
    // The last block goes first, and in each block the last warp.
    int warps = blockDim.x / 32, place = gridDim.x * warps - 1 - GLOBAL / 32;
    if (threadIdx.x % 32) return;
    while (out[0] != place) {}
    out[1 + place] = GLOBAL / 32;
    __threadfence();
    out[0] = place + 1;
}

__global__ void wait_for_clock(long long* out) {
    long long start = clock64();
    __nanosleep(1000);
    while (clock64() - start < 20000) {}
    out[threadIdx.x] = clock64() - start;
}
""",
    "reverse<double>",
    "reverse<short>",
    "add_ones<float>",
    "add_ones<double>",
)


@pytest.mark.parametrize("wait", [0, 1])
def test_every_thread_of_a_3d_grid_has_its_own_indices(run, wait):
    out = run("indices", (3, 2, 4), (5, 3, 7), wait, ints(24 * 105, 6))
    assert_array_equal(out, np.indices((4, 2, 3, 7, 3, 5)).reshape(6, -1).T)


def test_static_shared_memory(run):
    matrix = np.arange(50 * 70, dtype=np.int32).reshape(50, 70)
    assert_array_equal(run("transpose", (5, 4), (16, 16), matrix, 50, 70, ints(70, 50)), matrix.T)


@pytest.mark.parametrize(("name", "dtype"), [("double", np.float64), ("short", np.int16)])
def test_dynamic_shared_memory_in_a_template(run, name, dtype):
    data = np.arange(6 * 100, dtype=dtype).reshape(6, 100)
    assert_array_equal(run(f"reverse<{name}>", 6, 100, data, shared_mem=800), data[:, ::-1])


@pytest.mark.parametrize("block", [1, 32, 1024])
def test_all_extern_shared_arrays_are_one(run, block):
    data = np.arange(9 * block, dtype=np.int32).reshape(9, block)
    out = run("block_sums", 9, block, data, ints(9), shared_mem=4 * block)
    assert_array_equal(out, data.sum(axis=1))


def test_static_and_large_dynamic_shared_memory_are_apart(run):
    count = 15_000
    out = run("both_kinds", 1, 64, count, ints(64), shared_mem=4 * count)
    assert_array_equal(out, np.arange(count - 64, count) + 3)


def test_barriers_that_vote(run):
    assert_array_equal(run("votes", 1, 100, ints(100, 5)), [[34, 1, 0, 1, 0]] * 100)


@pytest.mark.parametrize(("first", "end"), [(0, 100), (70, 256), (33, 34), (5, 200)])
@pytest.mark.xpu_allow_faulty_kernels
def test_a_barrier_does_not_wait_for_threads_that_returned(run, first, end):
    expected = ints(3, 256)
    expected[:, first:end] = np.arange(first, end)[::-1]
    assert_array_equal(run("leave_early", 3, 256, first, end, ints(3, 256)), expected)


def test_integer_atomics(run):
    n, start = 1000, ints(16)
    start[6] = -1
    out = run("integer_atomics", 10, 100, start)
    total, flips = n * (n - 1) // 2, np.bitwise_xor.reduce(np.arange(n) * 7)
    expected = [total, -2 * n, 1 - n, n - 1, 2**20 - 1, flips, -512, n % 7, -n % 7, n, 3 * n]
    assert_array_equal(out[:11], expected)
    assert out[11] + out[12] == total
    assert out[14:].view(np.uint64)[0] == n << 31


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_floating_point_atomics_lose_nothing(run, name, dtype):
    assert run(f"add_ones<{name}>", 2000, 128, np.zeros(1, dtype)) == 2000 * 128


def test_atomics_on_shared_memory(run):
    data = np.random.default_rng(0).integers(256, size=100_003, dtype=np.uint8)
    out = run("histogram", 3, 256, data, data.size, np.zeros(256, np.uint32))
    assert_array_equal(out, np.bincount(data))


@pytest.mark.parametrize("n", [0, 1, 95, 96, 97, 10_000])
def test_grid_stride_loops(run, n):
    inside = np.arange(n + 200) < n
    index = np.arange(n + 200) * inside
    assert_array_equal(run("independent_turns", 3, 32, n, ints(n + 200)), index)
    assert_array_equal(run("dependent_turns", 3, 32, n, ints(n + 200)), index // 96)


@pytest.mark.parametrize("body", ["Step step; out[i] = step(turn);", "Take t(turn); out[i] = t.x;"])
def test_a_turn_of_a_grid_stride_loop_may_change_an_argument_by_reference(device, body):
    source = """
    struct Step { __device__ int operator()(int& turn) { return turn++; } };
    struct Take { int x; __device__ Take(int& turn) : x(turn++) {} };
    __global__ void turns(int turn, int* out) {
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < 8; i += gridDim.x * blockDim.x) {
            BODY
        }
    }"""
    out = launch(xr.Kernel(source.replace("BODY", body), "turns"), 1, 2, 0, ints(8))
    assert_array_equal(out, np.arange(8) // 2)


@pytest.mark.parametrize(
    "step",
    [
        "v[t] = max(v[t], v[t + k]);",
        "if (v[t] < v[t + k]) v[t] = v[t + k];",
        "int a = v[t], b = v[t + k]; v[t] = max(a, b);",
        "int b = v[t + k]; if (v[t] >= b) { kept++; } else if (t < k) v[t] = b;",
        "do { if ((v[t]) < (v[t + k])) (v[t]) = (v[t + k]); } while (0);",
        "volatile int *b = v + k, *c = s; c[t] = max(c[t], b[t]);",
    ],
    ids=["assignment", "condition", "declaration", "branches", "macro", "declarators"],
)
def test_a_warp_moves_in_step_over_volatile_shared_memory(device, step):
    source = """__global__ void largest(const int* x, int* out) {
        __shared__ int s[64];
        int t = threadIdx.x, kept = 0;
        s[t] = x[64 * blockIdx.x + t];
        __syncthreads();
        volatile int* v = s;
        if (t < 32) for (int k = 32; k; k /= 2) { STEP }
        if (t == 0) out[blockIdx.x] = s[0] + kept / 64;
    }"""
    data = np.random.default_rng(0).integers(1000, size=(50, 64), dtype=np.int32)
    out = launch(xr.Kernel(source.replace("STEP", step), "largest"), 50, 64, data, ints(50))
    assert_array_equal(out, data.max(axis=1))


def test_a_spin_lock(run):
    assert_array_equal(run("locked", 4, 64, ints(2)), [0, 256])


def test_threads_may_wait_for_later_warps_and_blocks(run):
    assert_array_equal(run("relay", 6, 96, ints(19)), [18, *range(17, -1, -1)])


def test_the_clock_advances(run):
    assert (run("wait_for_clock", 1, 64, np.zeros(64, np.int64)) >= 20_000).all()
