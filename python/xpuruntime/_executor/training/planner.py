"""Works out what the replays of a graph need, whose results can be differentiated."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from xpuruntime._executor.capture import Capture
from xpuruntime._executor.results import Output, Results
from xpuruntime._executor.training.backward import Backward
from xpuruntime._executor.training.node import Plan
from xpuruntime._executor.training.roots import dependants
from xpuruntime._executor.training.tensors import Known, cannot, span_of, touched_by
from xpuruntime._executor.training.usage import Pattern, Usage
from xpuruntime._frameworks.library import Library, Spans, spans_of
from xpuruntime._frameworks.torch import torch
from xpuruntime._frameworks.torch.history import Edge, History, edge_of, leaf_of
from xpuruntime._numpy import np
from xpuruntime._state.observer import Observer


class NeedsBackward(Exception):
    """Nothing tells yet which of the results will be differentiated."""


class Planner:
    """`tensors` are those results, whose nodes were made since the number `first`."""

    def __init__(self, tensors: list[Any], first: int, known: Known, usage: Usage) -> None:
        self._tensors, self._known, self._usage = tensors, known, usage
        self._passes: dict[Pattern, Backward] = {}
        older = {edge_of(each): each for each in known.all.values() if each.grad_fn is not None}
        self._history = History(tensors, first, older)
        self._sources: dict[Edge, Any] = {}
        for edge in self._history.exits:
            if (tensor := older.get(edge, leaf_of(edge))) is None:
                raise cannot("continues a history in autograd that Python does not show")
            if known.has(tensor):
                self._sources[edge] = tensor
        if not self._sources:
            raise cannot("returns a tensor that needs a gradient only for one that it has made")
        every = (1 << len(tensors)) - 1
        self._optional = [t for e, t in self._sources.items() if self._history.edges[e] != every]
        if any(map(known.has_history, self._optional)):  # which the node would have run regardless
            raise cannot("has a result that does not depend on an argument with a history")
        if any(map(known.is_copy, known.written())):
            raise cannot("writes to an argument, and returns a tensor that needs a backward pass")

    def capture_passes(self, new_capture: Callable[[], Capture], guess: bool) -> None:
        """Captures each kind of pass that has been seen. A `guess` is that of a loss."""
        usage, tensors, count = self._usage, self._tensors, len(self._tensors)
        if guess and not any(each.results == count for each in usage.patterns):
            index = next((i for i, each in enumerate(tensors) if not each.ndim), 0)
            usage.add(Pattern(count, (index,), None))
        patterns = [each for each in usage.patterns if each.results == count]
        if not patterns and not usage.unused:
            raise NeedsBackward
        for pattern in patterns:
            orders = pattern.orders or [None] * len(pattern.used)
            roots = [(tensors[i], order) for i, order in zip(pattern.used, orders, strict=True)]
            keep = len(self._passes) + 1 < len(patterns)
            with torch.autocast("cuda", pattern.autocast, pattern.autocast is not None):
                capture = new_capture()
                self._passes[pattern] = Backward(capture, self._history, roots, self._sources, keep)

    def plan(self, capture: Capture, results: Results, observer: Observer) -> Plan:
        known, history, keepalive = self._known, self._history, capture.graph._keepalive
        pairs = zip(results.arrays, results.outputs, strict=True)
        registers = {id(array): output.register for array, output in pairs}
        written = known.written(keepalive.changed if keepalive else ())
        versioned = {key: each for key, each in known.all.items() if known.has_version(each)}
        in_place = [each for each in versioned.values() if not known.is_copy(each)]
        passes = self._passes.values()
        graphs = [each.graph for each in passes]
        seen = all(each._keepalive is None or each._keepalive.transparent for each in graphs)
        touched = [touched_by(each.graph, each.reach) if seen else None for each in passes]
        read = Spans(keepalive.read) if keepalive and keepalive.transparent else None
        writable = _writable(capture, observer)
        return Plan(
            capture.space,
            self._usage,
            self._passes,
            [registers[id(each)] for each in self._tensors],
            dependants(history),
            relatives=self._relatives(),
            sample=min(range(len(self._tensors)), key=lambda i: self._tensors[i].numel()),
            views=self._views(
                results, bool(capture.call.bucket) and capture.call.options.expects_padding
            ),
            sources=known.places(self._sources.values()),
            optional=known.places(self._optional),
            saved=known.places(t for t in in_place if any(_is_in(t, each) for each in touched)),
            read=known.places(map(versioned.get, versioned.keys() - set(map(id, written)))),
            overwritten=known.places(each for each in written if _is_in(each, read)),
            written=[(library, known.places([array])[0]) for library, array in writable],
            draws=keepalive is not None and keepalive.with_new_seed is not None,
        )

    def _relatives(self) -> list[int]:
        relatives = [1 << index for index in range(len(self._tensors))]
        for bits in set(self._history.nodes.values()):
            relatives = [own | bits if bits >> i & 1 else own for i, own in enumerate(relatives)]
        return relatives

    def _views(self, results: Results, padded: bool) -> list[tuple[int, int]]:
        """Pairs the results that view a root with that root. No other may share a root's items:
        autograd would not hear of a write through it."""
        roots = {id(each): each for each in self._tensors}
        outputs = {id(a): (a, out) for a, out in zip(results.arrays, results.outputs, strict=True)}
        views = []
        for key, (array, output) in outputs.items():
            base = getattr(array, "_base", None)
            if id(base) in roots and array.grad_fn and array.dtype == base.dtype and not padded:  # type: ignore[union-attr]
                views.append((output.register, outputs[id(base)][1].register))
            elif any(other != key and _share_items(output, outputs[other][1]) for other in roots):
                raise cannot("returns tensors that overlap, of which one needs a gradient")
        return views


def _share_items(one: Output, other: Output) -> bool:
    if not Spans([one.span]).overlap(other.span):
        return False
    arrays = []
    for output in (one, other):
        layout = output.layout
        described = {"shape": layout.shape, "strides": layout.strides, "version": 3}
        described |= {"typestr": f"|V{layout.itemsize}", "data": (output.address, True)}
        arrays.append(np.asarray(SimpleNamespace(__array_interface__=described)))  # never read
    return bool(np.shares_memory(arrays[0], arrays[1]))


def _is_in(tensor: Any, spans: Spans | None) -> bool:
    return spans is None or spans.overlap(span_of(tensor))


def _writable(capture: Capture, observer: Observer) -> list[tuple[Library, Any]]:
    """Lists the arrays of the program's state that a graph may write."""
    keepalive = capture.graph._keepalive
    if keepalive is None or not keepalive.transparent:
        return observer.arrays()
    writes = Spans([*keepalive.written, *(use.span for use in capture.reach.uses if use.write)])
    return [each for each in observer.arrays() if any(map(writes.overlap, spans_of([each])))]
