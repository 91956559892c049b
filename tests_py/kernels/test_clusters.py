"""Blocks that run in clusters, and reach each other's shared memory."""

import functools

import numpy as np
import pytest
from marks import gpu_only

import xpuruntime as xr

SOURCE = """
#include <cooperative_groups.h>
namespace cg = cooperative_groups;

// Each block reads its item from the shared memory of the next in its cluster.
__device__ void pass_on(const int* x, int* y) {
    __shared__ int own;
    cg::cluster_group cluster = cg::this_cluster();
    int block = blockIdx.y * gridDim.x + blockIdx.x;
    own = x[block];
    cluster.sync();
    y[block] = *cluster.map_shared_rank(&own, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
}

__global__ void plain(const int* x, int* y) { pass_on(x, y); }
__global__ void __cluster_dims__(4) four(const int* x, int* y) { pass_on(x, y); }
__global__ void __cluster_dims__() some(const int* x, int* y) { pass_on(x, y); }

__global__ void twice(int* x, int* y) {
    pass_on(x, y);
    cg::this_grid().sync();
    x[blockIdx.x] = y[gridDim.x - 1 - blockIdx.x];
}
"""
X = np.arange(32, dtype=np.int32)


@functools.cache
def module_on(gpu):
    return xr.Module(SOURCE, "plain", "four", "some", "twice")


@pytest.fixture
def module(device):
    if device.compute_capability < (9, 0):
        pytest.skip("clusters need compute capability 9.0")
    return module_on(device)


def passed_on(x, size):
    return np.roll(x.reshape(-1, size), -1, axis=1).ravel()


@gpu_only
@pytest.mark.parametrize("way", ["direct", "graph", "replaced", "body", "graphed"])
@pytest.mark.parametrize(
    ("name", "cluster", "size"),
    [
        ("plain", None, 1),
        ("plain", 2, 2),
        ("plain", (8, 1, 1), 8),
        ("four", None, 4),
        ("four", 4, 4),
        ("some", 2, 2),
    ],
)
def test_blocks_read_each_others_shared_memory(module, stream, way, name, cluster, size):
    kernel, x, y, flag = module[name], xr.to_device(X), xr.zeros(32, "int32"), xr.zeros(1, "int32")

    def queue(x):
        xr.current_stream().launch(kernel, 32, 32, x, y, cluster=cluster)

    if way == "direct":
        queue(x)
    elif way == "graphed":
        graphed = xr.graphed(queue)
        for values in (X + 3, X + 2, X + 1, X):
            graphed(xr.to_device(values))
        assert graphed.replay_count > 0
    else:
        first = xr.zeros(32, "int32") if way == "replaced" else x
        with stream, xr.GraphCapture(stream) as graph:
            stream.fill(flag, 1)
            if way == "body":
                with graph.if_(flag):
                    queue(first)
            else:
                queue(first)
        if way == "replaced":
            graph.replay()
            graph.replace({first: x})
        graph.replay()
    np.testing.assert_array_equal(y.numpy(), passed_on(X, size))


@gpu_only
def test_a_cluster_has_several_axes(module):
    y = xr.zeros(32, "int32")
    xr.current_stream().launch(module["plain"], (16, 2), 32, xr.to_device(X), y, cluster=(1, 2))
    np.testing.assert_array_equal(y.numpy(), np.roll(X, 16))


@gpu_only
def test_a_cluster_of_16_runs_where_the_gpu_has_them(device, module):
    if device.compute_capability not in ((9, 0), (10, 0)):
        pytest.skip("this GPU's clusters have at most 8 blocks")
    y = xr.zeros(32, "int32")
    xr.current_stream().launch(module["plain"], 32, 32, xr.to_device(X), y, cluster=16)
    np.testing.assert_array_equal(y.numpy(), passed_on(X, 16))


@gpu_only
@pytest.mark.parametrize("in_graph", [False, True])
def test_clusters_may_synchronize_their_grid(module, stream, in_graph):
    x, y, twice = xr.to_device(X), xr.zeros(32, "int32"), module["twice"]
    with pytest.raises(ValueError, match=r"at most \d+ blocks"):
        stream.launch(twice, 1 << 20, 32, x, y, cluster=4)
    if in_graph:
        with xr.GraphCapture(stream) as graph:
            stream.launch(twice, 32, 32, x, y, cluster=4)
        graph.replay()
    else:
        stream.launch(twice, 32, 32, x, y, cluster=4)
    np.testing.assert_array_equal(x.numpy(), passed_on(X, 4)[::-1])


@gpu_only
@pytest.mark.parametrize(
    ("name", "grid", "cluster", "message"),
    [
        ("four", 6, None, r"not a multiple of cluster \(4, 1, 1\)"),
        ("four", 8, 2, "__cluster_dims__"),
        ("some", 8, None, "declares no size"),
    ],
)
def test_a_launch_must_agree_with_the_declaration(module, name, grid, cluster, message):
    with pytest.raises(ValueError, match=message):
        xr.current_stream().launch(module[name], grid, 32, None, None, cluster=cluster)


def test_every_device_checks_the_size(device):
    mark = xr.Kernel("__global__ void mark(int* x) { x[blockIdx.x] = 1; }", "mark")
    launch, x = xr.current_stream().launch, xr.zeros(8, "int32")
    for cluster in (0, -2, 32, (2, 0), (4, 4, 4), 1 << 70):
        with pytest.raises(ValueError, match="between 1 and 16 blocks"):
            launch(mark, 8, 1, x, cluster=cluster)
    with pytest.raises(ValueError, match="not a multiple"):
        launch(mark, 8, 1, x, cluster=3)
    with pytest.raises(TypeError, match="cluster must be an integer"):
        launch(mark, 8, 1, x, cluster="2")
    if device.compute_capability >= (9, 0):
        launch(mark, 0, 1, x, cluster=2)
        launch(mark, 4, 1, x, cluster=2)
        assert x.numpy().tolist() == [1] * 4 + [0] * 4
