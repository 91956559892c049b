"""Streams: queues of work that run in order."""

from __future__ import annotations

import array
import contextlib
import weakref
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from xpuruntime import _arguments, _core, _frameworks, _go, _interrupts, _native
from xpuruntime.buffer import Buffer
from xpuruntime.errors import ClosedError, XpuRuntimeError

if TYPE_CHECKING:
    from concurrent.futures import Future

    from xpuruntime.device import Device, DeviceLike

_P = ParamSpec("_P")
_T = TypeVar("_T")

_EXTERNAL = "Stream.external"

# The handles up to this are CUDA's default streams.
_LAST_DEFAULT_HANDLE = 2

# All Streams over one handle share their callbacks.
_external_callbacks: weakref.WeakValueDictionary[object, set[Any]] = weakref.WeakValueDictionary()


def _listed(name: str, arrays: Iterable[object]) -> list[object]:
    # An array is iterable, but its rows are not what was meant.
    if not isinstance(arrays, Iterable) or hasattr(arrays, "__dlpack__"):
        raise TypeError(
            f"{_EXTERNAL}: {name} must be a list of Buffers, not {type(arrays).__name__}"
        )
    return list(arrays)


@_interrupts.atomic_enter
class Stream(_core.Stream):
    """A queue of work on one device, which runs in the order in which it was queued.

    Work also waits for earlier work on other streams that shares bytes with it, if either writes.

    `with stream:` makes it and its device current in this thread or asyncio task, and in tasks
    started inside. A `stream` argument left as None means the current one. `await stream` waits
    like `synchronize` without blocking the event loop.

    A stream holds about 1,000 unfinished operations. A call that finds it full waits for room, and
    at its `timeout` raises `TimeoutError` and queues nothing.

    Args:
        priority: Lower is more urgent. It is clamped to `Device.priority_range`.
        non_blocking: If true, the stream is not ordered against the device's default stream.
        device: By default the current one.
        name: Shown in errors and profiles.
    """

    __slots__ = ()

    device = _native.device_property("The device that runs its work.")

    @property
    def priority(self) -> int:
        """Its priority, after clamping."""
        return _go.describe_stream(self._id)["Priority"]

    @property
    def non_blocking(self) -> bool:
        """Whether it is free of the default stream's ordering."""
        return _go.describe_stream(self._id)["NonBlocking"]

    @property
    def name(self) -> str | None:
        """The name given at creation, or None."""
        return _go.describe_stream(self._id)["Name"] or None

    @property
    def handle(self) -> int:
        """The `CUstream`, for other libraries.

        It stays valid until exit, and after `close` may serve a later stream. Once it has been
        read, other libraries' calls on it are taken to write every buffer whose `ptr` has been
        read. `external` says what they really touch.
        """
        return self._lend(for_user=True)

    def _handle_for_arrays(self) -> int:
        """`handle` for a framework, which works on no bare address."""
        return self._lend(for_user=False)

    def _lend(self, for_user: bool) -> int:
        handle = _go.stream_handle(self._id, for_user)
        if _frameworks.on_handle_read is not None:
            _frameworks.on_handle_read(self)
        return handle

    def __cuda_stream__(self) -> tuple[int, int]:
        """Returns the protocol's version and `handle`."""
        return 0, self.handle

    @staticmethod
    def from_external(obj: object, *, device: DeviceLike = None) -> Stream:
        """Returns a Stream that queues its work on another library's stream.

        `close()` on the result leaves that stream alone.

        Args:
            obj: An object with `__cuda_stream__`, which the result keeps alive, or a raw handle,
                which must outlive the result.
            device: The device that the stream is on; by default the current one.
        """
        op, handle = "Stream.from_external", obj
        if (protocol := getattr(obj, "__cuda_stream__", None)) is not None:
            answer = protocol() if callable(protocol) else protocol
            if not isinstance(answer, tuple) or len(answer) != 2 or answer[0] != 0:
                raise TypeError(f"{op}: __cuda_stream__ gave {answer!r}; it must give (0, handle)")
            handle = answer[1]
        elif isinstance(obj, bool) or not hasattr(obj, "__index__"):
            raise TypeError(
                f"{op}: a {type(obj).__name__} has no __cuda_stream__; pass its handle, an integer"
            )
        if device is None and isinstance(obj, Stream):
            device = obj.device
        home = _core.resolve_device(device)
        stream = Stream._over(op, handle, home, obj, for_user=True)
        if stream is not home.default_stream:
            own = (obj if isinstance(obj, Stream) else stream)._callbacks
            key = home, _arguments.clamp(op, "the stream's handle", handle)
            stream._callbacks = _external_callbacks.setdefault(key, own)
        return stream

    @staticmethod
    def _over(
        op: str, handle: object, device: Device, owner: object, for_user: bool = False
    ) -> Stream:
        number = _arguments.clamp(op, "the stream's handle", handle)
        if number < 0:
            raise ValueError(f"{op}: {handle} is not a stream; pass the handle of a live one")
        if number <= _LAST_DEFAULT_HANDLE:
            return device.default_stream
        stream = Stream._from_id(_go.external_stream(device._id, number, for_user), device)
        stream._kept = owner
        return stream

    def external(
        self, reads: Iterable[object] = (), writes: Iterable[object] = ()
    ) -> _interrupts.Block[int]:
        """Returns a `with` block for another library's calls on this stream, which gives `handle`.

        The calls count as one operation that touches only the listed memory, in a capture too.
        Use the handle only inside the block.

        Args:
            reads: The Buffers, or other libraries' arrays, that the calls only read.
            writes: Those that they may write.
        """
        return self._external(_listed("reads", reads), _listed("writes", writes))

    @_interrupts.contextmanager
    def _external(self, reads: list[object], writes: list[object]) -> Generator[int]:
        operands = [[self._operand(each) for each in arrays] for arrays in (reads, writes)]
        ids = [[buffer._id for buffer in buffers] for buffers in operands]
        handle, ordering, calls = self._handle_for_arrays(), self._ordering(), _core.Handle()
        try:
            _go.wait_for_room(self._id)
            _go.begin_external(calls._adopt, ordering.buffer_info()[0], ids)
            yield handle
            _go.wait_for_room(self._id)
            calls._close()
        except BaseException:  # the calls may have been made all the same
            with contextlib.suppress(XpuRuntimeError):
                calls._close()
            raise

    def _operand(self, value: object) -> Buffer:
        if (buffer := _core.try_import(_EXTERNAL, value, self)) is None:
            raise TypeError(
                f"{_EXTERNAL}: each of reads and writes must be an xpuruntime.Buffer or another "
                f"array, not {type(value).__name__}"
            )
        return buffer

    def _ordering(self) -> array.array[int]:
        """Returns memory whose address Go takes in place of the stream's id."""
        return array.array("q", _core.ordering(self))

    def enqueue(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Calls `fn(*args, **kwargs)` now, with this stream current, and returns its result.

        Raises:
            TypeError: `fn` is an async function or a generator, whose body would run later.
        """
        _arguments.require_function("Stream.enqueue", "fn", fn)
        with self:
            return fn(*args, **kwargs)

    def when_done(self, fn: Callable[..., _T], /, *args: Any) -> Future[_T]:
        """Calls `fn(*args)` once the work queued so far is done, without holding up later work.

        Callbacks run on one Python thread, each stream's in order, with the current stream of
        whoever queued them. They may call the runtime, but one that waits for another's future
        raises. A normal exit waits for them, and so does `synchronize` on a stream, a device or a
        pool, unless a callback makes that call. An event, `query` and `Buffer.numpy` do not.

        Returns:
            A future that gets `fn`'s result or exception, or the device's fault. An exception that
            nobody retrieves goes to the logger `xpuruntime`, when the future is dropped or at exit.

        Raises:
            TypeError: `fn` is an async function or a generator, whose body a call would not run.
            CaptureError: The stream is capturing.
        """
        from xpuruntime import _completion

        return _completion.when_done(self, fn, args)

    def __await__(self) -> Generator[Any, None, None]:
        """Waits like `synchronize`. Cancelling the wait leaves work and callbacks as they are.

        Only each stream's first wait is watched. On a GPU, up to two such waits spin for their
        first millisecond. After 5 ms, up to eight get an interrupt, unless they are behind a gate
        or follow a very short wait. The others are polled: one ends about 2% late and 8 ms at
        most, and that grows with their number.
        """
        from xpuruntime import _completion

        yield from _completion.stream_ready(self).__await__()

    def _synchronize_with_callbacks(self, timeout: float | None) -> None:
        """What the C module's `synchronize` does while there are any."""
        from xpuruntime import _completion

        _completion.synchronize("Stream.synchronize", self._callbacks, self._wait_for_work, timeout)

    @staticmethod
    def _from_id(stream_id: int, device: Device) -> Stream:
        """Returns the Stream that owns an id which Go has made."""
        stream = Stream.__new__(Stream)
        stream._adopt(stream_id, device)
        return stream

    @staticmethod
    def _from_id_among(streams: dict[int, Stream], stream_id: int, device: Device) -> Stream:
        """Like `_from_id`, for an id that Go gives again, so that no interrupt may drop it."""
        stream = streams.setdefault(stream_id, Stream.__new__(Stream))
        try:
            stream._id  # noqa: B018
        except ClosedError:
            stream._adopt(stream_id, device)
        return stream

    def prefetch(self, buffer: Buffer, to: Literal["device", "host"] = "device") -> None:
        """Queues moving managed memory to where it is used next, which changes only the speed.

        Args:
            buffer: A managed Buffer, or a view of one.
            to: `"device"` or `"host"`.
        """
        op = "Stream.prefetch"
        buffer_id = _arguments.require(op, "buffer", buffer, Buffer)._id
        if _arguments.require(op, "to", to, str) not in ("device", "host"):
            raise ValueError(f'{op}: unknown place {to!r}; use "device" or "host"')
        ordering = self._ordering()
        _go.prefetch(ordering.buffer_info()[0], buffer_id, to == "host")

    @_native.safe_repr
    def __repr__(self) -> str:
        name, priority = self.name, self.priority
        facts = [
            f"{name!r} on {self._device}" if name else f"on {self._device}",
            f"priority {priority}" if priority else "",
            "non-blocking" if self.non_blocking else "",
            "capturing" if self.is_capturing else "",
            "closed" if _go.describe_stream(self._id)["Closed"] else "",
        ]
        return ", ".join(filter(None, facts))
