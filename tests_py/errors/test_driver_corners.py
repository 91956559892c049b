"""Corners where the CUDA driver answers with a status, and what the API makes of each.

Where the driver would spoil a capture, the API either hides the problem or raises CaptureError at
the call and leaves the capture as it was.
"""

import contextlib
import ctypes

import pytest
from support import KERNEL_SOURCE, PATIENCE, in_thread, opening_soon

import xpuruntime as xr

MODES = ["global", "thread_local", "relaxed"]
every_mode = pytest.mark.parametrize("mode", MODES)


@pytest.fixture
def capturing(kernels, stream):
    """Runs a block in the middle of a capture, and then checks that the capture survived."""
    number = xr.zeros(1, "int32")
    assert number.item() == 0

    @contextlib.contextmanager
    def capture(mode="global", on=stream):
        with xr.GraphCapture(on, mode=mode) as graph:
            on.launch(kernels.append, 1, 1, number, 1)
            yield graph
            on.launch(kernels.append, 1, 1, number, 2)
        on.fill(number, 0)
        graph.replay()
        assert number.item(timeout=PATIENCE) == 12

    return capture


def refused():
    return pytest.raises(xr.CaptureError)


def timed(stream):
    return stream.record_event(xr.Event(enable_timing=True))


def test_priorities_out_of_range_are_clamped(device):
    least, greatest = device.priority_range
    for far in (100, 2**40):
        assert (xr.Stream(far).priority, xr.Stream(-far).priority) == (least, greatest)


def test_an_event_that_was_never_recorded(stream):
    never = xr.Event(enable_timing=True)
    assert never.query()
    never.synchronize(timeout=0)
    stream.wait_event(never)
    stream.synchronize(timeout=PATIENCE)
    for start, end in [(never, timed(stream)), (timed(stream), never)]:
        with pytest.raises(ValueError, match="record"):
            start.elapsed_time(end)


def test_pending_work_is_no_error_and_elapsed_time_waits_for_it(stream, gate):
    start = timed(stream)
    start.synchronize()
    closed = gate(stream)
    end = timed(stream)
    assert (stream.query(), end.query()) == (False, False)
    with opening_soon(closed, 0.05):
        assert start.elapsed_time(end) >= 45


def test_elapsed_time_without_timing(stream):
    plain = stream.record_event()
    for start, end in [(plain, timed(stream)), (timed(stream), plain)]:
        with pytest.raises(ValueError, match=r"(?i)timing"):
            start.elapsed_time(end)


def test_elapsed_time_reversed_is_negative(stream, gate):
    start = timed(stream)
    start.synchronize()
    with opening_soon(gate(stream), 0.01):
        end = timed(stream)
    assert end.elapsed_time(start) == pytest.approx(-start.elapsed_time(end))
    assert end.elapsed_time(start) < 0


def calls_from_a_fresh_thread(device):
    stream = xr.Stream(device=device)
    event, buffer = xr.Event(device=device), xr.zeros(4, stream=stream)
    return [
        lambda: event.record(stream),
        lambda: stream.fill(buffer, 1),
        stream.query,
        stream.synchronize,
        buffer.numpy,
        device.synchronize,
        lambda: device.free_memory,
        lambda: device.default_stream.fill(buffer, 2),
        lambda: xr.Stream(priority=-2, device=device).handle,
        lambda: xr.Event(enable_timing=True, device=device).record(stream),
        device.memory.empty_cache,
        lambda: device.memory.allocate(64 << 20, stream=stream),
        lambda: device.memory.allocate(4 << 20, kind="pinned", stream=stream),
        lambda: stream.enqueue(xr.Kernel, KERNEL_SOURCE, "nop"),
    ]


def test_a_thread_needs_no_context(device):
    for call in calls_from_a_fresh_thread(device):
        in_thread(call)


def test_a_thread_keeps_the_cuda_context_that_it_had(gpu):
    driver = ctypes.CDLL("libcuda.so.1")
    primary = ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(primary), 0) == 0

    def context_after(call, context):
        assert driver.cuCtxSetCurrent(context) == 0
        call()
        current = ctypes.c_void_p()
        assert driver.cuCtxGetCurrent(ctypes.byref(current)) == 0
        return current.value

    for number, call in enumerate(calls_from_a_fresh_thread(gpu)):
        for context in (ctypes.c_void_p(), primary):
            assert in_thread(context_after, call, context) == context.value, f"call {number}"


def test_the_default_stream_cannot_capture(device):
    with refused():
        xr.GraphCapture(device.default_stream).begin_capture()
    assert not device.default_stream.is_capturing


def test_end_without_begin(stream):
    with refused():
        xr.GraphCapture(stream).end_capture()


def test_begin_again(stream, capturing):
    rival = xr.GraphCapture(stream)
    with capturing() as graph:
        for each in (graph, rival):
            with refused():
                each.begin_capture()


@every_mode
def test_waiting_for_or_closing_the_capturing_stream(stream, capturing, mode):
    with capturing(mode):
        for call in (stream.synchronize, stream.query, stream.close):
            with refused():
                call()
            with refused():
                in_thread(call)


@pytest.mark.parametrize("non_blocking", [False, True])
def test_default_stream_work_is_harmless(device, capturing, non_blocking):
    other = xr.zeros(1, "int32")
    with (
        pytest.warns(RuntimeWarning, match=r"(?i)captur"),
        capturing(on=xr.Stream(non_blocking=non_blocking)),
    ):
        device.default_stream.fill(other, 3)
        assert in_thread(other.item) == 3


def test_waiting_on_an_event_recorded_before(stream, capturing):
    before = stream.record_event()
    with capturing(), refused():
        stream.wait_event(before)


def test_waiting_on_a_stream_or_gate_outside_the_capture(stream, capturing, gate):
    outside = xr.Stream()
    closed = gate(outside)
    with capturing():
        with refused():
            stream.wait_stream(outside)
        with refused():
            stream.wait_gate(closed)


@every_mode
def test_querying_a_captured_event(stream, capturing, mode):
    with capturing(mode):
        captured = stream.record_event()
        for call in (captured.query, captured.synchronize):
            with refused():
                call()


def test_a_fork_that_is_never_joined(kernels, stream, capturing):
    graph, side = xr.GraphCapture(stream), xr.Stream(non_blocking=True)
    with pytest.raises(xr.CaptureError, match="join"), graph:
        stream.launch(kernels.nop, 1, 1)
        side.wait_stream(stream)
        side.launch(kernels.nop, 1, 1)
    assert graph.state is xr.GraphState.UNINITIALIZED
    for each in (stream, side):
        with capturing(on=each):
            assert each.is_capturing


@every_mode
@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_allocating_and_freeing(device, capturing, mode, kind):
    earlier = xr.empty(1 << 20, kind=kind)
    device.memory.empty_cache()
    with capturing(mode):
        xr.empty(1 << 20, kind=kind).free()
        earlier.free()


@every_mode
def test_waiting_for_unrelated_work_needs_relaxed_mode(device, capturing, mode):
    unrelated = xr.Stream(non_blocking=True)
    event = unrelated.record_event()
    with capturing(mode):
        for call in (event.query, event.synchronize, unrelated.query, unrelated.synchronize):
            with contextlib.nullcontext() if mode == "relaxed" else refused():
                call()


@every_mode
def test_synchronizing_the_device(device, capturing, mode):
    with capturing(mode), refused():
        device.synchronize()


@every_mode
def test_other_threads_are_unaffected(device, capturing, gate, mode):
    unrelated = xr.Stream(non_blocking=True)

    def work():
        device.memory.empty_cache()
        for kind in ("device", "pinned"):
            assert not xr.zeros(1 << 20, kind=kind, stream=unrelated).numpy().any()
        closed = gate(unrelated)
        event = unrelated.record_event()
        assert not event.query()
        with opening_soon(closed, 0.01):
            device.synchronize()
            assert event.query()

    with capturing(mode):
        in_thread(work)


@pytest.mark.parametrize("mode", ["global", "thread_local"])
def test_another_thread_cannot_end_a_strict_capture(capturing, mode):
    with capturing(mode) as graph, pytest.raises(xr.CaptureError, match="thread"):
        in_thread(graph.end_capture)


def test_another_thread_can_end_a_relaxed_capture(kernels, stream):
    number = xr.zeros(1, "int32", stream=stream)
    graph = xr.GraphCapture(stream, mode="relaxed")
    in_thread(graph.begin_capture)
    stream.launch(kernels.store, 1, 1, number, 4)
    in_thread(graph.end_capture)
    with refused():
        graph.end_capture()
    graph.replay()
    assert number.item() == 4


def test_making_and_closing_streams_events_and_kernels(capturing):
    with capturing():
        xr.Stream(priority=-3).close()
        xr.Event(enable_timing=True).close()
        xr.Kernel(KERNEL_SOURCE, "nop")


def test_an_event_last_recorded_in_a_finished_capture(stream, capturing):
    with capturing():
        event = stream.record_event()
    for call in (event.query, event.synchronize, lambda: stream.wait_event(event)):
        with refused():
            call()
    event.record(stream)
    event.synchronize(timeout=PATIENCE)


def test_replaying_and_closing_another_graph(kernels, stream, capturing):
    count = xr.zeros(1, "int32", stream=stream)
    with xr.GraphCapture(stream) as inner:
        stream.launch(kernels.increment, 1, 1, count, 1)
    with capturing():
        inner.replay(stream)
        inner.close()
    assert count.item() == 1


def test_an_empty_capture(stream):
    graph = xr.GraphCapture(stream)
    with pytest.raises(xr.CaptureError, match=r"(?i)empty|no work|nothing"), graph:
        pass
    assert graph.state is xr.GraphState.UNINITIALIZED
    assert stream.query()


def test_a_stream_works_after_an_illegal_call_ended_its_capture(kernels, stream):
    number = xr.zeros(1, "int32", stream=stream)
    with refused(), xr.GraphCapture(stream):
        stream.launch(kernels.append, 1, 1, number, 1)
        stream.synchronize()
    stream.launch(kernels.append, 1, 1, number, 2)
    stream.synchronize()
    assert number.item() == 2


def test_allocating_nothing_and_too_much(device):
    assert device.memory.allocate(0).numpy().shape == (0,)
    with pytest.raises(xr.OutOfMemoryError):
        device.memory.allocate(1 << 50)
    assert device.memory.allocate(1, zero=True).item() == 0
