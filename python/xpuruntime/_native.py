"""The Go library, loaded on first use, and the routes that the functions of `_go` take."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import importlib
import json
import operator
import os
import sys
from collections.abc import Callable, Generator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from xpuruntime import _core, _interrupts, _sites, errors

if TYPE_CHECKING:
    from xpuruntime.device import Device

T = TypeVar("T")

_decode = json.JSONDecoder().raw_decode


@_interrupts.contextmanager
def _signals_blocked() -> Generator[None]:
    """Go's threads inherit the mask of the thread that loads it, and so take no program's signal.

    One of them could not run a handler that lacks SA_ONSTACK, and would die of a signal that the
    program has blocked for `sigwait`.
    """
    import signal

    faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSYS}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults)
        yield
        # Go has put in a handler that drops a SIGPIPE which arrives during one of our calls.
        if callable(own := signal.getsignal(signal.SIGPIPE)):
            with contextlib.suppress(ValueError):  # only the main thread may
                signal.signal(signal.SIGPIPE, own)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@functools.cache
def _library() -> ModuleType:
    """Loads Go. Every step may be repeated, so threads that race here need no lock."""
    _core.watch_forks()
    _core.keep_signal_stack()
    with _signals_blocked():
        library = importlib.import_module("xpuruntime._bind")
    _core.find_entries(str(library.__file__))
    # NVIDIA's wheels all install into one folder, beside any other package.
    folders = [path for path in sys.path if os.path.isdir(os.path.join(path, "nvidia"))]
    library.bind_AddSearchPaths(json.dumps([os.path.abspath(path) for path in folders]))
    atexit.register(_prepare_exit)
    _sites.want(bool(library.bind_CheckingRaces()))
    return library


def _prepare_exit() -> None:
    from xpuruntime import _go

    _core.keep_signal_stack()
    with contextlib.suppress(errors.ForkError):  # the gates are the parent's
        _go.prepare_exit()


def load() -> None:
    """Makes sure that Go is loaded and may be entered."""
    _core.check_fork()
    _library()


@functools.cache
def _entry(function: str) -> Callable[..., int]:
    entry: Callable[..., int] = getattr(_library(), f"bind_{function}")
    return entry


def take_reply(reply: int) -> Any:
    """Returns the value that a reply's id stands for, once."""
    return _decode(_library().bind_TakeReply(reply))[0]


def call(function: str, *args: int | str, op: str = "", timeout: float | None = None) -> int:
    """Calls a function of package bind, and waits for its job if it starts one.

    `op` names the public operation in a TimeoutError.
    """
    _core.check_fork()
    entry = _entry(function)
    if timeout is not None:
        _core.check_timeout(op, timeout)
    _core.note_site()
    while (status := entry(*args)) == _core.STATUS_PENDING:
        _core.check_fork()
    return _core.finish(status, op, timeout)


def acquire(receiver: Callable[[int], object], function: str, *args: int | str) -> None:
    """Gives `receiver` the status of a function that never waits, by `_interrupts.hand_to`."""
    _core.check_fork()
    _interrupts.hand_to(receiver, _entry(function), *args)


def close(handle: _core.Handle) -> None:
    """Closes a handle that an interrupt may have left empty."""
    with contextlib.suppress(errors.ClosedError):
        handle._close()


def fields(reply: Mapping[str, object], names: tuple[str, ...]) -> list[Any]:
    """Returns a Go struct's values for Python's field names."""
    return [reply[name.title().replace("_", "")] for name in names]


def exception_for(reply: int) -> BaseException:
    """Builds the exception that a failure describes."""
    failure = take_reply(reply)
    name = failure["Class"]
    if name == "CudaError":
        return errors.CudaError(failure["Message"], failure["Code"], failure["Name"])
    if name == "KernelError":
        return errors.KernelError(failure["Message"], failure["Name"])
    if name == "RaceError":
        return errors.RaceError(_sites.spell_out(failure["Message"]))
    kind: type[BaseException] = getattr(errors, name, None) or getattr(builtins, name)
    return kind(failure["Message"])


def warn(reply: int) -> None:
    """Gives the warning that a reply holds."""
    _sites.warn(take_reply(reply))


def probe() -> None:
    """The tracer calls it, to learn whether Python reports calls."""


def device_property(doc: str) -> Device:
    """Makes the read-only `device` of a handle's class."""
    return cast("Device", property(operator.attrgetter("_device"), doc=doc))


def safe_repr(describe: Callable[[T], str]) -> Callable[[T], str]:
    """Makes a `__repr__` that works on a closed or uninitialized object, and after a fork."""

    @functools.wraps(describe)
    def __repr__(self: T) -> str:
        try:
            details = describe(self)
        except errors.ClosedError:
            details = "closed"
        except (errors.XpuRuntimeError, AttributeError):
            details = "unusable"
        return f"<{type(self).__name__} {details}>"

    return __repr__
