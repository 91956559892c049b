"""What a graph keeps of the frameworks, and for how long."""

from __future__ import annotations

import _thread
import collections
import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xpuruntime._frameworks.library import Framework, Span, Spans
from xpuruntime.errors import CaptureError, XpuRuntimeError
from xpuruntime.event import Event
from xpuruntime.stream import Stream

if TYPE_CHECKING:
    from xpuruntime.device import Device

# The frameworks tie memory to a stream for good, so these are used again.
_idle_origin_streams: dict[Device, list[tuple[Stream, int]]] = collections.defaultdict(list)


class Pool:
    """The frameworks' memory for graphs that never run at once, and a stream to capture on.

    The stream is the pool's alone, because PyTorch ties cached blocks and cuBLAS's workspace to it.
    """

    def __init__(self, device: Device) -> None:
        idle = _idle_origin_streams[device]
        try:
            self.origin_stream, self.handle = idle.pop()
        except IndexError:
            self.origin_stream = Stream(non_blocking=True, device=device)
            self.handle = self.origin_stream._handle_for_arrays()
        self._idle = idle
        self.memory: dict[str, Any] = {}  # by framework, what holds its pool

    def __del__(self) -> None:
        self.memory = {}
        if hasattr(self, "_idle"):
            self._idle.append((self.origin_stream, self.handle))


class KeepAlive:
    """All that a graph's foreign nodes depend on. It lasts until their last replay is over."""

    def __init__(self, device: Device) -> None:
        self.kept: list[object] = []
        self.frameworks: set[Framework] = set()

        # What holds each piece of memory from before the capture, and which may be written.
        self.memory: dict[Span, object] = {}
        self.written: set[Span] = set()
        self.changed: set[Span] = set()  # surely written
        self.read: set[Span] = set()  # by an operation that does not write it
        self.made = Spans()  # what it has allocated, and is still in use at its end
        # Whether `written` is complete, as every operation was one of PyTorch's.
        self.transparent = False

        # For what cannot be kept: functions that give its present address, and other tests of it.
        self.addresses: dict[Span, Callable[[], int]] = {}
        self.checks: list[Callable[[], None]] = []
        # Tests of values on the device, which must come out as they did in the capture.
        self.conditions: list[Callable[[], bool]] = []
        self.digest: list[object] = []  # the same for two captures of the same work

        # Given the stream and a function that queues the graph, gives it new random numbers.
        self.with_new_seed: Callable[[Stream, Callable[[], None]], None] | None = None
        self.replayed = Event(device=device)

    def leave_to_caller(self, spans: Spans) -> None:
        """Lets go of memory that the caller will see to be there before each replay."""
        for span in [span for span in self.memory if spans.overlap(span)]:
            del self.memory[span]
            self.addresses.pop(span, None)

    def check(self) -> None:
        """Refuses a replay that would use what is no longer there."""
        for (start, _), address in self.addresses.items():
            if address() != start:
                raise CaptureError(
                    "replay: a tensor that the graph uses has been resized, which took its memory "
                    "away; capture again"
                )
        for check in self.checks:
            check()

    def launch(self, launch: Callable[[Stream], None], stream: Stream) -> None:
        """Queues the graph, for a caller that makes the `check` before and records `replayed`."""
        if self.with_new_seed is None:
            launch(stream)
        else:
            self.with_new_seed(stream, functools.partial(launch, stream))

    def __del__(self) -> None:
        # The frameworks would hand the memory out again at once, with a replay still using it.
        with contextlib.suppress(XpuRuntimeError, AttributeError):
            if self.replayed.query():
                return
        with contextlib.suppress(RuntimeError, AttributeError):  # at exit
            # `threading` takes locks, which a destructor may find held by its own thread.
            _thread.start_new_thread(_keep_until, (self.replayed, [self.kept, self.memory]))


def _keep_until(event: Event, kept: object) -> None:
    with contextlib.suppress(XpuRuntimeError):
        event.synchronize()
