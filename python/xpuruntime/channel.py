"""A ring of buffers between producers and consumers."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Awaitable, Generator, Sequence
from typing import TYPE_CHECKING, SupportsIndex, final

from xpuruntime import _arguments, _core, _go, _interrupts, _native
from xpuruntime.errors import ClosedError, XpuRuntimeError
from xpuruntime.stream import Stream

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from xpuruntime.buffer import Buffer
    from xpuruntime.device import DeviceLike
    from xpuruntime.memory import MemoryKind


class Channel(_core.Handle):
    """A ring of buffers that passes data from producers to consumers, in the order filled.

    Any number of threads and coroutines may use either end, and are served in turn. The host waits
    only for a slot to change hands. The stream that takes a slot then follows, on the device, all
    the work that was queued on that slot before, so a slot is never refilled under its reader.

    Leaving `with channel:` closes it. Once the device is known to have faulted, both ends raise its
    `CudaError`.

    Args:
        shape: The shape of each buffer.
        dtype: The dtype of each buffer.
        slots: How many buffers it has.
        kind: The kind of memory, as for `empty`. With `"pinned"` the host can fill or read a slot
            through `Buffer.host_view`.
        device: By default the current one.
    """

    __slots__ = ("_item_type", "_shape", "_slots")

    def __init__(
        self,
        shape: SupportsIndex | Sequence[SupportsIndex],
        dtype: DTypeLike,
        *,
        slots: int = 2,
        kind: MemoryKind = "device",
        device: DeviceLike = None,
    ) -> None:
        op = "Channel"
        home = _core.resolve_device(device)
        extents = shape if isinstance(shape, (tuple, list)) else (shape,)
        self._shape = tuple(_arguments.clamp(op, "shape", extent) for extent in extents)
        self._item_type = _core.resolve_item_type(dtype)
        self._slots = _arguments.clamp(op, "slots", slots)
        spec = self._shape, self._item_type.id, _core.kind_number(op, kind)
        stream = _core.current_stream(home)
        self._adopt(_go.new_channel(stream._id, *spec, self._slots), home)

    device = _native.device_property("The device of its buffers.")

    @property
    def slots(self) -> int:
        """How many buffers it has."""
        return self._slots

    @property
    def filled(self) -> int:
        """How many slots wait for a consumer."""
        return _go.channel_length(self._id)

    def produce(self, stream: Stream | None = None, *, timeout: float | None = None) -> Turn:
        """For `with` or `async with`: waits for an empty slot, and gives its Buffer to fill.

        If the block raises, the slot stays empty. The Buffer is closed at the end of the block.

        Args:
            stream: Is current in the block. By default the current stream.
            timeout: The most seconds to wait for a slot.

        Raises:
            ClosedError: The channel is closed.
            TimeoutError: No slot became empty in time.
        """
        return Turn(self, False, stream, timeout)

    def consume(self, stream: Stream | None = None, *, timeout: float | None = None) -> Turn:
        """For `with` or `async with`: waits for the oldest filled slot, and gives its Buffer.

        At the end of the block the slot becomes empty, even after an exception, and the Buffer is
        closed. So are its views once the slot is refilled, while another library's array keeps its
        data. A slot that a graph or another process has is refilled in place, under its views.

        Args:
            stream: Is current in the block. By default the current stream.
            timeout: The most seconds to wait for a slot.

        Raises:
            ClosedError: The channel is closed, and no slot is filled or being filled.
            TimeoutError: No slot was filled in time.
        """
        return Turn(self, True, stream, timeout)

    def close(self) -> None:
        """Turns producers away. Consumers still get every slot that is filled, or being filled."""
        _go.close_channel(self._id)

    def __enter__(self) -> Channel:
        return self

    @_interrupts.on_failure(close)
    def __exit__(self, *exception: object) -> None:
        self.close()

    @_native.safe_repr
    def __repr__(self) -> str:
        items = f"{self._item_type.dtype} {self._shape}"
        return f"of {items} on {self._device}, {self.filled} of {self._slots} slots filled"


@final
class Turn:
    """One use of a channel's slot. It joins the line when it is entered."""

    __slots__ = (
        "_buffer",
        "_channel",
        "_consuming",
        "_op",
        "_place",
        "_scope",
        "_stream",
        "_timeout",
    )

    def __init__(
        self, channel: Channel, consuming: bool, stream: Stream | None, timeout: float | None
    ) -> None:
        self._op = "Channel.consume" if consuming else "Channel.produce"
        _core.check_timeout(self._op, timeout)
        if stream is None:
            stream = _core.current_stream(channel.device)
        self._stream = _arguments.require(self._op, "stream", stream, Stream)
        self._channel, self._consuming, self._timeout = channel, consuming, timeout
        self._place: _core.Handle | None = None
        self._scope: _core.Scope | None = None
        self._buffer: Buffer | None = None

    def _require_unused(self) -> None:
        if self._place is not None:
            raise XpuRuntimeError(f"{self._op}: this turn is under way; ask for another")

    def _request(self) -> _core.Handle:
        self._place = place = _core.Handle()
        ids = self._channel._id, self._stream._id
        _go.request_turn(place._adopt, *ids, self._consuming)
        return place

    def _begin(self, place: _core.Handle, timeout: float | None) -> Buffer:
        view = _go.begin_turn(place._id, op=self._op, timeout=timeout)
        buffer = _core.adopt_buffer(view, self._channel.device, self._channel._item_type)
        self._buffer = buffer
        keep = functools.partial(setattr, self, "_scope")
        _interrupts.hand_to(keep, _core.make_current, self._stream)
        return buffer

    def _end(self, commit: bool) -> None:
        if self._scope is not None:
            self._scope.end()
        if self._buffer is not None:
            self._buffer.free()  # or a later use would meet another turn's data
        if self._place is not None:
            _go.end_turn(self._place._id, commit)
        self._place = None

    def _abort(self) -> None:
        with contextlib.suppress(ClosedError):  # the request may have failed
            self._end(False)
        self._place = None

    def __enter__(self) -> Buffer:
        self._require_unused()
        try:
            return self._begin(self._request(), self._timeout)
        except BaseException:
            self._abort()
            raise

    @_interrupts.on_failure(_abort)
    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._end(kind is None)

    async def __aenter__(self) -> Buffer:
        from xpuruntime import _completion

        self._require_unused()
        try:
            place = self._request()
            # With the slot in hand, only a stream that is full can still make it wait.
            for obstacle in (place, self._stream):
                with contextlib.suppress(TimeoutError):
                    return self._begin(place, 0)
                await _completion.ready_within(obstacle, self._op, self._timeout)
            return self._begin(place, self._timeout)
        except BaseException:
            self._abort()
            raise

    # No coroutine, because an interrupt could come before that has started.
    @_interrupts.on_failure(_abort)
    def __aexit__(self, kind: type[BaseException] | None, *details: object) -> Awaitable[None]:
        self._end(kind is None)
        return _Done()


class _Done:
    def __await__(self) -> Generator[None]:
        yield from ()
