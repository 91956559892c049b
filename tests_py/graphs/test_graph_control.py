"""Control flow on the device: if_ and while_."""

import re

import numpy as np
import pytest
from graph_support import add, bump, ints, launch, listed, plus
from support import ROOT, run_python

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture(params=[False, True], ids=["serial", "parallel"])
def graph(device, request):
    return xr.GraphCapture(parallel=request.param)


def test_if_reads_its_flag_in_every_replay(graph):
    flag, number = ints(0), ints(0)
    with graph:
        launch("append", number, 1)
        with graph.if_(flag):
            launch("append", number, 2)
        launch("append", number, 3)
    for value in (0, -5, 0):
        xr.current_stream().fill(flag, value)
        graph.replay()
    assert number.item() == 13_123_13


@pytest.mark.parametrize("turns", [0, 1, 300])
def test_while_reads_its_flag_before_every_turn(graph, turns):
    left, total, python_runs = ints(99), ints(0), 0
    with graph:
        xr.current_stream().fill(left, turns)
        with graph.while_(left):
            python_runs += 1
            add(total, left, out=total)
            bump(left, -1)
    graph.replay()
    graph.replay()
    assert (total.item(), python_runs) == (turns * (turns + 1), 1)


@pytest.mark.parametrize("turns", [1, 4])
def test_slow_work_after_the_flag_is_written_ends_within_its_turn(graph, turns):
    def turn(left, state, seen):
        add(seen, state, out=seen)
        bump(left, -1)
        launch("mix", state, 1, left, 1, seen, 1, 100_000)

    eager, captured = ([ints(turns), ints(1), ints(0)] for _ in range(2))
    for _ in range(turns):
        turn(*eager)
    with graph:
        with graph.while_(captured[0]):
            turn(*captured)
        after = plus(captured[1], 0)
    graph.replay()
    assert [each.item() for each in (*captured, after)] == [
        each.item() for each in (*eager, eager[1])
    ]


@pytest.mark.parametrize("how", ["fill", "whole buffer", "declared", "table", "if_"])
def test_a_loop_sees_the_last_write_to_its_flag(graph, how):
    pair, turns, state, yes = ints(0, 1), ints(0), ints(0), ints(1)
    flag = pair[1:]
    table = xr.to_device(np.uint64([flag.ptr]))
    with graph, graph.while_(flag):
        launch("plus", turns, -1, flag, 1)  # by itself, this would allow a second turn
        bump(turns)
        launch("mix", state, 1, flag, 1, turns, 1, 100_000)
        if how == "fill":
            xr.current_stream().fill(flag, 0)
        elif how == "whole buffer":
            bump(pair)
        elif how == "declared":
            launch("poke", flag.ptr, 0, writes=[flag])
        elif how == "table":
            launch("through_table", table)
        else:
            with graph.if_(yes):
                xr.current_stream().fill(flag, 0)
    graph.replay()
    assert turns.item() == 1


def test_bodies_nest(graph):
    outer, number = ints(3), ints(0)
    with graph, graph.while_(outer):
        bump(outer, -1)
        inner = plus(outer, 0)
        with graph.while_(inner):
            launch("append", number, 1)
            bump(inner, -1)
        with graph.if_(outer):
            launch("append", number, 2)
        launch("append", number, 3)
        del inner
    graph.replay()
    assert number.item() == 1123_123_3


def test_a_temporary_read_in_a_loop_lasts_through_every_turn(graph):
    left, total = ints(3), ints(0)
    with graph:
        step = plus(total, 5)
        with graph.while_(left):
            add(total, step, out=total)
            del step
            plus(plus(left, -1), 0, out=left)
    graph.replay()
    assert total.item() == 15


def test_a_body_copies_fills_and_forks(graph):
    left, pair, side = ints(2), ints(0, 0), xr.Stream()
    with graph, graph.while_(left):
        main, scratch = xr.current_stream(), xr.empty(2, "int32")
        side.wait_stream(main)
        side.fill(scratch[:1], 10)
        main.copy(scratch[1:], left)
        main.wait_stream(side)
        add(pair, scratch, out=pair)
        bump(left, -1)
    graph.replay()
    assert listed(pair) == [20, 3]


def test_an_empty_body(graph):
    flag = ints(1)
    with graph:
        with graph.if_(flag):
            pass
        bump(flag)
    graph.replay()
    assert flag.item() == 2


def test_params_and_replace_reach_bodies_and_flags(graph, stream, gate):
    first, second, number, digit = ints(2), ints(3), ints(0), xr.Param(1)
    with graph, graph.while_(first):
        launch("append", number, digit)
        bump(first, -1)
    stall = gate(stream)
    graph.replay(stream)
    digit.value = 2
    graph.replace({first: second})
    graph.replay(stream)
    stall.open()
    assert (number.item(), first.item(), second.item()) == (11_222, 0, 0)


def test_a_graph_with_a_loop_nests_in_another_loop(graph):
    outer_left, inner_left, total = ints(3), ints(0), ints(0)
    with xr.GraphCapture() as inner:
        xr.current_stream().fill(inner_left, 4)
        with inner.while_(inner_left):
            bump(total)
            bump(inner_left, -1)
    with graph, graph.while_(outer_left):
        inner.replay()
        bump(outer_left, -1)
    graph.replay()
    inner.replay()
    assert total.item() == 16


def test_a_bad_flag_or_a_timing_event_is_refused(graph, other_device):
    x, freed = ints(1), ints(1)
    freed.free()
    with other_device:
        elsewhere = ints(1)
    flags = [
        (TypeError, xr.zeros(1)),
        (TypeError, True),
        (ValueError, ints(1, 1)),
        (ValueError, elsewhere),
        (xr.ClosedError, freed),
    ]
    with graph:
        for error, flag in flags:
            with pytest.raises(error), graph.while_(flag):
                pytest.fail("the body ran")
        with graph.if_(x):
            with pytest.raises(xr.CaptureError, match="outside"):
                xr.Event(enable_timing=True).record()
            bump(x)
    graph.replay()
    assert x.item() == 2


@pytest.mark.parametrize("name", ["if_", "while_"])
def test_a_condition_without_with_fails_the_capture(graph, name):
    flag, number = ints(0), ints(0)
    with pytest.raises(xr.CaptureError, match=f"{name} was called without `with`"), graph:
        getattr(graph, name)(flag)
        bump(number)
    assert graph.state is xr.GraphState.UNINITIALIZED
    with graph, getattr(graph, name)(flag):
        bump(number)
    graph.replay()
    assert number.item() == 0


def test_the_solver_example_matches_scipy(device):
    pytest.importorskip("scipy", reason="the example checks its answer against SciPy")
    output = run_python(ROOT / "examples" / "conjugate_gradient.py", "--size", 37, device=device)
    assert str(device) in output.stdout
    assert 37 < int(re.search(r"(\d+) iterations in one replay", output.stdout)[1]) < 200
    assert float(re.search(r"matches SciPy: relative error (\S+)", output.stdout)[1]) < 1e-7


def test_an_event_at_the_start_of_a_body_orders_a_stream_that_forks_after_it():
    x, y, flag, side = ints(1), ints(0), ints(1), xr.Stream(non_blocking=True)
    with xr.GraphCapture() as graph:
        bump(x)
        with graph.if_(flag):
            event = graph.stream.record_event()
            bump(flag)
        side.wait_event(event)
        side.enqueue(plus, x, 10, y)
        graph.stream.wait_stream(side)
    assert graph.edges == [(0, 1), (1, 3)]
    graph.replay()
    assert listed(y) == [12]
