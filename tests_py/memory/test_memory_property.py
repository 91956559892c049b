"""Random programs on several streams give what a plain NumPy model gives.

A program orders its own conflicting accesses to a live buffer, as any user must. It does nothing
about the memory that it frees, so only the runtime keeps one buffer's work out of the next buffer.
"""

import dataclasses
import gc
import random

import numpy as np
import pytest
from support import PATIENCE, SANITIZED

import xpuruntime as xr

STREAMS = 4
STEPS = 300
SIZES = (1, 100, 128, 1000, 1000, 4096, 4096, 70_000, 300_000)


@dataclasses.dataclass(eq=False)
class Allocation:
    written: xr.Event | None = None
    reads: dict = dataclasses.field(default_factory=dict)  # since that write, by stream


@dataclasses.dataclass(eq=False)
class Pair:
    """A Buffer or a view of one, and the array that it must come to equal."""

    buffer: xr.Buffer
    model: np.ndarray
    allocation: Allocation
    is_owner: bool = False

    def part(self, start, count):
        cut = slice(start, start + count)
        return Pair(self.buffer[cut], self.model[cut], self.allocation)


class Program:
    def __init__(self, seed, kernels, make_gate):
        self.random = random.Random(seed)
        self.kernels, self.make_gate = kernels, make_gate
        self.streams = [xr.Stream(non_blocking=True) for _ in range(STREAMS)]
        self.gates, self.live, self.results = [], [], []

    def queue(self, stream, work, write, read=None):
        """Queues `work()` after the earlier accesses that it conflicts with."""
        earlier = [write.allocation.written, *write.allocation.reads.values()]
        for event in [*earlier, read and read.allocation.written]:
            if event is not None:
                stream.wait_event(event)
        work()
        done = stream.record_event()
        if read is not None:
            read.allocation.reads[stream] = done
        write.allocation.written, write.allocation.reads = done, {}

    def new_pair(self, stream, count, kind):
        buffer = xr.empty(count, "int32", kind=kind, stream=stream)
        return Pair(buffer, np.empty(count, "int32"), Allocation(), is_owner=True)

    def any_part(self, pair, count=None):
        count = count or self.random.randint(1, pair.model.size)
        return pair.part(self.random.randint(0, pair.model.size - count), count)

    def allocate(self, stream):
        kind = self.random.choices(["device", "pinned", "managed"], [8, 1, 1])[0]
        self.live.append(self.new_pair(stream, self.random.choice(SIZES), kind))
        # Often on another stream, which must then follow the work that the block carries.
        self.fill(self.random.choice([stream, *self.streams]), self.live[-1])

    def view(self, _):
        self.live.append(self.any_part(self.random.choice(self.live)))

    def fill(self, stream, target=None):
        target = target or self.any_part(self.random.choice(self.live))
        target.model[:] = value = self.random.randrange(1 << 30)
        self.queue(stream, lambda: stream.fill(target.buffer, value), target)

    def increment(self, stream):
        target = self.any_part(self.random.choice(self.live))
        target.model += 1
        count = target.model.size
        launch = (self.kernels.increment, -(-count // 256), 256, target.buffer, count)
        self.queue(stream, lambda: stream.launch(*launch), target)

    def copy(self, stream):
        target, source = self.random.choices(self.live, k=2)
        if target.allocation is not source.allocation:
            count = min(target.model.size, source.model.size)
            self.transfer(stream, self.any_part(target, count), self.any_part(source, count))

    def transfer(self, stream, target, source):
        target.model[:] = source.model
        self.queue(stream, lambda: stream.copy(target.buffer, source.buffer), target, source)

    def free(self, stream):
        """Saves a buffer's contents for checking, and lets it go with that copy still queued."""
        pair = self.live.pop(self.random.randrange(len(self.live)))
        self.results.append(self.new_pair(stream, pair.model.size, "device"))
        self.transfer(stream, self.results[-1], pair)
        if self.random.random() < 0.5:
            pair.buffer.free()
            if pair.is_owner:
                self.live = [p for p in self.live if p.allocation is not pair.allocation]

    def stall(self, stream):
        self.gates.append(self.make_gate(stream))

    def release(self, _):
        if self.gates:
            self.gates.pop(self.random.randrange(len(self.gates))).open()

    def trim(self, stream):
        stream.device.memory.trim_cache(self.random.randrange(1 << 22), timeout=PATIENCE)

    def check(self, _=None):
        """Opens the gates, last first, and compares every buffer with its model."""
        while self.gates:
            self.gates.pop().open()
        for pair in self.results + self.live:
            np.testing.assert_array_equal(pair.buffer.numpy(timeout=PATIENCE), pair.model)
        self.results.clear()

    def run(self):
        weights = {
            self.allocate: 26,
            self.free: 28,
            self.view: 5,
            self.fill: 6,
            self.increment: 10,
            self.copy: 8,
            # Under compute-sanitizer an allocation can wait for a closed gate.
            self.stall: 0 if SANITIZED else 7,
            self.release: 5,
            self.trim: 1,
            self.check: 4,
        }
        for action in self.random.choices(list(weights), list(weights.values()), k=STEPS):
            (action if self.live else self.allocate)(self.random.choice(self.streams))
        self.check()


@pytest.mark.parametrize("seed", range(20))
def test_a_random_program_matches_its_model(device, kernels, gate, seed):
    def allocated():
        gc.collect()
        return [device.memory.stats(kind).allocated for kind in ("device", "pinned", "managed")]

    before = allocated()
    Program(seed, kernels, gate).run()
    assert allocated() == before
