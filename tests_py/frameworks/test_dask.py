"""xpuruntime.dask, on a real cluster of two worker processes on loopback."""

import os
import signal

import numpy as np
import pytest
from support import PATIENCE

import xpuruntime as xr

distributed = pytest.importorskip("distributed", reason="Dask is not installed")
da = pytest.importorskip("dask.array", reason="Dask is not installed")
xd = pytest.importorskip("xpuruntime.dask")

LIMIT = 256 << 20


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # The scheduler serves its health pages even with the dashboard off.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("dask")),
    ) as cluster:
        yield cluster


@pytest.fixture
def specs(device):
    return [str(device), "cpu:2"]


@pytest.fixture
def client(cluster, specs):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2, timeout=PATIENCE)
        client.register_plugin(xd.DevicePlugin(specs, memory_limit="256 MiB"))
        yield client
        client.unregister_worker_plugin(xd.DevicePlugin.name)


def settings(client):
    def current():
        return str(xr.current_device()), xr.current_device().memory.limit

    workers = client.nthreads()
    return sorted(client.gather([client.submit(current, workers=w, pure=False) for w in workers]))


def adder(add):
    def stage(value):
        x, y = value if isinstance(value, tuple) else (value, value)
        total = xr.empty_like(x)
        xr.current_stream().launch(add, x.size // 256 + 1, 256, x, y, total, x.size)
        return total

    return stage


def test_each_worker_gets_its_device_and_limit(client, specs):
    assert settings(client) == [(spec, LIMIT) for spec in sorted(specs)]
    with pytest.raises(xr.OutOfMemoryError):
        client.submit(xr.empty, 2 * LIMIT, "uint8").result(PATIENCE)


def test_buffers_and_kernels_travel_between_workers(client, kernels):
    first, second = client.nthreads()

    def double(kernel, x):
        assert x.device is xr.current_device()
        xr.current_stream().launch(kernel, 1, 32, x, x, x, x.size)
        return x

    made = client.submit(xr.to_device, [1.0, 2.0], "float32", workers=first)
    doubled = client.submit(double, kernels.add, made, workers=second)
    assert doubled.result(PATIENCE).numpy().tolist() == [2.0, 4.0]


@pytest.mark.parametrize("batch_rows", [None, 7])
def test_a_pipeline_maps_blocks(client, kernels, batch_rows):
    values = np.arange(100 * 60, dtype="float32").reshape(100, 60)
    x, pipeline = da.from_array(values, chunks=(30, 25)), xr.Pipeline(adder(kernels.add))
    doubled = xd.map_blocks(pipeline, x, batch_rows=batch_rows)
    tripled = xd.map_blocks(pipeline, x, doubled, batch_rows=batch_rows)
    np.testing.assert_array_equal(tripled.compute(), values * 3)
    with pytest.raises(TypeError, match="dtype='float32'"):
        xd.map_blocks(pipeline, x, dtype="int8").compute()


def test_a_worker_killed_in_mid_job(client, kernels, specs, tmp_path):
    double, marker, tester = adder(kernels.add), tmp_path / "killed", os.getpid()

    def fatal_once(x):
        if x.numpy()[0] == 5000 and not marker.exists() and os.getpid() != tester:
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return double(x)

    x = da.arange(12_000, chunks=1000, dtype="float32")
    result = client.compute(xd.map_blocks(xr.Pipeline(fatal_once), x)).result(PATIENCE)
    assert marker.exists()
    np.testing.assert_array_equal(result, np.arange(12_000) * 2)
    client.wait_for_workers(2, timeout=PATIENCE)
    assert settings(client) == [(spec, LIMIT) for spec in sorted(specs)]


def test_bad_arguments():
    for options in ({"devices": []}, {"memory_limit": 0}, {"memory_limit": "plenty"}):
        with pytest.raises(ValueError):
            xd.DevicePlugin(**options)
    pipeline = xr.Pipeline(id, device="cpu")
    for arguments in [(id, da.ones(4)), (pipeline,), (pipeline, np.ones(4))]:
        with pytest.raises(TypeError):
            xd.map_blocks(*arguments)
