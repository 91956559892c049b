"""An executor's graphs, and when they go.

A graph may be dropped from a destructor or an allocator's callback, on any thread, at any moment.
So nothing here takes a lock, and a list is replaced, never changed. What a race could do is to lose
a graph, or to bring one back whose guards no call will pass.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import weakref
from collections.abc import Hashable, Iterator
from types import CodeType
from typing import Any

from xpuruntime import _go, _shortage
from xpuruntime._executor import plain
from xpuruntime._executor.budget import Budget
from xpuruntime._executor.call import Call
from xpuruntime._executor.contest import Contest
from xpuruntime._executor.options import Lengths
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

_MOST_REFUSALS, _MOST_RESERVED = 64, 8

tick = itertools.count(1).__next__
_tables: weakref.WeakSet[Table] = weakref.WeakSet()
_tight: set[Device] = set()  # where graphs hold a fair part of the memory that could be had


@dataclasses.dataclass(eq=False)
class _Entry:
    """What to do with a call whose key and state fit."""

    key: Hashable
    guards: Guards
    budget: Budget
    codes: list[CodeType]
    used: int = dataclasses.field(default_factory=tick, init=False)


@dataclasses.dataclass(eq=False)
class Refusal(_Entry):
    cause: Cause  # for which the call runs directly


@dataclasses.dataclass(eq=False)
class Replay(_Entry):
    recording: Recording
    arguments: str
    # It goes with the first of these to go. Once it is in a table, they are weak references.
    owners: list[object]
    bucket: Lengths = ()
    key_in_any_bucket: Hashable = None
    verified: Verified | None = None  # if its padding must be tested
    digest: list[object] | None = None  # until a second capture has given the same
    contest: Contest | None = None  # until it is decided
    branches: str = ""  # what came of that

    def explain(self) -> str:
        graph = self.recording.graph
        own = sum(node.kind != "foreign" for node in graph.nodes)
        backward = [each._foreign_operations() for each in self.recording.graphs[1:]]
        return (
            f"{own + graph._foreign_operations()} operations on {graph.device}, "
            f"{''.join(f'{count} of PyTorch in a backward pass, ' for count in backward)}"
            f"for ({self.arguments})\n  depends on {self.guards.describe(self.codes)}"
            + (f"\n  {self.branches}" if self.branches else "")
        )


Entry = Refusal | Replay


class Table:
    """`pinned` graphs stay when memory is short, since no call could make them again."""

    def __init__(self, most: int, pinned: bool) -> None:
        self.entries: dict[Hashable, list[Entry]] = {}
        self.outlived: dict[Hashable, None] = {}  # keys whose graph went with an array
        self._spaces: list[Workspace] = []
        self._most, self._pinned = most, pinned
        _tables.add(self)
        _shortage.evict_graphs = release_memory

    def all(self) -> list[Entry]:
        return [entry for entries in list(self.entries.values()) for entry in entries]

    def graphs(self, space: Workspace | None = None) -> list[Replay]:
        return [e for e in self.all() if type(e) is Replay and space in (None, e.recording.space)]

    def in_other_buckets(self, call: Call) -> Iterator[Replay]:
        """Yields the graphs that differ from a call in nothing else, the smallest first."""
        key = call.key_in_any_bucket() if call.bucket else object()
        graphs = [
            e for e in self.graphs() if e.bucket != call.bucket and e.key_in_any_bucket == key
        ]
        graphs.sort(key=lambda entry: math.prod(entry.bucket))
        return (entry for entry in graphs if entry.guards.check(call.leaves) is not None)

    def clear(self) -> None:
        self.entries, self._spaces, self.outlived = {}, [], {}

    def workspace(self, stream: Stream) -> Workspace:
        """Returns one that no backward pass has reserved."""
        for space in self._spaces:
            if space.device is stream.device and space.reservation() is None:
                return space
        self._spaces = [*self._spaces, space := Workspace(stream, made_room_for)]
        return space

    def is_full(self) -> bool:
        """Says whether as many calls await their backward passes as may."""
        return sum(space.reservation() is not None for space in self._spaces) >= _MOST_RESERVED

    def add(self, entry: Entry) -> None:
        if type(entry) is Replay:
            forget = functools.partial(_forget, weakref.ref(self), weakref.ref(entry))
            entry.owners = [weakref.ref(each, forget) for each in entry.owners if each is not None]
        self.promote(entry)
        rivals = [each for each in self.all() if type(each) is type(entry)]
        most = self._most if type(entry) is Replay else _MOST_REFUSALS
        for oldest in sorted(rivals, key=lambda each: each.used)[:-most]:
            self.drop(oldest)
        if type(entry) is Replay:
            self.arrange(entry.recording)

    def arrange(self, newest: Recording) -> None:
        layouts = [each.recording.slab_layout for each in self.graphs(newest.space)]
        try:
            newest.space.arrange(layouts, newest.touches)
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
        if type(entry) is Replay and not self.graphs(entry.recording.space):
            entry.recording.space.trim()

    def evict(self, space: Workspace) -> None:
        """Drops a workspace's graphs, all of which must go for their pools to come back."""
        with contextlib.suppress(XpuRuntimeError):  # this thread may be capturing
            if not _go.any_gate_closed():
                space.released.synchronize()
        self._spaces = [each for each in self._spaces if each is not space]
        for entry in self.graphs(space):
            self.drop(entry)
        space.held = 0


def _forget(table: weakref.ref[Table], entry: weakref.ref[Replay], _: object) -> None:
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
        for space in table._spaces
        if not table._pinned and device in (None, space.device) and space.held and not space.busy
    ]
    return sorted(found, key=lambda each: max((e.used for e in each[0].graphs(each[1])), default=0))


def _evict(victims: list[tuple[Table, Workspace]]) -> bool:
    evicted = bool(victims)
    while victims:
        Table.evict(*victims.pop())
    if evicted:
        empty_caches()
    return evicted


def empty_caches() -> None:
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
        empty_caches()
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


def is_tight(device: Device) -> bool:
    return device in _tight


@functools.cache
def watch_memory(framework: Framework) -> None:
    framework.watch_memory(release_memory)


def run_yielding_memory(call: Call, *how: Any) -> Any:
    """Calls `plain.run`. If that runs out of memory, graphs are evicted and it goes on."""
    if call.device not in _tight:
        return plain.run(call, *how)
    with contextlib.ExitStack() as stack:
        for framework in loaded():
            stack.enter_context(framework.retrying(release_memory))
        return plain.run(call, *how)


def is_reserved(entry: Entry | None) -> bool:
    return isinstance(entry, Replay) and entry.recording.space.reservation() is not None
