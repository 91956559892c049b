"""Reuse of memory is never observable, on any stream and through any view."""

import gc

import numpy as np
import pytest
from support import PATIENCE, opening_soon, start_thread

import xpuruntime as xr

COUNT = 1 << 20
each_kind = pytest.mark.parametrize("kind", ["device", "pinned", "managed"])
host_kinds = pytest.mark.parametrize("kind", ["pinned", "managed"])


@pytest.fixture(autouse=True)
def empty_cache(device):
    """With nothing else cached, the next allocation would get the block that a test frees."""
    gc.collect()
    device.memory.empty_cache(timeout=PATIENCE)


def new_stream():
    return xr.Stream(non_blocking=True)


def filled(value, stream, kind="device", count=COUNT):
    buffer = xr.empty(count, "int32", kind=kind, stream=stream)
    stream.fill(buffer, value)
    return buffer


def scribble(stream, kind="device"):
    """Overwrites whatever memory the stream can get, and waits for that."""
    buffers = [filled(-1, stream, kind, count) for count in (COUNT, COUNT // 2, COUNT // 2, COUNT)]
    stream.synchronize(timeout=PATIENCE)
    return buffers


@each_kind
@pytest.mark.parametrize("explicit", [False, True])
def test_a_block_that_another_stream_still_reads_is_not_reused(stream, gate, kind, explicit):
    reader = new_stream()
    result, source = filled(0, stream), filled(7, stream, kind)
    stream.synchronize()
    stall = gate(reader)
    reader.copy(result, source)
    if explicit:
        source.free()
    del source
    scribble(stream, kind)
    stall.open()
    assert (result.numpy() == 7).all()


@each_kind
def test_a_late_write_does_not_land_in_a_new_buffer(stream, kernels, gate, kind):
    writer, target = new_stream(), filled(0, stream, kind)
    stream.synchronize()
    stall = gate(writer)
    writer.launch(kernels.store, 1, 1, target.reshape(-1, 64)[100].view("int32")[3:], 99)
    del target
    successors = scribble(stream, kind)
    stall.open()
    writer.synchronize()
    assert all((buffer.numpy() == -1).all() for buffer in successors)


def test_a_block_waits_for_the_last_of_many_streams(stream, gate):
    source = xr.to_device(np.arange(COUNT, dtype="int32"), stream=stream)
    rows, readers = source.reshape(4, -1), [new_stream() for _ in range(4)]
    results = [xr.empty_like(row, stream=stream) for row in rows]
    stream.synchronize()
    stalls = [gate(reader) for reader in readers]
    for reader, result, row in zip(readers, results, rows, strict=True):
        reader.copy(result, row)
    source.free()
    for stall, reader in zip(stalls, readers, strict=True):
        scribble(stream)
        stall.open()
        reader.synchronize(timeout=PATIENCE)
        scribble(reader)
    np.testing.assert_array_equal(np.concatenate([r.numpy() for r in results]), np.arange(COUNT))


def test_work_of_a_closed_stream_keeps_its_memory(stream, gate):
    reader, result, source = new_stream(), filled(0, stream), filled(7, stream)
    stream.synchronize()
    stall = gate(reader)
    reader.copy(result, source)
    reader.close()
    del source
    scribble(new_stream())
    stall.open()
    assert (result.numpy() == 7).all()


def test_a_stream_gets_its_own_block_back_without_waiting(device, stream, gate):
    results = xr.empty((20, 4), "int32", stream=stream)
    filled(0, stream).free()
    reserved = device.memory.stats().reserved
    stall = gate(stream)
    for turn in range(20):
        stream.copy(results[turn], filled(turn, stream)[:4])
    assert device.memory.stats().reserved == reserved
    stall.open()
    assert results.numpy().tolist() == [[turn] * 4 for turn in range(20)]


def test_a_block_goes_at_once_to_a_stream_that_follows_its_other_users(device, stream, gate):
    reader, result = new_stream(), filled(0, stream)
    filled(0, stream).free()
    stream.synchronize()
    stall = gate(stream)
    source = filled(7, stream)
    reader.wait_stream(stream)
    reader.copy(result, source)
    del source
    reserved = device.memory.stats().reserved
    successor = filled(8, reader)
    assert device.memory.stats().reserved == reserved
    stall.open()
    assert (result.numpy() == 7).all()
    assert (successor.numpy() == 8).all()


def test_a_block_waits_for_a_use_that_the_last_one_does_not_follow(stream, gate):
    reader, source = new_stream(), filled(7, stream)
    late, early = filled(0, stream), filled(0, stream)
    reader.wait_stream(stream)
    stall = gate(stream)
    stream.copy(late, source)
    reader.copy(early, source)
    del source
    scribble(reader)
    stall.open()
    assert (late.numpy() == 7).all()


@pytest.mark.parametrize("first_use", ["fill", "upload"])
def test_other_streams_wait_for_the_work_that_a_new_block_carries(stream, gate, first_use):
    other, result, old = new_stream(), filled(0, stream), filled(7, stream)
    address = old.ptr
    stall = gate(stream)
    stream.copy(result, old)
    old.free()
    new = xr.empty(COUNT, "int32", stream=stream)
    assert new.ptr == address
    if first_use == "fill":
        other.fill(new, 8)
        assert not other.query()
        stall.open()
    else:
        with opening_soon(stall):
            other.copy(new, np.full(COUNT, 8, "int32"))
    assert (new.numpy() == 8).all()
    assert (result.numpy() == 7).all()


def test_an_unused_buffer_passes_on_the_work_that_it_carries(stream, gate):
    result, old = filled(0, stream), filled(7, stream)
    stall = gate(stream)
    stream.copy(result, old)
    old.free()
    xr.empty(COUNT, "int32", stream=stream).free()
    scribble(new_stream())
    stall.open()
    assert (result.numpy() == 7).all()


@host_kinds
def test_the_host_cannot_overwrite_a_freed_source(stream, gate, kind):
    result, source = filled(0, stream), xr.empty(COUNT, "int32", kind=kind, stream=stream)
    source.host_view()[:] = 1
    stall = gate(stream)
    stream.copy(result, source)
    del source
    xr.empty(COUNT, "int32", kind=kind, stream=stream).host_view(timeout=PATIENCE)[:] = 2
    stall.open()
    assert (result.numpy() == 1).all()


@pytest.mark.parametrize("refill", ["host_view", "copy"])
def test_a_staging_buffer_is_not_refilled_too_early(stream, gate, refill):
    result, staging = filled(0, stream), xr.empty(COUNT, "int32", kind="pinned")
    staging.host_view()[:] = 1
    stall = gate(stream)
    stream.copy(result, staging)
    with pytest.raises(TimeoutError):
        staging.host_view(timeout=0.01)
    with opening_soon(stall):
        if refill == "host_view":
            staging.host_view()[:] = 2
        else:
            stream.copy(staging, np.full(COUNT, 2, "int32"))
    assert (result.numpy() == 1).all()
    assert (staging.numpy() == 2).all()


@pytest.mark.parametrize("read", [xr.Buffer.host_view, xr.Buffer.numpy])
def test_a_download_is_not_read_before_it_lands(stream, gate, read):
    source, landing = filled(5, stream), filled(0, stream, "pinned")
    stall = gate(stream)
    stream.copy(landing, source)
    with opening_soon(stall):
        assert (read(landing[10:]) == 5).all()


@host_kinds
def test_a_host_view_outlives_its_buffer_and_the_cache(device, stream, kind):
    buffer = filled(3, stream, kind)
    view = buffer.host_view()[5:]
    buffer.free()
    scribble(stream, kind)
    device.memory.empty_cache()
    assert (view == 3).all()


def test_threads_allocate_use_and_trim_at_once(device):
    def work(seed):
        generator = np.random.default_rng(seed)
        with device:
            producer, consumer = new_stream(), new_stream()
        for turn in range(40):
            value = seed * 100 + turn
            source = filled(value, producer, count=int(generator.integers(1, COUNT // 4)))
            result = xr.empty_like(source, stream=consumer)
            consumer.wait_stream(producer)
            consumer.copy(result, source)
            del source
            if turn % 10 == seed:
                device.memory.empty_cache()
            assert (result.numpy() == value).all()

    for future in [start_thread(work, seed) for seed in range(4)]:
        future.result(PATIENCE)
