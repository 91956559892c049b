"""What keeps an object whole when Ctrl-C comes in the middle of its bookkeeping.

Python raises an interrupt as a function starts, after a call, or as a loop turns. So whatever must
be undone is acquired inside a `try` by `hand_to`, and the undoing may be repeated.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

from xpuruntime import _core

_T = TypeVar("_T")
_Exit = TypeVar("_Exit", bound=Callable[..., None])


def hand_to(receiver: Callable[[_T], object], acquire: Callable[..., _T], *args: Any) -> None:
    """Does `receiver(acquire(*args))`. If both are written in C, no interrupt can part them."""
    next(map(receiver, itertools.starmap(acquire, [args])))


def on_failure(cleanup: Callable[[Any], object]) -> Callable[[_Exit], _Exit]:
    """Decorates an `__exit__`: `cleanup(self)` follows if it raises, even before its first line."""
    return lambda method: _core.with_cleanup(method, cleanup)
