"""Follows names from object to object."""

from __future__ import annotations

import abc
import collections
import functools
import sys
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from xpuruntime import _core, _frameworks
from xpuruntime._state import values
from xpuruntime._state.nodes import MISSING, Node, Path
from xpuruntime._state.trust import Trust, trust_of, trust_of_type
from xpuruntime._state.values import PLAIN

_MOST_ITEMS = 250_000  # beyond which checking the state would cost more than a replay saves

# Python looks for these unasked, and does without them.
_OPTIONAL = "__bool__", "__len__", "__eq__", "__getattr__", "__getattribute__", "__missing__"

_NO_NAMES: set[str] = set()


class Unwatchable(Exception):
    """Says what a function reaches whose changes cannot be seen, or not quickly."""

    def __init__(self, path: Path, what: str, remedy: str) -> None:
        self.path, self.what, self.remedy = path, what, remedy


class Walk(abc.ABC):
    """An object's contents are noted when it is first reached. Its attributes, and a dict's keys
    where code indexes it by constants alone, are followed only once code that names them runs."""

    def __init__(self, dict_writes: _core.DictWrites) -> None:
        self._dict_writes = dict_writes
        self.nodes: dict[int, Node] = {}
        self.attributes: set[str] = set(_OPTIONAL)
        self.module_attributes: set[str] = set()  # those that may be a module's
        self._keys: dict[str, frozenset[Hashable] | None] = {}
        self._indexed: dict[str, list[Node]] = collections.defaultdict(list)
        # By attribute: the dicts that have it, and what else to do once it is named.
        self._waiting: dict[str, list[Any]] = collections.defaultdict(list)
        self._queue: collections.deque[tuple[Any, Path, str | None]] = collections.deque()
        self._scanners: dict[type, Callable[[Node], None]] = {}
        self._maybe_values: set[type] = set()
        self._modules: list[Node] = []  # their dicts
        self._size = 0

    @abc.abstractmethod
    def _scanner_for(self, kind: type) -> Callable[[Node], None]:
        """Returns what notes the contents of a type's instances."""

    def close(self) -> None:
        """Breaks its own cycles, which would keep the program's objects until a collection."""
        self._waiting.clear()
        self._scanners.clear()

    def add_root(self, value: object, path: Path, constant: bool = False) -> None:
        """A constant root is one that no call passes, so the guards must keep it."""
        self._reach(value, path)
        self._drain()
        if constant and (node := self.nodes.get(id(value))) is not None:
            node.constant = True

    def add_globals(self, space: dict[str, Any], names: Iterable[str], whole: bool) -> None:
        node = self._dict_of(space, (None, True, ""), owner=None)
        self._follow_keys(node, None if whole else frozenset(names))
        self._drain()

    def add_module(self, name: str) -> None:
        """Notes what importing a name gives, if it has been imported."""
        if (module := sys.modules.get(name)) is not None:
            node = self._dict_of(sys.modules, (None, True, "sys.modules"))
            assert node.entries is not None
            node.entries.setdefault(name, module)
            self._follow_keys(node, frozenset((name,)))
            self._drain()

    def add_attributes(self, names: Iterable[str]) -> None:
        """Notes attributes that code may use in any way."""
        known, keys = self.module_attributes, self._keys
        if not (names := [n for n in names if n not in known or keys.get(n, ()) is not None]):
            return
        for name in names:
            self._index(name, None)
        self._name(names)
        self._drain()

    def widen(self, node: Node) -> None:
        """Follows every attribute of an object."""
        if node.widened:
            return
        node.widened, value = True, node.value
        kind = value if issubclass(type(value), type) else type(value)
        if (space := self.nodes.get(id(_core.instance_dict(value)))) is not None and (
            not isinstance(value, types.ModuleType)
            or (
                trust_of(value.__name__) is Trust.PROGRAM
                and value.__name__ not in _frameworks.NAMES
            )
        ):
            self._follow_keys(space, None)
        classes = (base for base in kind.__mro__ if trust_of_type(base) is Trust.PROGRAM)
        own = [item for base in classes for item in vars(base).items() if item[0][:2] != "__"]
        data = (
            name
            for name, member in own
            if not (callable(member) or isinstance(member, (property, classmethod)))
        )
        self.add_attributes([*data, *(name for _, name in values.slots_of(kind))])

    def _reach(self, value: object, path: Path, name: str | None = None) -> None:
        if type(value) not in PLAIN and value is not MISSING:
            self._queue.append((value, path, name))

    def _drain(self) -> None:
        while self._queue:
            value, path, name = self._queue.popleft()
            kind = type(value)
            if (node := self.nodes.get(id(value))) is None:
                if (scan := self._scanners.get(kind)) is None:
                    scan = self._scanners[kind] = self._scanner_for(kind)
                if kind in self._maybe_values and values.is_value(value):
                    if kind.__flags__ & values.MADE_AT_RUN_TIME:  # as a named tuple's is
                        self._reach(kind, path)
                    continue
                node = self.nodes[id(value)] = Node(value, path)
                if issubclass(kind, dict):
                    self._dict_writes.watch(value)
                if kind is collections.OrderedDict and not value:  # a layer has several, for hooks
                    node.entries, node.whole = {}, True
                else:
                    scan(node)
            if kind is dict and not node.whole:
                if name is not None:
                    self._indexed[name].append(node)
                self._follow_keys(node, self._keys.get(name, frozenset()) if name else None)

    def _name(self, names: Iterable[str], of_modules: bool = True) -> None:
        for name in names:
            if name not in self.attributes:
                self.attributes.add(name)
                for waiting in self._waiting.pop(name, ()):
                    if type(waiting) is Node:
                        self._follow(waiting, name)
                    else:
                        waiting()
            if of_modules and name not in self.module_attributes:
                self.module_attributes.add(name)
                for node in self._modules:
                    if name in (node.entries or ()):
                        self._follow(node, name)

    def attributes_of(self, node: Node) -> set[str]:
        """Returns the attributes that code may have looked for in a dict."""
        if not node.holds_attributes:
            return _NO_NAMES
        return (
            self.module_attributes if isinstance(node.owner, types.ModuleType) else self.attributes
        )

    def _when_named(self, name: str, action: Callable[..., None], *args: Any) -> None:
        if name in self.attributes:
            action(*args)
        else:
            self._waiting[name].append(functools.partial(action, *args))

    def _index(self, name: str, keys: frozenset[Hashable] | None) -> None:
        known = self._keys.get(name, frozenset())
        if known is not None and (keys is None or not keys <= known):
            self._keys[name] = None if keys is None else keys | known
            for node in self._indexed.get(name, ()):
                self._follow_keys(node, keys)

    def _follow(self, node: Node, key: Any) -> None:
        assert node.entries is not None
        if not node.whole and key not in node.followed:
            node.followed.add(key)
            if type(value := node.entries[key]) not in PLAIN:
                path = node.path_to(key)
                self._queue.append((value, path, key if path[1] else None))

    def _follow_keys(self, node: Node, keys: frozenset[Hashable] | None) -> None:
        """None is all of them."""
        assert node.entries is not None
        if node.whole or (keys is None and node.value is sys.modules):
            return
        if keys is None:
            node.whole = True
            self._count(node, len(node.entries))
            for key, value in node.entries.items():
                if type(key) not in PLAIN:
                    self._reach(key, (node.path, False, ...))
                if type(value) not in PLAIN:
                    self._reach(value, node.path_to(key))
        else:
            node.keys |= keys
            for key in keys:
                if key in node.entries:
                    self._follow(node, key)

    def _count(self, node: Node, items: int) -> None:
        self._size += items
        if self._size > _MOST_ITEMS:
            raise Unwatchable(
                node.path, "has too many items to check", "pass the part that it uses"
            )

    def _dict_of(self, space: dict[str, Any], path: Path, owner: object = MISSING) -> Node:
        """Notes the dict of an instance, or else of a class or a module, which is its `owner`."""
        if (node := self.nodes.get(id(space))) is None:
            node = self.nodes[id(space)] = Node(space, path)
            self._dict_writes.watch(space)
            self._scan_dict(node)
        if owner is not MISSING:
            node.owner, node.constant = (node.owner or space) if owner is None else owner, True
        return node

    def _add_attributes_of(self, space: dict[str, Any], path: Path, owner: Any = MISSING) -> None:
        node = self._dict_of(space, path, owner)
        if not node.holds_attributes:
            node.holds_attributes = True
            if isinstance(node.owner, types.ModuleType):
                self._modules.append(node)
                for name in self.module_attributes.intersection(node.entries or ()):
                    self._follow(node, name)
                return
            for name in node.entries or ():
                if name in self.attributes:
                    self._follow(node, name)
                else:
                    self._waiting[name].append(node)

    def _scan_dict(self, node: Node) -> None:
        value, node.followed = node.value, set()
        if value is sys.modules:  # that it fills is no change, so `add_module` gives it entries
            node.entries, node.constant = {}, True
        else:
            node.entries = value.copy() if type(value) is dict else dict(dict.items(value))
