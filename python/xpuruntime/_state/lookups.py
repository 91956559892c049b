"""Finds the attributes that a running frame uses without naming them, as in `getattr(x, name)`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import FrameType, ModuleType
from typing import Any

from xpuruntime import _core
from xpuruntime._frameworks.registry import library_of
from xpuruntime._state import bytecode
from xpuruntime._state.bytecode import Chain, Names, chains_of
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
                widen_all(frame, names, snapshot)
            elif (node := snapshot.nodes.get(id(value))) is not None:
                snapshot.widen(node)


def follow_modules(frame: FrameType, snapshot: Snapshot) -> None:
    """Follows each module that a frame may take from `sys.modules`."""
    for value in (*_at_hand(frame), *frame.f_locals.values(), *frame.f_code.co_consts):
        name = value.__name__ if type(value) is ModuleType else value
        if type(name) is str:
            snapshot.add_module(name)


def follow_identities(frame: FrameType, snapshot: Snapshot) -> None:
    """Keeps an equal object from taking the place of any whose `id` a frame may take."""
    # Nearly every frame has arrays at hand, so those count only if they are named in the call.
    named = _at_hand(frame, bytecode.identified_chains_of)
    calls = sum(each[::2] == ("LOAD_GLOBAL", "id") for each in bytecode.instructions(frame.f_code))
    exact = 0 < calls == len(named) and all(value is not _UNKNOWN for value in named)
    others = [] if exact else [value for value in _at_hand(frame) if library_of(value) is None]
    for value in (*others, *named):
        snapshot.identified.add(id(value))
        node = snapshot.nodes.get(id(value))
        if node is None or node.constant or not node.distinct:
            continue
        if all(probe.read is not id for probe in node.probes):
            node.add_probe("", id)


def follow_data(frame: FrameType, snapshot: Snapshot) -> None:
    """Follows all of the data that a frame passes on, any of which C code may read. What can be
    called is left out, or a model would depend on its every attribute."""
    found = _at_hand(frame)
    for value in found:
        node = snapshot.nodes.get(id(value))
        if node is None or node.constant or node.library or node.given_to_c or callable(value):
            continue
        node.given_to_c = True
        snapshot.widen(node)
        found += (*(node.entries or {}).values(), *(node.items or ()))
        found += (field for _, field in (node.fields or {}).values())


def containers_written(frame: FrameType, snapshot: Snapshot, by_index: bool) -> set[int]:
    """Gives the ids of what a frame may assign items of, or else passes on, and of their parts."""
    pending = _at_hand(frame, bytecode.indexed_chains_of if by_index else chains_of)
    found: set[int] = set()
    for value in pending:
        node = None if id(value) in found else snapshot.nodes.get(id(value))
        if node is not None and not node.holds_attributes:
            pending += (*(node.entries or {}).values(), *(node.items or ()))
        found.add(id(value))
    return found


def _at_hand(frame: FrameType, chains: Callable[..., Iterable[Chain]] = chains_of) -> list[Any]:
    variables = frame.f_locals
    return [_resolve(chain, variables, frame) for chain in chains(frame.f_code)]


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


def widen_all(frame: FrameType, names: Names, snapshot: Snapshot) -> None:
    found: list[Any] = [*frame.f_locals.values(), *map(frame.f_globals.get, names.globals)]
    seen, words = set(), []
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
