"""The results through which a backward pass can enter a call, and what becomes of them."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from xpuruntime._executor.call import Call
from xpuruntime._executor.plain import Runner, map_arrays
from xpuruntime._executor.training import usage
from xpuruntime._executor.training.usage import Order, Usage
from xpuruntime._frameworks.library import Library
from xpuruntime._frameworks.torch import engine, settings, torch
from xpuruntime._frameworks.torch.history import History, edge_of, edges_into


def roots_of(result: Any, given: Sequence[Any], first: int, spent: Any = ()) -> list[Any]:
    """Lists the results whose nodes were made since the number `first`, and are not `spent`.

    A view of another is left out, since its gradient passes through that one.
    """
    found: list[Any] = []

    def note(_: Library, array: Any) -> Any:
        node = getattr(array, "grad_fn", None)
        if node is not None and node._sequence_nr() >= first:
            found.append(array)
        return array

    map_arrays(result, note, lambda _: False, {id(each): each for each in given})
    bases = set(map(id, found))
    found = [each for each in found if id(each._base) not in bases]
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
    """One call's roots. An inner one, from which others follow, gets part of its gradient inside
    the function, which a replay does not show. So the program's hooks on those are watched for."""

    def __init__(self, roots: Sequence[Any], dependants: list[int]) -> None:
        self.count, self.dependants, self._mark = len(roots), dependants, object()
        self.inner: dict[int, tuple[weakref.ref[Any], dict[int, Any]]] = {}  # with their hooks
        if not any(dependants):
            return
        for index, root in enumerate(roots):
            root.grad_fn.metadata.setdefault(self._mark, {})[root.output_nr] = index
            if dependants[index]:
                root.register_hook(_ignore).remove()  # its dict of hooks outlives the tensor
                self.inner[index] = weakref.ref(root), root._backward_hooks
        engine.listeners.add(self)

    def root(self, index: int) -> Any:
        """Returns an inner root, unless it is gone or has been written to."""
        root = self.inner[index][0]()
        return root if root is not None and self._mark in root.grad_fn.metadata else None

    def is_looked_at(self, index: int) -> bool:
        return bool(self.inner[index][1]) or getattr(self.root(index), "retains_grad", False)

    def used_by(self, asked: engine.Pass) -> set[int]:
        """Returns the roots to which a pass sends a gradient from outside the function."""
        starts = (edge_of(t) for t in asked.tensors if getattr(t, "requires_grad", False))
        edges = edges_into(starts, lambda node: self._mark in node.metadata)
        return {node.metadata[self._mark].get(slot) for node, slot in edges} - {None}

    def is_asked_for(self, asked: engine.Pass) -> bool:
        """Says whether a pass is to return the gradient of one root by another."""
        inputs = set(map(id, asked.inputs))
        wanted = [index for index in self.inner if inputs and id(self.root(index)) in inputs]
        used = sum(1 << index for index in self.used_by(asked)) if wanted else 0
        return any(self.dependants[index] & used for index in wanted)

    def before_pass(self, asked: engine.Pass) -> None:
        """Is called before each of the program's passes, whatever it goes through."""


def _ignore(_: object) -> None:
    pass


class _Observed(Watched):
    """Tells a Usage what becomes of a plain call's roots. Their nodes keep it alive."""

    def __init__(self, roots: list[Any], first: int, usage: Usage) -> None:
        history = History(roots, first)
        self._usage, self._precision, self._passes = usage, settings.precision(), 0
        self._orders: dict[int, Order | None] = {}
        self._used: set[int] | None = None  # if that cannot be told from the gradients
        super().__init__(roots, dependants(history))
        for index, (node, slot) in enumerate(history.roots):
            node.register_prehook(functools.partial(self._note, index, slot))

    def before_pass(self, asked: engine.Pass) -> None:
        if any(map(self.is_looked_at, self.inner)) or self.is_asked_for(asked):
            self._usage.cause = usage.INSPECTED
        self._used = self.used_by(asked) or self._used

    def _note(self, index: int, slot: int, gradients: Sequence[Any]) -> None:
        if (gradient := gradients[slot]) is None:
            return
        if not self._orders:
            torch.autograd.Variable._execution_engine.queue_callback(self._end_pass)
            self._passes += 1
            self._usage.note_pass(self._passes, self._precision)
        self._orders[index] = usage.order_of(gradient)

    def _end_pass(self) -> None:
        orders, self._orders = self._orders, {}
        used = sorted(orders.keys() if self._used is None else orders.keys() & self._used)
        reached = sum(1 << index for index in orders)
        mixed = any(self.dependants[index] & reached for index in used)  # with the function's own
        if used:
            listed = None if mixed else [orders[index] for index in used]
            self._usage.add(usage.pattern_now(self.count, used, listed))

    def __del__(self) -> None:
        self._usage.unused |= not self._passes


def observing(run: Runner, call: Call, usage: Callable[[], Usage]) -> Runner:
    """Returns a runner that tells a Usage what becomes of any results that have a history."""

    def runner(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        passes = engine.Passes()
        with passes.installed():
            result = run(fn, args, kwargs)
        plain = passes.made_nodes() and settings.transform() is None
        if plain and (roots := roots_of(result, call.leaves, passes.first, passes.spent)):
            _Observed(roots, passes.first, usage())
        return result

    return runner
