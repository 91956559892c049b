"""A program that frees memory under the work of a stream which our allocator was never told of.

That work waits on a word of pinned memory. A gate of ours would make the allocator more careful.
"""

import contextlib
import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy
import numba.cuda
import torch
from allocator_support import MiB, run_cases

import xpuruntime as xr

SIZE = 4 * MiB
PER_THREAD = 2


@contextlib.contextmanager
def stalled(handle, on=None):
    """Keeps a stream busy in the block. `on` is the executor whose thread the handle means."""
    word, driver = xr.zeros(1, "uint32", kind="pinned"), ctypes.CDLL("libcuda.so.1")
    view = word.host_view()

    def stall():
        cupy.cuda.runtime.free(0)  # makes the context current
        arguments = ctypes.c_void_p(handle), ctypes.c_uint64(word.ptr), 1, 0
        assert driver.cuStreamWaitValue32_v2(*arguments) == 0

    on.submit(stall).result() if on else stall()
    try:
        yield
    finally:
        view[0] = 1
        xr.Device().synchronize()


def from_numba(stream=0):
    return numba.cuda.device_array(SIZE, "uint8", stream=stream)


def from_cupy(stream=None):
    with stream or contextlib.nullcontext():
        return cupy.empty(SIZE, "uint8")


def from_torch(stream=None):
    with torch.cuda.stream(stream):
        return torch.empty(SIZE, dtype=torch.uint8, device="cuda")


def place(array):
    return array.ptr if isinstance(array, xr.Buffer) else array.__cuda_array_interface__["data"][0]


def fill_cache(manager):
    """Leaves idle memory, since the driver may wait for the device to map more."""
    manager.empty_cache()
    [xr.empty(SIZE, "uint8") for _ in range(32)]


def numba_waits_for_every_stream(manager, gate):
    own, external = numba.cuda.stream(), cupy.cuda.Stream(non_blocking=True)
    for handle in (own.__cuda_stream__()[1], external.ptr):
        fill_cache(manager)
        array = from_numba(own)
        freed = place(array)
        with stalled(handle):
            del array
            later = [from_numba(numba.cuda.default_stream()), from_cupy(), from_torch()]
            later += [xr.empty(SIZE, "uint8")]
            assert freed not in map(place, later)
        del later


def numba_reuses_its_memory(manager, gate):
    manager.empty_cache()
    for _ in range(500):
        from_numba()
    assert manager.stats().reserved <= 16 * SIZE, manager.stats()


def each_thread_has_its_own_default_stream(manager, gate):
    streams = [cupy.cuda.Stream.ptds]
    if cupy.cuda.get_current_stream().ptr == PER_THREAD:
        streams += [None, cupy.cuda.Stream.null]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:

        def take(thread, stream):
            return thread.submit(lambda: from_cupy(stream).data.ptr).result()

        for stream in streams:
            take(second, stream)
            fill_cache(manager)
            with stalled(PER_THREAD, on=first):
                freed = take(first, stream)
                assert take(first, stream) == freed != take(second, stream)


def a_block_changes_streams_only_after_the_whole_device(manager, gate):
    user = cupy.cuda.Stream(non_blocking=True)
    libraries = (
        (from_torch, torch.cuda.Stream(), torch.cuda.Stream()),
        (from_cupy, cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)),
    )
    for make, home, other in libraries:
        fill_cache(manager)
        array = make(home)
        freed = place(array)
        with stalled(user.ptr):
            del array
            manager.snapshot()  # which learns that `home` is idle
            later = [make(other) for _ in range(8)]
            assert freed not in map(place, later)
            assert place(make(home)) == freed
        del later
        reserved = manager.stats().reserved
        manager.limit = reserved
        assert freed in [place(each) for each in [make(other) for _ in range(reserved // SIZE)]]
        manager.limit = None


def a_cupy_graph_keeps_its_temporaries_from_other_streams(manager, gate):
    stream, x = cupy.cuda.Stream(non_blocking=True), cupy.ones(MiB, "float32")
    (x + 1) * 2
    xr.Device().synchronize()
    with stream:
        stream.begin_capture()
        y = (x + 1) * 2
        graph = stream.end_capture()
    later = [cupy.zeros(MiB, "float32") for _ in range(64)]
    xr.Device().synchronize()
    graph.launch(stream)
    stream.synchronize()
    assert (y == 4).all() and not any(each.any() for each in later)
    del x, y, graph, later
    manager.empty_cache()
    assert manager.stats().reserved == 0, manager.stats()


CASES = (
    numba_waits_for_every_stream,
    numba_reuses_its_memory,
    each_thread_has_its_own_default_stream,
    a_block_changes_streams_only_after_the_whole_device,
    a_cupy_graph_keeps_its_temporaries_from_other_streams,
)

if __name__ == "__main__":
    for name in ("torch", "cupy", "numba"):
        xr.interop.use_allocator(name)
    sys.exit(run_cases(CASES))
