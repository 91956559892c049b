"""use_allocator. It changes a library for good, so it is called only in child processes."""

import os
import shutil
import subprocess

import pytest
from libraries import require
from marks import cpu_only, gpu_only
from support import HELPERS, run_python

import xpuruntime as xr


def test_bad_names_are_refused():
    with pytest.raises(ValueError, match='"torch", "cupy" or "numba"'):
        xr.interop.use_allocator("jax")
    with pytest.raises(TypeError):
        xr.interop.use_allocator(None)


@cpu_only
def test_no_gpu_is_an_error(run_script):
    result = run_script(
        'xr.interop.use_allocator("cupy")', env={"CUDA_VISIBLE_DEVICES": ""}, returncode=1
    )
    assert "NoDeviceError" in result.stderr


@gpu_only
def test_three_libraries_work_on_one_pool(device):
    for module in ("torch", "cupy", "numba.cuda"):
        require(module)
    run_python(HELPERS / "allocator_cases.py", device=device)


@gpu_only
@pytest.mark.parametrize("per_thread", "01")
def test_no_library_gets_a_block_that_its_own_allocator_would_keep(device, per_thread):
    for module in ("torch", "cupy", "numba.cuda"):
        require(module)
    env = {"CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": per_thread}
    run_python(HELPERS / "allocator_stream_cases.py", device=device, env=env)


@gpu_only
@pytest.mark.parametrize("group", ["figures", "graphed", "compiled", "lightning", "transformers"])
def test_training_scripts_run_unchanged(device, group):
    require(group if group in ("lightning", "transformers") else "torch")
    run_python(HELPERS / "allocator_training_cases.py", group, device=device)


@gpu_only
@pytest.mark.parametrize("by_variable", [False, True])
def test_a_cap_that_was_set_earlier_holds(run_script, by_variable):
    require("torch")
    run_script(
        f"""
        import pytest, torch
        if not {by_variable}:
            torch.cuda.set_per_process_memory_fraction(0.01)
        xr.interop.use_allocator("torch")
        assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(0.01)
        with pytest.raises(torch.OutOfMemoryError, match="cap"):
            torch.empty(xr.Device().total_memory // 90, dtype=torch.uint8, device="cuda")
        kept = torch.ones(1 << 20, dtype=torch.uint8, device="cuda")
        assert xr.MemoryManager().allocated_size == 1 << 20
        """,
        env={"PYTORCH_ALLOC_CONF": "per_process_memory_fraction:0.01"} if by_variable else {},
    )


@gpu_only
def test_a_call_made_too_late_says_so(run_script):
    for module in ("torch", "cupy", "numba.cuda"):
        require(module)
    run_script("""
        import cupy, numba.cuda, pytest, torch
        kept = torch.empty(1, device="cuda"), cupy.empty(1), numba.cuda.device_array(1)
        for name in ("torch", "numba"):
            with pytest.raises(xr.XpuRuntimeError, match="too late"):
                xr.interop.use_allocator(name)
        with pytest.warns(RuntimeWarning, match="too late"):
            xr.interop.use_allocator("cupy")
        assert torch.cuda.memory_allocated() > 0
    """)


def torch_from(oldest):
    torch = require("torch")
    if torch.__version__ < oldest:
        pytest.skip(f"a PyTorch before {oldest} is refused here")
    return torch


CALLER = """
#include <c10/util/Exception.h>
#include <cstring>
extern "C" long call(void* (*allocate)(size_t, int, void*), size_t size, int device, char* text) {
    try {
        return (long)allocate(size, device, nullptr);
    } catch (const c10::OutOfMemoryError& error) {
        strcpy(text, error.what_without_backtrace());
        return -1;
    } catch (const c10::Error& error) {
        strcpy(text, error.what_without_backtrace());
        return -2;
    }
}
"""


@cpu_only
def test_the_hooks_throw_the_exceptions_of_torch(run_script, tmp_path):
    home = os.path.dirname(torch_from("2.7").__file__)
    compiler = shutil.which("g++") or pytest.skip("there is no g++")
    caller = tmp_path / "caller.so"
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{home}/include", f"-L{home}/lib", "-lc10"]
    subprocess.run(
        [compiler, "-xc++", "-", "-o", caller, *flags], input=CALLER, text=True, check=True
    )
    run_script(f"""
        import ctypes, torch
        from xpuruntime._frameworks.torch.allocator_classes import Classes
        hooks, call = Classes().hooks, ctypes.CDLL({str(caller)!r}).call
        call.restype, text = ctypes.c_long, ctypes.create_string_buffer(1024)
        manager = xr.MemoryManager()

        def allocate(size, device=-1):
            return call(hooks.xpuruntime_torch_allocate, ctypes.c_size_t(size), device, text)

        manager.limit = 64 << 20
        address = allocate(40 << 20)
        assert address > 0 and manager.allocated_size == 40 << 20
        assert allocate(40 << 20) == -1 and b"raise the limit" in text.value, text.value
        assert allocate(2**64 - 1) == -1
        assert allocate(1, device=99) == -2 and b"cannot open" in text.value, text.value
        hooks.xpuruntime_torch_free(ctypes.c_void_p(address), 0, -1, None)
        assert allocate(40 << 20) == address
    """)


@cpu_only
def test_a_restored_checkpoint_makes_torch_the_owner_of_its_blocks(run_script):
    if torch_from("2.9").version.cuda is None:
        pytest.skip("this PyTorch has no CUDA allocator")
    run_script("""
        import ctypes, torch
        from xpuruntime._frameworks.torch import allocator, allocator_classes
        classes, manager, bindings = allocator_classes.Classes(), xr.MemoryManager(), torch._C
        allocator.change_allocator(torch, classes)
        allocate = classes.hooks.xpuruntime_torch_allocate
        allocate.restype = ctypes.c_size_t
        live, dead = addresses = [allocate(ctypes.c_size_t(512), -1, None) for _ in range(2)]
        storage = bindings._construct_storage_from_data_pointer(live, torch.device("cpu"), 512)
        with classes.offering(addresses):
            bindings._cuda_setCheckpointPoolState(-1, None, [], [storage._cdata])
        assert bindings._has_Standard_Deleter(storage._cdata) and manager.allocated_size == 1024
        torch.cuda.caching_allocator_delete(dead)
        assert manager.allocated_size == 512
        del storage
        assert manager.allocated_size == 0
    """)
