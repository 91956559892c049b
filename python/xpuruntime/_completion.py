"""Hands finished waits from Go to an event loop, or to the one thread that runs callbacks.

It is imported on first use, because asyncio is slow to load.
"""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import itertools
import os
import select
import threading
import traceback
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from xpuruntime import _arguments, _core, _native
from xpuruntime.errors import XpuRuntimeError

_T = TypeVar("_T")
_Receiver = Callable[[Exception | None], None]

# Exit waits this many seconds for a function of the user's that is under way.
EXIT_PATIENCE = 1.0


class _Inbox(_core.Handle):
    """Pending waits, and a descriptor that is readable while any has finished."""

    __slots__ = ("_numbers", "_receivers", "descriptor")

    def __init__(self) -> None:
        self._adopt(_native.call("NewInbox"))
        self.descriptor: int = _native.call("InboxDescriptor", self._id)
        self._numbers = itertools.count(1)
        self._receivers: dict[int, _Receiver] = {}

    def watch(self, target: _core.Handle, receiver: _Receiver) -> int:
        number = next(self._numbers)
        self._receivers[number] = receiver
        try:
            _native.call("Watch", self._id, number, target._id)
        except BaseException:
            self._receivers.pop(number, None)
            raise
        return number

    def cancel(self, number: int) -> None:
        if self._receivers.pop(number, None) is not None:
            with contextlib.suppress(XpuRuntimeError):
                _native.call("EndWatch", self._id, number)

    def deliver_one(self) -> bool:
        """Calls the receiver of the oldest finished wait, and returns whether there was one."""
        number = _native.call("NextFinished", self._id)
        receiver = self._receivers.pop(number, None)
        if receiver is not None:
            failure = None
            try:
                _native.call("EndWatch", self._id, number)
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


class Future(concurrent.futures.Future[_T]):
    """A future that the callback thread resolves, and so must not wait for."""

    # For a pool's waiting task: says whether the calling thread keeps it from starting.
    would_block: weakref.WeakMethod[Callable[[], bool]] | None = None

    def _refuse_deadlock(self) -> None:
        blocks = self.would_block and self.would_block()
        if blocks and not (self.running() or self.done()) and blocks():
            raise XpuRuntimeError(
                "Future.result: that task cannot start until this task of the same pool returns; "
                "return its future, and wait outside the pool's tasks"
            )
        if _callbacks is not None and threading.current_thread() is _callbacks and not self.done():
            raise XpuRuntimeError(
                "Future.result: callbacks run one at a time, so this one would wait for ever; "
                "use add_done_callback, or wait on the stream itself"
            )

    def result(self, timeout: float | None = None) -> _T:
        self._refuse_deadlock()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._refuse_deadlock()
        return super().exception(timeout)


class _CallbackThread(threading.Thread):
    """Runs every callback, in the order that the waits finished, until the interpreter exits."""

    def __init__(self) -> None:
        super().__init__(name="xpuruntime callbacks", daemon=True)
        self.inbox = _Inbox()
        self._process = os.getpid()
        self._delivering = threading.Lock()
        self.exiting = False

    def run(self) -> None:
        poller = select.poll()
        poller.register(self.inbox.descriptor, select.POLLIN)
        while not self.exiting and os.getpid() == self._process:  # a callback may fork
            if not self._deliver_one():
                poller.poll()

    def _deliver_one(self) -> bool:
        with self._delivering:
            try:
                return not self.exiting and self.inbox.deliver_one()
            except BaseException:
                # Such as SystemExit from a future's done callback. Others still wait for theirs.
                traceback.print_exc()
                return True

    def stop(self) -> None:
        # A thread that is killed in mid-callback may be holding a lock, such as that of stdout.
        self.exiting = True
        if os.getpid() == self._process:
            self._delivering.acquire(timeout=EXIT_PATIENCE)


_callbacks: _CallbackThread | None = None
_starting = threading.Lock()


def _callback_inbox() -> _Inbox:
    global _callbacks
    if _callbacks is None:
        with _starting:
            if _callbacks is None:
                thread = _CallbackThread()
                contextvars.Context().run(thread.start)
                atexit.register(thread.stop)
                _callbacks = thread
    if _callbacks.exiting and threading.current_thread() is threading.main_thread():
        raise XpuRuntimeError(
            "when_done: the interpreter is exiting and callbacks have stopped; "
            "synchronize the stream instead"
        )
    return _callbacks.inbox


def call_when_done(stream: _core.Stream, receiver: _Receiver) -> None:
    """Has the callback thread call `receiver` with the outcome of the stream's work."""
    _core.check_fork()
    _callback_inbox().watch(stream, receiver)


def when_done(stream: _core.Stream, fn: Callable[..., _T], args: tuple[Any, ...]) -> Future[_T]:
    """All of `Stream.when_done`."""
    _arguments.require_function("Stream.when_done", "fn", fn)
    future: Future[_T] = Future()
    context = contextvars.copy_context()

    def receive(failure: BaseException | None) -> None:
        if not future.set_running_or_notify_cancel():
            return
        if failure is None:
            try:
                result = context.run(fn, *args)
            except BaseException as error:
                failure = error
            else:
                future.set_result(result)
                return
        future.set_exception(failure)

    call_when_done(stream, receive)
    return future
