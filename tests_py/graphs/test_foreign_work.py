"""Work that another library queues on the handle of a capturing stream."""

import ctypes
import time

import pytest
from framework_support import driver_fill, kinds
from support import KERNEL_SOURCE, PATIENCE, RELEASE_DELAY, in_thread

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("on_gpu")


@pytest.fixture
def append(on_gpu):
    return xr.Kernel(KERNEL_SOURCE, "append")


def number():
    made = xr.zeros(1, "int32")
    xr.current_device().synchronize()
    return made


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("lent_before", [False, True])
def test_cuda_work_on_the_handle_is_recorded_and_not_run(append, non_blocking, lent_before):
    stream, x = xr.Stream(non_blocking=non_blocking), number()
    handle = stream.handle if lent_before else None
    with xr.GraphCapture(stream) as graph:
        stream.launch(append, 1, 1, x, 9)
        driver_fill(handle or stream.handle, x, 1)
        stream.launch(append, 1, 1, x, 2)
    assert kinds(graph) == ["kernel", "foreign", "kernel"]
    stream.synchronize()
    assert x.item() == 0
    graph.replay()
    assert x.item() == 12


def test_cuda_a_lent_stream_with_no_such_work_gives_a_plain_graph(append):
    stream, x, y = xr.Stream(non_blocking=True), number(), number()
    assert stream.handle
    with xr.GraphCapture(stream) as graph:
        stream.launch(append, 1, 1, x, 7)
    graph.replace({x: y})
    graph.replay()
    assert (kinds(graph), x.item(), y.item()) == (["kernel"], 0, 7)


def test_cuda_many_pieces_keep_their_places(append):
    stream, slots = xr.Stream(non_blocking=True), xr.zeros((37, 1), "int32")
    with xr.GraphCapture(stream) as graph:
        for value, slot in enumerate(slots):
            driver_fill(stream.handle, slot, 99)
            driver_fill(stream.handle, slot, value)
            stream.launch(append, 1, 1, slot, 3)
    xr.current_device().synchronize()
    graph.replay()
    assert kinds(graph) == ["foreign", "kernel"] * 37
    assert slots.numpy().ravel().tolist() == [10 * value + 3 for value in range(37)]


def test_cuda_replace_is_refused_and_parallel_keeps_the_order(append):
    stream, a, b, c = xr.Stream(non_blocking=True), number(), number(), number()
    with xr.GraphCapture(stream, parallel=True) as graph:
        stream.launch(append, 1, 1, a, 1)
        stream.launch(append, 1, 1, b, 1)
        driver_fill(stream.handle, c, 5)
        stream.launch(append, 1, 1, a, 2)
        stream.launch(append, 1, 1, b, 2)
    assert sorted(graph.edges) == [(0, 2), (1, 2), (2, 3), (2, 4)]
    with pytest.raises(xr.CaptureError, match="another library's work"):
        graph.replace({a: number()})
    graph.replay()
    assert (a.item(), b.item(), c.item()) == (12, 12, 5)
    assert "foreign" in graph.to_dot()


def test_cuda_a_forked_stream_is_recorded_too(append):
    stream, side, x = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True), number()
    handle = side.handle
    with xr.GraphCapture(stream) as graph:
        side.wait_stream(stream)
        driver_fill(handle, x, 4)
        stream.wait_stream(side)
        stream.launch(append, 1, 1, x, 2)
    side.synchronize()
    assert x.item() == 0
    graph.replay()
    assert x.item() == 42


def test_cuda_conditionals_params_and_nesting(append):
    stream, x, flag, digit = xr.Stream(non_blocking=True), number(), number(), xr.Param(1)
    with xr.GraphCapture(stream) as inner:
        with inner.if_(flag):
            driver_fill(stream.handle, x, 7)
        stream.launch(append, 1, 1, x, digit)
    with xr.GraphCapture(stream) as outer:
        inner.replay()
    inner.close()
    outer.replay()
    assert x.item() == 1
    stream.fill(flag, 1)
    digit.value = 2
    outer.replay()
    assert x.item() == 72


def test_cuda_a_buffer_whose_address_was_read_stays_with_the_graph():
    stream = xr.Stream(non_blocking=True)
    with xr.GraphCapture(stream) as graph:
        scratch = xr.empty(1024, "int32")
        driver_fill(stream.handle, scratch, 1)
        scratch.free()
    later = [xr.zeros(1024, "int32", stream=stream) for _ in range(8)]
    graph.replay()
    stream.synchronize()
    assert not any(each.numpy().any() for each in later)


def test_cuda_earlier_work_of_the_stream_can_still_be_waited_for(append):
    stream, x, y = xr.Stream(non_blocking=True), number(), number()
    handle = stream.handle
    stream.launch(append, 1, 1, x, 6)
    with xr.GraphCapture(stream) as graph:
        driver_fill(handle, y, 1)
        assert in_thread(lambda: x.item(timeout=PATIENCE)) == 6
        in_thread(stream.device.synchronize)
    graph.replay()
    assert y.item() == 1


def test_cuda_a_spoiled_capture_says_so_and_leaves_the_stream_usable(append):
    stream, x = xr.Stream(non_blocking=True), number()
    graph = xr.GraphCapture(stream)
    with pytest.raises(xr.CaptureError, match="a graph cannot repeat"), graph:
        driver_fill(stream.handle, x, 1)
        assert ctypes.CDLL("libcuda.so.1").cuStreamSynchronize(ctypes.c_void_p(stream.handle))
    assert graph.state is xr.GraphState.UNINITIALIZED
    stream.launch(append, 1, 1, x, 3)
    assert x.item() == 3
    with graph:
        driver_fill(stream.handle, x, 8)
    graph.replay()
    assert x.item() == 8


def test_cuda_an_abandoned_capture_gives_the_handle_back():
    stream, x = xr.Stream(), number()
    with pytest.raises(KeyError), xr.GraphCapture(stream):
        driver_fill(stream.handle, x, 1)
        raise KeyError
    driver_fill(stream.handle, x, 2)
    stream.synchronize()
    assert x.item() == 2


UNLOADS = pytest.mark.unsanitized("unloading a module spoils the capture")


@pytest.mark.parametrize(
    "dropped", [pytest.param("kernel", marks=UNLOADS), "stream", "graph", "buffer"]
)
def test_cuda_releasing_an_object_meanwhile_leaves_the_capture_whole(dropped):
    old = {"kernel": xr.Kernel(KERNEL_SOURCE, "append"), "stream": xr.Stream(), "buffer": number()}
    with xr.GraphCapture(old["stream"]) as old["graph"]:
        old["stream"].launch(old["kernel"], 1, 1, old["buffer"], 1)
    old["graph"].replay()
    if dropped != "graph":
        del old["graph"]  # it keeps the others
    stream, x = xr.Stream(), number()
    time.sleep(RELEASE_DELAY)
    with xr.GraphCapture(stream) as graph:
        driver_fill(stream.handle, x, 1)
        del old[dropped]
        time.sleep(RELEASE_DELAY)
        driver_fill(stream.handle, x, 2)
    graph.replay()
    assert x.item() == 2


def test_cuda_a_graphed_function_may_hand_out_its_stream_and_arguments(append):
    @xr.graphed
    def restart(x):
        driver_fill(xr.current_stream().handle, x, 4)
        xr.current_stream().launch(append, 1, 1, x, 2)

    with xr.Stream():
        for _ in range(3):
            restart(x := number())
            assert x.item() == 42
    assert (restart.capture_count, restart.replay_count) == (1, 2)


def test_cuda_a_later_stream_does_not_capture_the_work_of_its_handles_earlier_holder():
    earlier, x, y = xr.Stream(non_blocking=True), number(), number()
    handle = earlier.handle
    earlier.close()
    streams = [xr.Stream(non_blocking=True) for _ in range(400)]
    with xr.GraphCapture(streams[0]) as graph:
        for each in streams[1:]:
            each.wait_stream(streams[0])
        driver_fill(handle, x, 1)
        streams[0].fill(y, 2)
        for each in streams[1:]:
            streams[0].wait_stream(each)
    xr.current_device().synchronize()
    assert (x.item(), y.item(), kinds(graph)) == (1, 0, ["fill"])
    assert handle in [each.handle for each in streams]
