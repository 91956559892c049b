"""What is known of particular types: which are plain values, and where the others keep state."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import gc
import operator
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Callable
from random import Random
from typing import Any, TypeVar

from xpuruntime import _core
from xpuruntime._frameworks.registry import loaded
from xpuruntime._numpy import np
from xpuruntime._state.nodes import MISSING, Probe

_T = TypeVar("_T")

PLAIN = frozenset((int, bool, float, complex, str, bytes, type(None), range, type(...)))

# What iterates over a container without running any code of a subclass.
ITERATORS: dict[type, Callable[[Any], Any]] = {
    kind: kind.__iter__ for kind in (set, frozenset, collections.deque, collections.OrderedDict)
}


def _members(kind: Any, *names: str) -> tuple[type, dict[Any, str]]:
    return kind, {vars(kind)[name]: name for name in names}


CELL_CONTENTS = vars(types.CellType)["cell_contents"]

# The types that stand for other objects, with the getter and the name of each of those.
WRAPPERS: dict[type, dict[Any, str]] = dict(
    [
        _members(types.MethodType, "__func__", "__self__"),
        _members(functools.partial, "func", "args", "keywords"),
        _members(property, "fget", "fset"),
        _members(staticmethod, "__func__"),
        _members(classmethod, "__func__"),
        _members(slice, "start", "stop", "step"),
        _members(collections.defaultdict, "default_factory"),
        (types.CellType, {CELL_CONTENTS: ""}),
        (contextvars.ContextVar, {contextvars.ContextVar.get: "get()"}),
        (weakref.ref, {weakref.ref.__call__: ""}),
        (threading.local, {operator.attrgetter("__dict__"): ""}),
    ]
)

CODE, GLOBALS, DEFAULTS, KEYWORD_DEFAULTS, CLOSURE = _members(
    types.FunctionType, "__code__", "__globals__", "__defaults__", "__kwdefaults__", "__closure__"
)[1]
MADE_AT_RUN_TIME = 1 << 9  # a flag of types
MEMOIZED = type(functools.lru_cache(len))
VIEWS: tuple[type, ...] = types.MappingProxyType, *map(type, ({}.keys(), {}.values(), {}.items()))


def is_value(value: Any) -> bool:
    """Says whether an object cannot change, and an equal one would do as well."""
    kind = type(value)
    if kind in PLAIN:
        return True
    if issubclass(kind, tuple):
        return not kind.__dictoffset__ and all(map(is_value, tuple.__iter__(value)))
    if issubclass(kind, (np.number, np.bool_, np.dtype)):
        return True
    return any(kind in library.value_types for library in loaded())


def read_field(getter: Any, value: object) -> Any:
    try:
        if isinstance(getter, (types.MemberDescriptorType, types.GetSetDescriptorType)):
            return getter.__get__(value)
        return getter(value)
    except (AttributeError, LookupError, ValueError):
        return MISSING


def memoized(wrapper: Any) -> tuple[dict[Any, Any], list[Any]]:
    """Returns an `lru_cache`'s dict, and objects that include all its results."""
    own, held = _core.instance_dict(wrapper), gc.get_referents(wrapper)
    # A bounded cache lists its keys and results first, and its dict holds only links.
    cache = [each for each in held if type(each) is dict and each is not own][-1]
    if wrapper.cache_info().maxsize is None:
        return cache, list(cache.values())
    return cache, [each for each in held if each is not cache and each is not own]


def has_bytes(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError):
        return isinstance(value, np.ndarray) and not value.dtype.hasobject  # dates, for one
    return not (isinstance(value, np.ndarray) and value.dtype.hasobject)


def read_bytes(value: Any) -> tuple[Any, ...]:
    if isinstance(value, np.ndarray):
        return value.tobytes(), value.dtype, value.shape
    return (memoryview(value).tobytes(),)


def write_bytes(value: Any, state: tuple[Any, ...]) -> None:
    if isinstance(value, np.ndarray):
        value[...] = np.frombuffer(state[0], state[1]).reshape(state[2])
    elif isinstance(value, bytearray):
        value[:] = state[0]
    else:
        with contextlib.suppress(TypeError, ValueError):  # its size or its format forbids that
            memoryview(value).cast("B")[:] = state[0]


def _numpy_state(source: Any) -> bytes:
    bits = getattr(source, "bit_generator", source)
    return pickle.dumps(bits.get_state(legacy=False) if hasattr(bits, "get_state") else bits.state)


def _set_numpy_state(source: Any, state: bytes) -> None:
    if hasattr(source, "set_state"):
        source.set_state(pickle.loads(state))
    else:
        getattr(source, "bit_generator", source).state = pickle.loads(state)


def generator_state(value: Any) -> Probe | None:
    """Returns the state of a source of random numbers on the host, if this is one."""
    kind, random = type(value), sys.modules.get("numpy.random")
    if issubclass(kind, Random):
        return Probe("", Random.getstate, Random.getstate(value), Random.setstate)
    if random and issubclass(kind, (random.RandomState, random.BitGenerator, random.Generator)):
        return Probe("", _numpy_state, _numpy_state(value), _set_numpy_state)
    return None


def cached_by_type(function: Callable[[type], _T]) -> Callable[[type], _T]:
    return functools.lru_cache(maxsize=1024)(function)


@cached_by_type
def c_base(kind: type) -> type:
    """Returns the first class of a type's that is written in C."""
    for base in kind.__mro__:
        members = vars(base)
        slots = (members.get(name) for name in ("__init__", "__next__", "__call__"))
        if (
            not base.__flags__ & MADE_AT_RUN_TIME
            or type(members.get("__new__")) is types.BuiltinFunctionType
            or any(getattr(slot, "__objclass__", None) is base for slot in slots)
        ):
            return base
    return object


@cached_by_type
def slots_of(kind: type) -> list[tuple[Any, str]]:
    return [
        (member, name)
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    ]
