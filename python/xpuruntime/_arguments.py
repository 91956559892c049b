"""Reads the arguments of the calls that are written in Python."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import TypeVar

T = TypeVar("T")

_WRAPPERS = MethodType, functools.partial
# CO_GENERATOR, CO_COROUTINE and CO_ASYNC_GENERATOR. `inspect` is slow to load, and to ask.
_DEFERRED = 0x20 | 0x80 | 0x200


def require(op: str, name: str, value: object, kind: type[T]) -> T:
    """Returns an argument, which must be an instance of `kind`."""
    if isinstance(value, kind):
        return value
    raise TypeError(f"{op}: {name} must be of type {kind.__name__}, not {type(value).__name__}")


def require_function(op: str, name: str, value: object) -> None:
    """Raises unless calling `value` does its work."""
    if not callable(value):
        raise TypeError(f"{op}: {name} must be callable, not {type(value).__name__}")
    while isinstance(value, _WRAPPERS):
        value = value.__func__ if isinstance(value, MethodType) else value.func
    body = value if isinstance(value, FunctionType) else type(value).__call__
    if isinstance(body, FunctionType) and body.__code__.co_flags & _DEFERRED:
        raise TypeError(
            f"{op}: {name} is an async function or a generator, so a call runs none of its body; "
            "give a plain function"
        )


def clamp(op: str, name: str, value: object) -> int:
    """Returns an integer argument within 64 bits, beyond which no size is real."""
    index = getattr(type(value), "__index__", None)
    if index is None:
        raise TypeError(f"{op}: {name} must be an integer, not {type(value).__name__}")
    return int(max(-sys.maxsize, min(index(value), sys.maxsize)))


def countdown(timeout: float | None) -> Callable[[], float | None]:
    """Returns a function that gives what is left of `timeout`, for several waits to share."""
    began = time.monotonic()
    return lambda: None if timeout is None else min(max(began + timeout - time.monotonic(), 0), 1e9)
