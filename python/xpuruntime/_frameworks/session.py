"""One capture's dealings with the frameworks that are imported.

Their current stream is the capturing one if its handle is exported, else the pool's origin, so
that the user's stream stays as it was, and the legacy stream stays usable beside a blocking one.
"""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import dataclasses
import re
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Generator
from typing import Any, Protocol

from xpuruntime import _frameworks, _go, _interrupts
from xpuruntime._frameworks.keepalive import KeepAlive, Pool
from xpuruntime._frameworks.library import Framework, Library, Span, Spans, spans_of
from xpuruntime._frameworks.outline import Outline
from xpuruntime._frameworks.registry import loaded
from xpuruntime.errors import CaptureError, XpuRuntimeError
from xpuruntime.stream import Stream

# How the driver, PyTorch and CuPy word their own refusals.
_REFUSAL = re.compile(r"stream ?capture|stream is capturing|graph capture|during capture", re.I)
_SPOILED = re.compile(r"previous error during capture|capture_?invalidated|its work is lost", re.I)


@dataclasses.dataclass
class Graphed:
    """Says that a capture is of a graphed function, which must do just what a plain call does."""

    libraries: Collection[Library]  # that it is known to use
    arrays: Callable[[], list[tuple[Library, Any]]]  # that it is known to reach
    simple: bool  # it is known neither to fork a stream nor to call unknown C code
    carried: dict[str, Any]  # by a framework, from a forward pass's capture to its backward passes'
    outline: Outline | None  # to fill in
    plan: Outline | None  # an earlier one, if the work is to have branches
    on_host: list[Span]  # to fill in with the arrays that a framework makes for the CPU device
    passes: Any = None  # PyTorch's part leaves the backward passes here


class Addresses:
    """What operations that no framework told us of were given, such as Triton's and CuPy's."""

    def __init__(self) -> None:
        self.pointers: set[int] = set()
        self.all: set[int] = set()  # with those inside structs, which may be stale padding
        self.unreadable = False

    def __bool__(self) -> bool:
        return bool(self.all) or self.unreadable

    def discard(self, explained: Spans) -> None:
        self.all = {address for address in self.all if address not in explained}
        self.pointers &= self.all

    def take(self, owners: dict[Span, Any]) -> dict[Span, Any]:
        """Returns the owners of memory that these point into, and discards those that do."""
        given = Spans((address, address + 1) for address in self.all)
        found = {span: o for span, o in owners.items() if self.unreadable or given.overlap(span)}
        self.discard(Spans(found))
        return found

    def refuse_any_in(self, freed: Spans, what: str) -> None:
        if any(address in freed for address in self.pointers):
            raise CaptureError(
                f"end capture: a kernel uses {what} that was dropped during the capture, so a "
                "replay would use memory that others may have; keep it until the capture has ended"
            )


class Part(Protocol):
    """One framework's side of a capture."""

    def current(self) -> contextlib.AbstractContextManager[None]: ...
    def start(self) -> None: ...
    def follow_handle(self) -> None: ...
    def temporaries(self) -> list[Any]: ...
    def end_body(self) -> None: ...
    def join(self, finished: bool) -> None: ...
    def end(self) -> None:
        """Ends what it began, once Go has ended the capture."""

    def explain(self, addresses: Addresses, keepalive: KeepAlive) -> None:
        """Keeps the memory that it knows the addresses to point into, and discards those."""

    def search(self, addresses: Addresses, keepalive: KeepAlive) -> None:
        """Does so for the rest, by looking through all its arrays."""

    def finish(self, keepalive: KeepAlive | None) -> None: ...


class _Thread(threading.local):
    def __init__(self) -> None:
        self.sessions: list[Session] = []  # innermost last


_thread = _Thread()
# The graphs whose captures this asyncio task began, or was started in.
_begun: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar("captures", default=())
_open: weakref.WeakSet[Session] = weakref.WeakSet()
_open_lock = _interrupts.RLock()
# Settings belong to a thread. If it ends first, collecting them would undo those of another.
_in_force: set[contextlib.ExitStack] = set()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_in_force))  # and at exit, the libraries may be gone


class Session:
    """Begins once the graph has, on the same thread, and finishes after Go has ended it."""

    def __init__(
        self, graph_id: int, stream: Stream, pool: Pool | None, graphed: Graphed | None
    ) -> None:
        self.graphed = graphed
        self.graph_id, self._stream, self._device = graph_id, stream, stream.device
        self.index = self._device.index if self._device.kind == "cuda" else None
        self.handle = 0  # of the stream that the frameworks use, once they do
        self.failure: CaptureError | None = None
        self.refusal: CaptureError | None = None  # the last, even if it was caught
        self.loops = 0  # that are open
        self._pool = pool
        self._nested: list[KeepAlive] = []
        self._finished = False
        self._peers, self._owner = _thread.sessions, threading.get_ident()
        self._in_task = _frameworks.current_task() is not None
        self._awaited: list[bool] = []  # not empty once other tasks have had a turn
        self._stack = contextlib.ExitStack()
        self._addresses = Addresses()
        self._digest: list[object] = []
        self._imports: dict[Span, Callable[[], int]] = {}  # which give their present addresses
        self._accounted = 0  # how many operations have been read, or are known to a framework
        self._opaque = False  # some had to be read
        self._parts = [part for each in loaded() if (part := each.part_in(self)) is not None]

    def start(self) -> None:
        _take_down_finished()
        if self._in_task:
            own = (each.graph_id for each in self._peers if each.graph_id in _begun.get())
            _begun.set((*own, self.graph_id))
            sys.modules["asyncio"].get_running_loop().call_soon(self._awaited.append, True)
        self._peers.append(self)
        _frameworks.on_handle_read, _frameworks.on_import = _handle_was_read, _was_imported
        with _open_lock:
            _open.add(self)
        self._make_current()
        for part in self._parts:
            part.start()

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
            _go.record_foreign(self.graph_id, self.pool.origin_stream._id)
            exported = _go.is_exported(self._stream._id)
            self.handle = (
                _go.stream_handle(self._stream._id, False) if exported else self.pool.handle
            )
        return self.handle

    @staticmethod
    def framework(name: str) -> Framework:
        return next(each for each in loaded() if each.name == name)

    def watching(self) -> bool:
        """Whether the frameworks' work on its thread is this capture's."""
        return next((s for s in reversed(self._peers) if not s._finished), None) is self

    def refuse_other_tasks(self, op: object) -> None:
        """Their work would be recorded, where they expect it to run."""
        mine = not self._in_task or self.graph_id in _begun.get()
        if not mine and threading.get_ident() == self._owner:
            raise CaptureError(
                f"{op}: another asyncio task is capturing a graph on this thread, and would record "
                "this operation; do not await inside a capture"
            )

    def size(self) -> int:
        return _go.foreign_operations(self.graph_id)

    def read_operations(self) -> int:
        """Notes the addresses in the operations that no framework has accounted for.

        It returns how many operations there are.
        """
        if (size := self.size()) > self._accounted:
            found = _go.foreign_arguments(self.graph_id, self._accounted)
            addresses, self._accounted, self._opaque = self._addresses, size, True
            addresses.pointers.update(found["Pointers"] or ())
            addresses.all.update(found["Pointers"] or (), found["Embedded"] or ())
            addresses.unreadable |= found["Unreadable"]
            self._digest.append(found["Digest"])
        return size

    def account_for_operations(self) -> int:
        """Says that a framework knows all about those since `read_operations`, and counts all."""
        self._accounted = self.size()
        return self._accounted

    def join(self, finished: bool) -> None:
        """Ends any branches of a graphed function's, which has `finished` unless it raised."""
        for part in self._parts:
            part.join(finished)

    def is_spoiled(self) -> bool:
        try:
            self.size()
        except CaptureError:
            return True
        return False

    @staticmethod
    def blames_another(error: BaseException) -> bool:
        """Says whether a call failed only because an earlier one had spoiled the capture."""
        return bool(_SPOILED.search(str(error)))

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

    @_interrupts.contextmanager
    def body(self, loop: bool) -> Generator[None]:
        """What is alive as a loop starts is needed on every turn, so nothing may reuse it."""
        alive = [part.temporaries() for part in self._parts if loop]
        self.loops += loop
        try:
            yield
        finally:
            self.loops -= loop
            alive.clear()
            for part in self._parts:
                part.end_body()

    def finish(self, succeeded: bool) -> KeepAlive | None:
        """Gives the frameworks back, and returns what the graph must keep, if anything."""
        self._finished = True
        with _open_lock:
            _open.discard(self)
        try:
            for part in self._parts:
                part.end()
            size = self.size() if succeeded and (self.handle or self._nested) else 0
            keepalive = KeepAlive(self._device) if size or (succeeded and self._imports) else None
            with contextlib.ExitStack() as stack:  # each must finish, whatever another raises
                for part in self._parts:
                    stack.callback(part.finish, keepalive)
                if keepalive is not None:
                    self._keep(keepalive)
        finally:
            if threading.get_ident() == self._owner:
                _take_down_finished()
        return keepalive

    def _keep(self, keepalive: KeepAlive) -> None:
        if self._awaited and self._opaque:  # no hook says which task queued such work
            raise CaptureError(
                "end capture: other asyncio tasks ran during the capture, so any work of theirs in "
                "CuPy or Triton was recorded and has not run; do not await inside a capture"
            )
        keepalive.kept += [*self._nested, self._pool]
        keepalive.transparent = not self._opaque and not self._nested
        keepalive.digest += self._digest
        keepalive.addresses.update(self._imports)
        for nested in self._nested:
            keepalive.frameworks |= nested.frameworks
            keepalive.checks.append(nested.check)
        addresses = self._addresses
        if addresses and self.graphed is not None:
            addresses.discard(Spans(spans_of(self.graphed.arrays())))
        for part in self._parts:
            part.explain(addresses, keepalive)
        for part in self._parts:
            if addresses:
                part.search(addresses, keepalive)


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


def any_open() -> bool:
    """Says whether a capture is open that a wait for the whole device would spoil."""
    return bool(_open)


def _handle_was_read(stream: Stream) -> None:
    """Puts the frameworks on the stream whose handle others now use, so that all stay in order."""
    for session in _thread.sessions[-1:]:
        if session._stream is stream and session.handle and not session._finished:
            session.handle = _go.stream_handle(stream._id, False)
            for part in session._parts:
                part.follow_handle()


def _was_imported(tensor: Any) -> None:
    """A Buffer keeps a tensor's memory unless that is resized, which guards see for themselves."""
    for session in _thread.sessions[-1:]:
        if session.graphed is None and not session._finished:
            session._imports.update(session.framework("torch").watch_address(tensor))


def _nest(keepalive: KeepAlive, stream: Stream) -> None:
    """Has the capture of `stream` keep what a graph needs that is becoming part of it."""
    if keepalive.with_new_seed is not None:
        raise CaptureError(
            "replay: a graph with PyTorch's random numbers cannot become part of another, where "
            "they would repeat; capture its code again"
        )
    with _open_lock:
        sessions = [session for session in _open if session._device is stream.device]
    # A forked stream does not say which capture it is in.
    for session in [each for each in sessions if each._stream is stream] or sessions:
        session._nested.append(keepalive)


def replay(keepalive: KeepAlive | None, launch: Callable[[Stream], None], stream: Stream) -> None:
    """Replays a graph, or makes it part of the stream's capture."""
    if keepalive is None:
        launch(stream)
    elif stream.is_capturing:
        keepalive.check()
        _nest(keepalive, stream)
        launch(stream)
    else:
        keepalive.check()
        keepalive.launch(launch, stream)
        stream.record_event(keepalive.replayed)
