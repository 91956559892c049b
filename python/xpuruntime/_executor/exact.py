"""The axes on which a function has turned out not to bear padding."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from xpuruntime._executor.budget import remember
from xpuruntime._executor.call import Call
from xpuruntime._executor.journal import located
from xpuruntime._state.causes import Cause

_PAD = "give pad_value or batch_outputs, if the function is written for padding"
_PAD_AXES = "pass a mask, give the pad_value that is harmless, or leave that axis out of buckets"


class _Exact(NamedTuple):
    axes: frozenset[int]
    cause: Cause


class ExactAxes:
    def __init__(self) -> None:
        self._found: dict[Hashable, _Exact] = {}  # by padded key, or None for all

    def causes(self) -> Iterable[Cause]:
        return dict.fromkeys(each.cause for each in self._found.values())

    def apply(self, call: Call) -> None:
        """Stops padding a call on those axes. Its new key may have more of them."""
        while self._found and (more := self._axes_for(call) - call.exact):
            call.use_exact_shapes(more)

    def _axes_for(self, call: Call) -> set[int]:
        found = map(self._found.get, (None, call.key, call.key_at_any_length()))
        return {axis for exact in found if exact is not None for axis in exact.axes}

    def note_refusal(self, key: Hashable, axes: frozenset[int], refusal: Cause) -> None:
        """Takes the key of a padded call that could be captured only without its padding."""
        cause = located(Cause(f"with padding, {refusal.what}", _PAD, refusal.site))
        remember(self._found, key, _Exact(axes, cause))

    def give_up_axis(self, call: Call, why: str) -> Cause:
        """Gives up the last padded axis, as those before it may well be harmless."""
        axis, axes = max(call.padded_axes()), call.options.axes
        if len(axes) > 1:
            why = f"{why}, so axis {axes[axis]} is not padded"
        # Of several arrays, one may have had the batch's length by chance.
        several = sum(array.pad_value is not None for array in call.arrays) > 1
        scope = call.key_at_any_length() if several and call.options.batch_args is None else None
        earlier = self._found[scope].axes if scope in self._found else frozenset[int]()
        cause = located(Cause(why, _PAD if axes == (0,) else _PAD_AXES))
        remember(self._found, scope, _Exact(earlier | {axis}, cause))
        call.use_exact_shapes([axis])
        return cause
