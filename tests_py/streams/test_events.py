"""Events: what a record stands for, and timing."""

import time

import numpy as np
import pytest
from support import PATIENCE, opening_soon

import xpuruntime as xr


@pytest.fixture(params=[False, True], ids=["plain", "timing"])
def event(device, request):
    return xr.Event(enable_timing=request.param)


def timing_pair():
    return xr.Event(enable_timing=True), xr.Event(enable_timing=True)


def test_an_event_finishes_with_the_work_before_it(stream, event, gate):
    before = gate(stream)
    event.record(stream)
    gate(stream)
    assert event.query() is False
    before.open()
    event.synchronize(timeout=PATIENCE)
    assert event.query() is True
    assert not stream.query()


def test_record_event_returns_the_event(device, stream, event):
    assert stream.record_event(event) is event
    assert stream.record_event().device == device


def test_a_new_record_replaces_the_old(stream, event, gate):
    idle = xr.Stream(non_blocking=True)
    gate(stream)
    for _ in range(2):
        event.record(stream)
        assert not event.query()
        event.record(idle)
        event.synchronize(timeout=PATIENCE)


def test_a_finished_event_can_be_pending_again(stream, event, gate):
    follower = xr.Stream(non_blocking=True)
    for _ in range(3):
        closed = gate(stream)
        event.record(stream)
        follower.wait_event(event)
        assert not event.query()
        assert not follower.query()
        closed.open()
        follower.synchronize(timeout=PATIENCE)
        assert event.query()


def test_wait_event_orders_two_streams(kernels, stream, event, gate):
    follower, number = xr.Stream(non_blocking=True), xr.zeros(1, "int32", stream=stream)
    closed = gate(stream)
    stream.launch(kernels.append, 1, 1, number, 1)
    event.record(stream)
    follower.wait_event(event)
    follower.launch(kernels.append, 1, 1, number, 2)
    with opening_soon(closed):
        assert number.item() == 12


def test_a_wait_keeps_the_record_that_it_saw(stream, event, gate):
    follower = xr.Stream(non_blocking=True)
    first = gate(stream)
    event.record(stream)
    follower.wait_event(event)
    gate(stream)
    event.record(stream)
    first.open()
    follower.synchronize(timeout=PATIENCE)
    assert not event.query()


def test_a_wait_outlives_its_event(stream, event, gate):
    follower, idle = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
    closed = gate(stream)
    event.record(stream)
    follower.wait_event(event)
    event.close()
    for _ in range(10):
        idle.record_event().synchronize(timeout=PATIENCE)
    assert not follower.query()
    closed.open()
    follower.synchronize(timeout=PATIENCE)


def test_an_event_outlives_its_stream(stream, event, gate):
    closed = gate(stream)
    event.record(stream)
    stream.close()
    assert not event.query()
    closed.open()
    event.synchronize(timeout=PATIENCE)
    successor = xr.Stream(non_blocking=True)
    gate(successor)
    assert event.query()


def test_a_new_event_has_nothing_of_a_dropped_one(stream, gate):
    gate(stream)
    for _ in range(10):
        stream.record_event()
        assert xr.Event().query()


def test_recording_on_another_device_is_refused(other_device, event):
    with pytest.raises(ValueError, match=str(other_device)):
        event.record(other_device.default_stream)
    assert event.query()


def test_waiting_crosses_devices(other_device, stream, event, gate):
    follower = xr.Stream(non_blocking=True, device=other_device)
    closed = gate(stream)
    event.record(stream)
    follower.wait_event(event)
    assert not follower.query()
    closed.open()
    follower.synchronize(timeout=PATIENCE)
    assert event.query()


def test_elapsed_time_refuses_what_it_cannot_compare(other_device, stream):
    start = stream.record_event(xr.Event(enable_timing=True))
    foreign = xr.Event(enable_timing=True, device=other_device)
    foreign.record(other_device.default_stream)
    with pytest.raises(ValueError, match=str(other_device)):
        start.elapsed_time(foreign)
    with pytest.raises(TypeError):
        start.elapsed_time(stream)


def test_each_record_on_an_idle_stream_takes_a_new_time(stream):
    start, end = timing_pair()
    stream.record_event(start).synchronize()
    stream.record_event(end).synchronize()
    first = start.elapsed_time(end)
    time.sleep(0.02)
    end.record(stream)
    assert start.elapsed_time(end) >= first + 19
    assert start.elapsed_time(start) == 0


@pytest.mark.unsanitized("the sanitizer adds to the host's time")
def test_events_agree_with_the_hosts_clock(kernels, stream):
    sink = xr.zeros(1, stream=stream)
    start, end = timing_pair()

    def measure(turns):
        stream.synchronize()
        began = time.perf_counter()
        start.record(stream)
        stream.launch(kernels.spin, 1, 1, sink, turns)
        end.record(stream)
        end.synchronize()
        return (time.perf_counter() - began) * 1e3, start.elapsed_time(end)

    probe = 1_000_000
    turns = int(probe * 50 / min(measure(probe)[1] for _ in range(5)))
    # The host's interval contains the events' one, and load on the machine can only stretch the
    # host's. So every try bounds the error from one side, and any undisturbed try from the other.
    shares = []
    while len(shares) < 50 and max(shares, default=0) < 0.95:
        host_ms, event_ms = measure(turns)
        shares.append(event_ms / host_ms)
    assert 0.95 <= max(shares) <= 1.01, shares


def test_a_stream_or_device_is_not_taken_for_a_flag(device, stream):
    for mistake in (stream, device, str(device)):
        with pytest.raises(TypeError, match="enable_timing must be a bool"):
            xr.Event(mistake)
        with pytest.raises(TypeError, match="non_blocking must be a bool"):
            xr.Stream(0, mistake)
    flags = True, 1, np.True_, False, 0, np.False_, None
    assert [xr.Event(flag).enable_timing for flag in flags] == [bool(flag) for flag in flags]


def test_a_remedy_from_go_is_spelled_for_python(stream):
    event = stream.record_event()
    with pytest.raises(ValueError, match=r"^elapsed_time: .* make it with enable_timing=True$"):
        event.elapsed_time(event)
