"""What a kernel needs of its device, and what the compiler made and said."""

import ctypes
import pickle

import libraries
import numpy as np
import pytest
from kernel_language import ints, launch

import xpuruntime as xr

SOURCE = """
__constant__ int table[16];
extern "C" __global__ void one(int* x) { *x = 1; }
extern "C" __global__ void __launch_bounds__(96) bounded(int* x) { *x = 2; }
extern "C" __global__ void heavy(int* x) {
    __shared__ int tile[5000];
    int own[200];
    for (int i = 0; i < 200; i++) own[i] = x[i] + table[i % 16];
    tile[threadIdx.x] = own[x[0]];
    __syncthreads();
    *x = tile[x[1]];
}
"""
KEYS = {"num_regs", "shared_size_bytes", "local_size_bytes", "const_size_bytes"}


def test_attributes(device):
    module = xr.Module(SOURCE)
    assert set(module["one"].attributes) == {*KEYS, "max_threads_per_block"}
    assert module["one"].attributes["shared_size_bytes"] == 0
    assert module["heavy"].attributes["shared_size_bytes"] == 20000
    assert module["bounded"].attributes["max_threads_per_block"] == 96


def test_a_suggested_block_is_resident_and_launches(device):
    module = xr.Module(SOURCE)
    for name, value in [("one", 1), ("bounded", 2)]:
        block = module[name].suggest_block()
        assert module[name].occupancy(block) >= 1
        assert launch(module[name], 1, block, ints(1)).item() == value
    assert module["one"].occupancy((8, 4, 2)) == module["one"].occupancy(64)


def test_blocks_that_do_not_fit_or_are_none(device):
    kernel = xr.Module(SOURCE)["bounded"]
    assert kernel.occupancy((64, 64)) == kernel.occupancy(32, shared_mem=1 << 30) == 0
    for block in (0, -1, (), (1, 1, 1, 1)):
        with pytest.raises(ValueError, match="block"):
            kernel.occupancy(block)
    with pytest.raises(TypeError, match="block"):
        kernel.occupancy(1.5)
    with pytest.raises(ValueError, match="shared memory"):
        kernel.suggest_block(1 << 30)


def test_a_closed_module_tells_nothing(device):
    kernel = xr.Kernel(SOURCE, "one")
    kernel.module.close()
    for ask in (lambda: kernel.attributes, lambda: kernel.handle, kernel.suggest_block):
        with pytest.raises(xr.ClosedError):
            ask()


def test_the_cpu_device_has_no_gpu_code():
    module = xr.Module(SOURCE, device="cpu")
    assert (module.ptx, module.cubin, module.log, module["one"].handle) == (None, None, "", 0)


@pytest.mark.parametrize("name", ["one", "bounded", "heavy"])
def test_attributes_and_occupancy_are_cupys(on_gpu, name):
    cupy = libraries.require("cupy")
    driver = cupy.cuda.driver
    ours, theirs = xr.Module(SOURCE)[name], cupy.RawKernel(SOURCE, name, options=("--std=c++17",))
    assert ours.attributes == {key: theirs.attributes[key] for key in ours.attributes}
    for shared in (0, 3000, 25000):
        for block in (32, 50, 96, 256, 1024):
            expected = driver.occupancyMaxActiveBlocksPerMultiprocessor(
                theirs.kernel.ptr, block, shared
            )
            assert ours.occupancy(block, shared) == expected
        _, best = driver.occupancyMaxPotentialBlockSize(theirs.kernel.ptr, shared, 0)
        assert ours.suggest_block(shared) == best


def test_the_handle_is_the_drivers(on_gpu):
    kernel, registers = xr.Kernel(SOURCE, "heavy"), ctypes.c_int()
    ask = ctypes.CDLL("libcuda.so.1").cuFuncGetAttribute
    assert ask(ctypes.byref(registers), 4, ctypes.c_void_p(kernel.handle)) == 0
    assert registers.value == kernel.attributes["num_regs"] > 0


def test_ptx_and_cubin_load_again_from_bytes(on_gpu):
    module = xr.Module(SOURCE, "one")
    for code in (module.cubin, bytearray(module.cubin), module.ptx.encode()):
        kernel = pickle.loads(pickle.dumps(xr.Kernel.load(code, "one", "int* x")))
        assert launch(kernel, 1, 1, ints(1)).item() == 1
        assert code == (kernel.module.cubin or kernel.module.ptx.encode())


def test_a_warning_is_pythons_from_the_cache_too(device):
    source = f"// {np.random.default_rng().random()}\n#warning mind the gap\n" + SOURCE
    for _ in range(2):
        with pytest.warns(xr.CompileWarning, match=r"kernel\.cu[(:]2\b.*mind the gap") as caught:
            module = xr.Module(source, "one")
        assert [warning.filename for warning in caught] == [__file__]
        assert "mind the gap" in module.log


@pytest.mark.filterwarnings("error")
def test_a_log_without_warnings_gives_none(on_gpu):
    assert "registers" in xr.Module(SOURCE, options=["--ptxas-options=-v"]).log
