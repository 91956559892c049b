"""Launches whose blocks are all resident at once, so that they may synchronize their grid."""

import functools
import re

import numpy as np
import pytest
from marks import gpu_only

import xpuruntime as xr

SOURCE = """
#include <cooperative_groups.h>
namespace cg = cooperative_groups;

__device__ __noinline__ void meet() { cg::this_grid().sync(); }

extern "C" __global__ void total(const int* x, int n, int* partial, int* sum) {
    __shared__ int own;
    if (threadIdx.x == 0) own = 0;
    __syncthreads();
    cg::grid_group grid = cg::this_grid();
    for (int i = grid.thread_rank(); i < n; i += grid.size()) atomicAdd(&own, x[i]);
    __syncthreads();
    if (threadIdx.x == 0) partial[blockIdx.x] = own;
    grid.sync();
    if (grid.thread_rank() == 0)
        for (int block = 0; block < gridDim.x; block++) *sum += partial[block];
}

extern "C" __global__ void rotate(int* x, int turns) {
    for (int turn = 0; turn < turns; turn++) {
        int next = x[(blockIdx.x + 1) % gridDim.x];
        meet();
        if (threadIdx.x == 0) x[blockIdx.x] = next;
        meet();
    }
}

extern "C" __global__ void rank(int* x) { atomicAdd(x + cg::this_grid().thread_rank() % 2, 1); }

extern "C" __global__ void idle() { meet(); }

extern "C" __global__ void count_down(int* turns) { --*turns; }
"""

# Its own barrier gives up, where a grid's would hang the GPU.
IMPATIENT = """
__global__ void meet(unsigned* arrived, int* late) {
    if (threadIdx.x == 0) {
        long long start = clock64();
        while (clock64() - start < 100000 + 100 * blockIdx.x) {}
        atomicAdd(arrived, 1);
        while (atomicAdd(arrived, 0) % gridDim.x != 0)
            if (clock64() - start > 400000000) { *late = 1; break; }
    }
    __syncthreads();
}
"""

BLOCK, TOO_MANY = 64, 1 << 20
VALUES = np.arange(10_000, dtype=np.int32) % 13


@functools.cache
def module_on(device, *options):
    return xr.Module(SOURCE, "total", "rotate", "rank", "idle", "count_down", options=options)


@pytest.fixture
def module(device):
    return module_on(device)


def most_blocks(kernel, block, *args, **options):
    with pytest.raises(ValueError, match=r"at most \d+ blocks") as refusal:
        xr.current_stream().launch(kernel, TOO_MANY, block, *args, **options)
    return int(re.search(r"at most (\d+) blocks", str(refusal.value))[1])


def queue_total(kernel, x, sum_, blocks=4, **options):
    partial = xr.empty(blocks, "int32")
    xr.current_stream().launch(kernel, blocks, BLOCK, x, x.size, partial, sum_, **options)


@pytest.mark.parametrize("cooperative", [None, True])
def test_a_reduction_synchronizes_its_grid(module, cooperative):
    sum_ = xr.zeros(1, "int32")
    queue_total(module["total"], xr.to_device(VALUES), sum_, cooperative=cooperative)
    assert sum_.item() == VALUES.sum()


def test_the_refusal_gives_the_largest_grid_that_runs(module):
    x, sum_ = xr.to_device(VALUES), xr.zeros(1, "int32")
    most = most_blocks(module["total"], BLOCK, x, x.size, None, sum_)
    with pytest.raises(ValueError, match=f"at most {most} blocks.* has {most + 1};"):
        queue_total(module["total"], x, sum_, most + 1)
    queue_total(module["total"], x, sum_, most)
    assert sum_.item() == VALUES.sum()


@gpu_only
def test_the_largest_grid_follows_the_occupancy(module):
    rotate = module["rotate"]
    for block, shared in ((256, 0), (BLOCK, 40_000)):
        most = most_blocks(rotate, block, None, 0, shared_mem=shared)
        assert most == rotate.occupancy(block, shared) * rotate.module.device.sm_count


@pytest.mark.parametrize("options", [(), ("-G",), ("-rdc=true",), ("-dlto",)])
def test_only_kernels_that_reach_the_barrier_are_cooperative(device, options):
    module, stream = module_on(device, *options), xr.current_stream()
    x, counts = xr.to_device(np.arange(4, dtype=np.int32)), xr.zeros(2, "int32")
    stream.launch(module["idle"], 4, BLOCK)
    stream.launch(module["rotate"], 4, BLOCK, x, 3)
    stream.launch(module["rank"], 1 << 15, 2, counts)
    assert x.numpy().tolist() == [3, 0, 1, 2]
    assert counts.numpy().tolist() == [1 << 15, 1 << 15]


def test_the_choice_can_be_forced(module):
    assert most_blocks(module["rank"], BLOCK, None, cooperative=True) > 0
    x = xr.zeros(1, "int32")
    xr.current_stream().launch(module["rotate"], 1 << 15, 1, x, 0, cooperative=False)
    xr.current_stream().launch(module["rotate"], (TOO_MANY, 0), 1, x, 1)
    assert x.item() == 0


@gpu_only
@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_loaded_code_is_cooperative_too(module, tmp_path, form):
    code, path = getattr(module, form), tmp_path / "code"
    path.write_bytes(code.encode() if isinstance(code, str) else code)
    x, counts = xr.to_device(np.arange(4, dtype=np.int32)), xr.zeros(2, "int32")
    xr.current_stream().launch(xr.Kernel.load(path, "rotate", "int*, int"), 4, BLOCK, x, 1)
    xr.current_stream().launch(xr.Kernel.load(path, "rank", "int*"), 1 << 15, 2, counts)
    assert x.numpy().tolist() == [1, 2, 3, 0]
    assert counts.numpy().tolist() == [1 << 15, 1 << 15]


def test_a_graph_stays_cooperative_through_its_updates(module, stream):
    x, y = (xr.to_device(np.arange(4, dtype=np.int32)) for _ in range(2))
    rotate, turns = module["rotate"], xr.Param(1)
    with xr.GraphCapture(stream) as graph:
        stream.launch(module["idle"], 4, BLOCK)
        stream.launch(rotate, 4, BLOCK, x, turns)
    graph.replay()
    turns.value = 2
    graph.replace({x: y})
    graph.replay()
    assert (x.numpy().tolist(), y.numpy().tolist()) == ([1, 2, 3, 0], [2, 3, 0, 1])


@pytest.mark.parametrize(("body", "runs"), [("if_", 1), ("while_", 3)])
def test_a_conditional_body_takes_one(module, stream, body, runs):
    x, sum_, left = xr.to_device(VALUES), xr.zeros(1, "int32"), xr.to_device(np.int32([3]))
    with stream, xr.GraphCapture(stream) as graph, getattr(graph, body)(left):
        queue_total(module["total"], x, sum_)
        stream.launch(module["count_down"], 1, 1, left)
    graph.replay()
    assert sum_.item() == runs * VALUES.sum()


def test_a_graphed_function_replays_one(module):
    kernel = module["total"]

    @xr.graphed
    def total(x):
        sum_ = xr.zeros(1, "int32")
        queue_total(kernel, x, sum_)
        return sum_

    for scale in range(1, 6):
        assert total(xr.to_device(VALUES * scale)).item() == scale * VALUES.sum()
    assert total.replay_count > 0


def test_it_keeps_its_place_among_kernels_that_overlap(module, stream):
    x, rotate, count_down = xr.zeros(4, "int32"), module["rotate"], module["count_down"]

    def queue_turns():
        for _ in range(100):
            stream.launch(count_down, 1, 1, x)
            stream.launch(count_down, 1, 1, x, cooperative=True)
            stream.launch(rotate, 4, BLOCK, x, 1)

    with xr.GraphCapture(stream) as graph:
        queue_turns()
    for _ in range(6):
        queue_turns()
        graph.replay()
        stream.synchronize()
    assert x.numpy().tolist() == [-600] * 4


def queue_side_by_side(way, queue_one, count):
    streams = [xr.Stream(non_blocking=True, priority=-(i % 3)) for i in range(count)]
    graphs = []
    if way == "branches":
        with xr.GraphCapture(streams[0]) as graph:
            for stream in streams[1:]:
                stream.wait_stream(streams[0])
            for i, stream in enumerate(streams):
                queue_one(stream, i)
            for stream in streams[1:]:
                streams[0].wait_stream(stream)
        graphs.append(graph)
    elif way != "streams":
        flags = [xr.to_device(np.int32([1])) for _ in streams]
        for i, stream in enumerate(streams):
            with xr.GraphCapture(stream) as graph:
                if way == "bodies":
                    with graph.if_(flags[i]):
                        queue_one(stream, i)
                else:
                    queue_one(stream, i)
            graphs.append(graph)
    for _ in range(5):
        for graph in graphs:
            graph.replay()
        for i, stream in enumerate([] if graphs else streams):
            queue_one(stream, i)


WAYS = ["streams", "branches", "graphs", "bodies"]


@gpu_only
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("share", [1.0, 0.6, 0.3])
def test_launches_that_do_not_fit_together_never_start_in_part(device, way, share):
    meet = xr.Kernel(IMPATIENT, "meet")
    blocks = int(most_blocks(meet, 512, None, None, cooperative=True) * share)
    pairs = [(xr.zeros(1, "uint32"), xr.zeros(1, "int32")) for _ in range(4)]
    queue_side_by_side(
        way, lambda s, i: s.launch(meet, blocks, 512, *pairs[i], cooperative=True), 4
    )
    assert [(arrived.item(), late.item()) for arrived, late in pairs] == [(5 * blocks, 0)] * 4


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("share", [1.0, 0.2])
def test_grids_side_by_side_each_have_their_own_barrier(module, way, share):
    rotate = module["rotate"]
    blocks = max(int(most_blocks(rotate, 2, None, 0) * share), 1)
    start = np.arange(blocks, dtype=np.int32)
    xs = [xr.to_device(start) for _ in range(3)]
    queue_side_by_side(way, lambda s, i: s.launch(rotate, blocks, 2, xs[i], 1), 3)
    for x in xs:
        np.testing.assert_array_equal(x.numpy(), np.roll(start, -5))
