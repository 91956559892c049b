"""How the program differentiates a function's results, which plain calls show."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from xpuruntime._executor.call import Call
from xpuruntime._executor.plain import Runner, map_arrays
from xpuruntime._frameworks.library import Library
from xpuruntime._frameworks.torch import engine, settings, torch
from xpuruntime._frameworks.torch.history import Edge, History, edge_of
from xpuruntime._state.causes import Cause

_MOST_PATTERNS = 4

AWAITED = Cause(
    "a graph of its backward pass needs to see one first",
    "none is needed, but call it under torch.no_grad() if none will come",
)
SECOND_DERIVATIVE = Cause(
    "its results are differentiated with create_graph=True",
    "make that torch.autograd.grad call inside the function, or graph the whole step",
)
REPEATED = Cause(
    "its results go through more than one backward pass",
    "add the losses up and call backward() once, or graph the whole step",
)
INSPECTED = Cause(
    "the gradient of a result is looked at, and another result follows from that one",
    "call the function itself for that",
)
_VARIED = Cause("ever other results of it are differentiated", "return only those that are")


class Order(NamedTuple):
    """How a gradient lies in memory, which decides the kernels and so the bits."""

    axes: tuple[int, ...]  # from the outermost
    broadcast: tuple[int, ...]


class Pattern(NamedTuple):
    """Of so many results that can be differentiated, those that are given a gradient.

    `orders` has None for one that is contiguous, and is itself None if any will do.
    """

    results: int
    used: tuple[int, ...]
    orders: tuple[Order | None, ...] | None

    def is_among(self, others: Container[Pattern]) -> Pattern | None:
        return next((each for each in (self, self._replace(orders=None)) if each in others), None)


class Usage:
    def __init__(self) -> None:
        self.patterns: tuple[Pattern, ...] = ()
        self.unused = False  # some results went with no backward pass
        self.cause: Cause | None = None  # for which calls run directly
        self._grad_enabled = torch.is_grad_enabled()

    def add(self, pattern: Pattern) -> None:
        if pattern.is_among(self.patterns):
            return
        if len(self.patterns) >= _MOST_PATTERNS:
            self.cause = _VARIED
        else:
            self.patterns += (pattern,)

    def objection(self, asked: bool) -> Cause | None:
        """Says why a call that is made now should not be captured."""
        if torch.is_grad_enabled() != self._grad_enabled:
            return None
        return self.cause or (None if self.patterns or self.unused or asked else AWAITED)

    def probing(self, run: Runner, call: Call) -> Runner:
        return probed(run, call, lambda: self)


def probed(run: Runner, call: Call, usage: Callable[[], Usage]) -> Runner:
    """Returns a runner that tells a Usage what becomes of any results that have a history."""

    def runner(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        passes = engine.Passes()
        with passes.installed():
            result = run(fn, args, kwargs)
        plain = passes.made_nodes() and settings.transform() is None
        if plain and (tensors := differentiable(result, call.leaves, passes.first, passes.spent)):
            Probe(tensors, passes.first, usage())
        return result

    return runner


def differentiable(result: Any, given: Sequence[Any], first: int, spent: Any = ()) -> list[Any]:
    """Lists the tensors of a result through which a backward pass can enter the function."""
    found: list[Any] = []

    def note(_: Library, array: Any) -> Any:
        node = getattr(array, "grad_fn", None)
        if node is not None and node._sequence_nr() >= first:
            found.append(array)
        return array

    map_arrays(result, note, lambda _: False, {id(each): each for each in given})
    if not spent:
        return found
    lost = 0
    for node, bits in History(found, first).nodes.items():
        lost |= bits if node in spent else 0
    return [each for index, each in enumerate(found) if not lost >> index & 1]


def dependants(history: History) -> list[int]:
    """Gives for each root the roots that follow from it, as bits."""
    return [history.edges.get(edge, 0) for edge in history.roots]


class Watched:
    """The results of one call, whose gradients the program may look at."""

    def __init__(self, tensors: Sequence[Any], dependants: list[int], usage: Usage) -> None:
        self.tensors = list(map(weakref.ref, tensors))
        self.dependants, self.usage = dependants, usage
        if any(dependants):
            engine.listeners.add(self)

    def inspected(self, asked: engine.Pass) -> dict[int, Any]:
        """Returns those whose gradient a pass will show, and has in part from other results."""
        inputs = set(map(id, asked.inputs))
        shown = {
            index: each
            for index, bits in enumerate(self.dependants)
            if bits and (each := self.tensors[index]()) is not None
            if id(each) in inputs or each.retains_grad or each._backward_hooks
        }
        if not shown or not asked.has_only_tensors():
            return shown
        history = History([each for each in asked.tensors if each.requires_grad], 0)
        reached = {*history.edges, *history.roots}
        used = sum(1 << index for index, edge in self.edges(shown) if edge in reached)
        return {index: each for index, each in shown.items() if self.dependants[index] & used}

    def edges(self, shown: dict[int, Any]) -> list[tuple[int, Edge]]:
        alive = ((index, reference()) for index, reference in enumerate(self.tensors))
        return [(index, edge_of(each)) for index, each in alive if each is not None]

    def before_pass(self, asked: engine.Pass) -> None:
        if self.inspected(asked):
            self.usage.cause = INSPECTED


class Probe(Watched):
    """Tells a Usage what becomes of a plain call's results. It lives as long as their nodes."""

    def __init__(self, tensors: list[Any], first: int, usage: Usage) -> None:
        history = History(tensors, first)
        super().__init__(tensors, dependants(history), usage)
        self._orders: dict[int, Order | None] = {}
        self._passes = 0
        for index, (node, slot) in enumerate(history.roots):
            node.register_prehook(functools.partial(self._note, index, slot))

    def _note(self, index: int, slot: int, gradients: Sequence[Any]) -> None:
        if (gradient := gradients[slot]) is None:
            return
        if not self._orders:
            torch.autograd.Variable._execution_engine.queue_callback(self._end_pass)
        self._orders[index] = order_of(gradient)
        if torch.is_grad_enabled():
            self.usage.cause = SECOND_DERIVATIVE

    def _end_pass(self) -> None:
        orders, self._orders = self._orders, {}
        self._passes += 1
        if self._passes > 1:
            self.usage.cause = self.usage.cause or REPEATED
        # A result that leads to another has a gradient whether or not the program used it.
        reached = sum(1 << index for index in orders)
        used = tuple(index for index in sorted(orders) if not self.dependants[index] & reached)
        self.usage.add(Pattern(len(self.tensors), used, tuple(map(orders.get, used))))

    def __del__(self) -> None:
        self.usage.unused |= not self._passes


def order_of(gradient: Any) -> Order | None:
    if gradient.layout is not torch.strided or gradient.is_contiguous():
        return None
    axes, strides = range(gradient.ndim), gradient.stride()
    broadcast = tuple(axis for axis in axes if not strides[axis] and gradient.shape[axis] > 1)
    return Order(tuple(sorted(axes, key=lambda axis: -strides[axis])), broadcast)
