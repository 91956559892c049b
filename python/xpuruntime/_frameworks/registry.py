"""Which frameworks are imported, and whose an array is."""

from __future__ import annotations

import functools
import importlib

from xpuruntime._frameworks import imported
from xpuruntime._frameworks.buffers import BUFFERS
from xpuruntime._frameworks.library import Framework, Library

# The types that have proved to be a library's array.
ARRAY_TYPES: dict[type, Library] = {BUFFERS.array_type: BUFFERS}


@functools.cache
def _frameworks(names: tuple[str, ...]) -> tuple[Framework, ...]:
    return tuple(importlib.import_module(f"{__package__}.{n}.library").LIBRARY for n in names)


def loaded() -> tuple[Framework, ...]:
    """Returns the frameworks that the user has imported."""
    return _frameworks(imported())


def library_of(value: object) -> Library | None:
    """Returns the library whose array this is, if any."""
    kind = type(value)
    if (library := ARRAY_TYPES.get(kind)) is None and hasattr(kind, "__dlpack__"):
        for each in loaded():
            if issubclass(kind, each.array_type):
                each.check_version("graphed call")
                library = ARRAY_TYPES[kind] = each
    return library
