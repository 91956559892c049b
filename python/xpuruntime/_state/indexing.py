"""Finds the sizes that a run uses as indices, which a list reads without telling them."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from xpuruntime import _core
from xpuruntime._frameworks.sizes import Size, SizeLog
from xpuruntime._state.bytecode import names_in_indices
from xpuruntime._state.observer import TRACED, WATCHED, Detours

_SIZES = frozenset(("shape", "size", "numel", "nelement"))


class IndexingDetours(Detours):
    """An index that reads a size in place may be any of `lengths`."""

    def __init__(self, codes: list[CodeType], log: SizeLog, lengths: tuple[int, ...]) -> None:
        super().__init__(codes)
        self._log, self._lengths = log, lengths
        self._answers: dict[int, int] = {}

    def run(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _core.call_traced(self, self._answers, fn, args, kwargs)[0]

    def on_frame(self, frame: FrameType, _: None) -> int:
        answer = super().on_frame(frame, None)
        return WATCHED if answer == TRACED and names_in_indices(frame.f_code) else answer

    def on_return(self, frame: FrameType, _: object) -> int:
        names, variables = names_in_indices(frame.f_code), frame.f_locals
        indices = [variables[name] for name in names if name in variables]
        self._log.escape(*(index for index in indices if type(index) is Size))
        if not _SIZES.isdisjoint(names) or any(map(_holds_size, indices)):
            self._log.escape(*self._lengths)
        elif len(indices) == len(names) and all(type(index) is str for index in indices):
            self._answers[id(frame.f_code)] = TRACED  # as for `__getattr__`, which runs so often
        return WATCHED


def _holds_size(value: Any) -> bool:
    return issubclass(type(value), tuple) and Size in map(type, value)
