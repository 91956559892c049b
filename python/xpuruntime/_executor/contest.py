"""Times a graph against one with branches, on the program's own calls, and keeps the faster.

The second graph is captured in place of a run, at the fourth replay. The next twelve calls take
turns between the two, timed by events that nothing waits for. A module in training is charged its
launches' time on the host too, which is longer with branches.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable

from xpuruntime._executor.call import Call
from xpuruntime._executor.recording import Recording
from xpuruntime._state.causes import Cause
from xpuruntime.graph import Lap

_LEAST_SPARED = 0.03  # of a graph's nodes, that must leave its longest chain
_LEAST_GAIN = 1.02
_LAPS = 6  # of each, of which the first also uploads the graph
_LEAST_ALLOWANCE = 24 << 20

# Captures the call again with branches, in the same workspace, or says why it cannot.
Capturer = Callable[[Call, Recording], Recording | Cause]


def share_spared(recording: Recording) -> float:
    """Returns the share of its nodes that branches would take off its longest chain, or 0 if that
    is not worth a try."""
    outlines = recording.outlines
    nodes = sum(each.size for each in outlines) + sum(len(g.nodes) for g in recording.graphs)
    spared = sum(each.size - each.depth for each in outlines)
    spared += sum(graph._spared() for graph in recording.graphs)
    return spared / nodes if spared > nodes * _LEAST_SPARED else 0


class Contest:
    """It begins after `delay` replays. Once there is a `winner`, `outcome` tells of it."""

    def __init__(self, serial: Recording, delay: int, timed: bool) -> None:
        self._serial, self._delay, self._timed = serial, delay, timed
        self._rival: Recording | None = None
        self._turns = 0
        self._host_has_more = len(serial.graphs) > 1
        self.winner: Recording | None = None
        self.outcome = "has no branches yet, which will be tried"

    def begin(self, call: Call, capture: Capturer) -> None:
        serial = self._serial
        # Training is short of memory, and takes as much again for a copy of the gradients.
        share = 8 if serial.training and serial.training.has_gradients else 2
        allowance = max((serial.space.held + serial.state_bytes) // share, _LEAST_ALLOWANCE)
        for outline in serial.outlines:
            outline.allowance = allowance
        rival = capture(call, serial)
        if isinstance(rival, Cause):
            self.winner, self.outcome = serial, f"has no branches, because {rival.what}"
        elif not self._timed:
            self._share_cuts(rival)
            self.winner, self.outcome = rival, "has branches, as asked"
        else:
            self._rival, self.outcome = rival, "is being timed with and without branches"
            # An earlier result that was not copied may lie in the memory of either.
            self._returned = serial.returned, rival.returned
            serial.returned = rival.returned = serial.returned | rival.returned
            for graph in (*serial.graphs, *rival.graphs):
                graph._laps = []

    def next_turn(self, call: Call, capture: Capturer) -> Recording:
        """Returns the recording that is to serve a call."""
        self._delay -= 1
        if self._rival is None and self.winner is None and self._delay < 0:
            self.begin(call, capture)
        if (rival := self._rival) is None:
            return self.winner or self._serial
        self._share_cuts(rival)
        self._turns += 1
        if self._turns > 2 * _LAPS:
            self._decide(rival)
            return self.winner or self._serial
        return rival if self._turns % 2 else self._serial

    def _share_cuts(self, rival: Recording) -> None:
        for own, other in zip(rival.results.outputs, self._serial.results.outputs, strict=True):
            own.cuts = other.cuts

    def _microseconds(self, lap: Lap) -> float:
        """Branches take the host longer to launch. That is hidden behind the graph, but not in a
        training loop, whose host has the loss and the optimizer to get on with."""
        return 1e3 * lap.start.elapsed_time(lap.end) + 1e6 * lap.on_host * self._host_has_more

    def _decide(self, rival: Recording) -> None:
        """It never waits, so a program that runs ahead of the device has its answer later."""
        serial = self._serial
        pairs = [
            (one._laps or [], other._laps or [])
            for one, other in zip(serial.graphs, rival.graphs, strict=False)
        ]
        for laps in (laps for pair in pairs for laps in pair):
            del laps[_LAPS:]
            if laps and not laps[-1].end.query():
                return
        times = [0.0, 0.0]
        for pair in (pair for pair in pairs if min(map(len, pair)) > 1):
            for index, laps in enumerate(pair):
                times[index] += statistics.median(map(self._microseconds, laps[1:]))
        for graph in (*serial.graphs, *rival.graphs):
            graph._laps = None
        serial.returned, rival.returned = self._returned
        gain = times[0] / times[1] if times[1] else 1
        self.winner, self._rival = rival if gain >= _LEAST_GAIN else serial, None
        self.outcome = (
            f"has {'' if self.winner is rival else 'no '}branches: with them it took "
            f"{times[1]:,.0f} µs and without {times[0]:,.0f}, a gain of {gain:.2f}"
        )
