"""Events, which order and time work, and gates, which hold it back."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from xpuruntime import _arguments, _core, _go, _native

if TYPE_CHECKING:
    from xpuruntime.ipc import IPCHandle


class Event(_core.Event):
    """A mark in a stream's work, for other streams and the host to wait on.

    An event that was never recorded counts as done. `await event` waits like `synchronize`
    without blocking the event loop. Streams that share a buffer need no event: use one to time
    work, or to order work that shares no memory.

    Args:
        enable_timing: Whether it notes when the device reaches it, for `elapsed_time`.
        device: The device on whose streams it is recorded; by default the current one.
        interprocess: Whether other processes can have it, through `ipc_handle`. It then has no
            timing, and cannot be captured.
    """

    __slots__ = ()

    device = _native.device_property("The device on whose streams it can be recorded.")

    @property
    def enable_timing(self) -> bool:
        """Whether `elapsed_time` can use it."""
        return _go.describe_event(self._id)["Timing"]

    @property
    def interprocess(self) -> bool:
        """Whether other processes can have it."""
        return _go.describe_event(self._id)["Interprocess"]

    def ipc_handle(self) -> IPCHandle[Event]:
        """Returns a handle from which `from_ipc` makes the same event in another process.

        Any process that has the event may record it, and a wait is for the latest record.

        Raises:
            ValueError: The event was not made with `interprocess=True`.
        """
        from xpuruntime import ipc

        return ipc.export_event(self)

    def elapsed_time(self, end: Event, *, timeout: float | None = None) -> float:
        """Waits for both events, and returns the milliseconds from this one to `end`.

        Both must have `enable_timing` and have been recorded. Events that were recorded in a
        capture give the time in the graph's latest replay.
        """
        op = "Event.elapsed_time"
        end_id = _arguments.require(op, "end", end, Event)._id
        return _go.elapsed_time(self._id, end_id, op=op, timeout=timeout)

    def __await__(self) -> Generator[Any, None, None]:
        """Waits for the marked work. Cancelling the wait leaves the work as it is."""
        from xpuruntime import _completion

        if not self.query():
            yield from _completion.ready(self).__await__()

    def close(self) -> None:
        """Releases the event, as dropping it does. Waits that are already queued still hold."""
        self._close()

    @_native.safe_repr
    def __repr__(self) -> str:
        facts = _go.describe_event(self._id).items()
        return ", ".join([f"on {self._device}", *(name.lower() for name, true in facts if true)])


class Gate(_core.Handle):
    """Holds back the streams that wait on it, which makes "still running" repeatable in tests.

    One gate can hold any number of streams, of any devices: see `Stream.wait_gate`. It opens once
    and stays open. Dropping it opens it, and so does exit, so keep it in a variable. Make kernels
    first, because CUDA cannot load one while a stream waits on a closed gate.
    """

    __slots__ = ()

    def __init__(self) -> None:
        self._adopt(_go.new_gate())

    def open(self) -> None:
        """Releases the streams, for good. Any thread may call it."""
        self._close()

    @property
    def is_open(self) -> bool:
        """Whether it has been opened."""
        return _go.gate_is_open(self._id)

    @_native.safe_repr
    def __repr__(self) -> str:
        return "open" if self.is_open else "shut"
