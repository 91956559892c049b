"""Code that saves and sets the state of the GPU's generator inside a capture.

PyTorch then gives and takes a count of the graph's own draws. A checkpoint can thus repeat draws,
but no replay can start from a seed or a state that was given.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from typing import Any

from xpuruntime import _interrupts
from xpuruntime.errors import CaptureError

_by_thread: dict[int, Seeds] = {}


class Seeds:
    """`prepare` has PyTorch begin its count."""

    def __init__(self, prepare: Callable[[], None]) -> None:
        self._prepare = prepare
        self._saved: list[Any] = []
        self._replaced = self.were_set = False

    @_interrupts.contextmanager
    def watched(self) -> Generator[None]:
        me = threading.get_ident()
        outer = _by_thread.get(me)
        try:
            _by_thread[me] = self
            yield
        finally:
            _by_thread.pop(me, None)
            if outer is not None:
                _by_thread[me] = outer

    def require_own(self) -> None:
        """Is called before each draw, and at the end."""
        if self._replaced:
            raise CaptureError(
                "capture: it sets the seed or the state of PyTorch's generator, which a replay "
                "cannot repeat; do that outside"
            )

    def save(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._prepare()
        self._saved.append(state := original(*args, **kwargs))
        return state

    def set(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self._replaced = not any(each is state for each in args for state in self._saved)
        self.were_set = True
        if not self._replaced:
            original(*args, **kwargs)


def pass_on(
    method: Callable[..., Any], original: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Hands a call to that method of this thread's `Seeds`, if it has any."""
    if (seeds := _by_thread.get(threading.get_ident())) is None:
        return original(*args, **kwargs)
    return method(seeds, original, *args, **kwargs)
