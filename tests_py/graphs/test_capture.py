"""Capturing and replaying a graph, and the states that it goes through."""

import numpy as np
import pytest
from support import PATIENCE, in_thread, opening_soon

import xpuruntime as xr
from xpuruntime import GraphState


@pytest.fixture
def number(device):
    buffer = xr.zeros(1, "int32")
    device.synchronize()
    return buffer


@pytest.fixture
def append(kernels, number):
    """Queues the shifting of a digit into `number`, by default on the current stream."""

    def queue(digit, stream=None):
        (stream or xr.current_stream()).launch(kernels.append, 1, 1, number, digit)

    return queue


def test_the_first_example(kernels, stream):
    with stream:
        x, y = xr.to_device(np.ones(1024, "float32")), xr.zeros(1024, "float32")
    with xr.GraphCapture(stream) as graph:
        stream.launch(kernels.axpy, 4, 256, 2.0, x, y, 1024)
    for _ in range(100):
        graph.replay()
    assert (y.numpy() == 200).all()


@pytest.mark.parametrize("mode", ["thread_local", "global", "relaxed"])
@pytest.mark.parametrize("non_blocking", [False, True])
def test_captured_work_runs_only_in_replays(device, number, append, mode, non_blocking):
    stream = xr.Stream(non_blocking=non_blocking)
    with xr.GraphCapture(stream, mode=mode) as graph:
        assert xr.current_stream() is stream
        assert stream.is_capturing
        append(1)
        append(2)
    assert xr.current_stream() == device.default_stream
    assert not stream.is_capturing
    assert number.item() == 0
    graph.replay()
    append(3, stream)
    graph.replay()
    assert number.item() == 12312


def test_with_no_stream_it_captures_on_a_private_one(device, stream, number, append):
    with stream, xr.GraphCapture() as graph:
        private = xr.current_stream()
        assert private not in (stream, device.default_stream)
        assert (private.non_blocking, private.is_capturing, private.device) == (True, True, device)
        append(4)
    graph.replay()
    assert number.item() == 4


def test_begin_and_end_make_the_stream_current_in_between(device, stream, number, append):
    graph = xr.GraphCapture(stream)
    graph.begin_capture()
    append(5)
    graph.end_capture()
    assert xr.current_stream() == device.default_stream
    graph.replay()
    assert number.item() == 5


@pytest.mark.parametrize("chosen", ["argument", "creation", "current"])
@pytest.mark.unsanitized("its replay waits for the other stream's gate")
def test_the_stream_of_a_replay(device, append, gate, chosen):
    streams = {name: xr.Stream(non_blocking=True) for name in ("argument", "creation", "current")}
    with xr.GraphCapture(None if chosen == "current" else streams["creation"]) as graph:
        append(1)
    gate(streams[chosen])
    with streams["current"]:
        graph.replay(streams["argument"] if chosen == "argument" else None)
    for name, stream in streams.items():
        if name != chosen:
            stream.synchronize(timeout=PATIENCE)
    device.default_stream.synchronize(timeout=PATIENCE)
    assert graph.state is GraphState.EXECUTING


def test_a_replay_reads_what_its_buffers_hold_by_then(kernels, stream):
    staged, result = (xr.zeros(8, "int32", kind="pinned", stream=stream) for _ in range(2))
    work = xr.empty(8, "int32", stream=stream)
    with xr.GraphCapture(stream) as graph:
        stream.copy(work, staged)
        stream.fill(work[:2], 100)
        stream.launch(kernels.increment, 1, 8, work, 8)
        stream.copy(result, work)
    for value in range(3):
        staged.host_view()[:] = value
        graph.replay()
        assert result.host_view().tolist() == [101] * 2 + [value + 1] * 6


def test_replays_on_two_streams_run_one_after_the_other(stream, number, append, gate):
    other = xr.Stream(non_blocking=True)
    with xr.GraphCapture(stream) as graph:
        append(1)
        append(2)
    closed = gate(stream)
    graph.replay(stream)
    graph.replay(other)
    with opening_soon(closed):
        assert number.item() == 1212


def test_a_capture_forks_and_joins(stream, number, append):
    side = xr.Stream()
    with xr.GraphCapture(stream) as graph:
        append(1)
        side.wait_event(stream.record_event())
        assert side.is_capturing
        append(2, side)
        stream.wait_stream(side)
        append(3)
    assert not side.is_capturing
    graph.replay()
    assert number.item() == 123


def test_a_stream_with_pending_work_can_capture(stream, number, append, gate):
    closed = gate(stream)
    append(1, stream)
    with xr.GraphCapture(stream) as graph:
        append(2)
    graph.replay()
    closed.open()
    assert number.item() == 12


def test_states(stream, append, gate):
    graph = xr.GraphCapture(stream)
    assert (graph.state, graph.is_ready) == (GraphState.UNINITIALIZED, False)
    with graph:
        assert (graph.state, graph.is_ready) == (GraphState.CAPTURING, False)
        append(1)
    assert (graph.state, graph.is_ready) == (GraphState.READY, True)
    closed = gate(stream)
    graph.replay()
    assert (graph.state, graph.is_ready) == (GraphState.EXECUTING, True)
    closed.open()
    stream.synchronize()
    assert graph.state is GraphState.READY
    graph.reset()
    assert (graph.state, graph.is_ready) == (GraphState.UNINITIALIZED, False)


def test_a_call_in_the_wrong_state_names_the_state(stream, number, append):
    def assert_refused(state, *calls):
        for call in calls:
            with pytest.raises(xr.CaptureError, match=f"(?i){state.name}"):
                call()
            assert graph.state is state

    graph = xr.GraphCapture(stream)
    assert_refused(GraphState.UNINITIALIZED, graph.replay, graph.end_capture)
    with graph:
        append(1)
        assert_refused(GraphState.CAPTURING, graph.replay, graph.begin_capture)
    assert_refused(GraphState.READY, graph.begin_capture, graph.end_capture)
    graph.replay()
    graph.reset()
    assert_refused(GraphState.UNINITIALIZED, graph.replay, graph.end_capture)
    graph.close()
    graph.close()
    for call in (graph.replay, graph.begin_capture, graph.end_capture, graph.reset):
        with pytest.raises(xr.ClosedError):
            call()
    assert number.item() == 1


def test_reset_allows_a_new_capture_and_spares_a_replay_in_flight(stream, number, append, gate):
    graph = xr.GraphCapture(stream)
    closed = gate(stream)
    for digit in (1, 2, 3):
        with graph:
            append(digit)
        graph.replay()
        graph.reset()
    closed.open()
    assert number.item() == 123


def test_an_exception_in_a_capture_surfaces_and_leaves_no_trace(device, stream, number, append):
    graph = xr.GraphCapture(stream)
    with pytest.raises(KeyError), graph:
        append(1)
        raise KeyError
    assert graph.state is GraphState.UNINITIALIZED
    assert xr.current_stream() == device.default_stream
    append(2, stream)
    with graph:
        append(3)
    graph.replay()
    assert number.item() == 23


@pytest.mark.parametrize("method", ["reset", "close"])
def test_reset_and_close_abandon_an_open_capture(device, stream, number, append, method):
    graph = xr.GraphCapture(stream)
    graph.begin_capture()
    append(1)
    getattr(graph, method)()
    assert not stream.is_capturing
    assert xr.current_stream() == device.default_stream
    append(2, stream)
    assert number.item() == 2


def test_a_graph_replays_from_any_thread(stream, number, append):
    with xr.GraphCapture(stream) as graph:
        append(7)
    in_thread(graph.replay)
    assert number.item() == 7


def test_a_graph_stays_on_its_device(other_device, number, append):
    with xr.GraphCapture() as graph:
        append(1)
    with pytest.raises(ValueError, match=str(other_device)):
        graph.replay(other_device.default_stream)
    with pytest.raises(TypeError):
        graph.replay(0)
    assert number.item() == 0


def test_bad_arguments_to_the_constructor(device):
    with pytest.raises(ValueError, match="relaxed"):
        xr.GraphCapture(mode="strict")
    with pytest.raises(TypeError):
        xr.GraphCapture(device)
