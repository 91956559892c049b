"""Making Buffers, and the cache that their memory comes from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple, final

from xpuruntime import _arguments, _core, _go, _native
from xpuruntime._core import empty as empty
from xpuruntime._core import zeros as zeros
from xpuruntime._transfer import to_device as to_device
from xpuruntime.buffer import Buffer

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from xpuruntime.device import Device, DeviceLike
    from xpuruntime.stream import Stream

MemoryKind = Literal["device", "pinned", "managed"]
_KINDS: tuple[MemoryKind, ...] = ("device", "pinned", "managed")


class MemoryStats(NamedTuple):
    """The use of one kind of memory on one device. Sizes are in bytes.

    Attributes:
        allocated: The blocks that buffers, graphs and host views hold.
        cached: The rest of what is reserved, including freed blocks with unfinished work.
        reserved: What the driver has given, which is `allocated + cached`.
        peak_allocated: The highest `allocated` since `MemoryManager.reset_peak`.
        peak_reserved: The highest `reserved` since then.
        allocation_count: The number of blocks handed out.
        deallocation_count: The number of blocks taken back.
    """

    allocated: int
    cached: int
    reserved: int
    peak_allocated: int
    peak_reserved: int
    allocation_count: int
    deallocation_count: int


class MemoryBlock(NamedTuple):
    """A part of a `MemorySegment`.

    Attributes:
        address: Where it starts.
        size: Its bytes, after rounding.
        requested: The bytes that were asked for.
        state: `"allocated"`, `"free"`, or `"pending"` if it was freed but queued work may still
            touch it.
    """

    address: int
    size: int
    requested: int
    state: Literal["allocated", "pending", "free"]


class MemorySegment(NamedTuple):
    """A contiguous stretch of reserved memory.

    Attributes:
        kind: `"device"`, `"pinned"` or `"managed"`.
        address: Where it starts.
        size: Its bytes.
        blocks: The blocks that tile it, in order.
    """

    kind: MemoryKind
    address: int
    size: int
    blocks: tuple[MemoryBlock, ...]


class TransferRate(NamedTuple):
    """The speed of one setting that `tune_transfers` tried.

    Attributes:
        chunk_bytes: The size of each transfer over the link.
        threads: The threads that move the array through pinned memory.
        upload: GB/s to the device.
        download: GB/s from the device.
        chosen: Whether this setting is now in use.
    """

    chunk_bytes: int
    threads: int
    upload: float
    download: float
    chosen: bool


@final
class MemoryManager(_core.MemoryManager):
    """A device's caching allocator, for device, pinned and managed memory.

    Each device has one: `MemoryManager(device)` is `device.memory`. Its `repr` sums up its use.

    Args:
        device: By default the current one.
    """

    __slots__ = ()

    def __new__(cls, device: DeviceLike = None) -> MemoryManager:
        return _core.resolve_device(device).memory

    @classmethod
    def _of(cls, device: Device) -> MemoryManager:
        manager = super().__new__(cls)
        manager._adopt(device._id, device)
        return manager

    device = _native.device_property("The device whose memory it manages.")

    def free(self, buffer: Buffer) -> None:
        """The same as `buffer.free()`, for a buffer of this device."""
        home = _arguments.require("MemoryManager.free", "buffer", buffer, Buffer).device
        if home is not self._device:
            raise ValueError(
                f"MemoryManager.free: the buffer is on {home} and the manager on {self._device}; "
                "call buffer.free()"
            )
        buffer.free()

    def empty_cache(self, *, timeout: float | None = None) -> None:
        """Returns the cache of every kind, and the staging memory of copies, to the driver.

        It waits for the work that still uses freed blocks. Memory goes back in whole pages and
        segments, so what shares one with a live buffer stays cached. While a stream waits on a
        closed `Gate` it returns at once, and the memory goes back after the last gate opens.
        """
        _go.empty_cache(self._id, op="MemoryManager.empty_cache", timeout=timeout)

    def trim_cache(self, nbytes: int, *, timeout: float | None = None) -> None:
        """Like `empty_cache`, but stops once at most `nbytes` are cached, all kinds together.

        It waits for the work on freed blocks only if idle memory is not enough.
        """
        op = "MemoryManager.trim_cache"
        keep = _arguments.clamp(op, "nbytes", nbytes)
        _go.trim_cache(self._id, keep, op=op, timeout=timeout)

    @property
    def limit(self) -> int | None:
        """The most bytes of device and managed memory that it may reserve, or None. It can be set.

        Pinned memory does not count, nor do CUDA's own context and loaded code. Lowering the limit
        leaves live buffers alone, and the next allocation returns the cache. Where rounding up
        would pass the limit, a request gets a segment of its exact size, which cannot merge with
        other free memory. So a multiple of 2 MiB packs best.
        """
        return _go.memory_limit(self._id)

    @limit.setter
    def limit(self, nbytes: int | None) -> None:
        if nbytes is None:
            _go.clear_memory_limit(self._id)
        else:
            limit = _arguments.clamp("MemoryManager.limit", "the limit", nbytes)
            _go.set_memory_limit(self._id, limit)

    @property
    def allocated_size(self) -> int:
        """The bytes of device memory in use, which is `stats().allocated`."""
        return self.stats().allocated

    @property
    def cache_size(self) -> int:
        """The bytes of device memory that are kept for reuse, which is `stats().cached`."""
        return self.stats().cached

    def stats(self, kind: MemoryKind = "device") -> MemoryStats:
        """Returns the sizes and counts of `"device"`, `"pinned"` or `"managed"` memory."""
        number = _core.kind_number("MemoryManager.stats", kind)
        reply = _go.memory_stats(self._id, number)
        return MemoryStats(*_native.fields(reply, MemoryStats._fields))

    def reset_peak(self) -> None:
        """Starts the peaks again from the present sizes."""
        _go.reset_peak(self._id)

    def snapshot(self) -> list[MemorySegment]:
        """Returns every reserved segment, of every kind, with its blocks."""
        kinds = {_core.kind_number("", kind): kind for kind in _KINDS}
        return [
            MemorySegment(
                kinds[segment["Kind"]],
                segment["Address"],
                segment["Size"],
                tuple(
                    MemoryBlock(*_native.fields(b, MemoryBlock._fields))
                    for b in segment["Blocks"] or ()
                ),
            )
            for segment in _go.memory_snapshot(self._id) or ()
        ]

    @_native.safe_repr
    def __repr__(self) -> str:
        size = _go.format_bytes
        parts = [
            f"{kind} {size(stats.allocated)} allocated, {size(stats.cached)} cached"
            for kind in _KINDS
            if (stats := self.stats(kind)).reserved or kind == "device"
        ]
        limit = self.limit
        parts.append("no limit" if limit is None else f"limit {size(limit)}")
        return f"of {self._device}: {'; '.join(parts)}"


def _like(
    op: str,
    model: object,
    dtype: DTypeLike | None,
    kind: MemoryKind | None,
    device: DeviceLike,
    stream: Stream | None,
) -> dict[str, Any]:
    """Returns the arguments of `empty` for a buffer like `model`."""
    if device is not None:
        stream = _core.stream_on(op, stream, device)
    if isinstance(model, Buffer):
        kind = model.kind if kind is None else kind
        stream = _core.current_stream(model.device) if stream is None else stream
    shape, own_dtype = getattr(model, "shape", None), getattr(model, "dtype", None)
    if shape is None or own_dtype is None:
        raise TypeError(f"{op}: expected a Buffer or a NumPy array, not {type(model).__name__}")
    dtype = own_dtype if dtype is None else dtype
    return {"shape": shape, "dtype": dtype, "kind": kind or "device", "stream": stream}


def empty_like(
    model: Buffer | NDArray[Any],
    dtype: DTypeLike | None = None,
    *,
    kind: MemoryKind | None = None,
    device: DeviceLike = None,
    stream: Stream | None = None,
    timeout: float | None = None,
) -> Buffer:
    """Like `empty`, with the shape and dtype of `model`, a Buffer or a NumPy array.

    A Buffer also gives its kind and device. The other arguments override what the model gives.
    """
    return empty(**_like("empty_like", model, dtype, kind, device, stream), timeout=timeout)


def zeros_like(
    model: Buffer | NDArray[Any],
    dtype: DTypeLike | None = None,
    *,
    kind: MemoryKind | None = None,
    device: DeviceLike = None,
    stream: Stream | None = None,
    timeout: float | None = None,
) -> Buffer:
    """Like `empty_like`, and queues setting every byte to zero."""
    return zeros(**_like("zeros_like", model, dtype, kind, device, stream), timeout=timeout)


def tune_transfers(
    device: DeviceLike = None, *, timeout: float | None = None
) -> list[TransferRate]:
    """Measures copies of arrays under several settings, and keeps the fastest for this process.

    It tries chunk sizes, thread counts, and large uploads through and around the processor's cache.

    Returns:
        The speed of each setting.
    """
    device_id = _core.resolve_device(device)._id
    rates = _go.tune_transfers(device_id, op="tune_transfers", timeout=timeout)
    return [TransferRate(*_native.fields(rate, TransferRate._fields)) for rate in rates or ()]
