"""xpuruntime's pytest plugin: the `xpu_device` fixture, and checks for races, kernels and leaks.

pytest loads this in every suite, so it lies outside the package, and imports that only when used.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    import xpuruntime as xr

_DEVICES = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("xpuruntime")
    group.addoption(
        "--xpu-device",
        action="append",
        metavar="SPEC",
        help="run xpu_device tests on this device, such as cpu or cuda:1; may be repeated "
        "(default: every device present)",
    )
    group.addoption(
        "--xpu-check-races",
        action="store_true",
        help="raise RaceError for accesses that nothing orders, in tests and their child processes",
    )
    group.addoption(
        "--xpu-check-kernels",
        action="store_true",
        help="raise KernelError for a faulty kernel, in tests and their child processes",
    )
    group.addoption(
        "--xpu-check-leaks",
        action="store_true",
        help="fail a test that leaves memory allocated or streams open",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "xpu_allow_races: the test races on purpose")
    config.addinivalue_line("markers", "xpu_allow_faulty_kernels: its kernels are not checked")
    config.addinivalue_line("markers", "xpu_allow_leaks: the test keeps memory or streams")
    if config.getoption("xpu_device"):
        _devices(config)  # a wrong one is an error even if no test would use it
    if config.getoption("xpu_check_races") or os.environ.get("XPURUNTIME_CHECK_RACES") == "1":
        from pytest_xpuruntime.checks import RaceCheck

        config.pluginmanager.register(RaceCheck(), "xpuruntime-races")
    if config.getoption("xpu_check_kernels") or os.environ.get("XPURUNTIME_CHECK_KERNELS") == "1":
        from pytest_xpuruntime.checks import KernelCheck

        config.pluginmanager.register(KernelCheck(), "xpuruntime-kernels")
    if config.getoption("xpu_check_leaks"):
        from pytest_xpuruntime.checks import LeakCheck

        config.pluginmanager.register(LeakCheck(), "xpuruntime-leaks")


def _devices(config: pytest.Config) -> list[str]:
    if _DEVICES not in config.stash:
        import xpuruntime as xr

        specs = [
            spec for given in config.getoption("xpu_device") or () for spec in given.split(",")
        ]
        try:
            chosen = [xr.Device(spec.strip()) for spec in specs]
        except (ValueError, xr.XpuRuntimeError) as error:
            raise pytest.UsageError(f"--xpu-device: {error}") from None
        config.stash[_DEVICES] = list(dict.fromkeys(map(str, chosen or xr.devices())))
    return config.stash[_DEVICES]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "_xpu_device_spec" in metafunc.fixturenames:
        metafunc.parametrize("_xpu_device_spec", _devices(metafunc.config))


@pytest.fixture
def xpu_device(_xpu_device_spec: str) -> Iterator[xr.Device]:
    """Runs the test on every device present, or those of --xpu-device, with that one current."""
    import xpuruntime as xr

    device = xr.Device(_xpu_device_spec)
    with device:
        yield device
