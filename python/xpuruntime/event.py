"""Events, which order and time work, and gates, which hold it back."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from xpuruntime import _arguments, _core, _go, _native


class Event(_core.Event):
    """A mark in a stream's work, for other streams and the host to wait on.

    With `enable_timing`, it also notes when the device reached it.
    """

    __slots__ = ()

    device = _native.device_property("The device on whose streams it can be recorded.")

    @property
    def enable_timing(self) -> bool:
        """Whether `elapsed_time` can use it."""
        return _go.describe_event(self._id)["Timing"]

    def elapsed_time(self, end: Event, *, timeout: float | None = None) -> float:
        """Waits for both timing events, and returns the milliseconds from this one to `end`.

        Events in a graph give the time in its last replay.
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
        """Gives the event up. Waits that are already queued still hold."""
        self._close()

    @_native.safe_repr
    def __repr__(self) -> str:
        facts = _go.describe_event(self._id).items()
        return ", ".join([f"on {self._device}", *(name.lower() for name, true in facts if true)])


class Gate(_core.Handle):
    """Holds back the streams that wait on it, which makes "still running" repeatable in tests.

    Dropping it opens it, and so does exit. Make kernels first: CUDA cannot load one while a
    stream waits on a closed gate.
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
