"""StreamPool."""

import threading
import time

import numpy as np
import pytest
from support import PATIENCE, opening_soon, start_thread

import xpuruntime as xr


@pytest.fixture
def device(device):
    """Idle: a pool's streams follow the caller's, so an earlier test's work would count as load."""
    device.synchronize(PATIENCE)
    return device


def stall(gate):
    return lambda: xr.current_stream().wait_gate(gate)


def test_idle_streams_take_turns_and_have_the_priority(device):
    pool = xr.StreamPool(3, priority=-1)
    streams = [pool.get() for _ in range(6)]
    assert len(set(streams)) == 3
    assert streams[:3] == streams[3:]
    assert {(s.priority, s.non_blocking, s.device) for s in streams} == {(-1, True, device)}


def test_get_goes_by_the_work_outstanding(gate, kernels):
    pool = xr.StreamPool(3)
    heavy, light, free = (pool.get() for _ in range(3))
    first = gate(heavy, light)
    for _ in range(50):
        heavy.launch(kernels.nop, 1, 1)
    assert {pool.get() for _ in range(5)} == {free}
    gate(free)
    for _ in range(20):
        free.launch(kernels.nop, 1, 1)
    assert pool.get() is light
    assert pool.stats().busy == 3
    first.open()
    heavy.synchronize(PATIENCE)
    light.synchronize(PATIENCE)
    assert {pool.get() for _ in range(4)} == {heavy, light}


def test_work_starts_after_the_callers(stream, gate, kernels):
    pool, x = xr.StreamPool(2), xr.zeros(1, "int32", stream=stream)
    closed = gate(stream)
    with stream:
        stream.launch(kernels.append, 1, 1, x, 1)
        future = pool.submit(lambda: xr.current_stream().launch(kernels.append, 1, 1, x, 2))
        other = pool.get()
    assert not other.query()
    assert not future.done()
    closed.open()
    future.result(PATIENCE)
    assert x.item() == 12


def test_submit_resolves_with_the_result_once_the_work_is_done(device, gate):
    closed = gate()
    with xr.StreamPool(2) as pool:
        future = pool.submit(lambda a, b: (stall(closed)(), a + b)[1], 1, 2)
        assert not future.done()
        closed.open()
    assert future.result(0) == 3


def test_no_task_is_queued_behind_a_long_one(device, gate):
    pool, long, short = xr.StreamPool(2), gate(), gate()
    first = pool.submit(stall(long))
    pool.submit(stall(short))
    rest = [pool.submit(xr.current_stream) for _ in range(20)]
    short.open()
    assert len({future.result(PATIENCE) for future in rest}) == 1
    assert not first.done()
    assert pool.stats().peak_size == 2


@pytest.fixture(params=["idle", "busy"])
def pool(device, kernels, gate, request):
    pool = xr.StreamPool(1)
    if request.param == "busy":
        pool.submit(stall(gate()))
    return pool


def test_a_task_sees_what_it_reaches_as_it_was_at_submit(pool):
    array, view = np.zeros(1, "int32"), xr.zeros(1, "int32", kind="pinned").host_view()
    nested, futures = {"arrays": [array]}, []

    def task(given, nested):
        return [xr.to_device(each) for each in (given, nested["arrays"][0], view, [value])]

    for value in range(3):
        array[:] = view[:] = value
        futures.append(pool.submit(task, array, nested))
    for value, future in enumerate(futures):
        assert [each.item() for each in future.result(PATIENCE)] == [value] * 4


def test_a_task_writes_the_array_that_it_was_given(pool):
    array, seven = np.zeros(1, "int32"), xr.to_device([7], "int32")
    pool.submit(lambda out: xr.current_stream().copy(out, seven), array)
    assert array[0] == 7


@pytest.mark.xpu_allow_races
def test_later_work_and_free_follow_a_task(pool, gate, kernels, stream):
    x, seen, held = xr.to_device([1], "int32"), xr.zeros(2, "int32"), gate()

    def task():
        stall(held)()
        xr.current_stream().launch(kernels.append, 1, 1, x, 2)
        xr.current_stream().copy(seen[:1], x)

    pool.submit(task)
    stream.launch(kernels.append, 1, 1, x, 3)
    stream.copy(seen[1:], x)
    x.free()
    with opening_soon(held):
        assert seen.numpy().tolist() == [12, 123]


def test_the_devices_synchronize_covers_tasks(device, gate):
    pool, closed = xr.StreamPool(1), gate()
    futures = [pool.submit(stall(closed)) for _ in range(3)]
    with opening_soon(closed):
        device.synchronize(PATIENCE)
    assert all(future.done() for future in futures)
    assert pool.submit(device.synchronize, PATIENCE).result(PATIENCE) is None


@pytest.mark.xpu_allow_races
def test_submit_returns_behind_a_gate_however_many_tasks_are_held(device, kernels, gate):
    pool, closed, x = xr.StreamPool(1), gate(), xr.zeros(1, "int32")
    pool.submit(stall(closed))

    def task():
        stall(closed)()
        xr.current_stream().launch(kernels.increment, 1, 1, x, 1)

    for _ in range(40):
        pool.submit(task)
    closed.open()
    assert x.item() == 40


def test_submit_returns_while_another_threads_task_holds_every_stream(device):
    pool, entered, release = xr.StreamPool(1), threading.Event(), threading.Event()
    other = start_thread(pool.submit, lambda: (entered.set(), release.wait(PATIENCE))[1])
    assert entered.wait(PATIENCE)
    pool.submit(release.set)
    assert other.result(PATIENCE).result(PATIENCE)


def test_an_exception_reaches_the_future(device):
    with xr.StreamPool(1) as pool:
        failed, following = pool.submit(lambda: 1 / 0), pool.submit(int)
        assert isinstance(failed.exception(PATIENCE), ZeroDivisionError)
    assert following.result(0) == 0


def fail(key):
    raise KeyError(key)


def logged(caplog):
    return [record.exc_info[1].args[0] for record in caplog.records]


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("kept", [(), (1,), (2,), (1, 2, 3)])
def test_leaving_raises_the_first_exception_that_nobody_retrieved(device, caplog, size, kept):
    futures = []
    with pytest.raises(KeyError, match="1"), xr.StreamPool(size) as pool:
        assert pool.submit(fail, 0).exception(PATIENCE)
        for key in (1, 2, 3):
            futures.append(pool.submit(fail, key))
            if key not in kept:
                futures.pop()
        pool.synchronize(PATIENCE)  # which retrieves nothing
        last = pool.submit(int)
    assert last.result(0) == 0
    futures.clear()
    xr.current_stream().when_done(int).result(PATIENCE)  # that thread has let go of them
    assert sorted(logged(caplog)) == [2, 3]


def test_the_blocks_own_exception_wins_and_a_tasks_is_logged(device, caplog):
    with pytest.raises(OSError, match="mine"), xr.StreamPool(1) as pool:
        pool.submit(fail, "the task's")
        pool.synchronize(PATIENCE)
        xr.current_stream().when_done(int).result(PATIENCE)
        raise OSError("mine")
    assert logged(caplog) == ["the task's"]


def test_outside_with_an_exception_is_logged_when_its_future_goes(device, caplog):
    pool = xr.StreamPool(1)
    future = pool.submit(fail, "lost")
    pool.synchronize(PATIENCE)
    xr.current_stream().when_done(int).result(PATIENCE)
    assert logged(caplog) == []
    del future
    assert logged(caplog) == ["lost"]


def test_a_pool_waits_for_the_callbacks_on_its_streams(device):
    release, ran = threading.Event(), []

    def callback():
        ran.append(release.wait(PATIENCE))

    with xr.StreamPool(2) as pool:
        pool.get().when_done(callback)
        with pytest.raises(TimeoutError, match="callbacks"):
            pool.synchronize(0.2)
        pool.submit(lambda: xr.current_stream().when_done(callback))
        threading.Timer(0.02, release.set).start()
    assert ran == [True] * 2


def test_it_grows_under_load_and_shrinks_when_idle(device, gate):
    pool, closed = xr.StreamPool(1, max_size=3, idle_time=0.02), gate()
    for _ in range(2):
        pool.submit(stall(closed))
    kept = pool.get()
    kept.wait_gate(closed)
    pool.submit(stall(closed))
    stats = pool.stats()
    assert (stats.size, stats.busy, stats.grown, stats.waiting) == (3, 3, 2, 0)
    closed.open()
    pool.synchronize(PATIENCE)
    deadline = time.monotonic() + PATIENCE
    while pool.size > 1 and time.monotonic() < deadline:
        pool.get()  # a trickle of requests keeps no extra stream
        time.sleep(0.002)
    stats = pool.stats()
    assert (stats.size, stats.peak_size, stats.shrunk) == (1, 3, 2)
    assert kept.query()


def test_close_lets_submitted_tasks_run(device, gate):
    pool, closed = xr.StreamPool(1), gate()
    futures = [pool.submit(stall(closed)), pool.submit(int)]
    with pytest.raises(TimeoutError):
        pool.synchronize(0.01)
    pool.close()
    pool.close()
    for call in (pool.get, lambda: pool.submit(int), pool.__enter__):
        with pytest.raises(xr.ClosedError):
            call()
    closed.open()
    assert [future.result(PATIENCE) for future in futures] == [None, 0]


def test_a_stream_says_that_its_pool_has_closed_it(device):
    with xr.StreamPool(1) as pool:
        stream = pool.get()
        assert "closed" not in repr(stream)
    assert "closed" in repr(stream)


def test_close_spares_a_task_that_is_under_way(device):
    pool = xr.StreamPool(1)
    future = pool.submit(lambda: (pool.close(), xr.zeros(1), xr.current_stream())[2])
    with pytest.raises(xr.ClosedError):
        future.result(PATIENCE).query()
    assert future.exception() is None


def test_leaving_waits_for_the_tasks_that_tasks_submit(device, gate):
    closed, ran = gate(), []

    def relay(left):
        ran.append(left)
        if left:
            pool.submit(relay, left - 1)

    with opening_soon(closed), xr.StreamPool(1) as pool:
        pool.submit(stall(closed))
        pool.submit(relay, 10)
    assert ran == list(range(10, -1, -1))


def test_an_exception_in_with_waits_for_nothing(device, gate):
    with pytest.raises(KeyError), xr.StreamPool(1) as pool:
        held = pool.submit(stall(gate()))
        raise KeyError
    assert not held.done()


def test_streams_and_the_pool_survive_each_other(device):
    assert xr.StreamPool(1).get().query()
    pool = xr.StreamPool(1)
    pool.get().close()
    assert pool.get().query()


def test_many_threads_submit(device, kernels):
    counts = xr.zeros((4, 50), "int32")

    def submit(row):
        with device:
            for cell in range(50):
                view = counts[row][cell : cell + 1]
                pool.submit(
                    lambda x: xr.current_stream().launch(kernels.increment, 1, 1, x, 1), view
                )

    with xr.StreamPool(2, max_size=3) as pool:
        for thread in [start_thread(submit, row) for row in range(4)]:
            thread.result(PATIENCE)
    assert (counts.numpy() == 1).all()


def test_it_is_refused_in_a_capture(stream, kernels):
    pool = xr.StreamPool(1)
    with xr.GraphCapture(stream):
        stream.launch(kernels.nop, 1, 1)
        for call in (pool.get, lambda: pool.submit(pytest.fail)):
            with pytest.raises(xr.CaptureError, match="TaskGraph"):
                call()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"size": 0}, ValueError),
        ({"size": 10**30}, ValueError),
        ({"size": 2.0}, TypeError),
        ({"max_size": 3}, ValueError),
        ({"max_size": 0}, ValueError),
        ({"idle_time": float("nan")}, ValueError),
        ({"priority": "high"}, TypeError),
    ],
)
def test_bad_settings(options, error):
    with pytest.raises(error):
        xr.StreamPool(device="cpu", **options)


def test_a_task_cannot_wait_for_its_own_pool(device):
    with xr.StreamPool(1) as pool:
        failure = pool.submit(pool.synchronize, PATIENCE).exception(PATIENCE)
        assert isinstance(failure, xr.XpuRuntimeError)
        assert "wait for itself" in str(failure)
        assert pool.submit(lambda: 3).result(PATIENCE) == 3


def test_a_task_can_wait_for_one_that_it_submits(pool):
    assert pool.submit(lambda: pool.submit(int).result(PATIENCE)).result(PATIENCE) == 0
