"""NumPy's dtypes and scalars, in the runtime's terms."""

from __future__ import annotations

import functools
import importlib
import numbers
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from xpuruntime import _array_checks, _core, _go
from xpuruntime._numpy import np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

# DLPack's type code and bits, by NumPy's name.
_DLPACK_TYPES = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    "complex64": (5, 64),
    "complex128": (5, 128),
    "bool": (6, 8),
    "float8_e3m4": (7, 8),
    "float8_e4m3": (8, 8),
    "float8_e4m3b11fnuz": (9, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
}
_CODES = {name: code | bits << 8 | 1 << 16 for name, (code, bits) in _DLPACK_TYPES.items()}


class ItemType(NamedTuple):
    """A dtype and its id in Go. The C module reads the fields by position."""

    dtype: np.dtype[Any]
    id: int
    dlpack_code: int  # DLPack's four bytes, or 0 if it has no such type


# The ItemType of a Buffer, by each spelling of its dtype so far. The C module looks here first.
item_types: dict[object, ItemType] = {}


def _parse(spec: DTypeLike) -> np.dtype[Any]:
    if isinstance(spec, str) and spec.startswith(("bfloat16", "float8_", "float6_", "float4_")):
        try:
            importlib.import_module("ml_dtypes")
        except ImportError:
            raise TypeError(f"dtype {spec!r} needs ml_dtypes: pip install ml_dtypes") from None
    try:
        return np.dtype(spec)
    except TypeError as error:
        raise TypeError(
            f'dtype: {error}; give one such as "float32". A shape is one tuple, a stream goes by '
            "keyword, and `with device:` chooses the device"
        ) from None


def _swapped_fields(dtype: np.dtype[Any], offset: int = 0) -> Iterator[_go.Field]:
    """Yields the runs of bytes within an item that are in the other byte order."""
    if dtype.names is not None and dtype.fields is not None:
        for name in dtype.names:
            field, field_offset = dtype.fields[name][:2]
            yield from _swapped_fields(field, offset + field_offset)
    elif dtype.subdtype is not None:
        item = dtype.subdtype[0]
        if item != item.newbyteorder("="):
            for start in range(offset, offset + dtype.itemsize, item.itemsize):
                yield from _swapped_fields(item, start)
    elif not dtype.isnative:
        size = {"c": dtype.itemsize // 2, "U": 4}.get(dtype.kind, dtype.itemsize)
        for start in range(offset, offset + dtype.itemsize, size):
            yield {"Offset": start, "Size": size}


@functools.cache
def array_type_id(dtype: np.dtype[Any]) -> int:
    """Returns the id of an array's dtype, whose bytes may be in either order."""
    if dtype.hasobject:
        raise TypeError(f"dtype {dtype} holds Python objects, which a device cannot; use numbers")
    if dtype.subdtype is not None:
        raise TypeError(f"dtype {dtype} has a shape of its own; put that in the buffer's shape")
    if dtype.itemsize == 0:
        raise TypeError(f"dtype {dtype} has items of no size; give one, as in 'S8'")
    swapped = list(_swapped_fields(dtype))
    # Equal dtypes can print differently, so the first one seen names them all.
    name = str(item_type(dtype).dtype if swapped else dtype)
    has_fields = dtype.names is not None or dtype.kind == "c"
    return _go.new_item_type(name, dtype.itemsize, has_fields, swapped)


def item_type(spec: DTypeLike) -> ItemType:
    """Returns the ItemType of a Buffer of this dtype, which is always in the native byte order."""
    dtype = _parse(spec)
    found = item_types.get(dtype)
    if found is None:
        # With an explicit "<" a dtype is equal to the native one, but memoryview cannot index it.
        explicit = dtype.byteorder == "<" or any(_swapped_fields(dtype))
        native = dtype.newbyteorder("=") if explicit else dtype
        made = ItemType(native, array_type_id(native), _CODES.get(native.name, 0))
        found = item_types.setdefault(native, made)
        item_types[dtype] = found
    if isinstance(spec, (str, type)):
        item_types[spec] = found
    return found


@functools.cache
def dlpack_item_type(code: int) -> ItemType:
    for name, known in _CODES.items():
        if known == code:
            return item_type(name)
    raise TypeError(
        f"asbuffer: no dtype matches DLPack's type code {code & 0xFF} with {code >> 8 & 0xFF} bits "
        f"and {code >> 16} lanes; view the array as uint8 first"
    )


def _narrowed(dtype: np.dtype[Any], value: object) -> bytes:
    """Has Go convert a number to the widest type of the dtype's kind, and NumPy from there."""
    whole = "int" in dtype.name
    wide = item_type("int64" if whole else "complex128" if "complex" in dtype.name else "float64")
    number = np.frombuffer(_core.item_bytes(wide, value), wide.dtype)
    with np.errstate(all="ignore"):
        item = number.astype(dtype)
    kept = item.astype(wide.dtype)
    if kept != number if whole else np.isfinite(kept) != np.isfinite(number):
        raise OverflowError(f"Stream.fill: {value} does not fit {dtype}; use a wider dtype")
    return item.tobytes()


def item_bytes(dtype: np.dtype[Any], value: object) -> bytes:
    """Returns `value` as one item of a dtype that Go does not know, or refuses it."""
    # The types of ml_dtypes are not NumPy's numbers, but are registered as user types.
    if dtype.kind in "fc" or dtype.isbuiltin == 2:
        return _narrowed(dtype, value)
    item = np.zeros((), dtype)  # so that a struct's padding is zero
    if not (isinstance(value, int) and value == 0):
        if value is None or isinstance(value, _core.Handle):
            raise TypeError(f"Stream.fill: {dtype} items cannot hold a {type(value).__name__}")
        _array_checks.check("Stream.fill", value)
        item[()] = value
        if dtype.kind in "SU" and np.asarray(value, dtype.kind).itemsize > dtype.itemsize:
            raise OverflowError(f"Stream.fill: {value!r} does not fit {dtype}; use a wider dtype")
    return item.tobytes()


def as_count(value: object) -> object:
    """`fill` takes a timedelta64 for the integer that NumPy reads it as, if there is one."""
    return (
        value.item() if isinstance(value, np.timedelta64) and type(value.item()) is int else value
    )


def argument_kind(kind: type) -> int:
    """Says how the C module should pass an argument of a type that it does not know."""
    import ctypes  # NumPy has, by now

    if issubclass(kind, np.bool_):
        return _core.ARG_BOOL
    if issubclass(kind, numbers.Integral):
        return _core.ARG_UNSUPPORTED if issubclass(kind, np.timedelta64) else _core.ARG_INT
    ml_name = kind.__name__ if kind.__module__ == "ml_dtypes" else ""
    if issubclass(kind, (complex, np.complexfloating)) or "complex" in ml_name:
        return _core.ARG_VECTOR
    if issubclass(kind, numbers.Number) or ml_name:
        return _core.ARG_FLOAT
    structs = np.void, bytes, bytearray, ctypes.Structure, ctypes.Union, ctypes.Array
    return _core.ARG_STRUCT if issubclass(kind, structs) else _core.ARG_UNSUPPORTED
