"""The arrays and the current stream of PyTorch and of CuPy, behind one interface."""

from __future__ import annotations

import abc
import contextlib
import sys
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from xpuruntime._frameworks import imported
from xpuruntime.errors import CaptureError, XpuRuntimeError

if TYPE_CHECKING:
    from xpuruntime.device import Device
    from xpuruntime.stream import Stream

# The addresses of an array's first byte, and of the one after its last.
Span = tuple[int, int]

# The handle that both libraries give CUDA's legacy stream.
LEGACY = 0

_OLDEST_TORCH = "2.4"


def handle_of(stream: Stream) -> int:
    """Returns the handle by which the frameworks know a stream."""
    return LEGACY if stream is stream.device.default_stream else stream.handle


class HostWork(CaptureError):
    """PyTorch would do an operation at once, on the host."""


def autograd_error(what: str) -> CaptureError:
    return CaptureError(
        f"{what} needs autograd, which a replay cannot repeat; "
        "call it under torch.no_grad() or torch.inference_mode()"
    )


class Library(abc.ABC):
    """Work goes to the library's own current stream."""

    name: str

    @property
    def module(self) -> Any:
        return sys.modules[self.name]

    def uses_gpus(self) -> bool:
        """Says whether the user has imported it, in a build that can reach a GPU."""
        return self.name in imported()

    def check_version(self, op: str) -> None:  # noqa: B027
        """Refuses a release that is too old to work with."""

    @abc.abstractmethod
    def traits(self, array: Any, device: Device) -> Hashable:
        """Returns what calls must agree on besides shapes, or refuses an unusable array."""

    def must_stay(self, array: Any, device: Device) -> bool:
        """Says whether the array can only be used in place."""
        return False

    def ambience(self) -> Hashable:
        """Returns the thread's settings that change what the library's calls do."""
        return None

    @abc.abstractmethod
    def outline(self, array: Any) -> Hashable:
        """Quickly returns what decides the traits, the ambience, the shape and the strides.

        It checks nothing, and is None for an array that has no such form.
        """

    @abc.abstractmethod
    def address(self, array: Any) -> int: ...

    @abc.abstractmethod
    def span(self, array: Any) -> Span: ...

    @abc.abstractmethod
    def strides(self, array: Any) -> tuple[int, ...]: ...

    @abc.abstractmethod
    def empty_like(self, array: Any, shape: tuple[int, ...]) -> Any:
        """Returns a dense array whose axes lie in the same order."""

    @abc.abstractmethod
    def clone(self, array: Any) -> Any: ...

    @abc.abstractmethod
    def copy(self, target: Any, source: Any) -> None: ...

    @abc.abstractmethod
    def fill(self, array: Any, value: Any) -> None: ...

    def write_back(self, target: Any, source: Any, changed: bool) -> None:
        """Copies to a caller's array. Unless `changed`, the bytes may well be the same."""
        self.copy(target, source)

    @abc.abstractmethod
    def current_handle(self, index: int) -> int: ...

    @abc.abstractmethod
    def current_stream(self, index: int) -> Any: ...

    @abc.abstractmethod
    def wrap_stream(self, handle: int, index: int, owner: object = None) -> Any:
        """Returns its own form of a stream, which keeps `owner` alive if the library can."""

    @abc.abstractmethod
    def order(self, first: Any, then: Any, index: int) -> None:
        """Makes one of its streams wait for another."""

    @abc.abstractmethod
    def using(self, stream: Any, index: int) -> contextlib.AbstractContextManager[object]:
        """Makes one of its streams current, and that stream's device."""


def _misplaced(what: str, place: object, device: Device) -> CaptureError:
    return CaptureError(
        f"graphed call: a {what} on {place} cannot be part of a graph on {device}; "
        f"move it, or make the call under `with xr.Device({str(place)!r}):`"
    )


def _release(version: str) -> list[int]:
    return [int(number) for number in version.split(".")[:2]]


class Torch(Library):
    name = "torch"

    def check_version(self, op: str, oldest: str = _OLDEST_TORCH) -> None:
        if _release(version := self.module.__version__) < _release(oldest):
            raise XpuRuntimeError(
                f"{op}: PyTorch {version} is too old for this; install {oldest} or later"
            )

    def uses_gpus(self) -> bool:
        return super().uses_gpus() and self.module.cuda.is_available()

    def traits(self, array: Any, device: Device) -> Hashable:
        torch = self.module
        kind: Any = type(array)
        plain = kind is torch.Tensor or kind is torch.nn.Parameter
        if not plain or array.layout is not torch.strided or array.is_nested or array.is_quantized:
            raise CaptureError(
                f"graphed call: a sparse, nested, quantized or subclassed tensor ({kind.__name__}) "
                "cannot go in or out of a graph; use its plain dense parts"
            )
        if array.requires_grad and torch.is_grad_enabled():
            raise autograd_error("graphed call: a tensor that requires grad")
        on_gpu = array.is_cuda
        if on_gpu:
            fits = device.kind == "cuda" and array.get_device() == device.index
        else:
            fits = array.is_cpu and (device.kind == "cpu" or array.is_pinned())
        if not fits:
            raise _misplaced("tensor", array.device, device)
        return kind, array.dtype, on_gpu, array.is_contiguous() or array.dim_order()

    def must_stay(self, array: Any, device: Device) -> bool:
        return not array.is_cuda and device.kind == "cuda"

    def ambience(self) -> Hashable:
        torch = sys.modules["torch"]
        autocast = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
        return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocast

    def outline(self, array: Any) -> Hashable:
        kind: Any = type(array)
        torch = sys.modules["torch"]
        plain = kind is torch.Tensor or kind is torch.nn.Parameter
        if not plain or array.layout is not torch.strided or array.is_nested:
            return None
        form = array.dtype, array.shape, array.stride()
        return kind, form, array.device, array.requires_grad, self.ambience()

    def address(self, array: Any) -> int:
        address: int = array.data_ptr()
        return address

    def span(self, array: Any) -> Span:
        start = array.data_ptr()
        if array.is_contiguous():
            return start, start + array.nbytes
        last = sum((n - 1) * step for n, step in zip(array.shape, array.stride(), strict=True))
        return start, start + (last + 1) * array.element_size()

    def strides(self, array: Any) -> tuple[int, ...]:
        return tuple(array.stride())

    def empty_like(self, array: Any, shape: tuple[int, ...]) -> Any:
        order = range(array.ndim) if array.is_contiguous() else array.dim_order()
        return self.module.empty_permuted(
            shape, tuple(order), dtype=array.dtype, device=array.device
        )

    def clone(self, array: Any) -> Any:
        return array.clone()

    def copy(self, target: Any, source: Any) -> None:
        target.copy_(source)

    def fill(self, array: Any, value: Any) -> None:
        array.fill_(value)

    def write_back(self, target: Any, source: Any, changed: bool) -> None:
        if target.is_inference():
            with self.module.inference_mode():
                target.copy_(source)
        else:
            # Through .data, autograd does not take the tensor for changed.
            (target if changed else target.data).copy_(source)

    def current_handle(self, index: int) -> int:
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(index))

    def current_stream(self, index: int) -> Any:
        return self.module.cuda.current_stream(index)

    def wrap_stream(self, handle: int, index: int, owner: object = None) -> Any:
        cuda = self.module.cuda
        if handle == LEGACY:
            return cuda.default_stream(index)
        return cuda.ExternalStream(handle, device=index)

    def order(self, first: Any, then: Any, index: int) -> None:
        then.wait_stream(first)

    def using(self, stream: Any, index: int) -> contextlib.AbstractContextManager[object]:
        context: contextlib.AbstractContextManager[object] = self.module.cuda.stream(stream)
        return context


class _Lent:
    """A handle in the form that `cupy.cuda.Stream.from_external` takes."""

    def __init__(self, handle: int, owner: object) -> None:
        self._handle, self._owner = handle, owner

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


class CuPy(Library):
    name = "cupy"

    def traits(self, array: Any, device: Device) -> Hashable:
        index = array.data.device_id
        if device.kind != "cuda" or index != device.index:
            raise _misplaced("CuPy array", f"cuda:{index}", device)
        return array.__class__, array.dtype, self._order(array)

    @staticmethod
    def _order(array: Any) -> str:
        flags = array.flags
        return "F" if flags.f_contiguous and not flags.c_contiguous else "C"

    def outline(self, array: Any) -> Hashable:
        return array.__class__, array.dtype, array.shape, array.strides, array.data.device_id

    def address(self, array: Any) -> int:
        address: int = array.data.ptr
        return address

    def span(self, array: Any) -> Span:
        start = array.data.ptr
        if array.size == 0:
            return start, start
        reaches = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
        back, forth = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return start + back, start + forth + array.itemsize

    def strides(self, array: Any) -> tuple[int, ...]:
        return tuple(array.strides)

    def empty_like(self, array: Any, shape: tuple[int, ...]) -> Any:
        with array.device:
            return self.module.empty(shape, array.dtype, self._order(array))

    def clone(self, array: Any) -> Any:
        with array.device:
            return array.copy("K")

    def copy(self, target: Any, source: Any) -> None:
        with target.device:
            self.module.copyto(target, source)

    def fill(self, array: Any, value: Any) -> None:
        with array.device:
            array.fill(value)

    def current_handle(self, index: int) -> int:
        return int(self.current_stream(index).ptr)

    def current_stream(self, index: int) -> Any:
        return self.module.cuda.get_current_stream(index)

    def wrap_stream(self, handle: int, index: int, owner: object = None) -> Any:
        cuda = self.module.cuda
        if handle == LEGACY:
            return cuda.Stream.null
        if hasattr(cuda.Stream, "from_external"):
            return cuda.Stream.from_external(_Lent(handle, owner))
        return cuda.ExternalStream(handle, index)

    def order(self, first: Any, then: Any, index: int) -> None:
        cuda = self.module.cuda
        with cuda.Device(index):
            then.wait_event(first.record(cuda.Event(disable_timing=True)))

    def using(self, stream: Any, index: int) -> contextlib.AbstractContextManager[object]:
        return _both(self.module.cuda.Device(index), stream)


@contextlib.contextmanager
def _both(outer: Any, inner: Any) -> Any:
    with outer, inner:
        yield


TORCH, CUPY = Torch(), CuPy()

# The types that have proved to be a framework's array.
ARRAY_TYPES: dict[type, Library] = {}


def library_of(value: object) -> Library | None:
    """Returns the framework whose array this is, if any."""
    kind = type(value)
    if (library := ARRAY_TYPES.get(kind)) is None and hasattr(kind, "__dlpack__"):
        for each, base in ((TORCH, "Tensor"), (CUPY, "ndarray")):
            if issubclass(kind, getattr(sys.modules.get(each.name), base, ())):
                each.check_version("graphed call")
                library = ARRAY_TYPES[kind] = each
    return library
