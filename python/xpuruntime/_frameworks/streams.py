"""Orders a graphed call with the frameworks' own current streams."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Generator

from xpuruntime import _interrupts
from xpuruntime._frameworks.library import Framework, handle_of
from xpuruntime.stream import Stream


class Bridge:
    """Joins our stream to each library's, so that a call acts as if they were one.

    Arrays are copied on their library's own stream, where its allocator expects them to be used.
    """

    __slots__ = ("_handle", "_index", "_on_host", "_together", "apart", "idle", "stream")

    def __init__(self, stream: Stream, libraries: Collection[Framework]) -> None:
        device = stream._device
        self.stream, self._index = stream, device.index
        self._on_host = bool(libraries) and device.kind != "cuda"
        # Each library that is on another stream, with that stream and with ours.
        self.apart = []
        self._together = []
        self.idle = not libraries  # it has nothing to order
        if self._on_host or self.idle:
            return
        self._handle = handle = handle_of(stream)
        for library in libraries:
            if library.current_handle(self._index) == handle:
                self._together.append(library)
            else:
                ours = library.wrap_stream(handle, self._index)
                self.apart.append((library, library.current_stream(self._index), ours))
        self.idle = not self.apart

    def still_idle(self, stream: Stream) -> bool:
        """Says whether an idle bridge would be the same if it were made now, for `stream`."""
        for library in self._together:
            if library.current_handle(self._index) != self._handle:
                return False
        return stream is self.stream

    def hand_over(self) -> None:
        """Makes the libraries' later work follow ours."""
        if self._on_host:
            self.stream._wait_for_work()
        if len(self.apart) > 1:
            self.take_back()  # so that they follow each other too
        for library, theirs, ours in self.apart:
            library.order(ours, theirs, self._index)

    def take_back(self) -> None:
        """Makes our later work follow the libraries'."""
        for library, theirs, ours in self.apart:
            library.order(theirs, ours, self._index)

    @_interrupts.contextmanager
    def shared(self) -> Generator[None]:
        """Has the libraries use our stream, as they do in a graph."""
        self.take_back()
        try:
            with contextlib.ExitStack() as stack:
                for library, _, ours in self.apart:
                    stack.enter_context(library.using(ours, self._index))
                yield
        finally:
            self.hand_over()
