"""The parts of exchanging arrays with other libraries that the C module leaves to Python."""

from __future__ import annotations

import atexit
import contextlib
import sys
import threading
import types
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from xpuruntime import _arguments, _array_checks, _core, _go
from xpuruntime._dtypes import ItemType, item_type
from xpuruntime._numpy import np
from xpuruntime.buffer import Buffer
from xpuruntime.stream import Stream

if TYPE_CHECKING:
    from xpuruntime.device import Device


def _nearest(kind: str, stream: Stream | None) -> Device:
    device = _core.current_device() if stream is None else stream.device
    return device if device.kind == kind else _core.resolve_device(kind)


def stream_for_array(op: str, stream: Stream | None, device_type: int, index: int) -> Stream:
    """Returns the stream that takes an array of a DLPack device: `stream`, or a current one."""
    if device_type == _core.DL_CPU:
        if stream is not None and stream.device.kind != "cpu":
            raise TypeError(
                f"{op}: the array is in ordinary host memory, which {stream.device} cannot reach; "
                "copy it with to_device"
            )
        device = _nearest("cpu", stream)
    elif device_type == _core.DL_CUDA:
        device = _core.resolve_device(index)
    elif device_type in (_core.DL_PINNED, _core.DL_MANAGED):
        device = _nearest("cuda", stream)
    else:
        raise BufferError(
            f"{op}: the array is on DLPack's device type {device_type}; move it to CUDA or the CPU"
        )
    if stream is not None and stream.device != device:
        raise ValueError(
            f"{op}: the array is on {device} and the stream on {stream.device}; use one device"
        )
    return _core.current_stream(device) if stream is None else stream


def _native_item_type(dtype: np.dtype[Any]) -> ItemType:
    found = item_type(dtype)
    if found.dtype != dtype:
        raise ValueError(
            f"asbuffer: the bytes of dtype {dtype} are in the other order; convert the array first"
        )
    return found


def import_ndarray(array: object, stream: Stream) -> Buffer | None:
    """Imports a NumPy array that NumPy will not export, such as one of bfloat16 or of structs."""
    if not isinstance(array, np.ndarray):
        return None
    address, read_only = array.__array_interface__["data"]
    layout = array.shape, array.strides, _native_item_type(array.dtype)
    return _core.import_address(stream, array, _core.DL_CPU, address, *layout, read_only)


def _locate(address: int, stream: Stream | None) -> tuple[int, int]:
    gpu = _nearest("cuda", stream)
    if not address:
        return _core.DL_CUDA, gpu.index
    index, device_type = divmod(_go.locate(gpu._id, address), 1 << _core.DL_INDEX_SHIFT)
    return device_type, index


def _interface_dtype(interface: Mapping[str, Any]) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(interface["typestr"])
    fields = interface.get("descr")
    if dtype.kind != "V" or not fields or not any(field[0] for field in fields):
        return dtype
    described: np.dtype[Any] = np.lib.format.descr_to_dtype(fields)  # keeps the padding unnamed
    return described


def import_cuda_array(op: str, array: object, stream: Stream | None) -> Buffer | None:
    """Imports by the CUDA array interface, or returns None if the object has none."""
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        return None
    try:
        (address, read_only), shape = interface["data"], interface["shape"]
        version, dtype = interface["version"], _interface_dtype(interface)
    except (KeyError, TypeError, ValueError) as error:
        raise TypeError(f"{op}: __cuda_array_interface__ is malformed: {error!r}") from None
    handle = interface.get("stream")
    if version not in range(4):
        raise ValueError(f"{op}: __cuda_array_interface__ has version {version}; give 3 or less")
    if interface.get("mask") is not None:
        raise ValueError(f"{op}: the array has a mask, which a Buffer cannot; fill it in first")
    if handle == 0:
        raise ValueError(f"{op}: __cuda_array_interface__ may not name stream 0; give 1 or None")

    address = _arguments.clamp(op, "the address", address or 0)
    device_type, index = _locate(address, stream)
    consumer = stream_for_array(op, stream, device_type, index)
    # Numba names no stream for work on the legacy one, and nor do the versions before 3.
    producer = Stream._over(op, 1 if handle is None else handle, consumer.device, array)
    # The array may be anybody's then, and wrap a tensor, whose stream PyTorch never names.
    anybodys = producer is consumer.device.default_stream
    layout = shape, interface.get("strides"), _native_item_type(dtype)
    buffer = _core.import_address(
        producer, array, device_type, address, *layout, read_only, anybodys
    )
    _go.wait_buffer(consumer._id, buffer._id, op=op, timeout=None)
    if not anybodys:
        buffer._kept = producer
    return buffer


def copy_operand(op: str, array: Any, stream: Stream) -> object:
    """Returns another library's array as a Buffer, or as a NumPy array if only the host has it."""
    if isinstance(array, (Buffer, np.ndarray, np.generic, type)):
        return array
    if hasattr(array, "__dlpack_device__"):
        place = array.__dlpack_device__()
        if place[0] == _core.DL_CPU and stream.device.kind != "cpu":
            _array_checks.check(op, array)
            return _as_ndarray(array)
        if place[0] != _core.DL_CPU and stream_for_array(op, None, *place).device != stream.device:
            return _core.try_import(op, array, None)  # a copy may reach into another device
    buffer = _core.try_import(op, array, stream)
    return array if buffer is None else buffer


def _as_ndarray(array: Any) -> object:
    with contextlib.suppress(BufferError, RuntimeError):  # a dtype that NumPy lacks
        view = np.from_dlpack(array)
        if view.flags.writeable or not view.flags.c_contiguous:
            return view
    buffer = _core.asbuffer(array)
    raw = np.from_dlpack(buffer.reshape(-1).view("uint8"))
    # NumPy takes an array for read-only unless both sides speak DLPack 1.0.
    interface = raw.__array_interface__ | {"data": (raw.ctypes.data, buffer.readonly)}
    owner = types.SimpleNamespace(__array_interface__=interface, base=raw)
    return np.asarray(owner).view(buffer.dtype).reshape(buffer.shape)


def make_producer_wait(buffer: Buffer, stream: Stream) -> None:
    """Keeps the stream that a CUDA array interface named from running ahead of work on `stream`."""
    producer = buffer._kept
    if isinstance(producer, Stream) and not stream.is_capturing:
        _go.wait_buffer(producer._id, buffer._id, op="Stream.launch", timeout=None)


def meet_torch() -> bool:
    """Teaches `torch.multiprocessing` our memory, and says whether it had been imported."""
    if not hasattr(sys.modules.get("torch.multiprocessing"), "Queue"):
        return False
    from xpuruntime._frameworks.torch import processes

    processes.install()
    return True


def stream_owner(handle: int) -> object:
    """Returns the object that keeps a consumer's stream alive, if it could go before the array.

    CuPy destroys a stream with its last reference, and its arrays hold none.
    """
    cuda = sys.modules.get("cupy.cuda")
    if cuda is None:
        return None
    stream = cuda.get_current_stream()
    return stream if stream.ptr == handle else None


def clone(buffer: Buffer, on_host: bool) -> Buffer:
    """Returns a copy for a consumer that asked for one."""
    if on_host:
        return _core.asbuffer(buffer.numpy())
    stream = _core.current_stream(buffer.device)
    copy = _core.empty(buffer.shape, buffer.dtype, kind=buffer.kind, stream=stream)
    _go.wait_buffer(stream._id, buffer._id, op="Buffer.__dlpack__", timeout=None)
    stream.copy(copy, buffer)
    return copy


def _release_owners(turn: threading.Lock) -> None:
    while True:
        _core.await_returned()
        with turn:
            _core.release_owners()


def watch_import_owners() -> None:
    """Starts the thread that releases imported arrays whose work ends while nobody calls us."""
    turn = threading.Lock()
    threading.Thread(
        target=_release_owners, args=(turn,), name="xpuruntime-imports", daemon=True
    ).start()
    # Exit ends a daemon when it next takes the GIL. In a C++ destructor that aborts.
    atexit.register(turn.acquire, timeout=1)
