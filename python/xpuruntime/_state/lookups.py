"""Finds the attributes that a running frame uses without naming them, as in `getattr(x, name)`."""

from __future__ import annotations

from types import FrameType, ModuleType
from typing import Any

from xpuruntime import _core
from xpuruntime._state.bytecode import Chain, Names
from xpuruntime._state.nodes import MISSING
from xpuruntime._state.snapshot import Snapshot
from xpuruntime._state.values import PLAIN

_MOST_SEARCHED = 10_000
_UNKNOWN: Any = object()  # a value that only running some code would give


def follow(frame: FrameType, names: Names, snapshot: Snapshot) -> None:
    """Follows the very attribute if its name is at hand, else all of its owner's, else all of every
    object's that the frame can reach."""
    variables = frame.f_locals
    for owner, name in names.lookups:
        text = _resolve(name, variables, frame)
        if type(text) is str:
            snapshot.add_attributes((text,))
        elif text is _UNKNOWN:
            if (value := _resolve(owner, variables, frame)) is _UNKNOWN:
                _widen_all(frame, names, snapshot)
            elif (node := snapshot.nodes.get(id(value))) is not None:
                snapshot.widen(node)


def follow_modules(frame: FrameType, names: Names, snapshot: Snapshot) -> None:
    """Follows each module that a frame may take from `sys.modules`."""
    for value in (*_at_hand(frame, names), *frame.f_code.co_consts):
        name = value.__name__ if type(value) is ModuleType else value
        if type(name) is str:
            snapshot.add_module(name)


def follow_identities(frame: FrameType, names: Names, snapshot: Snapshot) -> None:
    """Keeps an equal object from taking the place of any whose `id` a frame may take."""
    for value in _at_hand(frame, names):
        node = snapshot.nodes.get(id(value))
        if node is not None and node.distinct and not (node.constant or node.probes):
            node.add_probe("", id)


def _at_hand(frame: FrameType, names: Names) -> list[Any]:
    """Lists a frame's variables, and the attributes of theirs that it names."""
    variables = _variables(frame, names)
    owners = [each for each in variables if type(each) not in PLAIN]
    return variables + [_attribute(each, name) for each in owners for name in names.attributes]


def _variables(frame: FrameType, names: Names) -> list[Any]:
    return [*frame.f_locals.values(), *map(frame.f_globals.get, names.globals)]


def _resolve(chain: Chain | None, variables: Any, frame: FrameType) -> Any:
    """Gives MISSING for a variable that has no value yet."""
    if chain is None:
        return _UNKNOWN
    value = variables[chain[0]] if chain[0] in variables else frame.f_globals.get(chain[0], MISSING)
    for name in chain[1:]:
        if value is not MISSING and value is not _UNKNOWN:
            value = _attribute(value, name)
    return value


def _attribute(value: object, name: str) -> Any:
    if isinstance(getattr(type(value), name, None), property):
        return _UNKNOWN
    space = _core.instance_dict(value) or {}
    # A module of PyTorch's keeps its children one dict further down.
    spaces = space, *(each for each in list(space.values()) if type(each) is dict)
    return next((each[name] for each in spaces if name in each), _UNKNOWN)


def _widen_all(frame: FrameType, names: Names, snapshot: Snapshot) -> None:
    found, seen, words = _variables(frame, names), set(), list[str]()
    for value in found:
        kind = type(value)
        if kind is str and value.replace(".", "_").isidentifier():
            words += value.split(".")
        if kind in PLAIN or id(value) in seen or len(found) > _MOST_SEARCHED:
            continue
        seen.add(id(value))
        if (node := snapshot.nodes.get(id(value))) is not None:
            if node.constant or frame.f_code in node.searched_by:
                continue
            node.searched_by += (frame.f_code,)
            snapshot.widen(node)
        if issubclass(kind, dict):
            found += (*dict.keys(value), *dict.values(value))
        elif kind in (list, tuple, set, frozenset):
            found += value
        elif not issubclass(kind, type):
            found += (_attribute(value, name) for name in names.attributes)
    snapshot.add_attributes(words)
