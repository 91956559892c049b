"""Random programs with no events match a serial NumPy model, and wait only on conflicts."""

import dataclasses
import functools
import itertools
import random
from collections.abc import Callable

import numpy as np
import pytest
from support import PATIENCE, in_thread

import xpuruntime as xr

pytestmark = pytest.mark.xpu_allow_races

ROWS, COLUMNS = 8, 8
SOURCE = """
__global__ void mix(const unsigned* x, unsigned* y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = y[threadIdx.x] * 3 + x[threadIdx.x] + 1;
}
"""


@functools.cache
def mix_kernel(spec):
    with xr.Device(spec):
        return xr.Kernel(SOURCE, "mix")


def ordered(device, function, *args):
    """Calls it on a new thread, since the mark that stops the checker leaves this one unordered."""

    def run():
        with device:
            return function(*args)

    return in_thread(run)


class Matrix:
    """A buffer, what it should hold, and a number for each of its items that no other has."""

    _numbers = itertools.count(0, ROWS * COLUMNS)

    def __init__(self, stream, kind="device"):
        self.buffer = xr.zeros((ROWS, COLUMNS), "uint32", kind=kind, stream=stream)
        self.model = np.zeros((ROWS, COLUMNS), "uint32")
        self.places = np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS) + next(self._numbers)

    def items(self, index):
        return set(self.places[index].flat)


@dataclasses.dataclass
class Operation:
    queue: Callable[[xr.Stream], object]
    model: Callable[[], object]
    reads: set[int]
    writes: set[int]

    def conflicts_with(self, other):
        return bool(self.writes & (other.reads | other.writes) or self.reads & other.writes)

    def run(self, stream):
        self.queue(stream)
        self.model()


def some_rows(rng, count):
    start = rng.randint(0, ROWS - count)
    return slice(start, start + count)


def some_region(rng, shape):
    def axis(count, length):
        step = rng.randint(1, (length - 1) // (count - 1)) if count > 1 else 1
        start = rng.randint(0, length - 1 - (count - 1) * step)
        return slice(start, start + (count - 1) * step + 1, step)

    return tuple(map(axis, shape, (ROWS, COLUMNS)))


def fill(rng, matrices):
    y, rows, value = rng.choice(matrices), some_rows(rng, rng.randint(1, 3)), rng.randrange(1000)
    return Operation(
        lambda stream: stream.fill(y.buffer[rows], value),
        lambda: y.model[rows].fill(value),
        set(),
        y.items(rows),
    )


def launch(rng, matrices, mix):
    x, y, count = rng.choice(matrices), rng.choice(matrices), rng.randint(1, 3)
    source, target = some_rows(rng, count), some_rows(rng, count)
    size = count * COLUMNS
    return Operation(
        lambda stream: stream.launch(mix, 1, size, x.buffer[source], y.buffer[target], size),
        lambda: np.copyto(y.model[target], y.model[target] * 3 + x.model[source] + 1),
        x.items(source),
        y.items(target),
    )


def copy(rng, sources, targets):
    x, y, shape = rng.choice(sources), rng.choice(targets), (rng.randint(1, 8), rng.randint(1, 3))
    source, target = some_region(rng, shape), some_region(rng, shape)
    return Operation(
        lambda stream: stream.copy(y.buffer, x.buffer, dst_region=target, src_region=source),
        lambda: np.copyto(y.model[target], x.model[source]),
        x.items(source),
        y.items(target),
    )


def some_operation(rng, matrices):
    mix = mix_kernel(str(matrices[0].buffer.device))
    while True:
        match rng.randrange(5):
            case 0:
                operation = fill(rng, matrices)
            case 1 | 2:
                operation = launch(rng, matrices, mix)
            case _:
                operation = copy(rng, matrices, matrices)
        if not operation.reads & operation.writes:
            return operation


def some_graph(rng, matrices, most):
    """Returns the replay of a serial or parallel capture on one to three streams."""
    steps = [some_operation(rng, matrices) for _ in range(rng.randint(1, most))]
    origin, *sides = streams = [xr.Stream(non_blocking=True) for _ in range(rng.randint(1, 3))]
    with xr.GraphCapture(origin, parallel=rng.random() < 0.3) as graph:
        for side in sides:
            side.wait_stream(origin)
        for step in steps:
            step.queue(rng.choice(streams))
        for side in sides:
            origin.wait_stream(side)
    return Operation(
        graph.replay,
        lambda: [step.model() for step in steps],
        set().union(*(step.reads for step in steps)),
        set().union(*(step.writes for step in steps)),
    )


class Program:
    """Holds streams up at random, so that work without its wait would overtake earlier work."""

    def __init__(self, seed, device, far_device, spin):
        self.rng, self.spin, self.gates = random.Random(seed), spin, []
        self.uses_gates = seed % 2 == 0  # a closed gate changes where the runtime puts its fences
        self.streams = [xr.current_stream(), xr.Stream()]
        self.streams += [xr.Stream(non_blocking=True) for _ in range(2)]
        self.far_stream = xr.Stream(non_blocking=True, device=far_device)
        self.near = [self.new_matrix() for _ in range(3)]
        self.far = [Matrix(self.far_stream)]
        self.graphs = [some_graph(self.rng, self.near[:2], 6) for _ in range(3)]
        self.sinks = {stream: xr.zeros(1, stream=stream) for stream in self.streams}
        self.turns = 20_000 if device.kind == "cuda" else 100_000

    def new_matrix(self):
        kind = self.rng.choice(["device", "device", "pinned", "managed"])
        return Matrix(self.rng.choice(self.streams), kind)

    def hold_up(self, stream):
        if self.uses_gates:
            self.gates.append(xr.Gate())
            stream.wait_gate(self.gates[-1])
        else:
            stream.launch(self.spin, 1, 1, self.sinks[stream], self.turns)

    def open_gates(self):
        while self.gates:
            self.gates.pop().open()

    def step(self):
        rng = self.rng
        stream, matrix = rng.choice(self.streams), rng.choice(self.near)
        region = some_region(rng, (rng.randint(1, 4), rng.randint(1, 4)))
        weights = {"work": 20, "hold": 6, "replay": 4, "reuse": 2, "far": 2, "host": 2}
        match rng.choices(list(weights), list(weights.values()))[0]:
            case "work":
                some_operation(rng, self.near).run(stream)
            case "hold":
                self.hold_up(stream)
            case "replay":
                rng.choice(self.graphs).run(stream)
            case "reuse":
                self.near.pop().buffer.free()
                self.near.append(self.new_matrix())
            case "far":
                self.open_gates()  # a copy between a GPU and the CPU device may wait on the host
                some_operation(rng, self.far).run(self.far_stream)
                ends = rng.sample([self.near, self.far], 2)
                copy(rng, *ends).run(rng.choice([stream, self.far_stream]))
            case "host":
                self.open_gates()
                self.use_from_host(stream, matrix, region)

    def use_from_host(self, stream, matrix, region):
        array = np.full_like(matrix.model[region], self.rng.randrange(1000))
        match self.rng.randrange(3):
            case 0:
                stream.copy(matrix.buffer, array, dst_region=region, timeout=PATIENCE)
                matrix.model[region] = array
            case 1:
                stream.copy(array, matrix.buffer, src_region=region, timeout=PATIENCE)
                np.testing.assert_array_equal(array, matrix.model[region])
            case 2:
                rows = some_rows(self.rng, 2)
                np.testing.assert_array_equal(matrix.buffer[rows].numpy(), matrix.model[rows])

    def run(self, steps):
        try:
            for _ in range(steps):
                self.step()
        finally:
            self.open_gates()
        for matrix in self.near + self.far:
            np.testing.assert_array_equal(matrix.buffer.numpy(), matrix.model)


@pytest.mark.parametrize("seed", range(16))
def test_a_program_with_no_events_matches_a_serial_model(device, other_device, kernels, seed):
    mix_kernel(str(other_device))
    ordered(device, lambda: Program(seed, device, other_device, kernels.spin).run(300))
    device.synchronize()


def wait_only_on_conflicts(seed, gate):
    rng = random.Random(seed)
    first, second = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
    matrices, verdicts = [Matrix(first), Matrix(second)], set()

    def work():
        return some_graph(rng, matrices, 3) if rng.random() < 0.3 else some_operation(rng, matrices)

    for _ in range(40):
        held, later = [work() for _ in range(rng.randint(1, 3))], work()
        first.device.synchronize()
        closed = gate(first)
        for operation in held:
            operation.run(first)
        later.run(second)
        conflict = any(map(later.conflicts_with, held))
        verdicts.add(conflict)
        if conflict:
            with pytest.raises(TimeoutError):
                second.synchronize(timeout=0.002)
        else:
            second.synchronize(timeout=PATIENCE / 4)
        closed.open()
        for matrix in matrices:
            np.testing.assert_array_equal(matrix.buffer.numpy(), matrix.model)
    assert verdicts == {True, False}


@pytest.mark.parametrize("seed", range(4))
def test_an_operation_waits_exactly_if_it_conflicts(device, gate, seed):
    ordered(device, wait_only_on_conflicts, seed, gate)


@pytest.mark.parametrize("as_graphs", [False, True], ids=["queued", "replayed"])
@pytest.mark.parametrize("layout", ["slices", "columns"])
def test_many_interleaved_parts_do_not_wait_for_each_other(device, gate, layout, as_graphs):
    def run():
        count, streams = 400, [xr.Stream(non_blocking=True) for _ in range(2)]
        shape = (count, 4) if layout == "slices" else (4, count)
        source = xr.to_device(np.arange(4 * count, dtype="int32").reshape(shape))
        target = xr.zeros(shape, "int32")

        def queue_half(half):
            for i in range(half, count, 2):
                part = np.s_[i : i + 1, :] if layout == "slices" else np.s_[:, i : i + 1]
                streams[half].copy(target, source, dst_region=part, src_region=part)

        halves = [functools.partial(queue_half, half) for half in range(2)]
        if as_graphs:
            for half, stream in enumerate(streams):
                with xr.GraphCapture(stream) as graph:
                    queue_half(half)
                halves[half] = functools.partial(graph.replay, stream)
        device.synchronize()
        closed = gate(streams[0])
        for queue in halves:
            queue()
        streams[1].synchronize(timeout=PATIENCE / 4)
        closed.open()
        np.testing.assert_array_equal(target.numpy(), source.numpy())

    ordered(device, run)
