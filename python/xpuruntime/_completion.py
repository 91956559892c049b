"""Hands finished waits from Go to an event loop, or to the one thread that runs callbacks.

It is imported on first use, because asyncio is slow to load.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import contextvars
import itertools
import os
import select
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from xpuruntime import _arguments, _core, _exit, _futures, _go, _interrupts, races
from xpuruntime._futures import Future, Outcome
from xpuruntime.errors import XpuRuntimeError

if TYPE_CHECKING:
    from xpuruntime.stream import Stream

_T = TypeVar("_T")
_Receiver = Callable[[Exception | None], None]

# After Ctrl-C, exit waits this many seconds for a function of the user's that is under way.
_PATIENCE = 1.0


class _Inbox(_core.Handle):
    """Pending waits, and a descriptor that is readable while any has finished."""

    __slots__ = ("_numbers", "_receivers", "descriptor")

    def __init__(self) -> None:
        self._adopt(_go.new_inbox())
        self.descriptor = _go.inbox_descriptor(self._id)
        self._numbers = itertools.count(1)
        self._receivers: dict[int, _Receiver] = {}

    def watch(self, target: _core.Handle, receiver: _Receiver) -> int:
        number = next(self._numbers)
        self._receivers[number] = receiver
        try:
            _go.watch(self._id, number, target._id)
        except BaseException:
            self._receivers.pop(number, None)
            raise
        return number

    def cancel(self, number: int) -> None:
        if self._receivers.pop(number, None) is not None:
            with contextlib.suppress(XpuRuntimeError):
                _go.end_watch(self._id, number)

    def deliver_one(self) -> bool:
        """Calls the receiver of the oldest finished wait, and returns whether there was one."""
        number = _go.next_finished(self._id)
        receiver = self._receivers.pop(number, None)
        if receiver is not None:
            failure = None
            try:
                _go.end_watch(self._id, number)
            except Exception as error:
                failure = error
            receiver(failure)
        return bool(number)


class _LoopInbox(_Inbox):
    """The inbox of one event loop, which keeps it alive as a reader until the loop is closed."""

    __slots__ = ("_loop",)

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._loop = loop  # so that no other loop gets its id
        # The reader must not keep the first awaiter's current stream alive.
        contextvars.Context().run(loop.add_reader, self.descriptor, self._deliver)

    def _deliver(self) -> None:
        while self.deliver_one():
            pass


_loop_inboxes: weakref.WeakValueDictionary[int, _LoopInbox] = weakref.WeakValueDictionary()


async def ready(target: _core.Handle) -> None:
    """Waits for a stream, an event, a channel's turn or a pipeline's step."""
    loop = asyncio.get_running_loop()
    inbox = _loop_inboxes.get(id(loop))
    if inbox is None:
        inbox = _loop_inboxes[id(loop)] = _LoopInbox(loop)
    outcome: asyncio.Future[Exception | None] = loop.create_future()
    number = inbox.watch(
        target, lambda error: None if outcome.done() else outcome.set_result(error)
    )
    try:
        failure = await outcome
    finally:
        inbox.cancel(number)
    if failure is not None:
        raise failure


async def ready_within(target: _core.Handle, op: str, timeout: float | None) -> None:
    """Like `ready`, with the TimeoutError of any other wait."""
    _core.check_timeout(op, timeout)
    try:
        await asyncio.wait_for(ready(target), timeout)
    except asyncio.TimeoutError:
        raise TimeoutError(f"{op}: not finished after {timeout:g} s; wait for longer") from None


class _CallbackThread(threading.Thread):
    """Runs every callback, in the order that the waits finished, until the interpreter exits."""

    def __init__(self) -> None:
        super().__init__(name="xpuruntime callbacks", daemon=True)
        self.inbox = _Inbox()
        self.process = os.getpid()
        self._delivering = threading.Lock()

    def run(self) -> None:
        poller = select.poll()
        poller.register(self.inbox.descriptor, select.POLLIN)
        while not _exit.stopped and os.getpid() == self.process:  # a callback may fork
            if not self._deliver_one():
                poller.poll()

    def _deliver_one(self) -> bool:
        with self._delivering:
            try:
                return not _exit.stopped and self.inbox.deliver_one()
            except BaseException:
                # Such as SystemExit from a future's done callback. Others still wait for theirs.
                traceback.print_exc()
                return True

    def finish(self) -> None:
        if os.getpid() == self.process:
            with contextlib.ExitStack() as afterwards:
                afterwards.callback(_futures.log_unheard)
                # A thread that is killed in mid-call may be holding a lock, such as that of stdout.
                afterwards.callback(self._delivering.acquire, timeout=_PATIENCE)
                _exit.finish()


_callbacks: _CallbackThread | None = None
_starting = _interrupts.RLock()


def start_callbacks(op: str) -> _Inbox:
    """Returns the inbox of the callback thread, and raises where that would never run again."""
    global _callbacks
    _core.check_fork()
    # Python ignores a handler that another registers.
    if (_exit.stopped or _callbacks is None) and _exit.in_atexit():
        raise XpuRuntimeError(
            f"{op}: the interpreter is exiting and callbacks have stopped; "
            "synchronize the stream instead"
        )
    if _callbacks is None:
        with _starting:
            if _callbacks is None:
                thread = _CallbackThread()
                contextvars.Context().run(thread.start)
                atexit.register(thread.finish)
                _exit.callback_thread = _callbacks = thread
    return _callbacks.inbox


def when_done(stream: Stream, fn: Callable[..., _T], args: tuple[Any, ...]) -> Future[_T]:
    """All of `Stream.when_done`."""
    op = "Stream.when_done"
    _arguments.require_function(op, "fn", fn)
    inbox, future, context = start_callbacks(op), Future(fn), contextvars.copy_context()
    if _core.is_unordered():  # the block may or may not have ended when `fn` runs
        context.run(races.unordered_variable.set, None)
    waiting = [future]  # emptied, as `_futures.attempt` asks

    def receive(fault: BaseException | None) -> None:
        if waiting[0].set_running_or_notify_cancel():
            outcome = Outcome()
            if fault is None:
                outcome = context.run(_futures.run_callback, waiting[0].number, fn, args)
            waiting.pop().resolve(outcome, fault)

    try:
        _exit.wait_for(future)
        inbox.watch(stream, receive)
        future.list_in(stream._callbacks, stream.device._callbacks)
    except BaseException:
        future.abandon()
        raise
    return future


def synchronize(
    op: str,
    callbacks: set[Future[Any]],
    wait_for_work: Callable[..., object],
    timeout: float | None,
) -> None:
    """Waits for some work, and then for those of the callbacks that were there before."""
    _core.check_timeout(op, timeout)
    time_left, before = _arguments.countdown(timeout), _futures.awaitable_callbacks(callbacks)
    wait_for_work(timeout=timeout)
    _futures.wait(before, time_left, f"{op}: callbacks are unfinished after {timeout} s")


async def stream_ready(stream: Stream) -> None:
    """All of `await stream`."""
    callbacks = _futures.awaitable_callbacks(stream._callbacks)
    if not stream.query():
        await ready(stream)
    if callbacks:
        await _futures.wait_async(callbacks)
