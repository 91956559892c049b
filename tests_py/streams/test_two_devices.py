"""Copies, order and graphs across two devices of one kind.

test_driver_double.py runs these on stand-ins for two GPUs.
"""

import dataclasses

import numpy as np
import pytest
from driver_double.client import Driver
from marks import gpu_only
from support import KERNEL_NAMES, KERNEL_SOURCE, PATIENCE, opening_soon

import xpuruntime as xr

SMALL, MAPPED = 64, 1 << 16  # items; the pool maps the larger buffers, and allocates the smaller


@pytest.fixture
def sides(device):
    """Two devices, each with a stream and its kernels."""
    if device.kind == "cuda" and len(xr.devices()) < 3:
        pytest.skip("there is only one GPU")
    made = []
    for index in range(2):
        each = xr.Device(f"{device.kind}:{index}")
        stream = each.create_stream(non_blocking=True)
        made.append(Side(each, stream, xr.Module(KERNEL_SOURCE, *KERNEL_NAMES, device=each)))
    return made


@dataclasses.dataclass
class Side:
    device: xr.Device
    stream: xr.Stream
    module: xr.Module

    def holding(self, values):
        made = xr.to_device(np.asarray(values, "int32"), stream=self.stream)
        self.stream.synchronize(PATIENCE)
        return made

    def increment(self, x):
        self.stream.launch(self.module["increment"], -(-x.size // 256), 256, x, x.size)


def test_only_another_device_of_the_same_kind_is_a_peer(device):
    assert not device.can_access_peer(device)
    assert device.can_access_peer("cpu:1") is (device.kind == "cpu")
    with pytest.raises(xr.NoDeviceError):
        device.can_access_peer("cpu:999")
    with pytest.raises(TypeError):
        device.can_access_peer(1.0)


@pytest.mark.parametrize("size", [SMALL, MAPPED])
@pytest.mark.parametrize("runner", [0, 1])
@pytest.mark.parametrize("gated", [False, True])
def test_a_copy_follows_the_other_devices_work(sides, size, runner, gated, gate):
    a, b = sides
    x, y = a.holding(np.arange(size)), b.holding(np.zeros(size))
    closed = gate(a.stream) if gated else xr.Gate()
    a.increment(x)
    sides[runner].stream.wait_stream(a.stream)
    sides[runner].stream.copy(y, x)
    b.stream.wait_stream(sides[runner].stream)
    b.increment(y)
    closed.open()
    assert (y.numpy() == np.arange(size) + 2).all()


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("runner", [0, 1])
def test_regions_and_host_memory(sides, captured, runner):
    a, b = sides
    values = np.arange(4 * 128 * 128).reshape(4, 128, 128)
    x, y = a.holding(values), b.holding(np.zeros_like(values))
    pinned = xr.empty(values.shape, "int32", kind="pinned", stream=a.stream)
    region, stream = np.s_[1:3, 5:100, 7:9], sides[runner].stream

    def copy():
        stream.copy(y, x, dst_region=region, src_region=region)
        stream.copy(pinned, y)

    if captured:
        with xr.GraphCapture(stream) as graph:
            copy()
        graph.replay()
    else:
        copy()
    expected = np.zeros_like(values)
    expected[region] = values[region]
    assert (pinned.numpy() == expected).all()


@pytest.mark.parametrize("size", [SMALL, MAPPED, 5_000_001])  # the last exceeds a graph's relay
@pytest.mark.parametrize("runner", [0, 1])
def test_a_captured_copy_and_its_replacement(sides, size, runner):
    a, b = sides
    x, y = a.holding(np.arange(size)), b.holding(np.zeros(size))
    with xr.GraphCapture(sides[runner].stream) as graph:
        graph.stream.copy(y, x)
    graph.replay()
    assert (y.numpy() == np.arange(size)).all()
    graph.replace({x: a.holding(-np.arange(size))})
    graph.replay()
    assert (y.numpy() == -np.arange(size)).all()


def round_trip(a, b, x):
    """Captures adding 3 to x: on a, in a temporary of b's, and on a again."""
    with xr.GraphCapture(a.stream) as graph:
        a.increment(x)
        b.stream.wait_stream(a.stream)
        there = xr.zeros(x.shape, "int32", stream=b.stream)
        b.stream.copy(there, x)
        b.increment(there)
        a.stream.wait_stream(b.stream)
        a.stream.copy(x, there)
        a.increment(x)
        del there
    return graph


@pytest.mark.parametrize("size", [SMALL, MAPPED])
def test_one_graph_runs_on_both(sides, size):
    a, b = sides
    x = a.holding(np.arange(size))
    graph = round_trip(a, b, x)
    for _ in range(3):
        graph.replay()
    assert (x.numpy() == np.arange(size) + 9).all()
    assert str(b.device) in graph.to_dot()


def test_such_a_graph_is_copied_into_another(sides):
    a, b = sides
    x = a.holding(np.zeros(SMALL))
    inner = round_trip(a, b, x)
    with xr.GraphCapture(a.stream) as outer:
        inner.replay()
        inner.replay()
    inner.close()
    outer.replay()
    assert (x.numpy() == 6).all()


@pytest.mark.parametrize("parallel", [False, True])
def test_kernels_that_alternate_between_devices_follow_their_params(sides, parallel):
    a, b = sides
    x, y, digit = a.holding([0]), b.holding([0]), xr.Param(1)
    with xr.GraphCapture(a.stream, parallel=parallel) as graph:
        for _ in range(2):
            a.stream.launch(a.module["append"], 1, 1, x, digit)
            b.stream.wait_stream(a.stream)
            b.stream.launch(b.module["append"], 1, 1, y, digit)
            a.stream.wait_stream(b.stream)
    graph.replay()
    digit.value = 2
    graph.replay()
    assert x.item() == y.item() == 1122


def test_the_other_device_waits_for_a_replay(sides, gate):
    a, b = sides
    y = b.holding([0])
    with xr.GraphCapture(a.stream) as graph:
        b.stream.wait_stream(a.stream)
        b.increment(y)
        a.stream.wait_stream(b.stream)
    closed = gate(a.stream)
    graph.replay()
    done = a.stream.record_event()
    with pytest.raises(TimeoutError):
        b.device.synchronize(timeout=0.01)
    with opening_soon(closed):
        assert y.item() == 1
    done.synchronize(PATIENCE)


def test_timing_events_of_the_other_device(sides):
    a, b = sides
    y = b.holding(np.zeros(SMALL))
    start, end = (xr.Event(True, device=b.device) for _ in range(2))
    with xr.GraphCapture(a.stream) as graph:
        b.stream.wait_stream(a.stream)
        start.record(b.stream)
        b.increment(y)
        end.record(b.stream)
        a.stream.wait_stream(b.stream)
    graph.replay()
    assert start.elapsed_time(end) >= 0
    assert (y.numpy() == 1).all()


def test_a_conditional_keeps_to_its_device_in_a_graph_that_does_not(sides):
    a, b = sides
    flag, x, y = a.holding([1]), a.holding([0]), b.holding([0])
    with xr.GraphCapture(a.stream) as graph:
        with graph.if_(flag):
            a.increment(x)
        b.stream.wait_stream(a.stream)
        b.stream.copy(y, x)
        b.increment(y)
        a.stream.wait_stream(b.stream)
    graph.replay()
    assert y.item() == 2
    with pytest.raises(xr.CaptureError), xr.GraphCapture(a.stream) as graph, graph.if_(flag):
        b.stream.wait_stream(a.stream)
        b.increment(y)
    assert y.item() == 2


def test_a_loop_on_the_second_device_before_work_on_the_first(sides):
    a, b = sides
    left, turns, x = b.holding([-5]), b.holding([0]), a.holding([0])
    with xr.GraphCapture(b.stream) as graph:
        with graph.while_(left):
            b.increment(turns)
            b.increment(left)
        a.stream.wait_stream(b.stream)
        a.stream.copy(x, turns)
        a.increment(x)
        b.stream.wait_stream(a.stream)
    graph.replay()
    assert x.item() == 6


def test_a_stream_of_another_kind_cannot_join(gpu):
    stream, host = gpu.create_stream(), xr.Device("cpu").create_stream()
    with pytest.raises((ValueError, xr.CaptureError)), xr.GraphCapture(stream):
        host.wait_stream(stream)
    assert not host.is_capturing


def test_a_launch_refuses_the_other_devices_memory(sides):
    a, b = sides
    y = b.holding([0])
    with pytest.raises(ValueError, match=str(b.device)):
        a.increment(y)
    assert y.item() == 0


@gpu_only
def test_another_librarys_work_on_both_is_captured(sides):
    a, b = sides
    x, y = a.holding(np.zeros(SMALL)), b.holding(np.zeros(SMALL))
    driver = Driver()
    with xr.GraphCapture(a.stream) as graph:
        b.stream.wait_stream(a.stream)
        for side, target, value in [(a, x, 10), (b, y, 20)]:
            with side.stream.external(writes=[target]) as handle, driver.on(side.device.index):
                driver.call("cuMemsetD32Async", target.ptr, value, SMALL, handle)
            side.increment(target)
        a.stream.wait_stream(b.stream)
    assert not x.numpy().any() and not y.numpy().any()
    graph.replay()
    assert (x.numpy() == 11).all() and (y.numpy() == 21).all()
