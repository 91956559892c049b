"""Runs a function again under autograd, for a backward pass that no graph can serve.

A replay cannot know that a second derivative will be asked of it. So it notes enough to make the
same call later, with the same random numbers, and with no second effect on the program's arrays.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Sequence
from typing import Any

from xpuruntime import _interrupts
from xpuruntime._executor import plain
from xpuruntime._executor.call import Call
from xpuruntime._executor.training.tensors import is_tensor
from xpuruntime._executor.training.usage import differentiable
from xpuruntime._frameworks.library import Library
from xpuruntime._frameworks.torch import torch
from xpuruntime._frameworks.torch.history import Edge, History, edge_of, leaf_of, next_node_number
from xpuruntime._state.guards import Guards
from xpuruntime._state.nodes import spell
from xpuruntime.errors import CaptureError


def generator_of(call: Call) -> Any:
    return torch.cuda.default_generators[call.device.index]


@dataclasses.dataclass
class Settings:
    """Those of a call's settings that are others in a backward pass."""

    autocast: bool = dataclasses.field(default_factory=torch.is_autocast_enabled)
    dtype: Any = dataclasses.field(default_factory=lambda: torch.get_autocast_dtype("cuda"))
    grad_enabled: bool = dataclasses.field(default_factory=torch.is_grad_enabled)

    @_interrupts.contextmanager
    def restored(self) -> Generator[None]:
        autocast = torch.autocast("cuda", self.dtype, self.autocast)
        with torch.set_grad_enabled(self.grad_enabled), autocast:
            torch.clear_autocast_cache()  # whose casts are older than the function's own nodes
            yield


@dataclasses.dataclass
class Earlier:
    """A call, and what its replay changed: the generator's state, and tensors with their values."""

    call: Call
    seed: Any
    values: list[tuple[Any, Any]]

    @_interrupts.contextmanager
    def restored(self, written: Sequence[tuple[Library, Any]]) -> Generator[None]:
        with contextlib.ExitStack() as stack:
            with torch.no_grad():
                for library, array in written:
                    saved = library.clone(array)
                    stack.callback(library.write_back, array, saved, range(1 << 62), False)
                for tensor, value in self.values:
                    tensor.data.copy_(value)
            if self.seed is not None:
                generator = generator_of(self.call)
                stack.callback(generator.set_state, generator.get_state())
                generator.set_state(self.seed)
            yield


def cannot_recompute(why: str) -> CaptureError:
    return CaptureError(
        f"backward: no graph serves this pass through a graphed call, which would have to run "
        f"again, but {why}; make the call and the pass once more, and they will work"
    )


def recompute(
    earlier: Earlier,
    settings: Settings,
    guards: Guards,
    written: Sequence[tuple[Library, Any]],
    sources: Sequence[Any],
    gradients: Sequence[Any],
    prepare: Callable[[list[Any]], None],
) -> list[Any]:
    """Returns the gradient of each source. `prepare` is shown the new results first."""
    call, create_graph = earlier.call, torch.is_grad_enabled()
    call.args, call.kwargs, _ = call.arguments(call.leaves)  # its containers may have changed
    receivers = {edge_of(each): each for each in sources}
    older = [edge_of(each) for each in call.leaves if is_tensor(each) and each.requires_grad]
    found: dict[Edge, Any] = {}
    with call.stream, earlier.restored(written):
        with settings.restored():
            if guards.check(call.leaves) is None:
                raise cannot_recompute(f"`{spell(guards.difference().path)}` has changed")
            first = next_node_number()
            results = differentiable(plain.run(call), call.leaves, first)
        history = History(results, first, [*receivers, *older])
        strays = [edge for edge in history.exits if edge not in receivers and leaf_of(edge) is None]
        if len(results) != len(gradients) or strays:
            raise cannot_recompute("it now gives other results")
        prepare(results)
        roots = [pair for pair in zip(results, gradients, strict=True) if pair[1] is not None]
        history.send(roots, receivers, found.__setitem__, sources, create_graph, create_graph)
    return [found.get(edge_of(each)) for each in sources]
