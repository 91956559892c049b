"""Graphs: work that is captured once and replayed as one launch."""

from __future__ import annotations

import array
import contextlib
import enum
import functools
import time
import warnings
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from xpuruntime import _arguments, _core, _frameworks, _go, _interrupts, _native, _shortage
from xpuruntime.buffer import Buffer
from xpuruntime.errors import CaptureError, XpuRuntimeError
from xpuruntime.event import Event
from xpuruntime.stream import Stream

if TYPE_CHECKING:
    from xpuruntime._frameworks.keepalive import KeepAlive, Pool
    from xpuruntime._frameworks.session import Graphed, Session
    from xpuruntime.device import Device, DeviceLike


class GraphState(enum.Enum):
    """Where a `GraphCapture` stands. `reset` and `close` work in every state.

    Attributes:
        UNINITIALIZED: New, reset, or after a failed capture. It can begin a capture.
        CAPTURING: Recording. It allows `if_`, `while_` and `end_capture`.
        READY: Captured. It allows `replay`, `replace`, `nodes`, `edges` and `to_dot`.
        EXECUTING: Ready, with a replay in flight.
    """

    UNINITIALIZED = enum.auto()
    CAPTURING = enum.auto()
    READY = enum.auto()
    EXECUTING = enum.auto()


class GraphNode(NamedTuple):
    """One operation of a graph.

    Attributes:
        kind: `"kernel"`, `"copy"`, `"fill"`, `"event"`, `"if"`, `"while"`, or `"foreign"` for
            another library's work.
        name: What it is called, such as the kernel's name.
        detail: Its sizes, as text.
        parent: The index of the `if_` or `while_` around it, or None.
    """

    kind: Literal["kernel", "copy", "fill", "event", "if", "while", "foreign"]
    name: str
    detail: str
    parent: int | None


class Lap(NamedTuple):
    """One replay: events around it, and the seconds that its launch took the host."""

    start: Event
    end: Event
    on_host: float


class Param(_core.Param):
    """A scalar kernel argument whose `value` may change between the replays of a graph.

    Pass it to `Stream.launch` in place of a number. A replay uses the value as of its call, and
    one that is already queued keeps the value that it was given. If the value does not fit a
    kernel that takes it, `replay` raises `TypeError` or `OverflowError` and queues nothing.

    Args:
        value: A Python or NumPy number.
    """

    __slots__ = ()

    def __init__(self, value: _core.Scalar) -> None:
        _native.load()
        self._start(value)

    @_native.safe_repr
    def __repr__(self) -> str:
        return repr(self.value)


class GraphPool(_core.Handle):
    """Memory that several graphs share for their temporaries.

    Graphs that are made with the same `pool=` need only as much as the largest of them. In return,
    their replays never overlap.
    """

    __slots__ = ()

    def __init__(self) -> None:
        self._adopt(_go.new_graph_pool())

    def __repr__(self) -> str:
        return f"<GraphPool at {id(self):#x}>"


class GraphCapture(_core.Graph):
    """Records the work queued inside `with graph:`, without running it, for `replay`.

    The capturing stream is current inside the block. The work of PyTorch, CuPy and Triton is
    captured too, and so is whatever another library queues on the stream's `handle`. The graph
    keeps alive every buffer and module that it uses, even after `free()`.

    An illegal call raises `CaptureError` at its own line and leaves the capture as it was. An
    exception that leaves the block discards the capture. In Jupyter a graph shows as a picture,
    drawn by the `dot` on the `PATH` or else by the Graphviz of the extra `plot`. With neither, or
    if the layout takes over 10 seconds, it gives a warning and its `repr`.

    Args:
        stream: The stream to capture, which cannot be the default stream. By default the graph
            makes a private one.
        mode: In `"thread_local"` and `"global"`, which act alike, the capturing thread may not
            wait for or query anything, and only it may end the capture. `"relaxed"` lets any
            thread end it, and allows waits and queries for what is outside the capture.
        parallel: If true, nodes keep only the order that their reads and writes need.
        pool: Shares the memory of temporaries with the other graphs of that `GraphPool`.
        device: The device of the private stream; by default the current one.
    """

    __slots__ = (
        "_imported",
        "_keepalive",
        "_laps",
        "_libraries",
        "_revision",
        "_scope",
        "_session",
        "_stream",
        "_unentered",
    )

    def __init__(
        self,
        stream: Stream | None = None,
        *,
        mode: Literal["thread_local", "global", "relaxed"] = "thread_local",
        parallel: bool = False,
        pool: GraphPool | None = None,
        device: DeviceLike = None,
    ) -> None:
        op = "GraphCapture"
        _arguments.require(op, "mode", mode, str)
        pool_id = 0 if pool is None else _arguments.require(op, "pool", pool, GraphPool)._id
        if stream is None:
            own = Stream(non_blocking=True, device=device)
        else:
            own = _arguments.require(op, "stream", stream, Stream)
            if device is not None and _core.resolve_device(device) is not own.device:
                raise ValueError(f"{op}: the stream is on {own.device}; leave `device` out")
        self._adopt(_go.new_graph(own._id, mode, bool(parallel), pool_id), own.device)
        self._stream, self._replay_stream = own, stream
        self._scope: _core.Scope | None = None
        self._session: Session | None = None
        self._keepalive: KeepAlive | None = None
        self._laps: list[Lap] | None = None  # of its replays, while they are timed
        self._imported: tuple[str, ...] = ()
        self._revision = 0  # rises with each change that a copy of its nodes would not follow
        self._unentered: dict[object, str] = {}  # calls of if_ and while_ that lack their `with`

    @property
    def stream(self) -> Stream:
        """The stream that it captures on."""
        return self._stream

    @property
    def device(self) -> Device:
        """The device that it runs on."""
        return self._device

    @property
    def state(self) -> GraphState:
        """Its present state."""
        return GraphState[_go.graph_state(self._id)]

    @property
    def is_ready(self) -> bool:
        """Whether it can be replayed, which is in the states `READY` and `EXECUTING`."""
        return self.state in (GraphState.READY, GraphState.EXECUTING)

    def begin_capture(self) -> None:
        """Starts capturing, as `with graph:` does. The stream is current until the capture ends.

        Raises:
            CaptureError: The graph is not `UNINITIALIZED`, or its stream is already capturing.
        """
        self._begin()

    def _begin(self, pool: Pool | None = None, graphed: Graphed | None = None) -> None:
        graph, was_capturing = self._id, self._scope is not None
        try:
            _go.begin_capture(graph)
            keep = functools.partial(setattr, self, "_scope")
            _interrupts.hand_to(keep, _core.make_current, self._stream)
            self._imported, self._unentered = _frameworks.imported(), {}
            if self._imported:
                from xpuruntime._frameworks.session import Session

                self._session = Session(graph, self._stream, pool, graphed)
                self._session.start()
        except BaseException as error:  # Ctrl-C too: no `with` would end this capture
            refused = isinstance(error, XpuRuntimeError) and self._scope is None
            if not (was_capturing or refused):
                self._abort()
            raise

    def end_capture(self) -> None:
        """Ends the capture and builds the graph.

        If that fails, the streams work again and the graph is `UNINITIALIZED`. It gives a
        `RuntimeWarning` if work went to a stream outside the capture, and so is not in the graph.

        Raises:
            CaptureError: Nothing was recorded, a stream that forked from the capture never joined
                it again, or another thread began the capture and the mode is not `"relaxed"`.
        """
        self._end()

    def _end(self) -> None:
        graph, session, escaped = self._id, self._session, None
        try:
            if session is not None and session.handle:
                with contextlib.suppress(XpuRuntimeError):  # EndCapture reports it
                    session.read_operations()
            self._make_room()
            escaped = _go.end_capture(graph)
        except CaptureError:
            if session is not None and session.failure is not None:
                raise session.failure from None
            raise
        finally:
            if not self._stream.is_capturing:
                self._restore_stream(succeeded=escaped is not None)
        if forgotten := next(iter(self._unentered.values()), None):
            self.reset()
            raise CaptureError(
                f"GraphCapture: {forgotten} was called without `with`, so it controls no work; "
                f"put that work in a block `with graph.{forgotten}(flag):`"
            )
        for name in set(_frameworks.imported()).difference(self._imported):
            warnings.warn(
                f"GraphCapture: {name} was imported during the capture, so any work of its own ran "
                "once and is not in the graph; import it first",
                RuntimeWarning,
                stacklevel=3,
            )
        if escaped:
            warnings.warn(
                f"GraphCapture: {escaped} operation(s) went to a stream outside the capture, "
                "so they ran once and are not in the graph; "
                "make that stream wait on the capturing one first, and join it back",
                RuntimeWarning,
                stacklevel=3,
            )

    def _make_room(self) -> None:
        """Collects garbage if the temporaries do not fit. Any error is left to EndCapture."""
        try:
            _go.reserve_temporaries(self._id, op="end_capture", timeout=None)
        except XpuRuntimeError as error:
            if isinstance(error, MemoryError):
                _shortage.release_memory()

    def _restore_stream(self, succeeded: bool = False) -> None:
        """Undoes what `_begin` did here, once Go has ended the capture."""
        if scope := getattr(self, "_scope", None):
            scope.end()
            self._scope = None
        if session := getattr(self, "_session", None):
            self._session = None
            try:
                self._own(session.finish(succeeded))
            except BaseException:
                if succeeded:
                    self.reset()  # its foreign nodes would have no memory
                raise

    def _own(self, keepalive: KeepAlive | None) -> None:
        self._keepalive, self._has_frameworks = keepalive, keepalive is not None
        self._libraries = 0  # the bits of those whose work it may hold
        if keepalive is not None and self._foreign_operations():
            names = ["torch"] if keepalive.transparent else [f.name for f in keepalive.frameworks]
            self._libraries = sum(map(_frameworks.bit_of, names))
        self._revision = getattr(self, "_revision", 0) + 1

    def _replay_with_frameworks(
        self, stream: Stream | None = None, *, timeout: float | None = None
    ) -> None:
        """What `replay` does when the graph holds a framework's work."""
        from xpuruntime._frameworks.session import replay

        if stream is None:
            stream = _core.current_stream(self._device)
            if self._replay_stream is not None and not stream.is_capturing:
                stream = self._replay_stream
        elif type(stream) is not Stream:
            _arguments.require("GraphCapture.replay", "stream", stream, Stream)
        # First, because a new seed is drawn with our stream current in PyTorch.
        ordering = _core.ordering(stream, self._libraries)
        replay(self._keepalive, lambda _: self._launch_as(ordering, timeout), stream)

    def _abort(self) -> None:
        with contextlib.suppress(XpuRuntimeError):  # the error that led here matters more
            _go.abort_capture(self._id)
        with contextlib.suppress(XpuRuntimeError):
            self._restore_stream()

    def __enter__(self) -> GraphCapture:
        was_capturing = self._scope is not None
        try:
            self.begin_capture()
        except BaseException:  # CPython 3.10 may raise an interrupt as the call returns
            if not was_capturing:
                self._abort_if_open()
            raise
        return self

    def _abort_if_open(self) -> None:
        if getattr(self, "_scope", None):
            self._abort()

    @_interrupts.on_failure(_abort_if_open)
    def __exit__(self, kind: object, error: BaseException | None, *rest: object) -> None:
        if kind is not None:
            session = self._session
            self._abort()
            if session is not None and (refusal := session.as_refusal(error)):
                raise refusal from error
            return
        self._end()
        self._abort_if_open()

    def __del__(self) -> None:
        self._abort_if_open()

    def reset(self) -> None:
        """Discards the graph, or an open capture, to capture again. Queued replays still run."""
        _go.reset_graph(self._id)
        self._restore_stream()
        self._own(None)

    def close(self) -> None:
        """Releases the graph and what it keeps alive, for good. Queued replays still run."""
        self._close()
        self._restore_stream()
        self._own(None)

    def replace(self, buffers: Mapping[Buffer, Buffer]) -> None:
        """Points later replays at other buffers, by updating the graph in place.

        Replays that are already queued keep the old ones.

        Args:
            buffers: `{old: new, ...}`. The graph uses `new` wherever it used `old` or a view of it,
                and lets go of `old`. All pairs change at once, so a swap works.

        Raises:
            ValueError: A pair differs in shape, dtype, kind or device; the graph does not use
                `old`; a node uses more than `old`, or reaches it by address; or two of the graph's
                buffers would come to share bytes, which its edges do not allow for.
            CaptureError: The graph holds another library's work.
        """
        op = "GraphCapture.replace"
        if not isinstance(buffers, Mapping):
            raise TypeError(f"{op}: expected a dict {{old: new}}, not {type(buffers).__name__}")
        listed = [buffer for pair in buffers.items() for buffer in pair]
        ids = array.array(
            "q", [_arguments.require(op, "each buffer", b, Buffer)._id for b in listed]
        )
        _go.replace(self._id, ids.buffer_info()[0], len(ids) // 2)
        self._revision += 1

    def if_(self, flag: Buffer) -> contextlib.AbstractContextManager[None]:
        """Returns a `with` block, for use in a capture, whose work runs only if `flag` is not 0.

        The device reads the flag in each replay, and the host takes no part. The Python body runs
        once. Blocks nest, and take the work of all the capture's streams. A timing event cannot be
        recorded inside.

        Args:
            flag: A Buffer of one `int32`.
        """
        return self._conditional("if_", flag)

    def while_(self, flag: Buffer) -> contextlib.AbstractContextManager[None]:
        """Like `if_`, and the work repeats. `flag` is read before every turn, the first too.

        Nothing can interrupt a loop whose flag never clears, so bound it in the kernel that sets
        the flag.
        """
        return self._conditional("while_", flag)

    def _conditional(self, name: str, flag: Buffer) -> contextlib.AbstractContextManager[None]:
        _arguments.require(f"GraphCapture.{name}", "flag", flag, Buffer)
        graph, call = self._id, object()
        self._unentered[call] = name
        return self._body(graph, call, flag, loop=name == "while_")

    @_interrupts.contextmanager
    def _body(self, graph: int, call: object, flag: Buffer, *, loop: bool) -> Generator[None]:
        self._unentered.pop(call, None)
        _go.begin_body(graph, flag._id, loop)
        session = self._session
        try:
            with contextlib.nullcontext() if session is None else session.body(loop):
                yield
        except BaseException:
            with contextlib.suppress(XpuRuntimeError):
                _go.end_body(self._id)
            raise
        _go.end_body(self._id)

    @property
    def nodes(self) -> list[GraphNode]:
        """Its operations, in capture order."""
        return [
            GraphNode(
                cast(Any, n["Kind"]),
                n["Name"],
                n["Detail"],
                n["Parent"] if n["Parent"] >= 0 else None,
            )
            for n in _go.graph_nodes(self._id) or ()
        ]

    @property
    def edges(self) -> list[tuple[int, int]]:
        """Pairs of indices into `nodes`. The first of a pair runs before the second."""
        return [(first, second) for first, second in _go.graph_edges(self._id) or ()]

    @property
    def programmatic_edges(self) -> list[tuple[int, int]]:
        """The `edges` whose second kernel is launched early, and then waits for the first."""
        return [(first, second) for first, second in _go.graph_programmatic_edges(self._id) or ()]

    def to_dot(self) -> str:
        """Returns the graph in Graphviz's DOT language."""
        return _go.graph_dot(self._id)

    def _foreign_operations(self) -> int:
        return _go.foreign_operations(self._id)

    def _spared(self) -> int:
        return _go.graph_spared(self._id)

    def _launch_timed(self, stream: Stream) -> None:
        if self._laps is None:
            return self._launch(stream)
        start, end = (Event(enable_timing=True, device=self._device) for _ in range(2))
        stream.record_event(start)
        began = time.perf_counter()
        self._launch(stream)
        on_host = time.perf_counter() - began
        stream.record_event(end)
        return self._laps.append(Lap(start, end, on_host))

    def _stand_in_for(self, stream: Stream, by_handle_too: bool) -> None:
        """Makes the open capture take the place of `stream` for this thread."""
        _go.stand_in_for(self._id, stream._id)
        if by_handle_too:
            _go.record_stood_for(self._id)

    def _digest(self) -> list[object]:
        """Returns what is the same for two captures of the same work."""
        return [_go.graph_digest(self._id), self._keepalive and self._keepalive.digest]

    def _repr_svg_(self) -> str | None:
        """The picture that Jupyter shows. Without one it shows the repr."""
        from xpuruntime import _picture

        try:
            return _picture.svg(self.to_dot())
        except XpuRuntimeError:
            return None

    @_native.safe_repr
    def __repr__(self) -> str:
        nodes = f", {len(self.nodes)} nodes" if self.is_ready else ""
        return f"{self.state.name.lower()}{nodes} on {self._device}"
