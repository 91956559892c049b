"""The ways to change how work is ordered: no added waits, or an error in place of each."""

from __future__ import annotations

import sys
from collections.abc import Generator
from contextvars import ContextVar
from types import FrameType
from typing import Literal, NamedTuple

from xpuruntime import _arguments, _core, _go, _interrupts, _native, _sites

_Ordering = Literal["unordered", "unchecked", "checked"]

# So that the last thread to switch is the last to tell the C module.
_switching = _interrupts.RLock()

_ENTERING = {"__enter__", "__aenter__", "enter_context", "enter_async_context"}
_GENERATOR_FLAGS = 0x20 | 0x200  # CO_GENERATOR and CO_ASYNC_GENERATOR; `inspect` is slow to import


class _Block(NamedTuple):
    """One `with` block, as the C module reads it. A context that inherits it may outlive it."""

    ordering: _Ordering
    life: list[object]  # a mark and the enclosing generator's frame, or nothing once it has ended
    outer: _Block | None


unordered_variable = ContextVar[_Block | None]("xpuruntime.unordered")


def unordered() -> _interrupts.Block[None]:
    """Returns a `with` block whose work gets no wait for shared bytes, and causes none.

    That is plain CUDA, for atomics and for kernels that share a buffer on purpose. It covers what
    this thread or task queues, and blocks nest. A host view that is used inside waits for nothing.

    An asyncio task that is started inside is unordered only until the block ends, and a `when_done`
    callback never is. A generator that yields inside the block leaves its caller ordered.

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

    Two accesses are ordered, directly or through others, by:

    - one stream, `wait_event`, `wait_stream`, and the default stream's rule for blocking streams;
    - a host wait that covered the earlier one: `synchronize`, `elapsed_time`, a true `query`,
      `await`, a callback, a pool's future, a graph seen `READY` again, `numpy`, `item`,
      `host_view` or a copy to an array. `numpy` and `item` do not wait for readers;
    - the making of a buffer, as by `zeros` or `to_device`, and the reuse of freed memory;
    - being replays of one graph, or of one `GraphPool`;
    - the waits of channels, task graphs, pipelines and DLPack.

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
    outer, life = unordered_variable.get(None), list[object]()
    while outer is not None and not outer.life:
        outer = outer.outer
    block = _Block(wanted, life, outer)
    try:
        if outer is not None or wanted != "checked":
            life += _core.unordered_mark(), _enclosing_generator()
            unordered_variable.set(block)
        yield
        _leave(block)
    except BaseException:  # not `finally`, which an interrupt could cut short
        _leave(block)
        raise


def _leave(block: _Block) -> None:
    block.life.clear()
    if unordered_variable.get(None) is block:
        unordered_variable.set(block.outer)


def _enclosing_generator() -> FrameType | None:
    """Returns the frame whose `with` is being entered, if it can yield inside that block.

    A generator that an `__enter__` drives is a context manager, and passes the block on.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        caller, yields = frame.f_back, frame.f_code.co_flags & _GENERATOR_FLAGS
        if not _is_entering(frame) and not (yields and _is_entering(caller)):
            return frame if yields else None
        frame = caller
    return None


def _is_entering(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_code.co_name in _ENTERING


def _follow_go() -> None:
    with _switching:
        _sites.want(_go.checking_races())
