"""Notes the state that each kind of object holds."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import gc
import io
import itertools
import logging
import operator
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from xpuruntime import _core
from xpuruntime._frameworks.library import Library
from xpuruntime._frameworks.registry import library_of, loaded
from xpuruntime._numpy import np
from xpuruntime._state import trust, values
from xpuruntime._state.bytecode import Names, names_of
from xpuruntime._state.causes import is_library
from xpuruntime._state.nodes import MISSING, Node, Probe
from xpuruntime._state.trust import Trust, trust_of, trust_of_type
from xpuruntime._state.walk import Unwatchable, Walk
from xpuruntime.graph import GraphCapture, Param

_MOST_BYTES = 1 << 20  # beyond which checking an array would cost more than a replay saves
_MOST_MEMOIZED = 64  # the results by which a cache is known not to have been cleared
_CLASS_DICT = vars(type)["__dict__"].__get__
_BASES = vars(type)["__bases__"]


class Snapshot(Walk):
    """All that a function can reach, as it was when it was first reached."""

    def __init__(self, dict_writes: _core.DictWrites) -> None:
        super().__init__(dict_writes)
        self.unknown: list[Node] = []  # objects and functions of C code that may do anything
        self._params: list[tuple[Node, int]] = []  # each with its count of uses
        self.functions: dict[types.CodeType, list[Node]] = collections.defaultdict(list)
        self.on_function: Callable[[types.FunctionType], None] | None = None
        self._executed: set[types.CodeType] = set()
        self._memoized: list[Node] = []
        self._frameworks = loaded()  # a run that imports another is not captured
        self.identified: set[int] = set()  # the ids that the program may have taken
        self.found_late = False  # a run may have changed an object before it was noted

    def add_code(self, code: types.CodeType, names: Names | None) -> None:
        """Notes that code is about to run. Without names, only its closure is followed."""
        self._executed.add(code)
        if names is not None:
            for name, keys in names.keys.items():
                self._index(name, keys)
            self._name(names.of_self, of_modules=False)
            self._name((*(names.attributes - names.of_self), code.co_name))
        for node in self.functions.get(code, ()):
            self._open_function(node)
        self._drain()

    def tell_apart(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        """Takes objects that a run has replaced, each with its replacement. A replay leaves the old
        one, so all of it must match, not just what is read. Nor can another lasting one match."""
        pending, seen = list(pairs), set()
        for old, new in pending:
            node = self.nodes.get(id(old))
            if node is None or node.constant or old is new or type(old) is not type(new):
                continue
            if id(old) in seen or node.library is not None:
                continue
            seen.add(id(old))
            if node.distinct and id(new) in self.nodes:
                node.constant = True
                continue
            if type(old) is types.FunctionType:
                self._open_function(node)
            if type(old) is dict:
                self._follow_keys(node, None)
            self.widen(node)
            self._drain()
            pending += ((value, dict.get(new, key)) for key, value in (node.entries or {}).items())
            if node.items is not None:
                pending += zip(node.items, (node.iterate or iter)(new), strict=False)
            for getter, (_, value) in (node.fields or {}).items():
                pending.append((value, values.read_field(getter or _core.instance_dict, new)))

    def _scanner_for(self, kind: type) -> Callable[[Node], None]:
        exact: dict[type, Callable[[Node], None]] = {
            dict: self._scan_dict,
            list: self._scan_items,
            collections.OrderedDict: self._scan_items,
            types.FunctionType: self._scan_function,
            types.BuiltinFunctionType: self._scan_builtin,
            types.MethodWrapperType: self._scan_builtin,
            values.MEMOIZED: self._scan_memoized,
            operator.attrgetter: self._scan_getter,
            operator.methodcaller: self._scan_getter,
        }
        if issubclass(kind, type):
            return self._scan_class
        if issubclass(kind, types.ModuleType):
            return self._scan_module
        if issubclass(kind, values.VIEWS):
            return self._scan_view
        if kind not in exact:
            self._maybe_values.add(kind)
        return exact.get(kind, self._scan_object)

    def _scan_items(self, node: Node) -> None:
        value, kind = node.value, type(node.value)
        if issubclass(kind, dict):
            self._scan_dict(node)
            self._follow_keys(node, None)
            if not issubclass(kind, collections.OrderedDict) or dict.__len__(value) < 2:
                return
        if issubclass(kind, (list, tuple)):
            node.items = tuple((list if issubclass(kind, list) else tuple).__iter__(value))
        else:
            node.iterate = next(it for base, it in values.ITERATORS.items() if base in kind.__mro__)
            node.items = tuple(node.iterate(value))
        self._count(node, len(node.items))
        for index, item in enumerate(node.items):
            self._reach(item, (node.path, False, index))

    def _scan_function(self, node: Node) -> None:
        function = node.value
        self.functions[function.__code__].append(node)
        node.add_field(values.CODE, "__code__", function.__code__)
        if trust_of(function.__globals__.get("__name__")) is Trust.PROGRAM:
            self._scan_instance_dict(node)
        if function.__code__ in self._executed:
            self._open_function(node)
        elif self.on_function is not None:
            self.on_function(function)

    def _open_function(self, node: Node) -> None:
        function = node.value
        if values.GLOBALS in (node.fields or ()):
            return
        node.add_field(values.GLOBALS, "__globals__", space := function.__globals__)
        if trust_of(space.get("__name__")) is Trust.PROGRAM:  # its code may have run with others
            own = self._dict_of(space, (None, True, ""), owner=None)
            self._follow_keys(own, names_of(function.__code__).globals)
        self._add_field(node, values.DEFAULTS, "__defaults__")
        self._add_field(node, values.KEYWORD_DEFAULTS, "__kwdefaults__")
        if (cells := function.__closure__) is None:
            return
        node.add_field(values.CLOSURE, "", cells)
        closure = self.nodes[id(cells)] = Node(cells, node.path)
        closure.items, closure.distinct = cells, False
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            if id(cell) not in self.nodes:
                variable = self.nodes[id(cell)] = Node(cell, (None, True, name))
                self._add_field(variable, values.CELL_CONTENTS, "", name)

    def _add_field(self, node: Node, getter: Any, name: str, used_as: str | None = None) -> None:
        value = values.read_field(getter, node.value)
        node.add_field(getter, name, value)
        self._reach(value, (node.path, True, name), used_as)

    def _add_new_field(self, node: Node, getter: Any) -> None:
        if getter not in (node.fields or ()):
            self._add_field(node, getter, getter.__name__)

    def _scan_instance_dict(self, node: Node) -> None:
        if (space := _core.instance_dict(node.value)) is not None:
            node.add_field(None, "", space)
            self._add_attributes_of(space, node.path)

    def _scan_class(self, node: Node) -> None:
        kind, node.constant = node.value, True
        if kind.__module__ in ("ctypes", "_ctypes"):
            self.unknown.append(node)
        if trust_of_type(kind) is not Trust.PROGRAM:
            return
        (space,) = gc.get_referents(_CLASS_DICT(kind))
        node.path = path = None, True, kind.__name__
        if not is_library(str(getattr(sys.modules.get(kind.__module__), "__file__", ""))):
            self._add_field(node, _BASES, "__bases__")  # libraries' would slow every check
        self._add_attributes_of(space, path, kind)
        # Operators call these without naming them.
        special = (name for name in space if name[:2] == "__" == name[-2:])
        self._name([name for name in special if callable(space[name])])
        for base in (*kind.__bases__, type(kind)):
            self._reach(base, path)

    def _scan_module(self, node: Node) -> None:
        node.constant, space = True, _core.instance_dict(node.value)
        if space is not None and trust_of(space.get("__name__")) is not Trust.SILENT:
            self._add_attributes_of(space, (None, True, space.get("__name__", "")), node.value)
            self._reach(type(node.value), node.path)

    def _scan_view(self, node: Node) -> None:
        node.constant = True
        for inner in gc.get_referents(node.value):
            self.add_root(inner, node.path, constant=True)

    def _scan_builtin(self, node: Node) -> None:
        owner = getattr(node.value, "__self__", None)
        node.constant = True
        is_method = getattr(node.value, "__module__", None) is None
        if is_method and not isinstance(owner, (types.ModuleType, type)):
            self.add_root(owner, node.path, constant=True)

    def _scan_getter(self, node: Node) -> None:
        node.constant = True
        maker, arguments = node.value.__reduce__()[:2]
        texts = (*arguments, *getattr(maker, "args", ()))
        self.add_attributes(w for text in texts if type(text) is str for w in text.split("."))

    def _scan_memoized(self, node: Node) -> None:
        """That its cache fills is no change, but the objects in there may be changed later."""
        node.constant = True
        if trust_of(getattr(node.value, "__module__", None)) is not Trust.PROGRAM:
            return
        own = _core.instance_dict(node.value) or {}
        self.add_root(own.get("__wrapped__"), node.path, constant=True)
        self._memoized.append(node)
        self._add_memoized_results(node)

    def _add_memoized_results(self, node: Node) -> None:
        for result in values.memoized(node.value)[1]:
            self.add_root(result, (node.path, False, ...), constant=True)

    def _scan_object(self, node: Node) -> None:
        value, kind = node.value, type(node.value)
        if (library := library_of(value)) is not None:
            return self._scan_array(node, library)
        if (state := values.generator_state(value)) is not None:
            node.constant, node.untouched = True, (state,)
            for name in ("seed", "setstate", "set_state"):  # after which the state may be the same
                self._when_named(name, setattr, node, "probes", (state,))
            return None
        if issubclass(kind, Param):
            node.constant = True
            node.untouched = (Probe("value", _value_of, _value_of(value), _set_value),)
            return self._params.append((node, value._uses))
        if any(issubclass(kind, library.event_types) for library in self._frameworks):
            what = "is a framework's event, which a replay would neither record nor wait for"
            raise Unwatchable(node.path, what, "use it outside, or use one of xpuruntime's")
        if issubclass(kind, GraphCapture):
            node.constant = True
            return node.add_probe("", operator.attrgetter("_revision"))
        if (own := _class_attribute(kind, "_program_attributes")) is not None:
            return self._scan_ours(node, own)
        if issubclass(kind, np.ndarray) or (kind.__module__ != "mmap" and values.has_bytes(value)):
            return self._scan_bytes(node)
        if kind.__name__ == "cython_function_or_method":
            return self._scan_compiled_function(node)
        wrapper = next((values.WRAPPERS[b] for b in kind.__mro__ if b in values.WRAPPERS), None)
        if issubclass(kind, logging.Logger):
            for name in ("level", "isEnabledFor", "getEffectiveLevel"):
                self._when_named(name, node.add_probe, "level", _level_of)
        if trust.is_readable(value):
            raise Unwatchable(node.path, "is an open file", "use it outside the function")
        scan: Callable[[Node], None] = functools.partial(self._scan_instance, wrapper or {})
        if trust.holds_data(kind):
            scan = self._scan_data
        elif wrapper is None and trust.is_opaque(kind):
            scan = _scan_constant
        if not issubclass(kind, (logging.Logger, io.IOBase, tuple)) and not trust.has_console(kind):
            self._scanners[kind] = scan  # all the above goes for its other instances
            self._maybe_values.discard(kind)
        return _scan_constant(node) if trust.is_console(value) else scan(node)

    def _scan_instance(self, wrapped: dict[Any, str], node: Node) -> None:
        value, kind = node.value, type(node.value)
        self._reach(kind, node.path)
        for getter, name in wrapped.items():
            if isinstance(getter, operator.attrgetter):  # a thread's own attributes
                node.add_field(getter, name, getter(value))
                self._add_attributes_of(getter(value), node.path)
            else:
                self._add_field(node, getter, name)
        node.distinct = kind is not types.MethodType
        if issubclass(kind, (dict, list, tuple, *values.ITERATORS)):
            self._scan_items(node)
        self._scan_instance_dict(node)
        for getter, name in values.slots_of(kind):
            self._when_named(name, self._add_field, node, getter, name, name)
        for library in self._frameworks:
            for read in library.object_probes(value):
                node.add_probe("", read)
        base = values.c_base(kind)
        if "__next__" in vars(base):
            raise Unwatchable(node.path, "is an iterator", "pass its next item as an argument")
        if trust.is_unknown(base.__module__):
            self.unknown.append(node)
            node.constant = True
        elif issubclass(kind, enum.Enum):
            node.constant = True
        elif base not in (object, types.SimpleNamespace) and not wrapped:
            # Such as a lock, or a subclass of float: some of its state is not in its attributes.
            node.constant |= node.items is None and node.entries is None
        # C calls a partial's function, so no tracer is told.
        unheard = kind is functools.partial and type(value.func) is types.BuiltinFunctionType
        if unheard and trust.reaches_outside(trust.module_of(value.func), value.func.__name__):
            raise Unwatchable(node.path, "reaches outside Python", "call it outside")

    def _scan_data(self, node: Node) -> None:
        """Its methods are not traced, so any attribute may be one that they read."""
        self._scan_instance({}, node)
        self.widen(node)

    def _scan_ours(self, node: Node, names: tuple[str, ...]) -> None:
        """Follows only the attributes in which one of our objects holds the program's."""
        for getter, name in values.slots_of(type(node.value)):
            if name in names:
                self._add_field(node, getter, name)
        if (space := _core.instance_dict(node.value)) is not None:
            node.add_field(None, "", space)
            self._follow_keys(self._dict_of(space, node.path), frozenset(names))

    def _scan_compiled_function(self, node: Node) -> None:
        node.constant = True
        if trust.is_unknown(node.value.__module__):
            self.unknown.append(node)

    def _scan_bytes(self, node: Node) -> None:
        value = node.value
        if trust.is_unknown(values.c_base(type(value)).__module__) and callable(value):
            node.constant = True
            return self.unknown.append(node)
        size = value.nbytes if isinstance(value, np.ndarray) else memoryview(value).nbytes
        if size > _MOST_BYTES or not values.has_bytes(value):
            what = "is an array on the host that would take too long to check"
            raise Unwatchable(node.path, what, "move it to the device, or pass the part needed")
        node.distinct = False
        self._scan_instance_dict(node)
        node.add_probe("", values.read_bytes, values.write_bytes)
        if isinstance(value, np.ndarray):  # a kernel on the CPU device may be given its address
            node.add_probe("", lambda array: array.__array_interface__["data"][0])
        return None

    def _scan_array(self, node: Node, library: Library) -> None:
        array, node.library = node.value, library
        node.layout, node.restore = library.describe(array), library.restorer(array)
        for read in library.probes(array, described=node.layout is not None):
            node.add_probe("", read)
        node.found = library.as_found(array)
        for getter, names in library.attribute_fields(array).items():
            for name in names:
                self._when_named(name, self._add_new_field, node, getter)
        for name, read in library.attribute_probes(array).items():
            self._when_named(name, node.add_probe, name, read)
        if _core.instance_dict(array) or trust_of_type(type(array)) is Trust.PROGRAM:
            self._reach(type(array), node.path)
            self._scan_instance_dict(node)

    def _add_submodules(self, node: Node) -> None:
        """Follows those that a package has imported on first use, as NumPy does."""
        assert node.entries is not None
        for name in self.module_attributes.intersection(node.value).difference(node.entries):
            part = node.value[name]
            if part is sys.modules.get(f"{node.value.get('__name__')}.{name}", MISSING):
                node.entries[name] = part
                self._follow(node, name)
        self._drain()

    def finish(self) -> None:
        """Adds what only the end of a run can tell."""
        known = len(self.nodes)
        for node in list(self._modules):
            self._add_submodules(node)
        for node in self._memoized:
            self._add_memoized_results(node)
            cache = values.memoized(node.value)[0]
            if cache and not node.probes:
                first = tuple(itertools.islice(cache.values(), _MOST_MEMOIZED))
                node.add_probe("", functools.partial(_still_holds, cache, first))
        self.found_late |= len(self.nodes) > known
        for node, uses in self._params:
            if node.value._uses != uses and not node.probes:
                node.probes = node.untouched
        for node in self.unknown:
            kind, probed = type(node.value), {probe.name for probe in node.probes}
            for name in self.attributes.difference(probed):
                member = _class_attribute(kind, name)
                in_python = isinstance(member, property) and hasattr(member.fget, "__code__")
                if hasattr(member, "__set__") and not in_python:
                    with contextlib.suppress(Exception):  # an attribute may refuse to be read
                        if values.is_value(getattr(node.value, name)):
                            node.add_probe(name, operator.attrgetter(name))


def _scan_constant(node: Node) -> None:
    node.constant = True


def _still_holds(cache: dict[Any, Any], first: tuple[Any, ...], _: object) -> bool:
    return len(cache) >= len(first) and all(map(operator.is_, cache.values(), first))


def _level_of(logger: logging.Logger) -> tuple[int, int, bool]:
    return logger.getEffectiveLevel(), logger.manager.disable, logger.disabled


def _value_of(param: Param) -> tuple[Any, str]:
    return param._value, repr(param._value)  # which tells 1 from 1.0


def _set_value(param: Param, state: tuple[Any, str]) -> None:
    param.value = state[0]


def _class_attribute(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
