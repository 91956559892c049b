"""Closing, freeing and dropping; and what queued work keeps alive or host reads wait for."""

import gc
import weakref

import numpy as np
import pytest
from support import KERNEL_SOURCE, PATIENCE, opening_soon, start_thread

import xpuruntime as xr


def assert_all_closed(*calls):
    for number, call in enumerate(calls):
        with pytest.raises(xr.ClosedError):
            call()
            pytest.fail(f"call {number} was accepted")


def scribble(like, stream):
    """Takes and overwrites the blocks that the allocator would hand out next."""
    shape, dtype, kind = like
    blocks = [xr.empty(shape, dtype, kind=kind, stream=stream) for _ in range(8)]
    for block in blocks:
        stream.fill(block, -1)
    return blocks


def test_a_closed_stream(kernels, stream, gate):
    closed, buffer, event = xr.Stream(), xr.zeros(2), xr.Event()
    with xr.GraphCapture(stream) as graph:
        stream.launch(kernels.nop, 1, 1)
    closed.close()
    closed.close()
    assert "closed" in repr(closed)
    assert_all_closed(
        closed.query,
        closed.synchronize,
        closed.record_event,
        closed.__enter__,
        lambda: closed.handle,
        lambda: closed.wait_event(event),
        lambda: closed.wait_stream(stream),
        lambda: closed.wait_gate(gate()),
        lambda: closed.fill(buffer, 1),
        lambda: closed.copy(buffer[:1], buffer[1:]),
        lambda: closed.copy(buffer, np.ones(2, "float32")),
        lambda: closed.launch(kernels.nop, 1, 1),
        lambda: closed.enqueue(int),
        lambda: stream.wait_stream(closed),
        lambda: event.record(closed),
        lambda: graph.replay(closed),
        lambda: xr.empty(1, stream=closed),
        lambda: xr.to_device([1], stream=closed),
        lambda: xr.GraphCapture(closed).begin_capture(),
    )
    assert not buffer.numpy().any()


def test_a_closed_event(stream):
    closed, live = (stream.record_event(xr.Event(enable_timing=True)) for _ in range(2))
    closed.close()
    closed.close()
    assert_all_closed(
        closed.query,
        closed.synchronize,
        closed.record,
        lambda: closed.elapsed_time(live),
        lambda: live.elapsed_time(closed),
        lambda: stream.wait_event(closed),
        lambda: stream.record_event(closed),
    )


def test_a_freed_buffer(kernels, stream):
    freed = xr.zeros(1, "int32", kind="pinned")
    freed.free()
    live = xr.zeros(1, "int32", kind="pinned")
    freed.free()
    assert repr(freed)
    assert_all_closed(
        freed.numpy,
        freed.item,
        freed.host_view,
        lambda: freed.ptr,
        lambda: freed[0],
        lambda: freed.view("uint8"),
        lambda: freed.reshape(-1),
        lambda: stream.fill(freed, 1),
        lambda: stream.copy(freed, live),
        lambda: stream.copy(live, freed),
        lambda: stream.launch(kernels.store, 1, 1, freed, 1),
        lambda: stream.launch(kernels.nop, 1, 1, reads=[freed]),
    )
    assert live.item() == 0


def test_freeing_a_buffer_closes_its_views(device):
    buffer = xr.zeros(4)
    view = buffer[1:].reshape((1, 3))
    buffer.free()
    assert_all_closed(view.numpy)


def test_freeing_a_view_closes_that_view_alone(device):
    buffer = xr.to_device([1, 2, 3])
    view, sibling = buffer[1:], buffer[1:]
    view.free()
    assert_all_closed(view.numpy)
    assert (buffer.numpy().tolist(), sibling.numpy().tolist()) == ([1, 2, 3], [2, 3])


def test_memory_goes_back_with_the_last_view(device):
    gc.collect()
    device.synchronize()
    before = device.memory.allocated_size
    view = xr.to_device(np.arange(1 << 16, dtype="int32"))[-2:]
    scribble((1 << 16, "int32", "device"), xr.current_stream())
    assert view.numpy().tolist() == [65534, 65535]
    assert device.memory.allocated_size >= before + (4 << 16)
    del view
    device.synchronize()
    assert device.memory.allocated_size <= before


@pytest.mark.parametrize("release", [xr.Buffer.free, lambda buffer: None], ids=["free", "drop"])
@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_a_queued_kernel_keeps_its_input(kernels, stream, gate, kind, release):
    reader = xr.Stream(non_blocking=True)
    source, total = xr.empty(256, kind=kind, stream=stream), xr.empty(128, stream=stream)
    stream.fill(source, 2)
    stream.synchronize()
    closed = gate(reader)
    reader.launch(kernels.add, 1, 128, source[:128], source[128:], total, 128)
    release(source)
    del source
    scribble((256, "float32", kind), stream)
    with opening_soon(closed):
        assert (total.numpy() == 4).all()


def test_reads_keeps_memory_behind_a_hidden_address(stream, gate):
    fetch = xr.Kernel(
        "__global__ void fetch(int* out, size_t address) { *out = *(const int*)address; }", "fetch"
    )
    reader = xr.Stream(non_blocking=True)
    hidden, out = xr.to_device([7], "int32", stream=stream), xr.empty(1, "int32", stream=stream)
    stream.synchronize()
    closed = gate(reader)
    reader.launch(fetch, 1, 1, out, hidden.ptr, reads=[hidden])
    del hidden
    scribble((1, "int32", "device"), stream)
    with opening_soon(closed):
        assert out.item() == 7


def test_writes_makes_a_host_read_wait(stream, gate):
    put = xr.Kernel("__global__ void put(size_t address) { *(int*)address = 7; }", "put")
    hidden = xr.zeros(1, "int32", stream=stream)
    closed = gate(stream)
    stream.launch(put, 1, 1, hidden.ptr, writes=(hidden,))
    with opening_soon(closed):
        assert hidden.item() == 7


def test_a_host_read_waits_only_for_writes_to_its_own_bytes(kernels, stream, gate):
    buffer = xr.to_device(np.array([1, 2, 3], "float32"), stream=stream)
    stream.synchronize()
    closed = gate(stream)
    stream.launch(kernels.axpy, 1, 1, 10.0, buffer[:1], buffer[2:], 1)
    assert buffer[:2].numpy(timeout=PATIENCE).tolist() == [1, 2]
    with pytest.raises(TimeoutError):
        buffer[1:].numpy(timeout=0.02)
    closed.open()
    assert buffer.numpy().tolist() == [1, 2, 13]


def test_a_host_read_waits_for_every_stream_that_writes(stream, gate):
    other = xr.Stream(non_blocking=True)
    buffer = xr.zeros(2, "int32")
    buffer.numpy()
    closed = gate(stream)
    stream.fill(buffer[:1], 1)
    other.fill(buffer[1:], 2)
    with opening_soon(closed):
        assert buffer.numpy().tolist() == [1, 2]


def test_a_host_view_outlives_free(stream):
    buffer = xr.zeros(64, "int32", kind="pinned", stream=stream)
    view = buffer.host_view()[8:]
    buffer.free()
    del buffer
    scribble((64, "int32", "pinned"), stream)
    stream.synchronize()
    assert not view.any()


def test_queued_work_keeps_its_kernel_and_graph(stream, gate):
    kernel = xr.Kernel(KERNEL_SOURCE, "append")
    number = xr.zeros(1, "int32", stream=stream)
    with xr.GraphCapture(stream) as graph:
        stream.launch(kernel, 1, 1, number, 2)
    closed = gate(stream)
    stream.launch(kernel, 1, 1, number, 1)
    graph.replay()
    del kernel, graph
    gc.collect()
    closed.open()
    assert number.item() == 12


def test_objects_in_a_cycle_are_collected_inside_a_capture(kernels, stream):
    class Cycle:
        def __init__(self):
            self.itself = self
            self.stream, self.event = xr.Stream(), xr.Event()
            self.kernel = xr.Kernel(KERNEL_SOURCE, "store")
            self.buffer = xr.zeros(1, "int32", kind="pinned")
            with xr.GraphCapture(self.stream) as self.graph:
                self.stream.launch(self.kernel, 1, 1, self.buffer, 1)
            self.graph.replay()

    number, cycle = xr.zeros(1, "int32", stream=stream), Cycle()
    watched = weakref.ref(cycle)
    with xr.GraphCapture(stream) as graph:
        stream.launch(kernels.store, 1, 1, number, 5)
        del cycle
        gc.collect()
    assert watched() is None
    graph.replay()
    assert number.item() == 5


def test_closing_races_safely_with_use(device, kernels):
    def use(stream, event, buffer):
        with pytest.raises(xr.ClosedError):
            while True:
                stream.launch(kernels.increment, 1, 1, buffer, 1)
                stream.record_event(event).synchronize()
                buffer.item()

    for turn in range(30):
        stream, event, buffer = xr.Stream(), xr.Event(), xr.zeros(1, "int32")
        users = [start_thread(use, stream, event, buffer) for _ in range(2)]
        stream.synchronize()
        (stream.close, event.close, buffer.free)[turn % 3]()
        for user in users:
            user.result(PATIENCE)
