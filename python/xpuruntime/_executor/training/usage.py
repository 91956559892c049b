"""How the program differentiates a function's results, which plain calls show.

Which results get a gradient, and in which layout, decides the backward graph. Zeros for an unused
result would turn an infinity into NaN, and give its parameters a gradient where eager gives none.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from xpuruntime._frameworks.torch import engine, settings, torch
from xpuruntime._state.causes import Cause

_MOST_PATTERNS = 4

AWAITED = Cause(
    "a graph of its backward pass needs to see one first",
    "none is needed, but call it under torch.no_grad() if none will come",
)
_SECOND_DERIVATIVE = Cause(
    "its results are differentiated with create_graph=True",
    "make that torch.autograd.grad call inside the function, or graph the whole step",
)
_REPEATED = Cause(
    "its results go through more than one backward pass",
    "add the losses up and call backward() once, or graph the whole step",
)
INSPECTED = Cause(
    "the gradient of a result is looked at, and another result follows from that one",
    "call the function itself for that",
)
HOOKED = Cause(
    "a parameter has a hook, and not every result depends on that parameter",
    "return only the results that are used, or graph the whole step",
)
_SWITCHED = Cause("a setting of PyTorch's differs in its backward pass", "graph the whole step")
_STRICT = Cause(
    "its backward pass checks that no gradients are summed",
    "leave out disallow_implicit_grad_accumulation",
)
_SPARSE_GRADIENT = Cause("a result gets a sparse gradient", "use dense gradients")
_VARIED = Cause("ever other results of it are differentiated", "return only those that are")


class Order(NamedTuple):
    """How a gradient lies in memory, which decides the kernels and so the bits."""

    axes: tuple[int, ...]  # from the outermost
    broadcast: tuple[int, ...]


_SPARSE = Order((), ())


class Pattern(NamedTuple):
    """Of so many results that can be differentiated, those that are given a gradient.

    `orders` has None for one that is contiguous, and is itself None if any will do.
    """

    results: int
    used: tuple[int, ...]
    orders: tuple[Order | None, ...] | None
    autocast: Any = None  # its dtype, if the pass is made under it

    def is_among(self, others: Container[Pattern]) -> Pattern | None:
        return next((each for each in (self, self._replace(orders=None)) if each in others), None)


class Usage:
    def __init__(self) -> None:
        self.patterns: tuple[Pattern, ...] = ()
        self.unused = False  # some results went with no backward pass
        self.cause: Cause | None = None  # for which calls run directly
        self._grad_enabled = torch.is_grad_enabled()

    def add(self, pattern: Pattern) -> None:
        if _SPARSE in (pattern.orders or ()):
            self.cause = _SPARSE_GRADIENT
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

    def note_pass(self, count: int, precision: object) -> bool:
        """Is told that a call's results are in a pass, and says whether a graph may serve that."""
        if torch.is_grad_enabled():
            self.cause = _SECOND_DERIVATIVE
        elif count > 1:
            self.cause = self.cause or _REPEATED
        elif settings.precision() != precision:
            self.cause = _SWITCHED
        elif not engine.may_sum():
            self.cause = _STRICT
        else:
            return True
        return False


def pattern_now(
    results: int, used: Sequence[int], orders: Sequence[Order | None] | None
) -> Pattern:
    autocast = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled() else None
    return Pattern(results, tuple(used), None if orders is None else tuple(orders), autocast)


def order_of(gradient: Any) -> Order | None:
    if gradient.layout is not torch.strided:
        return _SPARSE
    if gradient.is_contiguous():
        return None
    axes, strides = range(gradient.ndim), gradient.stride()
    broadcast = tuple(axis for axis in axes if not strides[axis] and gradient.shape[axis] > 1)
    return Order(tuple(sorted(axes, key=lambda axis: -strides[axis])), broadcast)
