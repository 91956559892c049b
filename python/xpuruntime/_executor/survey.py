"""Tells from a few runs for which other lengths a function's Python would do the same.

Each number in the runs' logs is fitted with a formula of the lengths. The formulas then say what
each test of a size would answer in another call.

In those runs the sizes of tensors are a subclass of `int` that notes how it is used. Sizes that are
passed as shapes, added or multiplied leave only the shortest lengths to test: 1, and those within
reach of a constant index or slice. A comparison leaves the lengths that would get another answer,
and any other use each value of that size. Every length is tested if shapes are not products of the
lengths, as after a strided convolution, or if the function runs code that hides its sizes:
TorchScript, `torch.compile`, an extension, another graphed function, or PyTorch's fused attention
modules.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable
from typing import NamedTuple

from xpuruntime._executor.options import Lengths
from xpuruntime._frameworks.sizes import SizeLog

_MOST_RUNS = _MOST_ROUTES = 64

Column = tuple[int, ...]  # one number of the log, in each run


class _Formula(NamedTuple):
    factor: int
    powers: tuple[int, ...]  # of each length
    offset: int

    def at(self, lengths: Lengths) -> int:
        return self.factor * math.prod(map(pow, lengths, self.powers)) + self.offset


def _formulas(column: Column, runs: list[Lengths]) -> list[_Formula]:
    """Lists those that fit: a product of lengths, times a constant or plus one."""
    found = []
    for powers in itertools.product(range(3), repeat=len(runs[0])):
        first = _Formula(1, powers, 0).at(runs[0])
        scaled, shifted = (column[0] // first, powers, 0), (1, powers, column[0] - first)
        for formula in itertools.starmap(_Formula, {scaled, shifted}):
            if tuple(map(formula.at, runs)) == column:
                found.append(formula)
    return found


class Route:
    """Runs that took the same steps, and got the same answers to their tests of sizes."""

    def __init__(self) -> None:
        self._logs: dict[Lengths, SizeLog] = {}
        self._fit: _Fit | None = None

    def add(self, lengths: Lengths, log: SizeLog) -> None:
        if len(self._logs) < _MOST_RUNS:
            self._logs[lengths], self._fit = log, None

    def is_taken_by(self, lengths: Lengths) -> bool:
        if self._fit is None:
            self._fit = _Fit(self._logs)
        return self._fit.holds_for(lengths)


class _Fit:
    def __init__(self, logs: dict[Lengths, SizeLog]) -> None:
        def columns(name: str) -> list[Column]:
            return list(zip(*(getattr(log, name) for log in logs.values()), strict=True))

        runs, compared = list(logs), columns("compared")
        self._formulas = functools.cache(functools.partial(_formulas, runs=runs))
        by_axis = list(zip(*runs, strict=True))
        self._fixed = [(at, axis[0]) for at, axis in enumerate(by_axis) if len(set(axis)) == 1]

        # An operation treats a size apart if that is 1, or no more than the end of a slice, say.
        operands = set(columns("operands"))
        bound = max([1, *(abs(column[0]) for column in operands if len(set(column)) == 1)])
        sizes = (column for column in {*by_axis, *columns("shapes")} if len(set(column)) > 1)
        self._least = {column: min(*column, bound + 1) for column in sizes}
        self._regular = all(map(self._formulas, {*operands, *compared, *self._least}))

        tests = logs[runs[0]].tests
        self._tests = set(zip(tests, compared[::2], compared[1::2], strict=True))
        self._escaped = list(set(columns("escaped")))
        self._seen = set(zip(*self._escaped, strict=True)) or {()}

    def holds_for(self, lengths: Lengths) -> bool:
        if not self._regular or any(lengths[axis] != only for axis, only in self._fixed):
            return False

        def values(column: Column) -> set[int]:
            return {formula.at(lengths) for formula in self._formulas(column)}

        escaped = list(map(values, self._escaped))
        return (
            all(len(each) == 1 for each in escaped)
            and tuple(map(min, escaped)) in self._seen
            and all(min(values(column)) >= least for column, least in self._least.items())
            and all(
                test(*pair) == answer
                for (test, answer), left, right in self._tests
                for pair in itertools.product(values(left), values(right))
            )
        )


class Survey:
    """What a function's graphs for all its buckets know together."""

    def __init__(self) -> None:
        self._routes: dict[Hashable, Route] = {}

    def add(self, lengths: Lengths, log: SizeLog) -> Route | None:
        """Takes a run on lengths of which none is 0, and returns its route."""
        counts = len(log.operands), len(log.escaped)
        key = tuple(log.steps), tuple(log.tests), counts
        if key not in self._routes and len(self._routes) >= _MOST_ROUTES:
            return None
        (route := self._routes.setdefault(key, Route())).add(lengths, log)
        return route
