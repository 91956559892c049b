"""Channel."""

import asyncio
import contextlib

import numpy as np
import pytest
from support import PATIENCE, start_thread

import xpuruntime as xr


def put(channel, value, stream=None, timeout=PATIENCE):
    with channel.produce(stream, timeout=timeout) as buffer:
        xr.current_stream().fill(buffer, value)


def get(channel, stream=None, timeout=PATIENCE):
    with channel.consume(stream, timeout=timeout) as buffer:
        return buffer.item()


def test_back_pressure_order_and_timeouts(device):
    channel = xr.Channel(1, "int32")
    with pytest.raises(TimeoutError, match="consume"):
        get(channel, timeout=0.01)
    put(channel, 1, timeout=0)
    put(channel, 2, timeout=0)
    with pytest.raises(TimeoutError, match="produce"):
        put(channel, 3, timeout=0.01)
    assert (channel.filled, get(channel)) == (2, 1)
    put(channel, 4)
    assert [get(channel), get(channel)] == [2, 4]


def test_a_buffer_that_is_kept_never_shows_another_turns_data(device):
    channel = xr.Channel(1, "int32", slots=1)
    with channel.produce() as filled:
        xr.current_stream().fill(filled, 1)
    with pytest.raises(xr.ClosedError):
        xr.current_stream().fill(filled, 9)
    with channel.consume() as kept:
        assert kept.item() == 1
    put(channel, 2)
    with pytest.raises(xr.ClosedError):
        kept.item()
    assert get(channel) == 2


@pytest.mark.parametrize("end", ["produce", "consume"])
@pytest.mark.parametrize("make", [lambda buffer: buffer[:1], xr.Buffer.host_view])
def test_a_view_that_is_kept_closes_when_its_slot_is_refilled(device, end, make):
    channel = xr.Channel(1, "int32", slots=1, kind="pinned")
    if end == "consume":
        put(channel, 1)
    with getattr(channel, end)() as buffer:
        kept = make(buffer)
    if end == "produce":
        get(channel)
    put(channel, 2)
    with pytest.raises(xr.ClosedError):
        kept.item()
    assert get(channel) == 2


@pytest.mark.parametrize("make", [np.asarray, np.from_dlpack])
def test_another_librarys_array_keeps_its_turns_data(device, make):
    before = device.memory.stats("pinned").allocated
    channel, kept = xr.Channel(1, "int32", slots=1, kind="pinned"), []
    for value in range(4):
        put(channel, value)
        with channel.consume() as buffer:
            kept.append(make(buffer))
    assert np.concatenate(kept).tolist() == [0, 1, 2, 3]
    del channel, buffer, kept
    assert device.memory.stats("pinned").allocated <= before


def test_a_slice_that_outlives_its_turn_costs_no_memory(stream, gate):
    channel, seen = xr.Channel(1 << 18, "int32", slots=1), xr.zeros(8, "int32")
    memory, reader = stream.device.memory, xr.Stream(non_blocking=True)
    held, before = gate(reader), memory.stats().allocation_count
    for value in range(8):
        put(channel, value)
        with channel.consume(reader) as buffer:
            first = buffer[:1]
            reader.copy(seen[value : value + 1], first)
    assert memory.stats().allocation_count == before
    held.open()
    assert seen.numpy().tolist() == list(range(8))


def test_a_graphed_call_does_not_keep_a_slots_views_open(stream):
    @xr.graphed
    def clone(x):
        y = xr.empty_like(x)
        xr.current_stream().copy(y, x)
        return y

    channel = xr.Channel(1, "int32", slots=1)
    for value in range(8):
        put(channel, value)
        with channel.consume() as buffer:
            assert clone(buffer).item() == value
            kept = buffer[:1] if value == 7 else None
    put(channel, 8)
    with pytest.raises(xr.ClosedError):
        kept.item()


def test_a_slot_that_a_graph_has_captured_stays_in_place(stream):
    channel, seen = xr.Channel(2, "int32", slots=1), xr.zeros(1, "int32")
    put(channel, 1)
    with channel.consume(stream=stream) as buffer, xr.GraphCapture(stream) as graph:
        stream.copy(seen, first := buffer[:1])
    put(channel, 2)
    with channel.consume(stream=stream):
        graph.replay()
    assert (seen.item(), first.shape) == (2, (1,))


def test_a_consumer_follows_the_producers_work(stream, gate):
    channel, reader = xr.Channel(1, "int32"), xr.Stream(non_blocking=True)
    seen = xr.zeros(1, "int32", stream=reader)
    closed = gate(stream)
    put(channel, 7, stream)
    with channel.consume(reader) as buffer:
        reader.copy(seen, buffer)
    assert not reader.query()
    closed.open()
    assert seen.item() == 7


@pytest.mark.parametrize("reader_is", ["named", "not named", "closed"])
def test_a_slot_is_not_refilled_under_its_reader(stream, gate, reader_is):
    channel, reader = xr.Channel(1, "int32", slots=1), xr.Stream(non_blocking=True)
    seen = xr.zeros(1, "int32", stream=reader)
    put(channel, 1, stream)
    stream.synchronize()
    closed = gate(reader)
    with channel.consume(stream if reader_is == "not named" else reader) as buffer:
        reader.copy(seen, buffer)
        if reader_is == "closed":
            reader.close()
    put(channel, 2, stream)
    assert not stream.query()
    closed.open()
    assert (seen.item(), get(channel, stream)) == (1, 2)


def test_close_drains_what_is_filled_or_being_filled(device):
    channel = xr.Channel(1, "int32")
    put(channel, 1)
    with channel.produce() as buffer:
        channel.close()
        channel.close()
        with pytest.raises(xr.ClosedError):
            put(channel, 3)
        assert get(channel) == 1
        with pytest.raises(TimeoutError):
            get(channel, timeout=0)
        xr.current_stream().fill(buffer, 2)
    assert get(channel) == 2
    with pytest.raises(xr.ClosedError):
        get(channel)


def test_close_wakes_those_who_wait(device):
    full, empty = xr.Channel(1, "int32", slots=1), xr.Channel(1, "int32")
    put(full, 1)
    waiting = [start_thread(put, full, 2), start_thread(get, empty)]
    full.close()
    empty.close()
    assert [type(each.exception(PATIENCE)) for each in waiting] == [xr.ClosedError] * 2


def test_a_block_that_raises_loses_no_slot(device):
    channel = xr.Channel(1, "int32", slots=1)
    with pytest.raises(KeyError), channel.produce():
        raise KeyError
    assert channel.filled == 0
    put(channel, 1, timeout=0)
    with pytest.raises(KeyError), channel.consume():
        raise KeyError
    put(channel, 2, timeout=0)
    assert get(channel) == 2


def test_several_threads_at_each_end(device):
    channel = xr.Channel(1, "int32", slots=3)

    def produce(first):
        stream = device.create_stream(non_blocking=True)
        for value in range(first, first + 100):
            put(channel, value, stream)

    def consume():
        stream, copies = device.create_stream(non_blocking=True), []
        with contextlib.suppress(xr.ClosedError):
            while True:
                with channel.consume(stream) as buffer:
                    copies.append(xr.empty_like(buffer))
                    stream.copy(copies[-1], buffer)
        return [copy.item() for copy in copies]

    consumers = [start_thread(consume) for _ in range(3)]
    with channel:
        for producer in [start_thread(produce, first) for first in (0, 100, 200)]:
            producer.result(PATIENCE)
    assert sorted(v for each in consumers for v in each.result(PATIENCE)) == list(range(300))


def test_tasks_at_each_end(device, run_async):
    channel, seen = xr.Channel(1, "int32"), []

    async def produce(value):
        async with channel.produce(xr.Stream(non_blocking=True)) as buffer:
            await asyncio.sleep(0)
            xr.current_stream().fill(buffer, value)

    async def consume():
        with contextlib.suppress(xr.ClosedError):
            while True:
                async with channel.consume() as buffer:
                    seen.append(buffer.item())

    async def main():
        with pytest.raises(TimeoutError):
            async with channel.consume(timeout=0.01):
                pass
        cancelled = asyncio.ensure_future(consume())
        await asyncio.sleep(0)
        put(channel, -1)  # handed to the waiting task, which never takes it
        cancelled.cancel()
        await asyncio.wait([cancelled])
        consumers = asyncio.gather(consume(), consume())
        await asyncio.gather(*map(produce, range(30)))
        channel.close()
        await consumers

    run_async(main())
    assert sorted(seen) == list(range(-1, 30))


def test_a_pinned_channel_is_filled_by_the_host_and_freed_when_dropped(device):
    before = device.memory.stats("pinned").allocated
    channel = xr.Channel((2, 3), "float64", kind="pinned")
    with channel.produce() as buffer:
        buffer.host_view()[...] = 1.5
    with channel.consume() as buffer:
        assert buffer.numpy().tolist() == [[1.5] * 3] * 2
    del channel, buffer
    assert device.memory.stats("pinned").allocated <= before


def test_misuse(stream, other_device, kernels):
    for shape, slots, error in [(1, 0, ValueError), (-1, 2, ValueError), (1.5, 2, TypeError)]:
        with pytest.raises(error):
            xr.Channel(shape, "int32", slots=slots)
    channel = xr.Channel(1, "int32")
    with pytest.raises(ValueError, match="cpu:1"):
        put(channel, 1, other_device.default_stream)
    with pytest.raises(TypeError):
        channel.produce("stream")
    with xr.GraphCapture(stream):
        stream.launch(kernels.nop, 1, 1)
        with pytest.raises(xr.CaptureError):
            put(channel, 1)


@pytest.mark.xpu_allow_races
def test_a_slot_is_not_refilled_under_a_reader_on_a_third_stream(device, stream, gate):
    channel, seen = xr.Channel(1, "int32", slots=1, kind="pinned"), xr.zeros(1, "int32")
    put(channel, 1)
    closed = gate(stream)
    with channel.consume() as buffer:
        stream.copy(seen, buffer)
    put(channel, 2)
    closed.open()
    assert (seen.item(), get(channel)) == (1, 2)
