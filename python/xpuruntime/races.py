"""The race checker."""

from __future__ import annotations

from collections.abc import Generator

from xpuruntime import _arguments, _core, _go, _interrupts, _native, _sites

# So that the last thread to switch is the last to tell the C module.
_switching = _interrupts.RLock()


def check_races(enabled: bool = True) -> _interrupts.Block[None]:
    """Raises `RaceError` where an access is queued that nothing orders against an earlier one.

    It judges order, not timing, so it also finds a race that went well. The refused call changes
    nothing. It covers every thread and device, and knows only what was queued while it was on.

    Blocks nest, and the newest decides. What is queued inside `check_races(False)` races with
    nothing, which suits kernels that share memory through atomics.
    """
    if callable(enabled):
        raise TypeError("check_races: enabled must be a bool; to decorate, write @check_races()")
    return _checking(_arguments.require("check_races", "enabled", enabled, bool))


@_interrupts.contextmanager
def _checking(enabled: bool) -> Generator[None]:
    scope = _core.Handle()
    try:
        _go.check_races(scope._adopt, enabled)
        _follow_go()
        yield
        scope._close()
        _follow_go()
    except BaseException:  # not `finally`, which an interrupt could cut short
        _native.close(scope)
        _follow_go()
        raise


def _follow_go() -> None:
    with _switching:
        _sites.want(_go.checking_races())
