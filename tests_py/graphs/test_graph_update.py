"""New inputs without a new capture: Param and replace."""

import numpy as np
import pytest
from graph_support import add, allocated, bump, ints, launch, listed, plus, scribble

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")


def test_each_queued_replay_keeps_the_value_that_it_was_given(stream, gate):
    number, digit = ints(0), xr.Param(9)
    with xr.GraphCapture(stream) as graph:
        launch("append", number, digit)
    stall = gate(stream)
    for digit.value in (1, 2, 2, 3):
        graph.replay()
    digit.value = 8
    stall.open()
    assert number.item() == 1223


def test_one_param_serves_several_types_graphs_and_plain_launches():
    value, x, y = xr.Param(3), ints(0), xr.zeros(1, "float64")
    with xr.GraphCapture() as first:
        bump(x, value)
        launch("put", value, y)
    with xr.GraphCapture() as second:
        bump(x, value)
    value.value = 100
    first.replay()
    second.replay()
    bump(x, value)
    assert (x.item(), y.item()) == (300, 100.0)


def test_a_param_keeps_the_sign_of_zero():
    value, y = xr.Param(0.0), xr.zeros(1, "float64")
    with xr.GraphCapture() as graph:
        launch("put", value, y)
    graph.replay()
    value.value = -0.0
    graph.replay()
    assert np.signbit(y.item())


@pytest.mark.parametrize(("bad", "error"), [(256, OverflowError), (1.5, TypeError)])
def test_a_value_that_a_kernel_cannot_take_replays_nothing(bad, error):
    value, wide, narrow = xr.Param(1), xr.zeros(1, "float64"), ints(0)
    with xr.GraphCapture() as graph:
        launch("put", value, wide)
        launch("put_byte", value, narrow)
    value.value = bad
    with pytest.raises(error, match="put_byte"):
        graph.replay()
    assert (wide.item(), narrow.item()) == (0, 0)
    value.value = 1
    graph.replay()
    assert (wide.item(), narrow.item()) == (1, 1)


@pytest.mark.parametrize("bad", ["1", None, [1], 1j])
def test_a_param_holds_only_a_number(bad):
    with pytest.raises(TypeError):
        xr.Param(bad)
    param = xr.Param(np.float32(2))
    with pytest.raises(TypeError):
        param.value = bad
    assert param.value == 2


@pytest.mark.parametrize("parallel", [False, True])
def test_replace_reaches_kernels_copies_fills_and_views(parallel):
    old, new = ints(1, 2, 3, 4), ints(10, 20, 30, 40)
    with xr.GraphCapture(parallel=parallel) as graph:
        bump(old[1:3])
        xr.current_stream().copy(old[:1], old[2:3])
        xr.current_stream().fill(old[3:], 7)
    graph.replace({old: new})
    graph.replay()
    assert (listed(old), listed(new)) == ([1, 2, 3, 4], [31, 21, 31, 7])


def test_replace_reaches_a_copy_of_a_region():
    old, new = (xr.to_device(np.arange(i, i + 6, dtype="int32").reshape(2, 3)) for i in (0, 10))
    column = xr.zeros((2, 1), "int32")
    with xr.GraphCapture() as graph:
        xr.current_stream().copy(column, old, src_region=(slice(None), slice(1, 2)))
    graph.replace({old: new})
    graph.replay()
    assert listed(column) == [[11], [14]]


def test_a_swap_between_queued_replays(stream, gate):
    a, b = ints(1), ints(0)
    with xr.GraphCapture(stream) as graph:
        add(a, b, out=b)
    stall = gate(stream)
    for _ in range(10):
        graph.replay()
        graph.replace({a: b, b: a})
    stall.open()
    assert (a.item(), b.item()) == (89, 55)


def test_replace_lets_go_of_the_old_buffer_and_keeps_the_new():
    old, y = ints(1), ints(0)
    with xr.GraphCapture() as graph:
        plus(old, out=y)
    before = allocated()
    graph.replace({old: ints(50)})
    del old
    assert allocated() == before
    scribble(1)
    graph.replay()
    assert y.item() == 51


def test_a_host_read_of_the_new_buffer_waits_for_the_replay(stream, gate):
    old, new = ints(0), ints(5)
    with xr.GraphCapture(stream) as graph:
        bump(old)
    graph.replace({old: new})
    stall = gate(stream)
    graph.replay()
    assert old.item(timeout=10) == 0
    with pytest.raises(TimeoutError):
        new.item(timeout=0.01)
    stall.open()
    assert new.item() == 6


def test_a_refused_replacement_changes_nothing(other_device):
    x, y, spare, wide = ints(1, 2), ints(0, 0), ints(8, 9), ints(0, 0, 0)
    freed = ints(0, 0)
    freed.free()
    with other_device:
        elsewhere = ints(0, 0)
    with xr.GraphCapture() as graph:
        plus(x, out=y)
    for error, words, mapping in [
        (ValueError, "match", {y: spare, x: wide}),
        (ValueError, "match", {x: xr.zeros(2, "float32")}),
        (ValueError, "match", {x: xr.zeros(2, "int32", kind="pinned")}),
        (ValueError, "match", {x: elsewhere}),
        (ValueError, "overlap", {x: y}),
        (ValueError, "overlap", {x: spare, y: spare}),
        (ValueError, "overlap", {x: wide[:2], y: wide[1:]}),
        (ValueError, "whole", {x[:1]: spare[:1]}),
        (ValueError, "does not use", {x: wide[:2], spare: ints(0, 0)}),
        (xr.ClosedError, "freed", {x: freed}),
        (TypeError, "Buffer", {x: np.zeros(2, "int32")}),
    ]:
        with pytest.raises(error, match=words):
            graph.replace(mapping)
    graph.replay()
    assert (listed(y), listed(spare)) == ([2, 3], [8, 9])


def test_a_hidden_address_cannot_be_replaced():
    x, y = ints(4), ints(0)
    with xr.GraphCapture() as graph:
        launch("peek", x.ptr, y, reads=[x])
    with pytest.raises(ValueError, match=r"peek.*address"):
        graph.replace({x: ints(5)})
    graph.replay()
    assert y.item() == 4
