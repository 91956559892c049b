"""Whatever fills the driver's queue, a call that finds it full times out and loses nothing.

A gate holds the work, so a call that blocked in the driver would never return.
"""

import os
import threading

import libraries
import numpy as np
import pytest
from graph_support import bump, ints
from support import HELPERS, PATIENCE, run_script

import xpuruntime as xr

pytestmark = pytest.mark.unsanitized("the driver's queue fills sooner")


def fill_up(streams, calls, before=lambda: None):
    """Makes the calls in turn behind a gate until one times out, and returns how many did not."""
    xr.current_device().synchronize()
    gate, made = xr.Gate(), 0
    for stream in streams:
        stream.wait_gate(gate)
    rescue = threading.Timer(PATIENCE / 4, gate.open)
    rescue.start()
    try:
        before()
        with pytest.raises(TimeoutError):
            while made < 100_000 and not gate.is_open:
                calls[made % len(calls)](timeout=0.01)
                made += 1
        with pytest.raises(TimeoutError):
            xr.current_device().synchronize(timeout=0.01)
        assert not any(stream.query() for stream in streams)
        assert not gate.is_open
    finally:
        gate.open()
        rescue.cancel()
    xr.current_device().synchronize()
    return made


def replay_of(body):
    def prepare(stream, count):
        scratch, pinned = xr.zeros(96, "int32"), xr.zeros(96, "int32", kind="pinned")
        flag = ints(1)
        with xr.GraphCapture(stream, parallel=True) as graph:
            bump(count)
            body(graph, scratch, pinned, flag)
        return graph.replay

    return prepare


def branches(graph, scratch, *_):
    for item in scratch.reshape(-1, 1):
        bump(item)


def conditionals(number):
    def body(graph, scratch, _, flag):
        for _ in range(number):
            with graph.if_(flag):
                bump(scratch)

    return body


def copies_and_fills(graph, scratch, pinned, _):
    for _ in range(5):
        graph.stream.copy(scratch, pinned)
        bump(scratch)
        graph.stream.fill(scratch, 0)
        bump(scratch)
        graph.stream.copy(pinned, scratch)


def timing_events(graph, scratch, *_):
    for _ in range(8):
        graph.stream.record_event(xr.Event(enable_timing=True))
        bump(scratch)


def launch_with(size):
    def prepare(stream, count):
        source = f"struct B {{ char c[{size}]; }}; __global__ void k(int* n, B b) {{ *n += 1; }}"
        kernel, blob = xr.Kernel(source, "k"), np.void(bytes(size))
        return lambda timeout: stream.launch(kernel, 1, 1, count, blob, timeout=timeout)

    return prepare


WORK = {
    "launches": launch_with(8),
    "4 KB of arguments": launch_with(4000),
    "32 KB of arguments": launch_with(32000),
    "branches": replay_of(branches),
    "conditionals": replay_of(conditionals(4)),
    "a graph larger than the queue": replay_of(conditionals(600)),
    "copies and fills": replay_of(copies_and_fills),
    "timing events": replay_of(timing_events),
}


def check_work(name, width=1):
    streams = [xr.Stream(non_blocking=True) for _ in range(width)]
    counts = [ints(0) for _ in streams]
    calls = [WORK[name](*each) for each in zip(streams, counts, strict=True)]
    xr.current_device().synchronize()
    for call in calls:
        call(timeout=None)
    made = fill_up(streams, calls)
    assert sum(count.item() for count in counts) == width + made


@pytest.mark.parametrize("name", WORK)
def test_one_stream(device, name):
    check_work(name)


def test_more_streams_than_hardware_queues(device):
    check_work("launches", 20)


@pytest.mark.parametrize(
    "setting",
    [
        "CUDA_SCALE_LAUNCH_QUEUES=0.25x",
        "CUDA_SCALE_LAUNCH_QUEUES=4x",
        "CUDA_DEVICE_MAX_CONNECTIONS=1",
    ],
)
def test_with_the_drivers_settings(on_gpu, setting):
    script = f"""
        import sys
        sys.path[:0] = {[os.path.dirname(__file__), str(HELPERS)]!r}
        from test_full_queues import WORK, check_work
        for name in WORK:
            check_work(name)
        check_work("launches", 3)
        """
    run_script(script, device=on_gpu, env=dict([setting.split("=")]))


def test_prefetches_and_uploads(stream):
    managed, array = xr.zeros(1024, kind="managed"), np.zeros(64 << 10, "uint8")
    target = xr.to_device(array)

    def prefetch():
        for to in ("device", "host") * 10:
            stream.prefetch(managed, to=to)

    assert (
        0
        < fill_up([stream], [lambda timeout: stream.fill(target, 1, timeout=timeout)], prefetch)
        < 800
    )
    assert fill_up([stream], [lambda timeout: stream.copy(target, array, timeout=timeout)]) > 30


@pytest.mark.parametrize("theirs", [500, 1000, 1015])
@pytest.mark.parametrize("default", [False, True], ids=["lent", "default"])
def test_behind_another_librarys_work(on_gpu, default, theirs):
    torch = libraries.require("torch")
    stream = xr.current_stream() if default else xr.Stream(non_blocking=True)
    shared = torch.cuda.default_stream() if default else torch.cuda.ExternalStream(stream.handle)
    count, tensor = ints(0), torch.zeros(1, device="cuda").add_(1)
    call = launch_with(8)(stream, count)

    def add():
        with torch.cuda.stream(shared):
            for _ in range(theirs):
                tensor.add_(1)

    assert fill_up([stream], [call], add) == count.item()
    assert tensor.item() == theirs + 1


def test_a_call_never_returns_with_work_that_another_librarys_wait_would_miss(on_gpu):
    torch = libraries.require("torch")
    stream, gate = xr.Stream(non_blocking=True), xr.Gate()
    count, tensor = ints(0), torch.zeros(1, device="cuda").add_(1)
    theirs, call, made = torch.from_dlpack(count), launch_with(8)(stream, count), 0
    on_gpu.synchronize()
    stream.wait_gate(gate)
    rescue = threading.Timer(PATIENCE / 4, gate.open)
    rescue.start()
    try:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
            for _ in range(1000):
                tensor.add_(1)
        with pytest.raises(xr.XpuRuntimeError, match="do not queue it again"):
            while not gate.is_open:
                call(timeout=0.01)
                made += 1
    finally:
        gate.open()
        rescue.cancel()
    stream.synchronize()
    assert theirs.item() == made + 1


def test_an_address_is_read_once_the_driver_has_the_work(on_gpu):
    torch = libraries.require("torch")
    stream, gate = xr.Stream(non_blocking=True), xr.Gate()
    count, tensor = ints(0), torch.zeros(1, device="cuda").add_(1)
    call, made = launch_with(8)(stream, count), 0
    on_gpu.synchronize()
    stream.wait_gate(gate)
    rescue = threading.Timer(PATIENCE / 4, gate.open)
    rescue.start()
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
        for _ in range(1000):
            tensor.add_(1)
    with pytest.raises(TimeoutError):
        while not gate.is_open:
            call(timeout=0.01)
            made += 1
    rescue.cancel()
    threading.Timer(0.05, gate.open).start()
    assert count.ptr
    assert gate.is_open
    assert count.item() == made


def test_a_graph_of_another_librarys_work(on_gpu):
    torch = libraries.require("torch")
    stream, count = xr.Stream(non_blocking=True), ints(0)
    host, tensor = torch.zeros(4).pin_memory(), torch.zeros(4, device="cuda").add_(1)
    with xr.GraphCapture(stream) as graph:
        bump(count)
        for _ in range(8):
            host.copy_(tensor.add_(1), non_blocking=True)
    graph.replay()
    assert fill_up([stream], [graph.replay]) + 1 == count.item()
