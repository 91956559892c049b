"""Hands a run the sizes of its tensors in a form that tells how they are used."""

from __future__ import annotations

from collections.abc import Iterable
from types import CodeType
from typing import Any

from xpuruntime._frameworks.sizes import Size, SizeLog, plain
from xpuruntime._frameworks.torch import torch

Tensor = torch.Tensor
_GIVE_SIZES = frozenset(("shape", "size", "numel", "nelement"))
_RESHAPE = frozenset(("view", "reshape", "expand"))
_INDEX = frozenset(("__getitem__", "__setitem__"))
_IDENTIFY = frozenset(("data_ptr", "__hash__", "_cdata", "_version"))
_OPERATORS = type(torch.ops.aten.add), type(torch.ops.aten.add.Tensor)
_NUMBERS = frozenset((int, Size))
_SEQUENCES = frozenset((tuple, list, torch.Size))


def can_follow(codes: Iterable[CodeType], kinds: Iterable[type]) -> bool:
    """Compiled code reads sizes unseen, and PyTorch's fused modules avoid a function mode."""
    scripts = torch.jit.ScriptFunction, torch.jit.ScriptModule, torch._C.ScriptMethod
    return not any(issubclass(kind, scripts) for kind in kinds) and not any(
        ("_dynamo" in code.co_filename and "callback" in code.co_freevars)
        or ("has_torch_function" in code.co_names and "handle_torch_function" not in code.co_names)
        for code in codes
    )


def _numbers_in(values: Iterable[Any]) -> list[int]:
    found: list[int] = []
    for value in values:
        if (kind := type(value)) in _NUMBERS:
            found += (value,)
        elif kind in _SEQUENCES:
            found += _numbers_in(value)
        elif kind is slice:
            found += _numbers_in((value.start, value.stop, value.step))
    return found


class Following(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, log: SizeLog) -> None:
        super().__init__()
        self._log = log

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result, log = func(*args, **kwargs or {}), self._log
        if (name := getattr(func, "__name__", "")) == "__get__":
            name = getattr(func.__self__, "__name__", "")
        if name in _GIVE_SIZES and type(result) is torch.Size:
            return torch.Size(list(map(log.size, result)))
        if name in _GIVE_SIZES and type(result) is int:
            return log.size(result)
        # `mask.sum() == mask.numel()` asks about values, as `mask.all()` does.
        counts = name in ("eq", "__eq__") and log.steps[-2:] == ["sum", 0]
        log.steps.append(name)
        if isinstance(result, Tensor):
            shapes = self._note_shape(result)
        elif isinstance(result, (tuple, list)) and result and isinstance(result[0], Tensor):
            shapes = [n for t in result if isinstance(t, Tensor) for n in self._note_shape(t)]
        else:
            shapes = []
            if type(result) is bool:
                log.steps.append(result)
            elif name not in _IDENTIFY:
                log.escape(*_numbers_in((result,)))  # as from `len` or `stride`
        if isinstance(func, _OPERATORS):
            log.escape(*shapes)  # it may be a custom one, and do anything with them
        if not counts:
            self._note_arguments(name, (*args, *kwargs.values()) if kwargs else args, shapes)
        return result

    def _note_shape(self, tensor: Any) -> list[int]:
        shape = [tensor.numel()] if tensor.is_nested else list(tensor.shape)
        self._log.steps.append(len(shape))
        self._log.shapes += shape
        return shape

    def _note_arguments(self, name: str, arguments: tuple[Any, ...], shapes: list[int]) -> None:
        if not (numbers := _numbers_in(arguments)):
            return
        log = self._log
        # A size that does not give the result its shape has become a value, on the device.
        sizes = [plain(number) for number in numbers if type(number) is Size]
        log.escaped += [0 if size in shapes else size for size in sizes]
        if name not in _INDEX:
            numbers = [] if name in _RESHAPE else [a for a in arguments if type(a) in _NUMBERS]
        log.operands += map(plain, numbers)
