"""Calls the function itself, on the caller's own arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xpuruntime._executor import tree
from xpuruntime._executor.call import Call
from xpuruntime._executor.inputs import Input, stage
from xpuruntime._executor.results import batched, check_batched
from xpuruntime._frameworks.library import Framework, Library, Span
from xpuruntime._frameworks.registry import library_of
from xpuruntime._frameworks.streams import Bridge
from xpuruntime.stream import Stream

# Is given the function, its arguments and its keyword arguments, and calls it.
Runner = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


def apply(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return fn(*args, **kwargs)


def run(call: Call, runner: Runner = apply) -> Any:
    """A function that expects padding gets it. Streams are ordered as they are around a replay."""
    stream, pads = call.stream, call.bucket is not None and call.options.expects_padding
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
        result = _cut_back(result, call, originals)
    if bridge.apart:
        given = set(map(id, call.leaves))
        result = map_arrays(result, lambda lib, a: a if id(a) in given else lib.adopt(a))
        bridge.take_back()
    return result


def copy_arrays(result: Any, stream: Stream, chosen: Callable[[Span], bool]) -> Any:
    """Replaces some of a result's arrays by copies."""

    def copy(library: Library, array: Any) -> Any:
        if not chosen(library.span(array)):
            return array
        bridge = Bridge(stream, [library] if isinstance(library, Framework) else [])
        bridge.hand_over()
        made = library.clone(array)
        bridge.take_back()
        return made

    return map_arrays(result, copy)


def map_arrays(value: Any, change: Callable[[Library, Any], Any]) -> Any:
    """Replaces the arrays in a nest of containers, which is rebuilt only if any differs."""
    leaves: list[Any] = []
    structure = tree.split(value, leaves, [])
    changed: dict[int, Any] = {}
    for leaf in leaves:
        if id(leaf) not in changed:
            library = library_of(leaf)
            changed[id(leaf)] = leaf if library is None else change(library, leaf)
    if all(changed[id(leaf)] is leaf for leaf in leaves):
        return value
    return tree.join(structure, (changed[id(leaf)] for leaf in leaves), [])


def _cut_back(result: Any, call: Call, made: dict[int, Any]) -> Any:
    """`made` has what stands for each array in the result, and starts with the arguments."""
    places = call.options.batch_outputs

    def cut(_: Library, array: Any) -> Any:
        check_batched(tuple(array.shape), call)
        if id(array) not in made:
            made[id(array)] = array[: call.rows] if call.padded else array
        return made[id(array)]

    if places is None:
        return map_arrays(result, cut)
    opened = tree.take_apart(result) if tree.is_container(type(result)) else None
    if opened is None:
        return map_arrays(result, cut) if batched([(0,)], places)[0] else result
    shell, parts = opened
    listed = zip(parts, batched(shell.names(), places), strict=True)
    return shell.build([map_arrays(part, cut) if chosen else part for part, chosen in listed])
