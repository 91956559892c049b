"""Streams, events and graphs in procedural form."""

from __future__ import annotations

from dataclasses import dataclass

from xpuruntime import _interrupts
from xpuruntime._arguments import require
from xpuruntime.event import Event
from xpuruntime.graph import GraphCapture
from xpuruntime.stream import Stream


@dataclass
class StreamConfig:
    """The settings for `StreamManager.create_stream`.

    Attributes:
        priority: As for `Stream`: lower is more urgent.
        non_blocking: Whether the stream is free of the default stream's ordering.
    """

    priority: int = 0
    non_blocking: bool = False


class StreamManager:
    """The procedural form of `Stream`, `Event` and `GraphCapture`, on the current device.

    Each method does what the method of the object does. The manager keeps the streams that it made
    alive until they are closed.
    """

    def __init__(self) -> None:
        self._lock = _interrupts.RLock()
        self._streams: dict[Stream, None] = {}

    @property
    def active_streams(self) -> list[Stream]:
        """The streams that it made and that are still open, oldest first."""
        with self._lock:
            self._streams = {stream: None for stream in self._streams if not stream._closed}
            return list(self._streams)

    def create_stream(self, config: StreamConfig | None = None) -> Stream:
        """Returns a new `Stream`, which lives until it is destroyed or closed."""
        if config is None:
            config = StreamConfig()
        require("StreamManager.create_stream", "config", config, StreamConfig)
        stream = Stream(config.priority, config.non_blocking)
        with self._lock:
            self._streams[stream] = None
        return stream

    def destroy_stream(self, stream: Stream) -> None:
        """Closes a stream, as `Stream.close` does."""
        require("StreamManager.destroy_stream", "stream", stream, Stream).close()
        with self._lock:
            self._streams.pop(stream, None)

    def create_event(self, enable_timing: bool = False) -> Event:
        """Returns a new `Event`."""
        return Event(enable_timing)

    def destroy_event(self, event: Event) -> None:
        """Closes an event, as `Event.close` does."""
        require("StreamManager.destroy_event", "event", event, Event).close()

    def record_event(self, event: Event, stream: Stream | None) -> None:
        """Records an event on a stream, or with None on its device's current one."""
        require("StreamManager.record_event", "event", event, Event).record(stream)

    def wait_event(self, stream: Stream, event: Event) -> None:
        """Makes a stream's later work wait for an event."""
        require("StreamManager.wait_event", "stream", stream, Stream).wait_event(event)

    def elapsed_time(self, start: Event, end: Event, *, timeout: float | None = None) -> float:
        """Waits for two timing events, and returns the milliseconds between them."""
        require("StreamManager.elapsed_time", "start", start, Event)
        return start.elapsed_time(end, timeout=timeout)

    def begin_capture(self, stream: Stream) -> GraphCapture:
        """Starts capturing a stream's work, and returns the new `GraphCapture`."""
        capture = GraphCapture(stream)
        capture.begin_capture()
        return capture

    def end_capture(self, capture: GraphCapture) -> None:
        """Ends a capture and builds its graph."""
        require("StreamManager.end_capture", "capture", capture, GraphCapture)._end()

    def launch_graph(self, capture: GraphCapture, stream: Stream | None) -> None:
        """Replays a graph on a stream, as `GraphCapture.replay` does."""
        require("StreamManager.launch_graph", "capture", capture, GraphCapture).replay(stream)

    def destroy_graph(self, capture: GraphCapture) -> None:
        """Closes a graph, as `GraphCapture.close` does."""
        require("StreamManager.destroy_graph", "capture", capture, GraphCapture).close()

    def __repr__(self) -> str:
        return f"<StreamManager with {len(self.active_streams)} active streams>"
