"""Runs a function again under autograd, for a backward pass that no graph can serve.

A replay cannot know that a second derivative will be asked of it. So it notes enough to make the
same call later, with the same random numbers, and with no second effect on the program's arrays.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from xpuruntime import _interrupts
from xpuruntime._executor import plain
from xpuruntime._executor.call import Call
from xpuruntime._executor.inputs import EVERY_BYTE
from xpuruntime._executor.training.roots import roots_of
from xpuruntime._executor.training.tensors import is_tensor
from xpuruntime._frameworks.library import Library
from xpuruntime._frameworks.torch import engine, torch
from xpuruntime._frameworks.torch.history import Edge, History, edge_of, first_node_number, leaf_of
from xpuruntime._frameworks.torch.settings import precision
from xpuruntime._state.guards import Guards
from xpuruntime._state.nodes import spell
from xpuruntime.errors import CaptureError


def generator_of(call: Call) -> Any:
    return torch.cuda.default_generators[call.device.index]


@dataclasses.dataclass
class Settings:
    """Those of a call's settings that may be others in a backward pass."""

    autocast: bool = dataclasses.field(default_factory=torch.is_autocast_enabled)
    dtype: Any = dataclasses.field(default_factory=lambda: torch.get_autocast_dtype("cuda"))
    grad_enabled: bool = dataclasses.field(default_factory=torch.is_grad_enabled)
    precision: list[Any] = dataclasses.field(default_factory=precision)

    @_interrupts.contextmanager
    def restored(self) -> Generator[None]:
        autocast = torch.autocast("cuda", self.dtype, self.autocast)
        with torch.set_grad_enabled(self.grad_enabled), autocast:
            torch.clear_autocast_cache()  # whose casts are older than the function's own nodes
            yield


def cannot_recompute(why: str) -> CaptureError:
    return CaptureError(
        f"backward: no graph serves this pass through a graphed call, which would have to run "
        f"again, but {why}; make the call and the pass once more, and they will work"
    )


class Again(NamedTuple):
    """A second run's roots, and the number of its first node."""

    call: Call
    roots: list[Any]
    first: int

    def gradients_of(self, sources: Sequence[Any], gradients: Sequence[Any]) -> list[Any]:
        receivers, found = {edge_of(each): each for each in sources}, dict[Edge, Any]()
        given = (each for each in self.call.leaves if is_tensor(each) and each.requires_grad)
        history = History(self.roots, self.first, [*receivers, *map(edge_of, given)])
        if any(edge not in receivers and leaf_of(edge) is None for edge in history.exits):
            raise cannot_recompute("it now gives other results")
        pairs = [pair for pair in zip(self.roots, gradients, strict=True) if pair[1] is not None]
        keep = create_graph = torch.is_grad_enabled()
        may_sum = engine.may_sum()
        with self.call.stream:
            history.send(pairs, receivers, found.__setitem__, sources, keep, create_graph, may_sum)
        return [found.get(edge_of(each)) for each in sources]


class Earlier:
    """A call, and what its replay changed: the generator's state, and tensors with their values."""

    def __init__(self, call: Call, seed: Any, values: list[tuple[Any, Any]]) -> None:
        self.call, self._seed, self._values = call, seed, values

    def sample(self, index: int, root: Any) -> None:
        """Keeps a result, by which a second run is seen to be the same. Not every write counts in a
        tensor's version."""
        self._sample = index, root.detach(), root._version

    def run_again(
        self, settings: Settings, guards: Guards, written: Sequence[tuple[Library, Any]], count: int
    ) -> Again:
        """`written` are the arrays that it may write, and `count` is that of its roots."""
        call = self.call
        call.args, call.kwargs, _ = call.arguments(call.leaves)  # its containers may have changed
        with call.stream, self._restored(written), settings.restored():
            if guards.check(call.leaves) is None:
                raise cannot_recompute(f"`{spell(guards.difference().path)}` has changed")
            first = first_node_number()
            roots = roots_of(plain.run(call), call.leaves, first)
        index, then, version = self._sample
        if len(roots) != count or (then._version == version and not _close(roots[index], then)):
            raise cannot_recompute("it now gives other results")
        return Again(call, roots, first)

    @_interrupts.contextmanager
    def _restored(self, written: Sequence[tuple[Library, Any]]) -> Generator[None]:
        with contextlib.ExitStack() as stack:
            with torch.no_grad():
                for library, array in written:
                    saved = library.clone(array)
                    stack.callback(library.write_back, array, saved, EVERY_BYTE, False)
                for tensor, value in self._values:
                    tensor.data.copy_(value)
            if self._seed is not None:
                generator = generator_of(self.call)
                stack.callback(generator.set_state, generator.get_state())
                generator.set_state(self._seed)
            yield


def _close(now: Any, then: Any) -> bool:
    """Kernels that add with atomics round differently from run to run."""
    now, then = now.detach().nan_to_num(0, 0, 0), then.nan_to_num(0, 0, 0)
    rounding = max(1e-4, 4 * torch.finfo(then.dtype).eps)
    scale = then.abs().max() if then.numel() else 0
    return bool(now.shape == then.shape and ((now - then).abs() <= rounding * scale).all())
