"""What keeps an object whole when Ctrl-C comes in the middle of its bookkeeping.

Python raises an interrupt as a function starts, after a call, or as a loop turns. So whatever must
be undone is acquired inside a `try` by `hand_to`, and the undoing may be repeated.
"""

from __future__ import annotations

import _thread
import functools
import itertools
import sys
from collections.abc import Callable, Generator
from typing import Any, Generic, ParamSpec, TypeVar

from xpuruntime import _core

_P = ParamSpec("_P")
_R = TypeVar("_R")
_T = TypeVar("_T")
_Exit = TypeVar("_Exit", bound=Callable[..., object])


def hand_to(receiver: Callable[[_T], object], acquire: Callable[..., _T], *args: Any) -> None:
    """Does `receiver(acquire(*args))`. If both are written in C, no interrupt can part them."""
    next(map(receiver, itertools.starmap(acquire, [args])))


def on_failure(cleanup: Callable[[Any], object]) -> Callable[[_Exit], _Exit]:
    """Decorates an `__exit__`: `cleanup(self)` follows if it raises, even before its first line."""
    return lambda method: _core.with_cleanup(method, cleanup)


def atomic_enter(cls: type[_T]) -> type[_T]:
    """Decorates a class that inherits `__enter__` from C, so that `__exit__` always follows it.

    CPython 3.14 runs signal handlers between such an `__enter__` and its block. It runs none
    after one that is written in Python, nor after a subscript.
    """
    if sys.version_info[:2] == (3, 14):
        manager: Any = cls
        entered = type("Entered", (), {"__getitem__": staticmethod(manager.__enter__)})()

        def __enter__(self: object) -> object:
            return entered[self]

        manager.__enter__ = __enter__
    return cls


@atomic_enter
class RLock(_thread.RLock):  # type: ignore[misc]
    """A `threading.RLock` that no interrupt of a `with` leaves held."""

    __slots__ = ()


class Block(Generic[_T]):
    """A context manager made of a generator, which also decorates functions."""

    def __init__(self, start: Callable[[], Generator[_T]]) -> None:
        self._start, self._steps = start, start()

    def _abort(self) -> None:
        self._steps.close()

    def __enter__(self) -> _T:
        try:
            return next(self._steps)
        except StopIteration:
            raise RuntimeError("with: this context manager was used before; make another") from None
        except BaseException:
            self._abort()
            raise

    @on_failure(_abort)
    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            next(self._steps, None)
        else:
            self._abort()

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def inside(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            with Block(self._start):
                return function(*args, **kwargs)

        return inside


def contextmanager(function: Callable[_P, Generator[_T]]) -> Callable[_P, Block[_T]]:
    """Like contextlib's, where an interrupt puts off the clean-up until its traceback is dropped.

    Any exception from the block reaches the generator as `GeneratorExit`.
    """

    @functools.wraps(function)
    def block(*args: _P.args, **kwargs: _P.kwargs) -> Block[_T]:
        return Block(functools.partial(function, *args, **kwargs))

    return block
