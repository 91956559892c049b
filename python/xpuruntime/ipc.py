"""Handles that give other processes the same buffer or event."""

from __future__ import annotations

from typing import Any, Generic, TypeVar, cast, final

from xpuruntime import _arguments, _core, _go, _pickling
from xpuruntime._dtypes import item_type
from xpuruntime.buffer import Buffer
from xpuruntime.event import Event

_Shared = TypeVar("_Shared", Buffer, Event)


@final
class IPCHandle(Generic[_Shared]):
    """Names a buffer or an event to the other processes of this user and machine.

    Make one with `Buffer.ipc_handle` or `Event.ipc_handle`, and open it with `from_ipc`. It pickles
    to a few hundred bytes, and holds none of the contents.
    """

    # Go's text has its own checksum. The dtype, pickled and empty for an event, is Python's alone.
    __slots__ = ("_checksum", "_dtype", "_text")
    _text: str
    _dtype: bytes
    _checksum: int

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("IPCHandle: make one with Buffer.ipc_handle or Event.ipc_handle")

    @classmethod
    def _of(cls, text: str, dtype: bytes, checksum: int) -> IPCHandle[Any]:
        handle = cls.__new__(cls)
        handle._text, handle._dtype, handle._checksum = text, dtype, checksum
        return handle

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.reduce("handle", self._text, self._dtype, self._checksum)

    def __repr__(self) -> str:
        return f"<IPCHandle of {'a buffer' if self._dtype else 'an event'}>"


def _checksum(text: str, dtype: bytes) -> int:
    import zlib

    return zlib.crc32(dtype + ascii(text).encode())


def _begin_sharing() -> None:
    from xpuruntime import _exit

    _exit.wait_for_shared_work()


def _handle(text: str, dtype: bytes = b"") -> IPCHandle[Any]:
    _begin_sharing()
    return IPCHandle._of(text, dtype, _checksum(text, dtype))


def export_buffer(buffer: Buffer, keep: bool) -> IPCHandle[Buffer]:
    import pickle

    op, dtype = "Buffer.ipc_handle", pickle.dumps(buffer.dtype)
    keep = _arguments.require(op, "keep", keep, bool)
    ordering = buffer.device.default_stream._ordering()
    given = ordering.buffer_info()[0]
    return _handle(_go.buffer_handle(buffer._id, keep, given, op=op, timeout=None), dtype)


def export_event(event: Event) -> IPCHandle[Event]:
    return _handle(_go.event_handle(event._id))


def from_ipc(handle: IPCHandle[_Shared], *, timeout: float | None = None) -> _Shared:
    """Returns the buffer or the event that another process's handle names, with no copy.

    It is on the same device, whose index may be another here. A buffer's uses follow the work that
    was queued on its bytes when the handle was made. Once it is open, it lasts even if the other
    process frees its own, or ends. A handle may be opened any number of times. Its maker may too,
    and gets a view, which `free` of the original closes like any other.

    Args:
        handle: From `Buffer.ipc_handle` or `Event.ipc_handle`.
        timeout: The seconds that the other process has to answer.

    Raises:
        ClosedError: The handle is stale: its process has ended, or has freed what it names.
        ValueError: The handle is damaged.
        NoDeviceError: This process does not see the handle's GPU.
        CaptureError: This thread is capturing.
        TimeoutError: `timeout` seconds have passed.
    """
    import pickle

    op = "from_ipc"
    _arguments.require(op, "handle", handle, IPCHandle)
    text, dtype = handle._text, handle._dtype
    if handle._checksum != _checksum(text, dtype):
        raise ValueError(f"{op}: the handle is damaged; pass it on as it was made")
    device = _core.resolve_device(_go.handle_device(text))
    _begin_sharing()
    opened: Buffer | Event
    if dtype:
        item = item_type(pickle.loads(dtype))
        made = _go.open_buffer_handle(text, item.id, op=op, timeout=timeout)
        opened = _core.adopt_buffer(made, device, item)
    else:
        opened = Event.__new__(Event)
        opened._adopt(_go.open_event_handle(text, op=op, timeout=timeout), device)
    return cast("_Shared", opened)
