"""How arrays go into and come out of a graphed function."""

import array
import collections
import dataclasses
import random

import numpy as np
import pytest
from graph_support import add, allocated, bump, ints, launch, listed, plus

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Box:
    content: xr.Buffer


def test_nested_arguments_and_results():
    @xr.graphed
    def step(inputs):
        total = add(inputs["pair"].first, inputs["pair"].second[0].content)
        return {"sums": [total, Pair(plus(total), None)], "box": Box(total), "label": "done"}

    results = [step({"pair": Pair(ints(i), [Box(ints(10))])}) for i in range(3)]
    for i, result in enumerate(results):
        total, pair = result["sums"]
        assert (total.item(), pair.first.item(), pair.second) == (10 + i, 11 + i, None)
        assert (result["box"].content is total, result["label"]) == (True, "done")
    assert results[1]["sums"] is not results[2]["sums"]
    assert step.capture_count == 1


@pytest.mark.parametrize("kind", ["device", "pinned", "managed"])
def test_writes_reach_the_arguments_and_results_keep_their_kind(kind):
    executor = xr.graphed(lambda x: plus(bump(x), out=xr.empty(2, "int32", kind=x.kind)))
    for _ in range(3):
        x = xr.zeros(2, "int32", kind=kind)
        y = executor(x)
        assert (listed(x), listed(y), y.kind) == ([1, 1], [2, 2], kind)


def test_only_written_bytes_are_copied_back(stream, gate):
    executor, x = xr.graphed(lambda x: plus(x[:1], out=x[1:])), ints(1, 0)
    executor(ints(0, 0)).numpy()
    stall = gate(stream)
    with stream:
        executor(x)
    assert x[:1].item(timeout=10) == 1
    stall.open()
    assert listed(x) == [1, 2]


def test_outputs_that_are_arguments_or_views_of_them():
    executor = xr.graphed(lambda x: (bump(x), x[1:], x.view("uint32")))
    for _ in range(3):
        x = ints(1, 2)
        same, tail, unsigned = executor(x)
        assert same is x
        assert (tail.ptr, unsigned.ptr, unsigned.dtype) == (x.ptr + 4, x.ptr, np.uint32)
        assert listed(tail) == [3]


def test_outputs_that_overlap_each_other_still_do():
    @xr.graphed
    def step(x):
        y = plus(x)
        return y[1:3], y[2:], plus(y)[3:]

    results = [step(ints(i, 10, 20, 30 + i)) for i in range(3)]
    for i, (middle, tail, other) in enumerate(results):
        bump(middle)
        assert (listed(middle), listed(tail), listed(other)) == ([12, 22], [22, 31 + i], [32 + i])


def test_scalars_and_empty_arrays():
    executor = xr.graphed(lambda x, none: (plus(x), plus(none), none))
    for i in range(3):
        none = xr.empty((0, 3), "int32")
        y, made, same = executor(ints(i).reshape(()), none)
        assert (y.shape, y.item(), made.shape, same is none) == ((), i + 1, (0, 3), True)


def test_an_empty_batch_needs_no_work():
    executor = xr.graphed(lambda x: plus(x) if x.size else xr.empty_like(x))
    for _ in range(2):
        assert (listed(executor(ints())), listed(executor(ints(1)))) == ([], [2])
    assert (executor.capture_count, executor.replay_count) == (2, 2)


def test_a_returned_global_is_copied():
    scratch = ints(0)
    executor = xr.graphed(lambda x: plus(x, out=scratch))
    results = [executor(ints(i)) for i in range(3)]
    assert ([result.item() for result in results], scratch.item()) == ([1, 2, 3], 3)


def test_without_copy_outputs_a_result_is_the_graphs_own():
    executor = xr.GraphExecutor(plus, copy_outputs=False)
    executor(ints(0))
    second = executor(ints(10))
    assert second.item() == 11
    assert (executor(ints(20)).ptr, second.item()) == (second.ptr, 21)


def test_a_result_that_was_not_copied_can_be_the_next_argument():
    executor = xr.GraphExecutor(lambda x: (plus(bump(x), 10), x), copy_outputs=False)
    y = ints(0)
    for turn in range(1, 5):
        y, x = executor(y)
        assert (y.item(), x.item()) == (11 * turn, 11 * turn - 10)


def test_a_result_that_was_not_copied_can_be_static():
    executor = xr.GraphExecutor(lambda x, w: add(x, w), static_args=[1], copy_outputs=False)
    one = ints(1)
    executor(one, one[:])
    w = executor(one, one[:])
    assert [executor(ints(i), w).item() for i in range(3)] == [2, 3, 4]


def test_random_overlap_among_arguments_matches_direct_calls():
    def step(a, b, c):
        launch("mix", a, 3, b, 3, c, 3, 0)
        launch("mix", b[1:], 2, a, 3, c, 3, 1)
        return add(a, c), b[1:]

    for static in ((), ("c",)):
        rng, executor = random.Random(1), xr.GraphExecutor(step, static_args=static)
        direct, replayed = ints(*range(8)), ints(*range(8))
        for _ in range(120):
            starts = [rng.choice((0, 1, 3, 5)) for _ in range(3)]
            expected = step(*(direct[start : start + 3] for start in starts))
            got = executor(*(replayed[start : start + 3] for start in starts))
            assert list(map(listed, (*got, replayed))) == list(map(listed, (*expected, direct)))
        assert executor.replay_count > 50


def test_the_same_overlap_elsewhere_is_a_like_call():
    executor, x = xr.graphed(lambda a, b: add(bump(a), b)), ints(0, 10, 20, 30)
    assert listed(executor(x[:2], x[1:3])) == [12, 31]
    assert listed(executor(x[1:3], x[2:])) == [33, 51]
    assert listed(executor(x[:2], x[2:])) == [23, 43]
    assert listed(executor(ints(0, 0), ints(1, 2))) == [2, 3]
    assert (executor.capture_count, executor.replay_count) == (2, 2)


@pytest.mark.parametrize("mode", ["capture_and_replay", "graph_only"])
def test_an_argument_that_the_function_also_reaches_by_itself(mode):
    state = ints(0)
    executor = xr.GraphExecutor(lambda x: add(bump(state), x), mode)
    assert [call(state).item() for call in (executor.capture, executor, executor)] == [2, 4, 6]
    assert executor(ints(100)).item() == 104


@pytest.mark.parametrize("declared", [True, False])
def test_an_argument_whose_address_is_taken(declared):
    @xr.graphed
    def step(x):
        y = xr.empty(1, "int32")
        launch("peek", x.ptr, y, reads=[x] * declared)
        launch("poke", x.ptr, -1, writes=[x] * declared)
        return y

    for size in (1, 1, 1000, 1, 1000):
        x = ints(*[size] * size)
        assert (step(x).item(), x[0].item()) == (size, -1)


def test_an_argument_that_a_table_leads_to_though_the_launch_does_not_list_it():
    x = ints(0)
    table = xr.to_device(np.uint64([x.ptr]))

    @xr.graphed
    def step(x):
        bump(x, 10)
        launch("through_table", table)
        return plus(x, 0)

    assert [listed(step(x)) for _ in range(4)] == [[11], [22], [33], [44]]
    assert [listed(step(ints(0))) for _ in range(3)] == [[10]] * 3
    assert (listed(x), step.capture_count, step.direct_count) == ([47], 2, 0)


@pytest.mark.parametrize("passed", [True, False])
def test_an_argument_whose_address_is_put_among_integers_after_the_capture(passed):
    source = "__global__ void follow(const unsigned long long* t) { if (*t) ++*(int*)*t; }"
    follow, x, table = xr.Kernel(source, "follow"), ints(0), xr.zeros(1, "uint64")

    @xr.graphed
    def step(x, given):
        xr.current_stream().launch(follow, 1, 1, table if given is None else given)
        return plus(bump(x, 10), 0)

    given = table if passed else None
    assert [step(x, given).item() for _ in range(3)] == [10, 20, 30]
    xr.current_stream().copy(table, np.uint64([x.ptr]))
    assert [step(x, given).item() for _ in range(3)] == [41, 52, 63]


def test_an_argument_that_a_table_of_pointers_leads_to():
    executor = xr.graphed(lambda table, x: launch("through_table", table, writes=[x]))
    counters = [ints(0), ints(10)]
    for x in counters * 3:
        executor(xr.to_device(np.array([x.ptr], "uint64")), x)
    assert ([x.item() for x in counters], executor.replay_count) == ([3, 13], 4)


@pytest.mark.parametrize("static_args", [(1,), ("cache",), "cache"], ids=str)
def test_static_arguments_are_used_in_place_and_keyed_by_address(static_args):
    @xr.graphed(static_args=static_args)
    def step(x, cache):
        return add(x, cache["rows"][:1], out=cache["rows"][:1])

    first, second = {"rows": xr.zeros(1 << 18, "int32")}, {"rows": xr.zeros(1 << 18, "int32")}
    before = allocated()
    for cache in (first, second, first, {"rows": first["rows"][:]}):
        assert step(ints(5), cache=cache).ptr == cache["rows"].ptr
    assert (first["rows"][0].item(), second["rows"][0].item()) == (15, 5)
    assert (step.capture_count, step.replay_count) == (2, 2)
    assert allocated() - before < 1 << 18


def test_a_static_argument_at_a_recycled_address_is_not_mistaken():
    executor = xr.GraphExecutor(plus, static_args=[0], max_graphs=1)
    assert [executor(ints(i)).item() for i in range(6)] == [1, 2, 3, 4, 5, 6]


def test_a_returned_module_variable():
    module = xr.Module("__device__ int calls; __global__ void count() { calls++; }", "count")

    @xr.graphed
    def step():
        xr.current_stream().launch(module["count"], 1, 1)
        return module.symbol("calls").view("int32")

    results = [step() for _ in range(3)]
    assert [result.item() for result in results] == [1, 2, 3]


def in_an_object_array(buffer):
    holder = np.empty(1, object)
    holder[0] = buffer
    return holder


@pytest.mark.parametrize("wrap", [in_an_object_array, lambda buffer: {buffer: "as a key"}])
def test_a_result_in_a_place_that_cannot_be_rebuilt_is_not_overwritten(wrap):
    executor = xr.graphed(lambda x: wrap(plus(x)))
    with pytest.warns(RuntimeWarning, match="cannot rebuild"):
        results = [executor(ints(i)) for i in range(4)]
    assert [buffer.item() for (buffer,) in results] == [1, 2, 3, 4]


def test_results_share_no_object_that_can_be_changed():
    executor = xr.graphed(lambda x: (plus(x), array.array("i"), KeyError()))
    for _ in range(3):
        _, numbers, error = executor(ints(0))
        assert (len(numbers), error.args) == (0, ())
        numbers.append(1)
        error.args = (1,)
    assert executor.replay_count == 2


def test_a_dict_whose_attributes_are_its_items_stays_so():
    class Bunch(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    executor = xr.graphed(lambda given: Bunch(y=plus(given.x)))
    for i in range(3):
        result = executor(Bunch(x=ints(i)))
        result["z"] = i
        assert (result.y.item(), result.z) == (i + 1, i)
    assert executor.replay_count == 2


@pytest.mark.parametrize("order", ["ssoo", "ooss"])
def test_an_argument_that_is_part_of_the_state_is_that_very_array(order):
    arrays = {"s": (special := ints(0)), "o": ints(0)}
    executor = xr.graphed(lambda x: plus(x, 10 if x is special else 1))
    for name in order * 2:
        assert executor(arrays[name]).item() == (10 if name == "s" else 1)
    assert executor.replay_count >= 6


@pytest.mark.parametrize("in_tuple", [False, True])
def test_what_holds_the_same_memory_as_the_state_is_not_taken_for_it(in_tuple):
    memory = ints(0)
    special, alike = ((memory,), (memory,)) if in_tuple else (memory, memory[:])
    step = xr.graphed(lambda x: plus(x[0] if in_tuple else x, int(x is special)))
    assert [step(x).item() for x in (special, alike) * 3] == [1, 0] * 3


@pytest.mark.parametrize("static_args", [(), 0])
@pytest.mark.filterwarnings("ignore:graphed call")
def test_what_is_looked_up_by_an_arrays_id(static_args):
    first = ints(0)
    arrays = first, first[:], ints(0)
    amounts = {id(each): amount for amount, each in enumerate(arrays)}
    step = xr.graphed(lambda x: plus(x, amounts.get(id(x), -1)), static_args=static_args)
    assert [step(x).item() for x in arrays * 3] == [0, 1, 2] * 3
