"""`when_done`, and `await` on streams and events."""

import asyncio
import gc
import os
import signal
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


def test_exit_logs_the_exceptions_of_futures_that_are_still_held(run_script):
    result = run_script(
        """
        kept = xr.current_stream().when_done(lambda: 1 / 0), xr.StreamPool().submit([].pop)
        """
    )
    assert result.stderr.count("ZeroDivisionError") == result.stderr.count("IndexError") == 1


UNFINISHED = """
import atexit, multiprocessing, sys, threading

def work():
    stream, gate, pool = xr.Stream(non_blocking=True), xr.Gate(), xr.StreamPool(1)
    other_pool, kept = xr.StreamPool(1), []

    def stall():
        kept.append(xr.Gate())
        xr.current_stream().wait_gate(kept[-1])

    def callback(left):
        threading.main_thread().join()
        print("callback", flush=True)
        if left:
            stream.enqueue(stall)
            stream.when_done(callback, left - 1)
        else:
            other_pool.submit(lambda: xr.current_stream().fill(xr.empty(1 << 22), 0))
            other_pool.submit(task, 0).add_done_callback(lambda _: print("done", flush=True))

    def task(left):
        print("task", flush=True)
        if left:
            stall()
            pool.submit(task, left - 1)

    stream.wait_gate(gate)
    stream.when_done(callback, 2)
    pool.submit(task, 3)
    return gate
"""


@pytest.mark.parametrize(
    "ending",
    [
        "gate = work(); atexit.register(print, 'last')",
        "gate = work(); atexit.register(print, 'last'); sys.exit()",
        "child = multiprocessing.get_context('fork').Process(target=work)\n"
        "child.start(); child.join(); print('last')",
    ],
    ids=["end", "sys.exit", "multiprocessing"],
)
def test_exit_runs_callbacks_and_tasks_and_those_that_they_queue(run_script, ending):
    result = run_script(UNFINISHED + ending)
    assert [result.stdout.count(word) for word in ("callback", "task", "done")] == [3, 5, 1]
    assert (result.stdout.split()[-1], result.stderr) == ("last", "")


def test_exit_runs_what_a_later_atexit_handler_queues(run_script):
    result = run_script(
        """
        import atexit, time
        stream = xr.Stream()
        stream.when_done(int)
        def queue():
            for fn in (time.sleep, print):
                stream.when_done(fn, 0.05)
        atexit.register(lambda: stream.when_done(queue).result())
        """
    )
    assert (result.stdout, result.stderr) == ("0.05\n", "")


@pytest.mark.parametrize("at_exit", [True, False])
def test_ctrl_c_ends_the_wait_at_exit_or_spares_it(run_script, at_exit):
    result = run_script(
        f"""
        import atexit, os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def endless():
            threading.main_thread().join()
            if {at_exit}:
                time.sleep(0.1)
                os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait()
        atexit.register(xr.current_stream().synchronize)
        xr.current_stream().when_done(endless)
        xr.current_stream().when_done(print, "never")
        if not {at_exit}:
            signal.raise_signal(signal.SIGINT)
        """,
        returncode=0 if at_exit else -signal.SIGINT,
    )
    assert result.stdout == ""
    assert "KeyboardInterrupt" in result.stderr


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


def test_await_leaves_the_loop_free(stream, gate, kernels, run_async):
    x = xr.zeros(1, "int32", stream=stream)

    async def main():
        first = gate(stream)
        stream.launch(kernels.store, 1, 1, x, 5)
        event = stream.record_event()
        second = gate(stream)
        whole = asyncio.ensure_future(stream)
        await asyncio.sleep(0)
        asyncio.get_running_loop().call_later(0.01, first.open)
        await event  # it is waited for second, and finishes first
        assert x.item() == 5
        assert not whole.done()
        second.open()
        await whole
        await xr.Event()

    run_async(main())


def test_cancelling_a_wait_leaves_the_work_and_its_buffers(stream, gate, kernels, run_async):
    source, result = xr.to_device([1.0, 2.0], "float32"), xr.zeros(2, stream=stream)
    closed = gate(stream)
    stream.copy(result, source)
    del source

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(stream, 0.02)
        xr.Stream(non_blocking=True).enqueue(xr.zeros, 2)
        closed.open()
        await stream

    run_async(main())
    assert result.numpy().tolist() == [1.0, 2.0]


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


def test_closed_loops_leave_no_descriptor(stream, gate, run_async):
    async def main():
        asyncio.get_running_loop().call_soon(gate(stream).open)
        await stream

    def descriptors_after(loops):
        for _ in range(loops):
            run_async(main())
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    assert descriptors_after(2) + 4 >= descriptors_after(20)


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


def test_exit_with_everything_pending(run_script):
    result = run_script(
        """
        import asyncio, sys, time
        stream, gate, pool = xr.Stream(non_blocking=True), xr.Gate(), xr.StreamPool(1)
        results = xr.Pipeline(lambda x: x).map([np.ones(1 << 20)] * 9)
        next(results)
        stream.wait_gate(gate)
        for _ in range(500):
            stream.when_done(print, "in time")
        for _ in range(5):
            pool.submit(lambda: xr.current_stream().wait_gate(gate))
        loop = asyncio.new_event_loop()
        loop.run_until_complete(asyncio.wait([loop.create_task(asyncio.sleep(0.01))]))
        xr.Stream(non_blocking=True).when_done(time.sleep, 0.1)
        sys.exit(5)
        """,
        returncode=5,
    )
    assert (result.stdout, result.stderr) == ("in time\n" * 500, "")


def test_a_forked_child_is_refused_and_takes_nothing(run_script):
    result = run_script(
        """
        import asyncio, gc, os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        stream, gate = xr.Stream(non_blocking=True), xr.Gate()
        pool, channel, tasks = xr.StreamPool(1), xr.Channel(1, "int32"), xr.TaskGraph()
        results = xr.Pipeline(lambda x: x).map([np.ones(4)] * 9)
        next(results)
        stream.wait_gate(gate)
        future = stream.when_done(lambda: "parent")
        async def wait():
            await stream
        if os.fork() == 0:
            for call in (lambda: stream.when_done(int), lambda: asyncio.run(wait()), pool.get,
                         lambda: pool.submit(int), tasks.run, channel.produce, results.__next__):
                try:
                    call()
                except xr.ForkError:
                    print("refused")
            del pool, channel, tasks, results, call
            gc.collect()
            sys.exit(0)
        assert os.wait()[1] == 0
        gate.open()
        print(future.result(60), len(list(results)))
        """
    )
    assert result.stdout.split() == ["refused"] * 7 + ["parent", "8"]
    assert result.stderr == ""


def test_importing_the_package_loads_no_event_loop(run_script):
    run_script("import sys; assert not {'asyncio', 'concurrent.futures'} & set(sys.modules)")


def test_a_benchmark_waits_for_no_callback(stream):
    x, release = xr.zeros(4), threading.Event()
    future = stream.when_done(release.wait, PATIENCE)
    try:
        xr.benchmark(stream.fill, x, 1, warmup=1, repeats=1, stream=stream)
        assert not future.done()
    finally:
        release.set()
    assert future.result(PATIENCE)
