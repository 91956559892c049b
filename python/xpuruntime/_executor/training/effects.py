"""What a replay must repeat of `grad` and of tensors' versions, which lie outside any graph."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from xpuruntime._executor.call import overlapping
from xpuruntime._executor.training.tensors import Gradients, Known, span_of
from xpuruntime._frameworks.keepalive import KeepAlive
from xpuruntime._frameworks.library import Span, Spans
from xpuruntime._frameworks.torch import is_before, torch
from xpuruntime._frameworks.torch.engine import CapturedPasses
from xpuruntime._frameworks.torch.library import (
    gradient_of,
    has_gradient,
    place_of,
    place_of_gradient,
)
from xpuruntime._state.nodes import Probe
from xpuruntime._state.observer import Observer
from xpuruntime.errors import CaptureError

_GRAD, _IS_LEAF = map(operator.attrgetter, ("grad", "is_leaf"))


class Effects:
    """`results` is the memory of those."""

    def __init__(self, known: Known, results: list[Span], keepalive: KeepAlive | None) -> None:
        changed = [t for t in known.all.values() if gradient_of(t) is not known.gradient(t)]
        filled = [each for each in changed if each.grad is not None]
        self._cleared = known.places(each for each in changed if known.gradient(each) is not None)
        self._filled = known.places(filled)
        self._gradients = Gradients([each.grad for each in filled], keepalive)
        self._written = known.places(each for each in known.written() if not known.is_copy(each))
        if not filled:
            return
        earlier = [*known.all.values(), *map(known.gradient, known.all.values())]
        others = Spans([*results, *(span_of(each) for each in earlier if each is not None)])
        spans = [span_of(each.grad) for each in filled]
        if any(map(others.overlap, spans)) or len(overlapping(spans, lambda s: s)) < len(spans):
            raise CaptureError(
                "graphed call: a new `grad` shares its memory with a result or another tensor; "
                "clone one of them"
            )

    def __bool__(self) -> bool:
        return bool(self._cleared or self._filled or self._written)

    @property
    def sets_gradients(self) -> bool:
        return bool(self._cleared or self._filled)

    def repeat(self, given: Sequence[Any]) -> None:
        for place in self._cleared:  # first, so that the copies can have that memory
            given[place].grad = None
        for place, gradient in zip(self._filled, self._gradients.copy(), strict=True):
            given[place].grad = gradient
        if self._written:
            _count_writes([given[place] for place in self._written])


def _count_writes(tensors: list[Any]) -> None:
    """Lets autograd refuse a backward pass that has saved one of them."""
    for each in tensors if is_before("2.5") else (tensors,):
        torch.autograd.graph.increment_version(each)


def guard_gradients(
    observer: Observer, known: Known, passes: CapturedPasses, touched: Spans
) -> list[Span]:
    """Makes the graph depend on each `grad` that the function may have met, and returns the memory
    of those that it may use. One that it only drops may lie anywhere, as a step's last does."""
    named, used = observer.names("grad"), []
    for tensor in known.all.values():
        node, found = observer.lasting(tensor), known.gradient(tensor)
        replaced = gradient_of(tensor) is not found
        met = named or replaced or tensor in passes.accumulated
        if node is not None and passes.ran and tensor.requires_grad:
            node.probes += (Probe("is_leaf", _IS_LEAF, tensor.is_leaf),)
        if node is None or not tensor.is_leaf or not met:
            continue
        if found is None:
            node.probes += (Probe("grad", _GRAD, None),)
        elif replaced and not touched.overlap(span_of(found)):
            node.probes += (Probe("grad", has_gradient, True),)
        else:
            node.probes += (Probe("grad", place_of_gradient, place_of(found)),)
            used.append(span_of(found))
    return used
