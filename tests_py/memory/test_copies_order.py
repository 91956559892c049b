"""Copies keep their place in a stream's order, and their waits can be given up."""

import numpy as np
import pytest
from support import HARDWARE_QUEUES, KERNEL_SOURCE, PATIENCE, opening_soon, run_script, start_thread

import xpuruntime as xr

# Items that make a copy small enough to travel inside the queue, and large enough for many chunks.
SMALL, LARGE = 16, 1_500_000
sizes = pytest.mark.parametrize("size", [SMALL, LARGE])


def full(size, value):
    return np.full(size, value, "int32")


def settled(size, value, stream):
    buffer = xr.to_device(full(size, value), stream=stream)
    stream.synchronize()
    return buffer


@sizes
def test_an_upload_follows_earlier_work_and_lets_go_of_its_array(stream, gate, size):
    buffer, before, array = settled(size, 0, stream), settled(size, 0, stream), full(size, 2)
    with opening_soon(gate(stream)):
        stream.fill(buffer, 1)
        stream.copy(before, buffer)
        stream.copy(buffer, array)
        array[:] = 3
    assert (before.numpy() == 1).all()
    assert (buffer.numpy() == 2).all()


@sizes
def test_a_download_follows_earlier_work_and_precedes_later(stream, gate, size):
    buffer, array = settled(size, 0, stream), full(size, -1)
    with opening_soon(gate(stream)):
        stream.fill(buffer, 1)
        stream.copy(array, buffer)
        arrived = array.copy()
        stream.fill(buffer, 2)
    assert (arrived == 1).all()


@sizes
def test_a_download_follows_the_default_stream_from_a_blocking_one(device, gate, size):
    blocking, array = xr.Stream(), full(size, -1)
    buffer = settled(size, 0, blocking)
    with opening_soon(gate(device.default_stream)):
        device.default_stream.fill(buffer, 1)
        blocking.copy(array, buffer)
    assert (array == 1).all()


@sizes
@pytest.mark.parametrize("outward", [True, False], ids=["out", "in"])
def test_a_copy_across_devices_only_queues(stream, other_device, gate, size, outward):
    near, last = settled(size, 0, stream), settled(size, 0, stream)
    far = settled(size, 0 if outward else 1, other_device.default_stream)
    stall = gate(stream)
    if outward:
        stream.fill(near, 1)
        stream.copy(far, near)
        stream.fill(near, 2)
    else:
        stream.copy(near, far)
        stream.copy(last, near)
    assert not stream.query()
    with opening_soon(stall):
        assert ((far if outward else last).numpy() == 1).all()


def test_a_copy_across_devices_keeps_its_freed_source(stream, other_device, gate):
    far, near = settled(LARGE, 1, other_device.default_stream), settled(LARGE, 0, stream)
    stall = gate(stream)
    stream.copy(near, far)
    far.free()
    successor = settled(LARGE, 2, other_device.default_stream)
    stall.open()
    assert (near.numpy() == 1).all()
    assert (successor.numpy() == 2).all()


def test_a_timed_out_upload_never_happens(stream, gate):
    buffer = settled(LARGE, 0, stream)
    stall = gate(stream)
    with pytest.raises(TimeoutError):
        stream.copy(buffer, full(LARGE, 1), timeout=0.01)
    stall.open()
    stream.synchronize(timeout=PATIENCE)
    assert not buffer.numpy().any()
    stream.copy(buffer, full(LARGE, 2), timeout=PATIENCE)
    assert (buffer.numpy() == 2).all()


@sizes
def test_a_timed_out_download_leaves_its_array_alone(stream, gate, size):
    buffer, array = settled(size, 1, stream), full(size, 0)
    stall = gate(stream)
    with pytest.raises(TimeoutError):
        stream.copy(array, buffer, timeout=0.01)
    stall.open()
    stream.synchronize(timeout=PATIENCE)
    assert not array.any()
    stream.copy(array, buffer, timeout=PATIENCE)
    assert (array == 1).all()


def test_waiting_copies_hold_up_no_other_stream(stream, gate):
    # More waiting copies than there is staging memory for, were they to hold any.
    # Few streams, since each that is held takes one of the GPU's hardware queues.
    stalled = [xr.Stream(non_blocking=True) for _ in range(2)] * 10
    source, buffer = settled(100_000, 1, stream), settled(LARGE, 0, stream)
    arrays = [full(100_000, 0) for _ in stalled]
    stall = gate(*stalled[:2])
    waiting = [start_thread(s.copy, a, source) for s, a in zip(stalled, arrays, strict=True)]
    got = full(LARGE, 0)
    stream.copy(buffer, full(LARGE, 2), timeout=PATIENCE)
    stream.copy(got, buffer, timeout=PATIENCE)
    assert (got == 2).all()
    assert not any(copy.done() for copy in waiting)
    stall.open()
    for copy, array in zip(waiting, arrays, strict=True):
        copy.result(PATIENCE)
        assert (array == 1).all()


def test_threads_copy_in_both_directions_at_once(device):
    def round_trips(seed):
        stream, random = xr.Stream(non_blocking=True, device=device), np.random.default_rng(seed)
        for size in random.integers(1, LARGE, size=4):
            data = random.integers(1 << 31, size=size, dtype="int32")
            got = np.empty_like(data)
            stream.copy(got, xr.to_device(data, stream=stream))
            np.testing.assert_array_equal(got, data)

    for thread in [start_thread(round_trips, seed) for seed in range(6)]:
        thread.result(PATIENCE)


@pytest.mark.parametrize("kind", ["pinned", "managed"])
def test_a_small_upload_of_a_host_view_takes_its_bytes_at_once(stream, gate, kind):
    view = xr.zeros(SMALL, "int32", kind=kind).host_view()
    closed = gate(stream)
    buffer = xr.to_device(view, stream=stream)
    view[:] = 1
    closed.open()
    assert not buffer.numpy().any()


def test_a_capture_refuses_ordinary_arrays_and_names_pinned_memory(stream):
    buffer, array = settled(SMALL, 0, stream), full(SMALL, 0)
    pinned = xr.empty(SMALL, "int32", kind="pinned")
    with xr.GraphCapture(stream) as graph:
        for dst, src in [(buffer, array), (array, buffer)]:
            with pytest.raises(xr.CaptureError, match="pinned"):
                stream.copy(dst, src)
        stream.copy(buffer, pinned)
    pinned.host_view()[:] = 5
    graph.replay()
    assert (buffer.numpy() == 5).all()


@pytest.mark.xpu_allow_races
@sizes
def test_an_upload_from_a_host_view_follows_the_pending_write(stream, gate, size):
    pinned, source = xr.zeros(size, "int32", kind="pinned"), settled(size, 7, stream)
    view, target = pinned.host_view(), settled(size, 0, stream)
    closed = gate(stream)
    stream.copy(pinned, source)
    with opening_soon(closed):
        stream.copy(target, view)
    assert (target.numpy() == 7).all()


def test_copies_end_when_all_streams_share_one_hardware_queue(device):
    run_script(
        f"""
        from concurrent.futures import ThreadPoolExecutor

        spin = xr.Kernel({KERNEL_SOURCE!r}, "spin")
        stream, sink = xr.current_stream(), xr.zeros(1)

        def round_trips(seed):
            data = np.arange(seed, seed + {LARGE}, dtype="int32")
            far = xr.empty(data.shape, "int32", stream=xr.current_stream("cpu:1"))
            for _ in range(3):
                near, back, got = xr.to_device(data), xr.empty_like(data), np.empty_like(data)
                stream.launch(spin, 1, 1, sink, 1_000_000)
                stream.copy(far, near)
                stream.copy(back, far)
                stream.copy(got, back)
                assert (got == data).all()

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(round_trips, range(4)))
        """,
        device=device,
        env={HARDWARE_QUEUES: 1},
        timeout=PATIENCE,
    )
