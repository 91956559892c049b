"""Refuses arrays whose memory, which is all that a device sees, does not hold their values."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from xpuruntime import _core, _frameworks
from xpuruntime._numpy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NESTING = (list, tuple, collections.deque, collections.UserList)


class UnresolvedTensorError(ValueError, BufferError):
    """A bad argument, which DLPack cannot describe either."""


def _check_mask(op: str, array: Any) -> Any:
    if np.count_nonzero(np.ma.getmask(array)):
        raise ValueError(
            f"{op}: the array has masked items, which a Buffer cannot; pass array.filled(value)"
        )
    return array


def _check_tensor(op: str, tensor: Any) -> None:
    if tensor.is_neg() or tensor.is_conj():
        bit, remedy = ("conjugate", "conj") if tensor.is_conj() else ("negative", "neg")
        raise UnresolvedTensorError(
            f"{op}: the tensor has PyTorch's {bit} bit set, so its memory does not hold its "
            f"values; pass tensor.resolve_{remedy}(), which is a copy"
        )
    if _frameworks.on_import is not None:
        _frameworks.on_import(tensor)


def _tensor_to_import(op: str, tensor: Any) -> Any:
    _check_tensor(op, tensor)
    # An export holds the tensor, not its memory, which `tensor.data = ...` would then free.
    return tensor if tensor.requires_grad else tensor.detach()


@functools.lru_cache(maxsize=256)
def check_for(kind: type) -> Callable[[str, Any], Any] | Literal[False] | None:
    """Returns the check that arrays of a type need, if any. The C module asks at each import,
    and takes the array that the check returns.

    False says that they are no arrays: NumPy's scalars offer DLPack too, from 2.6 on.
    """
    if issubclass(kind, np.generic):
        return False
    # These are slow to import, and loaded if any such array exists.
    if issubclass(kind, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        return _check_mask
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _tensor_to_import
    if issubclass(kind, _core.HostArrayBase):  # our work on it is ordered with no wait on the host
        return lambda op, array: np.asarray(array)
    return None


def check(op: str, array: object) -> None:
    """Raises unless an array's memory holds its values."""
    kind: type = type(array)
    if (needed := check_for(kind)) is _tensor_to_import:
        _check_tensor(op, array)
    elif needed:
        needed(op, array)


def _check_nested(op: str, value: object, depth: int) -> None:
    if not isinstance(value, _NESTING):
        check(op, value)
    elif depth > 1 or any(map(check_for, set(map(type, value)))):
        for item in value:
            _check_nested(op, item, depth - 1)


def before_read(value: Any) -> Any:
    """Waits for the work on any host views in `value`, which NumPy's C code is about to read."""
    wait = getattr(sys.modules.get("xpuruntime._host_array"), "before_read", None)
    return wait(value) if wait else value


def as_ndarray(op: str, value: Any, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """Like `numpy.asarray`, which would drop a mask: its own, an item's, or that of `__array__`."""
    check(op, value)
    array = np.asanyarray(before_read(value) if isinstance(value, _NESTING) else value, dtype)
    _check_nested(op, value if isinstance(value, _NESTING) else array, array.ndim)
    return np.asarray(array)
