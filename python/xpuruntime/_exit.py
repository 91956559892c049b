"""Makes a normal exit wait for callbacks, pools' tasks, and work that other processes await.

A daemon thread resolves the first two. While any is unfinished, a *keeper*, which is no daemon,
keeps the process alive. Python joins it before any `atexit` handler, and so does a child of
multiprocessing.
"""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import functools
import sys
import threading
import time

from xpuruntime import _go
from xpuruntime.errors import CudaError, ForkError

_LINGER = 0.05  # a keeper outlasts the work by up to this, so that steady work needs only one
_POLL = 0.005

unfinished: set[object] = set()
stopped = False  # no further callback will start
callback_thread: threading.Thread | None = None

_exiting = False  # all the program's own threads have ended, daemons aside
_keepers: set[threading.Thread] = set()  # those that will look at `unfinished` again


class _Keeper(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="xpuruntime exit", daemon=False)
        self.watching = threading.Event()

    def run(self) -> None:
        _keepers.add(self)
        self.watching.set()
        while True:
            if not _program_runs():
                _drain()
            elif threading.main_thread().is_alive():
                threading.main_thread().join(_LINGER)
            else:
                time.sleep(_POLL)
            if stopped or not unfinished:
                _keepers.discard(self)
                if stopped or not unfinished:  # whoever adds some from now on starts a keeper
                    return
                _keepers.add(self)


def _program_runs(besides: threading.Thread | None = None) -> bool:
    return any(
        thread.is_alive() and not thread.daemon and not isinstance(thread, _Keeper)
        for thread in threading.enumerate()
        if thread is not besides
    )


def in_atexit() -> bool:
    """Says whether the caller runs after Python has joined its threads."""
    main = threading.main_thread()
    return threading.current_thread() is main and not main.is_alive()


def _will_join() -> bool:
    """Says whether Python is sure to join a thread that the caller starts now."""
    main, caller = threading.main_thread(), threading.current_thread()
    return main.is_alive() or not (caller is main or caller.daemon)


def wait_for(work: object) -> None:
    """Has exit wait until `work` is taken from `unfinished`."""
    caller = threading.current_thread() if _exiting else None
    if caller is not None and caller.daemon and caller is not callback_thread:
        return  # the program's daemons could add work for ever
    unfinished.add(work)
    if not _keepers and _will_join():
        keeper = _Keeper()
        with contextlib.suppress(
            RuntimeError
        ):  # CPython 3.12 starts none at exit; `finish` then waits
            contextvars.Context().run(keeper.start)
            keeper.watching.wait()


def _interrupted() -> bool:
    """Says whether Ctrl-C ended the script."""
    interactive = hasattr(sys, "ps1")
    return isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not interactive


def _drain() -> None:
    global _exiting, stopped
    _exiting = True
    if _interrupted():
        stopped = True
    while unfinished and not stopped:
        _go.open_gates()
        time.sleep(_POLL)


def finish() -> None:
    """Waits for what `atexit` handlers have queued, and lets no further callback start."""
    global stopped
    try:
        if not _keepers:  # or else Ctrl-C has ended Python's wait for one
            _drain()
    finally:
        stopped = True


@functools.cache
def wait_for_shared_work() -> None:
    """Has exit wait for the writes and records that other processes would lose."""
    atexit.register(_finish_shared_work)
    # A child of multiprocessing may run no `atexit` handler. `concurrent.futures` uses this too.
    with contextlib.suppress(RuntimeError):  # it is past that point
        threading._register_atexit(_finish_shared_work)  # type: ignore[attr-defined]


def _finish_shared_work() -> None:
    main = threading.main_thread()
    if _program_runs(besides=main) or _interrupted():
        return
    with contextlib.suppress(ForkError, CudaError):  # the work is the parent's, or is lost
        _go.open_gates()
        _go.finish_shared_work(op="exit", timeout=None)
