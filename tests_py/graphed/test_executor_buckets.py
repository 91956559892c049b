"""Batches of any size, padded up to a few buckets."""

import re

import numpy as np
import pytest
from graph_support import Box, add, allocated, bump, ints, launch, listed, plus, tally

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")


def sum_rows(x):
    sums = xr.empty(x.shape[1], "float32")
    launch("sum_rows", x, sums, *x.shape)
    return sums


@pytest.mark.parametrize("lengths", [(2, 3, 4, 3), (3, 3, 3, 2, 3)], ids=str)
@pytest.mark.parametrize("options", [{}, {"pad_value": 0}], ids=str)
def test_an_array_that_has_the_batchs_length_by_chance_is_not_padded(options, lengths):
    step, table = xr.graphed(lambda x, w: plus(x, len(w)), buckets=[8], **options), ints(0, 0, 0)
    for rows in lengths:
        assert listed(step(ints(*[0] * rows), table)) == [3] * rows


@pytest.mark.parametrize("options", [{}, {"pad_value": 0}], ids=str)
def test_batches_are_padded_up_and_cut_back(options):
    @xr.graphed(buckets=[8, 2, 4], **options)
    def step(x):
        return plus(x)

    for rows in (3, 4, 1, 8, 5, 2, 0, 9, 9):
        values = np.arange(rows * 3, dtype="int32").reshape(rows, 3)
        np.testing.assert_array_equal(step(xr.to_device(values)).numpy(), values + 1, strict=True)
    assert tally(step) == (3, 4, 2)
    assert re.findall(r"x=Buffer\((\d), 3\)", step.explain()) == ["4", "2", "8"]


def test_stale_padding_spoils_no_real_rows():
    executor = xr.GraphExecutor(sum_rows, buckets=[8], batch_outputs=())
    for _ in range(2):
        assert np.isnan(executor(xr.to_device(np.full((8, 3), np.nan, "float32"))).numpy()).all()
        assert listed(executor(xr.to_device(np.ones((5, 3), "float32")))) == [5, 5, 5]


def test_padding_that_the_function_writes_is_reset_and_not_copied_back():
    executor = xr.GraphExecutor(lambda x: bump(x), buckets=[3], batch_outputs=(), pad_value=7)
    whole = ints(0, 0, 0)
    for turn in (1, 2, 3):
        assert listed(executor(whole[:1])) == [turn, 8, 8]
    assert listed(whole) == [3, 0, 0]


def test_a_padded_argument_that_is_returned_is_the_callers_own():
    executor = xr.GraphExecutor(bump, buckets=[4])
    for x in (ints(1), ints(1, 1), ints(1, 1, 1, 1)):
        assert executor(x) is x
        assert set(listed(x)) == {2}


def test_several_batch_arguments_and_outputs():
    @xr.graphed(buckets=[3], batch_args=(0, "z"), batch_outputs=("cut",), pad_value=(10, 200))
    def step(x, bias, z):
        total = add(x, z["rows"])
        return {"whole": total, "cut": [total, plus(x)], "bias": plus(bias)}

    for _ in range(3):
        result = step(ints(1), ints(5, 5), {"rows": ints(2)})
        assert (listed(result["whole"]), listed(result["bias"])) == ([3, 210, 210], [6, 6])
        assert list(map(listed, result["cut"])) == [[3], [2]]


def test_batch_outputs_by_position():
    executor = xr.GraphExecutor(lambda x: (sum_rows(x), x), buckets=[4], batch_outputs=[1])
    for rows in (3, 2, 1):
        sums, x = executor(xr.to_device(np.ones((rows, 4), "float32")))
        assert (listed(sums), x.shape) == ([rows] * 4, (rows, 4))


def test_one_batch_passed_twice_is_padded_once():
    executor = xr.GraphExecutor(lambda a, b: add(bump(a), b), buckets=[4], batch_args=(0, 1))
    for x in (ints(1), ints(1, 1), ints(1, 1, 1)):
        assert (listed(executor(x, x)), listed(x)) == ([4] * len(x), [2] * len(x))
    assert executor.capture_count == 1


def test_a_batch_that_overlaps_another_argument_is_not_padded():
    executor = xr.GraphExecutor(
        lambda x, row: (len(bump(x)), plus(row)), buckets=[4], batch_outputs=()
    )
    for _ in range(3):
        x = ints(1, 2)
        rows, result = executor(x, x[1:])
        assert (rows, listed(result), listed(x)) == (2, [4], [2, 3])
    assert "with no padding, because a batch is broadcast, or shares bytes" in executor.explain()


def test_graph_only_refuses_a_batch_beyond_the_buckets():
    executor = xr.GraphExecutor(plus, "graph_only", buckets=[2])
    executor.capture(ints(1))
    assert listed(executor(ints(1, 2))) == [2, 3]
    with pytest.raises(xr.CaptureError, match="larger bucket"):
        executor(ints(1, 2, 3))


@pytest.mark.parametrize("copy_outputs", [True, False])
@pytest.mark.parametrize("order", [range(1, 9), range(8, 0, -1), (4, 1, 6, 3, 8, 2, 7, 5)], ids=str)
def test_eight_buckets_need_little_more_than_the_largest(order, copy_outputs):
    def held(sizes):
        before = allocated()
        executor = xr.GraphExecutor(
            lambda x: plus(plus(plus(x))), buckets=sizes, copy_outputs=copy_outputs
        )
        for rows in [*sizes, *sizes]:
            values = np.full((rows, 4096), rows, "int32")
            np.testing.assert_array_equal(executor(xr.to_device(values)).numpy(), values + 3)
        assert (executor.capture_count, executor.replay_count) == (len(sizes), len(sizes))
        return allocated() - before

    assert held(order) <= 1.1 * held([8])


def test_a_queued_call_survives_the_capture_of_a_larger_bucket(stream, gate):
    executor = xr.GraphExecutor(lambda x: plus(plus(x)), buckets=[1, 1000])
    small, large = ints(1), ints(*[5] * 999)
    executor(small).numpy()
    stall = gate(stream)
    with stream:
        results = [executor(small), executor(large), executor(small), executor(large)]
    stall.open()
    assert [set(listed(result)) for result in results] == [{3}, {7}, {3}, {7}]


@pytest.mark.parametrize(
    ("error", "words", "options", "shapes"),
    [
        (ValueError, "one length", {"batch_args": (0, 1)}, [(2,), (3,)]),
        (ValueError, "first axis", {"batch_args": 0}, [(), (3,)]),
        (TypeError, "no array", {"batch_args": 0}, [None, (3,)]),
        (TypeError, "no array", {}, [None, ()]),
        (ValueError, "both", {"static_args": ["x"], "batch_args": 0}, [(2,), (3,)]),
        (ValueError, "batch_outputs", {"pad_value": 0}, [(2,), (3,)]),
        (ValueError, "batch_outputs lists 1", {"batch_outputs": [1]}, [(2,), (3,)]),
        (OverflowError, "", {"pad_value": 1 << 40}, [(2,), (3,)]),
    ],
)
def test_batches_that_make_no_sense(error, words, options, shapes):
    executor = xr.GraphExecutor(lambda x, y: plus(y), buckets=[4], **options)
    with pytest.raises(error, match=words or None):
        executor(*(None if shape is None else xr.zeros(shape, "int32") for shape in shapes))
    assert not executor.has_graph


def floats(values):
    return xr.to_device(np.asarray(values, "float32"))


def by_kernel(name, shape_of):
    def function(x):
        y = xr.empty(shape_of(*x.shape), "float32")
        launch(name, x, y, *x.shape)
        return y

    return function


ROW_WISE = {
    "pairs": by_kernel("pairs", lambda rows, columns: (rows, rows)),
    "transposed": by_kernel("transpose", lambda rows, columns: (columns, rows)),
    "flattened": lambda x: ROW_WISE["transposed"](ROW_WISE["transposed"](x)).reshape(-1),
    "beside a constant": lambda x: {"x": x, "eight": xr.zeros(8), "name": "kept"},
}
ACROSS_ROWS = {
    "centred": by_kernel("centre", lambda rows, columns: (rows, columns)),
    "largest": by_kernel("largest", lambda rows, columns: columns),
    "sums": sum_rows,
    "count": lambda x: (ROW_WISE["pairs"](x), len(x)),
    "last row": lambda x: ROW_WISE["pairs"](x)[-1],
    "at most two rows": lambda x: ROW_WISE["pairs"](x)[:2],
}


def plain_values(result):
    if isinstance(result, xr.Buffer):
        return result.shape, listed(result)
    if isinstance(result, (tuple, dict)):
        return [*map(plain_values, result.values() if isinstance(result, dict) else result)]
    return result


@pytest.mark.parametrize("name", [*ROW_WISE, *ACROSS_ROWS])
def test_padding_never_changes_a_result(name):
    function = (ROW_WISE | ACROSS_ROWS)[name]
    executor, rng = xr.graphed(function, buckets=[8]), np.random.default_rng(0)
    # Zeros, and then positive numbers, hide much of what padding does.
    for rows, scale in [(3, 0), (3, 0), (3, 1), (5, 1), (3, -1), (8, 1), (1, -1), (5, -1)] * 3:
        x = floats(scale * rng.integers(1, 9, (rows, 8)))
        assert plain_values(executor(x)) == plain_values(function(x))
    assert ("exact shapes" in executor.explain()) == (name in ACROSS_ROWS)
    assert executor.replay_count >= 16
    assert name in ACROSS_ROWS or tally(executor) == (1, 23, 0)


def test_every_array_of_the_batchs_length_is_padded():
    executor = xr.graphed(lambda x, bias, z: (add(x, z), plus(bias)), buckets=[4])
    for rows in (3, 2, 3, 1):
        total, bias = executor(ints(*[1] * rows), ints(*range(5)), ints(*[10] * rows))
        assert (listed(total), listed(bias)) == ([11] * rows, [1, 2, 3, 4, 5])
    assert tally(executor) == (1, 3, 0)


def test_a_test_of_padding_has_no_effect_on_state():
    calls, total = ints(0), ints(0, 0, 0, 0)
    counted = xr.graphed(lambda x: (bump(calls), bump(x))[1], buckets=[4])
    spilling = xr.graphed(lambda x: bump(total[: len(x)]), buckets=[4])
    for rows in (3, 3, 2, 3, 1):
        x = ints(*[1] * rows)
        assert listed(counted(x)) == [2] * rows
        spilling(x)
    assert (calls.item(), tally(counted)) == (5, (1, 4, 0))
    assert listed(total) == [5, 4, 3, 0]


def test_a_function_that_cannot_take_a_padded_batch_gets_exact_shapes():
    executor = xr.graphed(lambda x: plus(x.reshape(3, -1)), buckets=[4])
    assert [listed(executor(ints(i, 1, 2))) for i in range(3)] == [
        [[i], [2], [3]] for i in (1, 2, 3)
    ]
    assert tally(executor) == (1, 2, 0)
    assert "exact shapes" in executor.explain()


def test_a_small_effect_of_the_batchs_length_is_not_taken_for_rounding():
    def function(x):
        y = xr.zeros(2, "float64")
        launch("put", 1e9, y)
        launch("put", 1 / len(x), y[1:])
        return y

    executor = xr.graphed(function, buckets=[8])
    assert [listed(executor(ints(*range(7)))) for _ in range(4)] == [[1e9, 1 / 7]] * 4


@pytest.mark.parametrize("special", range(1, 9))
def test_a_length_that_the_function_treats_apart(special):
    step = xr.graphed(lambda x: plus(x, 100 if len(x) == special else 1), buckets=[8])
    for rows in (2, 2, 7, 5, 8, 3, 1, 4, 6) * 2:
        assert listed(step(ints(*[1] * rows))) == [101 if rows == special else 2] * rows


def test_a_length_is_tested_once(capsys):
    step = xr.graphed(lambda x: (print(end="."), plus(x))[1], buckets=[8])
    for rows in (8, 3, 5, 3, 5, 8):
        assert listed(step(ints(*[1] * rows))) == [2] * rows
    assert capsys.readouterr().out == "." * 4


def test_state_that_only_one_length_reaches_is_followed():
    settings = {"amount": 1}

    def rarely():
        return settings["amount"]

    step = xr.graphed(lambda x: plus(x, rarely() if len(x) == 5 else 1), buckets=[8])
    for settings["amount"], rows in ((1, 3), (1, 5), (1, 5), (2, 5), (2, 5), (2, 3), (2, 3)):
        assert listed(step(ints(*[1] * rows))) == [1 + (rarely() if rows == 5 else 1)] * rows
    assert tally(step) == (3, 4, 0)


@pytest.mark.parametrize("declared", [{"pad_value": 0}, {"batch_outputs": "y"}], ids=str)
@pytest.mark.parametrize("waits", [False, True], ids=["replayed", "direct"])
@pytest.mark.filterwarnings("ignore:graphed call")
def test_every_call_cuts_back_the_arrays_of_an_ordinary_object(declared, waits):
    state = Box(table=ints(1, 2))

    @xr.graphed(buckets=[8], **declared)
    def step(x):
        return Box(y=plus(x, x[0].item() if waits else 1), state=state)

    for rows in (3, 3, 4):
        result = step(ints(*[1] * rows))
        assert listed(result.y) == [2] * rows and result.state is state
    assert step.replay_count == (0 if waits else 2)


@pytest.mark.parametrize("options", [{}, {"pad_value": 0}], ids=["tested", "declared"])
@pytest.mark.parametrize("place", ["variable", "table"])
def test_a_trial_of_padding_repeats_no_write_that_it_cannot_undo(place, options):
    if place == "variable":
        module = xr.Module("__device__ int calls; __global__ void count() { calls++; }")
        count, calls, args = module["count"], module.symbol("calls").view("int32"), ()
    else:
        count = xr.Kernel("__global__ void count(int** table) { ++**table; }", "count")
        calls = xr.zeros(1, "int32")
        args = (xr.to_device(np.uint64([calls.ptr])),)

    @xr.graphed(buckets=[4, 8], **options)
    def step(x):
        xr.current_stream().launch(count, 1, 1, *args)
        return plus(x)

    for rows in (3, 3, 2, 4, 5):
        assert listed(step(ints(*[1] * rows))) == [2] * rows
    assert calls.item() == 5
    assert options or "exact" in step.explain()


def test_a_table_that_is_filled_after_the_capture_is_not_written_by_a_trial(run_script):
    result = run_script(
        """
        source = "__global__ void count(int** table) { if (*table) ++**table; }"
        count = xr.Kernel(source, "count")
        table, calls = xr.zeros(1, "uint64"), xr.zeros(1, "int32")

        @xr.graphed(buckets=[4])
        def step(x):
            xr.current_stream().launch(count, 1, 1, table)
            xr.current_stream().fill(x, 1)

        step(xr.zeros(4, "int32"))
        xr.current_stream().fill(table, calls.ptr)
        step(xr.zeros(3, "int32"))
        print(calls.item())
        """
    )
    assert result.stdout == "1\n"


def test_a_modules_table_of_constants_does_not_prevent_padding(run_script):
    source = """__device__ int table[] = {5, 7};
    __global__ void look_up(const int* x, int* y) { y[threadIdx.x] = table[x[threadIdx.x]]; }"""
    run_script(
        f"""
        look_up = xr.Kernel({source!r}, "look_up")

        @xr.graphed(buckets=[8])
        def step(x):
            xr.current_stream().launch(look_up, 1, x.size, x, y := xr.empty_like(x))
            return y

        for rows in (3, 2, 4, 5):
            assert step(xr.to_device([1] * rows, "int32")).numpy().tolist() == [7] * rows
        assert step.capture_count == 1, step.explain()
        """
    )


def test_a_trial_of_padding_puts_a_modules_variables_back(run_script):
    result = run_script(
        """
        module = xr.Module("__device__ int calls; __global__ void count(int* x) { calls++; }")
        kernel = module["count"]
        count = xr.graphed(lambda x: xr.current_stream().launch(kernel, 1, 1, x), buckets=[8])
        for rows in (3, 3, 2):
            count(xr.to_device([1] * rows, "int32"))
        print(module.symbol("calls").view("int32").item())
        """
    )
    assert result.stdout == "3\n"
