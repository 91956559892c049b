"""GraphCapture over the work of PyTorch, CuPy and Triton."""

import asyncio
import contextlib
import gc
import time

import pytest
from framework_support import driver_fill, kernel, kinds, shift
from libraries import require
from marks import gpu_only
from support import KERNEL_SOURCE, in_thread, opening_soon

import xpuruntime as xr


@pytest.fixture
def torch(on_gpu):
    module = require("torch")
    module.cuda.init()
    kernel("shift")
    return module


@pytest.fixture
def cupy(on_gpu):
    kernel("shift")
    return require("cupy")


def run(graph, stream=None):
    """Replays with everything else out of the way, before and after."""
    graph.device.synchronize()
    graph.replay(stream)
    graph.device.synchronize()


@pytest.mark.parametrize("given", ["none", "blocking", "non_blocking", "lent"])
def test_cuda_a_model_is_captured_and_not_run(torch, given):
    stream = None if given == "none" else xr.Stream(non_blocking=given != "blocking")
    if given == "lent":
        assert stream.handle
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()).cuda()
    x, calls = torch.randn(4, 8, device="cuda"), torch.zeros(1, device="cuda")
    before = torch.cuda.current_stream()
    with torch.no_grad():
        model(x)
        with xr.GraphCapture(stream) as graph:
            y = model(x)
            calls += 1
        assert torch.cuda.current_stream() == before
        assert (kinds(graph), calls.item()) == (["foreign"], 0)
        for count in (1, 2):
            x.normal_()
            run(graph)
            torch.testing.assert_close(y, model(x))
            assert calls.item() == count


def test_cuda_all_libraries_stay_in_order(torch, cupy):
    x = torch.zeros(4, device="cuda")
    same = cupy.from_dlpack(x)
    same *= 1
    same += 0
    stream = xr.Stream()
    with xr.GraphCapture(stream, parallel=True) as graph:
        same *= 10
        same += 1
        x.mul_(10).add_(2)
        shift(x, 3)
        x.mul_(10).add_(4)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)):
            x.mul_(10).add_(5)
        same *= 10
        same += 6
        shift(x, 7)
    run(graph)
    assert x.tolist() == [1234567] * 4


def test_cuda_triton_kernels_are_captured(torch):
    require("triton")
    from triton_kernels import append_digit

    x = torch.zeros(4, device="cuda")
    append_digit[(1,)](x, 0.0, size=4)
    with xr.GraphCapture() as graph:
        append_digit[(1,)](x, 1.0, size=4)
        shift(x, 2)
        y = x * 10 + 3
        append_digit[(1,)](y, 4.0, size=4)
    run(graph)
    assert y.tolist() == [1234] * 4


def test_cuda_later_tensors_are_untouched_by_replays(torch):
    stream, x = xr.Stream(non_blocking=True), torch.ones(1000, device="cuda")
    theirs = torch.cuda.ExternalStream(stream.handle)
    dropped = torch.zeros(1000, device="cuda")
    with xr.GraphCapture(stream) as graph:
        dropped.add_(1)
        total = ((x + 1) * 2 + 3).sum()
    del dropped
    for emptied in (False, True):
        if emptied:
            torch.cuda.empty_cache()
        later = [torch.full((1000,), 7.0, device="cuda") for _ in range(16)]
        with torch.cuda.stream(theirs):
            later += [torch.full((1000,), 7.0, device="cuda") for _ in range(16)]
        run(graph)
        assert total.item() == 7000
        assert all((each == 7).all() for each in later)


def test_cuda_later_arrays_are_untouched_by_replays(cupy):
    x = cupy.ones(1000, "float32")
    ((x + 1) * 2 + 3).sum()
    with xr.GraphCapture() as graph:
        total = ((x + 1) * 2 + 3).sum()
    cupy.get_default_memory_pool().free_all_blocks()
    later = [cupy.full(1000, 7, "float32") for _ in range(16)]
    run(graph)
    assert total.item() == 7000
    assert all((each == 7).all() for each in later)
    graph.close()
    assert total.item() == 7000


def test_cuda_closing_gives_the_temporaries_back(torch):
    x = torch.ones(1 << 24, device="cuda")
    gc.collect()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    with xr.GraphCapture() as graph:
        x.copy_(x * 2 + 1)
    run(graph)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() >= before + x.nbytes
    graph.close()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < before + x.nbytes


def test_cuda_a_queued_replay_keeps_its_tensors(torch, gate):
    stream, x = xr.Stream(non_blocking=True), torch.zeros(1 << 20, device="cuda")
    with xr.GraphCapture(stream) as graph:
        x.add_(1)
    run(graph)
    address, closed = x.data_ptr(), gate(stream)
    graph.replay()
    del x, graph
    assert torch.empty(1 << 20, device="cuda").data_ptr() != address
    closed.open()


def test_cuda_random_numbers_are_those_of_eager_calls(torch):
    torch.manual_seed(5)
    expected = [torch.rand(4, device="cuda").tolist() for _ in range(6)]
    torch.manual_seed(5)
    with xr.GraphCapture() as graph:
        first = torch.rand(4, device="cuda")
        shift(first, 0)
        second = torch.rand(4, device="cuda")
    drawn = []
    for stream in (None, xr.Stream(non_blocking=True), None):
        run(graph, stream)
        drawn += [pytest.approx((first / 10).tolist()), second.tolist()]
    assert drawn == expected
    with pytest.raises(xr.CaptureError, match="random numbers"), xr.GraphCapture():
        graph.replay()


@pytest.mark.parametrize("busy", ["gated", "capturing"])
def test_cuda_closing_a_graph_that_drew_waits_for_nothing(torch, gate, monkeypatch, busy):
    class Waiting(torch.cuda.CUDAGraph):
        """Does on any PyTorch what 2.16 does."""

        replayed_on = ()

        def replay(self):
            self.replayed_on = [*self.replayed_on, torch.cuda.current_stream()]
            super().replay()

        def __del__(self):
            for each in self.replayed_on:
                each.synchronize()

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Waiting)
    stream, x = xr.Stream(non_blocking=True), torch.zeros(4, device="cuda")
    with xr.GraphCapture() as graph:
        x.normal_()
    run(graph, stream)
    if busy == "gated":
        closed = gate(stream)
        in_thread(graph.close)
        assert not closed.is_open and not stream.query()
    else:
        with xr.GraphCapture(stream) as other:
            x.fill_(3)
            graph.close()
        run(other)
        assert x.tolist() == [3] * 4


def test_cuda_a_generator_on_the_device_gives_new_numbers(cupy):
    generator = cupy.random.default_rng(1)
    generator.random(4)
    with xr.GraphCapture() as graph:
        x = generator.random(4)
    drawn = set()
    for _ in range(3):
        run(graph)
        drawn.update(x.tolist())
    assert len(drawn) == 12


def test_cuda_a_loop_keeps_what_it_started_with(torch):
    turns, total = xr.to_device([3], "int32"), torch.zeros(256, device="cuda")
    with xr.GraphCapture() as graph:
        step = torch.full((256,), 2.0, device="cuda")
        with graph.while_(turns):
            total += step
            del step
            total += torch.full((256,), 100.0, device="cuda")
            xr.current_stream().launch(kernel("count_down"), 1, 1, turns)
    run(graph)
    assert total.unique().tolist() == [306]


def test_cuda_an_outer_graph_keeps_an_inner_one(torch):
    x = torch.zeros(4, device="cuda")
    with xr.GraphCapture() as inner:
        x.copy_(x * 10 + 1)
    with xr.GraphCapture() as outer:
        inner.replay()
        shift(x, 2)
        inner.replay()
    inner.close()
    torch.cuda.empty_cache()
    run(outer)
    assert x.tolist() == [121] * 4


def test_cuda_a_side_stream_that_joins_is_captured(torch):
    x, side = torch.ones(4, device="cuda"), torch.cuda.Stream()
    with xr.GraphCapture() as graph:
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            x.mul_(3)
        main.wait_stream(side)
        shift(x, 1)
    run(graph)
    assert x.tolist() == [31] * 4


def test_cuda_pinned_tensors_are_copied_by_each_replay(torch):
    given, got = torch.zeros(4).pin_memory(), torch.zeros(4).pin_memory()
    with xr.GraphCapture() as graph:
        got.copy_(given.to("cuda", non_blocking=True) * 2, non_blocking=True)
    given.fill_(21)
    run(graph)
    assert got.tolist() == [42] * 4


def on_side_stream(torch, x):
    with torch.cuda.stream(torch.cuda.Stream()):
        x.add_(1)


TORCH_REFUSALS = {
    "sets the seed": lambda torch, x, host, _: torch.manual_seed(0),
    "value to the host": lambda torch, x, host, _: x.sum().item(),
    "_to_copy.default brings": lambda torch, x, host, _: x.cpu(),
    "nonzero": lambda torch, x, host, _: x.nonzero(),
    "works on CPU tensors": lambda torch, x, host, _: host.add_(1),
    "copies a CPU tensor": lambda torch, x, host, _: host.cuda(),
    "reads a CPU tensor": lambda torch, x, host, _: x * host[0],
    "generator of its own": lambda torch, x, host, generator: x.normal_(generator=generator),
    "outside the capture": lambda torch, x, host, _: on_side_stream(torch, x),
    "cannot be part of a graph": lambda torch, x, host, _: (
        torch.cuda.current_stream().synchronize()
    ),
}


@pytest.mark.parametrize("cause", TORCH_REFUSALS)
def test_cuda_unsafe_torch_calls_are_refused_and_harm_nothing(torch, cause):
    x, host, generator = torch.ones(4, device="cuda"), torch.ones(4), torch.Generator("cuda")
    graph = xr.GraphCapture()
    with pytest.raises(xr.CaptureError, match=cause), graph:
        x.mul_(2)
        TORCH_REFUSALS[cause](torch, x, host, generator)
    torch.cuda.empty_cache()
    assert torch.rand(4, device="cuda").sum().item() > 0
    assert x.tolist() == host.tolist() == [1] * 4
    with graph:
        x.mul_(3)
    run(graph)
    assert x.tolist() == [3] * 4


CUPY_REFUSALS = {
    "rand": (lambda cupy, x: cupy.random.rand(4), "default_rng"),
    "beta": (lambda cupy, x: cupy.random.beta(1.0, 2.0, 4), "default_rng"),
    "get": (lambda cupy, x: x.get(), "cannot be part of a graph"),
    "upload": (lambda cupy, x: cupy.asarray([1.0, 2.0]), "cannot be part of a graph"),
    "matmul": (lambda cupy, x: x @ x, "cuBLAS"),
}


@pytest.mark.parametrize("name", CUPY_REFUSALS)
def test_cuda_unsafe_cupy_calls_are_refused_and_harm_nothing(cupy, name):
    call, cause = CUPY_REFUSALS[name]
    x = cupy.ones((4, 4), "float32")
    call(cupy, x)
    with pytest.raises(xr.CaptureError, match=cause), xr.GraphCapture():
        call(cupy, x)
    assert cupy.cuda.get_current_stream().ptr == 0
    call(cupy, x)


def test_cuda_frameworks_that_are_merely_there_change_nothing(torch, cupy):
    stream, x, y = xr.Stream(), xr.zeros(4, "int32"), xr.zeros(4, "int32")
    with xr.GraphCapture(stream) as graph:
        stream.fill(x, 1)
        assert in_thread(lambda: torch.ones(4, device="cuda").sum().item()) == 4
        assert in_thread(lambda: xr.zeros(4, stream=x.device.default_stream).numpy().sum()) == 0
        in_thread(x.device.synchronize)
    graph.replace({x: y})
    graph.replay()
    assert (kinds(graph), y.numpy().tolist()) == (["fill"], [1] * 4)


def test_cuda_the_frameworks_current_stream_takes_raw_work(torch):
    x = xr.zeros(4, "int32")
    with xr.GraphCapture() as graph:
        driver_fill(torch.cuda.current_stream().cuda_stream, x, 6)
    assert not x.numpy().any()
    graph.replay()
    assert x.numpy().tolist() == [6] * 4


def test_cuda_a_capture_of_theirs_takes_our_work_and_keeps_its_memory(torch):
    axpy, memory = xr.Kernel(KERNEL_SOURCE, "axpy"), xr.MemoryManager()
    stream, x = xr.Stream(non_blocking=True), torch.zeros(4, device="cuda")
    theirs = torch.cuda.CUDAGraph()
    with stream, torch.cuda.graph(theirs, stream=torch.cuda.ExternalStream(stream.handle)):
        x.add_(1)
        ones, copied = xr.empty(1 << 22), xr.empty(1 << 22)
        stream.fill(ones, 1)
        stream.copy(copied, ones)
        stream.launch(axpy, 1, 4, 20.0, copied, x, 4)
        with pytest.raises(xr.CaptureError, match="would not follow a Param"):
            shift(x, xr.Param(1.0))
        with pytest.raises(xr.CaptureError, match="another library is capturing"):
            stream.record_event()
    held = memory.allocated_size
    del ones, copied, axpy
    later = [xr.zeros(1 << 22, stream=stream) for _ in range(2)]
    stream.synchronize()
    assert x.tolist() == [0] * 4
    theirs.replay()
    assert x.tolist() == [21] * 4
    assert not any(each.numpy().any() for each in later)
    del theirs, later
    deadline = time.monotonic() + 10  # the driver tells of a graph's end when it pleases
    while memory.allocated_size > held - (1 << 25):
        assert time.monotonic() < deadline, "the graph is gone, but its memory is still held"
        torch.cuda.synchronize()
        time.sleep(0.01)


@pytest.mark.xpu_allow_races
@pytest.mark.parametrize("side", [False, True])
@gpu_only
def test_our_work_is_ordered_with_the_replays_of_their_graph(torch, kernels, gate, side):
    stream, other = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
    x, y, seen, sink = xr.zeros(1), xr.zeros(1), xr.zeros(1), xr.zeros(1)
    theirs = torch.cuda.CUDAGraph()
    stream.device.synchronize()
    with torch.cuda.graph(theirs, stream=torch.cuda.ExternalStream(stream.handle)):
        stream.launch(kernels.spin, 1, 1, sink, 10_000_000)
        stream.launch(kernels.axpy, 1, 1, 1.0, x, y, 1)
    with torch.cuda.stream(torch.cuda.Stream() if side else None):
        with opening_soon(gate(other)):
            other.fill(x, 7)
            theirs.replay()
        assert y.item() == 7
        theirs.replay()
        other.fill(x, 0)
        other.copy(seen, y)
        assert seen.item() == 14


def test_work_on_host_tensors_is_refused(device):
    torch = require("torch")
    x, buffer = torch.ones(4), xr.zeros(4)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode(), xr.GraphCapture() as graph:
            assert x.reshape(2, 2).t().shape == (2, 2)
            for call in (lambda: x.add_(1), lambda: x.double(), lambda: torch.rand(2)):
                with pytest.raises(xr.CaptureError, match=r"aten\.\w+.* works on CPU tensors"):
                    call()
            graph.stream.fill(buffer, 1)
        assert (x + 1).tolist() == [2] * 4
        assert kinds(graph) == ["fill"]


def test_another_asyncio_tasks_work_is_refused_and_not_recorded(device):
    torch = require("torch")
    x, buffer = torch.ones(4, device=device.kind), xr.zeros(4)

    async def add():
        x.add_(1)

    async def flatten():
        return x.view(4)

    async def main():
        other = asyncio.create_task(add())
        with xr.GraphCapture() as graph:
            graph.stream.fill(buffer, 1)
            with pytest.raises(xr.CaptureError, match="another asyncio task is capturing"):
                await other
            await asyncio.create_task(flatten())  # one that starts inside is part of the capture
        await asyncio.create_task(add())
        return graph

    assert kinds(asyncio.run(main())) == ["fill"]
    assert x.tolist() == [2] * 4


@gpu_only
def test_another_asyncio_tasks_cupy_work_is_not_recorded_in_silence(device):
    cupy = require("cupy")
    x = cupy.ones(4, "float32")
    cupy.add(x, x, out=x)  # loads the kernel

    async def allocate():
        with pytest.raises(xr.CaptureError, match="another asyncio task is capturing"):
            cupy.empty(4)

    async def double():
        cupy.add(x, x, out=x)

    async def main():
        others = asyncio.gather(allocate(), double())
        with pytest.raises(xr.CaptureError, match="do not await"), xr.GraphCapture():
            await others
        with xr.GraphCapture() as graph:
            cupy.add(x, x, out=x)
        graph.replay()

    asyncio.run(main())
    assert x.tolist() == [4] * 4


def test_captures_may_end_in_any_order_and_on_any_thread(device):
    torch = require("torch")
    x, buffer = torch.ones(4), xr.zeros(4)
    first, second, third = (xr.GraphCapture(mode="relaxed") for _ in range(3))
    for graph in (first, second):
        graph.begin_capture()
        graph.stream.fill(buffer, 1)
    first.end_capture()
    with pytest.raises(xr.CaptureError):
        x.add_(1)
    in_thread(second.end_capture)
    assert x.add_(1).tolist() == [2] * 4
    with third:
        third.stream.fill(buffer, 1)
    assert not torch._C._len_torch_dispatch_stack()
    assert torch.is_autocast_cache_enabled()


def test_a_capture_left_by_an_ended_thread_changes_no_other_threads_settings(device):
    torch = require("torch")
    graph = xr.GraphCapture(mode="relaxed")
    in_thread(graph.begin_capture)
    with torch.autocast("cpu", cache_enabled=False):
        graph.close()
        gc.collect()
        assert not torch.is_autocast_cache_enabled()


@pytest.mark.parametrize("shared", ["not", "outside", "inside"])
def test_cuda_arrays_are_exchanged_within_a_capture(torch, cupy, shared):
    axpy, stream = xr.Kernel(KERNEL_SOURCE, "axpy"), xr.Stream()
    x, buffer = torch.ones(4, device="cuda"), xr.zeros(4)
    cupy.ones(4, "float32") + 1

    def sharing(where):
        return xr.interop.share_stream(stream) if shared == where else contextlib.nullcontext()

    with sharing("outside"), xr.GraphCapture(stream) as graph:
        doubled = x * 2
        with sharing("inside"):
            stream.launch(axpy, 1, 4, 10.0, doubled, buffer, 4)
            torch.from_dlpack(buffer).add_(3)
            array = cupy.from_dlpack(buffer) + 1
        stream.launch(axpy, 1, 4, 100.0, array, doubled, 4)
        total = doubled + 0
    assert not buffer.numpy().any()
    run(graph)
    assert (buffer.numpy().tolist(), total.tolist()) == ([23] * 4, [2402] * 4)


def test_cuda_a_stream_of_theirs_can_be_captured(torch):
    theirs, x = torch.cuda.Stream(), torch.zeros(4, device="cuda")
    with xr.GraphCapture(xr.Stream.from_external(theirs)) as graph, torch.cuda.stream(theirs):
        x.add_(4)
        shift(x, 2)
    run(graph)
    assert x.tolist() == [42] * 4


def test_a_tensor_that_our_kernel_was_given_is_kept_or_not_replayed(device, kernels):
    torch = require("torch")
    x, y = torch.ones(4, device=device.kind), torch.zeros(4, device=device.kind)
    with xr.GraphCapture() as graph:
        graph.stream.launch(kernels.axpy, 1, 4, 2.0, x, y, 4)
    x.data = torch.zeros(4, device=device.kind)  # as `model.to(...)` does
    others = [torch.full((4,), 99.0, device=device.kind) for _ in range(50)]
    graph.replay()
    device.synchronize()
    assert (y.tolist(), others[0].tolist()) == ([2] * 4, [99] * 4)
    y.resize_(1 << 20)
    with pytest.raises(xr.CaptureError, match="resized"):
        graph.replay()
