"""Tensor maps: how a GPU's tensor memory accelerator (TMA) copies boxes of a Buffer."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Literal, SupportsIndex, final

from xpuruntime import _arguments, _core, _go, _native
from xpuruntime.buffer import Buffer

_OP = "TensorMap"
_MOST_EXTENTS = 64  # enough for the runtime to see that there are too many


@final
class TensorMap(_core.Handle):
    """A TMA descriptor, for a kernel's `const __grid_constant__ CUtensorMap` parameter.

    It keeps its buffer alive, and a launch with it counts as an access to that buffer.

    Args:
        buffer: A Buffer, or another library's array.
        box: The shape of one copy, with its axes in the buffer's order.
        swizzle: 32, 64 or 128: the bytes within which a row's 16-byte pieces are permuted in shared
            memory.
        fill: What lies outside the buffer reads as.
    """

    __slots__ = ("_box", "_buffer", "_fill", "_swizzle")
    _program_attributes = __slots__  # what a graphed function that uses it depends on

    def __init__(
        self,
        buffer: _core._Array,
        box: SupportsIndex | Sequence[SupportsIndex],
        *,
        swizzle: int | None = None,
        fill: Literal["zero", "nan"] = "zero",
    ) -> None:
        mapped = buffer if isinstance(buffer, Buffer) else _core.try_import(_OP, buffer, None)
        if mapped is None:
            raise TypeError(
                f"{_OP}: buffer must be an xpuruntime.Buffer or another array, "
                f"not {type(buffer).__name__}"
            )
        given = itertools.islice(box, _MOST_EXTENTS) if isinstance(box, Iterable) else (box,)
        extents = [_arguments.clamp(_OP, "each of box", extent) for extent in given]
        span = 0 if swizzle is None else _arguments.clamp(_OP, "swizzle", swizzle)
        if _arguments.require(_OP, "fill", fill, str) not in ("zero", "nan"):
            raise ValueError(f'{_OP}: unknown fill {fill!r:.40}; use "zero" or "nan"')
        self._adopt(_go.new_tensor_map(mapped._id, extents, span, fill == "nan"), mapped._device)
        self._buffer, self._box = mapped, tuple(extents)
        self._swizzle, self._fill = span or None, fill

    @property
    def buffer(self) -> Buffer:
        """The Buffer that it describes, and keeps."""
        return self._buffer

    @property
    def box(self) -> tuple[int, ...]:
        """The shape of one copy."""
        return self._box

    @property
    def swizzle(self) -> int | None:
        """The bytes within which a row's 16-byte pieces are permuted in shared memory, or None."""
        return self._swizzle

    @property
    def fill(self) -> str:
        """What lies outside the buffer reads as: "zero" or "nan"."""
        return self._fill

    @_native.safe_repr
    def __repr__(self) -> str:
        return f"of {self._buffer.dtype} {self._buffer.shape} in boxes of {self._box}"
