"""A graph knows what it depends on."""

import collections
import concurrent.futures
import copy
import dataclasses
import dis
import functools
import importlib
import inspect
import operator
import sys
import threading
import types
import warnings
import weakref

import numpy as np
import pytest
import test_executor_places
from graph_support import Box, Unseen, add, bump, ints, plus, tally
from support import in_thread

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")

AMOUNT = 0
SETTINGS = {"amount": 0, "step": 0}


@pytest.mark.parametrize("size", [None, 4])
def test_a_memoized_result_may_be_made_by_the_first_call_changed_and_cleared(size):
    source = Box(start=1)
    settings = functools.lru_cache(size)(lambda: Box(amount=source.start))
    step = xr.graphed(lambda x: plus(x, settings().amount))
    assert [step(ints(0)).item() for _ in range(2)] == [1, 1]
    settings().amount = source.start = 2
    assert [step(ints(0)).item() for _ in range(2)] == [2, 2]
    source.start = 3
    settings.cache_clear()
    settings()
    assert [step(ints(0)).item() for _ in range(2)] == [3, 3]
    assert tally(step) == (3, 3, 0)
    first = xr.graphed(lambda x: plus(x, settings().amount))
    settings.cache_clear()
    first(ints(0))
    settings().amount = 4
    assert first(ints(0)).item() == 4


def test_an_attribute_that_optimised_code_sets_is_seen():
    class Plain:
        def __init__(self):
            self.amount = 0

    def write(box, value):
        box.amount = value

    box = Plain()
    step = xr.graphed(lambda x: plus(x, box.amount))
    for amount in (1, 2, 1, 2):
        for _ in range(200):
            write(box, 3 - amount)
        assert step(ints(0)).item() == 3 - amount
        write(box, amount)
        assert step(ints(0)).item() == amount


@pytest.mark.parametrize(
    "identify", [threading.get_ident, lambda: threading.current_thread().ident]
)
def test_state_that_is_looked_up_by_thread_is_each_threads_own(identify):
    amounts = {threading.get_ident(): 1}
    step = xr.graphed(lambda x: plus(x, amounts.get(identify(), 2)))
    device = xr.current_device()

    def call():
        with device:
            return step(ints(0)).item()

    assert [call(), in_thread(call), call()] == [1, 2, 1]


@pytest.mark.skipif(sys.version_info < (3, 13), reason="warnings.deprecated is new in 3.13")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_decorator_that_warns_hides_nothing():
    box = Box()
    step = xr.graphed(warnings.deprecated("old")(lambda x: plus(x, box.amount)))
    for box.amount in (1, 1, 2):
        assert step(ints(0)).item() == box.amount
    assert tally(step) == (2, 1, 0)


def test_a_progress_bar_hides_nothing():
    tqdm, box = pytest.importorskip("tqdm").tqdm, Box()

    def amounts():
        yield box.amount

    step = xr.graphed(lambda x: plus(x, sum(tqdm(amounts()))))
    for box.amount in (1, 1, 2):
        assert step(ints(0)).item() == box.amount
    assert tally(step) == (2, 1, 0)


def test_another_threads_change_to_a_container_during_the_capture_is_kept():
    settings, requests = {"amount": 1}, []

    def change():
        settings["amount"] = 2
        requests.append("new")

    with concurrent.futures.ThreadPoolExecutor(1) as other:
        actions = iter((int, change))
        meanwhile = Unseen(lambda: other.submit(next(actions, int)).result())

        @xr.graphed
        def step(x):
            print(meanwhile, end="")
            return plus(x, settings["amount"] + len(requests))

        assert [step(ints(0)).item() for _ in range(3)] == [1, 3, 3]


def test_an_operator_that_a_class_gains_is_seen():
    box = type("Plain", (), {})()
    step = xr.graphed(lambda x: plus(x, 1 if box else 2))
    assert step(ints(0)).item() == 1
    type(box).__len__ = lambda _: 0
    assert step(ints(0)).item() == 2


def test_what_c_code_reads_of_the_data_that_it_is_given_is_seen():
    pydantic = pytest.importorskip("pydantic")
    inner = pydantic.create_model("Inner", amount=(int, 1))()
    config = pydantic.create_model("Config", inner=(type(inner), ...))(inner=inner)
    step = xr.graphed(lambda x: plus(x, sum(sum(d.values()) for d in config.model_dump().values())))
    for inner.amount in (1, 1, 1, 1, 2):
        assert step(ints(0)).item() == inner.amount
    assert step.replay_count > 0


def test_a_submodule_that_the_first_call_imports_is_no_change(tmp_path, monkeypatch):
    (tmp_path / "graphed_lazy").mkdir()
    (tmp_path / "graphed_lazy" / "part.py").write_text("amount = 1")
    monkeypatch.syspath_prepend(tmp_path)
    package = importlib.import_module("graphed_lazy")
    package.__getattr__ = lambda name: importlib.import_module(f"graphed_lazy.{name}")
    step = xr.graphed(lambda x: plus(x, package.part.amount))
    try:
        assert [step(ints(0)).item() for _ in range(2)] == [1, 1]
        package.part.amount = 2
        assert (step(ints(0)).item(), tally(step)) == (2, (2, 1, 0))
    finally:
        del sys.modules["graphed_lazy"], sys.modules["graphed_lazy.part"]


def test_objects_outlive_a_check_during_which_python_runs():
    class Key:
        def __hash__(self):
            if actions:
                actions.pop()()
            return 0

    def drop():  # as another thread could
        gone = weakref.ref(state.rest[0][0][0])
        state.rest[0][0].clear()
        alive.append(gone() is not None)

    state = Box(order=[[[collections.OrderedDict.fromkeys((0, 1))]]], rest=[[[Box(amount=1)]]])
    actions, alive = [], []
    state.order[0][0][0][Key()] = None
    step = xr.graphed(
        lambda x: plus(x, len(state.order[0][0][0]) + sum(b.amount for b in state.rest[0][0]))
    )
    assert step(ints(0)).item() == 4
    actions.append(drop)
    step(ints(0))
    assert (alive, step(ints(0)).item()) == ([True], 3)


def test_state_that_the_function_does_not_read_may_change():
    class Trainer:
        rate = 1

        @xr.graphed
        def step(self, x):
            return plus(x, getattr(self, "rate", 0) + SETTINGS["amount"] + (hasattr(self, "bias")))

    trainer, SETTINGS["amount"] = Trainer(), 1
    for turn in range(4):
        trainer.turn = SETTINGS["step"] = globals()["AMOUNT"] = turn
        trainer.history = [ints(turn)]
        assert trainer.step(ints(turn)).item() == turn + 2
    assert tally(trainer.step) == (1, 3, 0)


@pytest.mark.parametrize("kind", ["poly1d", "polynomial.Polynomial", "polynomial.Chebyshev"])
def test_numpys_own_objects_hold_state_too(kind):
    curve = operator.attrgetter(kind)(np)([1.0, 1.0])
    step = xr.graphed(lambda x: plus(x, int(curve(1))))
    for first in (1, 1, 1, 2, 3, 3):
        curve.coef[0] = first
        assert step(ints(0)).item() == first + 1
    assert step.replay_count


def test_swapped_buffers_take_two_graphs():
    state = Box(old=ints(0), new=ints(0))
    step = xr.graphed(lambda: plus(state.old, out=state.new))
    for _ in range(8):
        step()
        state.old, state.new = state.new, state.old
    assert (state.old.item(), tally(step)) == (8, (2, 6, 0))


def test_a_freed_buffer_is_an_error_as_in_a_plain_call():
    weights = ints(1)
    step = xr.graphed(lambda x: add(x, weights))
    step(ints(1))
    weights.free()
    with pytest.raises(xr.ClosedError):
        step(ints(1))


def test_an_object_among_the_arguments_is_compared_by_what_is_read_of_it():
    step = xr.graphed(lambda x, config: plus(x, config.amount))
    for turn, amount in enumerate((1, 1, 2, 1)):
        assert step(ints(0), Box(amount=amount, turn=turn)).item() == amount
    assert tally(step) == (2, 2, 0)


def test_a_param_that_python_reads_is_a_number():
    step = xr.graphed(lambda x, read, passed: plus(plus(x, 10 * read.value), passed))
    results = [step(ints(0), xr.Param(n // 2), xr.Param(n)).item() for n in range(4)]
    assert (results, tally(step)) == ([0, 1, 12, 13], (2, 2, 0))


def test_the_state_of_a_graphed_function_inside_counts_too():
    box = Box(amount=1)
    inner = xr.graphed(lambda x: plus(x, box.amount))
    inner(ints(0))
    outer = xr.graphed(lambda x: inner(inner(x)))
    for box.amount in (1, 1, 2, 2, 1):
        assert outer(ints(0)).item() == 2 * box.amount
    assert tally(outer) == (2, 3, 0)


def test_a_graph_that_the_function_replays_may_be_pointed_elsewhere():
    a, b = ints(0), ints(10)
    with xr.GraphCapture() as graph:
        bump(a)
    step = xr.graphed(graph.replay)
    step(), step()
    graph.replace({a: b})
    step(), step()
    assert (a.item(), b.item()) == (2, 12)


def test_another_threads_change_during_the_capture_is_neither_lost_nor_built_in():
    box, amounts = Box(amount=1), iter((1, 2))

    def change():
        in_thread(setattr, box, "amount", next(amounts, box.amount))

    @xr.graphed
    def step(x):
        print(Unseen(change), end="")
        return plus(x, box.amount)

    assert (step(ints(0)).item(), box.amount) == (1, 2)
    box.amount = 1
    assert [step(ints(0)).item() for _ in range(3)] == [1, 1, 1]


def test_explain_names_the_graphs_and_each_cause():
    box = Box(amount=1, weights=ints(1, 1))
    step = xr.graphed(lambda x, extra: plus(add(x, box.weights), box.amount + extra))
    line = inspect.currentframe().f_lineno - 1
    step(ints(0, 0), 0)
    box.amount = 2
    step(ints(0, 0), 0)
    step(ints(0, 0), 7)
    step(ints(0), 7)
    text = step.explain()
    assert "4 captured, 0 replayed, 0 ran directly" in text and text.count("Graph ") == 4
    for part in ("x=Buffer(2,), extra=7", "`box.weights`", "`box.amount` has changed from 1"):
        assert part in text
    for part in (f"{__file__}:{line}", "`extra` is 7", "`x` has the shape (1,)", "Remedy"):
        assert part in text


def test_the_decoder_of_bytecode_agrees_with_pythons():
    from xpuruntime._state.bytecode import instructions

    def wanted(op):
        return dis.opmap[op] in dis.hasname or op == "LOAD_DEREF"

    tests = (test_executor_places, sys.modules[__name__])
    for module in (dataclasses, inspect, threading, np.lib.npyio, *tests):
        codes = [compile(inspect.getsource(module), "module", "exec")]
        for code in codes:
            codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
            theirs = [(i.opname, i.argval) for i in dis.get_instructions(code) if wanted(i.opname)]
            assert [(op, name) for op, _, name in instructions(code) if wanted(op)] == theirs


@pytest.mark.parametrize("order", [(0, 1, 0, 1, 2), (1, 2, 0, 1, 0), (0, 0, 1, 1, 0)], ids=str)
@pytest.mark.parametrize(
    "make",
    [
        lambda x: [1],
        lambda x: {"x": x},
        lambda x: types.SimpleNamespace(inner=[x]),
        lambda x: dataclasses.make_dataclass("Config", ["x"], frozen=True)(x),
    ],
)
def test_a_container_among_the_arguments_may_be_one_of_the_states(make, order):
    default = make(ints(5))
    choices = [default, copy.copy(default), copy.copy(default)]
    step = xr.graphed(lambda x, config: plus(x, 1 if config is default else 2))
    for index in order * 2:
        assert step(ints(0), choices[index]).item() == (2 if index else 1)
    assert step.replay_count >= 7, step.explain()


def test_a_container_that_is_passed_twice_is_one():
    step = xr.graphed(lambda a, b: plus(a[0], 1 if a is b["list"] else 2))
    for same in (True, False, True, False):
        first = [ints(0)]
        assert step(first, {"list": first if same else [*first]}).item() == (1 if same else 2)
    assert tally(step) == (2, 2, 0)


def test_state_that_is_looked_up_by_a_containers_id_is_that_containers():
    first, second = [1], [1]
    amounts = {id(first): 5}
    step = xr.graphed(lambda x, key: plus(x, amounts.get(id(key), 0)))
    with pytest.warns(RuntimeWarning, match="id of a container"):
        assert [step(ints(0), key).item() for key in (first, first, second)] == [5, 5, 0]
