"""`await` on streams and events."""

import asyncio
import gc
import os

import pytest

import xpuruntime as xr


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


def test_importing_the_package_loads_no_event_loop(run_script):
    run_script("import sys; assert not {'asyncio', 'concurrent.futures'} & set(sys.modules)")
