"""Streams both ways, and leaving other libraries as they were."""

import asyncio
import gc
import weakref

import numpy as np
import pytest
from libraries import Numba, require
from marks import gpu_only
from support import in_thread, opening_soon

import xpuruntime as xr
from xpuruntime.interop import share_stream


class Lender:
    def __init__(self, answer):
        self.answer = answer

    def __cuda_stream__(self):
        return self.answer


@pytest.mark.parametrize(
    "spell", [lambda s: s, lambda s: s.handle, lambda s: Lender((0, s.handle))]
)
def test_an_external_stream_is_the_same_queue(stream, gate, spell):
    assert stream.__cuda_stream__() == (0, stream.handle)
    same, buffer = xr.Stream.from_external(spell(stream)), xr.zeros(1, "int32", stream=stream)
    assert (same.handle, same.non_blocking, same.device) == (stream.handle, True, stream.device)
    closed = gate(stream)
    same.fill(buffer, 7)
    assert not same.query()
    same.close()
    closed.open()
    stream.synchronize()
    assert buffer.item() == 7
    with pytest.raises(xr.ClosedError):
        same.query()


def test_the_default_handles_give_the_default_stream(device):
    for handle in (0, 1, 2, device.default_stream.handle):
        assert xr.Stream.from_external(handle).handle == device.default_stream.handle


def test_an_external_stream_keeps_its_owner(stream):
    lender = Lender((0, stream.handle))
    alive, external = weakref.ref(lender), xr.Stream.from_external(lender)
    del lender
    assert alive() is not None
    del external
    assert alive() is None


def test_a_lent_stream_outlives_close(device):
    stream = xr.Stream()
    handle = stream.handle
    stream.close()
    for _ in range(8):
        xr.Stream().close()
    buffer = xr.zeros(1, "int32")
    xr.Stream.from_external(handle).fill(buffer, 7)
    assert buffer.item() == 7


def test_what_is_no_stream_is_refused(device):
    for bad in ("1", 1.0, True, None, Lender(5), Lender((1, 0)), Lender((0, "x"))):
        with pytest.raises(TypeError, match="from_external"):
            xr.Stream.from_external(bad)
    for bad in (-1, 12345, 1 << 50, 1 << 80):
        with pytest.raises(ValueError, match="stream"):
            xr.Stream.from_external(bad)


def test_share_stream_makes_the_stream_current_and_nests(device, stream):
    inner = xr.Stream()
    with pytest.raises(KeyError), share_stream(stream) as shared:
        with share_stream(inner):
            assert xr.current_stream() is inner
        assert xr.current_stream() is stream is shared
        raise KeyError
    assert xr.current_stream() is device.default_stream
    with pytest.raises(TypeError), share_stream(stream.handle):
        pass


def test_share_stream_refuses_a_second_task_but_not_a_thread(stream):
    def enter():
        with share_stream(stream):
            return True

    async def second():
        return enter()

    async def first():
        with share_stream(stream):
            assert enter()
            assert in_thread(enter)
            with pytest.raises(xr.XpuRuntimeError, match="another asyncio task"):
                await asyncio.create_task(second())
        assert await asyncio.create_task(second())

    asyncio.run(first())


def test_using_us_imports_no_other_library(run_script):
    run_script("""
        import sys
        with xr.interop.share_stream(xr.Stream()):
            xr.asbuffer(xr.zeros(4).__dlpack__(stream=1)).numpy()
        assert not {"torch", "cupy", "jax", "numba", "triton"} & set(sys.modules)
    """)


@gpu_only
def test_share_stream_reaches_torch_and_cupy(device, stream):
    torch, cupy = require("torch"), require("cupy")

    def current():
        return torch.cuda.current_stream().cuda_stream, cupy.cuda.get_current_stream().ptr

    with share_stream(stream):
        assert current() == (stream.handle, stream.handle)
        with share_stream(device.default_stream):
            assert current() == (0, 0)
        assert current() == (stream.handle, stream.handle)
    assert current() == (0, 0)


def _their_stream(name):
    if name == "torch":
        return require("torch").cuda.Stream(priority=-1)
    if name == "cupy":
        return require("cupy").cuda.Stream(non_blocking=True)
    if name == "numba":
        return require("numba.cuda").stream()
    gpu = require("cuda.core").Device()
    gpu.set_current()
    return gpu.create_stream()


@gpu_only
@pytest.mark.parametrize("name", ["torch", "cupy", "numba", "core"])
def test_our_work_runs_on_the_stream_of_another_library(device, name, gate, kernels):
    theirs, buffer = _their_stream(name), xr.zeros(1, "int32")
    device.synchronize()
    ours = xr.Stream.from_external(theirs)
    assert ours.handle == theirs.__cuda_stream__()[1]
    assert (ours.priority, ours.non_blocking) == (-1 if name == "torch" else 0, name != "numba")
    closed = gate(ours)
    ours.launch(kernels.store, 1, 1, buffer, 7)
    with opening_soon(closed):
        theirs.sync() if name == "core" else theirs.synchronize()
        assert ours.query()
    ours.launch(kernels.store, 1, 1, buffer, 8)
    del ours, theirs
    gc.collect()
    assert buffer.item() == 8


@gpu_only
@pytest.mark.filterwarnings("ignore:.*Grid size")
def test_triton_and_numba_kernels_work_on_our_buffers(stream, gate):
    torch, cuda = require("torch"), Numba().cuda
    require("triton")
    from numba_kernels import increment
    from triton_kernels import append_digit

    buffer = xr.zeros(64)
    for gated in (False, True):  # the first turn loads the kernels
        with opening_soon(gate(stream) if gated else gate()):
            stream.fill(buffer, 3)
            with share_stream(stream):
                append_digit[(1,)](torch.from_dlpack(buffer), 2.0, size=64)
            increment[1, 64, cuda.external_stream(stream.handle)](buffer)
            assert buffer.numpy().tolist() == [33] * 64


@gpu_only
def test_using_us_changes_nothing_for_the_others(run_script):
    for module in ("torch", "cupy"):
        require(module)
    run_script("""
        import ctypes, threading, cupy, torch
        driver = ctypes.CDLL("libcuda.so.1")

        def context():
            handle = ctypes.c_void_p()
            driver.cuCtxGetCurrent(ctypes.byref(handle))
            return handle.value

        def state():
            streams = torch.cuda.current_stream().cuda_stream, cupy.cuda.get_current_stream().ptr
            rounding = ctypes.CDLL("libm.so.6").fegetround(), float("1e-310") * 1.0 > 0
            return context(), torch.cuda.current_device(), streams, rounding

        def use():
            kernel = xr.Kernel("__global__ void one(float* x) { *x = 1; }", "one")
            with xr.Stream() as stream:
                buffer = xr.asbuffer(xr.zeros(1).__dlpack__(stream=stream.handle))
                with xr.GraphCapture(stream) as graph:
                    stream.launch(kernel, 1, 1, buffer)
                graph.replay()
            assert buffer.item() == 1
            return stream

        def on_a_fresh_thread():
            buffer = xr.asbuffer(xr.zeros(1).__dlpack__(stream=xr.Stream().handle))
            seen.extend([buffer.item(), context()])

        with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream():
            tensor = torch.ones(1, device="cuda")
            before = state()
            with xr.interop.share_stream(use()):
                torch.from_dlpack(xr.asbuffer(tensor)).add_(1)
            assert state() == before, (state(), before)
        seen, thread = [], threading.Thread(target=on_a_fresh_thread)
        thread.start()
        thread.join()
        assert seen == [0, None], seen
    """)


def test_an_import_does_not_lend_the_stream(device):
    def handle_given_to_a_producer():
        class Producer:
            __dlpack_device__ = xr.zeros(1).__dlpack_device__

            def __dlpack__(self, stream=None, **options):
                seen.append(stream)
                return xr.zeros(1).__dlpack__()

        seen, stream = [], xr.Stream(priority=-3, non_blocking=True)
        assert not xr.asbuffer(Producer(), stream=stream).numpy().any()
        stream.synchronize()
        return seen[0]

    assert len(np.unique([handle_given_to_a_producer() or 0 for _ in range(20)])) < 10
