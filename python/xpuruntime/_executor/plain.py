"""Calls the function itself, on the caller's own arrays."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from xpuruntime._executor import tree
from xpuruntime._executor.call import Call
from xpuruntime._executor.cuts import ALIKE, Rule, declared_axes, rules_for
from xpuruntime._executor.inputs import Input, stage
from xpuruntime._frameworks.library import Framework, Library, Span
from xpuruntime._frameworks.registry import library_of
from xpuruntime._frameworks.streams import Bridge
from xpuruntime.stream import Stream

# Is given the function, its arguments and its keyword arguments, and calls it.
Runner = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
# Is true of an object that is known to have been there before the call.
Lasting = Callable[[object], object]


def just_call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return fn(*args, **kwargs)


def run(call: Call, runner: Runner = just_call, lasting: Lasting = lambda _: False) -> Any:
    """A function that expects padding gets it. Streams are ordered as they are around a replay."""
    stream, pads = call.stream, bool(call.bucket) and call.options.expects_padding
    bridge = Bridge(stream, () if stream.is_capturing else call.frameworks())
    if bridge.idle and not pads:
        return runner(call.fn, call.args, call.kwargs)
    bridge.hand_over()
    args, kwargs, leaves, copies = call.args, call.kwargs, call.leaves.copy(), list[Input]()
    if pads and call.padded:
        for group in call.groups:
            if group[0].pad_value is not None:
                copies += stage(group, leaves)
        for copy in copies:
            copy.load(call.leaves[copy.leaf])
            copy.library.connect(leaves[copy.leaf], call.leaves[copy.leaf])
        args, kwargs, _ = call.arguments(leaves)
    try:
        with bridge.shared():
            result = runner(call.fn, args, kwargs)
    finally:
        for copy in copies:
            copy.store(call.leaves[copy.leaf])
        bridge.take_back()
    if pads:
        originals = {id(leaves[copy.leaf]): call.leaves[copy.leaf] for copy in copies}
        result = _cut_back(result, call, lasting, originals)
    if bridge.apart:
        given = {id(leaf): leaf for leaf in call.leaves}
        result = map_arrays(result, lambda lib, array: lib.adopt(array), lambda _: True, given)
        bridge.take_back()
    return result


def copy_arrays(
    result: Any, stream: Stream, lasting: Lasting, chosen: Callable[[Span], bool]
) -> Any:
    """Replaces some of a result's arrays by copies."""

    def copy(library: Library, array: Any) -> Any:
        if not chosen(library.span(array)):
            return array
        bridge = Bridge(stream, [library] if isinstance(library, Framework) else [])
        bridge.hand_over()
        made = library.clone(array)
        bridge.take_back()
        return made

    return map_arrays(result, copy, lasting, {})


def map_arrays(
    value: Any, change: Callable[[Library, Any], Any], lasting: Lasting, made: dict[int, Any]
) -> Any:
    """Replaces the arrays in containers and in new objects, which are rebuilt only if any differs.

    `made` has what stands for each object that needs no visit.
    """
    if id(value) not in made:
        made[id(value)] = value
        opens = tree.is_container(type(value)) or not lasting(value)
        if (library := library_of(value)) is not None:
            made[id(value)] = change(library, value)
        elif opens and (opened := tree.take_apart(value)) is not None:
            parts = [map_arrays(part, change, lasting, made) for part in opened[1]]
            if any(map(operator.is_not, parts, opened[1])):
                made[id(value)] = opened[0].build(parts)
    return made[id(value)]


def _cut_back(result: Any, call: Call, lasting: Lasting, originals: dict[int, Any]) -> Any:
    places = call.options.batch_outputs
    made = {id(leaf): leaf for leaf in call.leaves if library_of(leaf) is None} | originals

    def cut(rule: Rule, library: Library, array: Any) -> Any:
        try:
            axes = declared_axes(whole := tuple(array.shape), call, rule)
        except ValueError:
            return array
        shape = tuple(call.lengths[axes[a]] if a in axes else n for a, n in enumerate(whole))
        if shape[1:] != whole[1:]:
            return library.clone(array, shape)
        return array if shape == whole else array[: shape[0]]

    def cut_all(value: Any, rule: Rule | None) -> Any:
        if rule is None:
            return value
        # An ordinary object may be the program's, with arrays of any shape.
        leaves: list[Any] = []
        tree.split(value, leaves, [])
        for array in filter(library_of, leaves):
            declared_axes(tuple(array.shape), call, rule)
        return map_arrays(value, functools.partial(cut, rule), lasting, made)

    if places is None or library_of(result) or (opened := tree.take_apart(result)) is None:
        return cut_all(result, ALIKE if places is None else rules_for([(0,)], places)[0])
    shell, parts = opened
    return shell.build(list(map(cut_all, parts, rules_for(shell.names(), places))))
