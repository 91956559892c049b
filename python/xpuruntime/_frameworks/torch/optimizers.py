"""Optimizers and schedules, which keep on the host what a replay would have to change."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Collection, Generator
from typing import Any

from xpuruntime import _interrupts
from xpuruntime._frameworks.torch import torch
from xpuruntime.errors import CaptureError

_CAPTURABLE = "give the optimizer capturable=True, or for SGD fused=True"
_TENSOR_LR = 'give the optimizer a tensor for lr, as in lr=torch.tensor(0.001, device="cuda")'
_STEP_OUTSIDE = f"step the schedule outside the graph, and {_TENSOR_LR}"
_SCHEDULES = "torch.optim.lr_scheduler"
_hooks = sys.modules["torch.optim.optimizer"]


def remedy(names: Collection[str]) -> str | None:
    """Takes the names on the way to some state, or those of the modules that raised an error."""
    if "torch.optim.optimizer" in names:
        return _CAPTURABLE
    if not {_SCHEDULES, "last_epoch", "_step_count", "_last_lr"}.isdisjoint(names):
        return _STEP_OUTSIDE
    if "lr" in names and "param_groups" in names:
        return f"{_TENSOR_LR}, and change it outside the function"
    return None


def refuse_schedule() -> None:
    """A schedule works out the next rate on the host, and fills the tensor with it."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    if any(frame.f_globals.get("__name__") == _SCHEDULES for frame in frames):
        raise CaptureError(f"capture: every replay would set the same rate; {_STEP_OUTSIDE}")


def _settings_of(optimizer: Any) -> list[dict[str, Any]]:
    def keyed(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(keyed, value))
        return value.data_ptr() if isinstance(value, torch.Tensor) and value.is_cuda else value

    groups = optimizer.param_groups
    return [{k: keyed(v) for k, v in group.items() if k != "params"} for group in groups]


def _require_same(reference: weakref.ref[Any], settings: list[dict[str, Any]]) -> None:
    if (optimizer := reference()) is None:
        return
    for then, now in zip(settings, _settings_of(optimizer), strict=False):
        for name, value in then.items():
            if now.get(name) != value:
                raise CaptureError(
                    f"replay: the optimizer's {name} has changed since the capture; "
                    f"{_TENSOR_LR + ' and change it in place, or ' if name == 'lr' else ''}"
                    "capture again"
                )


class Steps:
    """The optimizers' steps in a `GraphCapture`, which has no guards to do this for it."""

    def __init__(self) -> None:
        self.checks: list[Callable[[], None]] = []
        self._thread = threading.get_ident()
        self._had_state: set[Any] = set()

    @_interrupts.contextmanager
    def watched(self) -> Generator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_hooks.register_optimizer_step_pre_hook(self._before))
            stack.enter_context(_hooks.register_optimizer_step_post_hook(self._after))
            yield

    def _before(self, optimizer: Any, *_: object) -> None:
        if threading.get_ident() != self._thread:
            return
        if not all(group.get("capturable", True) for group in optimizer.param_groups):
            raise CaptureError(f"capture: the optimizer counts steps on the host; {_CAPTURABLE}")
        self._had_state = {key for key, state in optimizer.state.items() if state}

    def _after(self, optimizer: Any, *_: object) -> None:
        if threading.get_ident() != self._thread:
            return
        had, self._had_state = self._had_state, set()
        if new := [key for key, state in optimizer.state.items() if state and key not in had]:
            for key in new:
                del optimizer.state[key]
            raise CaptureError(
                "capture: the optimizer sets up its state, which every replay would do again; "
                "make one step before the capture"
            )
        settings = _settings_of(optimizer)
        self.checks.append(functools.partial(_require_same, weakref.ref(optimizer), settings))
