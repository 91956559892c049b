"""Numba's external memory manager."""

from __future__ import annotations

import ctypes
import functools
import importlib
from typing import Any

from xpuruntime import _core
from xpuruntime.device import Device
from xpuruntime.errors import XpuRuntimeError


def _manager_class(cuda: Any) -> type:
    class Manager(cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
        """Device memory from xpuruntime; pinned and managed memory stay Numba's."""

        interface_version = 1

        def initialize(self) -> None:
            """There is nothing to set up."""

        def memalloc(self, size: int) -> Any:
            # Numba names no stream, and its own free waits for the whole device.
            address, owner = _core.allocate_external(self.context.device.id, max(size, 1))
            return cuda.MemoryPointer(
                self.context, ctypes.c_void_p(address), size, finalizer=[owner].clear
            )

        def get_memory_info(self) -> Any:
            device = Device(self.context.device.id)
            free = device.free_memory + device.memory.cache_size
            return cuda.MemoryInfo(free=free, total=device.total_memory)

        def get_ipc_handle(self, memory: Any) -> Any:
            raise XpuRuntimeError(
                "get_ipc_handle: Numba cannot share xpuruntime's memory between processes; "
                "use Buffer.ipc_handle, or leave Numba its own allocator"
            )

    return Manager


@functools.cache
def install(cuda: Any) -> None:
    driver = importlib.import_module("numba.cuda.cudadrv.driver").driver
    if any(device.primary_context is not None for device in driver.devices.values()):
        raise XpuRuntimeError(
            "use_allocator: too late, because Numba has started CUDA with its own allocator; "
            'call use_allocator("numba") before the first use of a GPU in Numba'
        )
    cuda.set_memory_manager(_manager_class(cuda))
