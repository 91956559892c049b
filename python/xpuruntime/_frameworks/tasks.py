"""Has the frameworks work on the stream of a task or a stage, after their caller's work."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Generator, Sequence
from typing import Any

from xpuruntime import _go, _interrupts
from xpuruntime._frameworks import imported
from xpuruntime._frameworks.library import LEGACY, Framework, handle_of
from xpuruntime._frameworks.registry import loaded
from xpuruntime.stream import Stream


@functools.lru_cache(maxsize=256)
def _wrapped(library: Framework, handle: int, index: int) -> Any:
    return library.wrap_stream(handle, index)


class Caller:
    """The frameworks' current streams on `home`'s device, as they are before a task.

    A capture takes in their work wherever it is, so there they stay as they are.
    """

    __slots__ = ("_streams", "libraries")

    def __init__(self, home: Stream) -> None:
        self.libraries: list[Framework] = []
        self._streams: list[Stream] = []
        device = home._device
        if device.kind != "cuda" or not imported() or home.is_capturing:
            return
        libraries = [each for each in loaded() if each.uses_gpus()]
        if any(each.is_capturing() for each in libraries):
            return
        self.libraries = libraries
        handles = {each.current_handle(device.index) for each in libraries}
        if home is device.default_stream or _go.is_exported(home._id):
            handles.discard(handle_of(home))
        if not home.non_blocking:
            handles.discard(LEGACY)
        self._streams = [Stream._over("task", handle, device, None) for handle in handles]

    def lead(self, stream: Stream) -> None:
        """Makes a stream that follows `home` follow the frameworks' work too."""
        for theirs in self._streams:
            stream.wait_stream(theirs)

    def follow(self, stream: Stream) -> None:
        """Makes the frameworks' later work follow `stream`'s."""
        for theirs in self._streams:
            theirs.wait_stream(stream)

    def on(self, stream: Stream) -> contextlib.AbstractContextManager[object]:
        """Makes a stream current, in the frameworks too."""
        return self._shared(stream) if self.libraries else stream

    @_interrupts.contextmanager
    def _shared(self, stream: Stream) -> Generator[None]:
        handle, index = handle_of(stream), stream._device.index
        with stream, contextlib.ExitStack() as stack:
            for library in self.libraries:
                stack.enter_context(library.using(_wrapped(library, handle, index), index))
            yield


class Usage:
    """Whether functions that are about to work on `streams` use arrays that their caller has too.

    A framework's next use of such an array cannot be seen, and its allocator gives the memory out
    again as soon as it is dropped. So the caller's streams must follow that work.
    """

    __slots__ = ("_met", "_reached", "_streams", "arrays")

    def __init__(self, caller: Caller, streams: Sequence[Stream], *roots: object) -> None:
        self.arrays: list[object] = []  # to keep until the work is done
        self._streams = streams if caller.libraries else ()
        self._met, self._reached = self._count_met(), False
        if caller.libraries:
            from xpuruntime._frameworks.reach import Reach

            reach = Reach(roots)
            self.arrays = reach.arrays
            self._reached = not reach.complete or any(
                isinstance(array, each.array_type) and each.is_on_gpu(array)
                for each in caller.libraries
                for array in reach.arrays
            )

    def _count_met(self) -> int:
        return sum(_go.libraries_met(stream._id) for stream in self._streams)

    def may_share(self) -> bool:
        """Ask after the calls. Our own operations tell exactly, as of a Buffer over a tensor."""
        return self._reached or self._count_met() != self._met
