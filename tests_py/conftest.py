"""Fixtures for the conformance suite, which runs unchanged on every device."""

import asyncio
import functools
import gc
import os
import signal
import time
import types

import libraries
import pytest
import support

import xpuruntime as xr


def pytest_configure(config):
    # A shell starts a background job with Ctrl-C ignored, which child processes would inherit.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # Streams share the GPU's hardware queues, 8 by default. On a card that other processes keep
    # busy, the driver would put unrelated work behind a gate.
    os.environ.setdefault(support.HARDWARE_QUEUES, "16")
    config.addinivalue_line("markers", "large: needs gigabytes of memory or disk, or many seconds")
    config.addinivalue_line("markers", "unsanitized(reason): cannot run under compute-sanitizer")


@pytest.fixture(autouse=support.SANITIZED)
def released_leftovers():
    """Lets the runtime release the last test's objects, which it does in the background.

    compute-sanitizer then waits for the whole device, which spoils a capture or stalls at a gate.
    """
    gc.collect()
    time.sleep(support.RELEASE_DELAY)


@pytest.fixture(scope="session")
def gpu():
    """The first GPU. Without one the test skips, or fails under XPURUNTIME_REQUIRE_GPU=1."""
    if not xr.cuda_available():
        if os.environ.get("XPURUNTIME_REQUIRE_GPU") == "1":
            pytest.fail("XPURUNTIME_REQUIRE_GPU=1, but there is no CUDA device", pytrace=False)
        pytest.skip("there is no CUDA device")
    return xr.Device("cuda:0")


@pytest.fixture
def on_gpu(gpu):
    """Makes the GPU current, and waits for it afterwards."""
    with gpu:
        yield gpu
        gpu.synchronize()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs the test once on each kind of device, with that device current."""
    chosen = request.getfixturevalue("gpu") if request.param == "cuda" else xr.Device("cpu")
    with chosen:
        yield chosen


@pytest.fixture
def other_device(device):
    """A device that is not the current one."""
    return xr.Device("cpu:1")


@pytest.fixture
def stream(device):
    """A non-blocking stream that is not current."""
    return xr.Stream(non_blocking=True)


@pytest.fixture
def gate():
    """Makes gates that are open by the end of the test: `gate(a, b)` stalls streams a and b.

    Make kernels first, because making one raises while a stream waits on a closed gate.
    """
    made = []

    def make(*streams):
        made.append(xr.Gate())
        for stalled in streams:
            stalled.wait_gate(made[-1])
        return made[-1]

    yield make
    for each in made:
        each.open()


@functools.cache
def _kernels_on(spec):
    with xr.Device(spec):
        module = xr.Module(support.KERNEL_SOURCE, *support.KERNEL_NAMES)
    return types.SimpleNamespace(**{name: module[name] for name in support.KERNEL_NAMES})


@pytest.fixture
def kernels(device):
    """The kernels of `support.KERNEL_SOURCE` as attributes, already loaded on the device."""
    return _kernels_on(str(device))


@pytest.fixture
def run_script(device):
    """`support.run_script`, with the test's device as the child's default."""
    return functools.partial(support.run_script, device=device)


@pytest.fixture(params=["asyncio", "uvloop"])
def run_async(request):
    """Runs a coroutine, within the suite's patience, on each kind of event loop."""
    run = pytest.importorskip(request.param, reason="uvloop is not installed").run

    async def bounded(coroutine):
        return await asyncio.wait_for(coroutine, support.PATIENCE)

    return lambda coroutine: run(bounded(coroutine))


@pytest.fixture
def library(request, device):
    """The other library that `libraries.each` names."""
    return libraries.LIBRARIES[request.param](device)


@pytest.fixture
def pair(device, kernels):
    """Two non-blocking streams `a` and `b`, and a buffer `x` with no history, under the checker."""
    a, b = xr.Stream(non_blocking=True, name="a"), xr.Stream(non_blocking=True, name="b")
    with xr.check_races():
        yield types.SimpleNamespace(a=a, b=b, x=xr.empty((4, 4), "int32"), device=device)
