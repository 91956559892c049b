"""The part of autograd's graph that a function has made, and the gradients that leave it."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from xpuruntime._frameworks.torch import torch

# A node, and which of its inputs is meant. It is where a tensor's gradient goes.
Edge = tuple[Any, int]

run_engine = torch._C._ImperativeEngine().run_backward
next_node_number = torch._C._autograd._get_sequence_nr  # of this thread


def first_node_number() -> int:
    """Returns the number of this thread's next node. It uses up 0, which must be `_End`'s alone."""
    if not next_node_number():
        with torch._C._DisableTorchDispatch():
            _End.apply()
    return int(next_node_number())


def edge_of(tensor: Any) -> Edge:
    if (node := tensor.grad_fn) is not None:
        return node, tensor.output_nr
    with torch.enable_grad(), torch._C._DisableTorchDispatch():
        return torch.autograd.graph.get_gradient_edge(tensor).node, 0


def leaf_of(edge: Edge) -> Any:
    """Returns the tensor whose `grad` an edge leads to, or None."""
    return edge[0].variable if type(edge[0]) is torch._C._functions.AccumulateGrad else None


def edges_into(starts: Iterable[Edge], is_end: Callable[[Any], bool]) -> list[Edge]:
    """Follows edges up to the nodes that are ends, and lists those that lead into one."""
    edges, found, seen = list(starts), [], {None}
    for edge in edges:
        if edge[0] is not None and is_end(edge[0]):
            found.append(edge)
        elif edge[0] not in seen:
            seen.add(edge[0])
            edges += edge[0].next_functions
    return found


class History:
    """Follows `roots` back through the nodes that this thread has made since the number `first`.

    `nodes` has those, each before all that it leads to, and `edges` the edges that they send along.
    Both give the roots from which each is reached, as bits. `exits` are the edges to other nodes.
    """

    def __init__(self, roots: Sequence[Any], first: int, older: Collection[Edge] = ()) -> None:
        self.roots = list(map(edge_of, roots))
        made, old = range(first, next_node_number()), {node for node, _ in older}
        self._next: dict[Any, Sequence[Edge]] = {}
        order, stack = [], [(node, False) for node, _ in self.roots]
        while stack:
            node, done = stack.pop()
            if done:
                order.append(node)
            elif node not in self._next and node not in old and node._sequence_nr() in made:
                self._next[node] = edges = node.next_functions
                stack += (node, True), *((each, False) for each, _ in edges if each is not None)
        self.nodes = dict.fromkeys(reversed(order), 0)
        self.edges: dict[Edge, int] = collections.defaultdict(int)
        for index, (node, _) in enumerate(self.roots):
            if node in self.nodes:
                self.nodes[node] |= 1 << index
        for node, bits in self.nodes.items():
            for edge in self._next[node]:
                if edge[0] is not None:
                    self.edges[edge] |= bits
                if edge[0] in self.nodes:
                    self.nodes[edge[0]] |= bits
        reached = dict.fromkeys((*self.edges, *self.roots))
        self.exits = [edge for edge in reached if edge[0] not in self.nodes]

    def leading_to(self, targets: Iterable[Edge]) -> set[Any]:
        """Returns the nodes that a pass must run to find the gradients of some edges."""
        wanted, found = {node for node, _ in targets}, set[Any]()
        for node in reversed(self.nodes):
            if any(each in wanted or each in found for each, _ in self._next[node]):
                found.add(node)
        return found

    def send(
        self,
        roots: Sequence[tuple[Any, Any]],
        receivers: dict[Edge, Any],
        receive: Callable[[Edge, Any], None],
        inputs: Sequence[Any] = (),
        keep: bool = False,
        create_graph: bool = False,
        may_sum: bool = True,
    ) -> None:
        """Runs a pass from tensors, each with its gradient, and has `receive` each exit's sum.

        `receivers` has the tensor of each exit, and `inputs` is the engine's.

        The engine never hands anything to an exit. It would do that on the stream on which the
        exit's node was made, which a capture cannot wait for, and call hooks that are not ours to.
        So each gradient is taken on its way there, and the pass is ended once only exits are left.
        """
        sums: dict[Edge, Any] = {}
        owed = collections.Counter[Edge]()

        def arrive(edge: Edge, gradient: Any) -> None:
            owed[edge] -= 1
            if gradient is not None:
                if edge in sums and not may_sum:
                    raise RuntimeError(
                        "backward: a graphed call uses a tensor more than once, and "
                        "disallow_implicit_grad_accumulation=True forbids summing its gradients"
                    )
                sums[edge] = sums[edge] + gradient if edge in sums else gradient
            if not owed[edge] and edge in sums:
                receive(edge, sums.pop(edge))

        def taker(edges: Sequence[Edge]) -> Callable[[Any, Any], Any]:
            def take(gradients: Sequence[Any], _: object) -> tuple[Any, ...]:
                pairs = list(zip(edges, gradients, strict=True))
                for edge, gradient in pairs:
                    if edge in receivers:
                        arrive(edge, gradient)
                return tuple(None if edge in receivers else each for edge, each in pairs)

            return take

        starts = [(edge_of(tensor), tensor, gradient) for tensor, gradient in roots]
        bits = sum(1 << i for i, edge in enumerate(self.roots) if any(edge == s[0] for s in starts))
        with contextlib.ExitStack() as hooks, torch.autograd.set_multithreading_enabled(False):
            for node, reached in self.nodes.items():
                if reached & bits and (exits := [e for e in self._next[node] if e in receivers]):
                    owed.update(exits)
                    hooks.enter_context(node.register_hook(taker(self._next[node])))
            owed.update(edge for edge, _, _ in starts)
            for edge, _, gradient in starts:
                if edge in receivers:
                    arrive(edge, gradient)
            inside = [start[1:] for start in starts if start[0][0] in self.nodes]
            tensors, gradients = zip(*inside, _last_root(receivers.values()), strict=True)
            with contextlib.suppress(_Ended):
                run_engine(tensors, gradients, keep, create_graph, tuple(inputs), True, not inputs)


class _Ended(Exception):
    pass


class _End(torch.autograd.Function):  # type: ignore[misc]
    """The nodes of its inputs are never ready, since they wait for it."""

    @staticmethod
    def forward(context: Any, *inputs: Any) -> Any:
        return torch.empty((), device="cpu")

    @staticmethod
    def backward(context: Any, gradient: Any) -> None:
        raise _Ended


def _last_root(exits: Iterable[Any]) -> tuple[Any, Any]:
    gradient = torch.empty((), device="cpu")
    with torch.enable_grad():
        root = _End.apply(torch.empty((), device="cpu", requires_grad=True), *exits)
    root.grad_fn._set_sequence_nr(0)  # of the nodes that are ready, the newest runs first
    return root, gradient
