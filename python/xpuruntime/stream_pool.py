"""Pools of streams, for independent work of unknown length."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from xpuruntime import _arguments, _core, _exit, _go, _interrupts, _native
from xpuruntime._frameworks.tasks import Caller, Usage
from xpuruntime.errors import ClosedError, XpuRuntimeError
from xpuruntime.event import Event
from xpuruntime.stream import Stream

if TYPE_CHECKING:
    from concurrent.futures import Future

    from xpuruntime import _futures
    from xpuruntime.device import DeviceLike

_T = TypeVar("_T")


class StreamPoolStats(NamedTuple):
    """A `StreamPool` at one moment.

    Attributes:
        size: How many streams it has, not counting spares.
        peak_size: The most that it has had.
        busy: How many of them have unfinished work.
        outstanding: For each stream, the operations that are not known to have finished.
        requests: How many times a stream has been handed out, by `get` or to a task.
        grown: How many streams it has added.
        shrunk: How many streams it has dropped.
        waiting: The calls of `submit` that have no stream yet.
    """

    size: int
    peak_size: int
    busy: int
    outstanding: list[int]
    requests: int
    grown: int
    shrunk: int
    waiting: int


class _Submission:
    """A task, from the call of `submit` until its future is resolved."""

    __slots__ = ("acquired", "arrays", "future", "thread")

    def __init__(self, future: _futures.Future[Any]) -> None:
        self.future = future  # deleted once it is resolved, as `_futures.attempt` asks
        self.thread = threading.get_ident()
        self.acquired: list[int] = []  # the id of its stream, once it has one
        self.arrays: list[object] = []  # the frameworks', which its work may use

    def resolve(self, outcome: _futures.Outcome, fault: BaseException | None) -> None:
        self.future.resolve(outcome, fault)
        del self.future
        self.arrays = []


def _call(stream: Stream, start: Event, caller: Caller, fn: Callable[..., Any], *args: Any) -> Any:
    stream.wait_event(start)
    caller.lead(stream)
    with caller.on(stream):
        return fn(*args)


class StreamPool(_core.Handle):
    """Non-blocking streams of one priority, for independent tasks of unknown length.

    Leaving `with pool:` waits for the work and closes the pool. It then raises the exception of the
    earliest task whose future was not asked for its result or exception, and logs any others. After
    an exception in the block it waits for nothing.

    A pool chooses by the work that is running, so using it in a capture raises `CaptureError`.

    Args:
        size: How many streams it always has.
        max_size: How many it may grow to while all are busy, at most 1,024. By default `size`.
        priority: The priority of its streams, as for `Stream`.
        device: By default the current one.
        idle_time: The seconds without work after which a stream beyond `size` is dropped.
    """

    __slots__ = (
        "_callbacks",
        "_calling",
        "_closed",
        "_failures",
        "_lock",
        "_streams",
        "_unresolved",
    )

    def __init__(
        self,
        size: int = 4,
        *,
        max_size: int | None = None,
        priority: int = 0,
        device: DeviceLike = None,
        idle_time: float = 1.0,
    ) -> None:
        from xpuruntime import _futures

        op = "StreamPool"
        size = _arguments.clamp(op, "size", size)
        most = size if max_size is None else _arguments.clamp(op, "max_size", max_size)
        if most == 0 < size:
            raise ValueError(f"{op}: max_size is 0; give at least the size, or None")
        if not isinstance(idle_time, (int, float)):
            raise TypeError(f"{op}: idle_time must be a number, not {type(idle_time).__name__}")
        if not idle_time > 0:
            raise ValueError(f"{op}: idle_time is {idle_time}; give a positive number of seconds")
        urgency = _arguments.clamp(op, "priority", priority)
        idle = int(min(idle_time, 1e9) * 1e9) or 1
        home = _core.resolve_device(device)
        self._adopt(_go.new_stream_pool(home._id, size, most, urgency, idle), home)
        self._failures = _futures.Failures()
        self._lock = _interrupts.RLock()  # guards the fields below
        self._streams: dict[int, Stream] = {}
        self._unresolved: set[_futures.Future[Any]] = set()
        self._callbacks: dict[int, set[Any]] = {}  # each stream's, until it has gone and they too
        self._calling: set[_Submission] = set()  # the tasks whose `submit` has yet to return
        self._closed = False

    device = _native.device_property("The device of its streams.")

    @property
    def size(self) -> int:
        """How many streams it has now."""
        return self.stats().size

    def get(self) -> Stream:
        """Returns the stream with the fewest unfinished operations, without waiting.

        The stream follows what is now queued on the current one. It stays the pool's, so ask again
        for the next piece of work. For tasks of microseconds this is faster than `submit`, whose
        hand-over takes a round trip through the host.
        """
        after = self._callers_stream("StreamPool.get")
        with self._lock:
            return self._stream(_go.get_pool_stream(self._id, after._id))

    def submit(self, fn: Callable[..., _T], /, *args: Any) -> Future[_T]:
        """Calls `fn(*args)` on this thread, with an idle stream current.

        The task's work starts after what is now queued on the caller's stream. `fn` has been called
        when `submit` returns, so you may then refill, write or free whatever it used.

        On a GPU, the caller's streams follow a task that may use PyTorch's or CuPy's arrays, so
        such tasks take turns. That is one whose arguments, closure or named globals lead to such
        an array, or to over 1,000 objects, or whose launches and copies touch one. Inside
        `unordered()` they overlap, and you must leave their arrays alone until they are done.

        Nothing says how long a kernel will take, so a task is not queued behind another. If no
        stream is idle, `submit` waits for one and answers Ctrl-C. On a GPU that keeps a core busy
        for up to 2 ms after each task starts. In a coroutine, call it through `asyncio.to_thread`.

        Where the wait might never end, the task gets a spare stream, which `size` and `max_size` do
        not count. Once 32 spares are busy, tasks share them. A spare is taken:

        - at once, if every busy stream belongs to a task that is being called, as when one task
          submits another;
        - 20 ms after the last task started, if the streams may be behind a closed gate, an
          unordered kernel or a kernel with a `volatile` parameter;
        - otherwise after 10 s, doubled for each spare that is busy.

        Returns:
            A future that resolves when the task's device work is done, with `fn`'s result, its
            exception or the device's fault. It is running from the start, and cannot be cancelled.

        Raises:
            TypeError: `fn` is an `async` function or a generator, whose body a call would not run.
            ClosedError: The pool is closed.
        """
        from xpuruntime import _completion, _futures

        op = "StreamPool.submit"
        _arguments.require_function(op, "fn", fn)
        after = self._callers_stream(op)
        _completion.start_callbacks(op)
        start = Event.__new__(Event)
        start._adopt(_go.mark_for_pool(self._id, after._id), self._device)
        future = _futures.Future(fn, self._failures)
        future.set_running_or_notify_cancel()
        task = _Submission(future)
        try:
            _exit.wait_for(future)
            stream = self._acquire(task)
            caller = Caller(after)
            usage = Usage(caller, [stream], fn, *args)
            task.arrays = usage.arrays
            run = contextvars.copy_context().run
            outcome = _futures.attempt(run, _call, stream, start, caller, fn, *args)
            with contextlib.suppress(XpuRuntimeError):  # the future reports a fault
                if usage.may_share() and not _core.is_unordered():
                    after.wait_stream(stream)
                    caller.follow(stream)
            self._watch(task, stream, outcome)
            self._release(task)
            if isinstance(outcome.error, KeyboardInterrupt):
                raise outcome.error
            return future
        except BaseException:
            self._release(task)
            future.abandon()
            raise
        finally:
            del future

    def _acquire(self, task: _Submission) -> Stream:
        op = "StreamPool.submit"
        with self._lock:
            self._callers_stream(op)  # it may have been closed meanwhile
            self._calling.add(task)
            task.future.list_in(self._unresolved)
        # Not through `_go`, where an interrupt could lose the stream.
        _interrupts.hand_to(
            task.acquired.append, _core.wait, "AcquirePoolStream", op, None, self._id
        )
        with self._lock:
            return self._stream(task.acquired[0])

    def _watch(self, task: _Submission, stream: Stream, outcome: _futures.Outcome) -> None:
        """Has a task's future resolved when the work on its stream is done."""
        from xpuruntime import _completion

        task.future.list_in(self._device._callbacks)
        try:
            inbox = _completion.start_callbacks("StreamPool.submit")
            inbox.watch(stream, functools.partial(task.resolve, outcome))
        except XpuRuntimeError as error:
            task.resolve(outcome, error)

    def _release(self, task: _Submission) -> None:
        """Undoes as much of `_acquire` as has happened. It may be repeated."""
        with self._lock:
            if task.acquired:
                _go.put_pool_stream(self._id, self._stream(task.acquired[0])._id)
                task.acquired.clear()
            self._calling.discard(task)
            if self._closed:
                self.close()

    def stats(self) -> StreamPoolStats:
        """Returns the pool's size, load and counts at this moment."""
        reply = _go.stream_pool_stats(self._id)
        with self._lock:
            self._drop_retired()
            waiting = {"Waiting": sum(not task.acquired for task in self._calling)}
        return StreamPoolStats(*_native.fields({**reply, **waiting}, StreamPoolStats._fields))

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for every task submitted so far, and for all work and callbacks on its streams.

        Raises:
            TimeoutError: `timeout` seconds have passed. The work goes on.
            XpuRuntimeError: One of the pool's own tasks made the call.
        """
        from xpuruntime import _completion, _futures

        op = "StreamPool.synchronize"
        _core.check_fork()
        _core.check_timeout(op, timeout)
        if any(task.thread == threading.get_ident() for task in self._calling.copy()):
            raise XpuRuntimeError(
                f"{op}: a task would wait for itself for ever; call it outside the pool's tasks"
            )
        time_left = _arguments.countdown(timeout)
        late = f"{op}: tasks are unfinished after {timeout} s"
        _futures.wait(self._unresolved.copy(), time_left, late)
        with self._lock:
            callbacks = set().union(*self._callbacks.values())

        def wait_for_work(timeout: float | None) -> None:
            if not self._closed:
                _go.synchronize_stream_pool(self._id, op=op, timeout=timeout)

        _completion.synchronize(op, callbacks, wait_for_work, time_left())

    def close(self) -> None:
        """Refuses new work, without waiting. Submitted tasks still run; then the streams close."""
        _core.check_fork()
        with self._lock:
            self._closed = True
            if not self._calling:
                _go.close_stream_pool(self._id)
                self._streams.clear()

    def __enter__(self) -> StreamPool:
        self._callers_stream("with pool")
        self._failures.collecting = True
        return self

    def _shut_down(self) -> None:
        self._failures.close()
        self.close()

    @_interrupts.on_failure(_shut_down)
    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        while kind is None:
            self.synchronize()
            if _exit.stopped or all(each.done() for each in self._unresolved.copy()):
                break  # or else other threads have submitted more
        failure = self._failures.take_first() if kind is None else None
        self._shut_down()
        if failure is not None:
            raise failure

    def _callers_stream(self, op: str) -> Stream:
        stream = _core.current_stream(self._device)
        if self._closed:
            raise ClosedError(f"{op}: the stream pool is closed; make a new one")
        return stream

    def _stream(self, stream_id: int) -> Stream:
        known = stream_id in self._streams
        stream = Stream._from_id_among(self._streams, stream_id, self._device)
        self._callbacks[stream_id] = stream._callbacks
        if not known:
            self._drop_retired()
        return stream

    def _drop_retired(self) -> None:
        for stream_id in _go.take_retired_streams(self._id) or ():
            self._streams.pop(stream_id, None)
        for stream_id in self._callbacks.keys() - self._streams.keys():
            if not self._callbacks[stream_id]:
                del self._callbacks[stream_id]

    @_native.safe_repr
    def __repr__(self) -> str:
        stats = self.stats()
        return f"of {stats.size} on {self._device}, {stats.busy} busy"
