"""PyTorch's arrays, streams and memory, behind the common interface."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from types import CodeType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from xpuruntime import _core
from xpuruntime._frameworks.library import (
    Deviation,
    Framework,
    Layout,
    Read,
    SizeFollower,
    Span,
    corner,
    misplaced,
)
from xpuruntime._frameworks.torch import (
    allocator,
    check_version,
    exchange,
    is_supported,
    optimizers,
    patches,
    settings,
    sizes,
    torch,
    wrap_stream,
)
from xpuruntime._frameworks.torch.exchange import has_memory, is_dense
from xpuruntime.errors import CaptureError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from xpuruntime._frameworks.keepalive import KeepAlive, Pool
    from xpuruntime._frameworks.session import Part, Session
    from xpuruntime.device import Device

Tensor, Parameter = torch.Tensor, torch.nn.Parameter
_EXCHANGE = getattr(Tensor, "__dlpack_c_exchange_api__", None)
_REQUIRES_GRAD = operator.attrgetter("requires_grad")
_HOOKS: dict[Any, Collection[str]] = {
    getattr(Tensor, name): ("backward", "register_hook", "register_post_accumulate_grad_hook")
    for name in ("_backward_hooks", "_post_accumulate_grad_hooks")
    if hasattr(Tensor, name)
}


def _place(tensor: Any) -> Any:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def gradient_of(tensor: Any) -> Any:
    return tensor.grad if tensor.is_leaf else None


def has_gradient(tensor: Any) -> bool:
    return tensor.grad is not None


def place_of(gradient: Any) -> Any:
    if gradient is None:
        return None
    return _place(gradient) if is_dense(gradient) else gradient._cdata


def place_of_gradient(tensor: Any) -> Any:
    return place_of(tensor.grad)


def _as_uint8(tensor: Any) -> Any:
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return flat.as_strided((flat.numel(),), (1,)).view(torch.uint8)


def _bytes(tensor: Any) -> bytes:
    return bytes(_as_uint8(tensor).numpy())


class Torch(Framework):
    name = "torch"
    array_type = Tensor
    event_types = torch.cuda.Event, getattr(torch, "Event", torch.cuda.Event)
    value_types = (torch.dtype, torch.device, torch.layout, torch.memory_format)
    program_types = (torch.nn.Module,)
    compilers = ("triton.compiler", "triton.backends", "triton.runtime.driver")
    constructors = (torch.nn.Module.__init__.__code__,)  # which each slice of a ModuleList runs

    check_version = staticmethod(check_version)
    is_supported = staticmethod(is_supported)
    remedy = staticmethod(optimizers.remedy)
    is_runtime = staticmethod(settings.is_runtime)
    runs_compiled = staticmethod(settings.runs_compiled)
    wrap_waits = staticmethod(patches.prepare_for_graphed_calls)
    wrap_stream = staticmethod(wrap_stream)
    is_capturing = staticmethod(settings.is_capturing)
    view_in_numpy = staticmethod(exchange.view_in_numpy)
    for_upload = staticmethod(exchange.for_upload)
    from_buffer = staticmethod(exchange.from_buffer)
    packed = staticmethod(exchange.packed)

    def uses_gpus(self) -> bool:
        return bool(torch.cuda.is_available())

    def is_on_gpu(self, array: Any) -> bool:
        return bool(array.is_cuda)

    def traits(self, array: Any, device: Device) -> tuple[bool, Hashable]:
        kind, index, learns = array.__class__, array.get_device(), array.requires_grad
        if (kind is not Tensor and kind is not Parameter) or not is_dense(array):
            self.check(array, device, is_result=False)
        # A copy would lack its attributes and its gradient, and a pinned one is the host's too.
        stays = kind is Parameter or bool(array.__dict__) or (index < 0 and device.kind == "cuda")
        if learns:
            learns = 1 + array.is_leaf
            hooks = array._backward_hooks or array._post_accumulate_grad_hooks
            stays = stays or gradient_of(array) is not None or bool(hooks)
        elif array.is_inference() and torch.is_grad_enabled():
            learns = None  # it has no version
        order = array.is_contiguous() or self.layout(array).order()
        return stays, (kind, array.dtype, index, learns, array.is_conj(), array.is_neg(), order)

    def check(self, array: Any, device: Device, is_result: bool) -> None:
        kind = type(array)
        if kind not in (Tensor, Parameter) or not is_dense(array):
            raise CaptureError(
                f"graphed call: a sparse, nested, quantized or subclassed tensor ({kind.__name__}) "
                "cannot go in or out of a graph; use its plain dense parts"
            )
        if array.is_cuda:
            fits = device.kind == "cuda" and array.get_device() == device.index
        else:  # as a result, a constant; as an argument, what the GPU can reach
            fits = array.is_cpu and (device.kind == "cpu" or array.is_pinned() != is_result)
        if not fits:
            raise misplaced("tensor", array.device, device)

    def span(self, array: Any) -> Span:
        try:
            start = array.data_ptr()
        except RuntimeError as error:
            raise CaptureError(
                "graphed call: a tensor has no memory of its own, as under torch.func; "
                "call it outside that"
            ) from error
        if array.is_contiguous():
            return start, start + array.nbytes
        return self.layout(array).span(start)

    def layout(self, array: Any) -> Layout:
        size, traits = array.element_size(), (array.dtype, array.is_conj(), array.is_neg())
        return Layout(tuple(array.shape), tuple(s * size for s in array.stride()), size, traits)

    def allocate(self, size: int, like: Any) -> Any:
        return torch.empty(size, dtype=torch.uint8, device=like.device)

    def window(self, array: Any, address: int, layout: Layout | int) -> Any:
        if isinstance(layout, int):
            layout = Layout((layout,), (1,), 1, (torch.uint8, False, False))
        storage, size, (dtype, conjugate, negative) = array.untyped_storage(), *layout[2:]
        offset = 0 if 0 in layout.shape else (address - storage.data_ptr()) // size
        view = torch.empty(0, dtype=dtype, device=array.device)
        view.set_(storage, offset, layout.shape, [step // size for step in layout.strides])
        view = view.conj() if conjugate else view
        return torch._neg_view(view) if negative else view

    def copy(self, target: Any, source: Any) -> None:
        target.copy_(source.detach() if source.requires_grad else source)

    def copy_all(self, targets: list[Any], sources: list[Any]) -> None:
        torch._foreach_copy_(targets, [t.detach() if t.requires_grad else t for t in sources])

    def fill(self, array: Any, value: Any) -> None:
        array.fill_(value)

    def clone(self, array: Any, shape: tuple[int, ...] | None = None) -> Any:
        return array.clone() if shape is None else array[corner(shape)].clone()

    def write_back(self, target: Any, source: Any, written: range, changed: bool) -> None:
        if target.is_inference():
            with torch.inference_mode():
                target.copy_(source)
        else:
            # Through .data, autograd does not take the tensor for changed.
            (target.detach() if changed else target.data).copy_(source)

    def to_numpy(self, array: Any) -> tuple[NDArray[Any], float]:
        array = array.detach().resolve_conj().resolve_neg()
        if not (array.is_floating_point() or array.is_complex()):
            return array.cpu().numpy().copy(), 0.0
        wide = array.float() if array.element_size() < 4 else array
        return wide.cpu().numpy().copy(), torch.finfo(array.dtype).eps

    def equal(self, one: Any, other: Any) -> bool:
        return not one.numel() or bool(torch.equal(_as_uint8(one), _as_uint8(other)))

    def deviation(self, got: Any, expected: Any) -> Deviation:
        """Results can be far too large to bring to the host."""
        if got.is_floating_point() and got.element_size() > 1:
            got, expected = got.detach(), expected.detach()
            wide = torch.promote_types(got.dtype, torch.float32)
            norm = functools.partial(torch.linalg.vector_norm, dtype=wide)
            found = [norm(got - expected, math.inf), norm(expected, math.inf)]
            error, largest, *norms = torch.stack([*found, norm(got), norm(expected)]).tolist()
            if math.isfinite(error + sum(norms)):
                return Deviation(error, largest, (norms[0], norms[1]), torch.finfo(got.dtype).eps)
        return super().deviation(got, expected)

    def owner(self, array: Any, is_argument: bool) -> object:
        return array.untyped_storage() if has_memory(array) else array

    def watch_address(self, array: Any) -> dict[Span, Callable[[], int]]:
        if not has_memory(array) or not (storage := array.untyped_storage()).resizable():
            return {}
        start, held = storage.data_ptr(), weakref.ref(storage)
        span = start, start + storage.nbytes()
        return {span: lambda: start if (now := held()) is None else now.data_ptr()}

    def describe(self, array: Any) -> bytes | None:
        if _EXCHANGE is None or not has_memory(array):
            return None
        return _core.describe_tensor(_EXCHANGE, array)

    def probes(self, array: Any, described: bool) -> Sequence[Read]:
        if not described and not has_memory(array):
            return (operator.attrgetter("_cdata", "requires_grad"),)
        probes: list[Read] = [] if described else [_place]
        if torch.is_grad_enabled():
            probes.append(_REQUIRES_GRAD)
        # Only a complex tensor, or the imaginary part of one, has these bits.
        if array.is_complex():
            probes.append(Tensor.is_conj)
        if array.numel() == 1 or not array.is_contiguous() or array.is_neg():
            probes.append(Tensor.is_neg)
        return probes

    def restorer(self, array: Any) -> Callable[[], None] | None:
        if not has_memory(array):
            return None
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            return functools.partial(setattr, array, "data", array.data)

    def attribute_probes(self, array: Any) -> dict[str, Read]:
        # In grad mode that is among the `probes` anyway.
        probes: dict[str, Read] = (
            {} if torch.is_grad_enabled() else {"requires_grad": _REQUIRES_GRAD}
        )
        if array.is_cpu and has_memory(array):  # these read it with no operation to be seen
            probes.update(dict.fromkeys(("tolist", "numpy", "asarray", "array"), _bytes))
        return probes

    def attribute_fields(self, array: Any) -> dict[Any, Collection[str]]:
        return _HOOKS if array.requires_grad else {}

    def as_found(self, array: Any) -> tuple[Any, int]:
        """Its `grad`, and how often it has been written."""
        return gradient_of(array), 0 if array.is_inference() else array._version

    def marks(self, array: Any) -> Hashable:
        return array.requires_grad and (array.retains_grad, len(array._backward_hooks or ()))

    def connect(self, padded: Any, source: Any) -> None:
        if source.requires_grad and torch.is_grad_enabled():
            padded[corner(source.shape)] = source

    def borrow(self, array: Any, keepalive: KeepAlive | None) -> Any:
        storage = array.untyped_storage()
        if keepalive is None or not array.is_cuda or storage.data_ptr() not in keepalive.made:
            return array
        memory = {"shape": (storage.nbytes(),), "typestr": "|u1", "version": 2}
        memory["data"] = storage.data_ptr(), False
        whole = torch.as_tensor(
            SimpleNamespace(__cuda_array_interface__=memory), device=array.device
        )
        return self.window(whole, array.data_ptr(), self.layout(array))

    def object_probes(self, value: Any) -> Sequence[Read]:
        return (settings.script_state,) if issubclass(type(value), torch.jit.ScriptModule) else ()

    def size_follower(self, codes: list[CodeType], kinds: set[type]) -> SizeFollower | None:
        return sizes.Following if sizes.can_follow(codes, kinds) else None

    def settings(self) -> dict[str, Callable[[], Any]]:
        return settings.switches() if is_supported() else {}

    def host_generators(self) -> dict[str, tuple[Callable[[], Any], Callable[[Any, Any], None]]]:
        def restore(_: object, state: bytes) -> None:
            torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))

        return {
            "torch.default_generator": (lambda: torch.get_rng_state().numpy().tobytes(), restore)
        }

    def part_in(self, session: Session) -> Part:
        from xpuruntime._frameworks.torch.capture import TorchPart

        return TorchPart(session)

    def _memory(self, device: Device) -> tuple[int, int]:
        """Returns its reserved and its allocated bytes."""
        if device.kind == "cuda" and torch.cuda.is_initialized():
            with contextlib.suppress(RuntimeError, KeyError):  # not every allocator tells
                stats = torch.cuda.memory_stats_as_nested_dict(device.index)
                reserved, allocated = stats["reserved_bytes"], stats["allocated_bytes"]
                return reserved["all"]["current"], allocated["all"]["current"]
        return 0, 0

    def reserved(self, device: Device, pool: Pool | None) -> int:
        return 0 if allocator.is_ours() else self._memory(device)[0]  # else Buffers count it

    def room(self, device: Device, held: int) -> int:
        (reserved, allocated), free = self._memory(device), device.free_memory
        if reserved and hasattr(torch.cuda, "get_per_process_memory_fraction"):
            cap = torch.cuda.get_per_process_memory_fraction(device.index) * device.total_memory
            free = min(free, int(cap) - reserved)
        return free + max(reserved - allocated - held, 0)

    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, torch.cuda.OutOfMemoryError)

    def watch_memory(self, release: Callable[[], bool]) -> None:
        _core.evict_for_torch(release)  # if its allocator is ours, which then tries again
        # Its own tells too late to save that allocation, but the program's next try will succeed.
        with contextlib.suppress(RuntimeError):  # not every allocator tells
            torch._C._cuda_attach_out_of_memory_observer(lambda *_: release())

    def retrying(self, release: Callable[[], bool]) -> contextlib.AbstractContextManager[object]:
        from xpuruntime._frameworks.torch.dispatch import Retrying

        return Retrying(release).installed()

    def empty_cache(self) -> None:
        torch.cuda.empty_cache()

    def adopt(self, array: Any) -> Any:
        if array.is_cuda and has_memory(array):
            array.record_stream(torch.cuda.current_stream(array.device))
        return array

    def current_handle(self, index: int) -> int:
        return int(torch._C._cuda_getCurrentRawStream(index))

    def current_stream(self, index: int) -> Any:
        return torch.cuda.current_stream(index)

    def order(self, first: Any, then: Any, index: int) -> None:
        then.wait_stream(first)

    def using(self, stream: Any, index: int) -> Any:
        return torch.cuda.stream(stream)


LIBRARY = Torch()
