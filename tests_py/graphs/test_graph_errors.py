"""An illegal call raises where it is made, and a failed capture leaves nothing behind."""

import gc

import numpy as np
import pytest
from graph_support import allocated, bump, ints, kernel, plus

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")

# Each is given the capturing stream and a buffer, with the words that its error must have.
ILLEGAL = {
    "synchronize": (lambda s, x: s.synchronize(), "synchronize.*end the capture"),
    "query": (lambda s, x: s.query(), "query.*end the capture"),
    "device": (lambda s, x: s.device.synchronize(), "synchronize.*after the capture"),
    "numpy": (lambda s, x: x.numpy(), "numpy.*after a replay"),
    "item": (lambda s, x: x.item(), "item.*after a replay"),
    "upload": (lambda s, x: s.copy(x, np.zeros(1, "int32")), "copy.*pinned"),
    "download": (lambda s, x: s.copy(np.zeros(1, "int32"), x), "copy.*pinned"),
    "to_device": (lambda s, x: xr.to_device(np.zeros(9)), "to_device.*pinned"),
    "gate": (lambda s, x: s.wait_gate(xr.Gate()), "wait_gate.*before the replay"),
}


def check_recovery(stream, graph, x):
    assert graph.state is xr.GraphState.UNINITIALIZED
    assert not stream.is_capturing
    assert xr.current_stream() is not stream
    with stream:
        bump(x)
    with graph:
        bump(x, 10)
    graph.replay()
    assert x.item() == 11


@pytest.mark.parametrize("call", ILLEGAL)
def test_an_illegal_call_raises_at_its_line_and_the_capture_goes_on(stream, call):
    x, (illegal, words) = ints(0), ILLEGAL[call]
    with xr.GraphCapture(stream) as graph:
        bump(x)
        with pytest.raises(xr.CaptureError, match=words):
            illegal(stream, x)
        bump(x)
    graph.replay()
    assert x.item() == 2


@pytest.mark.parametrize("call", ILLEGAL)
def test_an_illegal_call_that_ends_the_capture_leaves_no_damage(stream, call):
    x, graph, (illegal, words) = ints(0), xr.GraphCapture(stream), ILLEGAL[call]
    before = allocated()
    with pytest.raises(xr.CaptureError, match=words), graph:
        plus(plus(x), out=x)
        illegal(stream, x)
    assert allocated() == before
    check_recovery(stream, graph, x)


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_the_original_error_surfaces_from_a_fork_inside_a_loop(stream, error):
    x, graph, side = ints(0), xr.GraphCapture(stream), xr.Stream()
    before = allocated()
    with pytest.raises(error, match="mine"), graph, graph.while_(x):
        side.wait_stream(stream)
        with side:
            plus(plus(x), out=x)
        raise error("mine")
    assert not side.is_capturing
    assert allocated() == before
    check_recovery(stream, graph, x)


def test_an_unjoined_fork(stream):
    x, graph, side = ints(0), xr.GraphCapture(stream), xr.Stream()
    before = allocated()
    with pytest.raises(xr.CaptureError, match=r"plus.*never joined.*wait_stream"), graph:
        plus(x)
        side.wait_stream(stream)
        with side:
            plus(plus(x), out=x)
    assert not side.is_capturing
    side.synchronize()
    assert allocated() == before
    check_recovery(stream, graph, x)


def test_running_out_of_memory_in_a_capture(device, stream):
    x, graph = ints(0), xr.GraphCapture(stream)
    before = allocated()
    with pytest.raises(xr.OutOfMemoryError), graph:
        plus(plus(x), out=x)
        xr.empty(1 << 50, "uint8")
    assert allocated() == before
    check_recovery(stream, graph, x)


def test_all_the_work_escapes(stream):
    x, escaped, graph = ints(0), ints(0), xr.GraphCapture(stream)
    with pytest.raises(xr.CaptureError, match=r"empty.*another stream"), graph, xr.Stream():
        bump(escaped)
    assert escaped.item() == 1
    check_recovery(stream, graph, x)


def test_half_the_work_escapes(stream):
    x, escaped = ints(0), ints(0)
    with pytest.warns(RuntimeWarning, match="stream"), xr.GraphCapture(stream) as graph:
        bump(x)
        with xr.Stream():
            bump(escaped)
    graph.replay()
    graph.replay()
    assert (x.item(), escaped.item()) == (2, 1)


NEEDS_READY = {
    "replay": lambda graph, x: graph.replay(),
    "nodes": lambda graph, x: graph.nodes,
    "edges": lambda graph, x: graph.edges,
    "to_dot": lambda graph, x: graph.to_dot(),
    "replace": lambda graph, x: graph.replace({x: xr.empty_like(x)}),
}
NEEDS_CAPTURING = {
    "end_capture": lambda graph, x: graph.end_capture(),
    "if_": lambda graph, x: graph.if_(x).__enter__(),
    "while_": lambda graph, x: graph.while_(x).__enter__(),
}
NEEDS_UNINITIALIZED = {"begin_capture": lambda graph, x: graph.begin_capture()}


@pytest.mark.parametrize("history", ["new", "capturing", "failed", "ready", "reset", "closed"])
def test_every_illegal_call_names_the_state(stream, history):
    x, graph = ints(0), xr.GraphCapture(stream)
    kernel("plus")
    if history == "failed":
        with pytest.raises(xr.CaptureError), graph:
            pass
    elif history != "new":
        graph.begin_capture()
        bump(x)
    if history in ("ready", "reset", "closed"):
        graph.end_capture()
    if history == "reset":
        graph.reset()
    if history == "closed":
        graph.close()
    error, state, calls = {
        "capturing": (xr.CaptureError, "CAPTURING", NEEDS_READY | NEEDS_UNINITIALIZED),
        "ready": (xr.CaptureError, "READY", NEEDS_CAPTURING | NEEDS_UNINITIALIZED),
        "closed": (xr.ClosedError, "closed", NEEDS_READY | NEEDS_CAPTURING | NEEDS_UNINITIALIZED),
    }.get(history, (xr.CaptureError, "UNINITIALIZED", NEEDS_READY | NEEDS_CAPTURING))
    try:
        for call in calls.values():
            with pytest.raises(error, match=state):
                call(graph, x)
    finally:
        graph.close()
    assert x.item() == 0


def test_exit_is_silent_with_executors_and_an_open_loop(run_script):
    result = run_script(
        """
        @xr.graphed(buckets=[4])
        def cleared(x):
            y = xr.empty_like(x)
            xr.current_stream().fill(y, 0)
            return y

        kept = [cleared(xr.zeros(3)) for _ in range(3)]
        graph, flag = xr.GraphCapture(), xr.zeros(1, "int32")
        graph.begin_capture()
        body = graph.while_(flag)
        body.__enter__()
        cleared(kept[0])
        raise SystemExit(7)
        """,
        returncode=7,
    )
    assert result.stderr == ""


def test_the_end_of_a_capture_collects_garbage_to_fit_its_temporaries(device, stream):
    memory = device.memory
    gc.collect()
    device.synchronize()
    memory.empty_cache()
    memory.limit = memory.stats().reserved + (24 << 20)
    gc.disable()
    try:
        with xr.GraphCapture(stream) as graph:
            xr.zeros(16 << 20, "uint8")
            garbage = [xr.empty(16 << 20, "uint8")]
            garbage.append(garbage)
            del garbage
    finally:
        gc.enable()
        memory.limit = None
    graph.replay()
    stream.synchronize()
