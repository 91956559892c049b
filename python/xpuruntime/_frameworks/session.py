"""One capture's dealings with the frameworks that are imported.

Their current stream is the capturing one if that is lent. Otherwise it is the pool's anchor, so
that the user's stream stays as it was, and the legacy stream stays usable beside a blocking one.
"""

from __future__ import annotations

import contextlib
import ctypes
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol

from xpuruntime import _frameworks, _interrupts, _native
from xpuruntime._frameworks.belongings import Belongings, Pool
from xpuruntime._frameworks.cupy_part import CuPyPart
from xpuruntime.errors import CaptureError, XpuRuntimeError
from xpuruntime.stream import Stream

# How the driver, PyTorch and CuPy word their own refusals.
_REFUSAL = re.compile(r"stream ?capture|stream is capturing|graph capture|during capture", re.I)


class Part(Protocol):
    def current(self) -> contextlib.AbstractContextManager[None]: ...
    def start(self, expected: bool) -> None: ...
    def follow_handle(self) -> None: ...
    def loop(self) -> contextlib.AbstractContextManager[None]: ...
    def finish(self, belongings: Belongings | None, size: int) -> None: ...


class _Thread(threading.local):
    def __init__(self) -> None:
        self.sessions: list[Session] = []  # innermost last


_thread = _Thread()
_open: weakref.WeakSet[Session] = weakref.WeakSet()
_open_lock = _interrupts.RLock()
# Settings belong to a thread. If it ends first, collecting them would undo those of another.
_in_force: set[contextlib.ExitStack] = set()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_in_force))  # and at exit, the libraries may be gone


class Session:
    """Begins once the graph has, on the same thread, and finishes after Go has ended it."""

    def __init__(self, graph_id: int, stream: Stream, pool: Pool | None) -> None:
        self.graph_id, self._stream, self._device = graph_id, stream, stream.device
        self.index = self._device.index if self._device.kind == "cuda" else None
        self.handle = 0  # of the stream that the frameworks use, once they do
        self.failure: CaptureError | None = None
        self._pool = pool
        self._nested: list[Belongings] = []
        self._finished = False
        self._peers, self._owner = _thread.sessions, threading.get_ident()
        self._stack = contextlib.ExitStack()
        self._parts: list[Part] = []
        names = _frameworks.imported()
        if "torch" in names:
            from xpuruntime._frameworks.torch_part import TorchPart

            self._parts.append(TorchPart(self))
        if "cupy" in names and self.index is not None:
            self._parts.append(CuPyPart(self, self.index))

    def start(self, expects_torch: bool) -> None:
        _take_down_finished()
        self._peers.append(self)
        _frameworks.on_handle_read = _handle_was_read
        with _open_lock:
            _open.add(self)
        self._make_current()
        for part in self._parts:
            part.start(expects_torch)

    def _make_current(self) -> None:
        _in_force.add(self._stack)
        for part in self._parts:
            self._stack.enter_context(part.current())

    @property
    def pool(self) -> Pool:
        if self._pool is None:
            self._pool = Pool(self._device)
        return self._pool

    def open(self) -> int:
        """Returns the handle of a stream whose work is recorded."""
        if not self.handle:
            _native.call("RecordForeign", self.graph_id, self.pool.anchor._id)
            lent = _native.call("IsLent", self._stream._id)
            self.handle = (
                _native.call("StreamHandle", self._stream._id) if lent else self.pool.handle
            )
        return self.handle

    def watching(self) -> bool:
        """Whether the frameworks' work on its thread is this capture's."""
        return next((s for s in reversed(self._peers) if not s._finished), None) is self

    def size(self) -> int:
        return int(_native.call("ForeignOperations", self.graph_id))

    def fail(self, error: CaptureError) -> CaptureError:
        """Notes the cause of a spoiled capture."""
        self.failure = self.failure or CaptureError(*error.args)
        return error

    def as_refusal(self, error: BaseException | None) -> CaptureError | None:
        """Returns our form of a framework's complaint about being captured, if this is one."""
        theirs = isinstance(error, RuntimeError) and not isinstance(error, XpuRuntimeError)
        if not self.handle or not theirs or not _REFUSAL.search(str(error)):
            return None
        cause = str(error).partition("\n")[0]
        return CaptureError(
            f"capture: a call cannot be part of a graph ({cause}); make it outside the capture"
        )

    @contextlib.contextmanager
    def loop(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for part in self._parts:
                stack.enter_context(part.loop())
            yield

    def finish(self, succeeded: bool) -> Belongings | None:
        """Gives the frameworks back, and returns what the graph must keep, if anything."""
        self._finished = True
        with _open_lock:
            _open.discard(self)
        try:
            size = self.size() if succeeded and (self.handle or self._nested) else 0
            belongings = Belongings(self._device) if size else None
            for part in self._parts:
                part.finish(belongings, size)
        finally:
            if threading.get_ident() == self._owner:
                _take_down_finished()
        if belongings is not None:
            belongings.kept += [*self._nested, self._pool]
            for nested in self._nested:
                belongings.libraries |= nested.libraries
        return belongings


def _take_down_finished() -> None:
    """Restores this thread's settings, which nest, though captures may end in any order."""
    sessions = _thread.sessions
    resumed = []
    while any(session._finished for session in sessions):
        session = sessions.pop()
        _in_force.discard(session._stack)
        session._stack.close()
        if not session._finished:
            resumed.append(session)
    for session in reversed(resumed):
        sessions.append(session)
        session._make_current()


def _handle_was_read(stream: Stream) -> None:
    """Puts the frameworks on the stream whose handle others now use, so that all stay in order."""
    for session in _thread.sessions[-1:]:
        if session._stream is stream and session.handle and not session._finished:
            session.handle = _native.call("StreamHandle", stream._id)
            for part in session._parts:
                part.follow_handle()


def _nest(belongings: Belongings, stream: Stream) -> None:
    """Has the capture of `stream` keep what a graph needs that is becoming part of it."""
    if belongings.with_new_seed is not None:
        raise CaptureError(
            "replay: a graph with PyTorch's random numbers cannot become part of another, where "
            "they would repeat; capture its code again"
        )
    with _open_lock:
        sessions = [session for session in _open if session._device is stream.device]
    # A forked stream does not say which capture it is in.
    for session in [each for each in sessions if each._stream is stream] or sessions:
        session._nested.append(belongings)


def replay(belongings: Belongings | None, launch: Callable[[Stream], None], stream: Stream) -> None:
    """Replays a graph, or makes it part of the stream's capture."""
    if belongings is None or not isinstance(stream, Stream):
        launch(stream)  # which says what is wrong
    elif stream.is_capturing:
        _nest(belongings, stream)
        launch(stream)
    else:
        belongings.replay(launch, stream)
