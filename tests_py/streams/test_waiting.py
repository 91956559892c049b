"""Every wait takes a timeout, lets other threads run, answers Ctrl-C and burns no core."""

import contextlib
import functools
import math
import os
import signal
import threading
import time
import types

import numpy as np
import pytest
from support import PATIENCE, opening_soon, start_thread

import xpuruntime as xr

WAITS = {
    "Stream.synchronize": lambda s: s.stream.synchronize,
    "Device.synchronize": lambda s: s.stream.device.synchronize,
    "Event.synchronize": lambda s: s.end.synchronize,
    "Event.elapsed_time": lambda s: functools.partial(s.start.elapsed_time, s.end),
    "Buffer.numpy": lambda s: s.number.numpy,
    "Buffer.item": lambda s: s.number.item,
    "Buffer.host_view": lambda s: s.pinned.host_view,
    "Stream.copy": lambda s: functools.partial(s.stream.copy, np.empty(1, "int32"), s.number),
}


@pytest.fixture(params=WAITS)
def stalled(request, stream, gate):
    """Work behind a closed `.gate`, and a `.wait` call that cannot return until it opens."""
    work = types.SimpleNamespace(stream=stream, start=xr.Event(True), end=xr.Event(True))
    work.number = xr.zeros(1, "int32", stream=stream)
    work.pinned = xr.zeros(1, "int32", kind="pinned", stream=stream)
    work.start.record(stream)
    work.gate = gate(stream)
    stream.fill(work.number, 7)
    stream.copy(work.pinned, work.number)
    work.end.record(stream)
    work.wait = WAITS[request.param](work)
    return work


@contextlib.contextmanager
def interrupted(gate):
    """Expects Ctrl-C to end the block. The gate opens much later, should the block ignore it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timers = [
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)),
        threading.Timer(PATIENCE, gate.open),
    ]
    try:
        with pytest.raises(KeyboardInterrupt):
            for timer in timers:
                timer.start()
            yield
    finally:
        for timer in timers:
            timer.cancel()
        signal.signal(signal.SIGINT, previous)


def test_a_wait_times_out_is_interrupted_and_then_succeeds(stalled):
    began = time.monotonic()
    with pytest.raises(TimeoutError):
        stalled.wait(timeout=0.12)
    assert time.monotonic() - began >= 0.12

    with interrupted(stalled.gate):
        stalled.wait()
    assert not stalled.stream.query()

    # Only another Python thread opens the gate, so a wait that kept the GIL would never end.
    with opening_soon(stalled.gate):
        stalled.wait()
    assert stalled.number.item() == stalled.pinned.item() == 7


def test_a_zero_timeout_fails_only_if_work_is_pending(stalled):
    with pytest.raises(TimeoutError):
        stalled.wait(timeout=0)
    stalled.gate.open()
    stalled.stream.device.synchronize(timeout=PATIENCE)
    stalled.wait(timeout=0)


def test_a_timeout_may_be_huge(stalled):
    with opening_soon(stalled.gate, 0.01):
        stalled.wait(timeout=1e30)
    stalled.wait(timeout=math.inf)


def test_bad_timeouts(stalled):
    for timeout, error in [(-1, ValueError), (math.nan, ValueError), ("1", TypeError)]:
        with pytest.raises(error, match="timeout"):
            stalled.wait(timeout=timeout)


def test_many_threads_wait_at_once(stalled):
    waiters = [start_thread(stalled.wait) for _ in range(4)]
    with pytest.raises(TimeoutError):
        stalled.wait(timeout=0.02)
    assert not any(waiter.done() for waiter in waiters)
    stalled.gate.open()
    for waiter in waiters:
        waiter.result(PATIENCE)


def test_a_waiting_thread_does_not_lock_the_stream(kernels, stream, gate):
    closed = gate(stream)
    waiter = start_thread(stream.synchronize)
    with pytest.raises(TimeoutError):
        stream.synchronize(timeout=0.02)
    stream.launch(kernels.nop, 1, 1)
    assert not stream.record_event().query()
    closed.open()
    waiter.result(PATIENCE)


def test_a_long_wait_burns_no_core(run_script):
    result = run_script(
        """
        import threading, time
        stream, gate = xr.Stream(), xr.Gate()
        stream.wait_gate(gate)
        threading.Timer(1, gate.open).start()
        began = time.process_time()
        stream.synchronize()
        print(time.process_time() - began)
        """
    )
    assert float(result.stdout) < 0.3


@pytest.mark.parametrize(
    "call",
    [
        "stream.launch(kernel, 1, 1, number)",
        "stream.fill(spare, 1)",
        "stream.copy(spare, number)",
        "graph.replay()",
        "event.record(stream)",
    ],
)
def test_a_full_queue_lets_the_thread_that_would_open_its_gate_run(run_script, call):
    run_script(
        f"""
        import threading
        kernel = xr.Kernel("__global__ void bump(int* x) {{ *x += 1; }}", "bump")
        stream, gate, event = xr.Stream(), xr.Gate(), xr.Event(enable_timing=True)
        number, spare = xr.zeros(1, "int32"), xr.zeros(1, "int32")
        with xr.GraphCapture(stream) as graph:
            stream.launch(kernel, 1, 1, number)
        stream.wait_gate(gate)
        threading.Timer(0.2, gate.open).start()
        for _ in range(5000):
            {call}
        stream.synchronize()
        """
    )


@pytest.mark.parametrize("call", ["launch", "fill", "copy", "replay"])
@pytest.mark.unsanitized("the driver's queue fills sooner")
def test_a_full_queue_times_out_and_queues_nothing(kernels, stream, gate, call):
    number, one = xr.zeros(1, "int32", stream=stream), xr.to_device(np.ones(1, "int32"))
    with xr.GraphCapture(stream) as graph:
        stream.launch(kernels.store, 1, 1, number, 1)
    xr.current_device().synchronize()
    closed = gate(stream)
    with pytest.raises(TimeoutError):
        for _ in range(5000):
            stream.launch(kernels.nop, 1, 1, timeout=0)
    with pytest.raises(TimeoutError):
        {
            "launch": lambda: stream.launch(kernels.store, 1, 1, number, 1, timeout=0.01),
            "fill": lambda: stream.fill(number, 1, timeout=0.01),
            "copy": lambda: stream.copy(number, one, timeout=0.01),
            "replay": lambda: graph.replay(timeout=0.01),
        }[call]()
    closed.open()
    stream.synchronize()
    assert number.item() == 0


def test_a_full_queue_answers_ctrl_c_and_loses_no_launch(kernels, stream, gate):
    number = xr.zeros(1, "int32", stream=stream)
    closed = gate(stream)
    launched = 0
    with interrupted(closed):
        while True:
            stream.launch(kernels.increment, 1, 1, number, 1)
            launched += 1
    assert not stream.query()
    closed.open()
    # The interrupt can also land between a launch and its count.
    assert number.item() - launched in (0, 1)


@pytest.mark.parametrize("call", ["wait_gate", "record_event"])
def test_gates_and_timing_events_fill_a_queue_that_answers_ctrl_c(stream, gate, call):
    closed = gate(stream)
    argument = closed if call == "wait_gate" else xr.Event(enable_timing=True)
    with interrupted(closed):
        while True:
            getattr(stream, call)(argument)
    assert not closed.is_open
    assert not stream.record_event().query()  # an event without timing needs no room
