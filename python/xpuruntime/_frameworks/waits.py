"""Has graphed captures and the frameworks' waits for the whole device take turns.

CUDA fails such a wait during any thread's capture, and the capture too.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Generator
from typing import Any

from xpuruntime import _interrupts
from xpuruntime.errors import CaptureError

# After this a capture and a wait stop giving way to each other, in case one needs the other.
_PATIENCE = 5.0

_turns = threading.Condition()
_capturing: set[int] = set()
_waiting: list[int] = []


def in_turn(wait: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Wraps a wait, which users know by `name`."""

    @functools.wraps(wait)
    def wrapper(*args: object) -> Any:
        me = threading.get_ident()
        if me in _capturing:
            raise CaptureError(
                f"capture: {name} waits for the GPU, but nothing has run yet; "
                "wait outside the function"
            )
        try:
            with _turns:
                _turns.wait_for(lambda: not _capturing, _PATIENCE)
                _waiting.append(me)
            return wait(*args)
        finally:
            with _turns:
                if me in _waiting:
                    _waiting.remove(me)
                _turns.notify_all()

    return wrapper


@_interrupts.contextmanager
def blocked() -> Generator[None]:
    """Has other threads put off their waits until the block's end."""
    me = threading.get_ident()
    try:
        with _turns:
            _capturing.add(me)
            _turns.wait_for(lambda: not _waiting, _PATIENCE)
        yield
    finally:
        with _turns:
            _capturing.discard(me)
            _turns.notify_all()
