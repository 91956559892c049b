"""Devices, and which one is current."""

from __future__ import annotations

import functools
import operator
from typing import Any, Literal, SupportsIndex, TypeAlias, final

from xpuruntime import _core, _go, _interrupts, _native, _pickling
from xpuruntime._core import current_device, current_stream
from xpuruntime.event import Event
from xpuruntime.memory import MemoryManager
from xpuruntime.stream import Stream

__all__ = ["Device", "DeviceLike", "cuda_available", "current_device", "current_stream", "devices"]

DeviceLike: TypeAlias = "Device | str | SupportsIndex | None"

# Every device opened so far, by each spelling of its name. "" is the default one.
_opened: dict[str, Device] = {}


@final
@_interrupts.atomic_enter
class Device(_core.Device):
    """A GPU, or the CPU device. There is one object for each.

    `with device:` makes it current in this thread or asyncio task, and in tasks started inside.
    A `device` argument takes a Device or any `spec`, and None means the current one.

    The default device is the first GPU, or the CPU device if there is no GPU or no driver.
    `XPURUNTIME_DEVICE` overrides that. A driver that is installed but broken is an error.
    A GPU gets its context at its first use.

    Args:
        spec: `"cuda"`, `"cuda:N"`, a GPU's number, `"cpu"`, or `"cpu:0"` to `"cpu:7"`.

    Raises:
        NoDeviceError: There is no such device, or no driver for it.
    """

    __slots__ = ("_callbacks", "_facts", "_memory")
    _callbacks: set[Any]  # the futures of unfinished ones
    _facts: _go.OpenDeviceReply
    _memory: MemoryManager

    def __new__(cls, spec: DeviceLike = None) -> Device:
        if spec is None or isinstance(spec, Device):
            return _core.resolve_device(spec)
        if spec == "":
            raise ValueError('Device: the name is empty; use "cuda", "cuda:1", "cpu" or None')
        if isinstance(spec, str):
            return cls._named(spec)
        if isinstance(spec, SupportsIndex) and not isinstance(spec, bool):
            return cls._named(f"cuda:{operator.index(spec)}")
        raise TypeError(
            f'Device: expected a name such as "cuda:0" or a CUDA index, not {type(spec).__name__}'
        )

    @classmethod
    def _named(cls, spec: str = "") -> Device:
        _core.check_fork()
        if spec not in _opened:
            reply = _go.open_device(spec)
            device = super().__new__(cls)
            device._facts = reply
            device._kept = Stream._from_id(_go.default_stream(reply["ID"]), device)
            device._adopt(reply["ID"])
            device._callbacks = set()
            device._memory = MemoryManager._of(device)
            _opened[spec] = _opened.setdefault(str(device), device)
        return _opened[spec]

    @property
    def kind(self) -> Literal["cuda", "cpu"]:
        """The backend that runs it: `"cuda"` or `"cpu"`."""
        return "cuda" if self._facts["Kind"] == "cuda" else "cpu"

    @property
    def index(self) -> int:
        """Its number among the devices of its kind."""
        return self._facts["Index"]

    @property
    def name(self) -> str:
        """The name of the card or the processor."""
        return self._facts["Info"]["Name"]

    @property
    def total_memory(self) -> int:
        """The size of its memory, in bytes."""
        return self._facts["Info"]["TotalMemory"]

    @property
    def free_memory(self) -> int:
        """The bytes that no process has reserved."""
        return _go.free_memory(self._id)

    @property
    def priority_range(self) -> tuple[int, int]:
        """The least and the most urgent stream priority, as a pair. Lower is more urgent."""
        least, greatest = _go.priority_range(self._id) or (0, 0)
        return least, greatest

    @property
    def sm_count(self) -> int:
        """The number of its multiprocessors or, on the CPU device, of its cores."""
        return self._facts["Info"]["Processors"]

    @property
    def compute_capability(self) -> tuple[int, int]:
        """The major and minor version that kernels are compiled for."""
        return self._facts["Info"]["Major"], self._facts["Info"]["Minor"]

    @property
    def max_shared_memory(self) -> int:
        """The most shared memory that one block can have, in bytes."""
        return self._facts["Info"]["MaxSharedMemory"]

    @property
    def memory(self) -> MemoryManager:
        """Its caching allocator."""
        return self._memory

    def can_access_peer(self, other: DeviceLike) -> bool:
        """Returns whether copies between this device and another avoid the host.

        The runtime enables that itself, once both are in use.
        """
        return _go.can_access_peer(self._id, Device(other)._id)

    def create_stream(
        self, priority: int = 0, non_blocking: bool = False, *, name: str | None = None
    ) -> Stream:
        """Returns a new stream on this device. The arguments are those of `Stream`."""
        return Stream(priority, non_blocking, device=self, name=name)

    def record_event(self, event: Event | None = None) -> Event:
        """Records `event`, or a new one, on this device's current stream, and returns it."""
        return current_stream(self).record_event(event)

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for all work on the device, and for the callbacks queued so far on its streams.

        That includes other libraries' work, except while another thread is capturing.

        Raises:
            TimeoutError: `timeout` seconds have passed. The work goes on, and you may wait again.
            CudaError: A kernel on this device has faulted.
        """
        op, device_id = "Device.synchronize", self._id
        if not self._callbacks:
            _go.synchronize_device(device_id, op=op, timeout=timeout)
            return
        from xpuruntime import _completion

        wait_for_work = functools.partial(_go.synchronize_device, device_id, op=op)
        _completion.synchronize(op, self._callbacks, wait_for_work, timeout)

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.reduce("device", str(self))

    def __str__(self) -> str:
        return f"{self.kind}:{self.index}"

    @_native.safe_repr
    def __repr__(self) -> str:
        return f"{self}, {self.name}"


def devices() -> list[Device]:
    """Returns every GPU, and then `cpu:0`. It opens none of them."""
    return [Device(name) for name in _go.devices() or ()]


def cuda_available() -> bool:
    """Returns whether there is a GPU that can be used."""
    return _go.cuda_available()
