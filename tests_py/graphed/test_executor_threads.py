"""A capture that is given up undoes its own changes, and none of another thread's."""

import collections
import concurrent.futures
import heapq
import random
import sys

import numpy as np
import pytest
from graph_support import Box, Slotted, Unseen, ints, plus

import xpuruntime as xr

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:graphed call"),
]


@pytest.fixture
def during_capture():
    """Makes an object that, printed in a capture, has another thread act once."""
    with concurrent.futures.ThreadPoolExecutor(1) as other:
        other.submit(int).result()

        def make(action):
            pending = [action]

            def act():
                if xr.current_stream().is_capturing and pending:
                    other.submit(pending.pop()).result()

            return Unseen(act)

        yield make


def slotted():
    made = Slotted()
    made.amount = 0
    return made


def closure():
    count = 0

    def advance():
        nonlocal count
        count += 1

    return Box(advance=advance, read=lambda: count)


# How to make a piece of state, read it and change it.
THEIRS = {
    "attribute": (lambda: Box(n=0), lambda s: s.n, lambda s: setattr(s, "n", 1)),
    "slot": (slotted, lambda s: s.amount, lambda s: setattr(s, "amount", 1)),
    "variable": (closure, lambda s: s.read(), lambda s: s.advance()),
    "entry": (dict, len, lambda s: s.update(new=1)),
    "item": (lambda: [0], sum, lambda s: s.__setitem__(0, 1)),
    "list": (list, len, lambda s: s.append(1)),
    "set": (set, len, lambda s: s.add(1)),
    "deque": (collections.deque, len, lambda s: s.append(1)),
    "array": (lambda: np.zeros(1, int), lambda s: int(s[0]), lambda s: s.fill(1)),
}


@pytest.mark.parametrize("waits", [False, True], ids=["captured", "refused"])
@pytest.mark.parametrize("name", THEIRS)
def test_another_threads_change_is_kept(during_capture, name, waits):
    make, read, change = THEIRS[name]
    state = make()
    meanwhile = during_capture(lambda: change(state))

    @xr.graphed
    def step(x):
        own = Box(n=0, items=[0])  # it assigns the same names, of other objects
        own.n = own.items[0] = read(state)
        own.items.append(1)
        print(meanwhile, end="")
        return plus(x, own.n + (x.item() if waits else 0))

    if name == "attribute" and waits and sys.version_info < (3, 12):
        pytest.skip("Python tells who wrote an attribute from 3.12")
    assert [step(ints(0)).item() for _ in range(3)] == [0, 1, 1]
    assert read(state) == 1


def test_another_threads_random_numbers_are_not_drawn_again(during_capture):
    rng, drawn = random.Random(1), []
    meanwhile = during_capture(lambda: drawn.append(rng.random()))
    step = xr.graphed(lambda x: (print(meanwhile, end=""), plus(x, x.item() + bool(rng)))[1])
    step(ints(0))
    assert len(drawn) == 1 and rng.random() != drawn[0]


def test_a_list_that_both_threads_push_on_keeps_the_others_item(during_capture):
    active = []
    meanwhile = during_capture(lambda: active.append("theirs"))

    @xr.graphed
    def step(x):
        active.append("ours")
        try:
            print(meanwhile, end="")
            return plus(x, x.item())
        finally:
            active.remove("ours")

    assert (step(ints(1)).item(), active) == (2, ["theirs"])


def test_a_count_that_both_threads_keep_loses_nothing(during_capture):
    counts = {}

    def count():
        counts["calls"] = counts.get("calls", 0) + 1

    theirs = []
    meanwhile = during_capture(lambda: (count(), theirs.append(1)))
    step = xr.graphed(lambda x: (count(), print(meanwhile, end=""), plus(x))[2])
    for _ in range(4):
        step(ints(0))
    assert counts["calls"] == 4 + len(theirs)


def add_to_item(state, amount):
    state.table["rows"][0][0] += amount


def add_to_attribute(state, amount):
    state.depth += amount


def add_to_array(state, amount):
    state.array += amount


def push_or_pop(state, amount):
    (state.stack.append if amount > 0 else state.stack.remove)(1)


def use_heap(state, amount):
    heapq.heappush(state.stack, 1) if amount > 0 else heapq.heappop(state.stack)


@pytest.mark.parametrize(
    "enter", [add_to_item, add_to_attribute, add_to_array, push_or_pop, use_heap]
)
def test_what_a_refused_capture_left_half_done_is_undone(during_capture, enter):
    state, theirs = Box(table={"rows": [[0]]}, depth=0, stack=[], array=np.zeros(1)), []
    meanwhile = during_capture(lambda: theirs.append(1))

    @xr.graphed
    def step(x):
        enter(state, 1)
        print(meanwhile, len(theirs), end="")
        y = plus(x, x.item())
        enter(state, -1)
        return y

    assert step(ints(1)).item() == 2
    assert (state.table, state.depth, state.stack, state.array[0]) == ({"rows": [[0]]}, 0, [], 0)
    assert theirs == [1]
