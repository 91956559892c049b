"""The array that `host_view` returns. Each use first waits for the work that it conflicts with.

While races are checked it raises instead. Go decides both; this file says what NumPy will touch.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpuruntime import _core, _sites
from xpuruntime.errors import ClosedError, RaceError

# NumPy's functions and methods, by name. Any other reads its arguments, and writes only `out`.
_WRITE_FIRST_ARGUMENT = {
    *("copyto", "fill", "fill_diagonal", "place", "put", "put_along_axis", "putmask", "setfield"),
    *("ndarray.partition", "ndarray.sort"),
}
_READ_NO_ITEM = {
    *("shape", "ndim", "size", "result_type", "can_cast", "iscomplexobj", "isrealobj"),
    *("may_share_memory", "shares_memory", "empty_like", "zeros_like", "ones_like"),
}
_MOSTLY_MAKE_VIEWS = {
    *("reshape", "ravel", "transpose", "matrix_transpose", "swapaxes", "moveaxis", "rollaxis"),
    *(
        "squeeze",
        "expand_dims",
        "atleast_1d",
        "atleast_2d",
        "atleast_3d",
        "diagonal",
        "real",
        "imag",
    ),
    *(
        "flip",
        "fliplr",
        "flipud",
        "rot90",
        "broadcast_to",
        "broadcast_arrays",
        "sliding_window_view",
    ),
    *("split", "array_split", "hsplit", "vsplit", "dsplit", "unstack"),
}
# Where NumPy gives no signature, or not in every version.
_PARAMETERS = {
    "byteswap": ("a", "inplace"),
    "concatenate": ("arrays", "axis", "out"),
    "copyto": ("dst",),
    "dot": ("a", "b", "out"),
    "putmask": ("a",),
}

_Found = list[tuple["HostArray", NDArray[Any]]]  # each with an ordinary view of it

_access = _core.host_access
_getitem, _setitem = np.ndarray.__getitem__, np.ndarray.__setitem__


def _is_free(array: NDArray[Any], write: bool, *byte_range: int) -> bool:
    try:
        return _access(array, write, False, *byte_range)
    except RaceError:  # the caller goes on to the items that it really uses
        return False


def _is_basic(index: object) -> bool:
    """Says whether an index is sure to give a view, or one item."""
    if type(index) is tuple:
        return _BASIC_INDEXES.issuperset(map(type, index))
    return type(index) in _BASIC_INDEXES


_BASIC_INDEXES = {int, slice, type(...), type(None)}


def _view_at(array: NDArray[Any], index: Any) -> NDArray[Any] | None:
    """Returns `array[index]` as a view, even of one item, or None if an array picks the items."""
    parts = index if isinstance(index, tuple) else (index,)
    fields = (
        array.dtype.names and isinstance(index, (str, list)) and np.asarray(index).dtype.kind == "U"
    )
    whole = fields or any(part is Ellipsis for part in parts)
    selected = array[index if whole else (*parts, ...)]
    return selected if not selected.size or np.may_share_memory(selected, array) else None


def _access_items(array: NDArray[Any], index: Any, write: bool) -> None:
    """Precedes a use of `array[index]`."""
    if (selected := _view_at(array, index)) is not None:
        _access(selected, write, True)
        return
    grids: Any = np.indices(array.shape, sparse=True)
    offsets = sum(
        np.broadcast_to(grid, array.shape)[index] * stride
        for grid, stride in zip(grids, array.strides, strict=True)
    )
    _access_offsets(array, np.unique(offsets), write)


def _access_offsets(array: NDArray[Any], offsets: NDArray[Any], write: bool) -> None:
    """Precedes a use of the items at sorted byte offsets, of which it halves each range in use."""
    start, size = int(offsets[0]), int(offsets[-1] - offsets[0]) + array.itemsize
    if size <= offsets.size * array.itemsize:
        _access(array, write, True, start, size)
    elif not _is_free(array, write, start, size):
        for half in np.array_split(offsets, 2):
            _access_offsets(array, half, write)


def _plain(value: Any, found: _Found) -> Any:
    """Returns an argument with ordinary views in place of host arrays, which go into `found`."""
    kind = type(value)
    if kind is HostArray:
        found.append((value, value.view(np.ndarray)))
        return found[-1][1]
    if kind in (list, tuple) and not {HostArray, list, tuple}.isdisjoint(map(type, value)):
        return kind(_plain(item, found) for item in value)
    return value


def before_read(value: Any) -> Any:
    """Precedes reading an argument, and returns it as `_plain` does."""
    found: _Found = []
    value = _plain(value, found)
    for _, array in found:
        _access(array, False, True)
    return value


def _is_view(result: Any, found: _Found) -> bool:
    if type(result) in (list, tuple):
        return any(_is_view(each, found) for each in result)
    return type(result) is np.ndarray and any(np.may_share_memory(result, a) for _, a in found)


def _restore(result: Any, found: _Found) -> Any:
    """Makes host arrays again of those results that lie in one."""
    if type(result) in (list, tuple) and result and isinstance(result[0], np.ndarray):
        return type(result)(_restore(each, found) for each in result)
    for original, array in found:
        if result is array:
            return original
    return (
        result.view(HostArray) if type(result) is np.ndarray and _is_view(result, found) else result
    )


@functools.lru_cache(maxsize=1024)
def _parameters(function: Any, name: str) -> Sequence[str]:
    if name in _PARAMETERS:
        return _PARAMETERS[name]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _written_parameters(name: str, parameters: Sequence[str], given: dict[str, Any]) -> set[Any]:
    """Returns the names and the positions of the arguments that a call writes."""
    written: set[Any] = {"out"}
    if "out" in parameters:
        written.add(parameters.index("out"))
    if (
        name in _WRITE_FIRST_ARGUMENT
        or given.get("inplace")
        or given.get("overwrite_input")
        or (name == "nan_to_num" and not given.get("copy", True))
    ):
        written.update((0, *parameters[:1]))
    return written


def _call(
    run: Callable[..., Any], name: str, parameters: Sequence[str], args: Any, kwargs: Any
) -> Any:
    """Calls one of NumPy's functions, methods or ufuncs once its arguments may be used."""
    given = dict(zip(parameters, args, strict=False), **kwargs)
    outputs = _written_parameters(name, parameters, given)
    read: _Found = []
    written: _Found = []
    args = [_plain(arg, written if i in outputs else read) for i, arg in enumerate(args)]
    kwargs = {key: _plain(arg, written if key in outputs else read) for key, arg in kwargs.items()}
    if name in _MOSTLY_MAKE_VIEWS and not all(_is_free(array, False) for _, array in read):
        result = run(*args, **kwargs)
        if _is_view(result, read):
            return _restore(result, read)
    if name not in _READ_NO_ITEM:
        for found in (written, read):
            for _, array in found:
                _access(array, found is written, True)
    return _restore(run(*args, **kwargs), written + read)


class HostArray(_core.HostArrayBase, np.ndarray[Any, np.dtype[Any]]):
    """A NumPy array over pinned or managed memory, which is ordered with the work queued on it."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        # An item of a structured array is a view, whose fields can be assigned unseen.
        write = self.dtype.names is not None and not _sites.wanted
        if _is_basic(index) and _is_free(self, write):
            return _getitem(self, index)
        array, index = self.view(np.ndarray), before_read(index)
        result = array[index] if _view_at(array, index) is not None else None
        if isinstance(result, np.ndarray):
            return result.view(HostArray)
        if not _is_free(array, write):
            _access_items(array, index, write and result is not None)
        return array[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        if not _is_basic(index):
            index = before_read(index)
        if isinstance(value, (HostArray, list, tuple)):
            value = before_read(value)
        if not _is_free(self, True):
            _access_items(self.view(np.ndarray), index, True)
        _setitem(self, index, value)

    # NumPy's versions disagree on whether the first two are positional only.
    def __array_ufunc__(self, *args: Any, **kwargs: Any) -> Any:
        ufunc, method, inputs = args[0], args[1], args[2:]
        if method != "at":
            return _call(getattr(ufunc, method), "ufunc", (), inputs, kwargs)
        target, (index, *operands) = _plain(inputs[0], []), before_read(inputs[1:])
        if target is not inputs[0] and not _is_free(target, True):
            _access_items(target, index, True)
        return ufunc.at(target, index, *operands)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        plain_types = tuple(np.ndarray if kind is HostArray else kind for kind in types)

        def run(*args: Any, **kwargs: Any) -> Any:
            return np.ndarray.__array_function__(self, func, plain_types, args, kwargs)

        return _call(run, func.__name__, _parameters(func, func.__name__), args, kwargs)

    def _lend(self) -> NDArray[Any]:
        """Precedes giving the memory to C code, which may read or write it."""
        _access(self, not _sites.wanted, True)
        return self.view(np.ndarray)

    @property
    def ctypes(self) -> Any:
        return self._lend().ctypes

    def __dlpack__(self, /, **options: Any) -> Any:
        return self._lend().__dlpack__(**options)

    def __repr__(self) -> str:
        try:
            return repr(before_read(self))
        except (RaceError, ClosedError) as error:  # a traceback or a debugger may be asking
            return f"<{self.dtype} array {self.shape}, whose reading raises {type(error).__name__}>"

    def __str__(self) -> str:
        return str(before_read(self))


def _method(name: str) -> Callable[..., Any]:
    plain = getattr(np.ndarray, name)
    kind = f"ndarray.{name}" if f"ndarray.{name}" in _WRITE_FIRST_ARGUMENT else name
    function = getattr(np, name, None) if name[0] != "_" else None  # it has the same parameters

    @functools.wraps(plain)
    def method(*args: Any, **kwargs: Any) -> Any:
        return _call(plain, kind, _parameters(function, name), args, kwargs)

    return method


def _assignable(name: str) -> property:
    plain = getattr(np.ndarray, name)

    def get(self: HostArray) -> Any:
        if name == "flat":  # the iterator reads and writes unseen
            self._lend()
        return plain.__get__(self)

    def assign(self: HostArray, value: Any) -> None:
        _access(self, True, True)
        plain.__set__(self, before_read(value))

    return property(get, assign, doc=plain.__doc__)


# The methods that do not go through a ufunc, or may make a copy.
for _name in (
    *("argmax", "argmin", "argpartition", "argsort", "astype", "byteswap", "choose", "compress"),
    *("conj", "conjugate", "copy", "cumprod", "cumsum", "dot", "dump", "dumps", "fill", "flatten"),
    *("item", "nonzero", "partition", "put", "ravel", "repeat", "reshape", "round", "searchsorted"),
    *("setfield", "sort", "take", "tobytes", "tofile", "tolist", "trace", "__array__", "__bool__"),
    *("__complex__", "__copy__", "__deepcopy__", "__eq__", "__float__", "__format__", "__index__"),
    *("__int__", "__ne__", "__reduce__", "__reduce_ex__"),
):
    setattr(HostArray, _name, _method(_name))
for _name in ("flat", "real", "imag"):
    setattr(HostArray, _name, _assignable(_name))
