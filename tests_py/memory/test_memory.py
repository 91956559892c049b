"""The memory manager: caching, limits, giving memory back, and what it shows."""

import gc
import itertools
import time

import numpy as np
import pytest
from support import PATIENCE, opening_soon, start_thread

import xpuruntime as xr

MIB = 1 << 20
KINDS = ("device", "pinned", "managed")
each_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def memory(device):
    """The device's manager, with an empty cache and no limit before and after the test."""
    manager = device.memory
    gc.collect()
    manager.empty_cache(timeout=PATIENCE)
    yield manager
    manager.limit = None


def allow(memory, nbytes):
    """Sets the limit to `nbytes` more than earlier tests have left reserved."""
    memory.limit = memory.stats().reserved + memory.stats("managed").reserved + nbytes


def total_cached(memory):
    return sum(memory.stats(kind).cached for kind in KINDS)


def block_at(memory, address):
    blocks = (block for segment in memory.snapshot() for block in segment.blocks)
    (found,) = (b for b in blocks if b.address <= address < b.address + b.size)
    return found


def test_a_device_has_one_manager(device, other_device):
    assert xr.MemoryManager() is xr.MemoryManager(device) is device.memory
    assert device.memory.device is device
    assert other_device.memory is not device.memory


@each_kind
def test_stats_follow_a_buffer(memory, kind):
    memory.reset_peak()
    before = memory.stats(kind)
    buffer = memory.allocate(3 * MIB + 1, kind=kind)
    during = memory.stats(kind)
    memory.free(buffer)
    after = memory.stats(kind)

    assert during.allocated == before.allocated + 3 * MIB + 512
    assert during.allocation_count == before.allocation_count + 1
    assert during.deallocation_count == before.deallocation_count
    assert after.allocated == before.allocated
    assert after.deallocation_count == before.deallocation_count + 1
    assert after.reserved == after.peak_reserved == during.reserved
    assert after.peak_allocated == during.allocated
    for stats in (before, during, after):
        assert stats.allocated + stats.cached == stats.reserved
    memory.reset_peak()
    assert memory.stats(kind).peak_allocated == before.allocated


def test_sizes_are_those_of_device_memory(memory):
    kept = [memory.allocate(MIB, kind=kind) for kind in KINDS]
    assert memory.allocated_size == memory.stats().allocated >= kept[0].nbytes
    assert memory.cache_size == memory.stats().cached


@each_kind
def test_blocks_are_aligned_and_apart(memory, kind):
    buffers = [memory.allocate(n, kind=kind) for n in (1, 511, 512, 513, 70_001, MIB + 1) * 3]
    assert all(buffer.ptr % 512 == 0 for buffer in buffers)
    buffers.sort(key=lambda buffer: buffer.ptr)
    for low, high in itertools.pairwise(buffers):
        assert low.ptr + low.nbytes <= high.ptr


@each_kind
def test_blocks_split_and_merge(memory, kind):
    memory.allocate(16 * MIB, kind=kind).free()
    reserved = memory.stats(kind).reserved
    parts = [memory.allocate(4 * MIB, kind=kind) for _ in range(4)]
    for index in (1, 3, 0, 2):
        parts[index].free()
    memory.allocate(16 * MIB, kind=kind)
    assert memory.stats(kind).reserved == reserved


@each_kind
def test_zeroing_clears_a_used_block(memory, stream, kind):
    stream.fill(memory.allocate(MIB, kind=kind, stream=stream), 255)
    stream.synchronize()
    assert not memory.allocate(MIB, kind=kind, stream=stream, zero=True).numpy().any()


def test_one_buffer_may_span_several_growths(memory, stream, kernels):
    for nbytes in (3 * MIB, 20 * MIB, 70 * MIB):
        numbers = xr.zeros(nbytes // 4, "int32", stream=stream)
        stream.launch(kernels.increment, numbers.size // 256, 256, numbers, numbers.size)
        assert (numbers.numpy() == 1).all()
        numbers.free()


@each_kind
def test_growth_does_not_wait_for_a_gate(memory, stream, gate, kind):
    reserved = memory.stats(kind).reserved
    gate(stream)
    start_thread(lambda: memory.allocate(40 * MIB, kind=kind, stream=stream)).result(timeout=10)
    assert memory.stats(kind).reserved > reserved


def test_cache_is_not_stranded_on_short_lived_streams(memory):
    memory.reset_peak()
    before = memory.stats().reserved
    for turn in range(100):
        stream = xr.Stream()
        buffer = memory.allocate(64 * MIB, stream=stream)
        stream.fill(buffer[:MIB], turn)
        stream.synchronize()
        del stream, buffer
    assert memory.stats().peak_reserved - before <= 66 * MIB


def test_a_block_freed_before_its_work_ended_moves_to_another_stream(memory, stream, gate):
    stall = gate(stream)
    stream.fill(memory.allocate(64 * MIB, stream=stream), 1)
    reserved = memory.stats().reserved
    stall.open()
    stream.synchronize()
    memory.allocate(64 * MIB, stream=xr.Stream(non_blocking=True))
    assert memory.stats().reserved == reserved


def test_the_limit_is_settable(memory):
    assert memory.limit is None
    memory.limit = 1 << 40
    for bad, error in ((-1, ValueError), ("1 GiB", TypeError), (1.5, TypeError)):
        with pytest.raises(error):
            memory.limit = bad
    assert memory.limit == 1 << 40
    memory.limit = None
    assert memory.limit is None


@pytest.mark.parametrize("cached_kind", ["device", "managed"])
def test_the_cache_gives_way_to_a_larger_request(memory, cached_kind):
    allow(memory, 100 * MIB)
    memory.allocate(60 * MIB, kind=cached_kind).free()
    assert memory.allocate(80 * MIB).nbytes == 80 * MIB
    assert memory.stats().reserved + memory.stats("managed").reserved <= memory.limit


@pytest.mark.parametrize("nbytes", [1000, MIB, 33 * MIB + 1])
def test_a_request_as_large_as_the_limit_fits(memory, stream, nbytes):
    allow(memory, nbytes)
    buffer = memory.allocate(nbytes, stream=stream)
    stream.fill(buffer, 7)
    assert buffer[-1].item() == 7
    assert memory.stats().reserved <= memory.limit


def test_running_out_waits_for_another_streams_work(memory, stream):
    allow(memory, 100 * MIB)
    for turn in range(6):
        user = stream if turn % 2 else xr.Stream(non_blocking=True)
        user.fill(memory.allocate(80 * MIB, stream=user), turn)
    assert memory.stats().reserved <= memory.limit


def test_running_out_collects_garbage(memory):
    allow(memory, 100 * MIB)
    gc.disable()
    try:
        cycle = [memory.allocate(80 * MIB)]
        cycle.append(cycle)
        del cycle
        assert memory.allocate(80 * MIB).nbytes == 80 * MIB
    finally:
        gc.enable()


def test_running_out_gives_the_sizes_and_everything_works_afterwards(run_script):
    run_script("""
        memory = xr.MemoryManager()
        memory.limit = 100 << 20
        kept = memory.allocate(60 << 20)
        xr.current_stream().fill(kept, 5)
        memory.allocate(10 << 20).free()
        try:
            memory.allocate(50 << 20)
        except xr.OutOfMemoryError as error:
            assert isinstance(error, MemoryError)
            for size in ("requested 50.0 MiB", "used 60.0 MiB", "cached 0 B", "limit 100.0 MiB"):
                assert size in str(error), error
        else:
            raise AssertionError("the limit was passed")
        assert memory.allocated_size == 60 << 20
        assert not memory.allocate(40 << 20, zero=True).numpy().any()
        assert (kept.numpy() == 5).all()
    """)


def test_running_out_behind_a_gate_raises_instead_of_hanging(memory, stream, gate):
    allow(memory, 100 * MIB)
    other = xr.Stream(non_blocking=True)
    stall = gate(stream)
    stream.fill(memory.allocate(80 * MIB, stream=stream), 1)
    with pytest.raises(xr.OutOfMemoryError, match="gate"):
        memory.allocate(80 * MIB, stream=other, timeout=PATIENCE)
    stall.open()
    assert memory.allocate(80 * MIB, stream=other, timeout=PATIENCE).nbytes == 80 * MIB


def test_a_lowered_limit_spares_live_buffers_and_pinned_memory(memory):
    kept = xr.to_device(np.arange(1000))
    memory.allocate(8 * MIB).free()
    memory.limit = 0
    with pytest.raises(xr.OutOfMemoryError):
        memory.allocate(8 * MIB)
    assert memory.allocate(8 * MIB, kind="pinned").kind == "pinned"
    np.testing.assert_array_equal(kept.numpy(), np.arange(1000))


@each_kind
def test_impossible_sizes_are_refused_and_change_nothing(memory, kind):
    before = memory.stats(kind)
    for nbytes in (-1, -(1 << 70)):
        with pytest.raises(ValueError):
            memory.allocate(nbytes, kind=kind)
    for nbytes in (1 << 50, (1 << 63) - 1, 1 << 63, 1 << 70):
        with pytest.raises(xr.OutOfMemoryError):
            memory.allocate(nbytes, kind=kind)
    with pytest.raises(xr.OutOfMemoryError):
        xr.empty((1 << 32, 1 << 32), kind=kind)
    assert memory.allocate(0, kind=kind).nbytes == 0
    assert memory.stats(kind) == before


def test_more_than_the_device_has_is_refused(memory, device):
    before = memory.stats()
    with pytest.raises(xr.OutOfMemoryError, match="to spare"):
        memory.allocate(2 * device.total_memory)
    assert memory.stats() == before


@pytest.mark.parametrize("kind", ["pinned", "managed"])
def test_host_visible_memory_is_not_oversubscribed(kind):
    # The guard is the same code on every device. Were it broken, this could hang a GPU.
    host = xr.Device("cpu")
    with host, pytest.raises(xr.OutOfMemoryError, match="to spare"):
        host.memory.allocate(host.total_memory + MIB, kind=kind)


@each_kind
def test_freeing_twice_frees_once(memory, kind):
    buffer = memory.allocate(MIB, kind=kind)
    buffer.free()
    successor = memory.allocate(MIB, kind=kind)
    stats = memory.stats(kind)
    buffer.free()
    memory.free(buffer)
    del buffer
    assert memory.stats(kind) == stats
    assert block_at(memory, successor.ptr).state == "allocated"


@each_kind
def test_use_after_free_raises(memory, stream, kernels, kind):
    buffer, other = xr.zeros(8, "int32", kind=kind), xr.zeros(8, "int32")
    view = buffer[:]
    buffer.free()
    for use in (
        lambda b: b.numpy(),
        lambda b: b.ptr,
        lambda b: b[0],
        lambda b: stream.fill(b, 0),
        lambda b: stream.copy(other, b),
        lambda b: stream.copy(b, other),
        lambda b: stream.launch(kernels.store, 1, 1, b, 1),
    ):
        for freed in (buffer, view):
            with pytest.raises(xr.ClosedError):
                use(freed)


@each_kind
def test_empty_cache_returns_all_but_live_buffers(memory, stream, kind):
    kept = xr.zeros(MIB, "uint8", kind=kind, stream=stream)
    before = memory.stats(kind).reserved
    stream.fill(memory.allocate(40 * MIB, kind=kind, stream=stream), 9)
    memory.empty_cache()
    assert memory.stats(kind).reserved == before
    assert not kept.numpy().any()


@each_kind
def test_empty_cache_behind_a_gate_takes_effect_later(memory, stream, gate, kind):
    before = memory.stats(kind).reserved
    idle, busy = (memory.allocate(40 * MIB, kind=kind, stream=stream) for _ in range(2))
    stall = gate(stream)
    stream.fill(busy, 1)
    idle.free()
    busy.free()
    reserved = memory.stats(kind).reserved
    memory.empty_cache(timeout=PATIENCE)
    assert memory.stats(kind).reserved == reserved

    stall.open()
    deadline = time.monotonic() + PATIENCE
    while memory.stats(kind).reserved > before:
        assert time.monotonic() < deadline, "the memory never went back"
        time.sleep(0.001)


def test_trim_cache_leaves_at_most_what_it_is_told(memory):
    floor = total_cached(memory)
    buffers = [memory.allocate(8 * MIB, kind=kind) for kind in KINDS * 3]
    buffers.clear()
    full = total_cached(memory)
    memory.trim_cache(full)
    assert total_cached(memory) == full
    memory.trim_cache(floor + 30 * MIB)
    assert 20 * MIB <= total_cached(memory) - floor <= 30 * MIB
    with pytest.raises(ValueError):
        memory.trim_cache(-1)
    memory.trim_cache(0)
    assert total_cached(memory) == floor


def test_snapshot_accounts_for_every_byte(memory, stream, gate):
    kept = [memory.allocate(1000, kind=kind) for kind in KINDS]
    busy = memory.allocate(MIB, stream=stream)
    address = busy.ptr
    stall = gate(stream)
    stream.fill(busy, 1)
    busy.free()

    for buffer in kept:
        assert block_at(memory, buffer.ptr) == (buffer.ptr, 1024, 1000, "allocated")
    assert block_at(memory, address).state == "pending"
    segments = memory.snapshot()
    for segment in segments:
        ends = np.cumsum([segment.address, *(block.size for block in segment.blocks)]).tolist()
        assert ends == [*(b.address for b in segment.blocks), segment.address + segment.size]
    for kind in KINDS:
        blocks = [block for s in segments if s.kind == kind for block in s.blocks]
        assert sum(b.size for b in blocks) == memory.stats(kind).reserved
        assert sum(b.size for b in blocks if b.state == "allocated") == memory.stats(kind).allocated

    stall.open()
    stream.synchronize()
    assert block_at(memory, address).state == "free"


def test_repr_reads_well(run_script, device):
    shown = run_script("""
        memory = xr.MemoryManager()
        memory.limit = 1 << 30
        kept = memory.allocate(6 << 20), memory.allocate(4 << 20, kind="pinned")
        print(repr(memory))
    """).stdout
    for phrase in ("MemoryManager", str(device), "6 MiB allocated", "pinned", "limit 1 GiB"):
        assert phrase in shown


def test_pinned_memory_is_close_to_its_size_and_goes_back(memory):
    before = memory.stats("pinned").reserved
    buffer = memory.allocate(65 * MIB, kind="pinned")
    assert 65 * MIB <= memory.stats("pinned").reserved - before <= 67 * MIB
    buffer.free()
    memory.empty_cache()
    assert memory.stats("pinned").reserved == before


def test_managed_memory_migrates_in_stream_order(stream, kernels, gate):
    numbers = xr.empty(4096, "int32", kind="managed")
    numbers.host_view()[:] = np.arange(4096)
    stall = gate(stream)
    stream.launch(kernels.increment, 16, 256, numbers, 4096)
    with opening_soon(stall):
        stream.prefetch(numbers)
        stream.launch(kernels.increment, 16, 256, numbers, 4096)
        stream.prefetch(numbers[1024:], to="host")
        np.testing.assert_array_equal(numbers.host_view(), np.arange(4096) + 2)


def test_prefetch_checks_its_arguments(stream):
    managed = xr.empty(16, kind="managed")
    for kind in ("device", "pinned"):
        with pytest.raises(ValueError, match="managed"):
            stream.prefetch(xr.empty(16, kind=kind))
    with pytest.raises(ValueError, match="host"):
        stream.prefetch(managed, to="disk")
    with pytest.raises(TypeError):
        stream.prefetch(np.zeros(16))
    stream.prefetch(managed[:0])
    managed.free()
    with pytest.raises(xr.ClosedError):
        stream.prefetch(managed)
