"""On the CPU device a debugger can follow a kernel, and a small overrun harms nothing else."""

import os
import shutil
import subprocess
import sys

import pytest
from marks import cpu_only
from support import PATIENCE

import xpuruntime as xr

PROGRAM = '''
import os, signal, sys
import xpuruntime as xr
source = """
__global__ void square(int* out, int n) {
    int i = threadIdx.x;
    __syncthreads();
    int product = i * n;
    out[i] = product;
}"""
kernel, out = xr.Kernel(source, "square", options=sys.argv[1:]), xr.zeros(4, "int32")
pipes = [os.pipe() for _ in range(8)]  # take any descriptor that the load gave up
xr.current_stream().launch(kernel, 1, 4, out, 7)
print("result", out.numpy().tolist(), flush=True)
signal.raise_signal(signal.SIGTRAP)
'''


def under_gdb(options, *commands):
    if not shutil.which("gdb"):
        pytest.skip("gdb is not installed")
    script = ["set debuginfod enabled off", "set breakpoint pending on", *commands]
    gdb = ["gdb", "-nx", "-batch", *(f"--eval-command={line}" for line in script)]
    result = subprocess.run(
        [*gdb, "--args", sys.executable, "-c", PROGRAM, *options],
        env={**os.environ, "XPURUNTIME_DEVICE": "cpu"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    if "ptrace: Operation not permitted" in result.stderr:
        pytest.skip("processes may not be traced here")
    return result.stdout


def test_gdb_runs_a_program_and_reads_its_libraries_again():
    output = under_gdb([], "run", "nosharedlibrary", "sharedlibrary", "print 6 * 7")
    assert "result [0, 7, 14, 21]" in output
    assert "$1 = 42" in output


def test_gdb_stops_on_a_line_and_shows_its_variables():
    stop = ["break kernel.cu:6 if i == 2", "run", "print product", "print threadIdx.x"]
    output = under_gdb(["-G"], *stop, "continue")
    for expected in ("out[i] = product;", "$1 = 14", "$2 = 2", "result [0, 7, 14, 21]"):
        assert expected in output


OVERRUNS = """
__global__ void miss(int* out, int first, int count, int value) {
    DECLARATION
    __shared__ int votes;
    extern __shared__ int other[];
    int t = threadIdx.x;
    tile[t] = t;
    __syncthreads();
    for (int i = t; i < count; i += blockDim.x) tile[first + i] = value;
    __syncthreads();
    votes = other[40] = 1;
    __syncthreads();
    out[blockIdx.x * blockDim.x + t] = tile[31 - t] + votes + other[40];
}"""


@cpu_only
@pytest.mark.parametrize("option", ["-w", "-G"])
@pytest.mark.parametrize("static", [True, False], ids=["static", "dynamic"])
def test_a_near_miss_of_shared_memory_reaches_nothing_else(run_script, static, option):
    declaration = "__shared__ int tile[32];" if static else "extern __shared__ int tile[];"
    run_script(
        f"""
        source = {OVERRUNS.replace("DECLARATION", declaration)!r}
        kernel = xr.Kernel(source, "miss", options=[{option!r}])
        size = xr.current_device().max_shared_memory // 4 - 33
        for first in (-1024, {32 if static else "size"}):
            for value in (0, -1):
                out = xr.zeros((16, 32), "int32")
                launch = xr.current_stream().launch
                launch(kernel, 16, 32, out, first, 1024, value, shared_mem=4 * size)
                assert (out.numpy() == 33 - np.arange(32)).all()
        """,
        timeout=PATIENCE,
    )


@cpu_only
def test_every_thread_runs_although_some_overrun_an_array(device):
    source = """
    __global__ void spill(int* out, int one) {
        __shared__ int few[4];
        few[threadIdx.x] = one;
        out[threadIdx.x] = few[one - 1];
    }"""
    out = xr.zeros(32, "int32")
    xr.current_stream().launch(xr.Kernel(source, "spill"), 1, 32, out, 1)
    assert out.numpy().tolist() == [1] * 32
