"""Host cost of a real step and of twelve common calls, beside PyTorch, CuPy and cuda.core.

The step allocates 1 MiB, writes it with a kernel, hands it to a second stream through an event,
uses it there with another kernel, and frees it. No library may reuse the memory before that kernel
has ended. Where a library has several ways to ensure that, its fastest counts.

Every library works on non-blocking streams. Without a GPU, xpuruntime is timed alone.
"""

import statistics
import textwrap
from dataclasses import dataclass

import numpy as np
from harness import (
    Sampler,
    at_most,
    describe_machine,
    interleaved,
    per_call,
    print_table,
    print_targets,
    ratio,
    report_failure,
)

import xpuruntime as xr

SOURCE = 'extern "C" __global__ void nop(float* x, float* y, float a, int n) {}'
OURS, OURS_BLOCKING = "xpuruntime", "xpuruntime, blocking"
PEERS = ("PyTorch", "CuPy", "cuda.core")

# xpuruntime skips driver calls that would change nothing, which a loop of one call makes the
# common case. So these rows are timed again, each after the calls that give it real work.
NEW_WORK = {
    "event_record": ["kernel_launch"],
    "wait_event": ["kernel_launch", "event_record"],
    "wait_stream": ["kernel_launch"],
    "event_query": ["kernel_launch", "event_record"],
    "stream_query": ["kernel_launch"],
    "stream_sync_idle": ["kernel_launch"],
    "new_event_record_drop": ["kernel_launch"],
}


@dataclass
class Library:
    """One library's spelling of each row, and the objects that those statements name."""

    names: dict[str, object]
    synchronize: str
    rows: dict[str, str]
    steps: dict[str, str]  # by the way in which each protects the freed memory

    def sampler(self, *rows: str) -> Sampler:
        """Samples the seconds that these rows take in sequence."""
        return self.sampler_of("\n".join(self.rows[row] for row in rows))

    def sampler_of(self, statements: str) -> Sampler:
        """Samples the seconds that the statements take, starting from an idle device."""
        settle = per_call(self.synchronize, self.names, calls=1)
        timed = per_call(textwrap.dedent(statements), self.names)

        def sample() -> float:
            settle()
            return timed()

        return sample

    def sampler_after(self, before: list[str], row: str) -> Sampler:
        """Samples the seconds that a row adds to the rows before it."""
        with_row, without = self.sampler(*before, row), self.sampler(*before)
        return lambda: with_row() - without()


def set_up_xpuruntime(non_blocking: bool) -> Library:
    device, kernel = xr.current_device(), xr.Kernel(SOURCE, "nop")
    s, s2 = xr.Stream(non_blocking=non_blocking), xr.Stream(non_blocking=non_blocking)
    e, x, memory = s.record_event(), xr.zeros(32, stream=s), device.memory
    with xr.GraphCapture(s) as graph:
        s.launch(kernel, 1, 32, x, x, 1.0, 1)
    return Library(
        locals() | {"xr": xr},
        "device.synchronize()",
        {
            "event_record": "e.record(s)",
            "wait_event": "s2.wait_event(e)",
            "wait_stream": "s2.wait_stream(s)",
            "event_query": "e.query()",
            "stream_query": "s.query()",
            "stream_sync_idle": "s.synchronize()",
            "new_event_record_drop": "s.record_event()",
            "stream_create_drop": f"xr.Stream(non_blocking={non_blocking})",
            "with_stream": "with s: pass",
            "alloc_free_1MiB": "memory.allocate(1048576, stream=s)",
            "kernel_launch": "s.launch(kernel, 1, 32, x, x, 1.0, 1)",
            "graph_launch": "graph.replay(s)",
        },
        {
            "nothing to do": """
                y = xr.empty(262144, stream=s)
                s.launch(kernel, 1, 32, x, y, 1.0, 1)
                e.record(s)
                s2.wait_event(e)
                s2.launch(kernel, 1, 32, y, y, 1.0, 1)
                del y
            """
        },
    )


def set_up_pytorch() -> Library:
    import torch

    print("PyTorch", torch.__version__)
    x, graph = torch.zeros(32, device="cuda"), torch.cuda.CUDAGraph()
    x.add_(1)
    with torch.cuda.graph(graph):
        x.add_(1)
    s, s2, e = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.Event()
    e.record(s)
    torch.cuda.set_stream(s)
    back = torch.cuda.Event()
    step = """
        y = torch.empty(262144, device="cuda")
        y.zero_()
        e.record(s)
        s2.wait_event(e)
        torch.cuda.set_stream(s2)
        y.neg_()
        torch.cuda.set_stream(s)
        {}
        del y
    """
    return Library(
        dict(locals()),
        "torch.cuda.synchronize()",
        {
            "event_record": "e.record(s)",
            "wait_event": "s2.wait_event(e)",
            "wait_stream": "s2.wait_stream(s)",
            "event_query": "e.query()",
            "stream_query": "s.query()",
            "stream_sync_idle": "s.synchronize()",
            "new_event_record_drop": "s.record_event()",
            "stream_create_drop": "torch.cuda.Stream()",
            "with_stream": "with torch.cuda.stream(s): pass",
            "alloc_free_1MiB": "torch.empty(1048576, dtype=torch.uint8, device='cuda')",
            "kernel_launch": "x.add_(1)",
            "graph_launch": "graph.replay()",
        },
        {
            "record_stream": step.format("y.record_stream(s2)"),
            "a wait back": step.format("back.record(s2); s.wait_event(back)"),
        },
    )


def set_up_cupy() -> Library:
    import cupy as cp

    print("CuPy", cp.__version__)
    s, s2 = cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
    e, pool = cp.cuda.Event(disable_timing=True), cp.get_default_memory_pool()
    e.record(s)
    x, kernel, a, n = cp.zeros(32, "f"), cp.RawKernel(SOURCE, "nop"), np.float32(1), np.int32(1)
    kernel((1,), (32,), (x, x, a, n))
    s.begin_capture()
    kernel((1,), (32,), (x, x, a, n), stream=s)
    graph = s.end_capture()
    back = cp.cuda.Event(disable_timing=True)
    s.use()  # the pool keeps a freed block for the stream that was current at its allocation
    return Library(
        dict(locals()),
        "cp.cuda.runtime.deviceSynchronize()",
        {
            "event_record": "e.record(s)",
            "wait_event": "s2.wait_event(e)",
            "wait_stream": "s2.wait_event(s.record())",
            "event_query": "e.done",
            "stream_query": "s.done",
            "stream_sync_idle": "s.synchronize()",
            "new_event_record_drop": "s.record()",
            "stream_create_drop": "cp.cuda.Stream(non_blocking=True)",
            "with_stream": "with s: pass",
            "alloc_free_1MiB": "pool.malloc(1048576)",
            "kernel_launch": "kernel((1,), (32,), (x, x, a, n), stream=s)",
            "graph_launch": "graph.launch(s)",
        },
        {
            "a wait back": """
                y = cp.empty(262144, "f")
                kernel((1,), (32,), (x, y, a, n))
                e.record(s)
                s2.wait_event(e)
                kernel((1,), (32,), (y, y, a, n), stream=s2)
                back.record(s2)
                s.wait_event(back)
                del y
            """
        },
    )


def set_up_cuda_core() -> Library:
    import cuda.core as cc

    print("cuda.core", cc.__version__)
    device = cc.Device()
    device.set_current()
    s, s2, resource = device.create_stream(), device.create_stream(), device.memory_resource
    e, config = s.record(), cc.LaunchConfig(grid=1, block=32)
    options = cc.ProgramOptions(arch="sm_{}{}".format(*xr.current_device().compute_capability))
    kernel = cc.Program(SOURCE, "c++", options).compile("cubin").get_kernel("nop")
    buffer = xr.empty(32)
    p, a, n = buffer.ptr, np.float32(1), np.int32(1)
    builder = device.create_graph_builder().begin_building()
    cc.launch(builder, config, kernel, p, p, a, n)
    graph = builder.end_building().complete()
    back = s2.record()
    step = """
        y = resource.allocate(1048576, stream=s)
        cc.launch(s, config, kernel, p, y, a, n)
        s.record(e)
        s2.wait(e)
        cc.launch(s2, config, kernel, y, y, a, n)
        {}
    """
    return Library(
        dict(locals()),
        "device.sync()",
        {
            "event_record": "s.record(e)",
            "wait_event": "s2.wait(e)",
            "wait_stream": "s2.wait(s)",
            "event_query": "e.is_done",
            "stream_sync_idle": "s.sync()",
            "new_event_record_drop": "s.record()",
            "stream_create_drop": "device.create_stream()",
            "alloc_free_1MiB": "resource.allocate(1048576, stream=s)",
            "kernel_launch": "cc.launch(s, config, kernel, p, p, a, n)",
            "graph_launch": "graph.launch(s)",
        },
        {
            "a free on the second stream": step.format("y.close(s2)"),
            "a wait back": step.format("s2.record(back); s.wait(back); y.close(s)"),
        },
    )


def set_up() -> dict[str, Library]:
    libraries = {OURS: set_up_xpuruntime(True), OURS_BLOCKING: set_up_xpuruntime(False)}
    if xr.current_device().kind == "cuda":
        for name, make in zip(PEERS, (set_up_pytorch, set_up_cupy, set_up_cuda_core), strict=True):
            try:
                libraries[name] = make()
            except Exception as error:
                report_failure(f"setting up {name}", error)
    return libraries


def nanoseconds(libraries: dict[str, Library], row: str, before: list[str]) -> dict[str, float]:
    samplers = {
        name: library.sampler_after(before, row) if before else library.sampler(row)
        for name, library in libraries.items()
        if row in library.rows
    }
    medians = interleaved(samplers, rounds=31 if before else 51, warmup=2)
    return {name: seconds * 1e9 for name, seconds in medians.items()}


def time_step(libraries: dict[str, Library]) -> dict[str, float]:
    """Prints the nanoseconds of every spelling of the step, and returns each library's best."""
    spellings = {
        f"{name}: {way}": (name, library.sampler_of(statements))
        for name, library in libraries.items()
        for way, statements in library.steps.items()
    }
    samplers = {label: sampler for label, (_, sampler) in spellings.items()}
    medians = interleaved(samplers, rounds=51, warmup=2)
    print_table(
        "Allocate, launch, record, wait on a second stream, launch there, free",
        ("To protect the freed memory", "ns a step"),
        ((label, seconds * 1e9) for label, seconds in medians.items()),
    )
    slowest_first = sorted(medians, key=medians.__getitem__, reverse=True)
    best = {spellings[label][0]: medians[label] * 1e9 for label in slowest_first}
    failed = {name for label, (name, _) in spellings.items() if label not in medians}
    return {name: time for name, time in best.items() if name not in failed}


def against_best_peer(times: dict[str, float], ours: str = OURS) -> float | None:
    return ratio(times.get(ours), min((times[p] for p in PEERS if p in times), default=None))


def print_comparison(title: str, results: dict[str, dict[str, float]]) -> None:
    print_table(
        title,
        ("ns a call", OURS, *PEERS, "ours / best peer"),
        (
            (row, *map(times.get, (OURS, *PEERS)), against_best_peer(times))
            for row, times in results.items()
        ),
    )


def main() -> None:
    print(describe_machine())
    libraries = set_up()
    step = time_step(libraries)
    alone = {row: nanoseconds(libraries, row, []) for row in libraries[OURS].rows}
    print_comparison("Each call in a loop of its own", alone)

    # A verdict needs every row, and every peer: a missing one might have been the best.
    ratios = [against_best_peer(times) for times in alone.values()]
    complete = None not in ratios and all(
        name in step and all(name in alone[row] for row in libraries[name].rows) for name in PEERS
    )
    if not complete:
        print("\nSome peers were not timed, so there is no verdict.")
    else:
        print_targets(
            "Against the best peer of each row",
            [
                ("the step", against_best_peer(step), at_most(0.8)),
                ("geometric mean of the calls", statistics.geometric_mean(ratios), at_most(0.8)),
                ("worst row", max(ratios), at_most(1.5)),
                ("kernel launch", against_best_peer(alone["kernel_launch"]), at_most(0.95)),
                ("graph replay", against_best_peer(alone["graph_launch"]), at_most(1.1)),
            ],
        )

    busy = {row: nanoseconds(libraries, row, before) for row, before in NEW_WORK.items()}
    print_comparison("Outside the mean: what each call adds after a real launch", busy)
    print_table(
        "Outside the mean: xpuruntime on a default, blocking Stream(); the peers as above",
        ("ns a call", "alone", "/ best peer", "after a launch", "/ best peer"),
        (
            (
                row,
                times.get(OURS_BLOCKING),
                against_best_peer(times, OURS_BLOCKING),
                busy.get(row, {}).get(OURS_BLOCKING),
                against_best_peer(busy.get(row, {}), OURS_BLOCKING),
            )
            for row, times in alone.items()
        ),
    )


if __name__ == "__main__":
    main()
