"""Nested batches and results of a Pipeline, and how a stage is called with them."""

import collections
import dataclasses
import pathlib
import pickle
import types

import numpy as np
import pytest

import xpuruntime as xr

Pair = collections.namedtuple("Pair", "image label")


@dataclasses.dataclass(frozen=True, slots=True)
class Sample:
    pair: Pair
    name: str


class Custom:
    def __init__(self, values):
        self.values, self.count = values, len(values)


def same(x):
    return x


def floats(*values):
    return np.array(values, "float32")


def only(stages, batch, **options):
    (result,) = xr.Pipeline(*stages, **options).map([batch])
    return result


def test_every_container_keeps_its_type_and_its_other_leaves(device):
    path, seen = pathlib.Path("a.png"), []
    batch = collections.OrderedDict(
        sample=Sample(Pair(floats(1), 7), "first"),
        more=[floats(2), None, (floats(3), b"raw")],
        space=types.SimpleNamespace(x=floats(4)),
        custom=Custom(floats(5)),
        ids=[1, 2, 3],
        path=path,
    )

    def arrays(b):
        first, more = b["sample"].pair.image, b["more"]
        return [first, more[0], more[2][0], b["space"].x, b["custom"].values]

    def look(b):
        seen.extend(map(type, arrays(b)))
        return b

    result = only([look, look], batch)
    assert seen == [xr.Buffer] * 10
    assert [(type(a), *a) for a in arrays(result)] == [(np.ndarray, i) for i in range(1, 6)]
    assert type(result) is collections.OrderedDict and list(result) == list(batch)
    sample, more = result["sample"], result["more"]
    assert (type(sample), sample.name, sample.pair.label) == (Sample, "first", 7)
    assert (more[1], more[2][1], result["ids"]) == (None, b"raw", [1, 2, 3])
    assert result["path"] is path and result["custom"].count == 1
    assert type(batch["custom"].values) is np.ndarray


def test_a_source_and_a_stage_may_refill_their_containers(device):
    def source():
        batch = {"x": floats(0), "names": [""], "objects": np.array([None])}
        for i in range(6):
            batch["x"][0] = batch["objects"][0] = i
            batch["names"][0] = str(i)
            yield batch

    out, count = {}, np.zeros(1, int)

    def stage(batch):
        count[0] += 1
        out.update(batch, count=count)
        return out

    results = list(xr.Pipeline(stage).map(source()))
    got = [(r["x"][0], r["names"], r["objects"][0], r["count"][0]) for r in results]
    assert got == [(i, [str(i)], i, i + 1) for i in range(6)]


def test_an_array_that_comes_twice_is_two_arrays(device):
    def clear_one(x, y):
        xr.current_stream().fill(y, 0)
        return x, x, y

    ones = floats(1)
    a, b, c = only([clear_one], (ones, ones))
    a += 1
    assert (a[0], b[0], c[0]) == (2, 1, 0)


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        (lambda x: x["y"], 2),
        (lambda x, y: y, 2),
        (lambda y, x: y, 2),
        (lambda x, y=None, z=None: y, 2),
        (lambda z=None, y=None, x=None: y, 2),
        (lambda x, **rest: rest["y"], 2),
        (lambda **batch: batch["x"], 1),
        (lambda *, x, y: x, 1),
        (lambda batch, y=None: batch["x"], 1),
        (lambda x, scale=2: x["y"], 2),
        (lambda *args, **kwargs: args[0]["x"], 1),
    ],
)
def test_a_dict_goes_by_keyword_to_parameters_that_name_it(device, stage, expected):
    assert only([stage], {"x": floats(1), "y": floats(2)}) == expected


def test_a_list_is_spread_as_a_tuple_is(device):
    assert only([lambda x, y, name: {name: y}], [floats(1), floats(2), "y"]) == {"y": 2}
    assert only([lambda x, y=None: x[1]], [floats(1), floats(2)]) == 2


@pytest.mark.parametrize("stage", [lambda x, y: x, lambda x, y=0: x, lambda x=0, y=0: x])
def test_no_key_is_dropped(device, stage):
    with pytest.raises(TypeError, match=r"unexpected keyword argument 'z'.*stage 0"):
        only([stage], {"x": floats(1), "y": floats(2), "z": 3})


def test_a_batch_of_plain_numbers_is_one_array(device):
    results = xr.Pipeline(same).map([[[1, 2], [3, 4]], 2.5, range(2), memoryview(b"ab")])
    assert [each.tolist() for each in results] == [[[1, 2], [3, 4]], 2.5, [0, 1], [97, 98]]


def test_what_cannot_be_a_batch_or_a_result(device):
    for batch in ({"input_ids": [[1, 2]]}, ["some", "text"], None, ()):
        with pytest.raises(TypeError, match=r"no array of numbers.*batch 0"):
            only([same], batch)
    with pytest.raises(TypeError, match=r"dict with no device array.*stage 0"):
        only([lambda x: {"sum": x.item()}], floats(1))
    endless = [floats(1)]
    endless.append(endless)
    with pytest.raises(TypeError, match="holds arrays and itself"):
        only([same], endless)
    del endless[0]
    assert only([same], (floats(1), endless))[1] is endless


def test_arrays_must_name_a_library_of_the_device():
    with pytest.raises(ValueError, match='"buffer", "torch" or "cupy"'):
        xr.Pipeline(same, arrays="jax")
    with pytest.raises(TypeError, match='"buffer", "torch" or "cupy"'):
        xr.Pipeline(same, arrays=np)
    with pytest.raises(ValueError, match="CuPy has no arrays on cpu"):
        xr.Pipeline(same, arrays="cupy", device="cpu")


def test_a_library_that_is_missing_is_named(run_script):
    result = run_script("""
        import sys
        sys.modules["torch"] = None
        try:
            xr.Pipeline(abs, arrays="torch")
        except ImportError as error:
            print(error)
        """)
    assert 'arrays="torch" needs torch' in result.stdout


def test_a_pickle_from_before_there_was_a_choice_of_arrays_loads(device):
    pickled = b"cxpuruntime._pickling\nload\n(I1\nVpipeline\n(cbuiltins\nabs\ntI5\nI00\ntR."
    pipeline = pickle.loads(pickled)
    assert (pipeline.depth, pipeline.arrays) == (5, "buffer")
