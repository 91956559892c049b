"""Naming devices, their facts, and the choice of the default one."""

import pytest
from support import PATIENCE, opening_soon, run_script

import xpuruntime as xr

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "XPURUNTIME_DEVICE": None}


def test_spellings_name_one_device(device):
    for spec in (device.kind, device.kind.upper(), f"{device.kind.title()}:0", str(device)):
        assert xr.Device(spec) == device
        assert hash(xr.Device(spec)) == hash(device)
    assert str(device) == f"{device.kind}:0"
    assert str(device) in repr(device)


def test_an_integer_is_a_cuda_index(gpu):
    assert xr.Device(0) == gpu


def test_no_spec_is_the_current_device(device, other_device):
    assert xr.Device() == device
    with other_device:
        assert xr.Device() == other_device


def test_devices_with_different_indices_differ():
    first, second = xr.Device("cpu"), xr.Device("cpu:1")
    assert first != second
    assert (second.kind, second.index) == ("cpu", 1)
    assert first.default_stream != second.default_stream


def test_facts(device):
    assert device.kind in ("cpu", "cuda")
    assert device.index == 0
    assert device.name.strip()
    assert 0 < device.free_memory <= device.total_memory
    assert device.sm_count >= 1
    assert device.compute_capability >= (5, 0)
    assert device.max_shared_memory >= 48 << 10
    least, greatest = device.priority_range
    assert greatest < least == 0


def test_devices_lists_every_gpu_and_then_the_host():
    *gpus, host = xr.devices()
    assert str(host) == "cpu:0"
    assert [str(each) for each in gpus] == [f"cuda:{index}" for index in range(len(gpus))]
    assert xr.cuda_available() is bool(gpus)


@pytest.mark.parametrize(
    "spec", ["gpu", "cpu:", "cpu:x", "cpu:-1", "cuda:-1", "cpu:0:0", "cpu:1.0", ":0", "cpu\0", -1]
)
def test_malformed_spec(spec):
    with pytest.raises(ValueError):
        xr.Device(spec)


@pytest.mark.parametrize("spec", [1.0, b"cpu", ["cpu"]])
def test_spec_of_the_wrong_type(spec):
    with pytest.raises(TypeError):
        xr.Device(spec)


@pytest.mark.parametrize("spec", ["cuda:999", "cpu:999", 999])
def test_absent_device(spec):
    with pytest.raises(xr.NoDeviceError):
        xr.Device(spec)


def test_a_device_has_one_manager_and_one_default_stream(device):
    assert device.memory is xr.MemoryManager(device) is xr.MemoryManager()
    assert device.default_stream == xr.Device(str(device)).default_stream
    assert device.default_stream.device == device


def test_create_stream(device, other_device):
    with other_device:
        stream = device.create_stream(priority=-1, non_blocking=True)
    assert (stream.device, stream.priority, stream.non_blocking) == (device, -1, True)


def test_record_event_follows_queued_work(device, gate):
    closed = gate(device.default_stream)
    event = device.record_event()
    assert not event.query()
    closed.open()
    event.synchronize(timeout=PATIENCE)


def test_synchronize_waits_for_every_stream(device, gate):
    streams = [xr.Stream(non_blocking=True), xr.Stream(), device.default_stream]
    for stalled in streams:
        with opening_soon(gate(stalled)):
            device.synchronize(timeout=PATIENCE)
            assert stalled.query()


def test_synchronize_waits_for_the_work_of_a_closed_stream(device, stream, gate):
    closed = gate(stream)
    event = stream.record_event()
    stream.close()
    with opening_soon(closed):
        device.synchronize(timeout=PATIENCE)
        assert event.query()


def test_devices_do_not_wait_for_each_other(device, other_device, gate):
    gate(other_device.default_stream)
    device.synchronize(timeout=PATIENCE)
    assert not other_device.default_stream.query()


def test_the_environment_chooses_the_default():
    result = run_script("print(xr.current_device(), xr.empty(1).device)", device="CPU:2")
    assert result.stdout.split() == ["cpu:2", "cpu:2"]


def test_the_default_is_the_first_device_listed():
    result = run_script("print(xr.current_device())", env={"XPURUNTIME_DEVICE": None})
    assert result.stdout.strip() == str(xr.devices()[0])


def test_a_bad_default_names_the_variable():
    result = run_script("xr.current_device()", device="abacus", returncode=1)
    assert "ValueError" in result.stderr
    assert "XPURUNTIME_DEVICE" in result.stderr.splitlines()[-1]


def test_without_a_gpu_the_host_is_the_default_and_asking_for_one_raises():
    result = run_script(
        """
        assert not xr.cuda_available()
        assert [str(each) for each in xr.devices()] == ["cpu:0"] == [str(xr.current_device())]
        try:
            xr.Device("cuda")
        except xr.NoDeviceError as error:
            print(error)
        """,
        env=NO_GPU,
    )
    assert "driver" in result.stdout or "GPU" in result.stdout


def test_a_default_that_is_absent_does_not_fall_back():
    result = run_script("xr.empty(1)", env=NO_GPU | {"XPURUNTIME_DEVICE": "cuda"}, returncode=1)
    assert "NoDeviceError" in result.stderr
