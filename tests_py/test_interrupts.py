"""Ctrl-C at each point where Python could raise it leaves every object working."""

import itertools
import os
import sys
import types

import pytest
from support import PATIENCE

import xpuruntime as xr

PACKAGE = os.path.dirname(xr.__file__)


def is_ours(frame):
    return frame is not None and frame.f_code.co_filename.startswith(PACKAGE)


def interrupt_at(point, action):
    """Returns whether the action got as far as that start of a function or end of a C call."""
    points = itertools.count()

    def hook(frame, event, arg):
        starts = event == "call" and (is_ours(frame) or is_ours(frame.f_back))
        if starts or (event == "c_return" and is_ours(frame)):
            callers = (each.f_code.co_name for each in frames_from(frame))
            # Python discards what a destructor raises, or a generator as it is dropped.
            if not {"__del__", "<genexpr>"} & set(callers) and next(points) == point:
                raise KeyboardInterrupt

    sys.setprofile(hook)
    try:
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(points) > point


def frames_from(frame):
    while frame is not None:
        yield frame
        frame = frame.f_back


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
        graph.run()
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


def capture(work):
    def action():
        with xr.GraphCapture(work.streams[0]) as graph:
            result = work.plus()
        return graph, result

    def check():
        graph, result = action()
        graph.replay()
        assert result.numpy(timeout=PATIENCE)[0] == 2

    return action, check


def graphed(work):
    function = xr.graphed(work.plus)

    def action():
        return [function(work.ones) for _ in range(2)]

    def check():
        assert [result.numpy(timeout=PATIENCE)[0] for result in action()] == [2, 2]

    return action, check


CASES = [
    profile,
    race_checker,
    task_graph,
    channel,
    stream_pool,
    busy_stream_pool,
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
    for point in itertools.count():
        action, check = case(work)
        reached = interrupt_at(point, action)
        try:
            assert xr.current_stream() is home
            check()
        except BaseException:
            print("after an interrupt at point", point, file=sys.stderr)
            raise
        if not reached:
            return point


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_ctrl_c_at_any_point_leaves_it_working(run_script, case):
    result = run_script(
        f"""
        import sys
        sys.path.insert(0, {os.path.dirname(__file__)!r})
        import test_interrupts as t
        with xr.check_races({case is race_checker}):
            print(t.interrupt_everywhere(t.{case.__name__}))
        """
    )
    assert int(result.stdout) > 10
    assert result.stderr == ""
