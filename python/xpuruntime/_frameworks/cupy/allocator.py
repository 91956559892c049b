"""CuPy's allocator."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections.abc import Callable
from typing import Any

from xpuruntime import _core
from xpuruntime.errors import OutOfMemoryError
from xpuruntime.memory import MemoryManager


@functools.cache
def _allocator(cuda: Any) -> Callable[[int], Any]:
    current_stream, current_device = cuda.get_current_stream, cuda.runtime.getDevice
    pointer, unowned = cuda.MemoryPointer, cuda.UnownedMemory
    # What the null stream means: the legacy one or, by CuPy's setting, each thread's own.
    default = importlib.import_module("cupy_backends.cuda.stream").get_default_stream_ptr()

    def allocate(size: int) -> Any:
        if size == 0:
            return pointer(cuda.Memory(0), 0)
        index, stream = current_device(), current_stream()
        try:
            address, owner = _core.allocate_external(index, size, stream.ptr or default, stream)
        except OutOfMemoryError as error:
            manager = MemoryManager(index)
            used, limit = manager.allocated_size, manager.limit or 0
            raise cuda.memory.OutOfMemoryError(size, used, limit) from error
        return pointer(unowned(address, size, owner, index), 0)

    return allocate


def install(cupy: Any) -> None:
    allocate = _allocator(cupy.cuda)
    if cupy.cuda.get_allocator() is allocate:
        return
    cupy.cuda.set_allocator(allocate)
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    if kept := pool.used_bytes():
        warnings.warn(
            f"use_allocator: too late for {kept} bytes of CuPy's arrays, which stay in its own "
            'pool; call use_allocator("cupy") before making any',
            RuntimeWarning,
            stacklevel=3,
        )
