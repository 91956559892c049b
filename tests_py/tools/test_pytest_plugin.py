"""The pytest plugin, on suites of its own in child processes."""

import re

import pytest
from support import run_python

import xpuruntime as xr

SUITE = """
import pytest
import xpuruntime as xr

kept = []

@pytest.fixture(scope="module")
def weights():
    return xr.zeros(1000), xr.Stream()

def race():
    x = xr.empty(1)
    xr.Stream().fill(x, 1)
    xr.Stream().fill(x, 1)

def test_clean(xpu_device, weights):
    assert xr.current_device() == xpu_device
    cycle = [xr.zeros(8), xr.Stream()]
    cycle.append(cycle)

def test_racy():
    race()

@pytest.mark.xpu_allow_races
def test_racy_on_purpose():
    race()
    held, other, x, gate = xr.Stream(), xr.Stream(), xr.empty(1), xr.Gate()
    held.wait_gate(gate)
    held.fill(x, 1)
    other.fill(x, 2)
    assert not other.query()
    gate.open()

def test_keeps_memory():
    kept.append(xr.empty(1024, "uint8", kind="pinned"))

def test_keeps_a_stream():
    kept.append(xr.Stream(name="forgotten"))

@pytest.mark.xpu_allow_leaks
def test_keeps_on_purpose():
    kept.append(xr.zeros(1))
"""


@pytest.fixture
def run_suite(tmp_path):
    def run(*options, suite=SUITE, returncode=None):
        (tmp_path / "test_it.py").write_text(suite)
        (tmp_path / "pytest.ini").write_text("[pytest]")
        arguments = "-m", "pytest", "-p", "pytest_xpuruntime", "-v", "--strict-markers", *options
        env = {
            "XPURUNTIME_CHECK_RACES": None,
            "XPURUNTIME_CHECK_KERNELS": None,
            "PYTEST_ADDOPTS": None,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
        }
        return run_python(*arguments, cwd=tmp_path, env=env, device="cpu", returncode=returncode)

    return run


def outcomes(result, outcome):
    return set(re.findall(rf"::(\S+) {outcome}", result.stdout))


def test_the_fixture_runs_on_every_device_and_nothing_is_checked_unasked(run_suite):
    passed = outcomes(run_suite(returncode=0), "PASSED")
    assert {name for name in passed if "[" in name} == {f"test_clean[{d}]" for d in xr.devices()}


def test_devices_can_be_chosen(run_suite):
    result = run_suite("--xpu-device=CPU:1,cpu", "--xpu-device", "cpu:0", "-k", "clean")
    assert outcomes(result, "PASSED") == {"test_clean[cpu:1]", "test_clean[cpu:0]"}
    assert "--xpu-device" in run_suite("--xpu-device=tpu", returncode=4).stderr


def test_races_fail_their_test(run_suite):
    result = run_suite("--xpu-check-races", "--xpu-device=cpu")
    assert outcomes(result, "FAILED") == {"test_racy"}
    assert "RaceError" in result.stdout


def test_leaks_fail_their_test(run_suite):
    result = run_suite("--xpu-check-leaks", "--xpu-device=cpu")
    assert outcomes(result, "FAILED") == {"test_keeps_memory", "test_keeps_a_stream"}
    assert "1 KiB of pinned memory on cpu:0" in result.stdout
    assert 'stream "forgotten" on cpu:0' in result.stdout


def test_a_suite_that_does_not_use_it_loads_nothing(run_suite):
    suite = "import sys\ndef test_it():\n    assert not {'xpuruntime', 'numpy'} & set(sys.modules)"
    run_suite(suite=suite, returncode=0)


def test_kernels_are_checked_unless_a_test_is_exempt(run_suite):
    suite = """
import pytest
import xpuruntime as xr

def overrun():
    kernel = xr.Kernel("__global__ void k(int* x) { x[1] = 1; }", "k")
    xr.current_stream().launch(kernel, 1, 1, xr.zeros(2, "int32")[:1])

def test_faulty():
    overrun()

@pytest.mark.xpu_allow_faulty_kernels
def test_faulty_on_purpose():
    overrun()
"""
    output = run_suite("--xpu-check-kernels", suite=suite, returncode=1).stdout
    assert "test_faulty FAILED" in output and "test_faulty_on_purpose PASSED" in output
    assert "KernelError: check_kernels: kernel k writes x[1]" in output
