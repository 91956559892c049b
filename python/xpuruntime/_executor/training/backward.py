"""The graph of one backward pass through a captured call.

Each is captured right after its forward graph, in the same pool, so it reuses the activations that
it frees. Results and gradients are copied out at once, so their blocks go back to the pool for
later graphs to share.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xpuruntime._executor.capture import Capture
from xpuruntime._executor.training.tensors import Gradients, span_of
from xpuruntime._executor.training.usage import Order
from xpuruntime._frameworks.library import corner
from xpuruntime._frameworks.streams import Bridge
from xpuruntime._frameworks.torch import torch
from xpuruntime._frameworks.torch.history import Edge, History
from xpuruntime.errors import CaptureError


class Backward:
    """`sources` has the tensor of each edge by which gradients leave the function.

    The pass frees what the forward graph saved for it, unless it is to `keep` that for another.
    """

    def __init__(
        self,
        capture: Capture,
        history: History,
        roots: Sequence[tuple[Any, Order | None]],
        sources: dict[Edge, Any],
        keep: bool,
    ) -> None:
        self._incoming = [_room_for(*root, bool(capture.call.bucket)) for root in roots]
        capture.graphed.on_host.extend(span_of(room) for room in self._incoming if room.is_cpu)
        found: dict[Edge, Any] = {}
        pairs = [(t, room.expand_as(t)) for (t, _), room in zip(roots, self._incoming, strict=True)]

        def differentiate() -> None:
            with capture.graphed.passes.ending_pass():
                history.send(pairs, sources, found.__setitem__, [*sources.values()], keep)

        capture.run(differentiate, (), {}, may_be_empty=True)
        self.graph, self.reach = capture.graph, capture.reach
        capture.graphed.passes.forget(undo=True)
        keepalive = self.graph._keepalive
        if keepalive is not None and (keepalive.conditions or keepalive.with_new_seed):
            raise CaptureError(
                "graphed call: its backward pass draws random numbers or tests a value, as a "
                "checkpoint of dropout does; graph the parts that need no checkpoint"
            )
        self._slots = [slot for slot, edge in enumerate(sources) if edge in found]
        self._outgoing = Gradients([found[edge] for edge in sources if edge in found], keepalive)
        self._count = len(sources)

    def replay(self, gradients: Sequence[Any], bridge: Bridge) -> list[Any]:
        """Returns the gradient of each source. The workspace is the caller's to order."""
        bridge.hand_over()
        for target, gradient in zip(self._incoming, gradients, strict=True):
            if gradient.shape != target.shape:  # padding has no part in the loss
                shape = tuple(map(min, gradient.shape, target.shape))
                target = target if target.shape == shape else target.zero_()[corner(shape)]
                gradient = gradient[corner(shape)]
            target.copy_(gradient)
        bridge.take_back()
        self.graph._launch_timed(bridge.stream)
        bridge.hand_over()
        copies = self._outgoing.copy()
        if len(copies) == self._count:
            return copies
        spread: list[Any] = [None] * self._count
        for slot, each in zip(self._slots, copies, strict=True):
            spread[slot] = each
        return spread


def _room_for(result: Any, order: Order | None, padded: bool) -> Any:
    """Allocates a result's gradient. A broadcast axis has one item, unless there is padding."""
    axes, broadcast = order or Order((), ())
    axes = axes if len(axes) == result.ndim else tuple(range(result.ndim))
    shape = [1 if axis in broadcast and not padded else n for axis, n in enumerate(result.shape)]
    return torch.empty_permuted(shape, axes, dtype=result.dtype, device=result.device)
