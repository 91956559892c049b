"""Calls the driver, real or not, and our allocator's hooks, as another library would."""

import contextlib
import ctypes
from collections.abc import Iterator

import xpuruntime as xr
from xpuruntime import _core

RDMA_CAPABLE = 15


class Driver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)

    def call(self, name: str, *arguments: object) -> None:
        words = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
        status = getattr(self.library, name)(*words)
        assert status == 0, f"{name} returned {status}"

    def ask(self, name: str, *arguments: object) -> int:
        """Calls a function whose first parameter takes its result."""
        result = ctypes.c_uint64()
        self.call(name, ctypes.byref(result), *arguments)
        return result.value

    def opened(self) -> list[int]:
        """The GPUs that have their primary context."""
        active, flags, found = ctypes.c_int(), ctypes.c_uint(), []
        for index in range(self.ask("cuDeviceGetCount")):
            self.call("cuDevicePrimaryCtxGetState", index, *map(ctypes.byref, (flags, active)))
            found += [index] * active.value
        return found

    @contextlib.contextmanager
    def on(self, index: int) -> Iterator[int]:
        context = self.ask("cuDevicePrimaryCtxRetain", index)
        self.call("cuCtxPushCurrent_v2", context)
        try:
            yield context
        finally:
            self.ask("cuCtxPopCurrent_v2")

    def attribute(self, address: int, which: int) -> int:
        result = ctypes.c_uint64()
        results = ctypes.c_void_p(ctypes.addressof(result))
        lists = ctypes.byref(ctypes.c_int(which)), ctypes.byref(results)
        self.call("cuPointerGetAttributes", 1, *lists, address)
        return result.value

    def bytes_through_host(self) -> int:
        return int(self.library.double_bytes_through_host())

    @contextlib.contextmanager
    def stalled(self, stream: int) -> Iterator[None]:
        """Keeps a stream of the current context busy in the block, unknown to the runtime."""
        word = self.ask("cuMemHostAlloc", 4, 3)
        value = ctypes.c_uint32.from_address(word)
        value.value = 0
        self.call("cuStreamWaitValue32_v2", stream, word, 1, 0)
        try:
            yield
        finally:
            value.value = 1


class TorchHooks:
    """What PyTorch calls once `use_allocator` has installed it."""

    def __init__(self) -> None:
        xr.devices()
        hooks, word = ctypes.CDLL(_core.__file__), ctypes.c_uint64
        self.allocate, self.free = hooks.xpuruntime_torch_allocate, hooks.xpuruntime_torch_free
        self.library, self.record_stream = hooks, hooks.xpuruntime_torch_record_stream
        self.allocate.argtypes, self.allocate.restype = [word] * 3, word  # size, device, stream
        self.free.argtypes = [word] * 4  # address, size, device, stream
        self.record_stream.argtypes = [word] * 2  # address, stream
