"""Copies that involve a NumPy array or a region."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from xpuruntime import _arguments, _array_checks, _core, _exchange
from xpuruntime._dtypes import array_type_id, item_type
from xpuruntime._numpy import np
from xpuruntime.buffer import Buffer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from xpuruntime.device import DeviceLike
    from xpuruntime.stream import Stream

_COPY = "Stream.copy"

# An array is converted to another dtype in pieces of this many bytes.
_CONVERSION_BYTES = 16 << 20


def _is_part(part: object) -> bool:
    """To NumPy a bool or an array is an advanced index, even if it has `__index__`."""
    is_integer = hasattr(part, "__index__") and not isinstance(part, (bool, np.bool_, np.ndarray))
    return is_integer or isinstance(part, slice) or part is ...


def _parts(name: str, region: object) -> tuple[Any, ...]:
    parts = () if region is None else region if isinstance(region, tuple) else (region,)
    if not all(map(_is_part, parts)):
        raise TypeError(
            f"{_COPY}: {name} must be a slice, an integer, ... or a tuple of them, "
            "as np.s_[..., 1:2] is"
        )
    return tuple([p if isinstance(p, slice) or p is ... else operator.index(p) for p in parts])


def _select(name: str, array: object, region: tuple[Any, ...]) -> NDArray[Any]:
    if not isinstance(array, np.ndarray):
        raise TypeError(
            f"{_COPY}: {name} must be a Buffer, a NumPy array or an array that asbuffer takes, "
            f"not {type(array).__name__}"
        )
    if region and ... not in region:
        region += (...,)  # so that one item is a view too
    try:
        selected: NDArray[Any] = np.asarray(array)[region] if region else array
    except IndexError as error:
        raise IndexError(f"{_COPY}: {name}_region does not fit {array.shape}: {error}") from None
    if name == "src" and type(array) is not np.ndarray:
        _array_checks.check(_COPY, array[region] if region else array)
    return selected


def copy(
    stream: Stream,
    dst: object,
    src: object,
    dst_region: object,
    src_region: object,
    timeout: float | None,
) -> None:
    """All of `Stream.copy` but the plain whole copies, which the C module makes."""
    imported = []
    if not (isinstance(dst, (Buffer, np.ndarray)) and isinstance(src, (Buffer, np.ndarray))):
        given = dst, src
        dst, src = (_exchange.copy_operand(_COPY, side, stream) for side in given)
        imported = [new for new, old in zip((dst, src), given, strict=True) if new is not old]
    to, source = _parts("dst_region", dst_region), _parts("src_region", src_region)
    if isinstance(dst, Buffer) and isinstance(src, Buffer):
        _core.copy_region(stream, dst, to, src, source, timeout)
    elif isinstance(dst, Buffer):
        array = _select("src", src, source)
        _core.copy_array(_COPY, True, stream, dst, to, array, array_type_id(array.dtype), timeout)
    elif isinstance(src, Buffer):
        array = _select("dst", dst, to)
        if not array.flags.writeable:
            raise ValueError(f"{_COPY}: dst is a read-only array; pass a writable one")
        array_type = array_type_id(array.dtype)
        _core.copy_array(_COPY, False, stream, src, source, array, array_type, timeout)
    else:
        raise TypeError(
            f"{_COPY}: dst or src must be a Buffer, "
            f"but they are a {type(dst).__name__} and a {type(src).__name__}"
        )
    for side in imported:
        if isinstance(side, Buffer):
            _exchange.make_producer_wait(side, stream)


def to_device(
    array: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
    stream: Stream | None = None,
    timeout: float | None = None,
) -> Buffer:
    """Returns a new Buffer in device memory with a copy of an array.

    It returns once the array may be changed. Work on any stream waits for the upload by itself.

    Args:
        array: Anything that `numpy.asarray` takes, in any layout and byte order.
        dtype: The type to convert to; by default the array's.
        device: Stands for that device's current stream.
        stream: The stream that uploads; by default the current one.
        timeout: The most seconds to wait for memory and for the stream's earlier work.

    Raises:
        ValueError: The array has masked items.
        CaptureError: The stream is capturing.
    """
    if device is not None:
        stream = _core.stream_on("to_device", stream, device)
    wanted = None if dtype is None else item_type(dtype)
    if type(array) is np.ndarray:
        source: NDArray[Any] = array
    elif wanted is not None and isinstance(array, (list, tuple, range, int, float, complex)):
        source = _array_checks.as_ndarray("to_device", array, wanted.dtype)
    else:
        source = _array_checks.as_ndarray("to_device", array)

    own = _core.resolve_item_type(source.dtype)
    if wanted is not None and wanted != own:
        if isinstance(array, np.ndarray):
            _array_checks.before_read(array)
        if source.size * wanted.dtype.itemsize > _CONVERSION_BYTES:
            return _upload_converted(source, wanted.dtype, stream, timeout)
        source, own = source.astype(wanted.dtype), wanted
    array_type = own.id if source.dtype is own.dtype else array_type_id(source.dtype)
    return _core.upload_new(stream, source, array_type, own, timeout)


def _upload_converted(
    source: NDArray[Any], dtype: np.dtype[Any], stream: Stream | None, timeout: float | None
) -> Buffer:
    time_left = _arguments.countdown(timeout)
    buffer = _core.empty(source.shape, dtype, stream=stream, timeout=timeout)
    stream = _core.current_stream() if stream is None else stream
    pieces: Any = np.nditer(
        source,
        flags=["external_loop", "buffered"],
        op_dtypes=[dtype],
        order="C",
        casting="unsafe",
        buffersize=max(_CONVERSION_BYTES // dtype.itemsize, 1),
    )
    offset, array_type = 0, array_type_id(dtype)
    for piece in pieces:
        window = buffer._window(offset, piece.shape, dtype)
        _core.copy_array("to_device", True, stream, window, (), piece, array_type, time_left())
        offset += piece.nbytes
    stream._wait_for_work(time_left())  # so that other streams need not
    return buffer
