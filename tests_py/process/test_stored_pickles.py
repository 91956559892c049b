"""Pickles that release 0.1.0 wrote, with NumPy 1.26, load and work. Never write them again."""

import pathlib
import pickle

import numpy as np
import pytest
from libraries import require

import xpuruntime as xr

FOLDER = pathlib.Path(__file__).with_name("pickles-0.1.0")
GRID = [[0, 1, 2], [3, 4, 5]]


def stored(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def test_buffers(device):
    *grids, records = stored("buffers")
    assert [grid.kind for grid in grids] == ["device", "pinned", "managed"]
    for grid in grids:
        assert (grid.device, grid.dtype, grid.numpy().tolist()) == (device, "int16", GRID)
    assert (records.dtype.names, records.item()) == (("a", "b"), (1, 2.5))
    assert stored("host_view").tolist() == GRID


def test_a_module_with_its_option_and_variable(device):
    module, scale = stored("kernels")
    x = xr.to_device([4], "int32")
    xr.current_stream().launch(scale, 1, 1, x)  # x * factor + OFFSET
    xr.current_stream().launch(module["negate"], 1, 1, x)
    assert (x.item(), list(module)) == (-41, ["scale<int>", "negate"])
    assert scale.module is module


def test_a_pipeline(device):
    pipeline = stored("pipeline")
    results = pipeline.map(np.full(2, n, "float32") for n in range(3))
    assert [result.tolist() for result in results] == [[3, 3], [4, 4], [5, 5]]
    assert (pipeline.depth, pipeline.arrays) == (5, "buffer")


@pytest.mark.parametrize(
    ("name", "added", "graphs"),
    [
        ("plain", 1, 2),
        ("by_name", 2, 2),
        ("method", 3, 2),
        ("static", 1, 2),
        ("buckets", 1, 1),
        ("declared", 1, 1),
    ],
)
def test_a_graphed_function(device, name, added, graphs):
    function = stored("graphed")[name]
    function.reset()  # the one that is found by its name is shared
    arrays = [np.arange(n, dtype="float32") for n in (2, 3)]
    for array, x in [(array, xr.to_device(array)) for array in arrays] * 2:
        assert function(x).numpy().tolist() == (array + added).tolist()
    assert (function.capture_count, function.replay_count) == (graphs, 4 - graphs)


def test_settings_and_figures():
    require("tblib")  # Dask had it pickle exceptions in the process that wrote these
    values = stored("values")
    assert values["device"] is xr.Device("cpu:1")
    assert (values["error"].code, values["error"].name) == (700, "CUDA_ERROR_ILLEGAL_ADDRESS")
    assert values["config"] == xr.StreamConfig(priority=-1, non_blocking=True)
    assert (values["state"], values["nodes"][0].name) == (xr.GraphState.READY, "add")
    assert values["memory"].reserved >= values["segments"][0].blocks[0].size > 0
    assert (values["pool"].size, values["benchmark"].repeats, values["rate"].threads) == (2, 3, 2)
    assert "add" in [span.name for span in values["spans"] if span.kind == "kernel"]
    assert values["samples"][0].device == "cpu:0"
    assert values["summary"]["add"].calls == 1
    assert "16 B" in str(values["summary"])


def test_a_dask_plugin():
    require("distributed")
    from xpuruntime.dask import DevicePlugin

    assert vars(stored("dask_plugin")) == vars(DevicePlugin("cpu", memory_limit="1 GiB"))
