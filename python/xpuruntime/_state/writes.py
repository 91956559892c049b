"""Tells a capture's changes, which are undone, from those that other threads make meanwhile.

A dict watcher says who wrote an entry, and the tracer which other containers the code could have
written. An effect that another thread has built on cannot be undone at all.
"""

from __future__ import annotations

import collections
import contextvars
import random
import sys
from typing import Any

from xpuruntime import _core
from xpuruntime._numpy import np
from xpuruntime._state.bytecode import Names
from xpuruntime._state.effects import Change
from xpuruntime._state.nodes import MISSING, names_in

_MUTABLE = (list, set, dict, collections.deque, bytearray, random.Random)
_READS = frozenset(("get", "keys", "values", "items", "copy", "index", "count", "getstate"))
WRITING_MODULES = frozenset(("_heapq", "_bisect", "_operator"))  # change their arguments
_GROWTH = dict.fromkeys(("append", "appendleft", "add", "insert"), 1)
_GROWTH |= dict.fromkeys(("pop", "popleft", "remove", "discard"), -1)
_RESEEDS = frozenset(("seed", "manual_seed", "setstate", "set_state", "set_rng_state"))


def has_other_threads() -> bool:
    return len(sys._current_frames()) > 1


class Writes:
    """Python says who wrote a dict's entry, where it can. Beside other threads, any other change is
    this one's only if its code could have made it."""

    def __init__(self) -> None:
        self.shared = has_other_threads()
        self.dicts = _core.DictWrites()
        self.assigned: set[str] = set()
        self.assigns_any = self._reseeds = False
        self.touched: set[int] = set()  # the containers that this thread may have written
        self._growth = collections.Counter[int]()  # what is pushed and popped again leaves nothing

    def add_code(self, names: Names) -> None:
        self.assigned |= names.assigned
        self.assigns_any |= names.assigns_any
        self._reseeds |= not _RESEEDS.isdisjoint(names.attributes)

    def start_run(self) -> bool:
        """Says whether the first other thread has come since the last, as a logger's may."""
        self.touched.clear()
        self._growth.clear()
        before, self.shared = self.shared, self.shared or has_other_threads()
        return self.shared and not before

    def note_method(self, builtin: Any) -> bool:
        """Says whether a C method is one that may change its object."""
        name, owner = builtin.__name__, builtin.__self__
        in_place = name.endswith("_") and not name.endswith("__")  # as PyTorch names those
        if name in _READS or not (in_place or issubclass(type(owner), (*_MUTABLE, np.ndarray))):
            return False
        if name in _GROWTH:
            self._growth[id(owner)] += _GROWTH[name]
        else:
            self.touched.add(id(owner))
        return True

    def may_have_made(self, change: Change) -> bool:
        value, names = change.node.value, names_in(change.path)[:1]
        if change.key is not MISSING and (theirs := self.dicts.by_others) is not None:
            key = change.key if type(change.key) in (str, int) else None
            return theirs.isdisjoint(((id(value), key), (id(value), None)))
        if not self.shared or issubclass(type(value), contextvars.ContextVar):
            return True
        if change.name is not None:
            return self.assigns_any or change.name in self.assigned
        if id(value) in self.touched or self._growth[id(value)]:
            return True
        if change.node.untouched and self._reseeds:
            return True
        moved = change.node.library is not None and "data" in self.assigned
        return moved or not self.assigned.isdisjoint(names)  # as by `+=`
