"""Measures graphs against their targets, beside CuPy and graphs wired by hand.

    python benchmarks/graphs.py [ROW ...]

The peers need a GPU, CuPy and cuda-bindings; without them only our own side is measured. Every
result is checked, and a row that fails prints its error and lets the others run.
"""

import argparse
import functools
import gc
import itertools
import os
import pathlib
import runpy
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator

import graph_peers as peers
import numpy as np
from harness import (
    Sampler,
    Target,
    at_least,
    at_most,
    describe_machine,
    interleaved,
    print_table,
    print_targets,
    ratio,
    report_failure,
    wall_clock,
)

import xpuruntime as xr

Figures = Iterator[tuple[str, float | None, Target]]

EXAMPLE = pathlib.Path(__file__).resolve().parent.parent / "examples" / "conjugate_gradient.py"
SOURCE = """
extern "C" __global__ void count(int* counter, long long cycles) {
    if (cycles > 0)
        for (long long start = clock64(); clock64() - start < cycles;) {}
    if (blockIdx.x == 0 && threadIdx.x == 0) *counter += 1;
}

extern "C" __global__ void shift(const float* x, float* y, float amount, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] + amount;
}

extern "C" __global__ void reverse(const int* __restrict__ x, int* __restrict__ y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[n - 1 - i] + 1;
}
"""
TEN_MICROSECONDS = 20_000  # cycles, at the 1.98 GHz of an H100 or H200


@functools.cache
def kernels() -> xr.Module:
    return xr.Module(SOURCE, "count", "shift", "reverse")


def on_gpu() -> bool:
    return xr.current_device().kind == "cuda"


def check(what: str, got: object, expected: object) -> None:
    if not np.all(np.equal(got, expected)):
        raise AssertionError(f"{what} gave {got}, not {expected}")


def compare(
    title: str, contenders: dict[str, Callable[[], Sampler]], rounds: int = 15
) -> dict[str, float]:
    """Sets each contender up, times them in turns, and prints the medians."""
    samplers = {}
    for name, make in contenders.items():
        try:
            samplers[name] = make()
        except Exception as error:
            report_failure(name, error)
    seconds = interleaved(samplers, rounds=rounds if on_gpu() else 3, warmup=2)
    print_table(title, ("", "us"), ((name, taken * 1e6) for name, taken in seconds.items()))
    return seconds


def repeated(
    work: Callable[[], object], finish: Callable[[], object], verify: Callable[[int], None]
) -> Sampler:
    """Samples one run of `work` in a burst. `verify`, untimed, is given the runs so far."""
    burst = 9 if on_gpu() else 1  # odd, so that alternating inputs are both checked
    runs = itertools.count(burst, burst)

    def sample() -> float:
        start = time.perf_counter()
        for _ in range(burst):
            work()
        finish()
        seconds = (time.perf_counter() - start) / burst
        verify(next(runs))
        return seconds

    return sample


def counting_graph(nodes: int, counters: xr.Buffer, cycles: int, parallel: bool) -> xr.GraphCapture:
    """Captures kernels in sequence that take turns at the counters."""
    count, stream, width = kernels()["count"], xr.current_stream(), len(counters)
    with xr.GraphCapture(stream, parallel=parallel) as graph:
        for node in range(nodes):
            stream.launch(count, 4, 128, counters[node % width : node % width + 1], cycles)
    return graph


def our_counting(counters: xr.Buffer, cycles: int, parallel: bool) -> peers.Counting:
    graph = counting_graph(256, counters, cycles, parallel)
    return peers.Counting(graph.replay, xr.current_stream().synchronize)


def replays(
    make: Callable[..., peers.Counting], counters: xr.Buffer, *args: object
) -> Callable[[], Sampler]:
    """A contender that replays a graph of 256 counting kernels.

    All are given the same counters: how far an address is from the cores shows in a tiny kernel.
    """

    def set_up() -> Sampler:
        graph, stream, verified = make(counters, *args), xr.current_stream(), 0
        stream.synchronize()

        def verify(runs: int) -> None:
            nonlocal verified
            check("the counters", counters.numpy(), (runs - verified) * 256 // len(counters))
            verified = runs
            stream.fill(counters, 0)
            stream.synchronize()

        return repeated(graph.replay, graph.finish, verify)

    return set_up


def independent() -> Figures:
    cycles, counters = TEN_MICROSECONDS if on_gpu() else 0, xr.zeros(256, "int32")
    contenders = {"ours, parallel=True": replays(our_counting, counters, cycles, True)}
    if on_gpu():
        contenders["CuPy"] = replays(peers.cupy_counting, counters, SOURCE, cycles)
        for chains in (8, 16, 32, 48, 64, 96, 128, 256):
            contenders[f"hand-wired, {chains} chains"] = replays(
                peers.wired_counting, counters, SOURCE, chains, cycles
            )
    seconds = compare("256 independent kernels of 10 us", contenders)
    ours = seconds.get("ours, parallel=True")
    wired = min((taken for name, taken in seconds.items() if "wired" in name), default=None)
    yield "independent: CuPy / ours", ratio(seconds.get("CuPy"), ours), at_least(10)
    yield "independent: ours / best hand-wired", ratio(ours, wired), at_most(1.15)


def chain() -> Figures:
    ours, counter = {"ours": False, "ours, parallel=True": True}, xr.zeros(1, "int32")
    contenders = {name: replays(our_counting, counter, 0, mode) for name, mode in ours.items()}
    if on_gpu():
        contenders["CuPy"] = replays(peers.cupy_counting, counter, SOURCE, 0)
    seconds = compare("A chain of 256 small kernels", contenders)
    for name in ours:
        yield f"chain: {name} / CuPy", ratio(seconds.get(name), seconds.get("CuPy")), at_most(1.05)


def our_dependent(x: xr.Buffer, y: xr.Buffer, _source: str) -> peers.Counting:
    reverse, stream = kernels()["reverse"], xr.current_stream()
    with xr.GraphCapture(stream) as graph:
        for _ in range(256):
            stream.launch(reverse, x.size // 256, 256, x, y, x.size)
            x, y = y, x
    return peers.Counting(graph.replay, stream.synchronize)


def reversing(make: Callable[..., peers.Counting], x: xr.Buffer, y: xr.Buffer) -> Sampler:
    """Replays a chain of 256 kernels that pass x and y back and forth, and each add 1."""
    stream = xr.current_stream()
    stream.synchronize()
    graph, verified = make(x, y, SOURCE), 0

    def verify(runs: int) -> None:
        nonlocal verified
        check("the chain", x[-4096:].numpy(), (runs - verified) * 256)
        verified = runs
        stream.fill(x, 0)
        stream.synchronize()

    return repeated(graph.replay, graph.finish, verify)


def dependent() -> Figures:
    makers = {"ours": our_dependent} | ({"CuPy": peers.cupy_dependent} if on_gpu() else {})
    for threads, goal in ((4096, 1.3), (1 << (22 if on_gpu() else 13), 0.98)):
        x, y = xr.zeros(threads, "int32"), xr.zeros(threads, "int32")
        contenders = {name: functools.partial(reversing, by, x, y) for name, by in makers.items()}
        seconds = compare(f"256 dependent kernels of {threads:,} threads", contenders, rounds=9)
        gain = ratio(seconds.get("CuPy"), seconds.get("ours"))
        yield f"dependent, {threads:,} threads: CuPy / ours", gain, at_least(goal)


def changing(how: str, changed: int) -> Sampler:
    """Runs a chain of 100 nodes, the first `changed` of which take an input of 0 or 1 in turn."""
    shift, stream = kernels()["shift"], xr.current_stream()
    sources = [xr.to_device(np.full(256, value, "float32")) for value in (0, 1)]
    total, param, turns = xr.zeros(256), xr.Param(0.0), itertools.cycle((1, 0))

    def capture(source: xr.Buffer, amount: object) -> xr.GraphCapture:
        with xr.GraphCapture(stream) as graph:
            for _ in range(changed):
                stream.launch(shift, 1, 256, source, total, amount, 256)
            for _ in range(100 - changed):
                stream.launch(shift, 1, 256, total, total, 0.0, 256)
        return graph

    graph = capture(sources[0], param if how == "Param" else 0.0)

    def work() -> None:
        turn = next(turns)
        if how == "Param":
            param.value = float(turn)
            graph.replay()
        elif how == "replace":
            graph.replace({sources[1 - turn]: sources[turn]})
            graph.replay()
        else:
            capture(sources[0], float(turn)).replay()

    def verify(runs: int) -> None:
        check(how, total.numpy(), runs % 2)

    return repeated(work, stream.synchronize, verify)


def update() -> Figures:
    for changed in (1, 100):
        hows = ("Param", "replace", "capture again")
        contenders = {how: functools.partial(changing, how, changed) for how in hows}
        seconds = compare(f"A new input for {changed} of 100 nodes, then a replay", contenders)
        for how in hows[:2]:
            gain = ratio(seconds.get("capture again"), seconds.get(how))
            yield f"update of {changed} in 100 nodes: capture again / {how}", gain, at_least(5)


def shifted(x: xr.Buffer) -> xr.Buffer:
    y, size = xr.empty_like(x), x.size
    xr.current_stream().launch(kernels()["shift"], -(-size // 256), 256, x, y, 1.0, size)
    return y


def hundred_operations(x: xr.Buffer) -> xr.Buffer:
    for _ in range(100):
        x = shifted(x)
    return x


def hundred_launches(x: xr.Buffer) -> xr.Buffer:
    """The cheapest direct call there can be: nothing but launches, in place."""
    y, shift, stream = shifted(x), kernels()["shift"], xr.current_stream()
    for _ in range(99):
        stream.launch(shift, 1, 256, y, y, 1.0, 256)
    return y


def calling(function: Callable[[xr.Buffer], xr.Buffer]) -> Sampler:
    x, last = xr.to_device(np.arange(256, dtype="float32")), {}
    return repeated(
        lambda: last.update(result=function(x)),
        xr.current_stream().synchronize,
        lambda _: check("the call", last["result"].numpy(), np.arange(100, 356)),
    )


def graphed() -> Figures:
    for style, function in (("new arrays", hundred_operations), ("in place", hundred_launches)):
        ways = {"direct": function, "@graphed": xr.graphed(function)}
        contenders = {name: functools.partial(calling, way) for name, way in ways.items()}
        seconds = compare(f"A function of 100 small kernels, {style}", contenders)
        gain = ratio(seconds.get("direct"), seconds.get("@graphed"))
        yield f"100 kernels, {style}: direct / @graphed", gain, at_least(3)


def solver() -> Figures:
    example = runpy.run_path(str(EXAMPLE))
    b, tolerance = example["charges"](256 if on_gpu() else 16), 1e-8
    iterations = {}

    def checked(name: str, solve: peers.Solving) -> Sampler:
        timed = wall_clock(solve.run)

        def sample() -> float:
            seconds = timed()
            x, iterations[name] = solve.read()
            edged = np.pad(x, 1)
            product = (
                4 * x - edged[2:, 1:-1] - edged[:-2, 1:-1] - edged[1:-1, 2:] - edged[1:-1, :-2]
            )
            error = np.linalg.norm(b - product) / np.linalg.norm(b)
            check(f"a residual of {error:.1e} within tolerance", error < 2 * tolerance, True)
            return seconds

        return sample

    def ours() -> Sampler:
        made = example["Solver"](xr.to_device(b), tolerance)

        def run() -> None:
            made.graph.replay()
            xr.current_stream().synchronize()

        return checked("ours", peers.Solving(run, lambda: (made.x.numpy(), made.outcome()[0])))

    contenders = {"ours": ours}
    if on_gpu():
        contenders["CuPy"] = lambda: checked("CuPy", peers.cupy_solver(example, b, tolerance))
    seconds = compare(f"Conjugate gradients on a {len(b)} x {len(b)} grid", contenders, rounds=7)
    print(f"\niterations: {iterations}")
    yield "solver: CuPy loop / ours", ratio(seconds.get("CuPy"), seconds.get("ours")), at_least(3)


TIME_SOLVER = """
import runpy, statistics, sys, timeit
import xpuruntime as xr
example = runpy.run_path(sys.argv[1])
solver = example["Solver"](xr.to_device(example["charges"](int(sys.argv[2]))), 1e-8)
def solve():
    solver.graph.replay()
    xr.current_stream().synchronize()
print(statistics.median(timeit.repeat(solve, number=1, repeat=15)), solver.x.numpy().sum().hex())
"""


def overlap() -> Figures:
    """The switch is read when the runtime starts, so each side has a process of its own."""
    seconds, answers = {}, set()
    for switch in "01":
        taken, answer = subprocess.check_output(
            [sys.executable, "-c", TIME_SOLVER, str(EXAMPLE), "256" if on_gpu() else "16"],
            env=os.environ | {"XPURUNTIME_OVERLAP": switch},
        ).split()
        seconds[f"XPURUNTIME_OVERLAP={switch}"] = float(taken)
        answers.add(answer)
    check("the count of different answers", len(answers), 1)
    print_table("Conjugate gradients", ("", "us"), ((way, s * 1e6) for way, s in seconds.items()))
    yield "solver: without overlap / with", ratio(*seconds.values()), at_least(1.15)


def memory_in_use() -> int:
    """Resident host memory, and on a GPU the device memory that the driver has given out."""
    device = xr.current_device()
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
    on_device = device.total_memory - device.free_memory if on_gpu() else 0
    return pages * os.sysconf("SC_PAGE_SIZE") + on_device


def building() -> Figures:
    # Every graph stays alive, or the next would be built in its memory and seem to need none.
    graphs, counters, rounds, sizes = [], xr.zeros(40, "int32"), 3, (1000, 10_000)
    for parallel in (False, True):
        seconds: dict[int, list[float]] = {nodes: [] for nodes in sizes}
        grown = dict.fromkeys(sizes, 0)
        graphs.append(counting_graph(sizes[1], counters, 0, parallel))
        for _, nodes in itertools.product(range(rounds), sizes):
            before = memory_in_use()
            for _ in range(sizes[1] // nodes):
                start = time.perf_counter()
                graphs.append(counting_graph(nodes, counters, 0, parallel))
                seconds[nodes].append(time.perf_counter() - start)
            grown[nodes] += memory_in_use() - before
        xr.current_stream().fill(counters, 0)
        graphs[-1].replay()
        check("the largest graph", counters.numpy(), sizes[1] // len(counters))

        times = [statistics.median(seconds[nodes]) * 1e3 for nodes in sizes]
        memory = [grown[nodes] / len(seconds[nodes]) / 2**20 for nodes in sizes]
        label = f"building, parallel={parallel}"
        rows = zip(sizes, times, memory, strict=True)
        print_table(f"Capturing 40 interleaved chains, {parallel=}", ("nodes", "ms", "MiB"), rows)
        yield f"{label}: time, 10,000 / 1,000", times[1] / times[0], at_most(15)
        growth = memory[1] / memory[0] if min(memory) > 0 else None
        yield f"{label}: memory, 10,000 / 1,000", growth, at_most(15)


def executor_memory(order: list[int]) -> tuple[float, float]:
    """Returns the MiB allocated and reserved by an executor that has served these batch sizes."""
    manager, columns = xr.current_device().memory, 1 << (18 if on_gpu() else 14)

    def settled() -> np.ndarray:
        gc.collect()
        xr.current_device().synchronize()
        manager.empty_cache()
        stats = manager.stats()
        return np.array([stats.allocated, stats.reserved]) / 2**20

    before = settled()
    executor = xr.GraphExecutor(lambda x: shifted(shifted(shifted(x))), buckets=sorted(order))
    for rows in order * 2:
        check("the executor", executor(xr.zeros((rows - 1, columns)))[-1].numpy(), 3)
    check("the captures", executor.capture_count, len(order))
    allocated, reserved = settled() - before
    return float(allocated), float(reserved)


def buckets() -> Figures:
    sizes = list(range(16, 129, 16))
    orders = {
        "ascending": sizes,
        "descending": sizes[::-1],
        "mixed": [sizes[i] for i in (3, 0, 5, 2, 7, 1, 6, 4)],
    }
    alone = executor_memory(sizes[-1:])
    used = {name: executor_memory(order) for name, order in orders.items()}
    rows = [("largest alone", *alone), *((name, *figures) for name, figures in used.items())]
    print_table("An executor with eight buckets", ("", "allocated MiB", "reserved MiB"), rows)
    for column, what in enumerate(("allocated", "reserved")):
        worst = max(figures[column] for figures in used.values())
        label = f"eight buckets / largest alone, {what}, worst order"
        yield label, ratio(worst, alone[column]), at_most(1.5)


def main() -> int:
    rows = {
        row.__name__: row
        for row in (
            independent,
            chain,
            dependent,
            update,
            graphed,
            solver,
            overlap,
            buckets,
            building,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(rows)} (all)")
    chosen = parser.parse_args().rows or list(rows)
    if unknown := set(chosen) - set(rows):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")

    print(describe_machine())
    figures, failed = [], False
    with xr.Stream(non_blocking=True):
        for name in chosen:
            try:
                for figure in rows[name]():
                    figures.append(figure)
            except Exception as error:
                report_failure(name, error)
                traceback.print_exc(limit=-3)
                failed = True
    print_targets(f"Targets on {describe_machine()}", figures)
    return int(failed or (on_gpu() and any(figure is None for _, figure, _ in figures)))


if __name__ == "__main__":
    raise SystemExit(main())
