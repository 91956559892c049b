"""Traces a function's runs, to learn what they depend on and whether they change anything."""

from __future__ import annotations

import builtins
import contextlib
import gc
import importlib
import inspect
import io
import itertools
import operator
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from xpuruntime import _core, _native
from xpuruntime._frameworks.library import Framework, Library
from xpuruntime._frameworks.registry import loaded
from xpuruntime._state import bytecode, effects, lookups, trust
from xpuruntime._state.causes import Cause, Site, is_library, is_runtime, site_of
from xpuruntime._state.guards import Guards
from xpuruntime._state.nodes import MISSING, Node, Path, Probe, names_in, spell
from xpuruntime._state.snapshot import Snapshot
from xpuruntime._state.trust import Trust, trust_of
from xpuruntime._state.walk import Unwatchable
from xpuruntime._state.writes import WRITING_MODULES, Writes
from xpuruntime.errors import CaptureError

# The answers that `cgo/python/tracer.c` takes.
TRUSTED, TRACED, WATCHED, MUTED = range(4)
HARMLESS, ASK_AGAIN, MUTE = range(3)

_BY_NAME = frozenset((*bytecode.BY_NAME, "vars", "dir"))
_WRITERS = ("write", "writelines", "flush")
_PRINTERS = ("builtins", "print"), ("_warnings", "warn")
_THREAD_IDS = ("get_ident", "get_native_id")
_CAPTURING = frozenset(("is_capturing", "is_current_stream_capturing"))
_ADDRESSES = frozenset(("ptr", "data_ptr", "__cuda_array_interface__", "device_ctypes_pointer"))
_FORKS = frozenset(("wait_stream", "wait_event"))
_STREAMS = frozenset(("handle", "external", "cuda_stream", "__cuda_stream__", "get_current_stream"))

# An object that a check will be handed: its index among those, the object, and its name.
Root = tuple[int, Any, Path]


class Lesson(NamedTuple):
    """What a capture must know before it starts, and only an earlier run can tell."""

    gives_out_addresses: bool = False  # to unknown C code
    gives_out_stream: bool = False
    calls_unknown_code: bool = False
    forks: bool = False


class Abandoned(BaseException):
    """Ends a run that is being captured, before it does what may not be done twice."""


class Observer:
    """`obstacle`, once set, says why no replay could stand for the runs so far."""

    def __init__(
        self, roots: list[Root], classes: set[type], libraries: Iterable[Library], earlier: Lesson
    ) -> None:
        self.obstacle: Cause | None = None
        self.refusal: CaptureError | None = None  # the last one raised, even if it was caught
        self._writes = Writes()
        self._snapshot, self._roots = Snapshot(self._writes.dicts), roots
        self._answers: dict[int, int] = {}
        self._codes: dict[int, types.CodeType] = {}  # which keeps the answers' keys unique
        self._watched: dict[int, bytecode.Names] = {}
        self._nested: set[types.CodeType] = set()
        self._has_run = False
        self._imports: list[str] = []
        self._assumed: list[types.FunctionType] = []
        self._earlier = earlier
        self._unknown_before_compiled: int | None = None  # what is found later may never have run
        self._unknown_calls = self._forks = self._capturing = False
        self._packages = {library.name for library in libraries}  # whose code has run
        self._settings = {each: _settings_of(each) for each in loaded()}
        with self._noting():
            for _, value, path in self._roots:
                self._snapshot.add_root(value, path)
            for kind in classes:
                self._snapshot.add_root(kind, (None, True, kind.__name__))

    def __del__(self) -> None:
        if hasattr(self, "_snapshot"):
            self._snapshot.close()

    def run(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], capturing: bool
    ) -> Any:
        self._capturing, self.refusal = capturing, None
        if self._writes.start_run():
            self._answers.clear()  # as more must now be heard
        try:
            result, whole = _core.call_traced(self, self._answers, fn, args, kwargs)
        finally:
            self._capturing = False
        if not whole:
            what = "it ran inside a debugger, or started a profiler, so its state could not be seen"
            self._obstruct(Cause(what, "call it outside that"))
        with self._noting():
            self._add_imports()
            self._snapshot.finish()
        if capturing and not self._has_run:
            self._tell_apart(self._own_changes())
        self._has_run = True
        return result

    def frameworks(self) -> list[Framework]:
        """Lists those that the function uses."""
        names = self._packages | {library.name for library, _ in self.arrays()}
        names.update(each.name for each in self._settings if self.lasting(sys.modules[each.name]))
        return [each for each in self._settings if each.name in names or self.calls_unknown_code]

    def guards(self, wanted: Iterable[object] = ()) -> Guards:
        settings = [probe for each in self.frameworks() for probe in self._settings[each].probes]
        return Guards(self._snapshot, self._roots, settings, wanted)

    def changes(self, roots: list[Any]) -> list[effects.Change]:
        """Lists what the runs have left other than it was, and not equal to that."""
        self._tell_apart(found := self._own_changes())
        for each in self.frameworks():
            # A framework may give a switch its first value when it is first used.
            switched = effects.changed_probes(node := self._settings[each], node.probes)
            found += (change._replace(initial=True) for change in switched)
        if found and all(c.undo for c in found) and self.guards().check(roots) is not None:
            found = []
        return found + self.draws()

    def _tell_apart(self, changes: list[effects.Change]) -> None:
        with self._noting():
            self._snapshot.tell_apart([pair for change in changes for pair in change.replaced])

    def draws(self) -> list[effects.Change]:
        """Lists the changes to what later calls do not depend on, such as a generator's state."""
        nodes = (*map(self._settings.get, self.frameworks()), *self._snapshot.nodes.values())
        drawn = (node for node in nodes if node and node.untouched)
        return [change for node in drawn for change in effects.changed_probes(node, node.untouched)]

    def undo(self) -> list[effects.Change]:
        """Puts back what a run that must not count has changed, and lists that."""
        ours = list(filter(self._writes.may_have_made, self._own_changes() + self.draws()))
        for change in ours:
            if change.undo is not None:
                change.undo()
        return ours

    @property
    def only_others_differ(self) -> bool:
        """Whether other threads may change the state, while a capture changes no more of it than
        the run before it was seen to."""
        own = (code for code in self.codes if not is_library(code.co_filename))
        asks = any(_CAPTURING.intersection(code.co_names) for code in own)
        repeats = not (asks or self._snapshot.found_late or self.calls_unknown_code)
        return repeats and self._writes.shared

    def _own_changes(self) -> list[effects.Change]:
        """Leaves out what only another thread can have set."""
        found, writes = effects.changes(self._snapshot), self._writes
        return [
            c for c in found if c.name is None or writes.assigns_any or c.name in writes.assigned
        ]

    def names(self, attribute: str) -> bool:
        return attribute in self._snapshot.attributes

    def follow(self, attribute: str) -> None:
        """Takes note of an attribute that C code has used."""
        with self._noting():
            self._snapshot.add_attributes((attribute,))

    def took_id_of(self, value: object) -> bool:
        return id(value) in self._snapshot.identified

    def lasting(self, value: object) -> Node | None:
        """Returns the node of an object that was there before the runs."""
        return self._snapshot.nodes.get(id(value))

    def objects(self) -> list[Any]:
        return [node.value for node in self._snapshot.nodes.values()]

    def array_nodes(self) -> list[Node]:
        return [node for node in self._snapshot.nodes.values() if node.library is not None]

    def arrays(self) -> list[tuple[Library, Any]]:
        nodes = self._snapshot.nodes.values()
        return [(node.library, node.value) for node in nodes if node.library is not None]

    @property
    def calls_unknown_code(self) -> bool:
        """Whether C code ran that may keep state of its own."""
        return self._unknown_calls or bool(self._snapshot.unknown[: self._unknown_before_compiled])

    def lesson(self) -> Lesson:
        """Adds what these runs have shown to what earlier ones did."""
        named, unknown = self._snapshot.attributes, self.calls_unknown_code
        addresses = unknown and not _ADDRESSES.isdisjoint(named)
        shown = Lesson(addresses, not _STREAMS.isdisjoint(named), unknown, self._forks)
        return Lesson(*map(operator.or_, shown, self._earlier))

    @property
    def imported_a_framework(self) -> bool:
        return len(self._settings) != len(loaded())

    @property
    def codes(self) -> list[types.CodeType]:
        return list(self._codes.values())

    def _obstruct(self, cause: Cause) -> None:
        self.obstacle = self.obstacle or cause
        if self._capturing:
            raise Abandoned

    @contextlib.contextmanager
    def _noting(self, frame: types.FrameType | None = None) -> Iterator[None]:
        """Whatever goes wrong in here, the function's own run must not."""
        try:
            yield
        except Exception as error:
            self._give_up(error, frame)

    def _give_up(self, error: Exception, frame: types.FrameType | None) -> None:
        if isinstance(error, Unwatchable):
            what = f"it reaches `{spell(error.path)}`, which {error.what}"
            self._obstruct(Cause(what, error.remedy, site_naming(self.codes, error.path)))
        else:
            what = f"its state could not be followed ({error!r})"
            self._obstruct(Cause(what, "report this", frame and site_of(frame)))

    def on_frame(self, frame: types.FrameType, _: None) -> int:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if id(code) in self._watched:
            return self._look_up(frame)
        level, first = trust_of(module), id(code) not in self._codes
        self._codes[id(code)] = code
        self._forks |= code.co_name in _FORKS
        self._packages.add(str(module).partition(".")[0])
        if code is _native.exception_for.__code__ or code is importlib.import_module.__code__:
            return WATCHED
        if level is Trust.SILENT and not self._passes_through(code):
            return MUTED
        if self.obstacle is not None:
            return TRUSTED
        with self._noting(frame):
            if level in (Trust.RUNTIME, Trust.SILENT):
                return self._enter_runtime(frame)
            if first and any(code in each.constructors for each in self._settings):
                return TRUSTED
            writes = code.co_name in _WRITERS and code.co_argcount
            if writes and trust.is_console(frame.f_locals.get(code.co_varnames[0])):
                return MUTED
            names = bytecode.names_of(code)
            if first:
                self._add_code(code, frame.f_globals, level)
                self._find_closure(code, level)
            writes_items = names.assigns_items and self._writes.shared
            if not (names.lookups or names.imports or names.finds_modules or writes_items):
                return TRACED
            self._watched[id(code)] = names
            return self._look_up(frame)
        return TRUSTED

    def _passes_through(self, code: types.CodeType) -> bool:
        """Says whether it may run the program's code, as a progress bar or a decorator does."""
        functions = self._snapshot.functions.get(code, ())
        wraps = any("__wrapped__" in vars(node.value) for node in functions)
        return wraps or bool(code.co_flags & inspect.CO_GENERATOR)

    def on_return(self, frame: types.FrameType, value: object) -> int:
        if id(frame.f_code) in self._watched:
            return self._look_up(frame)
        if isinstance(value, CaptureError):  # from `exception_for`
            self.refusal = CaptureError(*value.args)
        elif isinstance(value, types.ModuleType) and trust.is_program(frame.f_back):
            with self._noting(frame):
                self._snapshot.add_module(value.__name__)
        return WATCHED

    def _look_up(self, frame: types.FrameType) -> int:
        """Follows what a frame may be about to use, or has just used, without naming it."""
        try:
            self._add_imports()
            names = self._watched[id(frame.f_code)]
            if self.obstacle is None and names.lookups:
                lookups.follow(frame, names, self._snapshot)
            if self.obstacle is None and names.finds_modules and trust.is_program(frame):
                lookups.follow_modules(frame, self._snapshot)
            if names.assigns_items and self._capturing and self._writes.shared:
                self._writes.touched |= lookups.containers_written(frame, self._snapshot, True)
        except Exception as error:
            self._give_up(error, frame)
        return WATCHED

    def on_builtin(self, frame: types.FrameType, builtin: Any) -> int:
        if builtin.__name__ in _BY_NAME and builtin.__module__ == "builtins":
            if id(frame.f_code) in self._watched:
                self._look_up(frame)
            if builtin.__name__ not in frame.f_code.co_names:  # it goes by another name here
                with self._noting(frame):
                    lookups.widen_all(frame, bytecode.names_of(frame.f_code), self._snapshot)
            return ASK_AGAIN
        name, module = builtin.__name__, trust.module_of(builtin)
        self._forks |= name in _FORKS
        if _prints(builtin):
            return MUTE
        if trust.reaches_outside(module, name):
            # One in memory is the run's own, or else the snapshot has refused it.
            if type(builtin.__self__) not in (io.StringIO, io.BytesIO):
                self._note_outside(frame, module, name)
        elif frame.f_code is random.Random.seed.__code__:
            if frame.f_locals["a"] is None:
                self._note_outside(frame, "os", "urandom")
        elif builtin is id or (module == "_thread" and name in _THREAD_IDS):
            with self._noting(frame):
                self._note_identity(frame, of_thread=builtin is not id)
        elif trust.is_unknown(module):
            self._unknown_calls = True
            with self._noting(frame):
                lookups.follow_data(frame, self._snapshot)
        elif self._writes.shared and module in WRITING_MODULES:
            with self._noting(frame):
                self._writes.touched |= lookups.containers_written(frame, self._snapshot, False)
        elif not (self._writes.shared and self._writes.note_method(builtin)):
            return HARMLESS
        return ASK_AGAIN

    def _note_outside(self, caller: types.FrameType, module: str, name: str) -> None:
        if not trust.on_behalf_of_a_runtime(caller):
            what = f"it calls {module.lstrip('_')}.{name}(), which a replay would not"
            remedy = "make that call outside the function, and pass what it gives as a Param"
            self._obstruct(Cause(what, remedy, site_of(caller)))

    def _note_identity(self, frame: types.FrameType, of_thread: bool) -> None:
        """The program may look its state up by an object's address, or by thread."""
        if not trust.is_program(frame.f_back if frame.f_globals is vars(threading) else frame):
            return
        if not of_thread:
            lookups.follow_identities(frame, self._snapshot)
            return
        self._snapshot.add_root(threading, (None, True, "threading"))
        if not (node := self._snapshot.nodes[id(threading)]).probes:
            node.add_probe("current_thread()", lambda _: threading.current_thread())

    def _enter_runtime(self, frame: types.FrameType) -> int:
        package, name = str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code.co_name
        if trust.reaches_outside(package, name) and frame.f_back is not None:
            self._note_outside(frame.f_back, package, name)
        self._snapshot.add_code(frame.f_code, None)
        if not any(library.runs_compiled(frame) for library in loaded()):
            return TRUSTED
        # What was compiled does not run as Python, so take all that could have for having run.
        if self._unknown_before_compiled is None:
            self._unknown_before_compiled = len(self._snapshot.unknown)
        me = weakref.proxy(self)
        self._snapshot.on_function = lambda function: me._assume_run(function)
        for nodes in list(self._snapshot.functions.values()):
            self._assume_run(nodes[0].value)
        return MUTED

    def _assume_run(self, function: types.FunctionType) -> None:
        """Each function leads to more, in chains too long for recursion."""
        self._assumed.append(function)
        if len(self._assumed) == 1:
            try:
                for each in self._assumed:
                    self._add_function(each)
            finally:
                self._assumed = []

    def _add_function(self, function: types.FunctionType) -> None:
        level, codes = trust_of(function.__globals__.get("__name__")), [function.__code__]
        for code in codes:
            if level is not Trust.PROGRAM:
                self._snapshot.add_code(code, None)
            elif id(code) not in self._codes:
                self._codes[id(code)] = code
                self._add_code(code, function.__globals__, level)
                codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]

    def _add_code(self, code: types.CodeType, space: dict[str, Any], level: Trust) -> None:
        names = bytecode.names_of(code)
        self._nested.update(each for each in code.co_consts if isinstance(each, types.CodeType))
        self._writes.add_code(names)
        self._snapshot.add_code(code, names)
        if level is Trust.PROGRAM or space.get("__name__") == "os":  # for its environ
            self._snapshot.add_globals(space, names.globals, whole="globals" in names.globals)
            self._snapshot.add_globals(vars(builtins), names.globals, whole=False)
            package = str(space.get("__package__")).split(".")
            for name in names.imports:
                dots = len(name) - len(name.lstrip("."))
                parts = [*package[: len(package) - dots + 1]] if dots else []
                parts += filter(None, name[dots:].split("."))
                self._imports += ".".join(parts), parts[0]
            self._add_imports()
            self._snapshot.found_late |= bool(self._imports)

    def _add_imports(self) -> None:
        for name in self._imports:
            self._snapshot.add_module(name)
        self._imports = [name for name in self._imports if name not in sys.modules]

    def _find_closure(self, code: types.CodeType, level: Trust) -> None:
        """Finds a function that only C code refers to, such as a custom operation."""
        known = code in self._snapshot.functions or code in self._nested
        users = level is Trust.PROGRAM and not is_library(code.co_filename)
        if not known and users and set(code.co_freevars) - {"__class__"}:
            for each in gc.get_referrers(code):
                if type(each) is types.FunctionType:
                    self._snapshot.add_root(each, (None, True, code.co_name), constant=True)


class Detours:
    """Notes whether a run does what observed ones, which executed `codes`, did not. It follows no
    state, and so costs far less than they did."""

    def __init__(self, codes: list[types.CodeType]) -> None:
        self._known, self.found = set(map(id, codes)), False

    def run(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _core.call_traced(self, {}, fn, args, kwargs)[0]

    def on_frame(self, frame: types.FrameType, _: None) -> int:
        level = trust_of(frame.f_globals.get("__name__"))
        if level is Trust.SILENT or any(each.runs_compiled(frame) for each in loaded()):
            return MUTED
        self.found |= level is Trust.PROGRAM and id(frame.f_code) not in self._known
        return TRACED if level is Trust.PROGRAM else TRUSTED

    def on_builtin(self, _: types.FrameType, builtin: Any) -> int:
        if _prints(builtin):
            return MUTE
        self.found |= trust.reaches_outside(trust.module_of(builtin), builtin.__name__)
        return HARMLESS


def _prints(builtin: Any) -> bool:
    return (builtin.__module__, builtin.__name__) in _PRINTERS or trust.is_console(builtin.__self__)


def _settings_of(framework: Framework) -> Node:
    node = Node(MISSING, (None, True, ""))
    node.probes = tuple(Probe(name, read, read()) for name, read in framework.settings().items())
    generators = framework.host_generators().items()
    node.untouched = tuple(Probe(name, read, read(), write) for name, (read, write) in generators)
    return node


def site_naming(codes: list[types.CodeType], path: Path, stores: bool = False) -> Site | None:
    """Finds a line that uses the end of a path, the user's own if there is one."""
    ordered = [code for code in codes if not is_runtime(code.co_filename)]
    ordered.sort(key=lambda code: is_library(code.co_filename))
    uses = [(name, True) for name in names_in(path)[:1] if stores]
    uses += [(name, False) for name in names_in(path)]
    for (name, assigns), code in itertools.product(uses, ordered):
        if line := bytecode.line_naming(code, name, assigns):
            return Site(code.co_filename, line)
    return None
