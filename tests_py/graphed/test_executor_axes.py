"""Buckets on several axes, and on others than the first."""

import functools
import math
import pickle
import re

import numpy as np
import pytest
from graph_support import add, allocated, bump, listed, plus, tally

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")

BUCKETS = {0: (4,), 1: (8,)}
# Among them are equal lengths, equal shares of padding, full axes and lengths of 1.
SHAPES = [(2, 4), (2, 4), (3, 3), (4, 5), (1, 8), (3, 7), (1, 1), (4, 8), (2, 5), (4, 1), (2, 4)]
SOURCE = """
#define EACH(i, n) for (int i = threadIdx.x; i < n; i += blockDim.x)
__global__ void pairs(const int* x, int* y, int b, int n) {
    EACH(i, b * n * n) y[i] = 100 * x[i / n] + x[i / (n * n) * n + i % n];
}
__global__ void transpose(const int* x, int* y, int b, int n) {
    EACH(i, b * n) y[i % n * b + i / n] = x[i];
}
__global__ void heads(const int* x, int* y, int b, int n) {
    EACH(i, b * 2 * n) y[i] = x[i / (2 * n) * n + i % n] + 1000 * (i / n % 2);
}
__global__ void first(const int* x, int* y, int b, int n) {
    EACH(i, b * 8) y[i] = x[i / 8 * n] + i % 8;
}
__global__ void last(const int* x, int* y, int b, int n) { EACH(i, b) y[i] = x[i * n + n - 1]; }
__global__ void largest(const int* x, int* y, int b, int n) {
    EACH(i, b) for (int j = 0; j < n; j++) y[i] = j && y[i] > x[i * n + j] ? y[i] : x[i * n + j];
}
__global__ void masked_sum(const int* x, const int* mask, int keep, int* y, int b, int n) {
    EACH(i, b) {
        y[i] = 0;
        for (int j = i * n; j < i * n + n; j++) if (mask[j] == keep) y[i] += x[j] + 1;
    }
}
"""


@functools.cache
def _module_on(spec):
    return xr.Module(SOURCE, *re.findall(r"void (\w+)", SOURCE))


def run(name, shape, x, *others):
    y, module = xr.empty(shape, "int32"), _module_on(str(xr.current_device()))
    xr.current_stream().launch(module[name], 1, 32, x, *others, y, *x.shape)
    return y


def by_kernel(name, shape_of):
    return lambda x: run(name, shape_of(*x.shape), x)


def masked_sum(x, mask, keep=1):
    return run("masked_sum", len(x), x, mask, keep)


def random_ints(rng, shape, low=2, high=90):
    return xr.to_device(rng.integers(low, high, shape).astype("int32"))


def assert_same(got, expected):
    np.testing.assert_array_equal(got.numpy(), expected.numpy(), strict=True)


HARMLESS = {
    "itemwise": plus,
    "two axes follow the sequence": by_kernel("pairs", lambda b, n: (b, n, n)),
    "those flattened": by_kernel("pairs", lambda b, n: (b, n * n)),
    "transposed": by_kernel("transpose", lambda b, n: (n, b)),
    "flattened": lambda x: plus(x).reshape(-1),
    "flattened by position": by_kernel("transpose", lambda b, n: n * b),
    "heads in the batch": by_kernel("heads", lambda b, n: (b * 2, n)),
    "heads in the sequence": by_kernel("heads", lambda b, n: (b, 2 * n)),
    "all flattened": by_kernel("heads", lambda b, n: b * 2 * n),
    "as wide as a bucket": by_kernel("first", lambda b, n: (b, 8)),
}
HARMFUL = {
    "last": by_kernel("last", lambda b, n: b),
    "largest": by_kernel("largest", lambda b, n: b),
    "the length": lambda x: plus(x, x.shape[1]),
    "a length apart": lambda x: plus(x, 5 if x.shape[1] == 7 else 1),
    "a pair apart": lambda x: plus(x, 5 if x.shape == (2, 5) else 1),
    "a view of the argument": lambda x: (plus(x), x.reshape(-1))[1],
}


@pytest.mark.parametrize("copy_outputs", [True, False])
@pytest.mark.parametrize("name", [*HARMLESS, *HARMFUL])
def test_padding_never_changes_a_result(name, copy_outputs):
    function, rng = (HARMLESS | HARMFUL)[name], np.random.default_rng(0)
    executor = xr.graphed(function, buckets=BUCKETS, copy_outputs=copy_outputs)
    for low, high in ((2, 90), (-90, -2), (2, 90)):
        for shape in SHAPES:
            x = random_ints(rng, shape, low, high)
            assert_same(executor(x), function(x))
    assert ("exact shapes" in executor.explain()) == (name in HARMFUL)
    assert name in HARMFUL or tally(executor) == (1, 3 * len(SHAPES) - 1, 0)


@pytest.mark.parametrize("name", HARMLESS)
def test_declared_padding_runs_only_until_the_results_axes_are_known(name, capsys):
    function, rng = HARMLESS[name], np.random.default_rng(0)
    executor = xr.graphed(lambda x: (print(end="."), function(x))[1], buckets=BUCKETS, pad_value=-1)
    for shape in SHAPES:
        x = random_ints(rng, shape)
        assert_same(executor(x), function(x))
    assert tally(executor) == (1, len(SHAPES) - 1, 0)
    assert len(capsys.readouterr().out) <= 4


def test_an_axis_that_padding_spoils_leaves_the_other_padded():
    executor, rng = xr.graphed(HARMFUL["last"], buckets=BUCKETS), np.random.default_rng(0)
    for rows in (3, 3, 3, 2, 1, 4, 2):
        x = random_ints(rng, (rows, 5))
        assert_same(executor(x), HARMFUL["last"](x))
    assert tally(executor) == (2, 4, 1)
    assert "axis 1 is not padded" in executor.explain() and "Buffer(4, 5)" in executor.explain()


def test_exact_shapes_back_off():
    executor, rng = xr.graphed(HARMFUL["last"], buckets={1: [512]}), np.random.default_rng(0)
    for length in range(1, 100):
        x = random_ints(rng, (2, length))
        assert_same(executor(x), HARMFUL["last"](x))
    assert executor.capture_count < 15


@pytest.mark.parametrize(
    ("keep", "options", "is_padded"),
    [
        (1, {}, True),
        (0, {}, False),
        (0, {"pad_value": {"mask": 1}}, True),
        (0, {"pad_value": {1: 1, "x": 77}}, True),
        (0, {"pad_value": (0, 1), "batch_args": ("x", "mask")}, True),
        (0, {"pad_value": {"mask": 1}, "batch_outputs": 0}, True),
        (0, {"pad_value": {"x": 1}}, False),
    ],
    ids=str,
)
def test_a_mask_hides_the_padding(keep, options, is_padded):
    executor = xr.graphed(masked_sum, buckets=BUCKETS, **options)
    rng = np.random.default_rng(0)
    for shape in SHAPES * 2:
        x, mask = random_ints(rng, shape), random_ints(rng, shape, 0, 2)
        assert_same(executor(mask=mask, x=x, keep=keep), masked_sum(x, mask, keep))
    assert (tally(executor) == (1, 2 * len(SHAPES) - 1, 0)) == is_padded


def test_a_mask_does_not_excuse_data_that_ignores_it():
    def function(x, mask):
        return add(HARMFUL["largest"](x), masked_sum(x, mask))

    executor, rng = xr.graphed(function, buckets=BUCKETS), np.random.default_rng(0)
    for low, high in [(2, 90)] * 3 + [(-90, -2)] * 3:
        x, mask = random_ints(rng, (3, 5), low, high), random_ints(rng, (3, 5), 0, 2)
        assert_same(executor(x, mask), function(x, mask))


def test_padding_that_only_a_short_batch_exposes_is_noticed():
    def function(x):
        return HARMFUL["largest"](x[:3].reshape(1, -1))

    executor, rng = xr.graphed(function, buckets=[8]), np.random.default_rng(0)
    for rows, low, high in [(5, 2, 90)] * 2 + [(2, 2, 90), (2, -90, -2)]:
        x = random_ints(rng, rows, low, high)
        assert_same(executor(x), function(x))


def test_arrays_are_padded_on_the_axes_where_they_are_as_long():
    def function(x, labels, shared, table):
        return plus(x), plus(labels), plus(shared), plus(table, table.shape[1])

    executor, rng = xr.graphed(function, buckets=BUCKETS), np.random.default_rng(0)
    for b, n in [(2, 4), (3, 5), (3, 7), (2, 6), (2, 6), (2, 3), (3, 5)]:
        given = [random_ints(rng, shape) for shape in ((b, n), b, (1, n), (b, 6))]
        for pair in zip(executor(*given), function(*given), strict=True):
            assert_same(*pair)
    listing = "x=Buffer(4, 8), labels=Buffer(4,), shared=Buffer(1, 8), table=Buffer(4, 6)"
    assert listing in executor.explain()


@pytest.mark.parametrize("buckets", [{-1: [8]}, {0: [4], -1: [8]}], ids=str)
def test_a_negative_axis_counts_from_each_arrays_end(buckets):
    executor = xr.graphed(lambda x, mask: add(x, mask.reshape(x.shape)), buckets=buckets)
    rng = np.random.default_rng(0)
    for n in (3, 5, 8, 1, 5):
        x, mask = random_ints(rng, (3, n)), random_ints(rng, (3, 1, 1, n))
        assert_same(executor(x, mask), add(x, mask.reshape(x.shape)))
    assert tally(executor) == (1, 4, 0)


@pytest.mark.parametrize("options", [{}, {"pad_value": 7}, {"batch_outputs": 0}], ids=str)
def test_an_argument_that_is_written_and_returned_is_the_callers_own(options):
    executor, rng = xr.graphed(bump, buckets=BUCKETS, **options), np.random.default_rng(0)
    for shape in [*SHAPES, (0, 3), (3, 0)] * 2:
        before = (x := random_ints(rng, shape)).numpy()
        assert executor(x) is x
        np.testing.assert_array_equal(x.numpy(), before + 1)
    assert executor.capture_count == 1


@pytest.mark.parametrize("waits", [False, True], ids=["replayed", "direct"])
@pytest.mark.filterwarnings("ignore:graphed call")
def test_batch_outputs_says_which_axes_a_result_follows(waits):
    names = {
        "same": "itemwise",
        "pairs": "two axes follow the sequence",
        "wide": "as wide as a bucket",
    }
    follows = {"same": None, "pairs": (0, 1, 1), "wide": (0,)}

    @xr.graphed(buckets=BUCKETS, batch_outputs=follows, pad_value=9)
    def step(x):
        if waits:
            x.numpy()
        return {"whole": plus(x), **{key: HARMLESS[name](x) for key, name in names.items()}}

    rng = np.random.default_rng(0)
    for b, n in SHAPES:
        result = step(x := random_ints(rng, (b, n)))
        for key, name in names.items():
            assert_same(result[key], HARMLESS[name](x))
        padded = np.pad(x.numpy(), ((0, 4 - b), (0, 8 - n)), constant_values=9)
        assert listed(result["whole"]) == (padded + 1).tolist()
    assert step.replay_count == (0 if waits else len(SHAPES) - 1)


def test_a_larger_bucket_serves_until_a_smaller_has_earned_its_graph():
    executor = xr.graphed(plus, buckets={0: (1, 4), 1: (8, 64)})
    large, small = xr.zeros((3, 50), "int32"), xr.to_device(np.int32([[1, 2, 3]]))
    executor(large)
    counts = []
    for _ in range(110):
        assert listed(executor(small)) == [[2, 3, 4]]
        counts.append(executor.capture_count)
    assert (counts[90], counts[-1], executor.direct_count) == (1, 2, 0)
    executor.capture(xr.zeros((2, 2), "int32"))
    assert re.findall(r"Buffer\((\d+, \d+)\)", executor.explain()) == ["4, 64", "1, 8", "4, 8"]


def test_a_further_bucket_is_captured_in_place_of_a_run_and_has_its_effects_once():
    log, calls = [], xr.zeros(1, "int32")

    def function(x):
        if x.shape[1] > 16:
            log.append(x.shape[1])
        bump(calls)
        return plus(x)

    executor = xr.graphed(function, buckets={0: [4], 1: [8, 16, 32]})
    for n in (5, 5, 12, 12, 20):
        assert listed(executor(xr.to_device(np.ones((2, n), "int32")))) == [[2] * n] * 2
    assert (calls.item(), log, tally(executor)) == (5, [20], (2, 2, 1))


def test_graph_only_uses_any_graph_that_holds_the_call():
    executor = xr.graphed(plus, mode="graph_only", buckets={0: (1, 4), 1: (8, 64)})
    executor.capture(xr.zeros((4, 8), "int32"))
    for _ in range(110):
        assert listed(executor(xr.to_device(np.int32([[1, 2]])))) == [[2, 3]]
    with pytest.raises(xr.CaptureError, match="no graph fits"):
        executor(xr.zeros((1, 9), "int32"))
    with pytest.raises(xr.CaptureError, match=r"no bucket holds the lengths \{0: 1, 1: 65\}"):
        executor(xr.zeros((1, 65), "int32"))


def test_nine_buckets_need_little_more_than_the_largest():
    buckets = {0: (1, 4, 16), 1: (1024, 2048, 4096)}

    def held(shapes):
        before, executor = allocated(), xr.graphed(lambda x: plus(plus(x)), buckets=buckets)
        for shape in shapes:
            executor.capture(xr.zeros(shape, "int32"))
        assert executor.capture_count == len(shapes)
        return allocated() - before

    shapes = sorted(((b, n) for b in buckets[0] for n in buckets[1]), key=math.prod)
    assert held(shapes) <= 1.1 * held(shapes[-1:])


def test_the_options_are_pickled():
    options = {"buckets": BUCKETS, "pad_value": {"mask": 1}, "batch_outputs": {0: (0,)}}
    executor = pickle.loads(pickle.dumps(xr.graphed(masked_sum, **options)))
    for b, n in ((2, 3), (3, 5)):
        zeros = xr.zeros((b, n), "int32")
        assert listed(executor(zeros, xr.zeros_like(zeros), 0)) == [n] * b
    assert tally(executor) == (1, 1, 0)


@pytest.mark.parametrize(
    ("error", "words", "options"),
    [
        (ValueError, "empty", {"buckets": {}}),
        (ValueError, "empty", {"buckets": {0: [4], 1: []}}),
        (TypeError, "for each axis", {"buckets": {1: 8}}),
        (TypeError, "an axis of buckets", {"buckets": {"x": [8]}}),
        (TypeError, "no array to pad on axis 2", {"buckets": {2: [8]}}),
        (ValueError, "axis 1 of one length", {"batch_args": ("x", "y")}),
        (ValueError, "lists 'z'", {"pad_value": {"z": 1}}),
        (ValueError, "list it in batch_args", {"pad_value": {"y": 1}, "batch_args": "x"}),
        (ValueError, "in place", {"pad_value": {"y": 1}, "static_args": 1}),
        (TypeError, "a number", {"pad_value": {"y": None}}),
        (ValueError, "that it follows", {"batch_outputs": {0: (0, 2)}}),
        (ValueError, "dict of the axes", {"batch_outputs": 0}),
        (ValueError, "cannot be cut back", {"batch_outputs": {0: (0, 1)}}),
    ],
)
def test_options_that_make_no_sense(error, words, options):
    with pytest.raises(error, match=words):
        executor = xr.graphed(lambda x, y: plus(y), **{"buckets": BUCKETS, **options})
        executor(xr.zeros((2, 3), "int32"), xr.zeros((2, 5), "int32"))
