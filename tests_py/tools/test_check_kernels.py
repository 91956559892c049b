"""The kernel checker: what it finds, what it lets pass, and what it says."""

import contextlib
import functools
import pickle
import re

import numpy as np
import pytest
from faulty_kernels import PAIRS, PATH
from support import HELPERS

import xpuruntime as xr

SOUND = HELPERS / "sound_kernels.cu"
SOURCE = """
__global__ void fill(float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = i;
}
__global__ void fill_before(float* out, int n) { out[-n] = 1; }
__global__ void copy(float* out, const float* in, int n) {
    for (int i = 0; i < n; i++) out[i] = in[i];
}
__global__ void copy_bytes(unsigned char* out, const unsigned char* in, int n) {
    for (int i = 0; i < n; i++) out[i] = in[i];
}
__global__ void reverse(float* x) {
    __shared__ float tile[64];
    tile[threadIdx.y * 8 + threadIdx.x] = 1;
    x[threadIdx.y * 8 + threadIdx.x] = tile[63 - threadIdx.y * 8 - threadIdx.x];
}
__global__ void await_flag(volatile int* flag, float* out, int n) {
    while (!*flag) continue;
    out[n] = 1;
}
__global__ void greet(const float* in, float* out) {
    float unused = in[1];
    printf("hello %d\\n", (int)in[0]);
    if (in[0] < 0) out[0] = unused;
}
__device__ int calls;
__device__ int twice(int x) { return 2 * x + threadIdx.x; }
__device__ int (*operation)(int) = twice;
__constant__ int step = 1;
__global__ void count() { calls = operation(calls) + step; }
"""


@functools.cache
def module_on(spec, path=None):
    if path:
        return xr.Module.from_file(path, options=["-w"], device=xr.Device(spec))
    return xr.Module(SOURCE, device=xr.Device(spec))


def launch(name, grid, block, *args, stream=None, **options):
    kernel = module_on(str(xr.current_device()))[name]
    (stream or xr.current_stream()).launch(kernel, grid, block, *args, **options)


@contextlib.contextmanager
def finding(kind, *words):
    with pytest.raises(xr.KernelError) as caught:
        yield caught
    assert caught.value.kind == kind, caught.value
    for word in words:
        assert word in str(caught.value)


@pytest.fixture
def cpu():
    with xr.Device("cpu") as device, xr.check_kernels():
        yield device


@pytest.fixture
def checked(device):
    module_on(str(device))
    with xr.check_kernels():
        yield device


def test_there_are_pairs_of_every_kind():
    assert len(PAIRS) >= 50 and all(pair.lines for pair in PAIRS)
    assert len({pair.kind for pair in PAIRS}) == 7


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)
def test_a_fault_is_found_on_its_line_and_its_twin_passes(cpu, pair):
    with pytest.raises(xr.KernelError) as caught:
        pair.launch(faulty=True)
    message = str(caught.value)
    assert caught.value.kind == pair.kind, message
    lines = {int(line) for line in re.findall(rf", at {re.escape(str(PATH))}:(\d+)", message)}
    assert lines == pair.lines, message
    assert pair.kernel_name(True) in message and "// here" in message
    pair.launch(faulty=False)


@pytest.mark.parametrize("name", re.findall(r"^IDIOM\((\w+)\)", SOUND.read_text(), re.MULTILINE))
def test_an_idiom_passes_with_the_right_result(checked, name):
    values = np.arange(500, dtype="float32") % 13
    out, source, counts = xr.zeros(513), xr.empty(512), xr.zeros(512, "int32")
    stream = xr.current_stream()
    stream.copy(source[:500], values)
    kernel = module_on(str(checked), SOUND)[name]
    stream.launch(kernel, 4, 128, out, source, counts, 500, shared_mem=1024)
    assert out.numpy()[0] == values.sum()


def test_an_overrun_names_the_argument_and_spoils_nothing(checked):
    x, neighbour = xr.zeros(1000), xr.zeros(1000)
    with finding("out_of_bounds", "kernel fill writes out[1000], but out has 1000 items"):
        launch("fill", 4, 256, x, 1024)
    with finding("out_of_bounds", "out[-3]"):
        launch("fill_before", 1, 1, x, 3)
    launch("fill", 4, 256, x, 1000)
    assert x.numpy().tolist() == list(range(1000)) and not neighbour.numpy().any()


@pytest.mark.parametrize("kind", ["device", "pinned", "managed"])
def test_one_byte_too_many_is_found(checked, kind):
    source, out = xr.zeros(8, "uint8"), xr.empty(7, "uint8", kind=kind)
    launch("copy_bytes", 1, 1, out, source, 7)
    with finding("out_of_bounds", "out[7]"):
        launch("copy_bytes", 1, 1, out, source, 8)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_empty_gives_poison_and_zeros_gives_zeros(checked, dtype):
    xr.zeros(100, dtype).free()
    assert np.isnan(xr.empty(100, dtype).numpy()).all()
    assert not xr.zeros(100, dtype).numpy().any()


def test_a_report_gives_the_thread_and_the_line(cpu):
    words = "write in block (3, 0, 0), thread (232, 0, 0), at kernel.cu:4", "if (i < n) out[i] = i;"
    with finding("out_of_bounds", *words) as caught:
        launch("fill", 4, 256, xr.zeros(1000), 1024)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, xr.XpuRuntimeError) and copy.kind == "out_of_bounds"


def test_a_race_gives_both_threads_and_lines(cpu):
    first = "read in block (0, 0, 0), thread (7, 3, 0), at kernel.cu:16"
    second = "write in block (0, 0, 0), thread (0, 4, 0), at kernel.cu:15"
    with finding("race", "tile[32]", first, second, "__syncthreads()"):
        launch("reverse", 1, (8, 8), xr.zeros(64))


def test_an_overrun_into_the_next_argument_is_found_and_undone(cpu):
    both = xr.to_device(np.arange(24, dtype="float32"))
    with finding("out_of_bounds", "reads in[8]"):
        launch("copy", 1, 1, both[8:], both[:8], 9)
    with finding("out_of_bounds", "writes out[8]"):
        launch("copy", 1, 1, both[:8], both[8:], 9)
    assert both.numpy().tolist() == list(range(24))


def test_a_const_argument_may_be_the_output_too(cpu):
    x = xr.to_device(np.arange(4, dtype="float32"))
    launch("copy", 1, 1, x, x, 4)
    launch("copy", 1, 1, x[:3], x[1:], 3)
    assert x.numpy().tolist() == [1, 2, 3, 3]


def test_an_unwritten_read_names_its_item_and_changes_nothing(cpu):
    source, out = xr.empty(8), xr.zeros(8)
    launch("fill", 1, 8, source, 5)
    with finding("uninitialized", "reads in[5]"):
        launch("copy", 1, 1, out, source, 8)
    assert not out.numpy().any() and np.isnan(source.numpy()[5:]).all()


def test_bytes_that_begin_like_poison_count_as_written(cpu):
    source = xr.empty(16, "uint8")
    poison = source.numpy()
    xr.current_stream().copy(source[:5], np.array([1, 2, 3, 4, poison[4]], "uint8"))
    launch("copy_bytes", 1, 1, xr.empty(16, "uint8"), source, 5)
    with finding("uninitialized"):
        launch("copy_bytes", 1, 1, xr.empty(16, "uint8"), source, 16)


def test_a_kernel_that_is_run_again_prints_once(cpu, capfd):
    source = xr.empty(2)
    xr.current_stream().fill(source[:1], 7)
    launch("greet", 1, 1, source, xr.zeros(1))
    assert capfd.readouterr().out == "hello 7\n"


def test_checked_and_plain_launches_share_variables(device):
    module = xr.Module(SOURCE, "count")
    xr.current_stream().fill(module.symbol("step").view("int32"), 3)
    for enabled in (True, False, True, True, False):
        with xr.check_kernels(enabled):
            xr.current_stream().launch(module["count"], 1, 1)
    assert module.symbol("calls").view("int32").numpy().tolist() == [93]


def test_a_replay_is_checked_with_its_present_arguments(checked, stream):
    x, n = xr.zeros(100), xr.Param(100)
    with xr.GraphCapture(stream) as graph:
        launch("fill", 1, 128, x, n, stream=stream)
    graph.replay()
    n.value = 101
    with finding("out_of_bounds", "kernel fill writes out[100]"):
        graph.replay()
    graph.replace({x: xr.zeros(100)})
    n.value = 99
    graph.replay()


def test_a_replay_poisons_its_temporaries_and_stops_at_a_finding(cpu):
    stream, out, n = xr.Stream(), xr.zeros(8), xr.Param(8)
    module_on(str(cpu))
    with xr.check_kernels(False), stream, xr.GraphCapture(stream) as graph:
        temporary = xr.empty(8)
        launch("fill", 1, 8, temporary, n)
        launch("copy", 1, 1, out, temporary, 8)
        temporary.free()
        stream.fill(out[:1], 5)
    graph.replay()
    assert out.numpy().tolist() == [5, *range(1, 8)]
    n.value = 7
    stream.fill(out, 0)
    with finding("uninitialized", "in[7]"):
        graph.replay()
    assert not out.numpy().any()


def test_work_behind_a_gate_is_reported_by_the_next_wait(checked, stream, gate):
    x = xr.zeros(8)
    checked.synchronize()
    closed = gate(stream)
    launch("fill", 1, 9, x, 9, stream=stream)
    closed.open()
    with finding("out_of_bounds", "out[8]"):
        stream.synchronize()
    stream.synchronize()


@pytest.mark.unsanitized("the kernel waits for the host")
def test_a_kernel_may_wait_for_the_host(checked, stream):
    flag, x = xr.zeros(1, "int32", kind="pinned"), xr.zeros(8)
    view = np.asarray(flag.host_view())
    launch("await_flag", 1, 1, flag, x, 8, stream=stream)
    view[0] = 1
    with finding("out_of_bounds", "out[8]"):
        stream.synchronize()
    with finding("out_of_bounds", "out[9]"):
        launch("await_flag", 1, 1, flag, x, 9, stream=stream)


def test_blocks_nest_and_the_newest_decides(cpu):
    x = xr.zeros(8)
    with xr.check_kernels(False):
        launch("fill", 1, 8, x[:4], 8)
    with finding("out_of_bounds"):
        launch("fill", 1, 8, x[:4], 8)
    with pytest.raises(TypeError, match=r"@check_kernels\(\)"):
        xr.check_kernels(print)


def test_linked_sources_are_checked(cpu):
    first = "__device__ void put(int* p, int i);\n__global__ void k(int* x) { put(x, 4); }"
    kernel = xr.Module([first, "\n\n__device__ void put(int* p, int i) { p[i] = 1; }"], "k")["k"]
    with finding("out_of_bounds", "x[4]", "at kernel2.cu:3", "called from kernel.cu:2"):
        xr.current_stream().launch(kernel, 1, 1, xr.zeros(4, "int32"))


def test_the_variable_switches_it_on(run_script):
    script = """
        kernel = xr.Kernel("__global__ void k(int* x) { x[1] = 1; }", "k")
        try:
            xr.current_stream().launch(kernel, 1, 1, xr.zeros(1, "int32"))
        except xr.KernelError as error:
            print(error.kind)
        """
    assert run_script(script, env={"XPURUNTIME_CHECK_KERNELS": 1}).stdout == "out_of_bounds\n"


@pytest.mark.unsanitized("it measures the process's memory")
def test_checking_bytes_in_place_takes_under_16_times_their_memory(run_script):
    script = """
        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10

        source = "__global__ void k(char* x) { x[blockIdx.x * 256 + threadIdx.x] += 1; }"
        with xr.Device("cpu"), xr.check_kernels():
            kernel, x = xr.Kernel(source, "k"), xr.zeros(4 << 20, "int8")
            xr.current_stream().launch(kernel, 1, 256, x)
            before = peak()
            xr.current_stream().launch(kernel, x.size // 256, 256, x)
            print((peak() - before) / x.size)
        """
    assert float(run_script(script).stdout) < 16


def test_the_exact_allocator_neither_rounds_nor_caches(run_script):
    script = """
        memory = xr.current_device().memory
        first, second = xr.zeros(1000), xr.zeros(3, "uint8")
        print(memory.stats().reserved)
        first.free()
        xr.current_device().synchronize()
        third = xr.to_device(np.arange(5, dtype="int32"))
        print(memory.stats().reserved, third.numpy().sum())
        """
    env = {"XPURUNTIME_ALLOCATOR": "exact", "XPURUNTIME_CHECK_KERNELS": None}
    assert run_script(script, env=env).stdout.split() == ["4003", "23", "10"]
