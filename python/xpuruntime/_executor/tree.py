"""Takes nested arguments and results apart, and puts them together again.

An object is rebuilt from its parts as they lie, with none of its own code, so a class that keeps
each value twice or refuses changes, as Hugging Face's ModelOutput does, needs no special case.
"""

from __future__ import annotations

import collections
import dataclasses
import struct
import sys
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from xpuruntime import _core
from xpuruntime._frameworks.registry import ARRAY_TYPES
from xpuruntime._numpy import np
from xpuruntime._state import trust
from xpuruntime._state.values import PLAIN, c_base, cached_by_type, slots_of

_BASES: frozenset[type] = frozenset(
    (object, tuple, list, set, frozenset, dict, types.SimpleNamespace)
) | {collections.deque, collections.OrderedDict, collections.defaultdict}
_CONTAINERS = (tuple, list, dict, types.SimpleNamespace, collections.UserDict, collections.UserList)


class Shell(NamedTuple):
    """All of an object but its parts, which are its items, its attributes and its slots."""

    kind: Any
    items: int
    keys: tuple[Any, ...] = ()  # of a dict
    key_bits: Hashable = ()
    attributes: tuple[str, ...] = ()
    slots: tuple[Any, ...] = ()
    setting: Any = None  # a deque's maxlen, or a defaultdict's factory
    is_own_dict: bool = False  # as after `self.__dict__ = self`

    def build(self, parts: list[Any]) -> Any:
        kind, count = self.kind, self.items
        if kind is tuple or kind is list:
            return kind(parts)
        if kind is dict:
            return dict(zip(self.keys, parts, strict=True))
        made = _filled(kind, self.keys, parts[:count], self.setting)
        if self.is_own_dict:
            object.__setattr__(made, "__dict__", made)
        rest = iter(parts[count:])
        if (space := _core.instance_dict(made) if self.attributes else None) is not None:
            space.update(zip(self.attributes, rest, strict=False))
        for slot in self.slots:
            slot.__set__(made, next(rest))
        return made

    def names(self) -> list[tuple[Any, ...]]:
        """Lists the position and any name of each part."""
        labels = self.keys or getattr(self.kind, "_fields", ())
        items = [(at, *labels[at : at + 1]) for at in range(self.items)]
        names = (*self.attributes, *(slot.__name__ for slot in self.slots))
        if items:  # an attribute may repeat an item
            return items + [next((i for i in items if name in i), (name,)) for name in names]
        return list(enumerate(names))


def _filled(kind: type, keys: tuple[Any, ...], items: list[Any], setting: Any) -> Any:
    base: Any = c_base(kind)
    if issubclass(base, (tuple, frozenset)):
        return base.__new__(kind, items)
    made = base.__new__(kind)
    if base is collections.defaultdict:
        base.__init__(made, setting)
    if issubclass(base, dict):
        for key, item in zip(keys, items, strict=True):
            base.__setitem__(made, key, item)
    elif base is collections.deque:
        base.__init__(made, items, setting)
    elif items:
        base.__init__(made, items)
    return made


def take_apart(value: Any) -> tuple[Shell, Sequence[Any]] | None:
    """Returns an object's shell and its parts, unless it holds what Python cannot set."""
    kind = type(value)
    if kind is tuple or kind is list:
        return Shell(kind, len(value)), value
    base: Any = c_base(kind)
    named_in_c = issubclass(base, tuple) and getattr(base, "n_fields", None) == len(value)
    if not (base in _BASES or named_in_c) or kind is object or trust.is_opaque(kind):
        return None
    keys: tuple[Any, ...] = ()
    if issubclass(base, dict):
        keys, parts = tuple(base.keys(value)), list(base.values(value))
    else:
        parts = list(base.__iter__(value)) if hasattr(base, "__iter__") else []
    count, own = len(parts), _core.instance_dict(value)
    space = {} if own is None or own is value else own
    slots = tuple(slot for slot, name in slots_of(kind) if hasattr(value, name))
    parts += (*space.values(), *(slot.__get__(value) for slot in slots))
    setting = None
    if base is collections.deque or base is collections.defaultdict:
        setting = value.maxlen if base is collections.deque else value.default_factory
    key_bits = tuple(map(bits, keys))
    return Shell(kind, count, keys, key_bits, tuple(space), slots, setting, own is value), parts


@cached_by_type
def is_container(kind: type) -> bool:
    """Says whether an argument's arrays are the call's own, and not the program's state."""
    pytree = getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", ())
    return issubclass(kind, _CONTAINERS) or dataclasses.is_dataclass(kind) or kind in pytree


# None for a leaf. For a container, its Shell and the Structure of each part.
Structure = tuple[Shell, tuple[Any, ...]] | None


def split(value: Any, leaves: list[Any], containers: list[Any]) -> Structure:
    """Appends a value's leaves and its containers to two lists, and returns the hashable rest."""
    kind: Any = type(value)
    opened = None
    if kind not in PLAIN and kind not in ARRAY_TYPES and is_container(kind):
        opened = take_apart(value)
    if opened is None:
        leaves.append(value)
        return None
    children = tuple([split(part, leaves, containers) for part in opened[1]])
    containers.append(value)
    return opened[0], children


def join(
    structure: Structure,
    leaves: Iterator[Any],
    containers: list[Any],
    choose: Callable[[Any], Any] = lambda made: made,
) -> Any:
    """Undoes `split`, with new containers, which it lists in the same order.

    `choose` may put another in the place of each.
    """
    if structure is None:
        return next(leaves)
    shell, children = structure
    parts = [join(child, leaves, containers, choose) for child in children]
    containers.append(choose(shell.build(parts)))
    return containers[-1]


def bits(value: Any) -> Hashable:
    """Returns a key that tells apart what `==` does not: 1, 1.0 and True, or 0.0 and -0.0."""
    kind: Any = type(value)
    if kind is str:
        return value  # type: ignore[no-any-return]
    if issubclass(kind, float):
        return kind, struct.pack("d", value)
    if issubclass(kind, complex):
        return kind, struct.pack("dd", value.real, value.imag)
    if kind in PLAIN:
        return kind, value
    if issubclass(kind, (np.generic, np.ndarray)):
        return kind, value.dtype, value.shape, value.strides, value.tobytes()
    if issubclass(kind, tuple):
        return kind, tuple(map(bits, value))
    return kind, value


def is_host_array(kind: type) -> bool:
    """Says whether it is NumPy's own array, or that of `host_view`."""
    return kind is np.ndarray or issubclass(kind, _core.HostArrayBase)


@cached_by_type
def is_keyed_by_value(kind: type) -> bool:
    """Says whether arguments are compared by `bits`, and not looked into."""
    if is_host_array(kind) or issubclass(kind, np.generic):
        return True
    compares = kind.__eq__ is not object.__eq__ and kind.__hash__ is not None
    calls = any("__call__" in vars(base) for base in kind.__mro__)
    in_c = c_base(kind) is kind and not issubclass(kind, (frozenset, slice))
    return compares and not calls and (in_c or trust.is_opaque(kind))
