"""How often it is worth trying to capture. It counts calls, not time, so every run is alike."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, TypeVar

from xpuruntime._state.causes import Cause

_T = TypeVar("_T")

_ATTEMPT = 8  # what tracing and capturing a call costs
_MOST = 10 * _ATTEMPT
_REMEMBERED = 1024
_MOST_KEYS = 256  # in each of the dicts that `remember` fills
GRAPH_COST = 100  # what a model's further graph costs, with the tests of its padding, in replays


class Budget:
    """Serves calls that differ only in numbers, shapes, addresses and the program's state.

    Replays earn what captures cost. Once that runs out, only calls that come again earn more: a
    graph of any other would never be used.
    """

    def __init__(self) -> None:
        self.replays = 0  # not yet counted as credit
        self.failures = 0  # attempts since the last replay that gave no graph
        self.cause: Cause | None = None  # of the last attempt
        self._credit = float(_MOST)
        self._wasted = 0.0  # attempts at calls that came twice in a row, less what replays repaid
        self._repeated = False
        self._seen: dict[int, None] = {}
        self._last = 0
        self._oversized: dict[int, float] = {}  # replays' worth of work that went into padding
        self._stateful: dict[int, tuple[int, int]] = {}  # calls to skip now, and after another try

    def allows(self, key: Hashable) -> bool:
        """Is asked about each call that no graph fits."""
        if self.replays:
            self._credit += self.replays
            self._wasted = max(self._wasted - self.replays / _ATTEMPT, 0)
            self.replays = self.failures = 0
        mark = hash(key)
        self._repeated = mark == self._last
        if mark in self._seen:
            # The same call twice in a row promises most, unless trying it has led nowhere.
            least = 1 / 16 / min(max(self.failures, 1), 8)
            self._credit += max(0.5**self._wasted if self._repeated else 0, least)
        elif len(self._seen) >= _REMEMBERED:
            self._seen.clear()
            self._stateful.clear()
        self._seen[mark], self._last, self._credit = None, mark, min(self._credit, _MOST)
        skip, then = self._stateful.get(mark, (0, 0))
        if skip:
            self._stateful[mark] = skip - 1, then
        return not skip and self._credit >= _ATTEMPT

    def tolerates(self, key: Hashable, waste: float) -> bool:
        """Is asked whether a larger bucket's graph may serve a call, with some share of its work
        wasted. It may until that has added up to what the call's own graph would cost."""
        wasted = self._oversized.pop(mark := hash(key), 0) + waste
        if wasted >= GRAPH_COST:
            return False
        if len(self._oversized) >= _REMEMBERED:
            self._oversized.clear()
        self._oversized[mark] = wasted
        return True

    def charge(self) -> None:
        """Pays for an attempt at the call that it was last asked about."""
        self._credit = max(self._credit - _ATTEMPT, 0)
        self._wasted += self._repeated

    def failed(self, key: Hashable, likely_again: bool) -> None:
        self.failures += 1
        if not likely_again:
            return
        self._wasted += 1
        self._credit /= 4
        _, skip = self._stateful.get(hash(key), (0, 0))
        self._stateful[hash(key)] = skip, min(4 * skip or 4, 256)

    def succeeded(self, key: Hashable) -> None:
        self._stateful.pop(hash(key), None)


def remember(memory: dict[Any, _T], key: Hashable, value: _T) -> _T:
    """Makes room by forgetting the oldest, but never what stands under None for all keys."""
    if len(memory) >= _MOST_KEYS:
        del memory[next(each for each in memory if each is not None)]
    memory[key] = value
    return value
