"""The ways to change how work is ordered: no added waits, or an error in place of each."""

from __future__ import annotations

from collections.abc import Generator
from contextvars import ContextVar
from typing import Literal

from xpuruntime import _arguments, _core, _go, _interrupts, _native, _sites

_Ordering = Literal["unordered", "unchecked", "checked"]

# So that the last thread to switch is the last to tell the C module.
_switching = _interrupts.RLock()

# None, or the reason and a mark. The C module reads it.
unordered_variable = ContextVar[tuple[str, object] | None]("xpuruntime.unordered")


def unordered() -> _interrupts.Block[None]:
    """Returns a `with` block whose work gets no wait for shared bytes, and causes none.

    That is plain CUDA, for atomics and for kernels that share a buffer on purpose. It covers what
    this thread or task queues, and blocks nest. A host view that is used inside waits for nothing.

    The work still runs in its stream's order and keeps its memory alive, and `Buffer.numpy` and
    `Buffer.host_view` still wait for it.
    """
    return _ordering("unordered")


def check_races(enabled: bool = True) -> _interrupts.Block[None]:
    """A `with` block or decorator in which a call that would get an added wait raises instead.

    The `RaceError` names both accesses and their lines, and the refused call changes nothing. The
    check judges calls and never progress, so it also finds a conflict with work that has finished.
    It covers every thread and device, and knows only what was queued while it was on.
    `XPURUNTIME_CHECK_RACES=1` switches it on for a whole process.

    In a capture, a node is judged against the other branches, unless `parallel=True` made them. A
    graph that was captured with the check off is judged at its first replay with it on.

    An allocation remembers about 8,000 distinct accesses that the host has not waited for. The
    older half then counts as finished, which bounds memory and can only hide a race.

    Args:
        enabled: Blocks nest, and the newest decides. `False` suspends the check, and is
            `unordered()` for the calling thread or task.
    """
    if callable(enabled):
        raise TypeError("check_races: enabled must be a bool; to decorate, write @check_races()")
    _arguments.require("check_races", "enabled", enabled, bool)
    return _checking(enabled, "checked" if enabled else "unchecked")


def suspend_check() -> _interrupts.Block[None]:
    """Like `check_races(False)`, but work gets its waits as it does with no check."""
    return _checking(False, "checked")


@_interrupts.contextmanager
def _checking(enabled: bool, ordering: _Ordering) -> Generator[None]:
    scope = _core.Handle()
    try:
        _go.check_races(scope._adopt, enabled)
        _follow_go()
        with _ordering(ordering):
            yield
        scope._close()
        _follow_go()
    except BaseException:  # not `finally`, which an interrupt could cut short
        _native.close(scope)
        _follow_go()
        raise


@_interrupts.contextmanager
def _ordering(wanted: _Ordering) -> Generator[None]:
    """A check undoes what `check_races(False)` implies, and leaves `unordered()` in force."""
    outer = unordered_variable.get(None)
    try:
        if outer is None or outer[0] != "unordered":
            inner = None if wanted == "checked" else (wanted, _core.unordered_mark())
            unordered_variable.set(inner)
        yield
        unordered_variable.set(outer)
    except BaseException:  # not `finally`, which an interrupt could cut short
        unordered_variable.set(outer)
        raise


def _follow_go() -> None:
    with _switching:
        _sites.want(_go.checking_races())
