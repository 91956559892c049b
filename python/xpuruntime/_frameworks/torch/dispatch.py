"""Sees each PyTorch operation of a capture, and refuses by name what a replay cannot repeat."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Generator, MutableMapping
from typing import TYPE_CHECKING, Any, cast

from xpuruntime import _interrupts
from xpuruntime._frameworks.library import Span
from xpuruntime._frameworks.torch import check_version, optimizers, torch
from xpuruntime._frameworks.torch.conditions import Conditions, HostValues
from xpuruntime._frameworks.torch.operations import (
    COMPOSITE,
    Operation,
    aten,
    facts_of,
    span_of,
    storages_of,
    tensors_in,
)
from xpuruntime._frameworks.torch.outliner import Access
from xpuruntime.errors import CaptureError

if TYPE_CHECKING:
    from xpuruntime._frameworks.torch.capture import TorchPart

_dispatch = torch.utils._python_dispatch
_LAZY_BITS = torch._C.DispatchKey.Conjugate, torch._C.DispatchKey.Negative
_SCALARS = (int, float, bool, complex, str)


def call_through(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls an operation from a mode. PyTorch has turned off the lazy conjugate and negative bits
    there, and the operations that set them inside would go wrong."""
    allow = torch._C._SetExcludeDispatchKeyGuard
    with allow(_LAZY_BITS[0], False), allow(_LAZY_BITS[1], False):
        return op(*args, **kwargs)


def _on_host_error(op: Any) -> CaptureError:
    return CaptureError(
        f"capture: {op} works on CPU tensors, so it would run now and never in a replay; "
        "use tensors on a GPU, or do it outside the capture"
    )


@functools.cache
def _hide_from_compiler(mode: Any) -> None:
    """Inside a compiled function, torch.compile would take a mode's code for the program's."""
    mode.__torch_dispatch__ = torch.compiler.disable(mode.__torch_dispatch__)


class Mode(_dispatch.TorchDispatchMode):  # type: ignore[name-defined, misc]
    """A function mode would see more, but PyTorch's fused modules take slow paths under one."""

    def __init__(self) -> None:
        super().__init__()
        if "torch._dynamo.decorators" in sys.modules:
            _hide_from_compiler(cast("Any", type(self)))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else the first operation imports the compiler, which takes seconds

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # else compiled functions fall back to eager ones

    @_interrupts.contextmanager
    def installed(self) -> Generator[None]:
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


class Retrying(Mode):
    """An operation allocates before it writes, so one that ran out of memory may be made again."""

    def __init__(self, release: Callable[[], bool]) -> None:
        super().__init__()
        self._release = release

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        try:
            return call_through(op, args, kwargs or {})
        except torch.cuda.OutOfMemoryError:
            if not facts_of(op).builtin:
                raise
        self._release()
        return call_through(op, args, kwargs or {})


class Recorder(Mode):
    def __init__(self, capture: TorchPart, graphed: bool, inside: MutableMapping[int, Any]) -> None:
        super().__init__()
        self.capture = capture
        self.inside = inside  # storages that it has made, for as long as the program has them
        self.outside: dict[int, Any] = {}  # storages from before the capture, which it now holds
        self.glimpsed: dict[int, Any] = {}  # those that were only viewed, or asked their shape
        self.uploaded: list[Any] = []
        self.host_values = HostValues(self.inside)
        self.written: set[Span] = set()
        self.changed: set[Span] = set()
        self.read: set[int] = set()  # storages that an operation takes and does not write
        self.drew = False  # random numbers
        self.transformed = False  # with an FFT plan
        self.multiplied = False  # with cuBLAS
        self.conditions = Conditions(self.inside) if graphed else None
        self.was_asked = False  # whether it is capturing
        self.digest: list[object] = []

    def forget(self) -> None:
        """Lets go of all tensors, as an error's traceback may keep the recorder."""
        self.outside, self.glimpsed, self.uploaded = {}, {}, []

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs, facts, session = kwargs or {}, facts_of(op), self.capture.session
        if facts.ignored or not session.watching():
            return call_through(op, args, kwargs)
        check_version("capture")
        session.refuse_other_tasks(op)
        if any(kind is not torch.Tensor for kind in types):
            return NotImplemented  # the subclass goes first, and its own operations come back here
        if facts.may_copy:
            # Inference mode leaves `to` and `reshape` whole, and they may or may not copy.
            with self.installed():
                return op._op_dk(COMPOSITE, *args, **kwargs)
        try:
            run = self._view if op.is_view else self._operate
            result = run(op, facts, args, kwargs)
        except CaptureError as error:
            session.refusal = CaptureError(*error.args)  # the program may catch it
            raise
        if self.conditions is not None:
            self.conditions.note_result(op, args, kwargs, result, facts.repeatable)
            self.digest.append((op, [each for each in args if type(each) in _SCALARS]))
        return result

    def _view(self, op: Any, facts: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        if op is aten.lift_fresh.default:
            # torch.tensor(...) makes a constant. What from_numpy makes cannot be resized.
            for storage in storages_of(args):
                if storage.resizable():
                    self.inside[storage._cdata] = storage
        elif self.conditions is None:
            self._glimpse(args[:1])
        return call_through(op, args, kwargs)

    def _glimpse(self, tensors: Any) -> None:
        for storage in storages_of(tensors):
            if storage._cdata not in self.inside:
                self.glimpsed[storage._cdata] = storage

    def _operate(self, op: Any, facts: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = [t for t in tensors_in((*args, *kwargs.values())) if not t.is_meta]
        target = kwargs.get("device")
        if target is not None and target.type == "meta":
            return op(*args, **kwargs)
        if facts.uses_only_shapes:
            self._glimpse(tensors)
            target, tensors = target or (tensors[0].device if tensors else None), []
        if self.conditions is None and op._schema.name == "aten::fill_":
            optimizers.refuse_schedule()
        if self.conditions is not None and self.capture.session.index is not None:
            if facts.moves:
                self._check_move(op, args, tensors)
            self.digest += self.host_values.admit(tensors)
            written = facts.written(args, kwargs) if facts.declares_writes else tensors
            if self.host_values.include(written):
                raise _on_host_error(op)
        places = [tensor.device for tensor in tensors] + ([target] if target is not None else [])
        gpus = [place for place in places if place.type != "cpu"]
        if not gpus:
            self._check_on_host(op, facts, tensors)
            result = call_through(op, args, kwargs)
        else:
            self._check_devices(op, gpus)
            if facts.reads_value or (target is not None and target.type == "cpu"):
                return self._read_value(op, facts, args)
            if len(gpus) < len(places):
                args = self._pass_host_tensors(op, facts, args, kwargs, tensors)
                tensors = tensors_in((*args, *kwargs.values()))
            if facts.only_allocates and self.conditions is None:
                return self._allocate_apart(op, args, kwargs)
            result = self._record(op, facts, args, kwargs, tensors)
        for storage in storages_of(t for t in tensors_in((result,)) if t.is_cuda or not gpus):
            if storage._cdata not in self.outside:
                self.inside[storage._cdata] = storage
        return result

    def _is_constant(self, tensor: Any) -> bool:
        return all(storage._cdata in self.inside for storage in storages_of([tensor]))

    def _check_move(self, op: Any, args: Any, tensors: list[Any]) -> None:
        """The copy would only be recorded, and so the values lost if the capture is given up."""
        stays = op is aten.resize_.default and math.prod(args[1]) <= args[0].numel()
        if not stays and not all(self._is_constant(t) for t in tensors if t.numel()):
            raise CaptureError(
                f"capture: {op} moves a tensor to other memory, which a replay cannot repeat; "
                "do that outside the function"
            )

    def _check_on_host(self, op: Any, facts: Operation, tensors: list[Any]) -> None:
        """Arithmetic on constants is like Python's own, unless our kernels may share the memory."""
        if self.capture.session.index is None:
            harmless = facts.only_allocates
        else:
            harmless = all(map(self._is_constant, tensors)) and not facts.draws({})
        if not harmless and op is not aten.is_pinned.default:
            raise _on_host_error(op)

    def _check_devices(self, op: Any, gpus: list[Any]) -> None:
        index = self.capture.session.index
        for place in gpus:
            if index is None or place.type != "cuda" or place.index not in (index, None):
                raise CaptureError(
                    f"capture: {op} works on {place}, which is not the graph's device; "
                    "capture on a stream of that device"
                )

    def _read_value(self, op: Any, facts: Operation, args: Any) -> bool:
        """Code that has asked whether it is captured was told no, so its tests are made good."""
        tests = op is aten.is_nonzero.default or (facts.reads_value and args[0].dtype is torch.bool)
        answerable = tests and self.was_asked and args[0].numel() == 1
        if answerable and self.conditions and (callers_stream := self.capture.as_caller()):
            with callers_stream:
                if (answer := self.conditions.answer(op, args)) is not None:
                    return answer
        raise CaptureError(
            f"capture: {op} brings a value to the host, as item(), cpu() and `if tensor:` do, "
            "but nothing has run yet; keep it on the GPU, or read it after the replay"
        )

    def _pass_host_tensors(
        self, op: Any, facts: Operation, args: Any, kwargs: dict[str, Any], tensors: list[Any]
    ) -> Any:
        """Returns the arguments of an operation on the GPU that takes CPU tensors too."""
        on_host = [tensor for tensor in tensors if tensor.is_cpu]
        if (
            facts.copies
            and facts.named(args, kwargs).get("non_blocking")
            and on_host[0].is_pinned()
        ):
            return args
        constant = all(map(self._is_constant, on_host))
        downloads = op is not aten._to_copy.default and args[0] is on_host[0]
        if constant and self.conditions is not None and not downloads:
            return self._upload(args) if facts.copies or facts.indexes else args
        if facts.copies:
            raise CaptureError(
                f"capture: {op} copies a CPU tensor, which a graph can do only for pinned "
                "memory with non_blocking=True; pin it, or copy it outside the capture"
            )
        if not constant:
            raise CaptureError(
                f"capture: {op} reads a CPU tensor, whose present value every replay would use; "
                "move it to the GPU"
            )
        return args

    def _upload(self, value: Any) -> Any:
        """Moves constants to the GPU now, for every replay to read there."""
        if type(value) in (list, tuple):
            return type(value)(map(self._upload, value))
        if not isinstance(value, torch.Tensor) or not value.is_cpu:
            return value
        self.digest.append(value.tolist())
        with self.capture.aside():
            uploaded = value.to(f"cuda:{self.capture.session.index}")
        self.uploaded.append(uploaded)  # a condition may refer to this very object
        return uploaded

    def _allocate_apart(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The program may fill this tensor between replays, so no temporary may have its bytes."""
        self.capture.prepare()
        with self.capture.aside():
            result = op(*args, **kwargs)
        self.outside.update((each._cdata, each) for each in storages_of([result]))
        return result

    def _check_random(self, op: Any, generator: Any) -> None:
        default = torch.cuda.default_generators[self.capture.session.index]
        if generator is not None and generator._cdata != default._cdata:
            raise CaptureError(
                f"capture: {op} draws from a generator of its own, which a replay cannot advance; "
                "use PyTorch's default one"
            )
        if self.capture.session.loops:
            raise CaptureError(
                f"capture: {op} would draw the same numbers in every turn of while_; "
                "draw them before the loop"
            )
        self.capture.seeds.require_own()
        self.drew = True

    def _check_rnn(self, named: dict[str, Any]) -> None:
        """cuDNN keeps a generator of its own, and PyTorch aborts if a capture begins while it has
        that locked."""
        if named["train"] and named["dropout"]:
            raise CaptureError(
                "capture: cuDNN draws an RNN's dropout from a state of its own, which no seed "
                "governs in a replay; put a Dropout module between layers instead"
            )
        if named["dropout_state"] is not None and not self.capture.is_prepared():
            raise CaptureError(
                "capture: an RNN cannot be its first operation of PyTorch's; clone its input first"
            )

    def _record(
        self, op: Any, facts: Operation, args: Any, kwargs: dict[str, Any], tensors: list[Any]
    ) -> Any:
        session = self.capture.session
        if facts.locks_dropout:
            self._check_rnn(facts.named(args, kwargs))
        if draws := facts.may_draw and facts.draws(named := facts.named(args, kwargs)):
            self._check_random(op, named.get("generator"))
        self.capture.prepare(may_draw=draws or not facts.builtin)
        size = session.read_operations()
        if not torch._C._cuda_isCurrentStreamCapturing():
            raise CaptureError(
                f"capture: {op} is on a PyTorch stream outside the capture, so it would run now "
                "and never in a replay; have that stream wait for the capturing one first"
            )
        outliner, access = self.capture.outliner, None
        if outliner is not None:
            access = Access.of(facts, args, kwargs, tensors) if facts.builtin else None
            outliner.before(access, size)
        try:
            result = call_through(op, args, kwargs)
        except RuntimeError as error:
            if session.is_spoiled() and not session.blames_another(error):
                raise session.fail(
                    CaptureError(
                        f"capture: {op} waits for the GPU, as an operation must whose result's "
                        "shape depends on values; use one with a fixed shape, such as torch.where"
                    )
                ) from error
            raise
        finally:
            if outliner is not None:
                outliner.leave()
        if facts.builtin:  # any other may reach memory that it was not given
            size = session.account_for_operations()
        if outliner is not None and access is not None:
            outliner.after(access, result, size)
        self.transformed |= facts.transforms
        self.multiplied |= facts.multiplies
        self._note_uses(facts, args, kwargs, tensors)
        return result

    def _note_uses(self, facts: Operation, args: Any, kwargs: Any, tensors: list[Any]) -> None:
        targets = facts.written(args, kwargs)
        written = set(map(id, targets))
        for tensor in tensors:
            for storage in storages_of([tensor]):
                if tensor.is_cpu and tensor.is_pinned():
                    self.inside.pop(storage._cdata, None)  # a replay copies to or from it
                if storage._cdata not in self.inside:
                    self.outside[storage._cdata] = storage
                    if id(tensor) not in written:
                        self.read.add(storage._cdata)
        if targets:
            self.changed |= self._note_writes(targets)
        if not facts.declares_writes:
            self._note_writes(tensors)

    def _note_writes(self, tensors: list[Any]) -> set[Span]:
        spans = set()
        for storage in storages_of(tensors):
            if self.conditions is not None:
                self.conditions.note_write(storage._cdata)
            if storage._cdata in self.outside:
                spans.add(span_of(storage))
        self.written |= spans
        return spans
