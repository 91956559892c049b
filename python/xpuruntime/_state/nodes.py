"""The record of one object that a function can reach, as it was when it was first reached."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from xpuruntime._frameworks.library import Library
from xpuruntime.errors import ClosedError

# Stands for an attribute, an item or a variable that has no value.
MISSING: Any = type("Missing", (), {"__repr__": lambda self: "unset"})()

# How an object was reached: the path to its parent, whether by attribute, and the name or key.
Path = tuple[Any, bool, Any]


class Probe(NamedTuple):
    """A value that a function computes from an object, or from nothing if that is MISSING."""

    name: str
    read: Callable[..., Any]
    value: Any
    write: Callable[[Any, Any], object] | None = None


class Node:
    """The class attributes are the values of a node that has no such part."""

    constant = False  # it is compared by identity, and guards may keep it alive
    distinct = True  # `is` can tell it from another that looks the same

    # The value that each getter gave, with its name. None gets the instance's dict.
    fields: dict[Any, tuple[str, Any]] | None = None

    # Its items in order. `iterate` lists those of anything but a list or a tuple.
    items: tuple[Any, ...] | None = None
    iterate: Callable[[Any], Any] | None = None

    # A copy of a dict. Unless it is used whole, only its keys that are `followed` matter, and that
    # it gains none of `keys`, or of any attribute's name if it holds attributes.
    entries: dict[Any, Any] | None = None
    followed: set[Hashable]
    keys: frozenset[Hashable] = frozenset()
    whole = False
    holds_attributes = False
    widened = False  # all its attributes are followed
    given_to_c = False  # and all of theirs
    searched_by: tuple[object, ...] = ()  # the code that has widened what it leads to
    owner: object = None  # the class or module whose dict it is

    probes: tuple[Probe, ...] = ()
    # What must be the same after a run, but which later calls do not depend on.
    untouched: tuple[Probe, ...] = ()

    library: Library | None = None  # of an array
    layout: bytes | None = None  # of an array that DLPack can describe
    found: Any = None  # what autograd had noted on an array
    restore: Callable[[], None] | None = None  # undoes an array's move to other memory

    def __init__(self, value: Any, path: Path) -> None:
        self.value, self.path = value, path

    def add_field(self, getter: Any, name: str, value: Any) -> None:
        self.fields = {**(self.fields or {}), getter: (name, value)}

    def add_probe(
        self, name: str, read: Callable[..., Any], write: Callable[[Any, Any], object] | None = None
    ) -> None:
        with contextlib.suppress(ClosedError):  # a freed Buffer, which no graph can be using
            self.probes += (Probe(name, read, read(self.value), write),)

    def path_to(self, key: object) -> Path:
        """Returns the path to one of its entries or items."""
        by_name = self.holds_attributes or self.owner is not None
        return self.path, by_name, key if type(key) in (str, int) else ...


def spell(path: Path | None) -> str:
    """Writes a path as Python would."""
    steps = []
    while path is not None:
        path, by_name, key = path
        if key != "":
            steps.append(f".{key}" if by_name else "[...]" if key is ... else f"[{key!r}]")
    return "".join(reversed(steps)).removeprefix(".")


def names_in(path: Path | None) -> list[str]:
    """Lists a path's names, the last first."""
    names = []
    while path is not None:
        path, _, key = path
        if key and isinstance(key, str):
            names.append(key)
    return names
