"""An executor's graphs, and when they go.

A graph may be dropped from a destructor or an allocator's callback, on any thread, at any moment.
So nothing here takes a lock, and a list is replaced, never changed. What a race could do is to lose
a graph, or to bring one back whose guards no call will pass.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Generator, Hashable, Sequence
from types import CodeType
from typing import Any

from xpuruntime import _go, _interrupts, _shortage
from xpuruntime._executor.budget import Budget
from xpuruntime._executor.padding import Verified
from xpuruntime._executor.recording import Recording
from xpuruntime._executor.storage import Workspace
from xpuruntime._frameworks import session
from xpuruntime._frameworks.buffers import BUFFERS
from xpuruntime._frameworks.library import Framework
from xpuruntime._frameworks.registry import loaded
from xpuruntime._state.causes import Cause
from xpuruntime._state.guards import Guards
from xpuruntime.device import Device
from xpuruntime.errors import XpuRuntimeError
from xpuruntime.stream import Stream

_MOST_REFUSALS = 64

tick = itertools.count(1).__next__
_tables: weakref.WeakSet[Table] = weakref.WeakSet()
_tight: set[Device] = set()  # where graphs hold a fair part of the memory that could be had


class Entry:
    """What to do with a call whose key and state fit: replay, or run directly for `cause`."""

    recording: Recording | None = None
    cause: Cause | None = None
    verified: Verified | None = None  # if its padding must be tested
    digest: list[object] | None = None  # until a second capture has given the same
    arguments = ""
    owners: Sequence[object] = ()  # until it is added; it goes with the first of them to go
    state: list[tuple[Any, weakref.ref[Any]]]  # the program's arrays, if `verified` needs them

    def __init__(
        self, key: Hashable, guards: Guards, budget: Budget, codes: list[CodeType]
    ) -> None:
        self.key, self.guards, self.budget, self.codes = key, guards, budget, codes
        self.used = tick()
        self.watches: list[weakref.ref[Any]] = []

    def explain(self) -> str:
        assert self.recording is not None
        graph = self.recording.graph
        own = sum(node.kind != "foreign" for node in graph.nodes)
        return (
            f"{own + graph._foreign_operations()} operations on {graph.device}, "
            f"for ({self.arguments})\n  depends on {self.guards.describe(self.codes)}"
        )


class Table:
    """`pinned` graphs stay when memory is short, since no call could make them again."""

    def __init__(self, most: int, pinned: bool) -> None:
        self.entries: dict[Hashable, list[Entry]] = {}
        self.outlived: dict[Hashable, None] = {}  # keys whose graph went with an array
        self._spaces: dict[Device, Workspace] = {}
        self._most, self._pinned = most, pinned
        _tables.add(self)
        _shortage.evict_graphs = release_memory

    def all(self) -> list[Entry]:
        return [entry for entries in list(self.entries.values()) for entry in entries]

    def graphs(self, space: Workspace | None = None) -> list[Entry]:
        entries = self.all()
        return [e for e in entries if e.recording and space in (None, e.recording.space)]

    def clear(self) -> None:
        self.entries, self._spaces, self.outlived = {}, {}, {}

    def workspace(self, stream: Stream) -> Workspace:
        if (space := self._spaces.get(stream.device)) is None:
            space = self._spaces[stream.device] = Workspace(stream, made_room_for)
        return space

    def add(self, entry: Entry) -> None:
        forget = functools.partial(_forget, weakref.ref(self), weakref.ref(entry))
        entry.watches = [weakref.ref(owner, forget) for owner in entry.owners if owner is not None]
        entry.owners = ()
        self.entries[entry.key] = [entry, *self.entries.get(entry.key, ())]
        rivals = [e for e in self.all() if (e.recording is None) == (entry.recording is None)]
        most = _MOST_REFUSALS if entry.recording is None else self._most
        for oldest in sorted(rivals, key=lambda each: each.used)[:-most]:
            self.drop(oldest)
        if (recording := entry.recording) is not None:
            layouts = [e.recording.slab_layout for e in self.graphs(recording.space) if e.recording]
            try:
                recording.space.arrange(layouts, recording.touches)
            except BaseException:
                self.clear()  # an interrupt may have caught a graph halfway through its move
                raise

    def promote(self, entry: Entry) -> None:
        others = [each for each in self.entries.get(entry.key, ()) if each is not entry]
        self.entries[entry.key] = [entry, *others]

    def drop(self, entry: Entry) -> None:
        if rest := [each for each in self.entries.get(entry.key, ()) if each is not entry]:
            self.entries[entry.key] = rest
        else:
            self.entries.pop(entry.key, None)
        if entry.recording is not None and not self.graphs(entry.recording.space):
            entry.recording.space.trim()

    def evict(self, space: Workspace) -> None:
        """Drops a device's graphs, all of which must go for their pools to come back."""
        with contextlib.suppress(XpuRuntimeError):  # this thread may be capturing
            if not _go.any_gate_closed():
                space.released.synchronize()
        self._spaces.pop(space.device, None)
        for entry in self.graphs(space):
            self.drop(entry)
        space.held = 0


def _forget(table: weakref.ref[Table], entry: weakref.ref[Entry], _: object) -> None:
    if (owner := table()) is not None and (gone := entry()) is not None:
        with contextlib.suppress(XpuRuntimeError):  # in a forked child
            owner.drop(gone)
        if len(owner.outlived) < _MOST_REFUSALS:
            owner.outlived[gone.key] = None


def _evictable(device: Device | None) -> list[tuple[Table, Workspace]]:
    """Lists the workspaces that hold memory, the one that was used longest ago first."""
    found = [
        (table, space)
        for table in list(_tables)
        for space in list(table._spaces.values())
        if not table._pinned and device in (None, space.device) and space.held and not space.busy
    ]
    return sorted(found, key=lambda each: max((e.used for e in each[0].graphs(each[1])), default=0))


def _evict(victims: list[tuple[Table, Workspace]]) -> bool:
    evicted = bool(victims)
    while victims:
        Table.evict(*victims.pop())
    if evicted:
        _empty_caches()
    return evicted


def _empty_caches() -> None:
    # Freeing waits for the whole device.
    if not session.any_open() and not _go.any_gate_closed():
        for framework in loaded():
            framework.empty_cache()


def release_memory() -> bool:
    """Evicts every graph that is not in use, and says whether there was any."""
    return _evict(_evictable(None))


def made_room_for(error: BaseException) -> bool:
    """Says whether an error was for want of memory, of which there is now more."""
    short = any(each.is_out_of_memory(error) for each in (BUFFERS, *loaded()))
    # The allocator's own callback may have evicted them. PyTorch keeps its cache during a capture.
    if short and not release_memory():
        _empty_caches()
    return short


def leave_room(device: Device) -> None:
    """Evicts graphs until they hold no more than is left. A plain call needs about what its graph
    does, and PyTorch gives no warning before it fails."""
    _tight.discard(device)
    while held := sum(space.held for _, space in _evictable(device)):
        room = min(library.room(device, held) for library in (BUFFERS, *loaded()))
        if held <= room:
            if 16 * held > room:
                _tight.add(device)
            return
        _evict(_evictable(device)[:1])


@functools.cache
def watch_memory(framework: Framework) -> None:
    framework.watch_memory(release_memory)


@_interrupts.contextmanager
def yielding_memory(device: Device) -> Generator[None]:
    """Has graphs evicted when a plain call runs out of memory, and the call go on."""
    with contextlib.ExitStack() as stack:
        for framework in loaded() if device in _tight else ():
            stack.enter_context(framework.retrying(release_memory))
        yield


def is_tight(device: Device) -> bool:
    return device in _tight


def measure(space: Workspace) -> Callable[[], None]:
    """Returns a function that adds to the workspace's account what has been taken since."""

    def reserved() -> int:
        pool = space.framework_pool()
        return sum(each.reserved(space.device, pool) for each in (BUFFERS, *loaded()))

    def settle() -> None:
        space.held = max(space.held + reserved() - before, 1)

    before = reserved()
    return settle
