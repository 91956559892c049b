"""Our own Buffers, behind the interface of the frameworks' arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from xpuruntime._core import current_stream, empty
from xpuruntime._frameworks.library import Layout, Library, Read, Span, corner, rounding_of
from xpuruntime.buffer import Buffer

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from xpuruntime._frameworks.keepalive import Pool
    from xpuruntime.device import Device

_PROBES = (Buffer._span, operator.attrgetter("shape", "dtype"))


class Buffers(Library):
    name = "xpuruntime"
    array_type = Buffer

    def traits(self, array: Buffer, device: Device) -> tuple[bool, Hashable]:
        return array._device is not device or array._is_variable, (array.dtype, array.kind)

    def span(self, array: Buffer) -> Span:
        return array._span()

    def bounds(self, array: Buffer) -> Span:
        return array._whole()._span()

    def layout(self, array: Buffer) -> Layout:
        shape, size = array.shape, array.dtype.itemsize
        strides = tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Layout(shape, strides, size, array.dtype)

    def allocate(self, size: int, like: Buffer) -> Buffer:
        return empty(size, "uint8", kind=like.kind)

    def window(self, array: Buffer, address: int, layout: Layout | int) -> Buffer:
        if isinstance(layout, int):
            layout = Layout((layout,), (1,), 1, "uint8")
        start, end = array._span()
        if not start <= address <= end - math.prod(layout.shape) * layout.itemsize:
            array = array._whole()
            start, _ = array._span()
        return array._window(address - start, layout.shape, layout.traits)

    def copy(self, target: Buffer, source: Buffer) -> None:
        current_stream().copy(target, source)

    def copy_into(self, target: Buffer, region: tuple[slice, ...], source: Buffer) -> None:
        current_stream().copy(target, source, dst_region=region)

    def fill(self, array: Buffer, value: Any) -> None:
        current_stream().fill(array, value)

    def clone(self, array: Buffer, shape: tuple[int, ...] | None = None) -> Buffer:
        made = empty(array.shape if shape is None else shape, array.dtype, kind=array.kind)
        if shape is None:
            current_stream().copy(made, array)
        else:
            current_stream().copy(made, array, src_region=corner(shape))
        return made

    def write_back(self, target: Buffer, source: Buffer, written: range, changed: bool) -> None:
        start, size = written.start, min(written.stop, target.nbytes) - written.start
        if size == target.nbytes:
            self.copy(target, source)
        elif size > 0:
            self.copy(target._window(start, size, "uint8"), source._window(start, size, "uint8"))

    def to_numpy(self, array: Buffer) -> tuple[NDArray[Any], float]:
        return array.numpy(), rounding_of(array.dtype)

    def sharing(self, memory: Buffer) -> tuple[bool, bool]:
        return memory._sharing()

    def owner(self, array: Buffer, is_argument: bool) -> object:
        return array._family if is_argument else array  # a view may be made anew for each call

    def probes(self, array: Buffer, described: bool) -> Sequence[Read]:
        return _PROBES

    def reserved(self, device: Device, pool: Pool | None) -> int:
        return device.memory.allocated_size

    def room(self, device: Device, held: int) -> int:
        memory = device.memory
        free = device.free_memory + memory.cache_size
        return free if memory.limit is None else min(free, memory.limit - memory.allocated_size)


BUFFERS = Buffers()
