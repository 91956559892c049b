"""Takes the arrays out of a batch, and puts others in their places."""

from __future__ import annotations

import array
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from xpuruntime._executor import tree
from xpuruntime._frameworks.registry import loaded
from xpuruntime._numpy import np
from xpuruntime._state.values import PLAIN

_T = TypeVar("_T")

DEVICE_PROTOCOLS = ("__dlpack__", "__cuda_array_interface__")
_PROTOCOLS = ("__array__", "__array_interface__", *DEVICE_PROTOCOLS)


class _Kept(NamedTuple):
    value: object


class _Opened(NamedTuple):
    shell: tree.Shell
    parts: list[Any]


# A number stands for the array that was taken out at that position.
_Node = int | _Kept | _Opened


def _is_array(value: object) -> bool:
    if isinstance(value, (str, bytes, type)):  # NumPy's strings have the protocols too
        return False
    if isinstance(value, (memoryview, bytearray, array.array)):
        return True
    # A container may answer for any attribute, with its items.
    asked = type(value) if tree.is_container(type(value)) else value
    return any(hasattr(asked, protocol) for protocol in _PROTOCOLS)


class Nest(Generic[_T]):
    """A value as it is now, without its arrays.

    `take` is called with each array, and returns what is to be listed in `taken`, or None to leave
    it in its place. Containers are made anew, and so are other objects that hold a taken array.
    """

    def __init__(self, op: str, value: object, take: Callable[[Any], _T | None]) -> None:
        self.taken: list[_T] = []
        self._op, self._take = op, take
        self._seen: dict[int, _Node] = {}  # what is being looked into, or holds no array
        self._met_again: set[int] = set()
        self._root = self._split(value)
        del self._seen, self._take

    def _split(self, value: Any) -> _Node:
        if type(value) in PLAIN:
            return _Kept(value)
        if id(value) in self._seen:
            self._met_again.add(id(value))
            return self._seen[id(value)]
        if not _is_array(value):
            return self._open(value)
        if (taken := self._take(value)) is None:
            # Its owner may refill it.
            return _Kept(value.copy() if isinstance(value, np.ndarray) else value)
        self.taken.append(taken)
        return len(self.taken) - 1

    def _open(self, value: object) -> _Node:
        is_model = any(isinstance(value, library.program_types) for library in loaded())
        if is_model or (opened := tree.take_apart(value)) is None:
            return _Kept(value)
        (shell, parts), before = opened, len(self.taken)
        self._seen[id(value)] = _Kept(value)
        nodes = [self._split(item) for item in parts[: shell.items]]
        if rest := parts[shell.items :]:
            # An attribute that repeats an item, as in a ModelOutput, stays one with it.
            items = dict(zip(map(id, parts), nodes, strict=False))
            nodes += [items[id(part)] if id(part) in items else self._split(part) for part in rest]
        node = _Opened(shell, nodes)
        if len(self.taken) == before:
            if tree.is_container(type(value)) and id(value) not in self._met_again:
                self._seen[id(value)] = node
            return self._seen[id(value)]
        if id(value) in self._met_again:
            raise TypeError(
                f"{self._op}: a {type(value).__name__} holds arrays and itself, so it cannot be "
                "made anew; put the arrays in a dict"
            )
        del self._seen[id(value)]
        return node

    def release(self) -> list[_T]:
        """Returns `taken`, and keeps it no longer."""
        taken, self.taken = self.taken, []
        return taken

    def fill(self, arrays: Sequence[object]) -> Any:
        """Returns the value with these in the places of those that were taken."""
        return _build(self._root, arrays)


def _build(node: _Node, arrays: Sequence[object]) -> Any:
    if isinstance(node, _Kept):
        return node.value
    if isinstance(node, _Opened):
        return node.shell.build([_build(part, arrays) for part in node.parts])
    return arrays[node]
