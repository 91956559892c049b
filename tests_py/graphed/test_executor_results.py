"""A graphed call returns the types and objects that a plain call does."""

import collections
import ctypes
import dataclasses
import operator

import numpy as np
import pytest
from graph_support import Box, Slotted, add, bump, ints, launch, listed, plus, tally

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")


@dataclasses.dataclass
class Output(collections.OrderedDict):
    """Keeps each value twice and refuses changes, as Hugging Face's does."""

    value: object = None

    def __post_init__(self):
        self["value"] = self.value

    def update(self, *args):
        raise NotImplementedError


def slotted(value):
    made = Slotted()
    made.amount = value
    return made


WRAPPERS = {
    "object": (lambda y: Box(inner=Box(items=[y])), lambda box: box.inner.items[0]),
    "slot": (slotted, lambda box: box.amount),
    "model output": (Output, lambda output: output.value if output["value"] is output.value else 0),
    "deque": (lambda y: collections.deque([y], 5), lambda queue: queue[queue.maxlen - 5]),
    "set": (lambda y: {y}, lambda items: items.pop()),
    "defaultdict": (lambda y: collections.defaultdict(list, y=y), lambda d: [*d[0], d["y"]][0]),
    "UserDict": (lambda y: collections.UserDict(y=y), lambda mapping: mapping["y"]),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_results_keep_their_types(name):
    wrap, unwrap = WRAPPERS[name]
    step = xr.graphed(lambda x: wrap(plus(x)))
    results = [step(ints(i)) for i in range(3)]
    assert {type(result) for result in results} == {type(wrap(0))}
    assert ([unwrap(result).item() for result in results], tally(step)) == ([1, 2, 3], (1, 2, 0))


def test_a_result_refers_to_the_programs_own_objects_and_the_callers():
    model = Box(weights=[ints(1)])
    step = xr.graphed(
        lambda given, box: (add(given["x"], model.weights[0]), Box(all=[model, given, box]))
    )
    for turn in range(3):
        given, box = {"x": ints(turn)}, Box()
        total, holder = step(given, box)
        assert listed(total) == [turn + 1]
        assert all(map(operator.is_, holder.all, (model, given, box)))
        holder.all.clear()
    assert tally(step) == (1, 2, 0)


@pytest.mark.parametrize(
    "wrap", [lambda y: lambda: y, lambda y: iter([y]).__next__], ids=["closure", "iterator"]
)
def test_a_result_that_cannot_be_rebuilt_runs_directly(wrap):
    step = xr.graphed(lambda x: wrap(plus(x)))
    with pytest.warns(RuntimeWarning, match="cannot rebuild"):
        assert [step(ints(i))().item() for i in range(3)] == [1, 2, 3]


def test_a_state_array_in_an_ordinary_object_is_a_copy_from_the_first_call_on():
    total = ints(0)
    step = xr.graphed(lambda: Box(total=bump(total)))
    assert [result.total.item() for result in [step() for _ in range(3)]] == [1, 2, 3]


@pytest.mark.parametrize("passed", [False, True], ids=["state", "argument"])
def test_a_view_of_a_host_array_stays_one(passed):
    whole = np.zeros(3)[1:]
    function = (lambda x, a: (plus(x), a[:1])) if passed else lambda x, _: (plus(x), whole[:1])
    step = xr.graphed(function)
    with pytest.warns(RuntimeWarning, match="is a view"):
        views = [step(ints(0), whole if passed else None)[1] for _ in range(3)]
    whole[0] = 5
    assert [view.tolist() for view in views] == [[5]] * 3


def filled_with(address):
    table = xr.empty(1, "uint64")
    xr.current_stream().fill(table, address)
    return table


def stored_by_a_kernel(buffer):
    launch("point_to", buffer, table := xr.empty(1, "uint64"))
    return table


ADDRESSES = {
    "int": (lambda y: y.ptr, int),
    "interior": (lambda y: {"at": y.ptr + 4}, lambda kept: kept["at"] - 4),
    "tuple": (lambda y: (y.ptr, y.size), operator.itemgetter(0)),
    "end": (lambda y: y.ptr + y.nbytes, lambda end: end - 8),
    "key": (lambda y: {y.ptr: []}, min),
    "struct": (lambda y: np.array((1, y.ptr), "i8,u8"), lambda kept: kept["f1"].item()),
    "numpy": (lambda y: np.uint64([y.ptr]), np.ndarray.item),
    "ctypes": (lambda y: ctypes.c_void_p(y.ptr), operator.attrgetter("value")),
    "fill": (lambda y: filled_with(y.ptr), xr.Buffer.item),
    "kernel": (stored_by_a_kernel, xr.Buffer.item),
}


@pytest.mark.parametrize("whose", ["result", "argument"])
@pytest.mark.parametrize("form", ADDRESSES)
def test_an_address_in_the_result_is_that_of_the_callers_own_array(form, whose):
    keep, read = ADDRESSES[form]

    @xr.graphed
    def step(x):
        y = plus(x) if whose == "result" else bump(x)
        return y, keep(y)

    gives_out = form == "ctypes" and xr.current_device().kind == "cuda"  # which is found first
    cause = "C code is given addresses but no stream" if gives_out else "the address of"
    with pytest.warns(RuntimeWarning, match=cause):
        results = [step(ints(value, value)) for value in range(4)]
    assert [read(kept) for _, kept in results] == [y.ptr for y, _ in results]


def test_an_address_in_the_programs_table_is_that_of_the_result():
    table = xr.zeros(1, "uint64")

    @xr.graphed
    def step(x):
        xr.current_stream().fill(table, (y := plus(x)).ptr)
        return y

    with pytest.warns(RuntimeWarning, match="the address of"):
        for value in range(4):
            y = step(ints(value))
            assert table.item() == y.ptr


def test_addresses_that_end_with_the_call_or_are_the_programs_leave_it_graphed():
    state = ints(0)

    @xr.graphed
    def step(x):
        y = plus(x)
        launch("through_table", filled_with(y.ptr))
        launch("through_table", stored_by_a_kernel(y))
        return y, state.ptr

    for value in range(4):
        y, address = step(ints(value))
        assert (listed(y), address) == ([value + 3], state.ptr)
    assert tally(step) == (1, 3, 0)
