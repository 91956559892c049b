"""NumPy's basic indexing over a C-contiguous shape."""

from __future__ import annotations

import math
import operator
from typing import Any

from xpuruntime._numpy import np


def _spell_out(index: object, ndim: int) -> list[Any]:
    """Returns the parts of an index, with a slice for each axis that it leaves out."""
    parts = list(index) if isinstance(index, tuple) else [index]
    ellipses = [place for place, part in enumerate(parts) if part is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("Buffer index: there can be only one ellipsis")
    used = sum(part is not None for part in parts) - len(ellipses)
    if used > ndim:
        raise IndexError(f"Buffer index: {used} indices are too many for {ndim} dimensions")
    place = ellipses[0] if ellipses else len(parts)
    parts[place : place + 1] = [slice(None)] * (ndim - used)
    return parts


def _position(part: Any, axis: int, extent: int) -> int:
    if isinstance(part, (bool, np.bool_, np.ndarray)) or not hasattr(part, "__index__"):
        raise TypeError(
            f"Buffer index: a {type(part).__name__} gives no view; "
            "use integers, slices, ... and None, or index the result of numpy()"
        )
    position = operator.index(part)
    if not -extent <= position < extent:
        raise IndexError(f"Buffer index: {position} is outside axis {axis}, of size {extent}")
    return position % extent


def locate(shape: tuple[int, ...], index: object) -> tuple[int, tuple[int, ...]]:
    """Returns the first item and the shape of `index`, which must select contiguous items."""
    if type(index) is slice and index.step is None and shape:
        start, stop, _ = index.indices(shape[0])
        rest = shape[1:]
        return start * math.prod(rest), (max(stop - start, 0), *rest)

    first, axis = 0, 0
    extents: list[int] = []
    strides: list[int] = []
    for part in _spell_out(index, len(shape)):
        if part is None:
            extents.append(1)
            strides.append(0)
            continue
        stride = math.prod(shape[axis + 1 :])
        if isinstance(part, slice):
            chosen = range(*part.indices(shape[axis]))
            first += chosen.start * stride
            extents.append(len(chosen))
            strides.append(chosen.step * stride)
        else:
            first += _position(part, axis, shape[axis]) * stride
        axis += 1

    if 0 in extents:
        return 0, tuple(extents)
    for axis, (extent, stride) in enumerate(zip(extents, strides, strict=True)):
        if extent > 1 and stride != math.prod(extents[axis + 1 :]):
            remedy = (
                "reverse them in a kernel, or index numpy()"
                if any(n > 1 and step < 0 for n, step in zip(extents, strides, strict=True))
                else "copy them with Stream.copy(dst, src, src_region=...)"
            )
            raise ValueError(
                f"Buffer index: {index!r} selects items of {shape} that are not contiguous; "
                + remedy
            )
    return first, tuple(extents)


def resolve_region(name: str, region: object, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the start, stop and step of each slice of a region, in one flat tuple."""
    if region is None:
        return ()
    parts = region if isinstance(region, tuple) else (region,)
    if not all(isinstance(part, slice) for part in parts):
        raise TypeError(
            f"Stream.copy: {name} must be a slice or a tuple of slices, such as np.s_[:, 1:2]"
        )
    if len(parts) > len(shape):
        raise ValueError(f"Stream.copy: {name} has {len(parts)} slices for the shape {shape}")
    flat: list[int] = []
    for part, extent in zip(parts, shape, strict=False):
        start, stop, step = part.indices(extent)
        if step < 0:
            raise ValueError(f"Stream.copy: {name} has a negative step; reverse an array instead")
        flat += start, max(start, stop), min(step, max(extent, 1))
    return tuple(flat)
