"""Making one of our streams current in other libraries."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from xpuruntime import _arguments
from xpuruntime.errors import XpuRuntimeError
from xpuruntime.stream import Stream

_LEGACY_HANDLE = 1


class _Sharers(threading.local):
    """The task, or None, of each `share_stream` that is open on this thread."""

    def __init__(self) -> None:
        self.tasks: list[object] = []


_sharers = _Sharers()


def _current_task() -> object:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio and asyncio.current_task()
    except RuntimeError:  # no loop is running
        return None


def _enter_torch(torch: Any, stream: Stream, stack: contextlib.ExitStack) -> None:
    if not torch.cuda.is_available():
        return
    index, handle = stream.device.index, stream.handle
    if handle == _LEGACY_HANDLE:
        theirs = torch.cuda.default_stream(index)
    else:
        theirs = torch.cuda.ExternalStream(handle, index)
    stack.enter_context(torch.cuda.stream(theirs))


def _enter_cupy(cupy: Any, stream: Stream, stack: contextlib.ExitStack) -> None:
    index, handle = stream.device.index, stream.handle
    stack.enter_context(cupy.cuda.Device(index))
    if handle == _LEGACY_HANDLE:
        stack.enter_context(cupy.cuda.Stream.null)
    elif hasattr(cupy.cuda.Stream, "from_external"):
        stack.enter_context(cupy.cuda.Stream.from_external(stream))
    else:
        stack.enter_context(cupy.cuda.ExternalStream(handle, index))


@contextlib.contextmanager
def share_stream(stream: Stream) -> Iterator[Stream]:
    """Makes `stream` and its device current here, and in PyTorch and CuPy if they are imported.

    Triton follows PyTorch. Those libraries keep the current stream for each thread, so do not
    `await` inside: a second task that enters meanwhile gets an error.
    """
    _arguments.require("share_stream", "stream", stream, Stream)
    task, tasks = _current_task(), _sharers.tasks
    if any(other is not None and other is not task for other in tasks):
        raise XpuRuntimeError(
            "share_stream: another asyncio task is sharing a stream on this thread, and PyTorch "
            "and CuPy keep only one for each thread; do not await inside the block"
        )
    with contextlib.ExitStack() as stack:
        stack.enter_context(stream)
        tasks.append(task)
        stack.callback(tasks.remove, task)
        if stream.device.kind == "cuda":
            for name, enter in (("torch", _enter_torch), ("cupy", _enter_cupy)):
                if (library := sys.modules.get(name)) is not None:
                    enter(library, stream, stack)
        yield stream
