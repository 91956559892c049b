"""Autograd's side of one try at making a graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Generator, Hashable
from typing import Any

from xpuruntime import _interrupts
from xpuruntime._executor.call import Call
from xpuruntime._executor.capture import Capture
from xpuruntime._executor.plain import Runner
from xpuruntime._executor.results import Results
from xpuruntime._executor.training.effects import Effects, guard_gradients
from xpuruntime._executor.training.node import Plan
from xpuruntime._executor.training.planner import NeedsBackward, Planner
from xpuruntime._executor.training.roots import observing, roots_of
from xpuruntime._executor.training.tensors import Known, cannot, touched_by
from xpuruntime._executor.training.usage import AWAITED, Usage
from xpuruntime._frameworks.library import Span
from xpuruntime._frameworks.torch import settings
from xpuruntime._frameworks.torch.history import first_node_number, next_node_number
from xpuruntime._frameworks.torch.library import LIBRARY, gradient_of
from xpuruntime._state.causes import Cause
from xpuruntime._state.nodes import Node
from xpuruntime._state.observer import Observer
from xpuruntime.errors import CaptureError


@dataclasses.dataclass
class Training:
    """What a replay does for autograd, besides running its graph."""

    effects: Effects
    plan: Plan | None
    constants: list[Any]
    has_gradients: bool = True  # else it only counts writes

    def is_outdated(self) -> bool:
        return self.plan is not None and self.plan.is_outdated()

    def begin(self, call: Call, given: list[Any]) -> Callable[[list[Any]], None] | None:
        """Is called before the graph is queued. It returns what completes the results' registers
        afterwards, or None if the graph cannot serve the call."""
        given, plan = [*given, *self.constants], self.plan
        if plan is None:
            return lambda _: self.effects.repeat(given)
        if not plan.fits(given):
            return None
        earlier = plan.note(call, given)

        def complete(registers: list[Any]) -> None:
            self.effects.repeat(given)
            plan.attach(earlier, given, registers)

        return complete


class Autograd:
    """After `study`, `gradients` has the memory of each `grad` that the graph uses in place."""

    def __init__(self, call: Call, observer: Observer, usages: dict[Hashable, Usage]) -> None:
        self._call, self._observer, self._usages = call, observer, usages
        self.gradients: list[Span] = []
        self.has_history = False  # a result has, so a backward pass may follow
        self.trains = False  # the run has made nodes
        self._copies: dict[int, tuple[Any, int]] = {}

    def _usage(self) -> Usage:
        self.has_history = True
        return self._usages.setdefault(self._call.family(), Usage())

    def observing(self, run: Runner) -> Runner:
        def counting(*call: Any) -> Any:
            first = first_node_number()
            result = run(*call)
            self.trains = next_node_number() > first
            return result

        return observing(counting, self._call, self._usage)

    def awaited(self, error: BaseException | None = None) -> Cause | None:
        """Says whether a capture must wait for a backward pass, after a run or after an error."""
        awaits = self.has_history if error is None else isinstance(error, NeedsBackward)
        return AWAITED if awaits else None

    def _nodes(self) -> list[Node]:
        return [node for node in self._observer.array_nodes() if node.library is LIBRARY]

    @_interrupts.contextmanager
    def capturing(self) -> Generator[None]:
        """Has each `grad` be what the call found, even after a run, and then puts it back."""
        present = {}
        for node in self._nodes():
            present[node], version = LIBRARY.as_found(node.value)
            node.found = node.found[0], version
        try:
            self._set_gradients({})
            yield
        finally:
            self._set_gradients(present)

    def _set_gradients(self, gradients: dict[Node, Any]) -> None:
        for node in self._nodes():
            if gradient_of(node.value) is not (gradient := gradients.get(node, node.found[0])):
                node.value.grad = gradient

    def prepare(self, leaves: list[Any]) -> None:
        """Takes a capture's arguments, and has each copy need a gradient if its original does."""
        if mode := settings.transform():
            raise CaptureError(f"graphed call: it is called under {mode}; call it outside that")
        for array in self._call.arrays:
            if array.library is LIBRARY and not array.in_place:
                copy = leaves[array.leaf].requires_grad_(array.value.requires_grad)
                self._copies[id(copy)] = array.value, LIBRARY.as_found(copy)[1]

    def study(
        self,
        capture: Capture,
        given: list[Any],
        result: Any,
        results: Results,
        another: Callable[[], Capture],
    ) -> Training | None:
        """Takes a finished capture, and what makes more of them for its backward passes."""
        observer, passes = self._observer, capture.graphed.passes
        keepalive = capture.graph._keepalive
        known = Known(given, results.wanted, observer, self._copies, keepalive)
        try:
            if passes.ran:
                observer.follow("backward")  # and so the hooks that it has called
            self._check(passes, known, results)
            planner = None
            if tensors := roots_of(result, given, passes.first, passes.spent):
                planner = Planner(tensors, passes.first, known, self._usage())
                planner.capture_passes(another, guess=self._call.asked)
                known.update()
            spans = [output.span for output in results.outputs]
            effects = Effects(known, spans, keepalive)
            touched = touched_by(capture.graph, capture.reach, spans)
            self.gradients = guard_gradients(observer, known, passes, touched)
            if planner is None:
                learns = passes.ran or effects.sets_gradients
                return (
                    Training(effects, None, known.constants, learns) if effects or learns else None
                )
            if effects.sets_gradients or passes.accumulated:
                raise cannot("both sets gradients and returns a tensor that needs a backward pass")
            return Training(effects, planner.plan(capture, results, observer), known.constants)
        finally:
            passes.forget(undo=False)
            self._set_gradients({})

    def _check(self, passes: Any, known: Known, results: Results) -> None:
        given = (array.value for array in self._call.arrays if array.library is LIBRARY)
        if passes.ran and any(each.grad_fn is not None for each in given):
            raise cannot("makes a backward pass, and an argument has a history of its own")
        if any(each.grad_fn is not None for each in known.written()):
            raise cannot("writes to a tensor that has a history in autograd")
        for leaf in passes.accumulated:
            known.has(leaf)
        for output, array in zip(results.outputs, results.arrays, strict=True):
            if output.library is LIBRARY and array.requires_grad and not output.is_given:
                if output.given is not None and array.grad_fn is not None:
                    raise cannot("returns a view of a tensor that needs a gradient")
                looked_at = array.retains_grad or array._backward_hooks
                if looked_at or (array.is_leaf and not array._is_view()):
                    raise cannot(
                        "returns a tensor that has a hook, or whose `grad` is to be filled"
                    )
