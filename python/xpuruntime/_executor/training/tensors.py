"""Finds a call's tensors for those of the capture, and copies gradients out of a graph."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from xpuruntime._executor.reach import Reach
from xpuruntime._frameworks.keepalive import KeepAlive
from xpuruntime._frameworks.library import Span, Spans, spans_of
from xpuruntime._frameworks.torch import torch
from xpuruntime._frameworks.torch.library import LIBRARY
from xpuruntime._state.observer import Observer
from xpuruntime.errors import CaptureError
from xpuruntime.graph import GraphCapture


def is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)


def span_of(tensor: Any) -> Span:
    return next(iter(spans_of([(LIBRARY, tensor)])), (0, 0))


def cannot(what: str) -> CaptureError:
    return CaptureError(f"graphed call: it {what}; do that outside the function")


def touched_by(graph: GraphCapture, reach: Reach, more: Iterable[Span] = ()) -> Spans:
    """Returns the memory from before its capture that a graph is known to use."""
    foreign = graph._keepalive.memory if graph._keepalive else ()
    return Spans([*more, *foreign, *(use.span for use in reach.uses)])


class Known:
    """The tensors among a capture's arguments and state.

    `given` is what the function was handed, and `wanted` what the guards are to look up after that.
    `copies` has, by each argument's copy, the argument and the copy's first version.
    """

    def __init__(
        self,
        given: list[Any],
        wanted: list[Any],
        observer: Observer,
        copies: dict[int, tuple[Any, int]],
        keepalive: KeepAlive | None,
    ) -> None:
        self.all = {id(each): each for each in given if id(each) in copies}
        self._indices = {id(each): index for index, each in enumerate((*given, *wanted))}
        self._given, self._wanted, self._observer = len(given), wanted, observer
        self._copies, self._made = copies, keepalive.made if keepalive else Spans()
        self.constants: list[Any] = []  # which guards compare by identity, and so do not look up
        self.update()

    def update(self) -> None:
        """Adds the state that a later capture has reached."""
        self.all.update((id(a), a) for library, a in self._observer.arrays() if library is LIBRARY)

    def is_copy(self, tensor: Any) -> bool:
        return id(tensor) in self._copies

    def _found(self, tensor: Any) -> Any:
        node = self._observer.lasting(tensor)
        return (None, self._copies[id(tensor)][1]) if node is None else node.found

    def gradient(self, tensor: Any) -> Any:
        """Returns the `grad` that the capture found."""
        return self._found(tensor)[0]

    def written(self, declared: Collection[Span] = ()) -> list[Any]:
        """Lists those whose version has changed, or which lie where a write was `declared`."""
        spans, tensors = Spans(declared), self.all.values()
        return [
            t
            for t in tensors
            if LIBRARY.as_found(t)[1] != self._found(t)[1]
            or (declared and spans.overlap(span_of(t)))
        ]

    def _original(self, tensor: Any) -> Any:
        return self._copies.get(id(tensor), (tensor,))[0]

    def has_history(self, tensor: Any) -> bool:
        return self._original(tensor).grad_fn is not None

    def has_version(self, tensor: Any) -> bool:
        return not self._original(tensor).is_inference()

    def has(self, leaf: Any) -> bool:
        """Says whether a leaf is the program's, and raises unless it is else the function's own."""
        if id(leaf) in self.all:
            return True
        span = span_of(leaf)
        if self._made.overlap(span) or Spans(map(span_of, self.all.values())).overlap(span):
            return False
        raise cannot("needs the gradient of a tensor that Python does not show")

    def places(self, tensors: Iterable[Any]) -> list[int]:
        """Returns their indices in what a call is given, followed by `constants`."""
        return [self._place(each) for each in tensors]

    def _place(self, tensor: Any) -> int:
        if id(tensor) not in self._indices:
            node = self._observer.lasting(tensor)
            if node is not None and node.constant:
                self.constants.insert(0, tensor)
                self._indices[id(tensor)] = -len(self.constants)
            else:
                self._indices[id(tensor)] = self._given + len(self._wanted)
                self._wanted.append(tensor)
        return self._indices[id(tensor)]


class Gradients:
    """Gradients in a graph's memory. Whoever is given one may keep it, so each is a copy."""

    def __init__(self, tensors: Sequence[Any], keepalive: KeepAlive | None) -> None:
        self._count = len(tensors)
        groups = collections.defaultdict(list)
        for index, tensor in enumerate(tensors):
            if tensor.layout is not torch.strided or tensor.requires_grad:
                raise CaptureError(
                    "graphed call: a gradient is sparse, or has a gradient of its own; "
                    "use dense gradients, and leave create_graph=True to torch.autograd.grad"
                )
            groups[tensor.dtype].append(index)
        made = [LIBRARY.borrow(each.detach(), keepalive) for each in tensors]
        self._groups = [(indices, [made[i] for i in indices]) for indices in groups.values()]

    def copy(self) -> list[Any]:
        if len(self._groups) == 1:
            return clone_all(self._groups[0][1])
        copies: list[Any] = [None] * self._count
        for indices, tensors in self._groups:
            for index, each in zip(indices, clone_all(tensors), strict=True):
                copies[index] = each
        return copies


def clone_all(tensors: list[Any]) -> list[Any]:
    """Copies tensors of one dtype with a launch or two. Only a real product with 1 is exact."""
    if tensors[0].is_floating_point():
        return list(torch._foreach_mul(tensors, 1))
    return [each.clone() for each in tensors]
