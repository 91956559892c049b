"""What differs from a snapshot, and how to put it back."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from xpuruntime._state import values
from xpuruntime._state.nodes import MISSING, Node, Path, Probe
from xpuruntime._state.snapshot import Snapshot


class Change(NamedTuple):
    node: Node
    path: Path
    initial: bool  # it gives a first value to something, as lazy initialisation does
    undo: Callable[[], object] | None
    name: str | None = None  # of an attribute or a global, which only code that names it can set
    replaced: tuple[tuple[Any, Any], ...] = ()  # each old value, with the new
    key: Any = MISSING  # of a dict's entry


def changes(snapshot: Snapshot) -> Iterator[Change]:
    for node in snapshot.nodes.values():
        if node.value is sys.modules:  # which only imports fill
            continue
        if node.entries or (node.entries is not None and dict.__len__(node.value)):
            if rewritten := not _same_entries(node.value, node.entries):
                yield from _changed_entries(node, snapshot.attributes_of(node))
            ordered = node.whole and node.owner is None and not node.holds_attributes
            if ordered and (rewritten or node.iterate):
                yield from _changed_order(node)
        if node.items is not None and node.entries is None and not isinstance(node.value, tuple):
            now = tuple((node.iterate or list.__iter__)(node.value))
            if not _identical(now, node.items):
                grew = isinstance(node.value, set) and node.value.issuperset(node.items)
                replaced = tuple(zip(node.items, now, strict=False))
                undo = functools.partial(_restore_items, node)
                yield Change(node, node.path, grew, undo, replaced=replaced)
        for getter, (name, before) in node.fields.items() if node.fields else ():
            if getter is not None and (new := values.read_field(getter, node.value)) is not before:
                undo = functools.partial(_restore_field, node.value, getter, before)
                path = node.path, True, name
                yield Change(node, path, _is_unset(before), undo, None, ((before, new),))
        if node.library is not None and node.library.describe(node.value) != node.layout:
            yield Change(node, node.path, False, node.restore)
        if node.probes:
            for change in changed_probes(node, node.probes):
                yield change._replace(undo=change.undo or node.restore)


def changed_probes(node: Node, probes: tuple[Probe, ...]) -> Iterator[Change]:
    for name, read, before, write in probes:
        with contextlib.suppress(Exception):  # what can no longer be read has changed
            if (read() if node.value is MISSING else read(node.value)) == before:
                continue
        undo = write and functools.partial(write, node.value, before)
        yield Change(node, (node.path, True, name), False, undo)


def _is_unset(value: object) -> bool:
    return value is MISSING or value is None or value is False or type(value) is object


def _identical(now: Any, before: Any) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _same_entries(now: Any, before: Any) -> bool:
    return _identical(dict.values(now), before.values()) and _identical(dict.keys(now), before)


def _changed_entries(node: Node, attributes: set[str]) -> Iterator[Change]:
    now, before = node.value, node.entries or {}
    for key in list({**before, **dict(dict.items(now))}):
        watched = node.whole or key in node.keys or key in attributes
        old = before.get(key, MISSING)
        if watched and (new := dict.get(now, key, MISSING)) is not old:
            undo = functools.partial(_restore_entry, node, key, old)
            path = node.path_to(key)
            name = key if path[1] else None
            yield Change(node, path, _is_unset(old), undo, name, ((old, new),), key)


def _changed_order(node: Node) -> Iterator[Change]:
    before = tuple(node.items or node.entries or ())
    now = tuple((node.iterate or dict.__iter__)(node.value))
    if not _identical(now[: len(before)], before):
        yield Change(node, node.path, False, functools.partial(_restore_order, node.value, before))


def _restore_order(target: Any, keys: tuple[Any, ...]) -> None:
    for key in filter(functools.partial(dict.__contains__, target), keys):
        if isinstance(target, collections.OrderedDict):
            collections.OrderedDict.move_to_end(target, key)
        else:
            dict.__setitem__(target, key, dict.pop(target, key))


def _restore_entry(node: Node, key: Any, value: object) -> None:
    target: Any = node.value
    base: Any = collections.OrderedDict if isinstance(target, collections.OrderedDict) else dict
    store, delete = base.__setitem__, base.__delitem__
    if isinstance(node.owner, type):  # which caches its attributes
        target, store, delete = node.owner, type.__setattr__, type.__delattr__
    if value is MISSING:
        delete(target, key)
    else:
        store(target, key, value)


def _restore_items(node: Node) -> None:
    base: Any = next(b for b in (list, set, collections.deque) if isinstance(node.value, b))
    base.clear(node.value)
    (base.update if base is set else base.extend)(node.value, node.items or ())


def _restore_field(owner: object, getter: Any, value: object) -> None:
    with contextlib.suppress(AttributeError):  # it cannot be set
        if value is MISSING:
            getter.__delete__(owner)
        elif isinstance(owner, contextvars.ContextVar):
            owner.set(value)
        else:
            getter.__set__(owner, value)
