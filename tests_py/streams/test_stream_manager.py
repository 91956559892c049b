"""StreamManager, the procedural form of streams, events and graphs."""

import pytest
from support import PATIENCE

import xpuruntime as xr


@pytest.fixture
def manager(device):
    return xr.StreamManager()


def test_streams_take_their_config(device, manager):
    plain = manager.create_stream()
    urgent = manager.create_stream(xr.StreamConfig(priority=-1, non_blocking=True))
    assert (plain.device, plain.priority, plain.non_blocking) == (device, 0, False)
    assert (urgent.priority, urgent.non_blocking) == (-1, True)


def test_active_streams_are_its_own_open_ones(manager):
    destroyed, closed, kept = (manager.create_stream() for _ in range(3))
    assert list(manager.active_streams) == [destroyed, closed, kept]
    assert not xr.StreamManager().active_streams
    manager.destroy_stream(destroyed)
    manager.destroy_stream(destroyed)
    closed.close()
    assert list(manager.active_streams) == [kept]
    with pytest.raises(xr.ClosedError):
        destroyed.query()


def test_events_order_and_time_streams(manager, gate):
    first, second = manager.create_stream(), manager.create_stream()
    start, end = manager.create_event(enable_timing=True), manager.create_event(enable_timing=True)
    closed = gate(first)
    manager.record_event(start, first)
    manager.wait_event(second, start)
    manager.record_event(end, second)
    assert not end.query()
    closed.open()
    assert manager.elapsed_time(start, end) == start.elapsed_time(end) >= 0
    manager.destroy_event(end)
    with pytest.raises(xr.ClosedError):
        end.query()


def test_graphs(manager, kernels):
    captured, replaying = manager.create_stream(), manager.create_stream()
    number = xr.zeros(1, "int32")
    capture = manager.begin_capture(captured)
    assert captured.is_capturing
    captured.launch(kernels.increment, 1, 1, number, 1)
    manager.end_capture(capture)
    for _ in range(3):
        manager.launch_graph(capture, replaying)
    manager.destroy_graph(capture)
    assert number.item(timeout=PATIENCE) == 3
    with pytest.raises(xr.ClosedError):
        manager.launch_graph(capture, replaying)


def test_arguments_in_the_wrong_order_or_of_the_wrong_type(manager):
    stream, event = manager.create_stream(), manager.create_event()
    for call in (
        lambda: manager.create_stream({"priority": 0}),
        lambda: manager.record_event(stream, event),
        lambda: manager.wait_event(event, stream),
        lambda: manager.destroy_stream(event),
        lambda: manager.destroy_event(stream),
        lambda: manager.destroy_graph(stream),
        lambda: manager.begin_capture(event),
    ):
        with pytest.raises(TypeError):
            call()
    assert stream.query() and event.query()
