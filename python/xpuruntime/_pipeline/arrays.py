"""What a batch's arrays become on their way in, between stages and on their way out."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from xpuruntime import _array_checks, _core
from xpuruntime._frameworks.library import Framework
from xpuruntime._frameworks.registry import loaded
from xpuruntime._numpy import np
from xpuruntime._pipeline.nest import DEVICE_PROTOCOLS, Nest
from xpuruntime.buffer import Buffer

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NUMBERS = "biufc"
_TEXT_AND_TIMES = "SUMm"  # which a Buffer can hold, and a framework's array cannot


class Upload(NamedTuple):
    """An array of a batch, and what makes the first stage's array of its Buffer."""

    values: NDArray[Any]
    finish: Callable[[Buffer], object]


def _framework_of(array: object) -> Framework | None:
    if isinstance(array, (np.ndarray, Buffer)):
        return None
    return next((each for each in loaded() if isinstance(array, each.array_type)), None)


class Arrays:
    """Converts for stages that take a framework's arrays, or Buffers if `name` is none's."""

    def __init__(self, op: str, name: str) -> None:
        self._op = op
        self.framework = next((each for each in loaded() if each.name == name), None)

    def inputs(self, batch: object) -> Nest[Upload]:
        """Takes out of a source's batch what is to be uploaded."""
        nest = Nest(self._op, batch, self._upload)
        if not nest.taken and isinstance(batch, (list, range, int, float, complex)):
            numbers = _array_checks.as_ndarray(self._op, batch)
            if numbers.dtype.kind in _NUMBERS:
                nest = Nest(self._op, numbers, self._upload)
        if not nest.taken:
            raise TypeError(
                f"{self._op}: the batch, a {type(batch).__name__}, holds no array of numbers; make "
                'the arrays in the source, as a tokenizer does with return_tensors="np"'
            )
        return nest

    def _upload(self, array: Any) -> Upload | None:
        if (owner := _framework_of(array)) is None:
            values = _array_checks.as_ndarray(self._op, array)
        elif owner.is_on_gpu(array):
            raise TypeError(
                f"{self._op}: the batch holds an array that is on a GPU already; leave it on the "
                "host, since the pipeline uploads it"
            )
        elif owner is self.framework:
            return Upload(*owner.for_upload(self._op, array))
        else:
            self._check(array)
            values = owner.view_in_numpy(self._op, array)
        if values.dtype.hasobject or (self.framework and values.dtype.kind in _TEXT_AND_TIMES):
            return None
        return Upload(values, self.framework.from_buffer if self.framework else lambda same: same)

    def _check(self, array: object) -> None:
        """A program that works on Buffers is refused the values that `asbuffer` refuses."""
        if self.framework is None:
            _array_checks.check(self._op, array)

    def outputs(self, value: object, is_result: bool) -> Nest[Buffer]:
        """Takes the device arrays out of what a stage returned."""
        nest = Nest(self._op, value, functools.partial(self._buffer, is_result=is_result))
        if not nest.taken:
            raise TypeError(
                f"{self._op}: the stage returned a {type(value).__name__} with no device array in "
                "it; return Buffers or another library's arrays, which the pipeline downloads"
            )
        return nest

    def _buffer(self, array: Any, is_result: bool = False) -> Buffer | None:
        if isinstance(array, Buffer):
            return array
        if (owner := _framework_of(array)) is not None:
            self._check(array)
            return _core.asbuffer(owner.packed(self._op, array, for_numpy=is_result))
        numpys = isinstance(array, (np.ndarray, np.generic))
        if numpys or not any(hasattr(array, protocol) for protocol in DEVICE_PROTOCOLS):
            return None
        return _core.asbuffer(array)

    def for_next_stage(self, value: object) -> object:
        """Returns a stage's output with the framework's arrays in the place of any others."""
        framework = self.framework
        assert framework is not None

        def take(array: Any) -> Buffer | None:
            return None if isinstance(array, framework.array_type) else self._buffer(array)

        nest = Nest(self._op, value, take)
        return nest.fill(list(map(framework.from_buffer, nest.taken))) if nest.taken else value
