"""The futures of callbacks and of pools' tasks, whose exceptions are never lost."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import itertools
import logging
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from xpuruntime import _exit
from xpuruntime.errors import XpuRuntimeError

_T = TypeVar("_T")

_SLICE = 0.04  # as in every wait, so that signal handlers run

_numbers = itertools.count()
_by_age = operator.attrgetter("number")
_failed: weakref.WeakValueDictionary[int, Future[Any]] = weakref.WeakValueDictionary()
_logged_faults: set[str] = set()

# The number of the callback that is running, and of the one in whose context a caller is.
_running: int | None = None
_caller: contextvars.ContextVar[int] = contextvars.ContextVar("xpuruntime.callback", default=-1)


class Outcome(NamedTuple):
    result: Any = None
    error: BaseException | None = None


def attempt(fn: Callable[..., Any], /, *args: Any) -> Outcome:
    """Calls `fn` and returns what came of it.

    A traceback keeps the frames of all callers. They must let go of the future, or only the garbage
    collector could drop it.
    """
    try:
        return Outcome(fn(*args))
    except BaseException as error:
        return Outcome(error=error)


class Future(concurrent.futures.Future[_T]):
    """A future that the callback thread resolves, and so must not wait for."""

    retrieved = False
    _error: BaseException | None = None
    _is_fault = False

    def __init__(self, fn: Callable[..., _T], failures: Failures | None = None) -> None:
        super().__init__()
        self.number, self.failures = next(_numbers), failures
        self._name = getattr(fn, "__qualname__", type(fn).__qualname__)
        self._lists = [_exit.unfinished]

    def list_in(self, *lists: set[Any]) -> None:
        """Makes it a member of some sets until it is resolved."""
        self._lists += lists
        for each in lists:
            each.add(self)
        if self.done():
            self.unlist()

    def unlist(self) -> None:
        for each in self._lists:
            each.discard(self)

    def resolve(self, outcome: Outcome, fault: BaseException | None = None) -> None:
        """Sets the function's outcome, unless only the device has failed."""
        try:
            self._error = fault if outcome.error is None else outcome.error
            if self._error is None:
                self.set_result(outcome.result)
            else:
                self._is_fault, self._process = outcome.error is None, os.getpid()
                _failed[self.number] = self
                self.set_exception(self._error)
        finally:
            self.unlist()

    def cancel(self) -> bool:
        cancelled = super().cancel()
        if cancelled:
            self.unlist()
        return cancelled

    def abandon(self) -> None:
        """Has nothing wait for it or report it, because its maker has raised."""
        self.retrieved = True
        self.unlist()
        self.cancel()

    def refuse_deadlock(self) -> None:
        if threading.current_thread() is _exit.callback_thread and not self.done():
            raise XpuRuntimeError(
                "Future.result: callbacks run one at a time, so this one would wait for ever; "
                "use add_done_callback, or wait on the stream itself"
            )

    def result(self, timeout: float | None = None) -> _T:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.refuse_deadlock()
        error = super().exception(timeout)
        self.retrieved = True
        return error

    def ends_within(self, seconds: float) -> bool:
        """Waits without retrieving."""
        with contextlib.suppress(
            concurrent.futures.CancelledError, concurrent.futures.TimeoutError
        ):
            super().exception(seconds)
        return self.done()

    @property
    def unheard(self) -> bool:
        """Whether it has an exception that nobody has had. An inherited one is the parent's."""
        return self._error is not None and not self.retrieved and self._process == os.getpid()

    def log(self) -> None:
        if not self.unheard:
            return
        self.retrieved = True
        if self._is_fault:  # every later future on that device has the same one
            if str(self._error) in _logged_faults:
                return
            _logged_faults.add(str(self._error))
        logging.getLogger("xpuruntime").error(
            "The %s %s failed, and its future was never asked for the result",
            "callback" if self.failures is None else "task",
            self._name,
            exc_info=self._error,
        )

    def __del__(self) -> None:
        if self.unheard and not (self.failures is not None and self.failures.keep(self)):
            self.log()


class Failures:
    """The failed tasks of one pool, of which the end of `with` raises the first."""

    def __init__(self) -> None:
        self.collecting = False
        self._dropped: list[Future[Any]] = []

    def keep(self, future: Future[Any]) -> bool:
        """Takes over a future that is being dropped. Of those, only the first can be needed."""
        if not self.collecting:
            return False
        _failed[future.number] = future
        self._dropped.append(future)
        self._dropped.sort(key=_by_age)
        for later in self._dropped[1:]:
            later.log()
        self._dropped[1:] = [each for each in self._dropped[1:] if each.unheard]
        return True

    def take_first(self) -> BaseException | None:
        """Retrieves the first exception that nobody has."""
        own = (each for each in _unheard() if each.failures is self)
        first = next(own, None)
        return None if first is None else first.exception()

    def close(self) -> None:
        self.collecting = False
        while self._dropped:
            self._dropped.pop().log()


def _unheard() -> list[Future[Any]]:
    futures = [reference() for reference in _failed.valuerefs()]
    return sorted((each for each in futures if each is not None and each.unheard), key=_by_age)


def log_unheard() -> None:
    """Logs every exception that has not been retrieved."""
    for future in _unheard():
        future.log()


def run_callback(number: int, fn: Callable[..., Any], args: tuple[Any, ...]) -> Outcome:
    """Calls a callback, and marks the current context as that callback's."""
    global _running
    _caller.set(number)
    _running = number
    try:
        return attempt(fn, *args)
    finally:
        _running = None


def awaitable_callbacks(callbacks: set[Future[Any]]) -> set[Future[Any]]:
    """Returns those that a wait begun now must cover: none, if a callback may be waiting for it."""
    if not callbacks or _caller.get() == _running:
        return set()
    return set() if threading.current_thread() is _exit.callback_thread else callbacks.copy()


def wait(futures: Iterable[Future[Any]], time_left: Callable[[], float | None], late: str) -> None:
    """Waits for futures without retrieving them. `late` is the message of a TimeoutError."""
    for future in sorted(futures, key=_by_age, reverse=True):  # the newest mostly ends last
        future.refuse_deadlock()
        while not future.done() and not _exit.stopped:
            left = time_left()
            if not future.ends_within(_SLICE if left is None else min(left, _SLICE)) and left == 0:
                raise TimeoutError(late)


async def wait_async(futures: Iterable[Future[Any]]) -> None:
    """Like `wait`. Unlike `asyncio.wrap_future`, cancelling it cancels none of them."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def wake(future: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(ended.set)

    for future in sorted(futures, key=_by_age, reverse=True):
        if not future.done() and not _exit.stopped:
            ended.clear()
            future.add_done_callback(wake)
            await ended.wait()
