"""What the two checkers and the profiler cost, and how the profiler's times compare with PyTorch's.

Without a GPU, the comparisons with PyTorch are left out.
"""

import contextlib
import mmap
import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from calls import set_up_xpuruntime
from harness import (
    Sampler,
    Target,
    at_most,
    describe_machine,
    interleaved,
    per_call,
    print_table,
    print_targets,
    ratio,
    report_failure,
    wall_clock,
)

import xpuruntime as xr

SOURCE = """
extern "C" __global__ void touch(const float* x, float* y, float a, int n) {}

extern "C" __global__ void spin(float* sink, int turns) {
    float x = *sink;
    for (int i = 0; i < turns; i++) x = x * 0.999f + 1.0f;
    *sink = x;
}
"""
ELEMENTWISE = """
__global__ void add(const float* a, const float* b, float* sum, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}
"""
KERNEL_MS, KERNELS = 0.1, 300

Row = tuple[str, float | None, Target]


def inside(tool: Callable[[], contextlib.AbstractContextManager], sampler: Sampler) -> Sampler:
    def sample() -> float:
        with tool():
            return sampler()

    return sample


def switched_off() -> list[Row]:
    """Times the rows of calls.py before any tool has ever been on, and after all have."""
    library = set_up_xpuruntime(non_blocking=True)
    samplers = {row: library.sampler(row) for row in library.rows}

    def change(after: dict[str, float], before: dict[str, float]) -> float:
        return statistics.geometric_mean(after[row] / before[row] for row in before)

    first, second = interleaved(samplers, rounds=31), interleaved(samplers, rounds=31)
    with xr.check_races(), xr.profile():
        interleaved(samplers, rounds=1)
    with xr.check_kernels():
        interleaved(samplers, rounds=1)
    after = interleaved(samplers, rounds=31)
    print(f"\nNoise: two runs of calls.py's rows differ by {change(second, first):.3f} times")
    return [
        ("calls.py with all switched off again / never on", change(after, second), at_most(1.05))
    ]


def launch_costs(module: xr.Module) -> dict[str, float]:
    stream = xr.Stream(non_blocking=True)
    names = {"s": stream, "k": module["touch"], "x": xr.zeros(32), "y": xr.zeros(32)}
    launch = per_call("s.launch(k, 1, 32, x, y, 1.0, 1)", names)
    costs = interleaved(
        {
            "plain": launch,
            "checked": inside(xr.check_races, launch),
            "profiled": inside(xr.profile, launch),
        },
        rounds=41,
        settle=xr.current_device().synchronize,
    )
    print_table("A launch", ("", "ns on the host"), ((n, c * 1e9) for n, c in costs.items()))
    return costs


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def million_operations(module: xr.Module) -> list[Row]:
    """Two streams pass buffers back and forth, and the host never waits, so nothing is retired."""
    a, b = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
    touch, event = module["touch"], xr.Event()
    seconds, resident = [], []
    with xr.check_races():
        rows = list(xr.zeros((1000, 32)))
        for _ in range(10):
            began = time.perf_counter()
            for turn in range(20_000):
                fresh = xr.empty(32, stream=a)
                a.launch(touch, 1, 32, rows[turn % 1000], fresh, 1.0, 1)
                b.wait_event(a.record_event(event))
                b.launch(touch, 1, 32, fresh, rows[turn % 1000], 1.0, 1)
                a.wait_stream(b)
            seconds.append(time.perf_counter() - began)
            resident.append(resident_mib())
    print_table(
        "A million checked operations (launches, records and waits), by tenths",
        ("tenth", "ns each", "resident MiB"),
        ((str(i + 1), s * 1e4, r) for i, (s, r) in enumerate(zip(seconds, resident, strict=True))),
    )
    slowing = statistics.median(seconds[-3:]) / statistics.median(seconds[1:4])
    return [
        ("time an operation, late / early", slowing, at_most(1.2)),
        ("MiB gained over the last 800,000", resident[-1] - resident[1], at_most(8)),
    ]


def spinning(module: xr.Module) -> dict[str, Callable[[], None]]:
    """Returns ways to run many kernels of about 100 µs."""
    spin, sink, turns = module["spin"], xr.zeros(1), 200_000
    stream, default = xr.Stream(non_blocking=True), xr.current_device().default_stream
    long = xr.benchmark(stream.launch, spin, 1, 1, sink, turns, stream=stream, repeats=20)
    turns = int(turns * KERNEL_MS / long.median_ms)

    def run(on: xr.Stream, one_at_a_time: bool) -> Callable[[], None]:
        def kernels() -> None:
            for _ in range(KERNELS):
                on.launch(spin, 1, 1, sink, turns)
                if one_at_a_time:
                    on.synchronize()
            on.synchronize()

        return kernels

    return {
        "back to back": run(stream, False),
        "back to back, default stream": run(default, False),
        "one at a time": run(stream, True),
    }


def profiler_slowdown(runs: dict[str, Callable[[], None]]) -> list[Row]:
    rows = []
    for name, run in runs.items():
        plain = wall_clock(run)
        took = interleaved({"plain": plain, "profiled": inside(xr.profile, plain)}, rounds=7)
        slowdown = ratio(took.get("profiled"), took.get("plain"))
        rows.append((f"100 µs kernels, profiled / plain: {name}", slowdown, at_most(1.05)))
    return rows


def profiler_agreement(runs: dict[str, Callable[[], None]]) -> list[Row]:
    import torch

    torch.zeros(1, device="cuda")
    ours, theirs = {}, {}
    for name, run in runs.items():  # first, because CUPTI stays in the driver once it has started
        with xr.profile() as p:
            run()
        ours[name] = p.summary()["spin"].p50_ms * 1e3
    for name, run in runs.items():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as p:
            run()
        spins = [e.time_range.elapsed_us() for e in p.events() if e.name == "spin"]
        theirs[name] = float(statistics.median(spins))
    print_table(
        "A kernel's median time",
        ("µs", "xpuruntime", "torch.profiler"),
        ((name, ours[name], theirs[name]) for name in runs),
    )
    return [
        (f"% off torch.profiler: {name}", abs(ours[name] / theirs[name] - 1) * 100, at_most(5))
        for name in runs
    ]


def beside_sanitizer(checked: float | None) -> list[Row]:
    """Runs last, because PyTorch's sanitizer cannot be switched off."""
    import torch
    from torch.cuda import _sanitizer

    _sanitizer.enable_cuda_sanitizer()
    names = {"x": torch.ones(32, device="cuda"), "y": torch.ones(32, device="cuda")}
    cost = interleaved(
        {"add": per_call("y.add_(x)", names, calls=50)}, settle=torch.cuda.synchronize
    )
    print(f"\nAn operation under PyTorch's CUDA sanitizer: {cost['add'] * 1e9:,.0f} ns")
    return [("checked launch / PyTorch's sanitizer", ratio(checked, cost["add"]), at_most(0.1))]


def checked_elementwise(threads: int) -> tuple[float, float]:
    """Returns a checked launch's seconds of a core, and its memory over the bytes touched."""
    with xr.Device("cpu"), xr.check_kernels():
        kernel, stream = xr.Kernel(ELEMENTWISE, "add"), xr.current_stream()
        arrays = [xr.zeros(threads) for _ in range(3)]
        stream.launch(kernel, 1, 1, *arrays, 1)  # builds it
        before = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
        seconds = []
        for _ in range(3):
            start = time.process_time()
            stream.launch(kernel, -(-threads // 256), 256, *arrays, threads)
            seconds.append(time.process_time() - start)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return min(seconds), (peak - before) / sum(array.nbytes for array in arrays)


def kernel_checker() -> list[Row]:
    """Each size has a process of its own, for its peak memory. A checked launch uses one core."""
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as processes:
        (seconds, memory), (more_seconds, more_memory) = processes.map(
            checked_elementwise, (10**6, 10**7), chunksize=1
        )
    return [
        ("a million checked threads on the CPU device, s", seconds, at_most(0.25)),
        ("ten million / a million", more_seconds / seconds, at_most(12)),
        ("the checker's memory / bytes touched, a million", memory, at_most(16)),
        ("the same, ten million", more_memory, at_most(16)),
    ]


def main() -> None:
    print(describe_machine())
    module = xr.Module(SOURCE, "touch", "spin")
    rows: list[Row] = []

    def measure(part: Callable[..., list[Row]], *args: object) -> None:
        try:
            rows.extend(part(*args))
        except Exception as error:
            report_failure(part.__name__, error)

    measure(switched_off)
    costs = launch_costs(module)
    rows.append(
        ("checked / plain launch", ratio(costs.get("checked"), costs.get("plain")), at_most(3))
    )
    measure(million_operations, module)
    measure(kernel_checker)
    runs = spinning(module)
    measure(profiler_slowdown, runs)
    if xr.current_device().kind == "cuda":
        measure(profiler_agreement, runs)
        measure(beside_sanitizer, costs.get("checked"))
    print_targets("Targets", rows)


if __name__ == "__main__":
    main()
