"""A pool's task, or a pipeline's stage, sees a framework's array as it was when it was called."""

import functools
import sys
import types

import libraries
import numpy as np
import pytest
from support import PATIENCE

import xpuruntime as xr

pytestmark = pytest.mark.xpu_allow_races


@libraries.each("cuda-torch", "cuda-cupy")
@pytest.mark.parametrize("non_blocking", [None, False, True])
@pytest.mark.parametrize("by", ["argument", "closure"])
def test_the_caller_may_write_it_at_once(library, device, kernels, by, non_blocking):
    array, zero = library.array(np.float32([3])), library.array(np.float32([0]))
    sink = xr.zeros(1)
    library.read(array * 2)

    def task(given=None):
        xr.current_stream().launch(kernels.spin, 1, 1, sink, 20_000_000)
        return (array if given is None else given) * 2

    home = device.default_stream if non_blocking is None else xr.Stream(non_blocking=non_blocking)
    with home, xr.StreamPool() as pool:
        future = pool.submit(task, *([array] if by == "argument" else []))
        library.assign(array, zero)
    assert library.read(future.result(PATIENCE)) == 6


WEIGHTS = None


def weights():
    return WEIGHTS


class Layer:
    def __call__(self):
        return weights()


def hidden(how, array, monkeypatch):
    """Returns a function that gives the array, and does not hold it in plain sight."""
    monkeypatch.setattr(sys.modules[__name__], "WEIGHTS", array)
    if how == "a method's helper":
        return Layer()
    if how == "a module":
        module = types.ModuleType("settings")
        module.shared = array
        return lambda: module.shared
    if how == "a long list":
        items = [*([] for _ in range(30_000)), array]
        return lambda: items[-1]
    nest = functools.reduce(lambda inner, _: {"inner": inner}, range(20), array)
    return lambda: functools.reduce(lambda outer, _: outer["inner"], range(20), nest)


@libraries.each("cuda-torch", "cuda-cupy")
@pytest.mark.parametrize("how", ["a method's helper", "a module", "a long list", "a deep nest"])
def test_however_the_task_reaches_it(library, kernels, monkeypatch, how):
    array, zero = library.array(np.float32([3])), library.array(np.float32([0]))
    find, sink, spin = hidden(how, array, monkeypatch), xr.zeros(1), kernels.spin
    library.read(array * 2)

    def task():
        xr.current_stream().launch(spin, 1, 1, sink, 10_000_000)
        return find() * 2

    with xr.StreamPool() as pool:
        future = pool.submit(task)
        library.assign(array, zero)
    assert library.read(future.result(PATIENCE)) == 6


@libraries.each("cuda-torch", "cuda-cupy")
@pytest.mark.parametrize("through", ["a buffer", "a graph"])
def test_also_where_the_task_never_sees_the_array(library, kernels, through):
    array, zero = library.array(np.float32([3])), library.array(np.float32([0]))
    buffer, sink, result = xr.asbuffer(array), xr.zeros(1), xr.zeros(1)

    def task():
        xr.current_stream().launch(kernels.spin, 1, 1, sink, 10_000_000)
        xr.current_stream().copy(result, buffer)

    with xr.GraphCapture() as graph:
        task()
    with xr.StreamPool() as pool:
        pool.submit(task if through == "a buffer" else graph.replay)
        library.assign(array, zero)
    assert result.item() == 3


@libraries.each("cuda-torch", "cuda-cupy")
def test_tasks_on_buffers_alone_still_overlap(library, device, kernels, gate):
    library.read(library.array(np.float32([3])))
    outputs, closed = [xr.zeros(1, "int32") for _ in range(2)], gate()
    device.synchronize()

    def task(index):
        if index == 0:
            xr.current_stream().wait_gate(closed)
        xr.current_stream().launch(kernels.store, 1, 1, outputs[index], 7)

    with xr.StreamPool() as pool:
        first, second = (pool.submit(task, index) for index in range(2))
        try:
            second.result(PATIENCE)
            assert not first.done()
        finally:
            closed.open()


@libraries.each("cuda-torch", "cuda-cupy")
def test_a_pipelines_loop_may_change_an_array_that_a_stage_on_buffers_uses(library, kernels):
    weight, zero = library.array(np.float32([3])), library.array(np.float32([0]))
    sink, calls = xr.zeros(1), []
    library.read(weight * 2)

    def stage(batch):
        xr.current_stream().launch(kernels.spin, 1, 1, sink, 10_000_000)
        calls.append(len(results))
        return weight * 2

    results = []
    for result in xr.Pipeline(lambda batch: batch, stage, depth=4).map([np.float32([0])] * 5):
        results.append(result.item())
        library.assign(weight, zero)
    assert calls.count(0) > 1
    assert results == [0 if taken else 6 for taken in calls]
