"""Making and launching kernels: names, options, modules, variables and launch shapes."""

import numpy as np
import pytest
from support import KERNEL_SOURCE, start_thread

import xpuruntime as xr

SHAPE = """
__global__ void shape(unsigned* out) {
    if (atomicAdd(out + 6, 1u) > 0) return;
    out[0] = gridDim.x, out[1] = gridDim.y, out[2] = gridDim.z;
    out[3] = blockDim.x, out[4] = blockDim.y, out[5] = blockDim.z;
}"""

VARIABLES = """
__constant__ int step[2] = {1, 2};
__device__ int total = 100;
__global__ void advance() { total += step[0] * step[1]; }
__global__ void report(int* out) { *out = total; }
"""

# PTX that the driver compiles for whichever card it meets.
STORE_PTX = """
.version 7.0
.target sm_75
.address_size 64
.visible .entry store(.param .u64 out, .param .u32 value) {
    .reg .b32 %r<2>;
    .reg .b64 %rd<3>;
    ld.param.u64 %rd1, [out];
    ld.param.u32 %r1, [value];
    cvta.to.global.u64 %rd2, %rd1;
    st.global.u32 [%rd2], %r1;
    ret;
}
"""


def result_of(kernel, *args):
    """Runs one thread of a kernel whose first parameter is an int to write."""
    out = xr.zeros(1, "int32")
    xr.current_stream().launch(kernel, 1, 1, out, *args)
    return out.item()


def test_linkage_namespaces_and_templates(device):
    names = ["plain", "mangled", "outer::inner", "sized<short>", "sized<double>"]
    module = xr.Module(
        """
        extern "C" __global__ void plain(int* out) { *out = 1; }
        __global__ void mangled(int* out) { *out = 3; }
        namespace outer { __global__ void inner(int* out) { *out = 5; } }
        template <typename T> __global__ void sized(int* out) { *out = sizeof(T); }
        """,
        *names,
    )
    assert [result_of(module[name]) for name in names] == [1, 3, 5, 2, 8]
    assert isinstance(module["plain"], xr.Kernel)
    assert "sized<short>" in repr(module["sized<short>"])
    with pytest.raises((KeyError, ValueError), match="absent"):
        module["absent"]


def test_options_reach_the_compiler_and_the_cache_tells_them_apart(device):
    source = "__global__ void value(int* out) { *out = VALUE; }"
    for value in (3, 4, 3):
        assert result_of(xr.Kernel(source, "value", options=[f"-DVALUE={value}"])) == value


def test_source_and_options_stay_text(device):
    source = "// naïve $(exit) `exit` %s\n__global__ void size(int* out) { *out = sizeof(TEXT); }"
    assert result_of(xr.Kernel(source, "size", options=['-DTEXT="a;$b"'])) == 5


def test_a_compile_error_carries_the_compilers_lines(device):
    with pytest.raises(xr.CompileError) as caught:
        xr.Kernel("__global__ void broken(int* out) {\n\n*out = no_such_name;\n}", "broken")
    assert "no_such_name" in str(caught.value)
    assert "(3)" in str(caught.value) or ":3:" in str(caught.value)


def test_a_name_that_is_not_in_the_source(device):
    with pytest.raises(xr.CompileError, match="absent"):
        xr.Kernel(KERNEL_SOURCE, "absent")


def test_bad_arguments_to_the_constructor(device):
    for arguments, options, error in [
        ((None, "nop"), (), TypeError),
        ((KERNEL_SOURCE, 3), (), TypeError),
        ((KERNEL_SOURCE, "nop"), [3], TypeError),
        ((KERNEL_SOURCE, "nop"), "-DX=1", TypeError),
        ((KERNEL_SOURCE, ""), (), ValueError),
        ((KERNEL_SOURCE, "nop; int x"), (), ValueError),
        ((KERNEL_SOURCE + "\0", "nop"), (), ValueError),
    ]:
        with pytest.raises(error):
            xr.Kernel(*arguments, options=options)


def test_threads_compile_one_source_at_once(device):
    def work():
        with device:
            return result_of(xr.Kernel("__global__ void race(int* out) { *out = 9; }", "race"))

    assert [future.result() for future in [start_thread(work) for _ in range(4)]] == [9] * 4


def test_processes_share_a_kernel_cache_and_survive_its_damage(run_script, tmp_path):
    def compile_and_run():
        run_script(
            """
            kernel = xr.Kernel("__global__ void cached(int* out) { *out = 9; }", "cached")
            out = xr.zeros(1, "int32")
            xr.current_stream().launch(kernel, 1, 1, out)
            assert out.item() == 9
            """,
            env={"XPURUNTIME_CACHE_DIR": tmp_path},
        )

    def entries():
        return {path: path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()}

    for future in [start_thread(compile_and_run) for _ in range(3)]:
        future.result()
    built = entries()
    compile_and_run()
    assert entries() == built != {}
    for path in built:
        path.write_bytes(path.read_bytes()[:100])
    compile_and_run()


def test_a_kernel_runs_on_a_device_that_did_not_make_it(device, other_device, kernels):
    with other_device:
        assert result_of(kernels.store, 5) == 5
        foreign = xr.Kernel(KERNEL_SOURCE, "store")
    assert result_of(foreign, 6) == 6


def test_symbols_read_and_write_variables(device):
    module, stream = xr.Module(VARIABLES, "advance", "report"), xr.current_stream()
    step, total = module.symbol("step"), module.symbol("total")
    assert (step.dtype, step.shape, step.device) == (np.uint8, (8,), device)
    assert step.view("int32").numpy().tolist() == [1, 2]
    stream.copy(step.view("int32"), np.array([3, 4], "int32"))
    stream.launch(module["advance"], 1, 1)
    assert result_of(module["report"]) == total.view("int32").item() == 112
    with pytest.raises((KeyError, ValueError), match="absent"):
        module.symbol("absent")


def test_variables_belong_to_one_module_on_one_device(device, other_device):
    first, second = (xr.Module(VARIABLES, "advance", "report") for _ in range(2))
    xr.current_stream().launch(first["advance"], 1, 1)
    assert (result_of(first["report"]), result_of(second["report"])) == (102, 100)
    with other_device:
        assert result_of(first["report"]) == 100


def test_kernels_and_symbols_keep_their_module(device):
    kernel = xr.Module(VARIABLES, "advance", "report")["report"]
    symbol = xr.Module(VARIABLES, "advance", "report").symbol("total")
    device.synchronize()
    assert result_of(kernel) == symbol.view("int32").item() == 100


def test_ptx_runs_on_a_gpu_and_is_refused_elsewhere(device, tmp_path):
    path = tmp_path / "store.ptx"
    path.write_text(STORE_PTX)
    if device.kind == "cpu":
        with pytest.raises(xr.CompileError, match="PTX"):
            xr.Kernel.load(path, "store", "int* out, int value")
        return
    kernel = xr.Kernel.load(path, "store", "int* out, int value")
    assert result_of(kernel, 11) == 11
    with pytest.raises(TypeError):
        result_of(kernel, 1.5)
    with pytest.raises(xr.CompileError, match="absent"):
        xr.Kernel.load(path, "absent", "int* out, int value")


def test_loading_what_is_not_code(device, tmp_path):
    path = tmp_path / "kernel.cubin"
    with pytest.raises(FileNotFoundError):
        xr.Kernel.load(path, "store", "int*")
    path.write_bytes(b"neither PTX nor a cubin")
    with pytest.raises(xr.CompileError):
        xr.Kernel.load(path, "store", "int*")


def test_grids_and_blocks_have_up_to_three_extents(stream):
    kernel = xr.Kernel(SHAPE, "shape")
    for grid, block, expected in [
        (3, np.int32(1024), [3, 1, 1, 1024, 1, 1]),
        ((2,), [5, 3], [2, 1, 1, 5, 3, 1]),
        ((2, 3, 4), (4, 2, 64), [2, 3, 4, 4, 2, 64]),
        ((1, 65535), 1, [1, 65535, 1, 1, 1, 1]),
    ]:
        out = xr.zeros(7, "uint32", stream=stream)
        stream.launch(kernel, grid, block, out)
        assert out.numpy().tolist() == [*expected, np.prod(expected)]


@pytest.mark.parametrize(
    ("grid", "block", "error"),
    [
        *(
            (grid, 1, ValueError)
            for grid in (-1, (0, -1), (0, 65536), (), (1, 1, 1, 1), 2**31, 2**32 + 1)
        ),
        *((grid, 1, ValueError) for grid in (2**70, (1, 65536), (1, 1, 65536))),
        *((1, block, ValueError) for block in (0, 1025, (32, 33), (1, 1, 65), (2**32, 2**32))),
        *((grid, 1, TypeError) for grid in (1.0, None, "1", (1, 1.0))),
    ],
    ids=repr,
)
def test_a_bad_shape_launches_nothing(kernels, stream, grid, block, error):
    number = xr.zeros(1, "int32", stream=stream)
    with pytest.raises(error):
        stream.launch(kernels.store, grid, block, number, 1)
    stream.synchronize()
    assert number.item() == 0


@pytest.mark.parametrize("grid", [0, (0, 4), (2, 0), (2, 3, 0)], ids=repr)
def test_an_empty_grid_does_nothing(kernels, grid):
    number, digit = xr.zeros(1, "int32"), xr.Param(2)
    xr.current_stream().launch(kernels.append, grid, 1, number, digit)
    with xr.GraphCapture() as graph:
        xr.current_stream().launch(kernels.append, 1, 1, number, 1)
        xr.current_stream().launch(kernels.append, grid, 1, number, digit)
        xr.current_stream().launch(kernels.append, 1, 1, number, digit)
    graph.replay()
    digit.value = 3
    graph.replay()
    assert number.item() == 1213


def test_a_launch_with_an_empty_grid_is_still_checked(kernels, stream):
    number, freed = xr.zeros(1, "int32"), xr.zeros(1, "int32")
    freed.free()
    for error, block, arguments in [
        (TypeError, 1, (number,)),
        (TypeError, 1, (xr.zeros(1), 1)),
        (OverflowError, 1, (number, xr.Param(2**40))),
        (xr.ClosedError, 1, (freed, 1)),
        (ValueError, 1025, (number, 1)),
    ]:
        with pytest.raises(error):
            stream.launch(kernels.store, 0, block, *arguments)


def test_dynamic_shared_memory_reaches_the_devices_limit(device, stream):
    kernel = xr.Kernel(
        """
        __global__ void reverse(int* x, int n) {
            extern __shared__ int tile[];
            for (int i = threadIdx.x; i < n; i += blockDim.x) tile[i] = x[i];
            __syncthreads();
            for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = tile[n - 1 - i];
        }""",
        "reverse",
    )
    limit = device.max_shared_memory
    values = np.arange(limit // 4, dtype="int32")
    buffer = xr.to_device(values, stream=stream)
    for size, error in [(limit + 1, ValueError), (-1, ValueError), (1.5, TypeError)]:
        with pytest.raises(error):
            stream.launch(kernel, 1, 64, buffer, values.size, shared_mem=size)
    stream.launch(kernel, 1, 64, buffer, values.size, shared_mem=limit)
    np.testing.assert_array_equal(buffer.numpy(), values[::-1])


def test_malformed_launch_calls(kernels, stream):
    for call in (
        lambda: stream.launch(),
        lambda: stream.launch(kernels.nop, 1),
        lambda: stream.launch("nop", 1, 1),
        lambda: stream.launch(kernels.nop, 1, 1, shared=0),
        lambda: stream.launch(kernels.nop, 1, 1, reads=[[0.0]]),
        lambda: stream.launch(kernels.nop, 1, 1, writes=3),
    ):
        with pytest.raises(TypeError):
            call()
