"""`python -m xpuruntime`, and the remedies named for what a machine lacks."""

import ctypes
import re

import pytest
from support import run_python, run_script

import xpuruntime as xr

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}  # opening one takes seconds
NO_COMPILER = NO_GPU | {"CXX": "no-such-compiler"}


def diagnose(**options):
    """Returns what the command says about each topic."""
    result = run_python("-m", "xpuruntime", **options)
    assert result.stderr == ""
    assert xr.__version__ in result.stdout.splitlines()[0]
    return dict(re.findall(r"^(\S.*?)  +(.*(?:\n .*)*)", result.stdout, re.MULTILINE))


def test_it_lists_the_devices_and_the_tools(device):
    report = diagnose(device=device)
    assert report["default device"] == str(device)
    for each in xr.devices():
        assert each.name in report[str(each)]
    assert {"CUDA driver", "NVRTC", "CUDA headers", "nvcc", "C++ compiler"} <= set(report)


def test_it_reports_a_bad_default_and_goes_on():
    report = diagnose(device="abacus", env=NO_GPU)
    assert "XPURUNTIME_DEVICE" in report["default device"]
    assert "cpu:0" in report


def test_a_missing_host_compiler_is_named_with_its_remedy(tmp_path):
    reported = diagnose(env=NO_COMPILER)["C++ compiler"]
    raised = run_script(
        """
        assert xr.zeros(1).item() == 0, "only kernels need the compiler"
        xr.Kernel("__global__ void nop() {}", "nop")
        """,
        device="cpu",
        env=NO_COMPILER | {"XPURUNTIME_CACHE_DIR": tmp_path},
        returncode=1,
    ).stderr.splitlines()[-1]
    assert "CompileError" in raised
    for message in (reported, raised):
        assert "no-such-compiler" in message
        assert "install" in message


def test_a_missing_driver_is_named_with_its_remedy():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        assert re.search("libcuda.*install", diagnose()["CUDA driver"])
        with pytest.raises(xr.NoDeviceError, match=r"driver.*install"):
            xr.Device("cuda")
    else:
        pytest.skip("this machine has NVIDIA's driver")


def test_nvrtc_is_located_or_its_remedy_is_named():
    assert re.search(r"libnvrtc\.so|no NVRTC.*install.*cu1\d", diagnose(env=NO_GPU)["NVRTC"])
