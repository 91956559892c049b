"""`unordered()`, and the warning about a wait that it would have avoided."""

import asyncio
import contextlib

import numpy as np
import pytest
from support import PATIENCE, in_thread

import xpuruntime as xr

pytestmark = [
    pytest.mark.xpu_allow_races,
    pytest.mark.unsanitized("a launch waits for the other stream's gate"),
]


@pytest.fixture
def held(device):
    """A buffer, the stream that `hold` writes it on, and another."""
    x, writer = xr.zeros(4), xr.Stream(non_blocking=True)
    other = xr.Stream(non_blocking=True)
    device.synchronize()
    return x, writer, other


def hold(x, writer, gate):
    gate(writer)
    writer.fill(x, 1)


def waits(stream):
    try:
        stream.synchronize(0.2)
    except TimeoutError:
        return True
    return False


@pytest.mark.parametrize("block", [xr.unordered, lambda: xr.check_races(False)])
@pytest.mark.parametrize(
    "call", ["launch", "declared", "fill", "copy", "region", "upload", "replay"]
)
def test_work_inside_gets_no_wait(held, kernels, gate, block, call):
    x, writer, other = held
    y = xr.empty(4)
    with xr.GraphCapture(other) as graph:
        other.fill(x, 2)
    calls = {
        "launch": lambda: other.launch(kernels.nop, 1, 1, writes=[x]),
        "declared": lambda: other.launch(kernels.nop, 1, 1, reads=[x]),
        "fill": lambda: other.fill(x, 2),
        "copy": lambda: other.copy(y, x),
        "region": lambda: other.copy(y, x, dst_region=np.s_[:2], src_region=np.s_[2:]),
        "upload": lambda: other.copy(x, np.ones(4, "float32"), timeout=PATIENCE),
        "replay": graph.replay,
    }
    hold(x, writer, gate)
    with block():
        with xr.unordered():
            pass
        calls[call]()
    other.synchronize(PATIENCE)
    other.fill(x, 3)
    assert waits(other)


def test_work_inside_causes_no_wait(held, gate):
    x, writer, other = held
    with xr.unordered():
        hold(x, writer, gate)
    other.fill(x, 2)
    other.synchronize(PATIENCE)
    assert not writer.query()


@pytest.mark.parametrize("block", [xr.unordered, lambda: xr.check_races(False)])
def test_other_threads_stay_ordered(held, gate, block):
    x, writer, other = held
    hold(x, writer, gate)
    with block():
        in_thread(lambda: other.fill(x, 2))
    assert waits(other)


def test_other_tasks_stay_ordered(held, gate):
    x, writer, other = held

    async def inside():
        with xr.unordered():
            await asyncio.sleep(0)

    async def outside():
        other.fill(x, 2)

    async def both():
        await asyncio.gather(inside(), outside())

    hold(x, writer, gate)
    asyncio.run(both())
    assert waits(other)


@pytest.mark.parametrize("block", [xr.unordered, lambda: xr.check_races(False)])
@pytest.mark.parametrize("outlives", [False, True])
def test_a_task_inherits_the_block_until_it_ends(held, gate, block, outlives):
    x, writer, other = held

    async def fill():
        other.fill(x, 2)

    async def start():
        with block():
            task = asyncio.create_task(fill())
            if not outlives:
                await task
        await task

    hold(x, writer, gate)
    asyncio.run(start())
    assert waits(other) == outlives


def test_a_callback_is_ordered(held, gate):
    x, writer, other = held
    hold(x, writer, gate)
    with xr.unordered():
        other.when_done(other.fill, x, 2).result(PATIENCE)
    assert waits(other)


@pytest.mark.parametrize("block", [xr.unordered, lambda: xr.check_races(False)])
def test_a_generator_keeps_the_block_to_itself(held, gate, block):
    x, writer, other = held

    def fills():
        with block():
            while True:
                yield other.fill(x, 2)

    hold(x, writer, gate)
    with contextlib.closing(fills()) as steps:
        next(steps), next(steps)
        other.synchronize(PATIENCE)
        other.fill(x, 3)
        assert waits(other)


def test_a_context_manager_passes_the_block_on(held, gate):
    x, writer, other = held

    @contextlib.contextmanager
    def wrapper():
        with contextlib.ExitStack() as stack:
            stack.enter_context(xr.unordered())
            yield

    hold(x, writer, gate)
    with wrapper():
        other.fill(x, 2)
    other.synchronize(PATIENCE)
    assert not writer.query()


def test_an_exception_ends_the_block(held, gate):
    x, writer, other = held
    with contextlib.suppress(KeyError), xr.unordered():
        raise KeyError
    hold(x, writer, gate)
    other.fill(x, 2)
    assert waits(other)


def test_a_check_undoes_only_its_own_suspension(held):
    x, writer, other = held
    with xr.check_races(False), xr.check_races():
        writer.fill(x, 1)
        with pytest.raises(xr.RaceError):
            other.fill(x, 2)
        with xr.unordered(), xr.check_races():
            other.fill(x, 2)


def test_a_long_wait_behind_an_added_one_warns_once_at_the_users_line(run_script):
    output = run_script("""
        import sys, warnings
        from xpuruntime import _go

        def show(message, category, filename, line, *rest):
            print(filename == show.__code__.co_filename, line == waiting, message)
            gate.open()

        warnings.showwarning = show
        _go.set_warn_after(50_000_000)
        x, gate = xr.zeros(1), xr.Gate()
        a, b = (xr.Stream(non_blocking=True, name=name) for name in "ab")
        a.wait_gate(gate)
        a.fill(x, 1)
        b.fill(x, 2)
        waiting = sys._getframe().f_lineno + 1
        print(x.item())
    """).stdout
    warning, result = output.splitlines()
    assert warning.startswith("True True")
    assert all(part in warning for part in ('stream "a"', 'stream "b"', "unordered()"))
    assert result == "2.0"


def test_a_graphed_call_is_unordered_only_inside(held, gate):
    x, writer, other = held
    fill = xr.graphed(lambda: xr.current_stream().fill(x, 2))
    with other:
        with xr.unordered():
            for _ in range(3):
                fill()
        hold(x, writer, gate)
        with xr.unordered():
            fill()
        assert fill.replay_count
        assert not waits(other)
        fill()
    assert waits(other)


def test_a_graph_that_was_captured_beforehand_serves_a_call_inside(held, gate):
    x, writer, other = held
    fill = xr.graphed(lambda: xr.current_stream().fill(x, 2), mode="graph_only")
    fill.capture()
    x.device.synchronize()
    hold(x, writer, gate)
    with other, xr.unordered():
        fill()
    assert not waits(other)


def test_a_wait_does_not_cover_a_polling_kernel_behind_an_unordered_fill(run_script):
    run_script(
        """
        poll = xr.Kernel("__global__ void poll(volatile int* flag) { while (!*flag) {} }", "poll")
        x, y, flag, gate = xr.zeros(1, "int32"), xr.zeros(1), xr.zeros(1, "int32"), xr.Gate()
        polling, setting = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
        x.device.synchronize()
        polling.wait_gate(gate)
        polling.fill(x, 1)
        with xr.unordered():
            polling.fill(y, 1)
        polling.launch(poll, 1, 1, flag)
        setting.copy(flag, x)
        gate.open()
        polling.synchronize()
        """,
        timeout=PATIENCE / 3,
    )
