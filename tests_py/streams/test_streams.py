"""Streams: their settings, their identity, and the order of their work."""

import itertools

import numpy as np
import pytest
from support import PATIENCE, in_thread, start_thread

import xpuruntime as xr


def counter():
    """Returns an int32 zero that is ready for use on any stream."""
    number = xr.zeros(1, "int32")
    assert number.item() == 0
    return number


def test_defaults(device):
    stream = xr.Stream()
    assert (stream.priority, stream.non_blocking, stream.device) == (0, False, device)
    assert stream.is_capturing is False
    assert stream.query() is True


@pytest.mark.parametrize("priority", [0, -1])
@pytest.mark.parametrize("non_blocking", [False, True])
def test_both_settings_apply_together(device, priority, non_blocking):
    stream = xr.Stream(priority, non_blocking)
    assert (stream.priority, stream.non_blocking) == (priority, non_blocking)


def test_repr_shows_the_name_and_the_device(device):
    text = repr(xr.Stream(name="décodeur <1>"))
    assert "décodeur <1>" in text
    assert str(device) in text


@pytest.mark.parametrize(
    "settings", [{"priority": "high"}, {"priority": 0.5}, {"name": 3}, {"device": 0.5}, {"x": 1}]
)
def test_settings_of_the_wrong_type(device, settings):
    with pytest.raises(TypeError):
        xr.Stream(**settings)


def test_live_streams_are_distinct(device):
    for _ in range(50):
        xr.Stream(non_blocking=True).close()
    streams = [device.default_stream, *(xr.Stream(non_blocking=True) for _ in range(70))]
    assert len(set(streams)) == len({each.handle for each in streams}) == len(streams)


def test_a_new_stream_has_nothing_of_a_closed_one(device, gate):
    xr.Stream(priority=-1, name="old").close()
    busy = xr.Stream(non_blocking=True)
    gate(busy)
    busy.close()
    for fresh in [xr.Stream(non_blocking=True) for _ in range(20)]:
        assert (fresh.priority, fresh.non_blocking) == (0, True)
        assert "old" not in repr(fresh)
        fresh.fill(xr.empty(1, stream=fresh), 1)
        fresh.synchronize(timeout=PATIENCE)


def test_a_closed_stream_stays_closed_when_its_place_is_taken(device):
    old = xr.Stream()
    old.close()
    new = xr.Stream()
    old.close()
    assert new.query()
    with pytest.raises(xr.ClosedError):
        old.query()


def test_the_handles_of_closed_streams_serve_later_ones_of_their_kind(run_script):
    run_script("""
        kinds = {}
        for priority, non_blocking in [(0, False), (0, True), (-1, True)] * 300:
            stream = xr.Stream(priority, non_blocking=non_blocking)
            kind = stream.priority, stream.non_blocking
            assert kinds.setdefault(stream.handle, kind) == kind
            assert xr.zeros(1, stream=stream).item() == 0
            stream.synchronize()
            stream.close()
        assert len(kinds) <= 3, kinds
    """)


def test_a_handle_serves_no_new_stream_while_it_is_busy_or_open(device, gate):
    busy, aliased, reopened = streams = [xr.Stream(non_blocking=True) for _ in range(3)]
    handles = [each.handle for each in streams]
    gate(busy)
    aliases = [xr.Stream.from_external(aliased)]
    xr.Stream.from_external(aliased).close()
    for each in (busy, aliased, reopened):
        each.close()
    aliases.append(xr.Stream.from_external(handles[2]))
    assert not {xr.Stream(non_blocking=True).handle for _ in range(300)} & set(handles)


def test_the_default_stream_ignores_close(device):
    device.default_stream.close()
    assert counter().item() == 0


def test_work_runs_later_and_in_order(kernels, stream, gate):
    number = counter()
    closed = gate(stream)
    for digit in range(1, 10):
        stream.launch(kernels.append, 1, 1, number, digit)
    assert stream.query() is False
    closed.open()
    stream.synchronize(timeout=PATIENCE)
    assert stream.query() is True
    assert number.item() == 123456789


def test_fills_copies_and_kernels_keep_their_order(kernels, stream):
    with stream:
        first, second = xr.empty(1000, "int32"), xr.empty(1000, "int32")
    stream.fill(first, 5)
    stream.launch(kernels.increment, 4, 256, first, 1000)
    stream.copy(second, first)
    stream.fill(first, 0)
    stream.launch(kernels.increment, 4, 256, second, 1000)
    assert (first.numpy() == 0).all()
    assert (second.numpy() == 7).all()


@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_stalled_stream_does_not_hold_up_another(kernels, gate, non_blocking):
    stalled, running = xr.Stream(non_blocking=non_blocking), xr.Stream(non_blocking=non_blocking)
    number = counter()
    closed = gate(stalled)
    with xr.unordered():
        stalled.launch(kernels.append, 1, 1, number, 2)
        running.launch(kernels.append, 1, 1, number, 1)
    running.synchronize(timeout=PATIENCE)
    closed.open()
    assert number.item() == 12


def test_wait_stream_follows_the_work_queued_so_far(kernels, stream, gate):
    follower, number = xr.Stream(non_blocking=True), counter()
    before = gate(stream)
    stream.launch(kernels.append, 1, 1, number, 1)
    follower.wait_stream(stream)
    follower.launch(kernels.append, 1, 1, number, 2)
    gate(stream)
    assert not follower.query()
    before.open()
    follower.synchronize(timeout=PATIENCE)
    assert number.item() == 12


def test_a_repeated_wait_stream_sees_new_work(stream, gate):
    follower = xr.Stream(non_blocking=True)
    for _ in range(3):
        follower.wait_stream(stream)
        follower.synchronize(timeout=PATIENCE)
        closed = gate(stream)
        follower.wait_stream(stream)
        assert not follower.query()
        closed.open()


def test_waits_pass_along_a_chain_of_streams_with_no_work(device, gate):
    chain = [xr.Stream(non_blocking=True) for _ in range(4)]
    closed = gate(chain[0])
    for earlier, later in itertools.pairwise(chain):
        later.wait_stream(earlier)
    with pytest.raises(TimeoutError):
        chain[-1].synchronize(timeout=0.02)
    closed.open()
    chain[-1].synchronize(timeout=PATIENCE)


def test_streams_that_wait_for_each_other_do_not_deadlock(kernels, stream):
    other, number = xr.Stream(non_blocking=True), counter()
    for first, second in [(stream, other), (other, stream), (stream, stream)] * 100:
        first.launch(kernels.increment, 1, 1, number, 1)
        second.wait_stream(first)
    assert number.item(timeout=PATIENCE) == 300


def test_wait_stream_crosses_devices(stream, other_device, gate):
    foreign = xr.Stream(non_blocking=True, device=other_device)
    for leader, follower in [(stream, foreign), (foreign, stream)]:
        closed = gate(leader)
        follower.wait_stream(leader)
        with pytest.raises(TimeoutError):
            follower.synchronize(timeout=0.02)
        closed.open()
        follower.synchronize(timeout=PATIENCE)


@pytest.mark.parametrize("default_first", [False, True])
def test_the_default_stream_and_blocking_streams_follow_each_other(
    device, kernels, gate, default_first
):
    first, second = xr.Stream(), device.default_stream
    if default_first:
        first, second = second, first
    number = counter()
    closed = gate(first)
    first.launch(kernels.append, 1, 1, number, 1)
    second.launch(kernels.append, 1, 1, number, 2)
    with pytest.raises(TimeoutError):
        second.synchronize(timeout=0.02)
    closed.open()
    assert number.item() == 12


def test_an_event_on_an_idle_blocking_stream_follows_the_default_stream(device, gate):
    blocking = xr.Stream()
    event = blocking.record_event()
    event.synchronize(timeout=PATIENCE)
    gate(device.default_stream)
    blocking.record_event(event)
    assert not event.query()


def test_the_default_stream_answers_for_blocking_streams(device, gate):
    blocking = xr.Stream()
    device.default_stream.synchronize(timeout=PATIENCE)
    gate(blocking)
    assert not device.default_stream.query()
    assert not device.default_stream.record_event().query()


def test_waiting_for_the_default_stream_does_not_tie_blocking_streams(device, kernels, gate):
    stalled, free, number = xr.Stream(), xr.Stream(), counter()
    device.synchronize(timeout=PATIENCE)
    closed = gate(stalled)
    with pytest.raises(TimeoutError):
        device.default_stream.synchronize(timeout=0.01)
    free.launch(kernels.store, 1, 1, number, 7)
    free.synchronize(timeout=PATIENCE)
    closed.open()
    device.default_stream.synchronize(timeout=PATIENCE)
    assert number.item() == 7


@pytest.mark.parametrize("default_stalled", [False, True])
@pytest.mark.unsanitized("its launch waits for the other stream's gate")
def test_the_default_stream_and_non_blocking_streams_are_independent(
    device, kernels, stream, gate, default_stalled
):
    stalled, running = stream, device.default_stream
    if default_stalled:
        stalled, running = running, stalled
    gate(stalled)
    running.launch(kernels.nop, 1, 1)
    running.synchronize(timeout=PATIENCE)
    assert not stalled.query()


@pytest.mark.parametrize("close", [False, True])
def test_queued_work_outlives_its_stream(kernels, gate, close):
    stream, number = xr.Stream(non_blocking=True), counter()
    closed = gate(stream)
    stream.launch(kernels.store, 1, 1, number, 7)
    if close:
        stream.close()
    del stream
    closed.open()
    assert number.item(timeout=PATIENCE) == 7


def test_threads_share_one_stream(kernels, stream):
    number = counter()

    def work():
        for turn in range(1000):
            stream.launch(kernels.increment, 1, 1, number, 1)
            if turn % 100 == 0:
                stream.record_event().synchronize(timeout=PATIENCE)

    for future in [start_thread(work) for _ in range(4)]:
        future.result(PATIENCE)
    assert number.item() == 4000


def test_objects_move_freely_among_fresh_threads(device, kernels):
    stream = in_thread(lambda: xr.Stream(device=device))
    event = in_thread(lambda: xr.Event(device=device))
    values = in_thread(lambda: xr.to_device(np.arange(4, dtype="int32"), stream=stream))
    in_thread(stream.launch, kernels.increment, 1, 4, values, 4)
    in_thread(event.record, stream)
    in_thread(event.synchronize)
    assert in_thread(values.numpy).tolist() == [1, 2, 3, 4]
    for release in (values.free, event.close, stream.close):
        in_thread(release)


@pytest.mark.parametrize("method", ["wait_event", "wait_stream", "wait_gate", "record_event"])
def test_operand_of_the_wrong_type(stream, method):
    for operand in (0, "stream", xr.empty(1)):
        with pytest.raises(TypeError):
            getattr(stream, method)(operand)
    assert stream.query()
