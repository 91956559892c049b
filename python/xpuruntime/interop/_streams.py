"""Making one of our streams current in other libraries."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Generator

from xpuruntime import _arguments, _interrupts
from xpuruntime._frameworks import current_task
from xpuruntime._frameworks.library import LEGACY, Framework
from xpuruntime._frameworks.registry import loaded
from xpuruntime.errors import XpuRuntimeError
from xpuruntime.stream import Stream

_DRIVERS_LEGACY = 1


class _Sharers(threading.local):
    """The task, or None, of each `share_stream` that is open on this thread."""

    def __init__(self) -> None:
        self.tasks: list[object] = []


_sharers = _Sharers()


def _make_current(library: Framework, stream: Stream) -> contextlib.AbstractContextManager[object]:
    # Not `handle_of`: reading the handle exports the stream, as the default one must be too.
    index, handle = stream.device.index, stream.handle
    theirs = library.wrap_stream(LEGACY if handle == _DRIVERS_LEGACY else handle, index, stream)
    return library.using(theirs, index)


@_interrupts.contextmanager
def share_stream(stream: Stream) -> Generator[Stream]:
    """A `with` block in which `stream` and its device are current here and in PyTorch and CuPy.

    It concerns those of them that are imported, and Triton follows PyTorch. The stream's handle
    stays valid until exit, as after reading `Stream.handle`.

    Those libraries keep one current stream for each thread, so do not `await` inside the block.

    Raises:
        XpuRuntimeError: Another asyncio task of this thread is inside such a block.
    """
    _arguments.require("share_stream", "stream", stream, Stream)
    task, tasks = current_task(), _sharers.tasks
    if any(other is not None and other is not task for other in tasks):
        raise XpuRuntimeError(
            "share_stream: another asyncio task is sharing a stream on this thread, and PyTorch "
            "and CuPy keep only one for each thread; do not await inside the block"
        )
    try:
        tasks.append(task)
        with stream, contextlib.ExitStack() as stack:
            if stream.device.kind == "cuda":
                for library in loaded():
                    if library.uses_gpus():
                        stack.enter_context(_make_current(library, stream))
            yield stream
    finally:
        tasks.remove(task)
