"""The other side of graphs.py: the same work in CuPy, and in graphs wired through the driver."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import xpuruntime as xr


class Counting(NamedTuple):
    """A graph of 256 kernels that each add 1 to a counter."""

    replay: Callable[[], object]
    finish: Callable[[], object]


class Solving(NamedTuple):
    """`run` solves and waits; `read` then gives the solution and the number of iterations."""

    run: Callable[[], object]
    read: Callable[[], tuple[np.ndarray, int]]


@functools.cache
def _cupy_kernel(source: str, name: str) -> Any:
    import cupy

    kernel = cupy.RawKernel(source, name)
    kernel.compile()
    return kernel


def cupy_counting(counters: xr.Buffer, source: str, cycles: int) -> Counting:
    """Captures the kernels in sequence on one stream, taking turns at the counters."""
    import cupy

    count, stream = _cupy_kernel(source, "count"), cupy.cuda.Stream(non_blocking=True)
    with stream:
        stream.begin_capture()
        for node in range(256):
            counter = np.uint64(counters.ptr + 4 * (node % len(counters)))
            count((4,), (128,), (counter, np.int64(cycles)))
        graph = stream.end_capture()
    return Counting(lambda: graph.launch(stream), stream.synchronize)


def cupy_dependent(x: xr.Buffer, y: xr.Buffer, source: str) -> Counting:
    """Captures 256 kernels that each read all of the last one's output."""
    import cupy

    reverse, stream = _cupy_kernel(source, "reverse"), cupy.cuda.Stream(non_blocking=True)
    addresses = np.uint64(x.ptr), np.uint64(y.ptr)
    with stream:
        stream.begin_capture()
        for node in range(256):
            arguments = (addresses[node % 2], addresses[1 - node % 2], np.int32(x.size))
            reverse((x.size // 256,), (256,), arguments)
        graph = stream.end_capture()
    return Counting(lambda: graph.launch(stream), stream.synchronize)


def _checked(answer: tuple[Any, ...]) -> Any:
    if int(answer[0]) != 0:
        raise RuntimeError(f"the driver answered {answer[0]!r}")
    return answer[-1]


def wired_counting(counters: xr.Buffer, source: str, chains: int, cycles: int) -> Counting:
    """Deals 256 kernels, each with its own counter, into parallel chains."""
    from cuda.bindings import driver

    counter, duration = ctypes.c_void_p(), ctypes.c_longlong(cycles)
    arguments = (ctypes.c_void_p * 2)(ctypes.addressof(counter), ctypes.addressof(duration))
    launch = driver.CUDA_KERNEL_NODE_PARAMS()
    launch.func = driver.CUfunction(_cupy_kernel(source, "count").kernel.ptr)
    launch.gridDimX, launch.gridDimY, launch.gridDimZ = 4, 1, 1
    launch.blockDimX, launch.blockDimY, launch.blockDimZ = 128, 1, 1
    launch.kernelParams = ctypes.addressof(arguments)

    graph, nodes = _checked(driver.cuGraphCreate(0)), []
    for node in range(256):
        counter.value = counters.ptr + 4 * node
        before = [nodes[node - chains]] if node >= chains else None
        added = driver.cuGraphAddKernelNode(graph, before, 1 if before else 0, launch)
        nodes.append(_checked(added))
    executable = _checked(driver.cuGraphInstantiate(graph, 0))
    stream = _checked(driver.cuStreamCreate(1))
    return Counting(
        lambda: _checked(driver.cuGraphLaunch(executable, stream)),
        lambda: _checked(driver.cuStreamSynchronize(stream)),
    )


def cupy_solver(example: dict[str, Any], host_b: np.ndarray, tolerance: float) -> Solving:
    """The example's kernels in a loop that reads the convergence flag after each iteration."""
    import cupy

    start, search, descend = (_cupy_kernel(example["SOURCE"], name) for name in example["NAMES"])
    n, limit = np.int32(len(host_b)), np.int64(example["max_iterations"](len(host_b)))
    grid, block = (example["block_count"](len(host_b)),), (example["BLOCK"],)
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        b = cupy.asarray(host_b)
        x, r, p, q = (cupy.empty_like(b) for _ in range(4))
        r_sums, q_sums = cupy.empty(grid, "float64"), cupy.empty(grid, "float64")
        again, goal = cupy.empty(1, "int32"), np.float64(tolerance)
        state = cupy.zeros(len(example["STATE"]), "float64")
        stream.synchronize()

    def run() -> None:
        with stream:
            start(grid, block, (n, b, x, r, p, r_sums, state, again))
            while again.item():
                search(grid, block, (n, r, p, q, r_sums, q_sums, goal, limit, state, again))
                descend(grid, block, (n, x, r, p, q, r_sums, q_sums, state, again))

    return Solving(run, lambda: (x.get(), int(state.get().view(example["STATE"])["iterations"][0])))
