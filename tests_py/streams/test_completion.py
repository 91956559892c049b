"""`when_done`, and what it shares with `await`."""

import asyncio
import os
import threading

import pytest
from support import PATIENCE, start_thread

import xpuruntime as xr


def test_a_callback_follows_the_work_and_holds_up_none(stream, gate, kernels):
    x, release = xr.zeros(1, "int32", stream=stream), threading.Event()
    closed = gate(stream)
    stream.launch(kernels.store, 1, 1, x, 7)
    read = stream.when_done(lambda offset: x.item() + offset, 10)
    assert not read.done()
    closed.open()
    assert read.result(PATIENCE) == 17

    slow = stream.when_done(release.wait, PATIENCE)
    stream.launch(kernels.store, 1, 1, x, 8)
    assert x.item(timeout=PATIENCE) == 8
    assert not slow.done()
    release.set()
    assert slow.result(PATIENCE) is True


def test_a_callback_does_not_wait_for_later_work(stream, gate):
    first = gate(stream)
    future = stream.when_done(lambda: "ran")
    gate(stream)
    first.open()
    assert future.result(PATIENCE) == "ran"
    assert not stream.query()


@pytest.mark.parametrize("kind", ["non-blocking", "blocking", "lent", "default"])
def test_thousands_of_callbacks_wait_in_order_without_threads(device, gate, kernels, kind):
    stream = device.default_stream if kind == "default" else xr.Stream(0, kind != "blocking")
    if kind == "lent":
        assert stream.handle
    stream.when_done(int).result(PATIENCE)
    closed, order = gate(stream), []
    threads = len(os.listdir("/proc/self/task"))
    futures = []
    for i in range(3000):
        if i % 100 == 0:
            stream.launch(kernels.nop, 1, 1)
        futures.append(stream.when_done(order.append, i))
    # Go's collector may start a thread for each core.
    assert len(os.listdir("/proc/self/task")) < threads + os.cpu_count() + 12
    assert order == []
    closed.open()
    futures[-1].result(PATIENCE)
    assert order == list(range(3000))


def test_stalled_streams_delay_no_other(stream, gate, kernels):
    stalled = [xr.Stream(non_blocking=True) for _ in range(4)]
    closed = gate(*stalled)
    waiting = [each.when_done(int) for each in stalled]
    for _ in range(20):
        stream.launch(kernels.nop, 1, 1)
        stream.when_done(int).result(PATIENCE)
    assert not any(future.done() for future in waiting)
    closed.open()
    assert [future.result(PATIENCE) for future in waiting] == [0] * 4


def test_a_long_wait_ends(stream, gate):
    closed = gate(stream)
    future = stream.when_done(int)
    threading.Timer(0.1, closed.open).start()
    assert future.result(PATIENCE) == 0


def test_a_callback_has_the_callers_current_stream_on_another_thread(stream):
    with stream:
        future = stream.when_done(lambda: (xr.current_stream(), threading.current_thread()))
    current, thread = future.result(PATIENCE)
    assert current is stream
    assert thread is not threading.current_thread()


@pytest.mark.parametrize("error", [ValueError("bad"), SystemExit(3)])
def test_a_callbacks_exception_reaches_its_future_alone(stream, error):
    def fail():
        raise error

    failed, following = stream.when_done(fail), stream.when_done(int)
    assert failed.exception(PATIENCE) is error
    assert following.result(PATIENCE) == 0


def test_a_cancelled_callback_never_runs(stream, gate):
    closed, ran = gate(stream), []
    assert stream.when_done(ran.append, 1).cancel()
    closed.open()
    stream.when_done(ran.append, 2).result(PATIENCE)
    assert ran == [2]


def test_a_callback_outlives_its_stream(device, gate):
    stream = xr.Stream()
    closed = gate(stream)
    future = stream.when_done(int)
    stream.close()
    closed.open()
    assert future.result(PATIENCE) == 0
    with pytest.raises(xr.ClosedError):
        stream.when_done(int)


def test_a_callback_that_would_wait_for_another_is_refused(stream):
    nested = stream.when_done(lambda: stream.when_done(int).result())
    with pytest.raises(xr.XpuRuntimeError, match="one at a time"):
        nested.result(PATIENCE)


@pytest.mark.parametrize("way", ["stream", "device", "await", "another wrapper"])
def test_synchronize_waits_for_earlier_callbacks(device, stream, run_async, way):
    async def awaiting(timeout):
        await asyncio.wait_for(stream, timeout)

    if way == "another wrapper":
        owner, stream = stream, xr.Stream.from_external(stream.handle)
    wait = {
        "stream": stream.synchronize,
        "device": device.synchronize,
        "await": lambda timeout: run_async(awaiting(timeout)),
        "another wrapper": lambda timeout: xr.Stream.from_external(owner).synchronize(timeout),
    }[way]
    release, ran = threading.Event(), []
    stream.when_done(lambda: ran.append(release.wait(PATIENCE)))
    stream.when_done(ran.append, "cancelled").cancel()
    with pytest.raises((TimeoutError, asyncio.TimeoutError)):
        wait(0.05)
    stream.record_event().synchronize(PATIENCE)  # an event stands for the device's work alone
    xr.Stream(non_blocking=True).synchronize(PATIENCE)
    threading.Timer(0.02, release.set).start()
    wait(PATIENCE)
    assert ran == [True]


def test_synchronize_does_not_wait_for_later_callbacks(stream):
    stop = threading.Event()

    def again():
        if not stop.is_set():
            stream.when_done(again)

    stream.when_done(again)
    try:
        stream.synchronize(PATIENCE)
    finally:
        stop.set()


def test_a_callback_may_synchronize_itself_or_through_a_loop(device, stream, run_async):
    async def wait():
        await stream
        await asyncio.to_thread(stream.synchronize, PATIENCE)

    def callback(loop):
        stream.when_done(int)
        stream.synchronize(PATIENCE)
        device.synchronize(PATIENCE)
        asyncio.run_coroutine_threadsafe(wait(), loop).result(PATIENCE)

    async def main():
        await asyncio.wrap_future(stream.when_done(callback, asyncio.get_running_loop()))

    run_async(main())


def test_an_exception_that_nobody_retrieves_is_logged_once_its_future_goes(stream, caplog):
    heard, unheard = (stream.when_done({}.__getitem__, key) for key in ("heard", "unheard"))
    stream.when_done(int)
    stream.synchronize(PATIENCE)
    assert heard.exception()
    assert not caplog.records
    del heard, unheard
    assert [record.exc_info[1].args for record in caplog.records] == [("unheard",)]


def test_what_cannot_be_waited_for(stream, kernels, run_async):
    async def wait(target):
        await target

    with pytest.raises(TypeError, match="callable"):
        stream.when_done(3)
    with xr.GraphCapture(stream):
        stream.launch(kernels.nop, 1, 1)
        event = stream.record_event()
        with pytest.raises(xr.CaptureError):
            stream.when_done(int)
        with pytest.raises(xr.CaptureError):
            run_async(wait(stream))
    with pytest.raises(xr.CaptureError):
        run_async(wait(event))


def test_waits_and_callbacks_while_another_thread_launches(stream, kernels, run_async):
    busy, stop = xr.Stream(non_blocking=True), threading.Event()

    def launch():
        while not stop.is_set():
            busy.launch(kernels.nop, 1, 1)
            busy.query()

    def callback(i):
        if i % 7 == 0:
            raise KeyError(i)
        return stream.query()

    async def one(i):
        stream.launch(kernels.nop, 1, 1)
        future = stream.when_done(callback, i)
        await (stream if i % 2 else stream.record_event())
        return await asyncio.wrap_future(future)

    async def main():
        return await asyncio.gather(*map(one, range(2000)), return_exceptions=True)

    launcher = start_thread(launch)
    try:
        outcomes = run_async(main())
    finally:
        stop.set()
    launcher.result(PATIENCE)
    assert [type(each) for each in outcomes] == [bool if i % 7 else KeyError for i in range(2000)]


def test_a_fault_reaches_every_wait(run_script):
    result = run_script(
        """
        import asyncio
        source = '#include <assert.h>\\n__global__ void fail(int x) { assert(x); }'
        fail, stream, gate = xr.Kernel(source, "fail"), xr.Stream(), xr.Gate()
        async def main():
            stream.wait_gate(gate)
            stream.launch(fail, 1, 1, 0)
            waits = [stream, stream.record_event(), asyncio.wrap_future(stream.when_done(print))]
            asyncio.get_running_loop().call_later(0.05, gate.open)
            outcomes = await asyncio.gather(*waits, return_exceptions=True)
            outcomes.append(stream.when_done(print).exception(60))
            print("outcomes", *(f"{type(each).__name__}:{each.code}" for each in outcomes))
        asyncio.run(main())
        """
    )
    assert "outcomes" + " CudaError:710" * 4 in result.stdout


def test_a_benchmark_waits_for_no_callback(stream):
    x, release = xr.zeros(4), threading.Event()
    future = stream.when_done(release.wait, PATIENCE)
    try:
        xr.benchmark(stream.fill, x, 1, warmup=1, repeats=1, stream=stream)
        assert not future.done()
    finally:
        release.set()
    assert future.result(PATIENCE)
