"""Kernels that are launched before the one ahead has finished give what they give in turn."""

import functools
import pickle
import random

import numpy as np
import pytest
import support

import xpuruntime as xr

N, BLOCK = 1024, 128

# Each kernel named in STEPS sets y[i] = 3 y[i] + x[n - 1 - i] + c, so that one stale read shows in
# every later result. It reads at once and writes late, which is when a missing wait does most harm.
SOURCE = """
typedef unsigned U;
#define INDEX int i = blockIdx.x * blockDim.x + threadIdx.x
#define STEP(name) __global__ void name(const U* __restrict__ x, U* __restrict__ y, U c, int n)

__device__ U late(U value) {
#ifndef __XPURUNTIME_CPU__
    for (long long start = clock64(); clock64() - start < 4000;) {}
#endif
    return value;
}

__global__ void plain(const U* x, U* y, U c, int n) {
    INDEX;
    if (i < n) y[i] = late(3 * y[i] + x[n - 1 - i] + c);
}
STEP(restricted) {
    INDEX;
    if (i >= n) return;
    y[i] = late(3 * y[i] + x[n - 1 - i] + c);
}
STEP(read_only) {
    INDEX;
    if (i < n) y[i] = late(3 * y[i] + __ldg(x + n - 1 - i) + c);
}
STEP(inline_ptx) {
    INDEX;
    if (i >= n) return;
    U value;
#ifdef __XPURUNTIME_CPU__
    value = x[n - 1 - i];
#else
    asm("ld.global.nc.L1::evict_last.u32 %0, [%1];" : "=r"(value) : "l"(x + n - 1 - i));
#endif
    y[i] = late(3 * y[i] + value + c);
}
STEP(striding) {
    INDEX;
    for (; i < n; i += gridDim.x * blockDim.x) y[i] = 3 * y[i] + x[n - 1 - i] + c;
}
STEP(through_shared) {
    extern __shared__ U staged[];
    INDEX;
    if (i < n) staged[threadIdx.x ^ 1] = x[n - 1 - i];
    __syncthreads();
    if (i < n) y[i] = late(3 * y[i] + staged[threadIdx.x ^ 1] + c);
}
STEP(own_release) {
#if __CUDA_ARCH__ >= 900 && !defined(__XPURUNTIME_CPU__)
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    INDEX;
    if (i < n) y[i] = late(3 * y[i] + x[n - 1 - i] + c);
}

struct Amount { U c; int n; };
__global__ void by_struct(const U* x, U* y, Amount a) {
    INDEX;
    if (i < a.n) y[i] = late(3 * y[i] + x[a.n - 1 - i] + a.c);
}

// Ends at once, and yet whatever follows it follows what it follows.
__global__ void nothing(U* x) {}

__global__ void count_down(int* left) { *left -= 1; }
__global__ void poll(const volatile int* flag) { while (!*flag) {} }
__global__ void rounding(const float* __restrict__ x, float* __restrict__ y, int n) {
    INDEX;
    float a = x[n - 1 - i], b = y[i];
    y[i] = sinf(a * b + a) / (1.5f + b * b) - a * 0.3f + sqrtf(fabsf(b));
}
"""
WAITING = ["plain", "restricted", "read_only", "inline_ptx", "striding", "through_shared"]
STEPS = [*WAITING, "own_release", "by_struct"]
NAMES = [*STEPS, "nothing", "count_down", "poll", "rounding"]
AMOUNT = np.dtype([("c", "u4"), ("n", "i4")])


@functools.cache
def _module_on(spec):
    return xr.Module(SOURCE, *NAMES, device=spec)


@pytest.fixture
def module(device):
    return _module_on(str(device))


def overlaps(device):
    return device.kind == "cuda" and device.compute_capability >= (9, 0) and not support.SANITIZED


def step(module, name, x, y, c, blocks=N // BLOCK):
    rest = (np.array((c, N), AMOUNT)[()],) if name == "by_struct" else (c, N)
    xr.current_stream().launch(module[name], blocks, BLOCK, x, y, *rest, shared_mem=4 * BLOCK)


def host_step(x, y, c):
    y[:] = 3 * y + x[::-1] + np.uint32(c)


def arrays(count, seed=0):
    hosts = list(np.random.default_rng(seed).integers(2**32, size=(count, N), dtype="uint32"))
    buffers = [xr.to_device(host) for host in hosts]
    xr.current_device().synchronize()  # variants are loaded only on an idle device
    return hosts, buffers


def assert_same(buffers, hosts):
    for buffer, host in zip(buffers, hosts, strict=True):
        np.testing.assert_array_equal(buffer.numpy(), host)


def random_program(seed, device):
    """Returns operations (name, x, y, c, blocks) on four arrays. Most read what the last wrote."""
    rng, program, y = random.Random(seed), [], 0
    grids = [N // BLOCK] * 4 + [N // BLOCK + 3] + ([200, 5000] if device.kind == "cuda" else [])
    for _ in range(16):
        name = rng.choice(STEPS * 2 + ["nothing"] * 3 + ["copy", "fill", "event"])
        x = y if rng.random() < 0.8 else rng.randrange(3)
        if name in STEPS:
            y = rng.choice([other for other in range(3) if other != x])
        program.append((name, x, y, rng.randrange(2**32), rng.choice(grids)))
    return program


def queue(program, module, buffers):
    stream = xr.current_stream()
    for name, x, y, c, blocks in program:
        if name == "nothing":
            stream.launch(module[name], 1, 1, buffers[x])
        elif name == "event":
            xr.Event(enable_timing=True).record(stream)
        elif name in STEPS:
            step(module, name, buffers[x], buffers[y], c, blocks)
        else:
            if name == "copy":
                stream.copy(buffers[3], buffers[x])
            else:
                stream.fill(buffers[3], c)
            step(module, "plain", buffers[3], buffers[y], c, blocks)


def run_on_host(program, hosts):
    for name, x, y, c, _ in program:
        if name in STEPS:
            host_step(hosts[x], hosts[y], c)
        elif name in ("copy", "fill"):
            hosts[3][:] = hosts[x] if name == "copy" else c
            host_step(hosts[3], hosts[y], c)


@pytest.mark.parametrize("seed", range(6))
def test_random_chains_give_the_serial_bits(device, module, seed):
    program, (hosts, buffers) = random_program(seed, device), arrays(4, seed)
    with xr.GraphCapture(parallel=seed % 2 == 1) as graph:
        queue(program, module, buffers)
    for _ in range(1000 if device.kind == "cuda" else 50):
        graph.replay()
        run_on_host(program, hosts)
    assert_same(buffers, hosts)
    assert bool(graph.programmatic_edges) == overlaps(device)
    assert set(graph.programmatic_edges) <= set(graph.edges)


def load_variants(module):
    """Leaves plain launches nothing to wait for: the last kernel of a chain runs as they do."""
    _, (x, y) = arrays(2)
    for name in [*WAITING, "by_struct", "nothing"]:
        with xr.GraphCapture():
            step(module, "own_release", x, y, 0)
            queue([(name, 1, 0, 0, N // BLOCK)], module, [x, y])


@pytest.mark.parametrize("kind", ["default", "blocking", "non-blocking"])
def test_random_plain_launches_give_the_serial_bits(device, module, kind):
    load_variants(module)
    hosts, buffers = arrays(4)
    with xr.current_stream() if kind == "default" else xr.Stream(non_blocking=kind != "blocking"):
        for seed in range(200 if device.kind == "cuda" else 20):
            program = random_program(seed, device)
            queue(program, module, buffers)
            run_on_host(program, hosts)
        assert_same(buffers, hosts)


def test_plain_launches_follow_gates_and_other_streams(device, module, gate):
    load_variants(module)
    hosts, (x, y) = arrays(2)
    streams = [xr.Stream(non_blocking=True), xr.Stream(), xr.current_stream()]
    with streams[0]:
        step(module, "plain", x, y, 1)
        closed = gate(streams[0])
        step(module, "plain", y, x, 2)
    assert not streams[0].query()
    closed.open()
    host_step(*hosts, 1)
    host_step(*hosts[::-1], 2)
    for turn in range(300):
        with streams[turn % 3]:
            xr.current_stream().wait_stream(streams[max(turn - 1, 0) % 3])
            step(module, "restricted", x, y, turn)
            step(module, "read_only", y, x, turn)
        host_step(*hosts, turn)
        host_step(*hosts[::-1], turn)
    assert_same((x, y), hosts)


def test_a_kernel_that_is_launched_often_keeps_its_results(device):
    own, (hosts, (x, y)) = xr.Module(SOURCE, "restricted"), arrays(2)
    for turn in range(3000 if device.kind == "cuda" else 300):
        step(own, "restricted", x, y, turn)
        host_step(*hosts, turn)
        x, y, hosts = y, x, hosts[::-1]
        if turn % 50 == 0:
            device.synchronize()
    own.close()
    assert_same((x, y), hosts)


def chain(module, name, x, y, c=1, **options):
    for _ in range(2):
        step(module, name, x, y, c, **options)
        step(module, name, y, x, c, **options)


def host_chain(x, y, c=1):
    for _ in range(2):
        host_step(x, y, c)
        host_step(y, x, c)


@pytest.mark.parametrize("name", STEPS)
def test_every_edge_into_a_kernel_that_can_wait_is_programmatic(device, module, name):
    _, (x, y) = arrays(2)
    with xr.GraphCapture() as graph:
        chain(module, name, x, y)
    expected = overlaps(device) and name != "own_release"
    assert graph.programmatic_edges == (graph.edges if expected else [])


def test_the_edges_outlast_params_replacements_and_nesting(device, module):
    (hosts, buffers), c = arrays(4), xr.Param(0)
    with xr.GraphCapture() as inner:
        chain(module, "restricted", *buffers[:2], c)
    with xr.GraphCapture() as graph:
        inner.replay()
        inner.replay()
    for c.value in range(100):
        graph.replay()
        for _ in range(2):
            host_chain(*hosts[:2], c.value)
        graph.replace(dict(zip(buffers[:2], buffers[2:], strict=True)))
        hosts, buffers = hosts[2:] + hosts[:2], buffers[2:] + buffers[:2]
    assert_same(buffers, hosts)
    assert graph.programmatic_edges == (graph.edges if overlaps(device) else [])


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("place", ["first", "between", "last"])
def test_a_loop_takes_just_its_turns(device, module, parallel, place):
    (hosts, buffers), left, c = arrays(4), xr.zeros(1, "int32"), xr.Param(0)
    with xr.GraphCapture(parallel=parallel) as graph, graph.while_(left):
        for here, name, x, y in (("first", "restricted", 0, 1), ("between", "plain", 1, 0)):
            if place == here:
                xr.current_stream().launch(module["count_down"], 1, 1, left)
            step(module, name, buffers[x], buffers[y], c)
        if place == "last":
            xr.current_stream().launch(module["count_down"], 1, 1, left)
    for turns in [*range(20), 200]:
        c.value = turns
        xr.current_stream().fill(left, turns)
        graph.replay()
        for _ in range(turns):
            host_step(hosts[0], hosts[1], turns)
            host_step(hosts[1], hosts[0], turns)
        assert left.item() == 0
        spare = xr.zeros(1, "int32")
        graph.replace({left: spare, **dict(zip(buffers[:2], buffers[2:], strict=True))})
        left, hosts, buffers = spare, hosts[2:] + hosts[:2], buffers[2:] + buffers[:2]
    assert_same(buffers, hosts)
    assert bool(graph.programmatic_edges) == overlaps(device)


def test_loops_of_several_graphs_run_side_by_side(device, module):
    made = []
    for turns in (101, 102, 103, 104):
        (hosts, (x, y)), left = arrays(2, turns), xr.to_device(np.int32([turns]))
        stream = xr.Stream(non_blocking=True)
        stream.wait_stream(xr.current_stream())
        with xr.GraphCapture(stream) as graph, graph.while_(left):
            step(module, "by_struct", x, y, turns)
            stream.launch(module["count_down"], 1, 1, left)
        for _ in range(turns):
            host_step(*hosts, turns)
        made.append((graph, (x, y), hosts))
    for graph, _, _ in made:
        graph.replay()
    device.synchronize()
    for _, buffers, hosts in made:
        assert_same(buffers, hosts)


def test_large_grids_and_long_loops_keep_the_kernel_as_it_is(on_gpu):
    module, (_, (x, y)) = _module_on(str(on_gpu)), arrays(2)
    for name, blocks in (("restricted", 1 << 18), ("striding", 1)):
        with xr.GraphCapture() as graph:
            chain(module, name, x, y, blocks=blocks)
        assert graph.programmatic_edges == []


def test_kernels_see_the_variables_of_their_module(device):
    source = """
    __device__ int total;
    __constant__ int amount;
    __global__ void add() { total += amount; }"""
    module = xr.Module(source, "add")
    with xr.GraphCapture() as graph:
        for value in (1, 10, 100):
            xr.current_stream().launch(module["add"], 1, 1)
            xr.current_stream().launch(module["add"], 1, 1)
            xr.current_stream().fill(module.symbol("amount").view("int32"), value)
    graph.replay()
    assert module.symbol("total").view("int32").item() == 22
    assert graph.programmatic_edges == []


@pytest.mark.parametrize("option", ["-lineinfo", "-G", "-arch=compute_80"])
def test_builds_for_tools_or_older_gpus_run_as_they_are(on_gpu, option):
    module, (hosts, buffers) = xr.Module(SOURCE, "restricted", options=[option]), arrays(2)
    with xr.GraphCapture() as graph:
        chain(module, "restricted", *buffers)
    graph.replay()
    host_chain(*hosts)
    assert_same(buffers, hosts)
    assert graph.programmatic_edges == []


def test_a_loaded_kernel_is_never_launched_early(on_gpu, tmp_path):
    path = tmp_path / "idle.ptx"
    path.write_text(".version 7.8\n.target sm_75\n.address_size 64\n.entry idle() { ret; }")
    idle, module = xr.Kernel.load(path, "idle", ""), _module_on(str(on_gpu))
    _, (x, y) = arrays(2)
    with xr.GraphCapture() as graph:
        step(module, "plain", x, y, 1)
        xr.current_stream().launch(idle, 1, 1)
        step(module, "plain", y, x, 1)
    assert graph.programmatic_edges == ([(1, 2)] if overlaps(on_gpu) else [])


@pytest.mark.parametrize("options", [[], ["--use_fast_math"], ["--fmad=false"]])
def test_a_pickled_kernel_rounds_alike_in_a_graph(device, options):
    kernel = pickle.loads(pickle.dumps(xr.Kernel(SOURCE, "rounding", options=options)))
    start = np.random.default_rng(0).standard_normal((2, N), "float32")

    def run(x, y):
        for _ in range(10):
            xr.current_stream().launch(kernel, N // BLOCK, BLOCK, x, y, N)
            x, y = y, x

    direct, replayed = ([xr.to_device(row) for row in start] for _ in range(2))
    run(*direct)
    device.synchronize()
    with xr.GraphCapture() as graph:
        run(*replayed)
    graph.replay()
    assert replayed[0].numpy().tobytes() == direct[0].numpy().tobytes()
    assert bool(graph.programmatic_edges) == overlaps(device)


@pytest.mark.parametrize("obstacle", ["gate", "polling kernel"])
def test_a_graph_made_beside_stalled_work_overlaps_once_that_is_over(device, gate, obstacle):
    module, (hosts, buffers) = xr.Module(SOURCE, "plain", "poll"), arrays(2)
    side, flag = xr.Stream(non_blocking=True), xr.zeros(1, "int32", kind="pinned")
    word = np.asarray(flag.host_view())
    if obstacle == "gate":
        release = gate(side).open
    else:
        side.launch(module["poll"], 1, 1, flag)
        release = functools.partial(word.fill, 1)
    try:
        with xr.GraphCapture() as graph:
            chain(module, "plain", *buffers)
        assert graph.programmatic_edges == []
    finally:
        release()
    device.synchronize()
    graph.replay()
    host_chain(*hosts)
    assert_same(buffers, hosts)
    assert bool(graph.programmatic_edges) == overlaps(device)


def test_the_switch_turns_it_off(device, run_script):
    code = """
    add = xr.Kernel("__global__ void add(int* x) { *x += 1; }", "add")
    x = xr.to_device(np.int32([0]))
    xr.current_device().synchronize()
    with xr.GraphCapture() as graph:
        for _ in range(3):
            xr.current_stream().launch(add, 1, 1, x)
    graph.replay()
    print(x.item(), len(graph.programmatic_edges))
    """
    for switch, edges in (("0", 0), (None, 2 * overlaps(device))):
        assert run_script(code, env={"XPURUNTIME_OVERLAP": switch}).stdout == f"3 {edges}\n"


# Each does what a step does, and its last store comes long after its launch.
UNUSUAL = {
    "children": """
        __global__ void unusual(const U* x, U* y, U c, int n) { plain<<<8, 128>>>(x, y, c, n); }""",
    "tail launch": """
        __global__ void unusual(const U* x, U* y, U c, int n) {
            plain<<<8, 128, 0, cudaStreamTailLaunch>>>(x, y, c, n);
        }""",
    "cooperative": """
        #include <cooperative_groups.h>
        STEP(unusual) {
            INDEX;
            U value = 3 * y[i] + x[n - 1 - i] + c;
            cooperative_groups::this_grid().sync();
            y[i] = late(value);
        }""",
    "clusters": "STEP(unusual) { INDEX; y[i] = late(3 * y[i] + x[n - 1 - i] + c); }",
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_a_kernel_waits_for_all_of_an_unusual_launch(on_gpu, kind):
    if not overlaps(on_gpu):
        pytest.skip("nothing overlaps here")
    module, unusual = _module_on(str(on_gpu)), xr.Kernel(SOURCE + UNUSUAL[kind], "unusual")
    shape = (1, 1) if kind in ("children", "tail launch") else (N // BLOCK, BLOCK)
    load_variants(module)
    hosts, (x, y) = arrays(2)

    def run():
        for _ in range(4):
            cluster = 2 if kind == "clusters" else None
            xr.current_stream().launch(unusual, *shape, x, y, 1, N, cluster=cluster)
            step(module, "restricted", y, x, 1)

    with xr.GraphCapture() as graph:
        run()
    for way in (run, graph.replay):
        for _ in range(100):
            way()
            for _ in range(2):
                host_chain(*hosts)
        assert_same((x, y), hosts)
    assert all(second % 2 == 1 for _, second in graph.programmatic_edges)


@pytest.mark.xpu_allow_races
def test_plain_launches_follow_uploads_replays_and_the_default_stream(device, module):
    load_variants(module)
    (hosts, buffers), rng = arrays(2), random.Random(0)
    streams = [xr.current_stream(), xr.Stream(), xr.Stream(), xr.Stream(non_blocking=True)]
    with xr.GraphCapture() as graph:
        chain(module, "restricted", *buffers)
    for turn in range(2000 if device.kind == "cuda" else 200):
        with rng.choice(streams) as stream:
            if turn % 5 == 0:
                graph.replay(stream)
                host_chain(*hosts)
            elif turn % 7 == 0:
                hosts[0][:8] = turn
                stream.copy(buffers[0][:8], hosts[0][:8])
            step(module, "restricted", *buffers, turn)
            step(module, "read_only", *buffers[::-1], turn)
        host_step(*hosts, turn)
        host_step(*hosts[::-1], turn)
    assert_same(buffers, hosts)
