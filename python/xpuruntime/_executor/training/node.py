"""The node that stands for a replay in autograd's graph."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

from xpuruntime._executor.call import Call
from xpuruntime._executor.storage import Reservation, Workspace
from xpuruntime._executor.training import usage
from xpuruntime._executor.training.backward import Backward
from xpuruntime._executor.training.recompute import (
    Earlier,
    Settings,
    cannot_recompute,
    generator_of,
    recompute,
)
from xpuruntime._executor.training.tensors import clone_all
from xpuruntime._executor.training.usage import Pattern, Usage, Watched
from xpuruntime._frameworks.library import Library, corner
from xpuruntime._frameworks.streams import Bridge
from xpuruntime._frameworks.torch import engine, torch
from xpuruntime._frameworks.torch.history import Edge
from xpuruntime._frameworks.torch.library import LIBRARY
from xpuruntime._state.guards import Guards

_VERSION, _ADDRESS = operator.attrgetter("_version"), torch.Tensor.data_ptr


@dataclasses.dataclass
class Plan:
    """What the replays of one graph share. Tensors go by their places in what each is given."""

    space: Workspace
    usage: Usage
    passes: dict[Pattern, Backward]
    registers: list[int]  # of the results that can be differentiated
    dependants: list[int]  # of each of those, as bits
    separable: bool  # some of them have no node in common, so each may have a pass of its own
    sources: list[int]  # that get gradients
    optional: list[int]  # those of them that some results do not depend on
    saved: list[int]  # that a backward graph uses in place
    read: list[int]  # that the forward graph only reads
    overwritten: list[int]  # that it reads and writes
    written: list[tuple[Library, int]]
    draws: bool
    settings: Settings = dataclasses.field(default_factory=Settings)
    guards: Guards = dataclasses.field(init=False)

    def is_outdated(self) -> bool:
        """Says whether its results have since been seen in a pass that it has no graph of."""
        count, usage = len(self.registers), self.usage
        lacks = any(each.results == count and each not in self.passes for each in usage.patterns)
        return lacks or usage.cause is not None

    def fits(self, given: Sequence[Any]) -> bool:
        """The node would have a hook called with None, where a plain call leaves it alone."""
        return not any(given[place]._backward_hooks for place in self.optional)

    def note(self, call: Call, given: Sequence[Any]) -> Earlier:
        """Is called before the forward graph is queued."""
        tensors = [given[place] for place in self.overwritten]
        values: list[tuple[Any, Any]] = []
        for dtype in {each.dtype for each in tensors}:
            alike = [each for each in tensors if each.dtype is dtype]
            with torch.no_grad():
                values += zip(alike, clone_all(alike), strict=True)
        return Earlier(call, generator_of(call).get_state() if self.draws else None, values)

    def attach(self, earlier: Earlier, given: Sequence[Any], registers: list[Any]) -> None:
        """Gives the results their node."""
        replay = _Replay(self, earlier, given)
        with torch.enable_grad():
            results = _Node.apply(replay, [registers[i] for i in self.registers], *replay.sources)
        Watched.__init__(replay, results, self.dependants, self.usage)
        for register, result in zip(self.registers, results, strict=True):
            registers[register] = result


class _Replay(Watched):
    """One replay of a forward graph, which keeps the workspace until its backward pass."""

    def __init__(self, plan: Plan, earlier: Earlier, given: Sequence[Any]) -> None:
        self.plan, self._earlier, self._given = plan, earlier, given
        self.sources = [given[place] for place in plan.sources]
        self._reservation = [Reservation(plan.space)] if plan.passes else []
        self._saved = [given[place] for place in plan.saved]
        self._saved_as = list(map(_VERSION, self._saved)), list(map(_ADDRESS, self._saved))
        self._versions = [given[place]._version for place in plan.read]
        self._passes = 0
        self._inspected: dict[int, tuple[Any, list[Any]]] = {}  # results, with their hooks

    def edges(self, shown: dict[int, Any]) -> list[tuple[int, Edge]]:
        node = next(iter(shown.values())).grad_fn
        return [(index, (node, index)) for index in range(len(self.tensors))]

    def before_pass(self, asked: engine.Pass) -> None:
        for index, result in self.inspected(asked).items():
            self.usage.cause = usage.INSPECTED
            if any(result is each for each in asked.inputs):
                raise cannot_recompute("the gradient of one of its results is asked for")
            hooks = result._backward_hooks or {}
            self._inspected.setdefault(index, (result, []))[1].extend(hooks.values())
            hooks.clear()

    def backward(self, gradients: Sequence[Any]) -> list[Any]:
        plan, used = self.plan, tuple(i for i, each in enumerate(gradients) if each is not None)
        if not used:
            return [None] * len(self.sources)
        versions, addresses = self._saved_as
        if list(map(_VERSION, self._saved)) != versions:
            raise RuntimeError(
                "backward: one of the variables needed for gradient computation has been modified "
                "by an inplace operation since the graphed call; change it after the backward pass"
            )
        given = [gradients[index] for index in used]
        pattern = Pattern(len(gradients), used, tuple(map(usage.order_of, given)))
        self._passes += 1
        if torch.is_grad_enabled():
            plan.usage.cause = usage.SECOND_DERIVATIVE
        elif self._passes > 1:
            plan.usage.cause = plan.usage.cause or usage.REPEATED
        elif (known := pattern.is_among(plan.passes)) is None:
            plan.usage.add(pattern)
        elif not self._inspected and list(map(_ADDRESS, self._saved)) == addresses:
            return self._replay(plan.passes[known], given)
        self._reservation = []
        return self._recompute(gradients)

    def _replay(self, graph: Backward, gradients: list[Any]) -> list[Any]:
        space, stream = self.plan.space, self._earlier.call.stream
        bridge = Bridge(stream, (LIBRARY,))
        try:
            space.acquire(stream)
            found = graph.replay(gradients, bridge)
        finally:
            bridge.take_back()
            space.release(stream)
            self._reservation = []
        if self._earlier.call.padded:
            pairs = zip(found, self.sources, strict=True)
            return [each if each is None else each[corner(own.shape)] for each, own in pairs]
        return found

    def _recompute(self, gradients: Sequence[Any]) -> list[Any]:
        plan, given = self.plan, self._given
        if [given[place]._version for place in plan.read] != self._versions:
            raise cannot_recompute("a tensor that it read has been written since")
        twins: dict[int, Any] = {}

        def prepare(results: list[Any]) -> None:
            for index, (result, hooks) in self._inspected.items():
                for hook in hooks:
                    results[index].register_hook(hook)
                if result.retains_grad:
                    twins[index] = results[index]
                    results[index].retain_grad()

        written = [(library, given[place]) for library, place in plan.written]
        found = recompute(
            self._earlier, plan.settings, plan.guards, written, self.sources, gradients, prepare
        )
        for index, twin in twins.items():
            self._inspected[index][0].grad = twin.grad
        return found


class _Node(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, replay: _Replay, results: list[Any], *sources: Any) -> Any:
        context.set_materialize_grads(False)
        # The engine releases a saved tensor just when a plain call's would go.
        carrier = torch.empty(0, device="cpu")
        carrier.replay = replay
        context.save_for_backward(carrier)
        context.replay = replay if replay.plan.separable else None
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        replay = context.replay or context.saved_tensors[0].replay
        return None, None, *replay.backward(gradients)
