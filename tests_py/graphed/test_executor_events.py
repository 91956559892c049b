"""An event that a graphed function uses means what it does after a plain call."""

import contextlib
import warnings

import pytest
from graph_support import Unseen, bump, ints, kernel, listed, plus, tally
from support import in_thread

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")


@contextlib.contextmanager
def held(stream):
    kernel("plus")
    gate = xr.Gate()
    stream.wait_gate(gate)
    try:
        yield
    finally:
        gate.open()


@pytest.mark.parametrize("timing", [False, True], ids=["plain", "timing"])
def test_each_call_records_it(timing):
    done, x = xr.Event(enable_timing=timing), ints(0)
    other = xr.Stream(non_blocking=True)

    @xr.graphed
    def step(x):
        y = plus(x)
        done.record()
        return y

    step(x)
    done.synchronize()
    for _ in range(3):
        with held(xr.current_stream()):
            y = step(x)
            other.wait_event(done)
            assert not done.query() and not other.query()
        other.synchronize()
        assert done.query() and listed(y) == [1]
    assert tally(step) == (1, 3, 0)


def test_a_call_records_only_the_event_that_it_is_given():
    @xr.graphed
    def step(x, done):
        bump(x)
        done.record()

    x, events = ints(0), [xr.Event(), xr.Event()]
    for event in events:
        step(x, event)
    for event in events * 2:
        xr.current_stream().synchronize()
        with held(xr.current_stream()):
            step(x, event)
            assert [each.query() for each in events] == [each is not event for each in events]
    assert (listed(x), tally(step)) == ([6], (2, 4, 0))


def test_lasting_events_fork_and_join():
    side, forked, joined = xr.Stream(non_blocking=True), xr.Event(), xr.Event()

    @xr.graphed
    def step(x):
        side.wait_event(xr.current_stream().record_event(forked))
        with side:
            y = plus(x)
            joined.record()
        xr.current_stream().wait_event(joined)
        return plus(y)

    for value in range(3):
        y = step(ints(value))
        joined.synchronize()
        assert forked.query() and listed(y) == [value + 2]
    assert tally(step) == (1, 2, 0)


def test_a_capture_that_fails_leaves_the_record_of_the_run():
    done = xr.Event()

    @xr.graphed
    def step(x):
        bump(x)
        done.record()
        return x.item()

    with pytest.warns(RuntimeWarning, match="item"):
        assert step(ints(0)) == 1
    assert done.query()


def test_a_capture_alone_records_nothing():
    done, x = xr.Event(), ints(0)
    step = xr.graphed(lambda x: (bump(x), done.record(), None)[-1])
    step.capture(x)
    done.synchronize()
    assert done.query() and step.capture_count == 1


def test_another_thread_sees_the_last_calls_record_during_a_capture(device):
    done, other, theirs = xr.Event(), xr.Stream(non_blocking=True), ints(0)

    def consume():
        with device, other:
            other.wait_event(done)
            bump(theirs)
            done.synchronize()

    meanwhile = Unseen(lambda: in_thread(consume))

    @xr.graphed
    def step(x):
        y = plus(x)
        done.record()
        print(meanwhile, end="")
        return y

    assert [listed(step(ints(value))) for value in range(3)] == [[1], [2], [3]]
    assert (listed(theirs), tally(step)) == ([2], (1, 2, 0))


def test_a_wait_for_an_event_that_is_first_recorded_later():
    ready, producer, x = xr.Event(), xr.Stream(non_blocking=True), ints(0)

    @xr.graphed
    def step(x):
        xr.current_stream().wait_event(ready)
        bump(x)

    with warnings.catch_warnings(), xr.Stream(non_blocking=True) as stream:
        warnings.simplefilter("ignore", RuntimeWarning)
        step(x), step(x)
        with held(producer):
            producer.record_event(ready)
            step(x)
            with pytest.raises(TimeoutError):
                stream.synchronize(timeout=0.05)
    assert listed(x) == [3]


def waits_before_it_forks(x, side, event):
    side.wait_event(event)
    side.wait_stream(xr.current_stream())
    with side:
        bump(x)
    xr.current_stream().wait_stream(side)


def records_elsewhere(x, side, event):
    bump(x)
    side.record_event(event)


def leaves_a_stream_waiting(x, side, event):
    bump(x)
    side.wait_event(xr.current_stream().record_event(event))


@pytest.mark.parametrize("fn", [waits_before_it_forks, records_elsewhere, leaves_a_stream_waiting])
def test_order_with_another_stream_is_never_left_out(fn):
    step, x, side, event = xr.graphed(fn), ints(0), xr.Stream(non_blocking=True), xr.Event()
    with pytest.warns(RuntimeWarning, match="stream"):
        for _ in range(3):
            step(x, side, event)
    assert (listed(x), tally(step)) == ([3], (0, 0, 3))
