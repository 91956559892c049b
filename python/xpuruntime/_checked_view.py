"""The array that `host_view` returns while races are checked: it reports its reads and writes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpuruntime import _go, _sites
from xpuruntime.errors import RaceError

# NumPy's functions that write their first argument, and those that read no item.
_WRITERS = {"copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
_BLIND = {
    *("shape", "ndim", "size", "result_type", "can_cast", "iscomplexobj", "isrealobj"),
    *("may_share_memory", "shares_memory", "empty_like", "zeros_like", "ones_like", "full_like"),
}


def _report(array: NDArray[Any], write: bool, offset: int | None = None) -> None:
    """Reports an access to an array, or to its one item at a byte offset."""
    if _sites.wanted and array.size and array.itemsize:
        axes = (array.shape, array.strides) if offset is None else ((), ())
        address = array.__array_interface__["data"][0] + (offset or 0)
        _go.check_host_access(address, array.itemsize, axes, write)


def _report_items(array: NDArray[Any], index: Any, write: bool) -> None:
    """Reports an access to `array[index]`."""
    parts = index if isinstance(index, tuple) else (index,)
    names_field = isinstance(index, str) or any(part is Ellipsis for part in parts)
    selected = array[index if names_field else (*parts, ...)]
    if np.may_share_memory(selected, array):
        _report(selected, write)
        return
    try:
        _report(array, write)
    except RaceError:  # an array or a mask picks the items, and they may not be the ones that race
        grids: Any = np.indices(array.shape, sparse=True)
        offsets = sum(grid * stride for grid, stride in zip(grids, array.strides, strict=True))
    else:
        return
    for offset in np.unique(np.asarray(offsets)[index]).tolist():
        _report(array, write, offset)


def _plain(value: Any, found: list[NDArray[Any]]) -> Any:
    """Returns arguments with ordinary views in place of checked ones, and adds those to `found`."""
    if isinstance(value, CheckedView):
        found.append(value.view(np.ndarray))
        return found[-1]
    if type(value) in (list, tuple):
        return type(value)(_plain(item, found) for item in value)
    return value


def _reported(value: Any, write: bool) -> Any:
    found: list[NDArray[Any]] = []
    value = _plain(value, found)
    for array in found:
        _report(array, write)
    return value


def _method(name: str, write: bool) -> Callable[..., Any]:
    def method(self: CheckedView, *args: Any, **kwargs: Any) -> Any:
        return getattr(_reported(self, write), name)(*args, **kwargs)

    return method


class CheckedView(np.ndarray[Any, np.dtype[Any]]):
    """A view of pinned or managed memory that raises `RaceError` beside unordered device work."""

    def __getitem__(self, index: Any) -> Any:
        array, index = self.view(np.ndarray), _reported(index, False)
        result = array[index]
        if isinstance(result, np.ndarray) and np.may_share_memory(result, array):
            return result.view(CheckedView)
        _report_items(array, index, False)
        return result

    def __setitem__(self, index: Any, value: Any) -> None:
        array, index = self.view(np.ndarray), _reported(index, False)
        _report_items(array, index, True)
        array[index] = _reported(value, False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "at":
            if isinstance(inputs[0], CheckedView):
                _report_items(inputs[0].view(np.ndarray), _reported(inputs[1], False), True)
            return ufunc.at(_plain(inputs[0], []), *_reported(inputs[1:], False))
        out = kwargs.get("out")
        kwargs = {name: _reported(value, name == "out") for name, value in kwargs.items()}
        result = getattr(ufunc, method)(*_reported(inputs, False), **kwargs)
        return out[0] if out is not None and len(out) == 1 else result

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        read: list[NDArray[Any]] = []
        if func.__name__ in _WRITERS and args:
            args = (_reported(args[0], True), *args[1:])
        args = _plain(tuple(args), read)
        kwargs = {
            name: _reported(value, True) if name in ("out", "dst") else _plain(value, read)
            for name, value in kwargs.items()
        }
        plain_types = tuple(np.ndarray if kind is CheckedView else kind for kind in types)
        result = super().__array_function__(func, plain_types, args, kwargs)
        several = type(result) in (list, tuple)
        first = next(iter(result), None) if several else result
        if isinstance(first, np.ndarray) and any(np.may_share_memory(first, a) for a in read):
            return result if several else first.view(CheckedView)  # it only made views
        for array in read if func.__name__ not in _BLIND else ():
            _report(array, False)
        return result

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def __str__(self) -> str:
        return str(self.view(np.ndarray))


for _name in ("fill", "partition", "put", "sort"):
    setattr(CheckedView, _name, _method(_name, write=True))
for _name in (
    *("argmax", "argmin", "argsort", "copy", "dot", "flatten", "item", "nonzero", "take"),
    *("astype", "tobytes", "tofile", "tolist", "__bool__", "__float__", "__int__", "__reduce_ex__"),
):
    setattr(CheckedView, _name, _method(_name, write=False))
