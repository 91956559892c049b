"""Stands in for autograd's engine, to see the backward passes of a traced run and of a capture.

A capture cannot use autograd's engine as it is. The node that adds to a parameter's `grad` runs on
the stream on which it was made, and lives as long as any earlier loss does, so it would tie the
capture to the default stream. It also carries the hooks of `DistributedDataParallel`, which must
run once in each real pass. So a captured pass runs on the capturing thread, a hook takes each
gradient on its way to such a node, and an exception ends the pass when only those are left
(`history`). In a whole step we then add to `grad` ourselves.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import threading
import weakref
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, Protocol

from xpuruntime import _interrupts
from xpuruntime._frameworks.torch import torch
from xpuruntime._frameworks.torch.history import (
    Edge,
    History,
    edge_of,
    first_node_number,
    leaf_of,
    next_node_number,
    run_engine,
)
from xpuruntime._frameworks.torch.operations import storages_of
from xpuruntime.errors import CaptureError


class Pass(NamedTuple):
    """The arguments of one backward pass, under the engine's names."""

    tensors: Sequence[Any]
    grad_tensors: Sequence[Any]
    keep_graph: bool
    create_graph: bool
    inputs: Sequence[Any] = ()
    allow_unreachable: bool = False
    accumulate_grad: bool = False
    disallow_implicit_grad_accumulation: bool = False  # older engines do not take it

    def run(self) -> Any:
        if not self.disallow_implicit_grad_accumulation:
            return run_engine(*self[:-1])
        try:
            _strict.append(None)
            return run_engine(*self[:-1], disallow_implicit_grad_accumulation=True)
        finally:
            _strict.pop()

    def has_only_tensors(self) -> bool:
        return all(isinstance(each, torch.Tensor) for each in (*self.tensors, *self.inputs))


class Listener(Protocol):
    def before_pass(self, asked: Pass) -> None: ...


class _Thread(threading.local):
    passes: Passes | None = None


_thread = _Thread()
listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
_strict: list[None] = []  # one for each running pass, on any thread, that may not sum gradients


def may_sum() -> bool:
    """Says whether the pass that calls this may sum the gradients of a tensor's uses.

    PyTorch does not tell, but a pass inside it inherits the rule.
    """
    if not _strict:
        return True
    on_this_thread = torch.autograd.set_multithreading_enabled(False)
    with on_this_thread, torch.enable_grad(), torch._C._DisableTorchDispatch():
        leaf = torch.zeros((), device="cpu", requires_grad=True)
        trial = Pass((leaf + leaf,), (leaf.detach(),), False, False, (leaf,))
        try:
            trial.run()
        except RuntimeError:
            return False
    return True


class _Engine(torch._C._ImperativeEngine):  # type: ignore[misc]
    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        strict = kwargs.get("disallow_implicit_grad_accumulation")
        if (passes := _thread.passes) is None and not listeners and not strict:
            return run_engine(*args, **kwargs)
        asked = Pass(*args, **kwargs)
        for reference in listeners.data.copy():  # type: ignore[attr-defined]
            if (listener := reference()) is not None:
                listener.before_pass(asked)
        return asked.run() if passes is None else passes.run(asked)

    def queue_callback(self, callback: Callable[[], None]) -> None:
        if isinstance(passes := _thread.passes, CapturedPasses) and passes.callbacks is not None:
            passes.callbacks.append(callback)
        else:
            super().queue_callback(callback)


@functools.cache
def install() -> None:
    torch.autograd.Variable._execution_engine = _Engine()


class Passes:
    """Has a run's passes stay on its thread, where they are traced. `spent` has the nodes whose
    saved tensors they have released."""

    def __init__(self) -> None:
        self.first = first_node_number()
        self.spent: set[Any] = set()

    def made_nodes(self) -> bool:
        return bool(next_node_number() > self.first)

    @_interrupts.contextmanager
    def installed(self) -> Generator[None]:
        install()
        outer = _thread.passes
        try:
            _thread.passes = self
            yield
        finally:
            _thread.passes = outer

    def run(self, asked: Pass) -> Any:
        if asked.has_only_tensors():
            self._follow(asked)
        with torch.autograd.set_multithreading_enabled(False):
            return asked.run()

    def _follow(self, asked: Pass) -> History:
        history = History([each for each in asked.tensors if each.requires_grad], self.first)
        if not asked.keep_graph:
            targets = [edge_of(each) for each in asked.inputs if each.requires_grad]
            self.spent.update(history.leading_to(targets) if targets else history.nodes)
        return history


class CapturedPasses(Passes):
    """`known` lists the storages that the capture has met. `accumulated` has each leaf whose `grad`
    a pass has added to, with the `grad` that it had before."""

    def __init__(self, known: Callable[[], list[Any]]) -> None:
        super().__init__()
        self.accumulated: dict[Any, Any] = {}
        self.ran = False
        self.callbacks: list[Callable[[], None]] | None = None
        self._known = known

    def run(self, asked: Pass) -> Any:
        if asked.disallow_implicit_grad_accumulation:
            raise _cannot(
                "checks that no gradients are summed",
                "leave out disallow_implicit_grad_accumulation",
            )
        if not asked.has_only_tensors() or (
            asked.accumulate_grad and not all(each.is_leaf for each in asked.inputs)
        ):
            raise _cannot("starts or ends inside autograd's graph", "give it tensors and leaves")
        if not all(each.requires_grad for each in (*asked.tensors, *asked.inputs)):
            return asked.run()  # which says what is wrong
        history, self.ran = self._follow(asked), True
        leaves = {edge: leaf_of(edge) for edge in history.exits}
        if any(leaf is None for leaf in leaves.values()):
            raise _cannot("leads to work from before the capture", "capture the forward pass too")
        if asked.inputs:
            wanted = set(map(id, asked.inputs))
            leaves = {edge: leaf for edge, leaf in leaves.items() if id(leaf) in wanted}
        found: dict[int, Any] = {}

        def receive(edge: Edge, gradient: Any) -> None:
            for hook in list((leaves[edge]._backward_hooks or {}).values()):
                gradient = gradient if (changed := hook(gradient)) is None else changed
            if asked.accumulate_grad:
                self._accumulate(edge, gradient, shared)
            else:
                found[id(leaves[edge])] = gradient

        if asked.accumulate_grad:
            _require_no_node_hooks(leaves)
        shared = weakref.WeakSet((*self._known(), *storages_of(asked.grad_tensors)))
        with contextlib.ExitStack() as hooks, self.ending_pass():
            for each in asked.inputs:
                if not each.is_leaf:
                    note = functools.partial(found.__setitem__, id(each))
                    hooks.enter_context(each.register_hook(note))
            roots = list(zip(asked.tensors, asked.grad_tensors, strict=True))
            history.send(roots, leaves, receive, asked.inputs, asked.keep_graph, asked.create_graph)
        if asked.accumulate_grad:
            return None
        gradients = tuple(found.get(id(each)) for each in asked.inputs)
        if not asked.allow_unreachable and any(each is None for each in gradients):
            raise _cannot("does not reach one of its inputs", "pass allow_unused=True")
        return gradients

    @_interrupts.contextmanager
    def ending_pass(self) -> Generator[None]:
        """Calls what was queued for the end of a pass, which `History.send` does not reach."""
        outer = self.callbacks
        try:
            self.callbacks = queued = list[Callable[[], None]]()
            yield
            for callback in queued:
                callback()
        finally:
            self.callbacks = outer

    def _accumulate(self, edge: Edge, gradient: Any, shared: weakref.WeakSet[Any]) -> None:
        """The leaf's node would copy even a gradient that nothing else has, as Python holds it."""
        leaf = leaf_of(edge)
        self.accumulated.setdefault(leaf, leaf.grad)
        plain = gradient.layout is leaf.layout is torch.strided and not gradient.requires_grad
        if plain and leaf.grad is None and not leaf._post_accumulate_grad_hooks:
            axes = zip(leaf.shape, leaf.stride(), gradient.stride(), strict=True)
            alike = all(n == 1 or own == other for n, own, other in axes)
            if alike and (storage := gradient.untyped_storage()) not in shared:
                shared.add(storage)
                leaf.grad = gradient.detach()
                return
        edge[0](gradient)

    def forget(self, undo: bool) -> None:
        """Lets go of all tensors. `undo` takes back gradients that no replay will compute."""
        if undo:
            for leaf, gradient in self.accumulated.items():
                leaf.grad = gradient
        self.accumulated, self.spent, self._known = {}, set(), list


def _cannot(what: str, remedy: str) -> CaptureError:
    return CaptureError(f"capture: a backward pass {what}, which a replay cannot repeat; {remedy}")


def _require_no_node_hooks(leaves: dict[Edge, Any]) -> None:
    """Refuses hooks on the nodes that add to `grad`, since only the engine can call them."""
    hooked = False
    for node, _ in leaves:
        for register in (node.register_prehook, node.register_hook):
            with register(lambda *_: None) as handle:
                hooked |= len(handle.hooks_dict_ref()) > 1
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        # Its hooks are in C++, where nothing lists them.
        kind, ours = torch.nn.parallel.DistributedDataParallel, set(leaves.values())
        models = (each for each in gc.get_objects() if issubclass(type(each), kind))
        hooked |= any(not ours.isdisjoint(model.parameters()) for model in models)
    if hooked:
        raise _cannot(
            "has hooks on its parameters' nodes, as under DistributedDataParallel",
            "graph the module instead of the step, and wrap that",
        )
