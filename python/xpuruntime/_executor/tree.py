"""Takes nested arguments and results apart into leaves, and puts them together again."""

from __future__ import annotations

import collections
import dataclasses
import gc
import struct
import types
from collections.abc import Hashable, Iterator
from typing import Any

from xpuruntime._frameworks.libraries import ARRAY_TYPES, library_of
from xpuruntime._numpy import np
from xpuruntime.buffer import Buffer

# None for a leaf. For a container: its type, its labels, and the Structure of each item.
Structure = tuple[type, Any, tuple[Any, ...]] | None

_EXACT = frozenset((int, bool, str, bytes, type(None)))
PLAIN = _EXACT | {float}
_LEAVES = PLAIN | {Buffer}
_MOST_SEARCHED = 10_000  # objects; through a logger, say, one can reach all of the program


def as_buffer(leaf: object) -> Buffer | None:
    """Returns the memory of a leaf that is ours, and refuses an array that is no framework's."""
    if isinstance(leaf, Buffer):
        return leaf
    kind = type(leaf)
    foreign = hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__")
    if foreign and library_of(leaf) is None and not isinstance(leaf, (np.ndarray, np.generic)):
        raise TypeError(
            f"graphed call: cannot capture work on a {kind.__module__}.{kind.__qualname__}; "
            "pass a Buffer, a PyTorch tensor or a CuPy array"
        )
    return None


def hidden_arrays(leaf: object) -> Iterator[object]:
    """Yields the device arrays that an ordinary object refers to, the nearest first."""
    found: list[Any] = [leaf]
    seen = {id(leaf)}
    for each in found:
        kind: Any = type(each)  # `isinstance` would run the code of a proxy
        if kind is Buffer or library_of(each):
            yield each
        elif len(found) < _MOST_SEARCHED and not issubclass(kind, (type, types.ModuleType)):
            if kind is types.FunctionType:
                referents = [each.__closure__, each.__defaults__, each.__kwdefaults__]
            else:
                referents = gc.get_referents(each)
            new = {id(r): r for r in referents if id(r) not in seen and type(r) not in PLAIN}
            seen.update(new)
            found += new.values()


def split(value: Any, leaves: list[Any]) -> Structure:
    """Appends the leaves of a value to a list, and returns the hashable rest."""
    kind = type(value)
    if kind in _LEAVES or kind in ARRAY_TYPES:
        leaves.append(value)
        return None
    labels: Any = None
    if isinstance(value, (tuple, list)):
        parts: Any = value
    elif isinstance(value, dict):
        factory = getattr(value, "default_factory", None)
        labels, parts = (tuple(value), tuple(map(bits, value)), factory), value.values()
    elif kind is types.SimpleNamespace or dataclasses.is_dataclass(kind):
        fields = () if kind is types.SimpleNamespace else dataclasses.fields(kind)
        named = {f.name: getattr(value, f.name) for f in fields} | getattr(value, "__dict__", {})
        labels, parts = tuple(named), named.values()
    else:
        leaves.append(value)
        return None
    return kind, labels, tuple([split(part, leaves) for part in parts])


def join(structure: Structure, leaves: Iterator[Any]) -> Any:
    """Undoes `split`, with new containers."""
    if structure is None:
        return next(leaves)
    kind: Any
    kind, labels, children = structure
    parts = [join(child, leaves) for child in children]
    if labels is None:
        return kind._make(parts) if hasattr(kind, "_make") else kind(parts)
    if issubclass(kind, dict):
        keys, _, factory = labels
        made = kind(factory) if issubclass(kind, collections.defaultdict) else kind()
        made.update(zip(keys, parts, strict=True))
        return made
    made = kind.__new__(kind)
    for name, item in zip(labels, parts, strict=True):
        object.__setattr__(made, name, item)  # a dataclass may be frozen
    return made


def count(structure: Structure) -> int:
    """Returns the number of leaves."""
    return 1 if structure is None else sum(map(count, structure[2]))


def items(structure: Structure) -> list[tuple[tuple[Any, ...], range]]:
    """Lists a container's items: the position and any name of each, and which leaves are its.

    A leaf counts as its own item 0.
    """
    if structure is None:
        return [((0,), range(1))]
    kind, labels, children = structure
    names = labels[0] if issubclass(kind, dict) else labels or getattr(kind, "_fields", ())
    listed, first = [], 0
    for position, child in enumerate(children):
        leaves = range(first, first := first + count(child))
        listed.append(((position, *names[position : position + 1]), leaves))
    return listed


def bits(value: Any) -> Hashable:
    """Returns a key that tells apart what `==` does not: 1, 1.0 and True, or 0.0 and -0.0."""
    kind: Any = type(value)
    if kind in _EXACT:
        return kind, value
    if isinstance(value, float):
        return kind, struct.pack("d", value)
    if isinstance(value, complex):
        return kind, struct.pack("dd", value.real, value.imag)
    if isinstance(value, (np.generic, np.ndarray)) and not value.dtype.hasobject:
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, bytearray):
        return kind, bytes(value)
    if isinstance(value, tuple):
        return kind, tuple(map(bits, value))
    if isinstance(value, (set, frozenset)):
        return kind, frozenset(map(bits, value))
    if isinstance(value, slice):
        return kind, bits((value.start, value.stop, value.step))
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"graphed call: a {kind.__qualname__} is not hashable, so calls cannot be compared; "
            "pass its parts, or list it in static_args"
        ) from None
    return kind, value


class Same:
    """A key that is equal only for the very same object, which it keeps alive."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value
