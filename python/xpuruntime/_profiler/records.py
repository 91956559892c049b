"""What a profile recorded. Times are milliseconds from its start."""

from __future__ import annotations

from typing import NamedTuple

from xpuruntime import _go
from xpuruntime._profiler.units import NANOSECONDS_IN_MS


class Span(NamedTuple):
    """Something that took time.

    Attributes:
        kind: `"kernel"`, `"copy"`, `"fill"`, `"replay"`, `"wait"`, `"annotation"` (a range on the
            host) or `"annotated"` (the work that one stream was given in such a range).
        name: For a copy it is the direction, where pinned memory counts as the host. For a wait
            that the runtime added, it names the two operations.
        device: `None` on the host.
        stream: The stream's name, or on the host a thread's.
        stream_id: Tells apart streams with one name.
        start_ms: Milliseconds from the start of the profile.
        end_ms: The same for its end.
        nbytes: The size of a copy or a fill.
    """

    kind: str
    name: str
    device: str | None
    stream: str
    stream_id: int
    start_ms: float
    end_ms: float
    nbytes: int

    @property
    def duration_ms(self) -> float:
        """How long it took."""
        return self.end_ms - self.start_ms


class MemorySample(NamedTuple):
    """The use of one kind of memory on one device, until the next sample.

    Attributes:
        time_ms: Milliseconds from the start of the profile.
        device: The device's name, such as `"cuda:0"`.
        kind: `"device"`, `"pinned"` or `"managed"`.
        allocated: The bytes in use.
        reserved: Those and the cache.
    """

    time_ms: float
    device: str
    kind: str
    allocated: int
    reserved: int


def span_of(reply: _go.Span) -> Span:
    track = reply["Lane"]
    start, end = reply["Start"] / NANOSECONDS_IN_MS, reply["End"] / NANOSECONDS_IN_MS
    place = track["Device"] or None, track["Name"], track["ID"]
    return Span(reply["Kind"], reply["Name"], *place, start, end, reply["Bytes"])


def sample_of(reply: _go.MemorySample) -> MemorySample:
    time_ms = reply["Time"] / NANOSECONDS_IN_MS
    return MemorySample(
        time_ms, reply["Device"], reply["Kind"], reply["Allocated"], reply["Reserved"]
    )
