"""Has the frameworks work on the stream of a task or a stage, after their caller's work."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import types
from collections.abc import Callable, Generator, Iterable
from typing import Any

from xpuruntime import _go, _interrupts
from xpuruntime._frameworks import imported
from xpuruntime._frameworks.library import LEGACY, Framework, handle_of
from xpuruntime._frameworks.registry import loaded
from xpuruntime.stream import Stream

# How far `arrays_of` looks, and at how many objects on each level.
_DEPTH, _WIDTH = 5, 256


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

    def may_use(self, arrays: list[object]) -> bool:
        """Says whether the frameworks' later work on their streams could touch any of these."""
        return any(
            isinstance(array, each.array_type) and each.is_on_gpu(array)
            for each in self.libraries
            for array in arrays
        )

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


def arrays_of(fn: Callable[..., Any], args: tuple[Any, ...]) -> list[object]:
    """Returns the frameworks' arrays that a call is handed or names.

    Their allocators give an array's memory out again as soon as it is dropped, whatever another
    stream has yet to do with it.
    """
    arrays: list[object] = []
    level, kinds = [fn, *args], tuple(each.array_type for each in loaded())
    for _ in range(_DEPTH):
        inside: list[object] = []
        for value in level:
            if issubclass(type(value), kinds):
                arrays.append(value)
            else:
                inside += itertools.islice(_contents(value), _WIDTH)
        level = inside[:_WIDTH]
    return arrays


def _contents(value: object) -> Iterable[object]:
    if isinstance(value, types.FunctionType):
        named = map(value.__globals__.get, value.__code__.co_names)
        return [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__, *named]
    if isinstance(value, (list, tuple)):
        return value[:_WIDTH]
    if isinstance(value, (type, types.ModuleType)):
        return ()
    return gc.get_referents(value)
