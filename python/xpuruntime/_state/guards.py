"""A snapshot in the form that `cgo/python/guards.c` checks, which keeps no object of the program's.

Objects are compared by their contents, so an equal one may take another's place.

Two things that the check and the tracer use have no public counterpart in CPython.
`_PyObject_GetDictPtr` says where an object keeps its dict, and asking for the dict itself would add
a fifth to a half to a check. The thread state's `c_profilefunc` and `c_profileobj` let the tracer
pass events on to a profiler that is written in C, and put it back afterwards.
"""

from __future__ import annotations

import reprlib
import threading
import types
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from xpuruntime import _core
from xpuruntime._state import values
from xpuruntime._state.causes import is_library
from xpuruntime._state.nodes import MISSING, Node, Path, Probe, names_in, spell
from xpuruntime._state.snapshot import Snapshot
from xpuruntime._state.values import PLAIN

PICK, FIELDS, SEQUENCE, ITERATED, MAPPING, NAMESPACE, TENSOR, PROBES = range(8)
SAME, EQUAL, BIND, ALIAS = range(4)
_MOST_LISTED = 16


class Difference(NamedTuple):
    path: Path
    was: str | None  # if it was a plain value
    moved: bool  # it is an array that lies elsewhere


class _Check:
    """One node of the C module's. `edges` holds a key, a mode and a value or a check for each."""

    def __init__(self, kind: int, node: Node, detail: object = None) -> None:
        self.kind, self.detail, self.path = kind, detail, node.path
        self.type = None if node.value is MISSING else type(node.value)
        self.by_name = node.holds_attributes or kind in (FIELDS, PROBES) or node.owner is not None
        self.bound: Any = node.value if node.constant else MISSING
        self.edges: list[Any] = []
        self.distinct, self.index, self.is_array = False, 0, node.library is not None


class Guards:
    """`roots` gives the index of each object that a check is handed, with that object.

    A check that passes returns the present object for each of `wanted`.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        roots: Iterable[tuple[int, Any, Path]],
        settings: Iterable[Probe],
        wanted: Iterable[object] = (),
    ) -> None:
        builder = _Builder(snapshot)
        start = Node(MISSING, (None, True, ""))
        listed = list(roots)
        builder.add(_Check(PICK, start), [(index, value) for index, value, _ in listed])
        self._root_paths = [path for _, _, path in listed]
        start.probes = tuple(settings)
        builder.add_probes(start)
        builder.run()
        checks = sorted(builder.checks, key=lambda check: check.kind == PROBES)
        for index, check in enumerate(checks):
            check.index = index
        nodes = [(c.kind, c.type, c.detail, c.distinct, c.bound, len(c.edges) // 3) for c in checks]
        edges = [e.index if type(e) is _Check else e for check in checks for e in check.edges]
        indices = tuple(builder.entries[id(value)].index for value in wanted)
        found = snapshot.nodes.values()
        runs_python = any(_runs_python(n) for n in found if n.iterate or n.keys or n.fields)
        self._guards = _core.Guards(tuple(nodes), tuple(edges), indices, MISSING, runs_python)
        self.check, self.among = self._guards.check, self._guards.among
        self._checks, self._names = checks, builder.names

    def difference(self) -> Difference:
        """Says where the last check failed."""
        check, edge = self._checks[self._guards.failed_node], self._guards.failed_edge
        if edge < 0:
            return Difference(check.path, None, check.kind == TENSOR)
        path, (mode, expected) = self._path(check, edge), check.edges[3 * edge + 1 : 3 * edge + 3]
        plain = mode <= EQUAL and type(expected) in PLAIN and (check.kind != PROBES or path[2])
        moved = check.is_array and check.kind == PROBES and edge == 0
        return Difference(path, reprlib.repr(expected) if plain else None, moved)

    def describe(self, codes: Iterable[types.CodeType]) -> str:
        """Lists the nearest of the values and arrays that it checks, the user's own first."""
        own = {name for path in self._root_paths for name in names_in(path)[-1:]}
        for code in codes:
            if not is_library(code.co_filename):
                own.update(code.co_names, code.co_freevars)
        paths = [check.path for check in self._checks if check.is_array]
        settings = False
        for check in self._checks:
            if check.kind == PROBES and check.type is None:
                settings = bool(check.edges)
            elif not check.is_array:
                step = 2 if check.kind == MAPPING else 1
                edges = range(step - 1, len(check.edges) // 3, step)
                plain = (edge for edge in edges if check.edges[3 * edge + 1] == EQUAL)
                paths += [self._path(check, edge) for edge in plain]
        distant = {spell(path): own.isdisjoint(names_in(path)[-1:]) for path in paths}
        names = sorted(
            (name for name in distant if "__" not in name),
            key=lambda name: (distant[name], "._" in f".{name}", name.count(".") + name.count("[")),
        )
        listed = [f"`{name}`" for name in names[:_MOST_LISTED]]
        if len(names) > _MOST_LISTED:
            listed.append(f"{len(names) - _MOST_LISTED} more values and arrays")
        return ", ".join([*listed, *["PyTorch's switches"] * settings, "the code that ran"])

    def _path(self, check: _Check, edge: int) -> Path:
        key = check.edges[3 * edge]
        if check.kind == PICK:
            return self._root_paths[edge]
        if check.kind == MAPPING:
            key = check.edges[3 * edge - 1]
        elif check.kind in (FIELDS, PROBES):
            key = self._names[key]
        elif check.kind != NAMESPACE:
            key = edge
        return check.path, check.by_name, key if type(key) in (str, int) else ...


def _runs_python(node: Node) -> bool:
    """Says whether a check may call a key's `__hash__`, or a thread-local object's `__init__`."""
    if node.entries is None or node.holds_attributes or node.owner is not None:
        return issubclass(kind := type(node.value), threading.local) and kind is not threading.local
    hashes = node.iterate is not None or (bool(node.keys) and not node.whole)
    return hashes and not PLAIN.issuperset(map(type, node.entries))


class _Builder:
    def __init__(self, snapshot: Snapshot) -> None:
        self._nodes = snapshot.nodes
        self._snapshot = snapshot
        self._name_lists: dict[int, dict[Any, None]] = {}
        self.checks: list[_Check] = []
        self.entries: dict[int, _Check] = {}  # by object, the check that its parent binds
        self.names: dict[Any, str] = {...: ""}  # of getters and probes
        self._pending: list[tuple[_Check, Sequence[tuple[Any, Any]]]] = []

    def add(self, check: _Check, children: Sequence[tuple[Any, Any]] = ()) -> _Check:
        self.checks.append(check)
        self._pending.append((check, children))
        return check

    def add_probes(self, node: Node) -> _Check:
        check = self.add(_Check(PROBES, node))
        for probe in node.probes:
            check.edges += probe.read, SAME, probe.value
            self.names[probe.read] = probe.name
        return check

    def run(self) -> None:
        for node in self._nodes.values():
            if node.constant and (check := self._add_parts(node)) is not None:
                check.distinct = node.distinct and node.owner is None
        # The list grows meanwhile. Its order is that of the checks, so a parent binds each first.
        for check, children in self._pending:
            edges = check.edges
            for key, value in children:
                plain = type(value) in PLAIN
                edges += (key, EQUAL, value) if plain else self._edge(key, value, check)

    def _edge(self, key: Any, value: Any, parent: _Check) -> tuple[Any, int, Any]:
        if type(value) is _Check:
            return key, BIND, value
        if (entry := self.entries.get(id(value))) is not None:
            return key, ALIAS, entry
        if (node := self._nodes.get(id(value))) is None:
            return key, EQUAL if values.is_value(value) else SAME, value
        if node.constant or (parent.bound is not MISSING and self._is_idle(node)):
            return key, SAME, value
        entry = self.entries[id(value)] = self._add_parts(node) or self.add(_Check(FIELDS, node))
        entry.distinct = node.distinct
        return key, BIND, entry

    def _is_idle(self, node: Node) -> bool:
        """Says whether it is a function that did not run, or only stands for such."""
        kind, fields = type(node.value), node.fields or {}
        if kind is types.FunctionType:
            return values.GLOBALS not in fields and not self._attributes_of(node)
        inner = (self._nodes.get(id(value)) for name, value in fields.values() if name)
        return kind in (property, staticmethod, classmethod) and all(
            each is None or each.constant or self._is_idle(each) for each in inner
        )

    def _attributes_of(self, node: Node) -> bool:
        space = self._nodes.get(id((node.fields or {}).get(None, ("", None))[1]))
        return space is not None and (space.whole or bool(space.followed))

    def _add_parts(self, node: Node) -> _Check | None:
        """Adds a check for each way in which an object holds state, and returns the first."""
        fields = node.fields or {}
        if not (fields or node.probes or node.layout) and node.items is None:  # as most are
            return None if node.entries is None else self._add_entries(node)
        children = [(getter, value) for getter, (_, value) in fields.items()]
        rarely_has_any = node.library is not None or type(node.value) is types.FunctionType
        if rarely_has_any and not self._attributes_of(node):
            children = [child for child in children if child[0] is not None]
        count = (node.entries is not None) + (node.items is not None)
        count += (node.layout is not None) + bool(node.probes)
        first = None
        if children or count > 1:
            self.names.update((getter, name) for getter, (name, _) in fields.items())
            first = self.add(_Check(FIELDS, node), children)
        parts = []
        if node.entries is not None:
            parts.append(self._add_entries(node))
        if node.items is not None:
            check = _Check(SEQUENCE if node.iterate is None else ITERATED, node, node.iterate)
            parts.append(self.add(check, [(None, item) for item in node.items]))
        if node.layout is not None:
            parts.append(self.add(_Check(TENSOR, node, node.layout)))
        if node.probes:
            parts.append(self.add_probes(node))
        if first is not None and not node.constant:
            children += [(..., part) for part in parts]
        return first or next(iter(parts), None)

    def _add_entries(self, node: Node) -> _Check:
        entries = node.entries or {}
        if node.whole:
            flat = [(None, each) for pair in entries.items() for each in pair] if entries else []
            return self.add(_Check(MAPPING, node), flat)
        attributes = self._snapshot.attributes_of(node)
        if (names := self._name_lists.get(id(attributes))) is None:
            names = self._name_lists[id(attributes)] = dict.fromkeys(attributes)
        if node.keys:
            names = names | dict.fromkeys(node.keys)
        children = [(key, entries[key]) for key in node.followed]
        return self.add(_Check(NAMESPACE, node, names), children)
