"""CuPy's arrays, streams and memory, behind the common interface."""

from __future__ import annotations

import ctypes
import functools
import gc
import operator
import sys
from collections.abc import Callable, Generator, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from xpuruntime import _interrupts
from xpuruntime._frameworks import waits
from xpuruntime._frameworks.cupy import cupy, wrap_stream
from xpuruntime._frameworks.library import (
    Framework,
    Layout,
    Read,
    Span,
    corner,
    misplaced,
    rounding_of,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from xpuruntime._frameworks.keepalive import Pool
    from xpuruntime._frameworks.session import Part, Session
    from xpuruntime.buffer import Buffer
    from xpuruntime.device import Device

cuda = cupy.cuda
_PROBES = (operator.attrgetter("data.ptr", "shape", "strides", "dtype"),)


@functools.cache
def _wrap_waits() -> None:
    runtime, device = cuda.runtime, cuda.Device
    runtime.deviceSynchronize = waits.in_turn(runtime.deviceSynchronize, "deviceSynchronize()")
    # An extension's class takes no assignment, so its dict is written, and Python then told.
    (members,) = gc.get_referents(vars(device))
    members["synchronize"] = waits.in_turn(device.synchronize, "Device.synchronize()")
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(device))


class CuPy(Framework):
    name = "cupy"
    array_type = cupy.ndarray
    event_types = (cuda.Event,)
    compilers = ("cupy.cuda.compiler", "cupy.cuda._", "cupy._environment", "cuda.pathfinder")

    wrap_waits = staticmethod(_wrap_waits)
    wrap_stream = staticmethod(wrap_stream)
    current_stream = staticmethod(cuda.get_current_stream)

    def uses_gpus(self) -> bool:
        return bool(cuda.is_available())

    def traits(self, array: Any, device: Device) -> tuple[bool, Hashable]:
        order = array.flags.c_contiguous or self.layout(array).order()
        return False, (array.__class__, array.dtype, array.data.device_id, order)

    def check(self, array: Any, device: Device, is_result: bool) -> None:
        index = array.data.device_id
        if device.kind != "cuda" or index not in (device.index, -1):
            raise misplaced("CuPy array", f"cuda:{index}", device)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def span(self, array: Any) -> Span:
        start = array.data.ptr
        if array.flags.c_contiguous:
            return start, start + array.nbytes
        return self.layout(array).span(start)

    def layout(self, array: Any) -> Layout:
        return Layout(array.shape, array.strides, array.itemsize, (array.dtype, type(array)))

    def allocate(self, size: int, like: Any) -> Any:
        with like.device:
            return cupy.empty(size, "uint8")

    def window(self, array: Any, address: int, layout: Layout | int) -> Any:
        if isinstance(layout, int):
            layout = Layout((layout,), (1,), 1, ("uint8", cupy.ndarray))
        (dtype, kind), start = layout.traits, array.data + (address - array.data.ptr)
        view = cupy.ndarray(layout.shape, dtype, start, layout.strides)
        return view if kind is cupy.ndarray else view.view(kind)

    def copy(self, target: Any, source: Any) -> None:
        with target.device:
            cupy.copyto(target, source)

    def fill(self, array: Any, value: Any) -> None:
        with array.device:
            array.fill(value)

    def clone(self, array: Any, shape: tuple[int, ...] | None = None) -> Any:
        with array.device:
            return (array if shape is None else array[corner(shape)]).copy("K")

    def to_numpy(self, array: Any) -> tuple[NDArray[Any], float]:
        return array.get(), rounding_of(array.dtype)

    def from_buffer(self, buffer: Buffer) -> Any:
        return self.clone(cupy.from_dlpack(buffer))

    def packed(self, op: str, array: Any, for_numpy: bool) -> Any:
        with array.device:
            return array if array.flags.c_contiguous else array.copy("C")

    def owner(self, array: Any, is_argument: bool) -> object:
        if array.base is not None:
            return array.base
        return None if is_argument and isinstance(array.data.mem, cuda.UnownedMemory) else array

    def probes(self, array: Any, described: bool) -> Sequence[Read]:
        return _PROBES

    def is_runtime(self, module: str) -> bool:
        return module.partition(".")[0] in ("cupy", "cupyx", "cupy_backends")

    def part_in(self, session: Session) -> Part | None:
        from xpuruntime._frameworks.cupy.capture import CuPyPart

        return None if session.index is None else CuPyPart(session, session.index)

    def reserved(self, device: Device, pool: Pool | None) -> int:
        own = None if pool is None else pool.memory.get(self.name)
        return 0 if own is None else int(own.total_bytes())

    def room(self, device: Device, held: int) -> int:
        if device.kind != "cuda":
            return device.free_memory
        with cuda.Device(device.index):
            return device.free_memory + int(cupy.get_default_memory_pool().free_bytes())

    def is_out_of_memory(self, error: BaseException) -> bool:
        failed = isinstance(error, cuda.runtime.CUDARuntimeError)
        return isinstance(error, MemoryError) or (failed and getattr(error, "status", 0) == 2)

    def watch_memory(self, release: Callable[[], bool]) -> None:
        """Its pool collects garbage while it handles the failure, and then tries again."""

        def on_collection(phase: str, details: dict[str, int]) -> None:
            error = sys.exc_info()[1] if phase == "stop" and details["generation"] == 2 else None
            if error is not None and self.is_out_of_memory(error):
                release()

        gc.callbacks.append(on_collection)

    def empty_cache(self) -> None:
        if self.uses_gpus():  # else even its pool raises
            cupy.get_default_memory_pool().free_all_blocks()

    def adopt(self, array: Any) -> Any:
        return self.clone(array)

    def current_handle(self, index: int) -> int:
        return int(cuda.get_current_stream(index).ptr)

    def order(self, first: Any, then: Any, index: int) -> None:
        with cuda.Device(index):
            then.wait_event(first.record(cuda.Event(disable_timing=True)))

    @_interrupts.contextmanager
    def using(self, stream: Any, index: int) -> Generator[None]:
        with cuda.Device(index), stream:
            yield


LIBRARY = CuPy()
