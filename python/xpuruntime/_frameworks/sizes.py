"""Notes what a run does with the sizes of its arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any

Comparison = Callable[[int, int], bool]


class SizeLog:
    """Two runs with the same `steps` did the same things, to the numbers in the other lists."""

    def __init__(self) -> None:
        self.is_open = True
        self.steps: list[Hashable] = []
        self.shapes: list[int] = []  # of each operation's results
        self.operands: list[int] = []  # that operations may hold a size against, as a slice does
        self.tests: list[tuple[Comparison, bool]] = []  # that Python made of sizes, and the answers
        self.compared: list[int] = []  # two for each of those
        self.escaped: list[int] = []  # sizes that were put to any other use

    def size(self, value: int) -> int:
        if not self.is_open:
            return value
        made = Size(value)
        made.log = self
        return made

    def escape(self, *values: int) -> None:
        if self.is_open:
            self.escaped += map(plain, values)

    def close(self) -> None:
        """A size may outlast the run, and is then only a number."""
        self.is_open = False


class Size(int):
    """An integer that tells its log how it is used. Sums and products of it are sizes too."""

    log: SizeLog

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __neg__(self) -> int:
        return self.log.size(-plain(self))

    def __bool__(self) -> bool:
        return self != 0


plain: Callable[[int], int] = int.__pos__


def _following(name: str) -> Callable[[Size, Any], Any]:
    compute = getattr(int, name)

    def method(self: Size, other: Any) -> Any:
        if isinstance(other, int):
            return self.log.size(compute(self, other))
        self.log.escape(self)
        return NotImplemented

    return method


def _comparing(test: Comparison) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        log = self.log
        if not isinstance(other, int):
            if other is not None:
                log.escape(self)
            return NotImplemented
        answer = test(*(numbers := (plain(self), plain(other))))
        if log.is_open:
            log.tests.append((test, answer))
            log.compared += numbers
        return answer

    return method


def _escaping(name: str) -> Callable[..., Any]:
    compute = getattr(int, name)

    def method(self: Size, *others: Any, **options: Any) -> Any:
        self.log.escape(self, *(other for other in others if isinstance(other, Size)))
        return compute(plain(self), *others, **options)

    return method


def _add_methods() -> None:
    for word in ("add", "sub", "mul"):
        for name in (f"__{word}__", f"__r{word}__"):
            setattr(Size, name, _following(name))
    for word in ("eq", "ne", "lt", "le", "gt", "ge"):
        setattr(Size, f"__{word}__", _comparing(getattr(operator, word)))
    binary = ("floordiv", "truediv", "mod", "divmod", "pow", "and", "or", "xor", "lshift", "rshift")
    unary = ("hash", "int", "float", "abs", "pos", "invert", "round", "floor", "ceil", "trunc")
    words = (*binary, *(f"r{word}" for word in binary), *unary, "index", "repr", "format")
    for name in (*(f"__{word}__" for word in words), "bit_length", "bit_count", "to_bytes"):
        setattr(Size, name, _escaping(name))


_add_methods()
