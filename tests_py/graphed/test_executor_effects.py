"""What a graphed function does besides its device work happens once a call."""

import collections
import contextlib
import contextvars
import ctypes
import dataclasses
import functools
import io
import itertools
import logging
import os
import pprint
import queue
import random
import re
import sys
import time
import types
import warnings

import numpy as np
import pytest
from graph_support import bump, ints, kernel, plus, tally

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")

calls_so_far = 0


class Slotted:
    __slots__ = ("count",)


def through_global():
    global calls_so_far
    calls_so_far = 0

    def advance():
        global calls_so_far
        calls_so_far += 1
        return calls_so_far

    return advance


def through_closure():
    count = 0

    def advance():
        nonlocal count
        count += 1
        return count

    return advance


def through_attribute(owner):
    owner.count = 0

    def advance():
        owner.count += 1
        return owner.count

    return advance


def through_setattr():
    owner = types.SimpleNamespace(count1=0)
    return lambda: setattr(owner, f"count{1:d}", vars(owner)["count1"] + 1) or owner.count1


def through_default():
    return lambda seen=[]: seen.append(None) or len(seen)


def through_container(container, grow):
    return lambda: (grow(container), len(container))[1]


def through_array():
    counts = np.zeros(1, int)
    return lambda: int(np.add(counts, 1, out=counts)[0])


def through_iterator(iterator):
    return lambda: next(iterator)


def through_param():
    param = xr.Param(0)
    return lambda: setattr(param, "value", param.value + 1) or param.value


def through_global_seed(module):
    module.seed(1)
    return lambda: int(module.random() * 1000)


def drawing(generator):
    return lambda: int(generator.random() * 1000)


def in_turn(container, rotate):
    return lambda: (first := next(iter(container)), rotate(container, first))[0]


def requeue(entries, key):
    entries[key] = entries.pop(key)


# Each makes a function that returns another number on every call.
COUNTERS = {
    "global": through_global,
    "closure": through_closure,
    "attribute": lambda: through_attribute(types.SimpleNamespace()),
    "slot": lambda: through_attribute(Slotted()),
    "class attribute": lambda: through_attribute(type("Counter", (), {})),
    "function attribute": lambda: through_attribute(lambda: None),
    "module attribute": lambda: through_attribute(types.ModuleType("counter")),
    "setattr": through_setattr,
    "default argument": through_default,
    "list": lambda: through_container([], lambda c: c.append(0)),
    "dict": lambda: through_container({}, lambda c: c.setdefault(len(c))),
    "set": lambda: through_container(set(), lambda c: c.add(len(c))),
    "deque": lambda: through_container(collections.deque(), lambda c: c.append(0)),
    "Counter": lambda: through_container(collections.Counter(), lambda c: c.update([len(c)])),
    "bytearray": lambda: through_container(bytearray(), lambda c: c.append(0)),
    "queue": lambda: (lambda q: lambda: q.put(0) or q.qsize())(queue.Queue()),
    "queue in C": lambda: (lambda q: lambda: q.put(0) or q.qsize())(queue.SimpleQueue()),
    "file": lambda: (lambda f: lambda: f.write("x") and f.tell())(io.StringIO()),
    "lines of a file": lambda: (lambda f: lambda: int(next(f)))(io.StringIO("\n".join("1234567"))),
    "dict's order": lambda: in_turn(dict.fromkeys(range(9)), requeue),
    "OrderedDict's order": lambda: in_turn(
        collections.OrderedDict.fromkeys(range(9)), collections.OrderedDict.move_to_end
    ),
    "memoized": lambda: (lambda get: lambda: get().append(0) or len(get()))(
        functools.cache(lambda: [])
    ),
    "gauss": lambda: (lambda rng: lambda: int(rng.gauss(0, 1000)))(random.Random(1)),
    "NumPy array": through_array,
    "count": lambda: through_iterator(itertools.count()),
    "generator": lambda: through_iterator(n for n in range(99)),
    "Param": through_param,
    "random": lambda: through_global_seed(random),
    "numpy.random": lambda: through_global_seed(np.random),
    "Random": lambda: drawing(random.Random(1)),
    "Generator": lambda: drawing(np.random.default_rng(1)),
    "RandomState": lambda: drawing(np.random.RandomState(1)),
}


@pytest.mark.parametrize("name", COUNTERS)
def test_python_effects_happen_once_a_call(name):
    def run(wrap):
        advance, total = COUNTERS[name](), ints(0)
        step = wrap(lambda x: plus(x, advance(), out=bump(total)))
        return step, [step(ints(0)).item() for _ in range(6)], advance()

    _, *expected = run(lambda function: function)
    with pytest.warns(RuntimeWarning, match="runs directly") as caught:
        step, *got = run(xr.graphed)
    assert (got, len(caught), tally(step)) == (expected, 1, (0, 0, 6))


@pytest.mark.parametrize(
    "read",
    [
        time.perf_counter_ns,
        functools.partial(os.urandom, 4),
        lambda: random.Random().random(),
        lambda: np.random.default_rng().random(),
    ],
    ids=["clock", "urandom", "new Random", "new Generator"],
)
def test_a_function_that_reads_a_clock_or_the_system_is_not_replayed(read):
    step = xr.graphed(lambda x: plus(x, hash(read()) % 1_000_003))
    with pytest.warns(RuntimeWarning):
        assert len({step(ints(0)).item() for _ in range(6)}) > 4
    assert step.replay_count == 0


@pytest.mark.parametrize(
    ("save", "load"),
    [(np.save, np.load), (np.savetxt, np.loadtxt), (lambda to, a: a.tofile(to), np.fromfile)],
)
@pytest.mark.filterwarnings("ignore:graphed call")
def test_numpy_reads_and_writes_its_file_on_every_call(save, load, tmp_path):
    path = str(tmp_path / "amount.npy")
    reads = xr.graphed(lambda x: plus(x, int(load(path).sum())))
    writes = xr.graphed(lambda x, amount: save(path, np.array([amount])) or plus(x))
    for amount in (1.0, 2.0, 1.0, 2.0):
        writes(ints(0), amount)
        assert reads(ints(0)).item() == amount


@pytest.mark.parametrize(
    "make",
    [dict, types.SimpleNamespace, lambda **kw: [types.SimpleNamespace(inner={"deep": kw})]],
    ids=["dict", "object", "nested"],
)
@pytest.mark.filterwarnings("ignore:graphed call")
def test_what_is_stored_and_never_read_is_stored_by_each_call(make):
    state = types.SimpleNamespace(last=make(rows=1))

    @xr.graphed
    def step(x):
        state.last = make(rows=len(x))
        return plus(x)

    for rows in (1, 1, 2, 2, 1, 2, 1, 1):
        step(xr.zeros(rows, "int32"))
        assert state.last == make(rows=rows)
    assert step.replay_count > 0


@pytest.mark.filterwarnings("ignore:graphed call")
def test_objects_that_look_alike_are_swapped_by_each_call():
    first, second = [], []
    state = types.SimpleNamespace(front=first, back=second)

    @xr.graphed
    def step(x):
        state.front, state.back = state.back, state.front
        return plus(x)

    for front in (second, first) * 3:
        step(ints(0))
        assert state.front is front


@pytest.mark.filterwarnings("ignore:graphed call")
def test_a_context_variable_is_put_back_after_a_capture_that_does_not_count():
    count = contextvars.ContextVar("count")
    step = xr.graphed(lambda x: (count.set(count.get(0) + 1), plus(x, count.get()))[1])
    assert [step(ints(0)).item() for _ in range(4)] == [1, 2, 3, 4]


def test_state_inside_c_code_is_noticed_by_comparing_captures():
    libc = ctypes.CDLL(None)
    seed, draw = libc.srand48, libc.lrand48

    def run(wrap):
        seed(1)
        step = wrap(lambda x: plus(x, draw() % 1000))
        return [step(ints(0)).item() for _ in range(6)]

    with pytest.warns(RuntimeWarning, match="two captures of it differed"):
        assert run(xr.graphed) == run(lambda function: function)


def test_setting_up_a_new_argument_on_every_call_is_not_tried_again(capsys):
    class Request:
        cache = None

    @xr.graphed
    def prefill(x, request):
        print("ran")
        if request.cache is None:
            request.cache = xr.zeros(1, "int32")
        return plus(x)

    with pytest.warns(RuntimeWarning, match="request.cache"):
        for n in range(5):
            assert prefill(ints(n), request := Request()).item() == n + 1
            assert request.cache.item() == 0
    assert (tally(prefill), capsys.readouterr().out.count("ran")) == ((0, 0, 5), 5)
    for n in range(3):
        assert prefill(ints(n), request).item() == n + 1
    assert prefill.replay_count >= 2


def test_c_code_that_picks_another_buffer_each_time_is_never_replayed():
    library, sources = ctypes.CDLL(None), [ints(n) for n in range(200)]
    seed, draw = library.srand, library.rand

    def run(wrap):
        seed(1)
        step = wrap(lambda: plus(sources[draw() % len(sources)]))
        return [step().item() for _ in range(6)]

    with pytest.warns(RuntimeWarning, match="two captures of it differed"):
        assert run(xr.graphed) == run(lambda function: function)


def test_c_code_that_gives_the_same_each_time_is_replayed():
    magnitude = ctypes.CDLL(None).abs
    step = xr.graphed(lambda x: plus(x, magnitude(-3)))
    assert [step(ints(i)).item() for i in range(5)] == [3, 4, 5, 6, 7]
    assert tally(step) == (1, 4, 1)


@dataclasses.dataclass
class State:
    value: object


@pytest.mark.filterwarnings("ignore:graphed call")
def test_a_changed_argument_is_changed_by_each_call():
    one = ints(1)
    items, named, state, host = [one], {"x": one}, State(one), np.zeros(1)
    for change, argument in (
        (lambda items: items.append(plus(items[-1])), items),
        (lambda named: named.update(x=plus(named["x"])), named),
        (lambda state: setattr(state, "value", plus(state.value)), state),
        (lambda host: (np.add(host, 1, out=host), plus(one)), host),
    ):
        step = xr.graphed(change)
        for _ in range(3):
            step(argument)
        assert tally(step) == (0, 0, 3)
    assert [b.item() for b in (*items, named["x"], state.value, host)] == [1, 2, 3, 4, 4, 4, 3]


@pytest.mark.filterwarnings("ignore:graphed call")
def test_keeping_an_argument_keeps_the_callers_own():
    holder, x = State(None), ints(1)
    holder.value = x
    step = xr.graphed(lambda x: (setattr(holder, "value", x), plus(x))[1])
    for given in (x, x, ints(2), x):
        assert step(given).item() == given.item() + 1
        assert holder.value is given


def test_a_function_that_only_initialises_is_graphed_after_that():
    class Model:
        table = None

        @xr.graphed
        def step(self, x):
            if self.table is None:
                self.table = ints(5)
            return plus(bump(self.table), x)

    model = Model()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [model.step(1).item() for _ in range(4)] == [7, 8, 9, 10]
    assert (model.step.capture_count, model.step.direct_count) == (1, 1)


@pytest.mark.parametrize(("threads", "replays"), [(0, 3), (1, 2)])
def test_the_call_after_an_initialising_one_is_a_replay_only_if_it_did_not_run(
    run_script, threads, replays
):
    run_script(f"""
        import threading

        for _ in range({threads}):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        table = None

        @xr.graphed
        def step(x):
            global table
            if table is None:
                table = xr.zeros(1, "int32")
            xr.current_stream().copy(x, table)

        for _ in range(4):
            step(xr.empty(1, "int32"))
        assert (step.capture_count, step.replay_count, step.direct_count) == (1, {replays}, 1)
    """)


def test_a_capture_in_place_of_a_run_is_undone_if_it_has_effects():
    state = types.SimpleNamespace(ready=False, log=[], rng=random.Random(3))

    @xr.graphed
    def step(x):
        if state.ready:
            state.log.append(state.rng.random())
        state.ready = True
        return bump(x)

    x, expected = ints(0), random.Random(3)
    with pytest.warns(RuntimeWarning, match="changes"):
        for _ in range(4):
            step(x)
    assert (x.item(), state.log) == (4, [expected.random() for _ in range(3)])


@pytest.mark.filterwarnings("ignore:graphed call")
def test_a_capture_in_place_of_a_run_does_not_count_if_the_function_swallows_its_end():
    state = types.SimpleNamespace(ready=False)

    @xr.graphed
    def step(x):
        now = 0
        if state.ready:
            with contextlib.suppress(BaseException):
                now = time.time()
        state.ready = True
        return plus(x, int(now > 0))

    assert [step(ints(0)).item() for _ in range(4)] == [0, 1, 1, 1]


def test_what_is_put_back_or_set_to_an_equal_value_is_no_change():
    state = types.SimpleNamespace(depth=0, sizes=[1], stack=[])

    @contextlib.contextmanager
    def deeper():
        state.depth += 1
        state.stack.append(1)
        yield
        state.stack.pop()
        state.depth -= 1

    @xr.graphed
    def step(x):
        state.sizes = [len(x)]
        with deeper():
            return plus(x, state.depth)

    assert [step(ints(i)).item() for i in range(3)] == [1, 2, 3]
    assert tally(step) == (1, 2, 0)


def test_printing_logging_and_memoizing_are_not_state(caplog):
    logger = logging.getLogger("graphed")

    @functools.cache
    def amount():
        return 2

    @xr.graphed
    def step(x):
        print("shape", x.shape, file=sys.stderr)
        sys.stdout.write(pprint.pformat({"working": os.cpu_count()}))
        logger.warning("on %s", x.device)
        warnings.warn("careful", stacklevel=1)
        return plus(x, amount())

    with pytest.warns(UserWarning, match="careful"):
        assert [step(ints(i)).item() for i in range(3)] == [2, 3, 4]
    assert tally(step) == (1, 2, 0)
    assert "on" in caplog.text


def test_a_profiler_goes_on_hearing_everything():
    kernel("plus")
    heard, step = [], xr.graphed(lambda x: plus(x))

    def profile(frame, event, _):
        heard.append((event, frame.f_code.co_name))

    sys.setprofile(profile)
    try:
        step(ints(0))
        still = sys.getprofile()
    finally:
        sys.setprofile(None)
    assert (still, heard.count(("call", "plus")), tally(step)) == (profile, 2, (1, 0, 0))


@pytest.mark.filterwarnings("ignore:graphed call")
def test_a_call_from_a_debugger_is_not_captured():
    kernel("plus")
    results, step = [], xr.graphed(lambda x: plus(x))
    before = sys.gettrace()
    sys.settrace(lambda *event: results.append(step(ints(0)).item()))
    try:
        (lambda: None)()
    finally:
        sys.settrace(before)
    assert (results, tally(step)) == ([1], (0, 0, 1))
    assert "inside a debugger" in step.explain()


def test_capturing_ahead_of_time_compares_captures_too():
    libc = ctypes.CDLL(None)
    draw, absolute = libc.lrand48, libc.abs
    with pytest.raises(xr.CaptureError, match="two captures of it differed"):
        xr.graphed(lambda x: plus(x, draw() % 100_000), mode="graph_only").capture(ints(0))
    steady = xr.graphed(lambda x: plus(x, absolute(-3)), mode="graph_only")
    assert [steady.capture(ints(0)).item(), steady(ints(1)).item()] == [3, 4]
    assert tally(steady) == (1, 1, 0)


def test_explain_tells_of_a_capture_in_place_of_a_run_that_was_given_up():
    state = types.SimpleNamespace(first=None, second=None)

    @xr.graphed
    def step(x):
        if state.first:
            state.second = 1
        state.first = 1
        return plus(x)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "graphed call")
        assert [step(ints(0)).item() for _ in range(8)] == [1] * 8
    told = re.findall(r"(\d+) calls? ran directly, because", step.explain())
    assert sum(map(int, told)) == step.direct_count and "state.second" in step.explain()
