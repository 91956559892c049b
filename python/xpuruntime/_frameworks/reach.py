"""Finds the frameworks' arrays that a call can reach, and knows when it may have missed some."""

from __future__ import annotations

import collections
import functools
import gc
import types
from collections.abc import Iterable, Sequence
from typing import Any

from xpuruntime._frameworks import NAMES, bit_of, libraries_of
from xpuruntime._frameworks.registry import loaded
from xpuruntime._state.trust import Trust, is_opaque, trust_of, trust_of_type
from xpuruntime._state.values import PLAIN

# The most objects that a search looks into, and the most items of any one.
_MOST_OBJECTS, _MOST_ITEMS = 1000, 20_000


def _is_frameworks(kind: type) -> bool:
    return libraries_of(kind) in map(bit_of, NAMES)


@functools.lru_cache(maxsize=1024)
def _holds_no_array(kind: type) -> bool:
    if _is_frameworks(kind):
        return any(issubclass(kind, each.value_types) for each in loaded())
    if issubclass(kind, type):
        return False
    return kind in PLAIN or (is_opaque(kind) and not hasattr(kind, "_program_attributes"))


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> frozenset[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(code.co_names).union(*inner)


class Reach:
    """The arrays in some objects, in what those hold, and in the globals that their code names."""

    def __init__(self, roots: Sequence[object]) -> None:
        self.arrays: list[object] = []
        self.complete = True  # there are no others
        self._names: set[str] = set()
        self._modules: list[dict[str, object]] = []
        self._seen: dict[int, object] = {}
        self._pending: collections.deque[object] = collections.deque()
        self._add(roots)
        array_types = tuple(each.array_type for each in loaded())
        for _ in range(_MOST_OBJECTS):
            if not self._pending:
                self._add([m[name] for m in self._modules for name in self._names if name in m])
            if not self._pending:
                break
            value = self._pending.popleft()
            if issubclass(type(value), array_types):
                self.arrays.append(value)
            else:
                self._add(self._contents(value))
        else:
            self.complete = False
        del self._seen, self._pending, self._modules

    def _add(self, values: Sequence[object]) -> None:
        if len(values) > _MOST_ITEMS:
            self.complete, values = False, values[:_MOST_ITEMS]
        kinds = {kind for kind in set(map(type, values)) if not _holds_no_array(kind)}
        for value in values if kinds else ():
            if type(value) in kinds and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._pending.append(value)

    def _contents(self, value: Any) -> Sequence[object]:
        kind = type(value)
        if kind is types.FunctionType:
            held = [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
            return [*held, *vars(value).values(), *self._globals_of(value)]
        if issubclass(kind, types.ModuleType):
            if trust_of(vars(value).get("__name__")) is Trust.PROGRAM:
                self._modules.append(vars(value))
            return ()
        if issubclass(kind, type):
            own = trust_of_type(value) is Trust.PROGRAM and not _is_frameworks(value)
            return [*vars(value).values(), *value.__bases__] if own else ()
        if _is_frameworks(kind):
            self.complete = False  # a script module or a graph holds arrays out of Python's sight
        elif is_opaque(kind):
            return [getattr(value, name, None) for name in kind._program_attributes]
        return value if kind is list or kind is tuple else gc.get_referents(value)

    def _globals_of(self, fn: types.FunctionType) -> Iterable[object]:
        if trust_of(fn.__globals__.get("__name__")) is not Trust.PROGRAM:
            return ()
        names = _names_in(fn.__code__)
        self._names |= names
        return map(fn.__globals__.get, names)
