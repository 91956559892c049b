"""The race checker on replays, and between the branches of a capture."""

import pytest
from marks import cpu_only
from race_support import both, verdict

import xpuruntime as xr

pytestmark = pytest.mark.xpu_allow_races


def filling(stream, *buffers):
    with xr.GraphCapture(stream) as graph:
        for buffer in buffers:
            stream.fill(buffer, 1)
    return graph


@both
def test_a_replay_touches_its_nodes_bytes_and_no_others(pair, safe):
    filling(pair.a, pair.x[0], pair.x[2]).replay()
    with verdict(safe):
        pair.b.fill(pair.x[1 if safe else 2], 2)


@both
def test_a_replay_is_judged_where_it_is_queued(pair, safe):
    graph = filling(pair.a, pair.x)
    pair.b.fill(pair.x, 2)
    if safe:
        pair.a.wait_stream(pair.b)
    with verdict(safe) as raised:
        graph.replay()
    assert (pair.x.numpy() == (1 if safe else 2)).all()
    if not safe:
        for words in ["in a graph replay", "graph.replay()", "captured at", "fill(buffer, 1)"]:
            assert words in str(raised.value)


@both
def test_replays_of_one_graph_follow_each_other(pair, safe):
    graph, twin = filling(pair.a, pair.x), filling(pair.a, pair.x)
    graph.replay(pair.a)
    with verdict(safe):
        (graph if safe else twin).replay(pair.b)


@both
def test_a_replay_follows_its_replacements(pair, safe):
    graph, other = filling(pair.a, pair.x), xr.empty_like(pair.x)
    graph.replace({pair.x: other})
    graph.replay()
    with verdict(safe):
        pair.b.fill(pair.x if safe else other, 2)


@both
def test_seeing_a_graph_ready_again_is_a_query(pair, safe):
    graph = filling(pair.a, pair.x)
    graph.replay()
    while safe and graph.state is not xr.GraphState.READY:
        pass
    with verdict(safe):
        pair.b.fill(pair.x, 2)


@both
def test_a_timing_event_of_a_graph_stands_for_its_replay(pair, safe):
    end = xr.Event(enable_timing=True)
    with xr.GraphCapture(pair.a) as graph:
        pair.a.fill(pair.x, 1)
        end.record(pair.a)
    graph.replay()
    pair.b.wait_event(end)
    if not safe:
        graph.replay()
    with verdict(safe):
        pair.b.fill(pair.x, 2)


@both
def test_branches_of_a_capture(pair, kernels, safe):
    with xr.GraphCapture(pair.a) as graph:
        pair.b.wait_stream(pair.a)
        pair.a.fill(pair.x, 1)
        if safe:
            pair.b.wait_stream(pair.a)
        with verdict(safe) as raised:
            pair.b.fill(pair.x, 2)
        pair.a.wait_stream(pair.b)
    graph.replay()
    assert (pair.x.numpy() == (2 if safe else 1)).all()
    assert safe or "two branches of a graph" in str(raised.value)


def test_a_parallel_capture_orders_its_own_branches(pair):
    with xr.GraphCapture(pair.a, parallel=True) as graph:
        pair.b.wait_stream(pair.a)
        pair.a.fill(pair.x, 1)
        pair.b.fill(pair.x, 2)
        pair.a.wait_stream(pair.b)
    graph.replay()
    assert (pair.x.numpy() == 2).all()


@both
def test_a_nested_graph_is_part_of_its_branch(pair, safe):
    inner = filling(xr.Stream(non_blocking=True), pair.x[0])
    with xr.GraphCapture(pair.a) as graph:
        pair.b.wait_stream(pair.a)
        pair.a.fill(pair.x[int(safe)], 2)
        with verdict(safe):
            inner.replay(pair.b)
        pair.a.wait_stream(pair.b)
    assert len(graph.nodes) == (2 if safe else 1)


@both
def test_a_condition_joins_the_branches_but_its_body_has_its_own(pair, safe):
    flag = xr.zeros(1, "int32")
    with xr.GraphCapture(pair.a) as graph:
        pair.b.wait_stream(pair.a)
        pair.b.fill(pair.x, 1)
        with graph.if_(flag):
            pair.a.fill(pair.x[0], 2)
            with verdict(safe):
                pair.b.fill(pair.x[int(safe)], 3)
        pair.b.fill(pair.x, 4)
        pair.a.wait_stream(pair.b)
    graph.replay()
    assert (pair.x.numpy() == 4).all()


@cpu_only
@both
def test_a_graph_captured_before_the_check_is_judged_at_its_replay(run_script, safe):
    result = run_script(
        f"""
        a, b, x = xr.Stream(), xr.Stream(), xr.empty(2)
        with xr.GraphCapture(a) as graph:
            b.wait_stream(a)
            a.fill(x[:1], 1)
            b.fill(x[{int(safe)}:], 2)
            a.wait_stream(b)
        with xr.check_races():
            graph.replay()
        """,
        env={"XPURUNTIME_CHECK_RACES": None},
        returncode=int(not safe),
    )
    assert safe or "two branches of a graph" in result.stderr
