"""Graphs stop being made when they are not used, and go with what they were made for."""

import gc
import weakref

import pytest
from graph_support import Box, add, allocated, bump, ints, listed, plus, tally

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("varying", ["number", "shape", "state"])
def test_it_stops_capturing_what_is_not_used_again_and_tries_later(varying):
    box = Box(amount=0)
    step = xr.graphed(lambda x, amount: plus(x, amount + box.amount))

    def call(n):
        box.amount = n * (varying == "state")
        x = xr.zeros(1 + n * (varying == "shape"), "int32")
        assert step(x, n * (varying == "number"))[0].item() == n * (varying != "shape")

    for n in range(300):
        call(n)
    assert step.capture_count <= 14 and step.direct_count == 300 - step.capture_count
    assert "not being used again" in step.explain()
    for _ in range(150):
        call(1000)
    assert step.replay_count >= 20


def test_a_function_that_has_stopped_changing_state_is_graphed():
    box = Box(warm_up=5)

    @xr.graphed
    def step(x):
        box.warm_up = max(box.warm_up - 1, 0)
        return plus(x, box.warm_up)

    with pytest.warns(RuntimeWarning, match="box.warm_up"):
        assert [step(ints(0)).item() for _ in range(400)] == [4, 3, 2, 1] + [0] * 396
    assert step.replay_count > 100


def test_a_graph_goes_with_the_arrays_of_the_object_that_it_was_keyed_on():
    step = xr.graphed(lambda x, cache: add(x, bump(cache.rows)[:1]))
    before = allocated()
    gc.disable()
    try:
        for _ in range(20):
            cache = Box(rows=xr.zeros(1 << 18, "int32"))
            assert [step(ints(10), cache).item() for _ in range(12)] == [*range(11, 23)]
            gone = weakref.ref(cache)
            del cache
            assert (gone(), step.has_graph) == (None, False)
    finally:
        gc.enable()
    assert (step.capture_count, step.direct_count, allocated()) == (20, 0, before)


def test_graphs_give_way_when_memory_runs_short(device):
    size, memory = 1 << 20, device.memory
    step = xr.graphed(lambda x: plus(plus(plus(x))))
    allocated()
    memory.empty_cache()
    try:
        memory.limit = memory.stats().reserved + 64 * size
        step(xr.zeros(size, "int32"))
        assert step.has_graph
        device.synchronize()
        large = xr.empty(56 * size, "uint8")
        assert not step.has_graph
        del large
        assert step(xr.zeros(size, "int32"))[0].item() == 3
    finally:
        memory.limit = None


def test_graphs_give_way_beside_libraries_that_may_have_no_gpu(run_script):
    pytest.importorskip("cupy")
    run_script("""
        import cupy

        step = xr.graphed(lambda x: xr.current_stream().fill(x, 1))
        step(xr.zeros(1 << 20, "uint8"))
        xr.current_device().memory.limit = 64 << 20
        try:
            xr.empty(128 << 20, "uint8")
        except MemoryError:
            pass
        assert step.capture_count == 1 and not step.has_graph
    """)


@pytest.mark.parametrize("view", [lambda b: b[:4], lambda b: b.reshape(2, -1)[1].view("int32")[:4]])
def test_a_graph_of_a_static_view_goes_with_its_base(view):
    step, before = xr.graphed(plus, static_args=0), allocated()
    base = xr.zeros(1 << 20, "int32")
    assert [listed(step(view(base))) for _ in range(3)] == [[1] * 4] * 3
    assert tally(step) == (1, 2, 0)
    del base
    assert not step.has_graph and allocated() - before < 1 << 20
