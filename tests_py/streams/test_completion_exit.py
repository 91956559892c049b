"""Callbacks and waits that are pending at exit, or at a fork."""

import signal

import pytest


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
