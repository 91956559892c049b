"""Pools of streams, for independent work of unknown length."""

from __future__ import annotations

import collections
import contextvars
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from xpuruntime import _arguments, _core, _exit, _go, _interrupts, _native
from xpuruntime.errors import ClosedError, XpuRuntimeError
from xpuruntime.event import Event
from xpuruntime.stream import Stream

if TYPE_CHECKING:
    from concurrent.futures import Future

    from xpuruntime import _futures
    from xpuruntime.device import Device, DeviceLike

_T = TypeVar("_T")


class StreamPoolStats(NamedTuple):
    """A pool at one moment."""

    size: int
    peak_size: int
    busy: int  # streams with unfinished work
    outstanding: list[int]  # for each stream, the operations not known to have finished
    requests: int  # streams handed out so far, by `get` or to a task
    grown: int
    shrunk: int
    waiting: int  # submitted tasks that have no stream yet


@dataclasses.dataclass(eq=False, slots=True)
class _Submission:
    future: _futures.Future[Any]  # deleted once it is resolved, as `_futures.attempt` asks
    start: Event
    context: contextvars.Context
    fn: Callable[..., Any]
    args: tuple[Any, ...]

    def call(self, stream: Stream) -> Any:
        stream.wait_event(self.start)
        return self.context.run(stream.enqueue, self.fn, *self.args)

    def resolve(self, outcome: _futures.Outcome, fault: BaseException | None) -> None:
        self.future.resolve(outcome, fault)
        del self.future


class StreamPool(_core.Handle):
    """Non-blocking streams of one priority, chosen by the work that each has yet to finish.

    While all are busy it grows toward `max_size`. A stream beyond `size` goes again after
    `idle_time` seconds without work. Leaving `with pool:` waits for the work, closes the pool,
    and raises the first exception of a task that has not been retrieved.
    """

    __slots__ = (
        "_backlog",
        "_callbacks",
        "_calling",
        "_closed",
        "_failures",
        "_feeder",
        "_feeding",
        "_in_task",
        "_lock",
        "_most",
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
        self._most = most
        self._failures = _futures.Failures()
        self._in_task: dict[_Submission, int] = {}  # the thread of each task that is being called
        self._lock = _interrupts.RLock()  # guards the fields below
        self._streams: dict[int, Stream] = {}
        self._backlog: collections.deque[_Submission] = collections.deque()
        self._unresolved: set[_futures.Future[Any]] = set()
        self._callbacks: dict[int, set[Any]] = {}  # each stream's, until it has gone and they too
        self._feeding = False
        self._feeder: threading.Thread | None = None
        self._calling: set[_Submission] = set()  # tasks under way on their submitters' threads
        self._closed = False

    @property
    def device(self) -> Device:
        """The device of its streams."""
        return self._device

    @property
    def size(self) -> int:
        """How many streams it has now."""
        return self.stats().size

    def get(self) -> Stream:
        """Returns the least loaded stream, ordered after what is queued on the current one."""
        after = self._callers_stream("StreamPool.get")
        with self._lock:
            return self._stream(_go.get_pool_stream(self._id, after._id))

    def submit(self, fn: Callable[..., _T], /, *args: Any) -> Future[_T]:
        """Calls `fn` with an idle stream current. The future resolves when its work is done.

        If no stream is idle, the pool's own thread makes the call as soon as one is, so that no
        task is queued behind a long one. Until then the future can be cancelled. Either way the
        work starts after what is now queued on the current stream.
        """
        from xpuruntime import _completion, _futures

        op = "StreamPool.submit"
        _arguments.require_function(op, "fn", fn)
        after = self._callers_stream(op)
        _completion.start_callbacks(op)
        start = Event.__new__(Event)
        start._adopt(_go.mark_for_pool(self._id, after._id), self._device)
        future = _futures.Future(fn, self._failures)
        task = _Submission(future, start, contextvars.copy_context(), fn, args)
        acquired: list[int] = []
        try:
            _exit.wait_for(future)
            self._start(task, acquired)
            return future
        except BaseException:
            self._withdraw(task, acquired)
            future.abandon()
            raise
        finally:
            del future

    def _start(self, task: _Submission, acquired: list[int]) -> None:
        """Calls or defers a task. `acquired` holds the id of a stream that is yet to go back."""
        op = "StreamPool.submit"
        with self._lock:
            self._callers_stream(op)  # it may have been closed meanwhile
            if not self._backlog:
                _go.try_acquire_pool_stream(acquired.append, self._id)
            idle = _core.finish(acquired[0], op, None) if acquired else 0
            task.future.list_in(self._unresolved)
            if not idle:
                self._defer(task)
                return
            stream = self._stream(idle)
            self._calling.add(task)
        failure = self._run(task, stream)
        acquired.clear()
        self._end_call(task)
        if isinstance(failure, KeyboardInterrupt):
            raise failure

    def _withdraw(self, task: _Submission, acquired: list[int]) -> None:
        """Undoes as much of `_start` as an interrupt let happen."""
        with self._lock:
            self._backlog = collections.deque(each for each in self._backlog if each is not task)
            self._in_task.pop(task, None)
            if acquired and acquired[0] > 0:
                stream = self._stream(acquired[0])
                _go.put_pool_stream(self._id, stream._id)
            self._end_call(task)

    def _end_call(self, task: _Submission) -> None:
        with self._lock:
            self._calling.discard(task)
            if self._closed:
                self.close()

    def stats(self) -> StreamPoolStats:
        """Measures the pool."""
        reply = _go.stream_pool_stats(self._id)
        with self._lock:
            self._drop_retired()
            waiting = {"Waiting": len(self._backlog)}
        return StreamPoolStats(*_native.fields({**reply, **waiting}, StreamPoolStats._fields))

    def synchronize(self, timeout: float | None = None) -> None:
        """Waits for every task submitted so far, and for all work and callbacks on its streams."""
        from xpuruntime import _completion, _futures

        op = "StreamPool.synchronize"
        _core.check_fork()
        _core.check_timeout(op, timeout)
        if threading.get_ident() in self._in_task.values():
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
            if not self._feeding and not self._calling:
                _go.close_stream_pool(self._id)
                self._streams.clear()

    def __enter__(self) -> StreamPool:
        self._callers_stream("with pool")
        self._failures.collecting = True
        return self

    def _shut_down(self) -> None:
        self._failures.close()
        self._cancel_backlog()
        self.close()

    @_interrupts.on_failure(_shut_down)
    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        while kind is None:
            self.synchronize()
            if _exit.stopped or all(each.done() for each in self._unresolved.copy()):
                break  # or else tasks have submitted more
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

    def _run(self, task: _Submission, stream: Stream) -> BaseException | None:
        """Queues a task's work on an acquired stream, gives that back, and returns any error."""
        from xpuruntime import _completion, _futures

        try:
            if not task.future.set_running_or_notify_cancel():
                return None
            self._in_task[task] = threading.get_ident()
            outcome = _futures.attempt(task.call, stream)
            del self._in_task[task]
            try:
                inbox = _completion.start_callbacks("StreamPool.submit")
                inbox.watch(stream, functools.partial(task.resolve, outcome))
            except XpuRuntimeError as error:
                task.resolve(outcome, error)
        finally:
            _go.put_pool_stream(self._id, stream._id)
        return outcome.error

    def _blocks_backlog(self) -> bool:
        """Whether no waiting task can start while this thread waits."""
        held = list(self._in_task.values()).count(threading.get_ident())
        return held > 0 and (held == self._most or threading.current_thread() is self._feeder)

    def _defer(self, task: _Submission) -> None:
        task.future.would_block = weakref.WeakMethod(self._blocks_backlog)
        self._backlog.append(task)
        if not self._feeding:
            _exit.start_worker(self._feed, "xpuruntime pool")
            self._feeding = True

    def _feed(self) -> None:
        """Gives each waiting task the next stream that falls idle, and ends with the last."""
        from xpuruntime import _futures

        self._feeder = threading.current_thread()
        while self._has_backlog():
            try:
                idle = _go.acquire_pool_stream(self._id, op="StreamPool", timeout=0.04)
            except TimeoutError:
                continue  # the backlog may have been cancelled
            except XpuRuntimeError as error:
                for task in self._take_backlog():
                    if task.future.set_running_or_notify_cancel():
                        task.future.resolve(_futures.Outcome(), error)
            else:
                self._run_next(idle)

    def _run_next(self, stream_id: int) -> None:
        with self._lock:
            stream = self._stream(stream_id)
            task = self._backlog.popleft() if self._backlog and not _exit.stopped else None
        if task is None:
            _go.put_pool_stream(self._id, stream_id)
        else:
            self._run(task, stream)

    def _has_backlog(self) -> bool:
        with self._lock:
            if self._backlog and not _exit.stopped:
                return True
            self._feeding, self._feeder = False, None
            if self._closed:
                self.close()
            return False

    def _take_backlog(self) -> list[_Submission]:
        with self._lock:
            tasks = list(self._backlog)
            self._backlog.clear()
        return tasks

    def _cancel_backlog(self) -> None:
        _core.check_fork()
        for task in self._take_backlog():
            task.future.cancel()
            task.future.set_running_or_notify_cancel()

    @_native.safe_repr
    def __repr__(self) -> str:
        stats = self.stats()
        return f"of {stats.size} on {self._device}, {stats.busy} busy"
