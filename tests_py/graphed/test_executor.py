"""GraphExecutor and @graphed: modes, like calls, methods, threads and failures."""

import dataclasses
import functools
import gc
import threading
import weakref

import numpy as np
import pytest
from graph_support import Unseen, add, allocated, bump, ints, kernel, launch, listed, plus, tally
from support import PATIENCE, in_thread, start_thread

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")


def counts(executor):
    return executor.capture_count, executor.replay_count


def test_each_call_has_the_effect_once_and_a_replay_runs_no_python(capsys):
    calls = ints(0)

    @xr.graphed
    def step(x):
        """Adds two."""
        print("ran")
        bump(calls)
        return plus(plus(x))

    assert (step.__name__, step.__doc__, step.has_graph) == ("step", "Adds two.", False)
    results = [step(ints(0))]
    assert (counts(step), calls.item(), capsys.readouterr().out) == ((1, 0), 1, "ran\nran\n")
    results.append(step(ints(10)))
    assert counts(step) == (1, 1)
    results += [step(ints(20)), step(ints(30))]
    assert [result.item() for result in results] == [2, 12, 22, 32]
    assert (calls.item(), capsys.readouterr().out, step.has_graph) == (4, "", True)
    assert step.direct_count == 0


def test_direct_mode_only_calls():
    executor = xr.GraphExecutor(lambda x: plus(x).item(), "direct")
    assert [executor(ints(1)), executor.capture(ints(2)), executor(ints(3))] == [2, 3, 4]
    assert (counts(executor), executor.direct_count, executor.has_graph) == ((0, 0), 3, False)


def test_graph_only_mode_needs_capture_first():
    executor, x = xr.GraphExecutor(bump, "graph_only"), ints(0)
    with pytest.raises(xr.CaptureError, match=r"graph_only.*\.capture"):
        executor(x)
    assert executor.capture(x).item() == 1
    executor(x)
    executor.capture(x)
    with pytest.raises(xr.CaptureError):
        executor(x, 2)
    assert (x.item(), counts(executor)) == (3, (1, 2))


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: float


def test_calls_are_alike_only_if_types_and_bits_agree():
    def unlike():
        numbers = [1, True, 1.0, np.int32(1), np.float32(1), 0.0, -0.0, 0j, complex(0, -0.0)]
        nans = [float("nan"), -float("nan")]
        containers = [(1,), [1], (True,), {"a": 1}, {"b": 1}, {1: 1}, {True: 1}, {1}, {1.0}]
        objects = [None, "1", b"1", Settings(0.0), Settings(-0.0), np.zeros(2), np.ones(2), len]
        buffers = [xr.zeros(2), xr.zeros((1, 2)), xr.zeros(2, "int32"), xr.zeros(2, kind="pinned")]
        return [*numbers, *nans, *containers, *objects, *buffers, slice(1), slice(True)]

    executor, x = xr.graphed(lambda x, other: bump(x)), ints(0)
    for other in unlike() + unlike():
        executor(x, other)
    assert counts(executor) == (len(unlike()), len(unlike()))
    assert x.item() == 2 * len(unlike())


def test_keywords_and_positions_share_a_graph():
    @xr.graphed
    def shift(x, amount, *, fn=1):
        return plus(plus(x, amount), fn)

    x = ints(0)
    results = [shift(fn=5, amount=20, x=x), shift(x, 20, fn=5), shift(x, fn=5, amount=20)]
    assert ([result.item() for result in results], counts(shift)) == ([25] * 3, (1, 2))
    assert shift(x, 5, fn=20).item() == 25
    assert counts(shift) == (2, 2)


def test_params_change_freely():
    outer = xr.Param(0)
    executor = xr.graphed(lambda x, p: (plus(plus(plus(x, p[0]), p[1]), outer), p[1]))
    x, first, second = ints(0), xr.Param(1), xr.Param(20)
    assert executor(x, [first, first])[0].item() == 2
    first.value, outer.value = 3, 100
    result, returned = executor(x, [first, second])
    assert (result.item(), returned is second) == (123, True)
    assert (first.value, counts(executor)) == (3, (1, 1))


def test_the_least_recently_used_graph_goes_first():
    executor, x = xr.GraphExecutor(plus, max_graphs=2), ints(0)
    captures = []
    for amount in (1, 2, 1, 3, 1, 2):
        assert executor(x, amount).item() == amount
        captures.append(executor.capture_count)
    assert captures == [1, 2, 2, 3, 3, 4]


def test_memory_is_bounded_and_comes_back():
    executor = xr.GraphExecutor(lambda x: plus(plus(x)), max_graphs=3)
    before = allocated()
    for size in range(10_000, 10_040):
        executor(xr.zeros(size, "int32"))
    assert allocated() - before < 4 * 40_000
    executor.reset()
    assert (allocated(), counts(executor), executor.has_graph) == (before, (0, 0), False)
    assert executor(ints(1)).item() == 3
    del executor
    assert allocated() == before


@dataclasses.dataclass
class Counter:
    """It is unhashable, and equal to others that must not share its graphs."""

    total: xr.Buffer = dataclasses.field(default_factory=lambda: ints(0), compare=False)

    @xr.graphed(buckets=[2])
    def count(self, x):
        add(self.total, x[:1], out=self.total)
        return plus(x)


def test_each_instance_has_its_own_graphs():
    first, second = Counter(), Counter()
    for _ in range(3):
        first.count(ints(1))
    assert listed(Counter.count(second, x=ints(10))) == [11]
    assert (first.total.item(), second.total.item()) == (3, 10)
    assert (counts(first.count), counts(second.count)) == ((1, 2), (1, 0))
    assert listed(Counter().count(ints(5))) == [6]


def test_a_method_does_not_keep_its_instance_alive():
    class Model:
        @xr.graphed
        def step(self):
            bump(self.state)
            return self

    before, model = allocated(), Model()
    model.state = ints(0)
    assert model.step().step().state.item() == 2
    alive = weakref.ref(model)
    gc.disable()
    try:
        del model
        assert alive() is None
    finally:
        gc.enable()
    assert allocated() == before


def test_a_bound_method_and_a_callable_object():
    class Shift:
        amount = 4

        def __call__(self, x):
            return plus(x, self.amount)

    for fn in (Shift(), Shift().__call__):
        executor = xr.GraphExecutor(fn)
        assert [executor(ints(i)).item() for i in range(3)] == [4, 5, 6]


def test_calls_from_several_threads_and_streams(device):
    executor = xr.GraphExecutor(lambda x, p: plus(plus(bump(x), p)), buckets=[2, 4, 8])
    kernel("plus")
    ready, shared = threading.Barrier(4, timeout=PATIENCE), xr.Stream()

    def work(number):
        with device, shared if number % 2 else xr.Stream(non_blocking=True):
            ready.wait()
            inputs = [ints(*[100 * number + i] * (1 + (i + number) % 8)) for i in range(30)]
            results = [executor(x, xr.Param(i)) for i, x in enumerate(inputs)]
            for i, (x, y) in enumerate(zip(inputs, results, strict=True)):
                assert listed(x) == [100 * number + i + 1] * len(x)
                assert listed(y) == [100 * number + 2 * i + 2] * len(x)

    for worker in [start_thread(work, number) for number in range(4)]:
        worker.result(PATIENCE)
    assert counts(executor) == (3, 117)


def test_a_call_on_another_stream_waits_for_a_stalled_one(stream, gate):
    executor, a, b = xr.graphed(plus), ints(1), ints(10)
    executor(a)
    stall = gate(stream)
    with stream:
        first = executor(a)
    with xr.Stream(non_blocking=True):
        second = executor(b)
    stall.open()
    assert (first.item(), second.item()) == (2, 11)


def test_a_function_may_name_the_callers_stream_while_others_use_it(stream):
    x, other, side, increment = ints(0), ints(0), xr.Stream(), kernel("plus")
    meanwhile = functools.partial(in_thread, stream.launch, increment, 1, 1, other, 1, other, 1)

    @xr.graphed
    def step(x):
        scratch = xr.empty_like(x, stream=stream)
        side.wait_stream(stream)
        side.launch(increment, 1, 1, x, 1, scratch, 1)
        stream.wait_stream(side)
        stream.copy(x, scratch)
        print(Unseen(meanwhile))

    with stream:
        for _ in range(5):
            step(x)
    assert (x.item(), other.item(), counts(step)) == (5, 2, (1, 4))


def test_work_on_an_unrelated_stream_runs_once_a_call(stream):
    x, escaped = ints(0), ints(0)

    @xr.graphed
    def step(x):
        bump(x)
        with stream:
            bump(escaped)

    with pytest.warns(RuntimeWarning, match=r"(?s)plus.*current stream"):
        step(x)
    step(x)
    assert (x.item(), escaped.item(), step.has_graph) == (2, 2, False)


def test_each_device_gets_its_own_graph(other_device):
    executor = xr.graphed(plus)
    for _ in range(2):
        assert executor(ints(1)).item() == 2
        with other_device:
            result = executor(ints(5))
        assert (result.item(), result.device) == (6, other_device)
    assert counts(executor) == (2, 2)


def test_a_call_inside_a_capture_becomes_part_of_it():
    inner = xr.GraphExecutor(lambda x, p: plus(bump(x), p), buckets=[4])
    x, amount = ints(0, 10), xr.Param(1)
    inner(ints(5), amount)
    with xr.GraphCapture() as graph:
        y = inner(x, amount)
        with pytest.raises(xr.CaptureError, match="before the capture"):
            inner.capture(x, amount)
    inner.reset()
    amount.value = 100
    graph.replay()
    graph.replay()
    assert (listed(x), listed(y)) == ([2, 12], [102, 112])


def test_graphed_functions_call_each_other_and_themselves():
    @xr.graphed
    def repeat(x, times):
        return repeat(plus(x), times - 1) if times else x

    outer = xr.graphed(lambda x: repeat(repeat(x, 3), 2))
    assert [outer(ints(i)).item() for i in range(3)] == [5, 6, 7]
    assert (counts(outer), counts(repeat)) == ((1, 2), (2, 0))


def test_parallel_gives_the_same_results():
    executor = xr.graphed(parallel=True)(lambda x: add(plus(x, 1), plus(x, 10)))
    assert [executor(ints(i)).item() for i in range(3)] == [11, 13, 15]


@pytest.mark.parametrize("parallel", [None, False])
@pytest.mark.parametrize("copied", [True, False])
def test_by_default_branches_are_timed_on_the_first_replays(parallel, copied):
    total = ints(0)

    @xr.graphed(parallel=parallel, copy_outputs=copied)
    def step(x):
        left, right = plus(x, 1), plus(x, 2)
        bump(total)
        return add(left, right), x

    for turn in range(24):
        result, given = step(ints(turn))
        assert (result.item(), given.item(), total.item()) == (2 * turn + 3, turn, turn + 1)
    assert tally(step) == (1, 23, 0)
    assert ("a gain of" in step.explain()) == (parallel is None)


def test_a_bucket_tries_branches_sooner_the_more_they_promise():
    def replays_before_the_try(chain):
        @xr.graphed(buckets=[1])
        def step(x):
            left = plus(x, 1)
            for _ in range(chain):
                bump(left)
            return add(left, plus(x, 10))

        x = ints(1)
        while not step.replay_count or "will be tried" in step.explain():
            assert step(x).item() == 13 + chain
        return step.replay_count

    assert 100 < replays_before_the_try(0) < replays_before_the_try(3) < 1000


def test_timing_branches_never_waits(gate):
    step, x = xr.graphed(lambda x: add(plus(x, 1), plus(x, 10))), ints(1)
    with xr.Stream(non_blocking=True) as stream:
        step(x)
        closed = gate(stream)
        results = [step(x) for _ in range(20)]
        assert "being timed" in step.explain()
        closed.open()
        assert [each.item() for each in results] == [13] * 20
        assert step(x).item() == 13 and "a gain of" in step.explain()


def test_an_exception_leaves_no_trace():
    x, failing = ints(0), True

    @xr.graphed(buckets=[4], pad_value=0)
    def step(x):
        y = plus(bump(x))
        if failing:
            raise KeyError("mine")
        return y

    before, stream = allocated(), xr.current_stream()
    with pytest.raises(KeyError, match="mine"):
        step(x)
    assert (x.item(), counts(step), step.has_graph) == (1, (0, 0), False)
    assert (allocated(), xr.current_stream()) == (before, stream)
    failing = False
    assert [step(x).item(), step(x).item(), counts(step)] == [3, 4, (1, 1)]


def test_an_exception_that_only_the_capture_meets_is_not_the_callers():
    @xr.graphed
    def step(x):
        if xr.current_stream().is_capturing:
            raise KeyError("mine")
        return bump(x)

    with pytest.warns(RuntimeWarning, match="KeyError"):
        assert step(ints(0)).item() == 1


def test_a_refused_call_has_no_effect():
    executor, x = xr.graphed(lambda x, p: launch("put_byte", p, x)), ints(0)
    executor(x, xr.Param(1))
    freed = ints(0)
    freed.free()
    with pytest.raises(OverflowError):
        executor(x, xr.Param(256))
    with pytest.raises(xr.ClosedError):
        executor(freed, xr.Param(2))
    assert (x.item(), counts(executor)) == (1, (1, 0))


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (ValueError, {"mode": "eager"}),
        (ValueError, {"max_graphs": 0}),
        (TypeError, {"max_graphs": 1.5}),
        (ValueError, {"static_args": ["absent"]}),
        (ValueError, {"static_args": [3]}),
        (ValueError, {"static_args": [-1]}),
        (TypeError, {"static_args": [None]}),
        (ValueError, {"buckets": []}),
        (ValueError, {"buckets": [0]}),
        (TypeError, {"buckets": 8}),
        (ValueError, {"buckets": [8], "batch_args": []}),
        (ValueError, {"buckets": [8], "static_args": [0], "batch_args": [0]}),
        (ValueError, {"buckets": [8], "pad_value": [1, 2]}),
        (TypeError, {"buckets": [8], "pad_value": None}),
        (TypeError, {"fn": "direct"}),
    ],
    ids=str,
)
def test_bad_options(error, options):
    with pytest.raises(error, match="GraphExecutor"):
        xr.GraphExecutor(**{"fn": plus, **options})


def test_timing_events_time_every_call_the_first_included():
    start, end = xr.Event(enable_timing=True), xr.Event(enable_timing=True)

    @xr.graphed
    def timed(x):
        start.record()
        bump(x)
        end.record()

    for _ in range(3):
        before = xr.Event(enable_timing=True)
        before.record()
        timed(ints(0))
        end.synchronize()
        assert before.elapsed_time(start) >= 0  # which an earlier call's time is not
        assert start.elapsed_time(end) >= 0
    assert (timed.capture_count, timed.replay_count) == (1, 2)


@pytest.mark.parametrize("whose", ["local", "global", "argument"])
def test_a_param_that_takes_several_values_in_one_call(whose):
    outer = xr.Param(0)

    @xr.graphed
    def step(x, given):
        amount = {"local": xr.Param(0), "global": outer, "argument": given}[whose]
        for amount.value in (1, 10, 100, 0):
            x = plus(x, amount)
        return x

    with pytest.warns(RuntimeWarning, match="changes a Param"):
        assert [step(ints(i), xr.Param(0)).item() for i in range(3)] == [111, 112, 113]


def test_a_param_that_is_set_to_the_value_that_it_has():
    amount = xr.Param(1000)

    @xr.graphed
    def step(x):
        amount.value = x.size * 1000
        return plus(x, amount)

    assert [step(ints(i)).item() for i in range(3)] == [1000, 1001, 1002]
    assert counts(step) == (1, 2)


@pytest.mark.parametrize(
    "setting",
    [lambda i: [1] * (i + 1), lambda i: {str(i): 1}, lambda i: [i // 2], lambda i: [i // 5]],
    ids=["a growing list", "new keys", "each value twice", "each value five times"],
)
def test_it_backs_off_from_graphs_that_do_not_repay_their_capture(setting):
    executor, x = xr.graphed(lambda x, items: plus(x, len(items))), ints(0)
    for i in range(400):
        assert executor(x, setting(i)).item() == len(setting(i))
    assert executor.capture_count <= 25
    before, steady = executor.replay_count, setting(400)
    for _ in range(200):
        executor(x, steady)
    assert executor.replay_count > before + 50


def test_a_cause_inside_a_library_comes_with_the_users_line():
    library = {"__name__": "layers"}
    exec(compile("def read(x): return x.item()", "/site-packages/layers.py", "exec"), library)
    executor = xr.graphed(library["read"])
    with pytest.warns(RuntimeWarning, match=r"in layers.py:1\)\n.*executor\(ints\(7\)\)"):
        assert executor(ints(7)) == 7
