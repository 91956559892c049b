"""The kernel checker's switch."""

from __future__ import annotations

from collections.abc import Generator

from xpuruntime import _arguments, _core, _go, _interrupts, _native


def check_kernels(enabled: bool = True) -> _interrupts.Block[None]:
    """A `with` block or decorator in which a faulty kernel raises `KernelError`.

    On the CPU device every load and store is followed. On a GPU, new buffers get guard bytes, which
    show a write just outside them. On both, `empty` gives poison, and `launch` and `replay` wait
    for their work and raise what was found. The device stays usable.

    The switch covers every thread and device. `XPURUNTIME_CHECK_KERNELS=1` sets it for a whole
    process.

    Args:
        enabled: Blocks nest, and the newest decides.
    """
    if callable(enabled):
        raise TypeError(
            "check_kernels: enabled must be a bool; to decorate, write @check_kernels()"
        )
    _arguments.require("check_kernels", "enabled", enabled, bool)
    return _checking(enabled)


@_interrupts.contextmanager
def _checking(enabled: bool) -> Generator[None]:
    with switch(enabled):
        yield
    _go.overdue_finding()


@_interrupts.contextmanager
def switch(enabled: bool) -> Generator[None]:
    """Like `check_kernels`, but its end raises no finding."""
    scope = _core.Handle()
    try:
        _go.check_kernels(scope._adopt, enabled)
        yield
        scope._close()
    except BaseException:  # not `finally`, which an interrupt could cut short
        _native.close(scope)
        raise
