"""The node that stands for a replay in autograd's graph."""

from __future__ import annotations

import dataclasses
import functools
import operator
import weakref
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
)
from xpuruntime._executor.training.roots import Watched
from xpuruntime._executor.training.tensors import clone_all
from xpuruntime._executor.training.usage import Pattern, Usage
from xpuruntime._frameworks.library import Library, corner
from xpuruntime._frameworks.streams import Bridge
from xpuruntime._frameworks.torch import engine, torch
from xpuruntime._frameworks.torch.library import LIBRARY
from xpuruntime._state.guards import Guards

_VERSION, _ADDRESS = operator.attrgetter("_version"), torch.Tensor.data_ptr
_IS_SPARSE = operator.attrgetter("is_sparse")


@dataclasses.dataclass
class Plan:
    """What the replays of one graph share. Tensors go by their places in what each is given."""

    space: Workspace
    usage: Usage
    passes: dict[Pattern, Backward]
    registers: list[int]  # of the results that can be differentiated
    dependants: list[int]  # of each of those, as bits
    relatives: list[int]  # those with which each has a node in common, as bits
    sample: int  # the smallest of them
    views: list[tuple[int, int]]  # the register of each result that views one, and of that one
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
        if any(given[place]._backward_hooks for place in self.optional):
            self.usage.cause = usage.HOOKED
        return self.usage.cause is not usage.HOOKED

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
        roots = [registers[register] for register in self.registers]
        earlier.sample(self.sample, roots[self.sample])
        replay = _Replay(self, earlier, given)
        with torch.enable_grad():
            roots = _apply(replay, roots, *replay.sources)
            for register, root in zip(self.registers, roots, strict=True):
                registers[register] = root
            for register, base in self.views:
                view = registers[register]
                geometry = view.shape, view.stride(), view.storage_offset()
                registers[register] = registers[base].as_strided(*geometry)
        replay.watched = _Watched(roots, self.dependants, self.usage)


class _Watched(Watched):
    """Takes the hooks off inner roots, for the function's next run to have them."""

    def __init__(self, roots: Sequence[Any], dependants: list[int], usage: Usage) -> None:
        super().__init__(roots, dependants)
        self._usage = usage
        self.hooks: dict[int, list[Any]] = {}

    def before_pass(self, asked: engine.Pass) -> None:
        for index in filter(self.is_looked_at, self.inner):
            self._usage.cause, hooks = usage.INSPECTED, self.inner[index][1]
            self.hooks.setdefault(index, []).extend(hooks.values())
            hooks.clear()
        if self.is_asked_for(asked):
            self._usage.cause = usage.INSPECTED
            raise cannot_recompute("the gradient of one of its results is asked for")

    def pass_on(self, twins: list[Any]) -> None:
        """Has the roots of that run call the hooks, and fill any `grad` that is retained."""
        for index, hooks in self.hooks.items():
            for hook in hooks:
                twins[index].register_hook(hook)
            if (root := self.root(index)) is not None and root.retains_grad:
                twins[index].register_hook(functools.partial(_retain, weakref.ref(root)))


def _retain(reference: weakref.ref[Any], gradient: Any) -> None:
    if (root := reference()) is not None:
        root.grad = gradient.clone()


class _Replay:
    """One replay of a forward graph, which keeps the workspace until its backward pass."""

    watched: _Watched

    def __init__(self, plan: Plan, earlier: Earlier, given: Sequence[Any]) -> None:
        self.plan, self._earlier, self._given = plan, earlier, given
        self.sources = [given[place] for place in plan.sources]
        self.waiting = (1 << len(plan.registers)) - 1  # the roots that may still have a pass
        self._reservation = [Reservation(plan.space)] if plan.passes else []
        self._saved = [given[place] for place in plan.saved]
        self._saved_as = list(map(_VERSION, self._saved)), list(map(_ADDRESS, self._saved))
        self._versions = [given[place]._version for place in plan.read]
        self._passes = 0

    def backward(self, gradients: Sequence[Any]) -> list[Any]:
        plan, used = self.plan, [i for i, each in enumerate(gradients) if each is not None]
        if not used:
            return [None] * len(self.sources)
        versions, addresses = self._saved_as
        if list(map(_VERSION, self._saved)) != versions:
            raise RuntimeError(
                "backward: one of the variables needed for gradient computation has been modified "
                "by an inplace operation since the graphed call; change it after the backward pass"
            )
        for index in used:
            self.waiting &= ~plan.relatives[index]
        self._passes += 1
        if plan.usage.note_pass(self._passes, plan.settings.precision):
            given = [gradients[index] for index in used]
            pattern = usage.pattern_now(len(gradients), used, list(map(usage.order_of, given)))
            plan.usage.add(pattern)
            known = pattern.is_among(plan.passes)
            in_place = list(map(_ADDRESS, self._saved)) == addresses
            if known and in_place and not self.watched.hooks and not any(map(_IS_SPARSE, given)):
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
        if graph.reach.events:
            space.postpone_events(graph.graph)
        if self._earlier.call.padded:
            pairs = zip(found, self.sources, strict=True)
            return [each if each is None else each[corner(own.shape)] for each, own in pairs]
        return found

    def _recompute(self, gradients: Sequence[Any]) -> list[Any]:
        plan, given = self.plan, self._given
        if [given[place]._version for place in plan.read] != self._versions:
            raise cannot_recompute("a tensor that it read has been written since")
        written = [(library, given[place]) for library, place in plan.written]
        again = self._earlier.run_again(plan.settings, plan.guards, written, len(gradients))
        self.watched.pass_on(again.roots)
        return again.gradients_of(self.sources, gradients)


class _Node(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, replay: _Replay, results: list[Any], *sources: Any) -> Any:
        context.set_materialize_grads(False)
        # The engine releases a saved tensor just when a plain call's would go.
        carrier = torch.empty(0, device="cpu")
        carrier.replay = replay
        context.save_for_backward(carrier)
        # Results with no node in common may each have a pass, though none retains the graph.
        context.replay = replay if set(replay.plan.relatives) != {replay.waiting} else None
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        replay = context.replay or context.saved_tensors[0].replay
        found = replay.backward(gradients)
        context.replay = context.replay if replay.waiting else None
        return None, None, *found


# Function's own `apply` visits each argument for torch.func, under which nothing replays.
_apply = super(torch.autograd.Function, _Node).apply
