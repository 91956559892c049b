"""The race checker: for each source of order, a program that has it and one that just misses it."""

import asyncio
import inspect
import time

import numpy as np
import pytest
from marks import cpu_only
from race_support import both, verdict
from support import PATIENCE, in_thread

import xpuruntime as xr

pytestmark = pytest.mark.xpu_allow_races


def poll(query):
    deadline = time.monotonic() + PATIENCE
    while not query():
        assert time.monotonic() < deadline


async def awaiting(what):
    await what


def elapsed(stream):
    start, end = (stream.record_event(xr.Event(enable_timing=True)) for _ in range(2))
    start.elapsed_time(end)


def through_a_third_stream(pair):
    third = xr.Stream(non_blocking=True)
    third.wait_stream(pair.a)
    pair.b.wait_stream(third)


ORDERS = {
    "wait_event": lambda pair: pair.b.wait_event(pair.a.record_event()),
    "wait_stream": lambda pair: pair.b.wait_stream(pair.a),
    "a_third_stream": through_a_third_stream,
    "stream_synchronize": lambda pair: pair.a.synchronize(),
    "event_synchronize": lambda pair: pair.a.record_event().synchronize(),
    "device_synchronize": lambda pair: pair.device.synchronize(),
    "a_wait_on_another_thread": lambda pair: in_thread(pair.a.synchronize),
    "stream_query": lambda pair: poll(pair.a.query),
    "event_query": lambda pair: poll(pair.a.record_event().query),
    "elapsed_time": lambda pair: elapsed(pair.a),
    "numpy": lambda pair: pair.x[1].numpy(),
    "a_copy_to_an_array": lambda pair: pair.a.copy(np.empty(1, "float32"), xr.empty(1)),
    "when_done": lambda pair: pair.a.when_done(int).result(PATIENCE),
    "await_stream": lambda pair: asyncio.run(awaiting(pair.a)),
    "await_event": lambda pair: asyncio.run(awaiting(pair.a.record_event())),
    "a_zeroed_buffer": lambda pair: pair.b.fill(xr.zeros(1, stream=pair.a), 1),
}


@both
@pytest.mark.parametrize("order", ORDERS)
def test_order_counts_only_between_the_two_accesses(pair, order, safe):
    if not safe:
        ORDERS[order](pair)
    pair.a.fill(pair.x, 1)
    if safe:
        ORDERS[order](pair)
    with verdict(safe):
        pair.b.fill(pair.x, 2)
    assert (pair.x.numpy() == (2 if safe else 1)).all()


@pytest.mark.parametrize("first", ["read", "write"])
@pytest.mark.parametrize("second", ["read", "write"])
def test_only_two_reads_may_be_unordered(pair, kernels, first, second):
    pair.a.launch(kernels.nop, 1, 1, **{f"{first}s": [pair.x]})
    with verdict(first == second == "read"):
        pair.b.launch(kernels.nop, 1, 1, **{f"{second}s": [pair.x]})


@both
def test_a_const_pointer_is_a_read(pair, kernels, safe):
    x, y, z = (xr.empty(1) for _ in range(3))
    pair.a.launch(kernels.axpy, 1, 1, 1.0, x, y, 1)
    with verdict(safe):
        pair.b.launch(kernels.axpy, 1, 1, 1.0, *((x, z) if safe else (z, x)), 1)


def test_work_that_finished_unseen_still_races(pair):
    pair.a.fill(pair.x, 1)
    pair.device.memory.empty_cache()
    unseen = xr.empty(1, stream=pair.a)
    pair.a.fill(unseen, 1)
    unseen.free()
    poll(lambda: all(b.state != "pending" for s in pair.device.memory.snapshot() for b in s.blocks))
    with verdict(False):
        pair.b.fill(pair.x, 2)


def test_a_failed_query_or_wait_orders_nothing(pair, gate):
    gate(pair.a)
    pair.a.fill(pair.x, 1)
    assert not pair.a.query() and not pair.a.record_event().query()
    for wait in (pair.a.synchronize, pair.x.numpy, pair.device.synchronize):
        with pytest.raises(TimeoutError):
            wait(timeout=0)
    with verdict(False):
        pair.b.fill(pair.x, 2)


def test_a_copy_that_timed_out_races_with_nothing(pair, gate):
    stalled = gate(pair.a)
    with pytest.raises(TimeoutError):
        pair.a.copy(np.empty((4, 4), "int32"), pair.x, timeout=0)
    pair.b.fill(pair.x, 2)
    stalled.open()
    assert (pair.x.numpy() == 2).all()


@both
def test_numpy_waits_for_writers_and_not_for_readers(pair, kernels, safe):
    pair.a.launch(kernels.nop, 1, 1, **{"writes" if safe else "reads": [pair.x]})
    pair.x.numpy()
    with verdict(safe):
        pair.b.fill(pair.x, 2)


@both
@pytest.mark.parametrize("way", ["to", "from", "through"])
def test_the_default_stream_orders_blocking_streams(pair, way, safe):
    default, (one, two) = pair.device.default_stream, (xr.Stream(0, not safe) for _ in range(2))
    (default if way == "from" else one).fill(pair.x, 1)
    if way == "through":
        default.record_event()
    with verdict(safe):
        (default if way == "to" else two).fill(pair.x, 2)


def test_blocking_streams_do_not_order_each_other(pair):
    xr.Stream().fill(pair.x, 1)
    with verdict(False):
        xr.Stream().fill(pair.x, 2)


def test_a_new_stream_does_not_inherit_a_closed_ones_order(pair):
    pair.a.fill(pair.x, 1)
    done = pair.a.record_event()
    pair.a.close()
    for fresh in [xr.Stream(non_blocking=True) for _ in range(8)]:
        with verdict(False):
            fresh.fill(pair.x, 2)
    fresh.wait_event(done)
    fresh.fill(pair.x, 2)


@both
def test_reused_memory_starts_afresh(pair, gate, safe):
    gate(pair.a)
    old = xr.empty(1 << 16, stream=pair.a)
    pair.a.fill(old, 1)
    old.free()
    new = xr.empty(1 << 16, stream=pair.a)
    if not safe:
        pair.a.fill(new, 2)
    with verdict(safe):
        pair.b.fill(new, 3)


@both
def test_views_race_only_where_their_bytes_meet(pair, safe):
    pair.a.fill(pair.x[:2], 1)
    with verdict(safe):
        pair.b.fill(pair.x.reshape(16).view("uint8")[32 if safe else 31 :], 2)


@both
def test_interleaved_columns_do_not_meet(pair, safe):
    halo, everything = xr.empty((4, 2), "int32"), slice(None)
    pair.a.copy(pair.x, halo, dst_region=(everything, slice(0, 4, 2)))
    with verdict(safe):
        pair.b.copy(pair.x, halo, dst_region=(everything, slice(1, 4, 2) if safe else slice(1, 3)))


@both
def test_streams_of_two_devices(pair, other_device, safe):
    far, there = xr.Stream(device=other_device), other_device.memory.allocate(64).view("int32")
    pair.a.fill(pair.x, 1)
    if safe:
        far.wait_stream(pair.a)
    with verdict(safe):
        far.copy(there, pair.x.reshape(16))
    far.synchronize()


@both
def test_an_export_orders_its_consumer(pair, safe):
    pair.a.fill(pair.x, 1)
    if safe and pair.device.kind == "cpu":
        np.from_dlpack(pair.x)  # the host is the consumer
    elif safe:
        pair.x.__dlpack__(stream=pair.b.handle)
    with verdict(safe):
        pair.b.fill(pair.x, 2)


@both
def test_two_imports_of_one_array_share_their_history(safe):
    array = np.zeros(8, "int32")
    with xr.Device("cpu"), xr.check_races():
        left, right = xr.asbuffer(array[:4]), xr.asbuffer(array[4 if safe else 3 :])
        xr.Stream().fill(left, 1)
        with verdict(safe):
            xr.Stream().fill(right, 2)
        xr.current_device().synchronize()


@both
def test_a_channel_orders_its_slots_only(pair, safe):
    channel = xr.Channel((4, 4), "int32", slots=1)
    with channel.produce(pair.a) as slot:
        pair.a.fill(slot, 1)
    pair.a.fill(pair.x, 2)
    with channel.consume(pair.b) as slot, verdict(safe):
        pair.b.copy(xr.empty_like(slot) if safe else pair.x, slot)


@both
def test_a_pool_orders_work_after_its_future(pair, safe):
    pool = xr.StreamPool(2)
    with pair.a:
        future = pool.submit(lambda: xr.current_stream().fill(pair.x, 1))
        future.result(PATIENCE)
        if not safe:
            pool.get().fill(pair.x, 1)
    with verdict(safe):
        pair.b.fill(pair.x, 2)


@both
def test_synchronizing_a_pool_orders_the_work_queued_before(pair, safe):
    pool = xr.StreamPool(2)
    if not safe:
        pool.synchronize()
    pool.get().fill(pair.x, 1)
    if safe:
        pool.synchronize()
    with verdict(safe):
        pair.b.fill(pair.x, 2)


def test_a_pool_that_finds_its_caller_idle_orders_no_other_stream(pair):
    pair.a.fill(pair.x, 1)
    with pair.a:
        time.sleep(0.01)  # the verdict is the same either way
        xr.StreamPool(1).get()
    with verdict(False):
        pair.b.fill(pair.x, 2)


def test_the_error_shows_both_lines_and_the_remedy(pair, kernels):
    line = inspect.currentframe().f_lineno
    pair.a.copy(pair.x[0], np.zeros(4, "int32"))
    with pytest.raises(xr.RaceError) as raised:
        pair.b.launch(kernels.increment, 1, 1, pair.x, 1)
    for words in [
        'earlier: copy writes bytes 0:16 on stream "a"',
        f"{__file__}:{line + 1}, in test_the_error_shows",
        'pair.a.copy(pair.x[0], np.zeros(4, "int32"))',
        'later: increment writes bytes 0:64 on stream "b"',
        f"{__file__}:{line + 3},",
        "b.wait_stream(a)",
    ]:
        assert words in str(raised.value)


def test_a_streams_name_stays_text_in_the_error(pair):
    xr.Stream(non_blocking=True, name="\x001\x00\n%s").fill(pair.x, 1)
    with pytest.raises(xr.RaceError, match=r'stream "\\x001\\x00\\n%s"'):
        pair.b.fill(pair.x, 2)


def test_a_refused_call_leaves_no_trace(pair):
    y = xr.empty_like(pair.x)
    pair.a.fill(pair.x, 1)
    with verdict(False):
        pair.b.copy(y, pair.x)
    pair.a.fill(y, 2)


def test_suspending_exempts_accesses_and_keeps_the_history(pair, kernels):
    shared = xr.empty(1)
    pair.a.fill(pair.x, 1)
    with xr.check_races(False):
        pair.a.launch(kernels.nop, 1, 1, writes=[shared])
        pair.b.launch(kernels.nop, 1, 1, writes=[shared])
    with verdict(False):
        pair.b.fill(pair.x, 2)


def test_it_is_off_outside_its_block(device, kernels):
    x, a, b = xr.empty(1), xr.Stream(), xr.Stream()
    with xr.check_races():
        a.launch(kernels.nop, 1, 1, writes=[x])
    b.launch(kernels.nop, 1, 1, writes=[x])
    with pytest.raises(TypeError, match="enabled"), xr.check_races("yes"):
        pass


@cpu_only
@pytest.mark.parametrize("setting", ["1", "0", None])
def test_the_environment_switches_it_on(run_script, setting):
    result = run_script(
        "x = xr.empty(1)\nxr.Stream().fill(x, 1)\nxr.Stream().fill(x, 1)",
        env={"XPURUNTIME_CHECK_RACES": setting},
        returncode=int(setting == "1"),
    )
    assert ("RaceError" in result.stderr and "<string>:4" in result.stderr) == (setting == "1")
