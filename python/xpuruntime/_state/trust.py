"""Which modules, types and C functions hold none of the program's state, or reach outside it.

The caches of a runtime, such as ours, NumPy's or Triton's, change on every call, and no result
depends on them. Any extension that is not known here might keep state, so a function that calls one
is captured twice, and the digests of the two graphs are compared.
"""

from __future__ import annotations

import enum
import functools
import io
import sys
import sysconfig
import traceback
from types import FrameType
from typing import Any

from xpuruntime._frameworks.registry import loaded


class Trust(enum.Enum):
    """How much of a module is followed."""

    PROGRAM = enum.auto()  # all of it
    STANDARD = enum.auto()  # its instances, but not its globals, which are caches
    RUNTIME = enum.auto()  # nothing: it turns calls into launches, whatever its caches hold
    SILENT = enum.auto()  # nothing, nor what it calls


_HEAP, _MUTABLE = 1 << 9, 1 << 9 | 1 << 8  # a type's flag, and that with the one of being immutable
_FACTORIES = ("builtins", "abc", "types", "collections")

_SILENT = (
    *("logging", "warnings", "_py_warnings", "traceback", "linecache", "loguru", "tqdm"),
    *("importlib", "_frozen_importlib", "_frozen_importlib_external"),
)
_RUNTIMES = ("xpuruntime", "numpy", "ml_dtypes", "nvtx", "typing", "abc", "re", "_thread")

_OUTSIDE_MODULES = frozenset(
    [
        "time",
        "posix",
        "_io",
        "io",
        "_socket",
        "select",
        "_queue",
        "_sqlite3",
        "_posixsubprocess",
        "_asyncio",
        "mmap",
        "_uuid",
    ]
)
_OUTSIDE_NAMES = {
    "builtins": ("input",),
    "datetime": ("now", "utcnow", "today"),
    "_thread": ("start_new_thread", "start_joinable_thread"),
    "torch": ("manual_seed", "manual_seed_all", "seed_all", "set_offset", "set_rng_state"),
    "numpy": (
        *("load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "open_memmap"),
        *("save", "savetxt", "savez", "savez_compressed", "tofile"),
    ),
}
_HARMLESS = frozenset(
    ("sleep", "fspath", "getpid", "cpu_count", "_path_normpath", "_path_splitroot_ex")
)


@functools.cache
def trust_of(module: object) -> Trust:
    """Takes a module's name."""
    if not isinstance(module, str):
        return Trust.PROGRAM
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        path = getattr(sys.modules.get(module), "__file__", None)
        if path is not None and not path.startswith(sysconfig.get_path("stdlib")):
            return Trust.PROGRAM  # it only has the name of a standard one
    if package in _SILENT or any(module.startswith(each.compilers) for each in loaded()):
        return Trust.SILENT
    if package in _RUNTIMES or any(library.is_runtime(module) for library in loaded()):
        return Trust.RUNTIME
    return Trust.STANDARD if package in sys.stdlib_module_names else Trust.PROGRAM


def trust_of_type(kind: type) -> Trust:
    """A class that `exec` or a factory made names a standard module, which does not have it."""
    module = kind.__module__
    made = module in _FACTORIES and kind.__flags__ & _MUTABLE == _HEAP
    if made and vars(sys.modules[module]).get(kind.__name__) is not kind:
        return Trust.PROGRAM
    return trust_of(module)


def is_opaque(kind: type) -> bool:
    """Says whether a type's instances are compared by identity, and never looked into."""
    if any(issubclass(kind, library.program_types) for library in loaded()):
        return False
    if kind.__module__ == "dataclasses":  # its descriptions of fields
        return True
    return trust_of_type(kind) in (Trust.RUNTIME, Trust.SILENT) or issubclass(kind, io.IOBase)


def holds_data(kind: type) -> bool:
    """Says whether a runtime's type keeps the program's values, as NumPy's polynomials do."""
    in_python = all(base.__flags__ & _MUTABLE == _HEAP for base in kind.__mro__[:-1])
    return in_python and any(base.__module__.partition(".")[0] == "numpy" for base in kind.__mro__)


def is_readable(value: object) -> bool:
    """Says whether it is a file to read, which a loop does without any call that is heard."""
    is_file = issubclass(type(value), io.IOBase) and not is_console(value)
    return is_file and not value.closed and value.readable()  # type: ignore[attr-defined]


def _consoles() -> tuple[object, ...]:
    return sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__


def is_console(value: object) -> bool:
    return id(value) in map(id, _consoles())


def has_console(kind: type) -> bool:
    return kind in map(type, _consoles())


def module_of(builtin: Any) -> str:
    owner = builtin.__self__
    if builtin.__module__ is not None:
        return str(builtin.__module__)
    kind = owner if issubclass(type(owner), type) else type(owner)
    definers = (base for base in kind.__mro__ if builtin.__name__ in vars(base))
    return str(next(definers, kind).__module__)


def reaches_outside(module: str, name: str) -> bool:
    """Says whether a function reads or changes something outside Python, such as a clock."""
    if module in _OUTSIDE_MODULES:
        return name not in _HARMLESS
    return name in _OUTSIDE_NAMES.get(module.partition(".")[0], ())


def is_program(frame: FrameType | None) -> bool:
    return frame is not None and trust_of(frame.f_globals.get("__name__")) is Trust.PROGRAM


def on_behalf_of_a_runtime(frame: FrameType) -> bool:
    """Says whether a frame is the standard library's, and was called by a runtime."""
    levels = (trust_of(each.f_globals.get("__name__")) for each, _ in traceback.walk_stack(frame))
    return next((level for level in levels if level is not Trust.STANDARD), None) is Trust.RUNTIME


def is_unknown(module: object) -> bool:
    """Says whether a module's C code may do anything at all."""
    if module in ("ctypes", "_ctypes"):
        return True
    framework = any(str(module).partition(".")[0] == library.name for library in loaded())
    return trust_of(module) is Trust.PROGRAM and not framework
