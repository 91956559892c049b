"""Refuses the changes to Python objects that would make a replay silently differ from a call."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterable, Iterator
from typing import Any

from xpuruntime._executor import tree
from xpuruntime.buffer import Buffer
from xpuruntime.errors import CaptureError


@contextlib.contextmanager
def same_containers(arguments: list[Any]) -> Iterator[None]:
    """Raises if the block changes a list, dict or dataclass among the arguments."""
    before: list[Any] = []
    structure = tree.split(arguments, before)
    yield
    after: list[Any] = []
    if tree.split(arguments, after) != structure or list(map(id, after)) != list(map(id, before)):
        raise CaptureError(
            "graphed call: the function changes a list, dict or dataclass argument, which a "
            "replay cannot repeat; return the new value, or write into the array in place"
        )


@contextlib.contextmanager
def same_bindings(fn: object, leaves: Iterable[object]) -> Iterator[None]:
    """Raises if the block binds a Buffer to an outer variable, or an attribute of an argument.

    The block is a capture, whose Buffers hold nothing yet, so the names get their values back.
    """
    owners = [fn, getattr(fn, "__self__", None), *leaves]
    spaces = [getattr(fn, "__globals__", None), *(getattr(o, "__dict__", None) for o in owners)]
    snapshots = [(space, space.copy()) for space in spaces if type(space) is dict]
    cells = _closure(fn)
    enclosed = _contents(cells)
    yield
    rebound = []
    for name, value in _contents(cells).items():
        if type(value) is Buffer and value is not enclosed.get(name):
            rebound.append(name)
            cells[name].cell_contents = enclosed.get(name)
    for space, before in snapshots:
        for name, value in space.copy().items():
            if type(value) is Buffer and value is not before.get(name):
                rebound.append(name)
                if name in before:
                    space[name] = before[name]
                else:
                    del space[name]
    if rebound:
        raise CaptureError(
            f"graphed call: the function assigns a Buffer to {rebound[0]!r}, which a replay "
            "cannot repeat; return it, or copy it into a Buffer that was made beforehand"
        )


def _closure(fn: Any) -> dict[str, types.CellType]:
    if not getattr(fn, "__closure__", None):
        return {}
    return dict(zip(fn.__code__.co_freevars, fn.__closure__, strict=True))


def _contents(cells: dict[str, types.CellType]) -> dict[str, object]:
    contents = {}
    for name, cell in cells.items():
        with contextlib.suppress(ValueError):  # it has no value yet
            contents[name] = cell.cell_contents
    return contents
