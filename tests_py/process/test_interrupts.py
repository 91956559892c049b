"""Ctrl-C at each point where Python could raise it leaves every object working."""

import _thread
import asyncio
import itertools
import os
import signal
import sys
import types
import warnings

import pytest
from support import HELPERS, PATIENCE, in_thread

import xpuruntime as xr

PACKAGE = os.path.dirname(xr.__file__)


def is_ours(frame):
    return frame is not None and frame.f_code.co_filename.startswith((PACKAGE, __file__))


def may_interrupt(frame):
    """Others' code is not safe from Ctrl-C, unless it has only just been called."""
    starts = frame.f_lineno == frame.f_code.co_firstlineno
    callers = {each.f_code.co_name for each in frames_from(frame)}
    # Python discards what a destructor raises, or a generator as it is dropped.
    discarded = {"__del__", "<genexpr>"} & callers
    return not discarded and (is_ours(frame) or (starts and is_ours(frame.f_back)))


def interrupt_at(point, action):
    """Raises Ctrl-C at the action's nth check for signals. Returns it, if the action got so far."""
    points, armed = itertools.count(), True

    def handler(number, frame):
        if not armed:
            return
        if may_interrupt(frame) and next(points) == point:
            raise KeyboardInterrupt
        # The signal stays pending. After a plain call it would be handled here, at once.
        [_] = map(_thread.interrupt_main, [number])

    signal.signal(signal.SIGINT, handler)
    try:
        _thread.interrupt_main()
        action()
        armed = False
    except KeyboardInterrupt as interrupt:
        return interrupt
    return None


def frames_from(frame):
    while frame is not None:
        yield frame
        frame = frame.f_back


def stream_and_device(work):
    other = xr.Device("cpu:1")

    def action():
        for _ in range(3):
            with work.streams[0], other, work.streams[1]:
                work.streams[0].enqueue(xr.current_stream)

    return action, action


def shared_stream(work):
    def action():
        with xr.interop.share_stream(work.streams[0]):
            work.plus()

    return action, action


def stream_manager(work):
    manager = xr.StreamManager()

    def action():
        for _ in range(3):
            manager.destroy_stream(manager.create_stream())

    return action, lambda: in_thread(action)


def profile(work):
    def action():
        with xr.profile(), xr.annotate("step"):
            work.plus()

    return action, action


def race_checker(work):
    def action():
        with xr.check_races(False):
            work.plus()

    def check():
        a, b, x = work.streams[0], work.streams[1], xr.empty(4)
        a.fill(x, 1)
        with pytest.raises(xr.RaceError):
            b.fill(x, 2)

    return action, check


def task_graph(work):
    graph = xr.TaskGraph()
    tasks = [graph.add(work.plus) for _ in range(3)]

    def check():
        in_thread(graph.run)
        assert [task.result.numpy(timeout=PATIENCE)[0] for task in tasks] == [2] * 3

    return graph.run, check


def channel(work):
    ring = xr.Channel(4, "float32", slots=1)

    def action():
        with ring.produce(work.streams[0], timeout=PATIENCE) as slot:
            xr.current_stream().fill(slot, 3)
        with ring.consume(work.streams[1], timeout=PATIENCE):
            pass

    def check():
        if ring.filled:
            with ring.consume(timeout=PATIENCE) as slot:
                assert slot.numpy()[0] == 3
        action()

    return action, check


def channel_in_a_coroutine(work):
    ring = xr.Channel(4, "float32", slots=1)

    async def produce():
        async with ring.produce(work.streams[0], timeout=PATIENCE):
            pass

    def check():
        if not ring.filled:
            asyncio.run(produce())
        with ring.consume(timeout=PATIENCE):
            pass

    steps = produce()

    def action():
        for _ in steps.__await__():
            pytest.fail("the turn waited for a free slot")

    return action, lambda: (steps.close(), check())


def closing_channel(work):
    ring, entered = xr.Channel(4, "float32", slots=1), []

    def action():
        for _ in range(3):
            with ring:
                entered.append(True)

    def check():
        if entered:
            with pytest.raises(xr.ClosedError), ring.produce(timeout=PATIENCE):
                pass

    return action, check


def stream_pool(work):
    pool = xr.StreamPool(1)

    def check():
        assert pool.submit(work.plus).result(PATIENCE).numpy()[0] == 2
        pool.synchronize(PATIENCE)

    return lambda: pool.submit(work.plus), check


def busy_stream_pool(work):
    pool, gate = xr.StreamPool(1), xr.Gate()
    pool.submit(lambda: xr.current_stream().wait_gate(gate))

    def check():
        gate.open()
        assert pool.submit(work.plus).result(PATIENCE).numpy()[0] == 2
        pool.synchronize(PATIENCE)

    return lambda: pool.submit(work.plus), check


def closing_stream_pool(work):
    pool, entered = xr.StreamPool(1), []

    def action():
        with pool:
            entered.append(True)

    def check():
        if entered:
            with pytest.raises(xr.ClosedError):
                pool.submit(work.plus)

    return action, check


def capture(work):
    flag = xr.to_device([1], "int32")

    def action():
        with xr.GraphCapture(work.streams[0]) as graph:
            result = work.plus()
            with graph.if_(flag):
                work.plus()
        return graph, result

    def check():
        graph, result = action()
        graph.replay()
        assert result.numpy(timeout=PATIENCE)[0] == 2

    return action, check


def graphed(work):
    function = xr.graphed(work.plus)
    warnings.filterwarnings("ignore", "graphed call")  # the signal's handler has effects

    def action():
        return [function(work.ones) for _ in range(2)]

    def check():
        assert [result.numpy(timeout=PATIENCE)[0] for result in action()] == [2, 2]
        in_thread(function.reset)  # which a lock that was left held would stall

    return action, check


CASES = [
    stream_and_device,
    shared_stream,
    stream_manager,
    profile,
    race_checker,
    task_graph,
    channel,
    channel_in_a_coroutine,
    closing_channel,
    stream_pool,
    busy_stream_pool,
    closing_stream_pool,
    capture,
    graphed,
]


def interrupt_everywhere(case):
    add = xr.Kernel("__global__ void add(const float* x, float* y) { *y = *x + 1; }", "add")
    ones, home = xr.to_device([1.0], "float32"), xr.current_stream()

    def plus(x=ones):
        y = xr.empty_like(x)
        xr.current_stream().launch(add, 1, 1, x, y)
        return y

    streams = [xr.Stream(non_blocking=True) for _ in range(2)]
    work = types.SimpleNamespace(plus=plus, ones=ones, streams=streams)
    case(work)[1]()  # imports are Python's own affair
    # Tracing a function takes thousands of steps, mostly turns of the same few loops.
    for point in itertools.count(step=11 if case is graphed else 1):
        action, check = case(work)
        interrupt = interrupt_at(point, action)  # kept with its frames, as a prompt keeps it
        try:
            assert xr.current_stream() is home
            check()
        except BaseException:
            print("after an interrupt at point", point, file=sys.stderr)
            raise
        if interrupt is None:
            return point


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_ctrl_c_at_any_point_leaves_it_working(run_script, case):
    if case is graphed and sys.version_info[:2] == (3, 11):
        pytest.skip("under a profile function, Python 3.11 never gets past a signal that recurs")
    result = run_script(
        f"""
        import sys
        sys.path[:0] = {[os.path.dirname(__file__), str(HELPERS)]!r}
        import test_interrupts as t
        with xr.check_races({case is race_checker}):
            print(t.interrupt_everywhere(t.{case.__name__}))
        """
    )
    assert int(result.stdout) > 10
    assert result.stderr == ""
