"""The hooks behind --xpu-check-races, --xpu-check-kernels and --xpu-check-leaks."""

from __future__ import annotations

import collections
import gc
import sys
import time
from collections.abc import Generator
from typing import Any

import pytest

import xpuruntime as xr
from xpuruntime import _go, checks, races

# Some releases finish in the background, so what looks like a leak gets this long to go.
_GRACE_SECONDS = 0.5


class RaceCheck:
    """Checks each test together with its fixtures."""

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        enabled = item.get_closest_marker("xpu_allow_races") is None
        scope = xr.check_races() if enabled else races.suspend_check()
        with scope, pytest.MonkeyPatch.context() as patch:
            patch.setenv("XPURUNTIME_CHECK_RACES", str(int(enabled)))
            yield


class KernelCheck:
    """Checks each test together with its fixtures."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        enabled = item.get_closest_marker("xpu_allow_faulty_kernels") is None
        with checks.switch(enabled), pytest.MonkeyPatch.context() as patch:
            patch.setenv("XPURUNTIME_CHECK_KERNELS", str(int(enabled)))
            return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self) -> None:
        _go.overdue_finding()


def _usage() -> tuple[collections.Counter[str], collections.Counter[str]]:
    """Returns the allocated bytes by kind and device, and the open streams by name."""
    if "xpuruntime._bind" not in sys.modules:
        return collections.Counter(), collections.Counter()
    reply = _go.usage()
    return collections.Counter(reply["Memory"]), collections.Counter(reply["Streams"])


class LeakCheck:
    """Compares what is held after a test's function with before. Fixtures' objects do not count."""

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if item.get_closest_marker("xpu_allow_leaks") is not None:
            return (yield)
        if any(map(collections.Counter.total, _usage())):
            gc.collect()  # or earlier garbage, collected meanwhile, would hide a leak
        memory_before, streams_before = _usage()

        def leaks() -> list[str]:
            memory, streams = _usage()
            leaked = (memory - memory_before).items()
            sizes = [f"{_go.format_bytes(size)} of {what}" for what, size in leaked]
            return [*sizes, *(streams - streams_before).elements()]

        yield
        deadline = time.monotonic() + _GRACE_SECONDS
        while leaks() and time.monotonic() < deadline:
            gc.collect()
            time.sleep(0.01)
        if left := leaks():
            pytest.fail(
                f"the test left behind: {', '.join(left)}\n"
                "Free or close them, drop what refers to them, or mark the test xpu_allow_leaks.",
                pytrace=False,
            )
