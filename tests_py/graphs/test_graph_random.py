"""Random programs over overlapping views give the same bytes however they are run."""

import contextlib
import itertools
import random

import numpy as np
import pytest
from graph_support import bump, launch

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")

BASES = ("a", "b", "c", "d")
LENGTH = 24
PLAIN = ("mix", "mix", "mix", "mix", "fill", "copy")


class Author:
    """Writes programs: lists of (operation, *arguments), in which a view is (name, slice)."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.temporaries = itertools.count()

    def view(self, names, length=None):
        length = length or self.rng.choice((1, 2, 3, 5, 8, LENGTH))
        start = self.rng.randint(0, LENGTH - length)
        return self.rng.choice(names), slice(start, start + length)

    def program(self, names, length, kinds, depth=0):
        choices = PLAIN + (kinds if depth < 3 else ())
        return [self.step(self.rng.choice(choices), names, kinds, depth) for _ in range(length)]

    def step(self, kind, names, kinds, depth):
        def body(names=names, kinds=kinds):
            return self.program(names, self.rng.randint(1, 4), kinds, depth + 1)

        if kind == "fill":
            return kind, self.view(names), self.rng.randrange(1 << 31)
        if kind == "copy":
            target, source = self.view(names, 4), self.view(names, 4)
            if not overlap(target, source):
                return kind, target, source
        if kind == "temporary":
            name = next(self.temporaries)
            return kind, name, self.rng.choice((1, 9, 20)), body((*names, name, name))
        if kind == "fork" and len(set(names)) > 1:
            # The branches use separate buffers, and no conditional, which would join them.
            mine = self.rng.choice(names)
            others = tuple(name for name in names if name != mine)
            inside = ("temporary", "fork")
            return kind, body((mine,), inside), body(others, inside)
        if kind in ("if_", "while_"):
            return kind, self.view(names, 1), body()
        if kind == "nested":
            return kind, body()
        turns = self.rng.choice((0, 0, 1, 3000))
        return "mix", self.view(names), self.view(names), self.view(names), turns


def overlap(a, b):
    return a[0] == b[0] and max(a[1].start, b[1].start) < min(a[1].stop, b[1].stop)


class Runner:
    """Queues a program: at once, or into the capture of `graph`."""

    def __init__(self, buffers, graph=None, parallel=False):
        self.buffers, self.graph, self.parallel = buffers, graph, parallel

    def run(self, program):
        for kind, *arguments in program:
            getattr(self, kind)(*arguments)

    def view(self, view):
        return self.buffers[view[0]][view[1]]

    def mix(self, y, a, b, turns):
        y, a, b = map(self.view, (y, a, b))
        launch("mix", y, y.size, a, a.size, b, b.size, turns)

    def fill(self, view, value):
        xr.current_stream().fill(self.view(view), value)

    def copy(self, target, source):
        xr.current_stream().copy(self.view(target), self.view(source))

    def temporary(self, name, scale, body):
        self.buffers[name] = xr.zeros(scale * LENGTH, "int32")
        self.run(body)
        del self.buffers[name]

    def fork(self, left, right):
        main, side = xr.current_stream(), xr.Stream(non_blocking=True)
        side.wait_stream(main)
        with side:
            self.run(left)
        self.run(right)
        main.wait_stream(side)

    def flag(self, view, divisor):
        flag = xr.empty(1, "int32")
        launch("remainder_of", self.view(view), divisor, flag)
        return flag

    def if_(self, view, body):
        flag = self.flag(view, 3)
        if self.graph or flag.item():
            with self.graph.if_(flag) if self.graph else contextlib.nullcontext():
                self.run(body)

    def while_(self, view, body):
        left = self.flag(view, 4)
        for _ in range(1 if self.graph else left.item()):
            with self.graph.while_(left) if self.graph else contextlib.nullcontext():
                self.run(body)
                bump(left, -1)

    def nested(self, body):
        if self.graph:
            capture(body, self.buffers, self.parallel).replay()
        else:
            self.run(body)


def capture(program, buffers, parallel):
    with xr.GraphCapture(parallel=parallel) as graph:
        Runner(buffers, graph, parallel).run(program)
    return graph


def contents_after(program, seed, how):
    """Runs it twice, swaps two of its buffers and replaces a third, and runs it again."""
    values = np.random.default_rng(seed).integers(1 << 31, size=(5, LENGTH), dtype="int32")
    a, b, c, d, spare = everything = [xr.to_device(row) for row in values]
    # Every buffer has a use, or it could not be replaced.
    program = program + [("mix", *[(name, slice(0, 1))] * 3, 0) for name in BASES]
    first, second = (dict(zip(BASES, x, strict=True)) for x in ((a, b, c, d), (b, a, spare, d)))
    if how == "eager":
        for buffers in (first, first, second):
            Runner(buffers).run(program)
    else:
        graph = capture(program, first, parallel=how == "parallel")
        graph.replay()
        graph.replay()
        graph.replace({a: b, b: a, c: spare})
        graph.replay()
    return np.stack([buffer.numpy() for buffer in everything])


@pytest.mark.parametrize(
    "kinds",
    [(), ("temporary",), ("temporary", "fork"), ("temporary", "fork", "if_", "while_", "nested")],
    ids=["plain", "temporaries", "forks", "everything"],
)
def test_eager_replayed_and_parallel_give_the_same_bytes(kinds):
    for seed in range(25):
        program = Author(seed).program(BASES, 14, kinds)
        with xr.Stream(non_blocking=True):
            eager = contents_after(program, seed, "eager")
            for how in ("replayed", "parallel"):
                got = contents_after(program, seed, how)
                np.testing.assert_array_equal(got, eager, err_msg=f"seed {seed}, {how}")


def conflict(first, second):
    def touched(step):
        return [part for part in step[1:] if isinstance(part, tuple)]

    return any(overlap(first[1], view) for view in touched(second)) or any(
        overlap(second[1], view) for view in touched(first)
    )


def test_the_edges_are_exactly_the_conflicts_that_no_others_imply():
    """Bytes show a missing edge only if the race is lost, and never show a needless one."""
    buffers = {name: xr.zeros(LENGTH, "int32") for name in BASES}
    for seed in range(40):
        program = Author(seed).program(BASES, 40, ())
        expected, ancestors = [], []
        for later, step in enumerate(program):
            ancestors.append(set())
            for earlier in reversed(range(later)):
                if earlier not in ancestors[later] and conflict(program[earlier], step):
                    expected.append((earlier, later))
                    ancestors[later] |= ancestors[earlier] | {earlier}
        assert sorted(capture(program, buffers, True).edges) == sorted(expected), f"seed {seed}"
