"""Tests of tensors' values that a replay can make again.

Models choose their kernels by such tests: "is this attention mask all ones?". One that follows from
the graph's inputs by a few operations is worked out for real during the capture, and again before
each replay, which goes ahead only if the answer is the same.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import weakref
from collections.abc import Callable, Container, MutableMapping
from typing import Any, NamedTuple

from xpuruntime._frameworks.torch import torch
from xpuruntime._frameworks.torch.operations import aten, storages_of
from xpuruntime.errors import CaptureError

_MOST_STEPS, _MOST_BYTES = 32, 4096
_INPUT = -1
_FILLED = aten.ones.default, aten.zeros.default, aten.full.default


class _Unknown(Exception):
    pass


class _Input(NamedTuple):
    tensor: weakref.ref[Any]


class _Step(NamedTuple):
    op: Any
    args: Any
    kwargs: dict[str, Any]
    number: int
    parts: frozenset[int]  # the numbers of all the steps that it takes, and _INPUT if it has any


def _evaluate(value: Any, done: dict[int, Any]) -> Any:
    kind = type(value)
    if kind is _Step:
        if value.number not in done:
            kwargs = {name: _evaluate(each, done) for name, each in value.kwargs.items()}
            done[value.number] = value.op(*_evaluate(value.args, done), **kwargs)
        return done[value.number]
    if kind is _Input:
        if (tensor := value.tensor()) is None:
            raise _Unknown
        return tensor
    return [_evaluate(each, done) for each in value] if kind is list else value


def _outcome(test: _Step) -> bool | None:
    try:
        return bool(_evaluate(test, {}))
    except _Unknown:
        return None


class Conditions:
    """Notes how integer and boolean tensors came about. `inside` has the capture's storages."""

    def __init__(self, inside: Container[int]) -> None:
        self._inside = inside
        self._origins: dict[int, tuple[weakref.ref[Any], _Step | None]] = {}
        self._written: set[int] = set()
        self._parts: set[int] = set()
        self._numbers = itertools.count()
        self.tests: list[Callable[[], bool]] = []

    def note_write(self, storage: int) -> None:
        self._written.add(storage)

    def note_result(self, op: Any, args: Any, kwargs: Any, result: Any, repeatable: bool) -> None:
        for tensor in result if type(result) in (list, tuple) else (result,):
            if type(tensor) is not torch.Tensor:
                continue
            # Of floats, only a mask that was just made is worth the time.
            followed = not tensor.is_floating_point() or op in _FILLED
            if followed or op.is_view:
                if repeatable and not op.is_view and self._written:
                    # A new storage may lie where an old one did.
                    self._written.discard(tensor.untyped_storage()._cdata)
                simple = repeatable and tensor is result and followed
                step = self._step(op, args, kwargs) if simple else None
                self._origins[id(tensor)] = weakref.ref(tensor), step

    def answer(self, op: Any, args: Any) -> bool | None:
        """Works out a test on the current stream, if a replay can."""
        if (test := self._step(op, args, {})) is None or (answer := _outcome(test)) is None:
            return None
        constant = _INPUT not in test.parts
        self.tests.append(lambda: constant or _outcome(test) is answer)
        return answer

    def _step(self, op: Any, args: Any, kwargs: dict[str, Any]) -> _Step | None:
        self._parts = {number := next(self._numbers)}
        try:
            kwargs = {name: self._trace(each) for name, each in kwargs.items()}
            args = self._trace(args)
        except _Unknown:
            return None
        parts = frozenset(self._parts)
        return _Step(op, args, kwargs, number, parts) if len(parts) <= _MOST_STEPS else None

    def _trace(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return list(map(self._trace, value))
        if not isinstance(value, torch.Tensor):
            return value
        if value.layout is not torch.strided:
            raise _Unknown
        storage = value.untyped_storage()._cdata
        if storage in self._written:
            raise _Unknown
        known, step = self._origins.get(id(value), (None, None))
        if known is not None and value.is_cuda and known() is value:
            if step is None:
                raise _Unknown
            self._parts |= step.parts
            return step
        if value.is_cpu and value.ndim == 0:  # a constant, or it would have been refused
            return value.clone()
        if storage in self._inside:
            raise _Unknown
        self._parts.add(_INPUT)
        return _Input(weakref.ref(value))


def _bytes_of(storage: Any) -> bytes:
    return ctypes.string_at(storage.data_ptr(), storage.nbytes())


def _require_same(storage: Any, value: bytes) -> None:
    if _bytes_of(storage) != value:
        raise CaptureError(
            "replay: a CPU tensor that it reads has another value; "
            "if that changes often, move it to the GPU"
        )


class HostValues:
    """Small CPU tensors that a graph takes for constants, for as long as their bytes are the same.

    Those that TorchScript makes are among them, as no mode sees it do so.
    """

    def __init__(self, inside: MutableMapping[int, Any]) -> None:
        self._inside = inside
        self._values: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()

    def admit(self, tensors: list[Any]) -> list[bytes]:
        """Returns the bytes of those that are new."""
        found = []
        for storage in storages_of(t for t in tensors if t.is_cpu and not t.is_pinned()):
            if storage._cdata not in self._inside and storage.nbytes() <= _MOST_BYTES:
                self._inside[storage._cdata] = storage
                found.append(self._values.setdefault(storage, _bytes_of(storage)))
        return found

    def include(self, tensors: list[Any]) -> bool:
        return bool(self._values) and any(each in self._values for each in storages_of(tensors))

    def checks(self) -> list[Callable[[], None]]:
        return [functools.partial(_require_same, *each) for each in self._values.items()]
