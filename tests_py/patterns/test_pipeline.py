"""Pipeline."""

import asyncio
import contextlib
import gc
import itertools
import queue
import time

import numpy as np
import pytest
from support import PATIENCE, start_thread

import xpuruntime as xr


@pytest.fixture
def double(kernels):
    def double(x):
        y = xr.empty_like(x)
        xr.current_stream().launch(kernels.add, x.size // 256 + 1, 256, x, x, y, x.size)
        return y

    return double


@pytest.fixture(autouse=True)
def leaves_nothing_allocated(device):
    def allocated():
        gc.collect()
        return [device.memory.stats(kind).allocated for kind in ("device", "pinned")]

    before = allocated()
    yield
    # Another library's array goes back only once the device is seen to have finished with it.
    deadline = time.monotonic() + PATIENCE / 6
    while any(now > then for now, then in zip(allocated(), before, strict=True)):
        assert time.monotonic() < deadline


def numbered(count=None, size=1000):
    return (np.full(size, i, "float32") for i in itertools.islice(itertools.count(), count))


@pytest.mark.parametrize("depth", [1, 2, 3, 8])
@pytest.mark.parametrize("container", [list, iter])
def test_batches_of_any_size_and_layout(double, depth, container):
    grid = np.arange(600_000, dtype="float32").reshape(600, 1000)
    batches = [grid, grid[:3], grid[:0], grid.T, grid[::-2, 1::3], grid.astype(">f4"), grid[1, 1]]
    results = list(xr.Pipeline(double, double, depth=depth).map(container(batches)))
    assert [(r.shape, r.dtype) for r in results] == [(b.shape, "float32") for b in batches]
    for result, batch in zip(results, batches, strict=True):
        np.testing.assert_array_equal(result, batch * 4)
    assert list(xr.Pipeline(double).map(container([]))) == []


def test_tuples_and_each_stages_own_stream(kernels):
    streams = set()

    def add(x, y):
        streams.add(xr.current_stream())
        xr.current_stream().launch(kernels.add, 1, 32, x, y, y, x.size)
        return x, y

    def swap(pair):
        streams.add(xr.current_stream())
        return pair[1], pair[0].view("int32")

    ones = np.ones(4, "float32")
    for total, bits in xr.Pipeline(add, swap).map([(ones, ones * 2)] * 5):
        assert (total.tolist(), bits.tolist()) == ([3] * 4, ones.view("int32").tolist())
    assert len(streams - {xr.current_stream()}) == 2


def test_a_stage_may_return_another_librarys_array(double):
    class Foreign:
        def __init__(self, buffer):
            self.__dlpack__, self.__dlpack_device__ = buffer.__dlpack__, buffer.__dlpack_device__

    pipeline = xr.Pipeline(lambda x: Foreign(double(x)), double)
    assert [result[0] for result in pipeline.map(numbered(5))] == [0, 4, 8, 12, 16]


def test_it_is_lazy_and_takes_an_endless_source(double):
    counter = itertools.count()
    results = xr.Pipeline(double, depth=3).map(np.full(8, i, "float32") for i in counter)
    assert [result[0] for result in itertools.islice(results, 5)] == [0, 2, 4, 6, 8]
    assert next(counter) == 5 + 2
    results.close()


def test_a_source_may_refill_one_array(double):
    def refilled():
        array = np.empty(1 << 20, "float32")
        for i in range(12):
            array[...] = i
            yield array

    for i, result in enumerate(xr.Pipeline(double).map(refilled())):
        assert (result == 2 * i).all()


def test_a_stage_may_return_the_same_buffer_every_time(kernels):
    kept, sink = xr.empty(1000), xr.zeros(1)

    def first(x):
        xr.current_stream().copy(kept, x)
        return kept

    def slow(x):
        xr.current_stream().launch(kernels.spin, 1, 1, sink, 200_000)
        return x

    assert [r[0] for r in xr.Pipeline(first, slow, depth=4).map(numbered(9))] == list(range(9))


def test_it_starts_after_the_callers_stream(stream, gate, kernels):
    weight = xr.zeros(1000, stream=stream)
    closed = gate(stream)
    stream.fill(weight, 5)

    def add_weight(x):
        assert closed.is_open or not xr.current_stream().query()
        closed.open()
        xr.current_stream().launch(kernels.add, 4, 256, x, weight, x, 1000)
        return x

    with stream:
        results = xr.Pipeline(add_weight).map(numbered(2))
    assert [result[0] for result in results] == [5, 6]


def test_uploads_go_on_while_a_stage_is_stalled(device, gate):
    closed, seen = gate(), queue.SimpleQueue()

    def stalled(x):
        seen.put(x.numpy()[0])
        xr.current_stream().wait_gate(closed)
        return x

    results = xr.Pipeline(stalled, depth=4).map(numbered(size=1 << 18))
    first = start_thread(lambda: next(results)[0])
    assert [seen.get(timeout=PATIENCE) for _ in range(3)] == [0, 1, 2]
    assert not first.done()
    closed.open()
    assert first.result(PATIENCE) == 0
    assert seen.empty()
    results.close()


def test_a_timeout_names_the_batch(device, gate):
    closed = gate()

    def stalled(x):
        xr.current_stream().wait_gate(closed)
        return x

    with pytest.raises(TimeoutError, match="batch 0"):
        next(xr.Pipeline(stalled).map(numbered(), timeout=0.05))


def test_memory_is_bounded_by_the_depth(device, double):
    def peaks(count):
        device.memory.reset_peak()
        for result in xr.Pipeline(double).map(numbered(count, 1 << 16)):
            del result
        return [device.memory.stats(kind).peak_allocated for kind in ("device", "pinned")]

    base = device.memory.stats().allocated
    few, many = peaks(8), peaks(80)
    assert few == many
    assert many[0] - base <= 3 * 2 * (4 << 16)


def test_kept_results_stay_valid_and_stop_being_pinned(device, double):
    before = device.memory.stats("pinned").allocated
    results = list(xr.Pipeline(double).map(numbered(40, 1024)))
    assert device.memory.stats("pinned").allocated - before == 4 * 4096
    assert [(r.min(), r.max()) for r in results] == [(2 * i, 2 * i) for i in range(40)]
    assert all(result.flags.writeable for result in results)


def test_stopping_early_leaves_nothing_running(device, double):
    events = []

    def traced(x):
        y = double(x)
        events.append(xr.current_stream().record_event())
        return y

    before = device.memory.stats().allocated
    for _ in xr.Pipeline(traced).map(numbered(size=1 << 20)):
        break
    assert all(event.query() for event in events)
    assert device.memory.stats().allocated == before


@pytest.mark.parametrize("error", [ValueError("bad batch"), KeyError(3)])
def test_a_stages_exception_comes_in_order_and_says_where(double, error):
    calls, seen = itertools.count(), []

    def picky(x):
        if next(calls) == 4:
            raise type(error)(*error.args)
        return x

    pipeline = xr.Pipeline(double, picky)
    with pytest.raises(type(error), match=r"stage 1, picky, .* batch 4"):
        for result in pipeline.map(numbered()):
            seen.append(result[0])
    assert seen == [0, 2, 4, 6]
    assert len(list(pipeline.map(numbered(3)))) == 3


def test_failures_of_the_source_the_upload_and_the_output(device, double):
    def broken():
        yield from numbered(2)
        raise OSError("disk")

    results = xr.Pipeline(double).map(broken())
    assert [next(results)[0], next(results)[0]] == [0, 2]
    with pytest.raises(OSError, match=r"disk.*batch 2"):
        next(results)
    with pytest.raises(TypeError, match="batch 1"):
        list(xr.Pipeline(double).map([np.ones(1, "float32"), np.array([None])]))
    with pytest.raises(xr.OutOfMemoryError, match=r"upload.*batch 0"):
        list(xr.Pipeline(double).map([np.broadcast_to(np.float32(0), 1 << 45)]))
    for stage in (lambda x: None, lambda x: (), lambda x: x.numpy()):
        with pytest.raises(TypeError, match="stage 0"):
            list(xr.Pipeline(stage).map(numbered(2)))


def test_misuse(stream, kernels):
    for stages, depth, error in [((), 3, ValueError), ((3,), 3, TypeError), ((id,), 0, ValueError)]:
        with pytest.raises(error):
            xr.Pipeline(*stages, depth=depth)
    with pytest.raises(TypeError):
        xr.Pipeline(id).map(3)
    with xr.GraphCapture(stream):
        stream.launch(kernels.nop, 1, 1)
        with pytest.raises(xr.CaptureError):
            next(xr.Pipeline(id).map(numbered()))


def test_progress(double, capsys):
    pytest.importorskip("tqdm", reason="tqdm is not installed")
    assert len(list(xr.Pipeline(double).map(list(numbered(7)), progress=True))) == 7
    assert "7/7" in capsys.readouterr().err


@pytest.mark.parametrize(
    "ending",
    ["for _ in results():\n    raise SystemExit(3)", "kept = results()\nnext(kept)\nexit(3)"],
)
def test_leaving_a_loop_does_not_wait_for_ever_for_a_stalled_stage(run_script, ending):
    setup = """
import ctypes, itertools
gate, calls = xr.Gate(), itertools.count()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(gate))  # or dropping it would open it
def stalled(x):
    if next(calls) == 1:
        xr.current_stream().wait_gate(gate)
    return x
def results():
    return xr.Pipeline(stalled).map([np.ones(9)] * 9)
"""
    assert run_script(setup + ending, returncode=3).stderr == ""


def test_ctrl_c_while_a_stage_is_stalled(run_script):
    result = run_script(
        """
        import itertools, os, signal, threading
        gate, calls = xr.Gate(), itertools.count()
        def stalled(x):
            xr.current_stream().wait_gate(gate)
            if next(calls) == 1:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            return x
        try:
            list(xr.Pipeline(stalled).map(itertools.repeat(np.ones(1 << 18))))
        except KeyboardInterrupt:
            print("interrupted")
        print(*(xr.MemoryManager().stats(kind).allocated for kind in ("device", "pinned")))
        """
    )
    assert result.stdout.split() == ["interrupted", "0", "0"]


def test_amap_takes_either_kind_of_source(double, run_async):
    async def source():
        for batch in numbered(9):
            await asyncio.sleep(0.001 * (batch[0] % 2))
            yield batch
        raise OSError("disk")

    async def main():
        pipeline, seen = xr.Pipeline(double), []
        assert [r[0] async for r in pipeline.amap(numbered(9))] == list(range(0, 18, 2))
        with pytest.raises(OSError, match="batch 9"):
            async for result in pipeline.amap(source()):
                seen.append(result[0])
        assert seen == list(range(0, 18, 2))

    run_async(main())


def test_amap_answers_while_its_source_is_idle(double, run_async):
    async def main():
        requests = asyncio.Queue()

        async def source():
            while True:
                yield await requests.get()

        async with contextlib.aclosing(xr.Pipeline(double).amap(source())) as results:
            for batch in numbered(4):
                requests.put_nowait(batch)
                assert (await anext(results))[0] == 2 * batch[0]

    run_async(main())


def test_cancelling_amap_while_a_stage_is_stalled(device, gate, run_async):
    closed = gate()

    def stalled(x):
        xr.current_stream().wait_gate(closed)
        return x

    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(xr.Pipeline(stalled).amap(numbered())), 0.05)

    run_async(main())


def test_a_timeout_ends_a_wait_for_memory(device):
    # With a closed gate in the way, allocation would fail rather than wait.
    hold = xr.Kernel(
        "__global__ void hold(const volatile int* go, float* x) { while (!*go); }", "hold"
    )
    size, busy, go = 8 << 20, xr.Stream(non_blocking=True), xr.zeros(1, "int32", kind="pinned")
    flag, pipeline = memoryview(go.host_view()), xr.Pipeline(lambda x: x)
    device.synchronize(PATIENCE)
    device.memory.empty_cache()
    busy.launch(hold, 1, 1, go, xr.empty(size, "float32", stream=busy))
    try:
        device.memory.limit = device.memory.stats().reserved + size
        with pytest.raises(TimeoutError, match="batch 0"):
            next(pipeline.map([np.zeros(size, "float32")], timeout=0.05))
    finally:
        flag[0] = 1
        device.memory.limit = None
        busy.synchronize(PATIENCE)


@pytest.mark.parametrize("source", [list, iter])
def test_no_array_is_being_read_while_the_caller_has_a_result(device, source):
    array = np.zeros(1 << 22, "int32")
    firsts = []
    for step, result in enumerate(xr.Pipeline(lambda x: x).map(source([array] * 8)), 1):
        array[-1] = array[0] = step
        assert result[0] == result[-1]
        firsts.append(result[0])
    assert firsts == [0, 0, 0, 1, 2, 3, 4, 5]


@pytest.mark.xpu_allow_races
def test_stages_that_share_a_buffer_take_turns(device, kernels):
    total = xr.zeros(1, "int32")

    def append(digit):
        def stage(x):
            xr.current_stream().launch(kernels.append, 1, 1, total, digit)
            return total

        return stage

    results = xr.Pipeline(append(1), append(2), depth=4).map([np.zeros(1)] * 3)
    assert [result[0] for result in results] == [12, 1212, 121212]
