"""Kernels and helpers that several test files share."""

import concurrent.futures
import contextlib
import os
import pathlib
import subprocess
import sys
import textwrap
import threading

HELPERS = pathlib.Path(__file__).resolve().parent
ROOT = HELPERS.parent.parent

# A bound on waits that should end at once, so that a bug fails its test instead of hanging.
PATIENCE = 60
RELEASE_DELAY = 0.06  # what is dropped goes back to the driver within this, and nothing says when
HARDWARE_QUEUES = "CUDA_DEVICE_MAX_CONNECTIONS"
SANITIZED = bool(os.environ.get("XPURUNTIME_TEST_SANITIZED"))

KERNEL_NAMES = ("nop", "axpy", "add", "increment", "store", "append", "spin")
KERNEL_SOURCE = """
__global__ void nop() {}

__global__ void axpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

__global__ void add(const float* x, const float* y, float* sum, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = x[i] + y[i];
}

__global__ void increment(int* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += 1;
}

__global__ void store(int* x, int value) { *x = value; }

// Shifts a decimal digit in, so the result spells the order in which launches ran.
__global__ void append(int* number, int digit) { *number = *number * 10 + digit; }

// Takes time in proportion to turns: each depends on the last, and the result is kept.
__global__ void spin(float* sink, long long turns) {
    float x = *sink;
    for (long long i = 0; i < turns; i++) x = x * 0.999f + 1.0f;
    *sink = x;
}
"""


def run_python(*arguments, device=None, env=None, returncode=0, timeout=4 * PATIENCE, **options):
    """Runs a new interpreter and checks its exit code, unless `returncode` is None.

    `env` adds to the environment; a value of None removes the variable.
    """
    if SANITIZED:
        import pytest

        pytest.skip(
            "child processes fault, fork and count threads, all of which upsets a sanitizer"
        )
    # More queues make a context slow to open, and a card has room for few such contexts.
    variables = {**os.environ, HARDWARE_QUEUES: None}
    if device is not None:
        variables["XPURUNTIME_DEVICE"] = str(device)
    variables.update(env or {})
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={name: str(value) for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
        **options,
    )
    if returncode is not None:
        assert result.returncode == returncode, (
            f"exit code {result.returncode}\n--- stdout\n{result.stdout}--- stderr\n{result.stderr}"
        )
    return result


def run_script(code, **options):
    """Runs indented code in a new interpreter that has imported `np` and `xr`."""
    prologue = "import numpy as np\nimport xpuruntime as xr\n"
    return run_python("-c", prologue + textwrap.dedent(code), **options)


def start_thread(function, *args):
    """Calls the function on a fresh thread, and returns a Future of its result."""
    future = concurrent.futures.Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def in_thread(function, *args):
    """Calls the function on a fresh thread, and returns its result or raises its exception."""
    return start_thread(function, *args).result(PATIENCE)


@contextlib.contextmanager
def opening_soon(gate, delay=0.05):
    """Opens the gate from a timer, so that a call in the block which must wait has to."""
    timer = threading.Timer(delay, gate.open)
    timer.start()
    try:
        yield
    finally:
        timer.join()
