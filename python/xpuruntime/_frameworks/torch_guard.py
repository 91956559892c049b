"""Sees each PyTorch operation of a capture, and refuses by name what a replay cannot repeat.

Import this only once PyTorch is imported.
"""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from xpuruntime._frameworks.libraries import TORCH, HostWork, Span, autograd_error
from xpuruntime.errors import CaptureError

torch: Any = sys.modules["torch"]
_dispatch = torch.utils._python_dispatch
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

# These write running statistics, which their schemas do not say.
_QUIET_WRITERS = ("batch_norm", "instance_norm")


class Capture(Protocol):
    """What the guard needs of the capture."""

    index: int | None  # of the GPU
    loops: int

    def watching(self) -> bool: ...
    def prepare(self) -> None: ...
    def size(self) -> int: ...
    def fail(self, error: CaptureError) -> CaptureError: ...


class Guard(_dispatch.TorchDispatchMode):  # type: ignore[name-defined, misc]
    """A function mode would see more, but PyTorch's fused modules take slow paths under one."""

    def __init__(self, capture: Capture) -> None:
        super().__init__()
        self.capture = capture
        self.inside: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.outside: dict[int, Any] = {}  # storages from before the capture, which it now holds
        self.written: set[Span] = set()
        self.changed: set[Span] = set()
        self.drew = False  # random numbers
        self.recorded = 0  # the driver's operations that came from ones seen here

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else the first operation imports the compiler, which takes seconds

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # else compiled functions fall back to eager ones

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Unlike `with`, this sets no flag that other threads share."""
        _dispatch._push_mode(self)
        try:
            yield
        finally:
            above = []
            while torch._C._len_torch_dispatch_stack():
                if (mode := _dispatch._pop_mode()) is self:
                    break
                above.append(mode)
            for mode in reversed(above):
                _dispatch._push_mode(mode)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not self.capture.watching() or op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        TORCH.check_version("capture")
        if any(kind is not torch.Tensor for kind in types):
            return NotImplemented  # the subclass goes first, and its own operations come back here
        if op.is_view:
            return self._view(op, args, kwargs)
        tensors = [t for t in _tensors((args, *kwargs.values())) if not t.is_meta]
        target = kwargs.get("device")
        if target is not None and target.type == "meta":
            return op(*args, **kwargs)
        if _uses_only_shapes(op):
            target, tensors = target or (tensors[0].device if tensors else None), []
        self._check_autograd(op, tensors)
        places = [tensor.device for tensor in tensors] + ([target] if target is not None else [])
        gpus = [place for place in places if place.type != "cpu"]
        if gpus:
            self._check_on_gpu(op, args, kwargs, tensors, gpus, target)
            result = self._record(op, args, kwargs, tensors)
        else:
            self._check_on_host(op, tensors)
            result = op(*args, **kwargs)
        for storage in _storages(t for t in _tensors(result) if t.is_cuda or not gpus):
            if storage._cdata not in self.outside:
                self.inside[storage._cdata] = storage
        return result

    def _view(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op.has_kernel_for_dispatch_key(_COMPOSITE):
            # Inference mode leaves `to` and `reshape` whole, and they may or may not copy.
            with self.installed():
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        if op is torch.ops.aten.lift_fresh.default:
            # torch.tensor(...) makes a constant. What from_numpy makes cannot be resized.
            for storage in _storages(args):
                if storage.resizable():
                    self.inside[storage._cdata] = storage
        return op(*args, **kwargs)

    def _is_constant(self, tensor: Any) -> bool:
        return all(storage._cdata in self.inside for storage in _storages([tensor]))

    def _check_autograd(self, op: Any, tensors: list[Any]) -> None:
        forward = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        # Autocast turns grad mode on for its casts. A real use of their results is refused next.
        if (
            forward and op is not torch.ops.aten._to_copy.default
        ) or torch._C._current_graph_task_id() != -1:
            raise autograd_error(f"capture: {op}")

    def _check_on_host(self, op: Any, tensors: list[Any]) -> None:
        """Arithmetic on constants is like Python's own, unless our kernels may share the memory."""
        if self.capture.index is None:
            harmless = "empty" in op.__name__
        else:
            harmless = all(map(self._is_constant, tensors)) and not _is_random(op, {})
        if not harmless and op is not torch.ops.aten.is_pinned.default:
            raise HostWork(
                f"capture: {op} works on CPU tensors, so it would run now and never in a replay; "
                "use tensors on a GPU, or do it outside the capture"
            )

    def _check_on_gpu(
        self,
        op: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        tensors: list[Any],
        gpus: list[Any],
        target: Any,
    ) -> None:
        index = self.capture.index
        for place in gpus:
            if index is None or place.type != "cuda" or place.index not in (index, None):
                raise CaptureError(
                    f"capture: {op} works on {place}, which is not the graph's device; "
                    "capture on a stream of that device"
                )
        named = _named(op, args, kwargs)
        on_host = [tensor for tensor in tensors if tensor.is_cpu]
        copies = op in (torch.ops.aten.copy_.default, torch.ops.aten._to_copy.default)
        to_host = target is not None and target.type == "cpu"
        tests = op is torch.ops.aten.is_nonzero.default
        if to_host or tests or torch.Tag.data_dependent_output in op.tags:
            raise CaptureError(
                f"capture: {op} brings a value to the host, as item(), cpu() and `if tensor:` do, "
                "but nothing has run yet; keep it on the GPU, or read it after the replay"
            )
        if copies and on_host:
            if not named.get("non_blocking") or not on_host[0].is_pinned():
                raise CaptureError(
                    f"capture: {op} copies a CPU tensor, which a graph can do only for pinned "
                    "memory with non_blocking=True; pin it, or copy it outside the capture"
                )
        elif not all(map(self._is_constant, on_host)):
            raise CaptureError(
                f"capture: {op} reads a CPU tensor, whose present value every replay would use; "
                "move it to the GPU"
            )
        if _is_random(op, named):
            self._check_random(op, named.get("generator"))

    def _check_random(self, op: Any, generator: Any) -> None:
        default = torch.cuda.default_generators[self.capture.index]
        if generator is not None and generator._cdata != default._cdata:
            raise CaptureError(
                f"capture: {op} draws from a generator of its own, which a replay cannot advance; "
                "use PyTorch's default one"
            )
        if self.capture.loops:
            raise CaptureError(
                f"capture: {op} would draw the same numbers in every turn of while_; "
                "draw them before the loop"
            )
        self.drew = True

    def _record(
        self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: list[Any]
    ) -> Any:
        capture = self.capture
        capture.prepare()
        if not torch.cuda.is_current_stream_capturing():
            raise CaptureError(
                f"capture: {op} is on a PyTorch stream outside the capture, so it would run now "
                "and never in a replay; have that stream wait for the capturing one first"
            )
        before = capture.size()
        try:
            result = op(*args, **kwargs)
        except RuntimeError as error:
            try:
                capture.size()
            except CaptureError:
                raise capture.fail(
                    CaptureError(
                        f"capture: {op} waits for the GPU, as an operation must whose result's "
                        "shape depends on values; use one with a fixed shape, such as torch.where"
                    )
                ) from error
            raise
        self.recorded += capture.size() - before
        self._note_uses(op, _named(op, args, kwargs), tensors)
        return result

    def _note_uses(self, op: Any, named: dict[str, Any], tensors: list[Any]) -> None:
        for tensor in tensors:
            for storage in _storages([tensor]):
                if tensor.is_cpu and tensor.is_pinned():
                    self.inside.pop(storage._cdata, None)  # a replay copies to or from it
                if storage._cdata not in self.inside:
                    self.outside[storage._cdata] = storage
        targets = [
            named.get(argument.name)
            for argument in op._schema.arguments
            if argument.alias_info is not None and argument.alias_info.is_write
        ]
        changed = self._outside_spans(_tensors(targets))
        self.changed |= changed
        trusted = op.namespace == "aten" and not any(n in op.__name__ for n in _QUIET_WRITERS)
        self.written |= changed if trusted else self._outside_spans(tensors)

    def _outside_spans(self, tensors: Iterable[Any]) -> set[Span]:
        return {span_of(each) for each in _storages(tensors) if each._cdata in self.outside}


def span_of(storage: Any) -> Span:
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from _tensors(item)


def _storages(tensors: Iterable[Any]) -> Iterator[Any]:
    for tensor in tensors:
        if tensor.layout is torch.strided:
            yield tensor.untyped_storage()
        elif tensor.layout is torch.sparse_coo:
            yield from _storages((tensor._indices(), tensor._values()))
        elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
            yield from _storages((tensor.crow_indices(), tensor.col_indices(), tensor.values()))
        elif tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
            yield from _storages((tensor.ccol_indices(), tensor.row_indices(), tensor.values()))


def _named(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = (argument.name for argument in op._schema.arguments)
    return dict(zip(names, args, strict=False)) | kwargs


def _uses_only_shapes(op: Any) -> bool:
    name = op.overloadpacket.__name__
    return bool(op.namespace == "aten" and (name.endswith("_like") or name.startswith("new_")))


def _is_random(op: Any, named: dict[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    if "attention" in op.__name__:
        return bool(named.get("dropout_p"))
    return named.get("train", named.get("training")) is not False
