"""The current stream and device: set by `with`, and kept per thread and per asyncio task."""

import asyncio
import threading

import pytest
from support import PATIENCE, in_thread, start_thread

import xpuruntime as xr


def test_the_default_stream_is_current_at_first(device):
    assert xr.current_device() == device
    assert xr.current_stream() == device.default_stream


def test_with_nests_and_restores(device):
    outer, inner = xr.Stream(), xr.Stream()
    with outer as entered:
        assert entered is outer is xr.current_stream()
        with inner:
            assert xr.current_stream() is inner
            with outer:
                assert xr.current_stream() is outer
            assert xr.current_stream() is inner
        assert xr.current_stream() is outer
    assert xr.current_stream() == device.default_stream


def test_with_restores_after_an_exception(device, other_device, stream):
    with pytest.raises(KeyError), stream, other_device:
        raise KeyError
    assert xr.current_device() == device
    assert xr.current_stream() == device.default_stream


def test_leaving_a_block_neither_waits_for_nor_closes_its_stream(stream, gate):
    with stream:
        gate(stream)
    assert not stream.query()


def test_a_stream_closed_in_its_own_block_is_still_left(device, stream):
    with stream:
        stream.close()
        with pytest.raises(xr.ClosedError):
            xr.zeros(1)
    assert xr.current_stream() == device.default_stream


def test_a_stream_makes_its_device_current(device, other_device):
    with xr.Stream(device=other_device):
        assert xr.current_device() == other_device
        assert xr.empty(1).device == xr.Stream().device == xr.Event().device == other_device
    assert xr.current_device() == device


def test_another_device_does_not_inherit_the_current_stream(other_device, stream):
    with stream:
        with other_device:
            assert xr.current_stream() == other_device.default_stream
        assert xr.current_stream() is stream


def test_calls_without_a_stream_use_the_current_one(stream, gate):
    closed = gate(stream)
    event = xr.Event()
    with stream:
        event.record()
        zeros = xr.zeros(4)
    assert not event.query()
    with pytest.raises(TimeoutError):
        zeros.numpy(timeout=0.01)
    closed.open()
    assert not zeros.numpy().any()


def test_enqueue_calls_at_once_with_the_stream_current(device, stream, gate):
    gate(stream)
    assert stream.enqueue(lambda *args: (xr.current_stream(), args), 1, 2) == (stream, (1, 2))
    with pytest.raises(ZeroDivisionError):
        stream.enqueue(divmod, 1, 0)
    assert xr.current_stream() == device.default_stream


def test_a_new_thread_starts_from_the_defaults(other_device):
    defaults = in_thread(lambda: (xr.current_device(), xr.current_stream()))
    with xr.Stream(device=other_device):
        assert in_thread(lambda: (xr.current_device(), xr.current_stream())) == defaults


def test_threads_share_a_stream_and_each_restores_its_own(device, stream):
    all_inside = threading.Barrier(4, timeout=PATIENCE)

    def work():
        with xr.Stream(device=device) as own:
            with stream:
                all_inside.wait()
                assert xr.current_stream() is stream
            all_inside.wait()
            assert xr.current_stream() is own

    for future in [start_thread(work) for _ in range(all_inside.parties)]:
        future.result(PATIENCE)


def test_interleaved_tasks_share_a_stream_and_each_restores_its_own(device, stream):
    async def work(turns):
        with xr.Stream() as own:
            with stream:
                for _ in range(turns):
                    await asyncio.sleep(0)
                    assert xr.current_stream() is stream
            await asyncio.sleep(0)
            assert xr.current_stream() is own

    async def main():
        await asyncio.gather(work(1), work(5), work(3))
        assert xr.current_stream() == device.default_stream

    asyncio.run(main())


def test_a_task_inherits_what_was_current_at_its_creation(other_device):
    async def current():
        return xr.current_device(), xr.current_stream()

    async def main():
        with xr.Stream(device=other_device) as stream:
            task = asyncio.create_task(current())
        assert await task == (other_device, stream)

    asyncio.run(main())
