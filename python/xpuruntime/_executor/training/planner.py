"""Works out what the replays of a graph need, whose results can be differentiated."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from xpuruntime._executor.capture import Capture
from xpuruntime._executor.results import Results
from xpuruntime._executor.training.backward import Backward
from xpuruntime._executor.training.node import Plan
from xpuruntime._executor.training.tensors import Known, cannot, span_of, touched_by
from xpuruntime._executor.training.usage import Pattern, Usage, dependants
from xpuruntime._frameworks.library import Library, Spans, spans_of
from xpuruntime._frameworks.torch.history import Edge, History, edge_of, leaf_of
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
            self._passes[pattern] = Backward(
                new_capture(), self._history, roots, self._sources, keep
            )

    def plan(self, capture: Capture, results: Results, observer: Observer) -> Plan:
        known, history, keepalive = self._known, self._history, capture.graph._keepalive
        pairs = zip(results.arrays, results.outputs, strict=True)
        registers = {id(array): output.register for array, output in pairs}
        every, written = (1 << len(self._tensors)) - 1, known.written()
        versioned = {key: each for key, each in known.all.items() if not each.is_inference()}
        in_place = [each for each in versioned.values() if not known.is_copy(each)]
        graphs = [each.graph for each in self._passes.values()]
        seen = all(each._keepalive is None or each._keepalive.transparent for each in graphs)
        touched = [touched_by(each) if seen else None for each in graphs]
        read = Spans(keepalive.read) if keepalive and keepalive.transparent else None
        writable = _writable(capture, observer)
        return Plan(
            capture.space,
            self._usage,
            self._passes,
            [registers[id(each)] for each in self._tensors],
            dependants(history),
            separable=self._is_separable(),
            sources=known.places(self._sources.values()),
            optional=known.places(t for e, t in self._sources.items() if history.edges[e] != every),
            saved=known.places(t for t in in_place if any(_is_in(t, each) for each in touched)),
            read=known.places(map(versioned.get, versioned.keys() - set(map(id, written)))),
            overwritten=known.places(each for each in written if _is_in(each, read)),
            written=[(library, known.places([array])[0]) for library, array in writable],
            draws=keepalive is not None and keepalive.with_new_seed is not None,
        )

    def _is_separable(self) -> bool:
        shared = set(self._history.nodes.values())
        pairs = itertools.combinations(range(len(self._tensors)), 2)
        return any(not any(bits >> a & bits >> b & 1 for bits in shared) for a, b in pairs)


def _is_in(tensor: Any, spans: Spans | None) -> bool:
    return spans is None or spans.overlap(span_of(tensor))


def _writable(capture: Capture, observer: Observer) -> list[tuple[Library, Any]]:
    """Lists the arrays of the program's state that a graph may write."""
    keepalive = capture.graph._keepalive
    if keepalive is None or not keepalive.transparent:
        return observer.arrays()
    writes = Spans([*keepalive.written, *(use.span for use in capture.graph._uses() if use.write)])
    return [each for each in observer.arrays() if any(map(writes.overlap, spans_of([each])))]
