"""Several sources in one module, and launches from a kernel."""

import pickle

import numpy as np
import pytest
from kernel_files import HOST_CODE, require_host_code
from kernel_language import ints, launch

import xpuruntime as xr

CALLER = """
extern __device__ int calls;
__device__ int triple(int);
static __device__ int own() { return 1; }
__global__ void apply(int* x) { *x = triple(*x) + own(); ++calls; }
template <class T> __global__ void size(int* x) { *x = triple(sizeof(T)); }
"""
CALLEE = """
__device__ int calls;
static __device__ int own() { return 3; }
__device__ int triple(int x) { return own() * x; }
static __global__ void count(int* x) { *x = calls; }
"""
OPTIONS = pytest.mark.parametrize("options", [[], ["-rdc=true"], ["-dlto"]], ids=str)


def check(module):
    assert launch(module["apply"], 1, 1, np.int32([5])).item() == 16
    assert launch(module["count"], 1, 1, ints(1)).item() == 1
    assert module.symbol("calls").numpy().view(np.int32).item() == 1


@OPTIONS
def test_sources_share_functions_and_variables(device, options):
    module = xr.Module([CALLER, CALLEE], options=options)
    assert sorted(module) == ["apply", "count"]
    pickled = pickle.dumps(module)
    check(module)
    check(pickle.loads(pickled))


def test_each_name_is_found_in_its_source(device):
    module = xr.Module((CALLER, CALLEE), "count", "size<double>", "apply")
    assert list(module) == ["count", "size<double>", "apply"]
    assert launch(module["size<double>"], 1, 1, ints(1)).item() == 24
    check(module)
    with pytest.raises(xr.CompileError, match="nowhere"):
        xr.Module([CALLER, CALLEE], "nowhere")


@OPTIONS
def test_files_with_and_without_host_code(device, tmp_path, options):
    require_host_code(device)
    (tmp_path / "caller.cu").write_text(HOST_CODE + CALLER)
    (tmp_path / "callee.cu").write_text(CALLEE)
    check(xr.Module.from_file([tmp_path / "caller.cu", tmp_path / "callee.cu"], options=options))


@OPTIONS
def test_an_unresolved_symbol_is_named(device, options):
    with pytest.raises(xr.CompileError, match=r"unresolved symbol.*triple"):
        xr.Module("__device__ int calls;" + CALLER, "apply", options=options)


def test_a_symbol_that_is_defined_twice_is_named(device):
    with pytest.raises(xr.CompileError, match="triple"):
        xr.Module([CALLER, CALLEE, "__device__ int triple(int) { return 0; }"])


def test_kernels_that_share_a_variable_of_another_source_are_ordered(device, gate):
    module = xr.Module([CALLER, CALLEE])
    first, second = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
    x, y = xr.zeros(1, "int32"), xr.zeros(1, "int32")
    device.synchronize()
    closed = gate(first)
    first.launch(module["apply"], 1, 1, x)
    second.launch(module["count"], 1, 1, y)
    closed.open()
    assert y.item() == 1


def test_link_time_optimization_inlines_across_sources(on_gpu):
    assert "call" in xr.Module([CALLER, CALLEE]).ptx.replace("calls", "")
    assert "call" not in xr.Module([CALLER, CALLEE], options=["-dlto"]).ptx.replace("calls", "")


def test_link_time_optimization_keeps_the_rules_of_arithmetic(on_gpu):
    source = "__global__ void k(const float* x, float* y) { *y = x[0] * x[0] - x[1]; }"
    x = np.float32([1 + 2**-12, 1 + 2**-11])
    for option, expected in [("--fmad=true", 2**-24), ("--fmad=false", 0)]:
        kernel = xr.Kernel(source, "k", options=["-dlto", option])
        assert launch(kernel, 1, 1, x, np.float32([1])).item() == expected


PARENT = """
__global__ void child(int* x, int amount) { x[threadIdx.x] = 2 * x[threadIdx.x] + amount; }
__global__ void parent(int* x, int amount) { child<<<1, 4>>>(x + 4 * threadIdx.x, amount); }
"""


@OPTIONS
@pytest.mark.parametrize("host_code", ["", HOST_CODE], ids=["kernels", "host_code"])
def test_a_kernel_launches_kernels(on_gpu, options, host_code):
    if host_code:
        require_host_code(on_gpu)
    module = xr.Module(host_code + PARENT, options=options)
    x, amount = xr.zeros(8, "int32"), xr.Param(1)
    xr.current_stream().launch(module["parent"], 1, 2, x, amount)
    assert x.numpy().tolist() == [1] * 8
    with xr.GraphCapture() as graph:
        xr.current_stream().launch(module["parent"], 1, 2, x, amount)
        xr.current_stream().launch(module["child"], 1, 8, x, 0)
    graph.replay()
    assert x.numpy().tolist() == [6] * 8
    amount.value = 3
    graph.replay()
    assert x.numpy().tolist() == [30] * 8
