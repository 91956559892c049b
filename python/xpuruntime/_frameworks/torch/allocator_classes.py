"""PyTorch's C++ allocator classes, reached by their exported symbols.

Its pluggable allocator leaves methods unimplemented that cuDNN and torch.compile call, and a wheel
cannot be compiled against every PyTorch. So one object gets its own copy of its table of virtual
methods, as a subclass would have. Each method's place is looked up, since it varies by release.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator

from xpuruntime import _core, _native
from xpuruntime.errors import XpuRuntimeError

_STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE"
_PLUGGABLE = "5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator"

# What the hooks call, in the order that the C module expects. The last gives a plain RuntimeError.
_SYMBOLS = (
    "_Znwm",
    f"_ZN{_PLUGGABLE}6mallocEmaP11CUstream_st",
    f"_ZNK{_PLUGGABLE}11raw_deleterEv",
    "_ZN3c106detail14torchCheckFailEPKcS2_jS2_",
)
# These follow, and give torch.OutOfMemoryError, on which cuDNN tries a smaller workspace.
_OUT_OF_MEMORY_SYMBOLS = (
    "__cxa_allocate_exception",
    "__cxa_throw",
    f"_Z{_STRING}C1EPKcRKS3_",
    f"_Z{_STRING}D1Ev",
    f"_ZN3c105ErrorC1ENS_14SourceLocationE{_STRING}E",
    "_ZTIN3c1016OutOfMemoryErrorE",
    "_ZTVN3c1016OutOfMemoryErrorE",
)

# The method that each hook replaces.
_METHODS = {
    "not_initialized": "11initializedEv",
    "largest_block": "9cacheInfoEaPm",
    "restore_pool": "22setCheckpointPoolStateEaSt10shared_ptr"
    "IN3c104cuda20CUDACachingAllocator14AllocatorStateEE",
}
# Replaced only where there are several GPUs.
_COPY_METHOD = "11memcpyAsyncEPviPKvimP11CUstream_stb"

_Table = ctypes.c_void_p * 96  # generous: 2.16 has about 60 methods
_HEADER_BYTES = 16  # an object points past the offset and the type that start its table
_DEVICE_TYPE_CUDA = 1


def _address(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.cast(library[symbol], ctypes.c_void_p).value or 0


class Classes:
    """Finds all that it needs as it is made, so an unknown PyTorch is left as it was."""

    def __init__(self, several_gpus: bool = False) -> None:
        try:
            torch = ctypes.CDLL("libtorch_python.so", os.RTLD_NOLOAD)  # and all that it links
            addresses = [_address(torch, symbol) for symbol in _SYMBOLS]
            table = list(_Table.from_address(_address(torch, f"_ZTVN{_PLUGGABLE}E")))
            self._places = {
                hook: table.index(_address(torch, f"_ZN{_PLUGGABLE}{method}"))
                for hook, method in _METHODS.items()
            }
            self._current = ctypes.c_void_p.in_dll(
                torch, "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
            )
            self._register = torch["_ZN3c1012SetAllocatorENS_10DeviceTypeEPNS_9AllocatorEh"]
        except (OSError, AttributeError, ValueError) as error:
            raise XpuRuntimeError(
                f"use_allocator: this PyTorch's allocator cannot be replaced ({error}); "
                "use an official build, or leave it its own allocator"
            ) from None
        with contextlib.suppress(AttributeError):
            addresses += [_address(torch, symbol) for symbol in _OUT_OF_MEMORY_SYMBOLS]
        _native.load()
        _core.prepare_torch_hooks(addresses)
        self.hooks = ctypes.CDLL(_core.__file__)
        if several_gpus:
            with contextlib.suppress(AttributeError, ValueError):
                plain = _address(torch, f"_ZN{_PLUGGABLE}{_COPY_METHOD}")
                calls = plain, _address(torch, "cudaMemcpyPeerAsync")
                self.hooks.xpuruntime_torch_copy_with(*map(ctypes.c_void_p, calls))
                self._places["copy"] = table.index(plain)

    def hook(self, name: str) -> int:
        return _address(self.hooks, f"xpuruntime_torch_{name}")

    def _override(self, *hooks: str) -> Callable[[], None]:
        """Gives the current allocator those methods, and returns what undoes it."""
        pointer = ctypes.c_size_t.from_address(self._current.value or 0)
        original = pointer.value
        table = _Table.from_buffer_copy(_Table.from_address(original - _HEADER_BYTES))
        for hook in hooks:
            table[self._places[hook]] = self.hook(hook)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))  # tensors may outlive Python
        pointer.value = ctypes.addressof(table) + _HEADER_BYTES
        return lambda: setattr(pointer, "value", original)

    @contextlib.contextmanager
    def changing_allocator(self) -> Iterator[None]:
        """Lets the block replace an allocator that has started, and completes the new one."""
        undo = self._override("not_initialized")
        try:
            yield
        finally:
            undo()
        self._override(*self._places.keys() - {"not_initialized"})
        self._register(_DEVICE_TYPE_CUDA, self._current, 0)  # for torch.accelerator

    @contextlib.contextmanager
    def offering(self, addresses: list[int]) -> Iterator[None]:
        """Has a restored checkpoint in the block make PyTorch the owner of those blocks."""
        array = (ctypes.c_void_p * len(addresses))(*addresses)
        try:
            self.hooks.xpuruntime_torch_offer(array, ctypes.c_size_t(len(array)))
            yield
        finally:
            self.hooks.xpuruntime_torch_offer(None, ctypes.c_size_t(0))
