"""What automatic order costs: launches in a large program, added waits, and a producer's memory."""

import statistics
import time

from harness import (
    Sampler,
    Target,
    at_most,
    describe_machine,
    interleaved,
    per_call,
    print_table,
    print_targets,
    wall_clock,
)

import xpuruntime as xr

SOURCE = """
__global__ void touch(const float* x, float* y) {}

__global__ void spin_write(float* y, float value, int turns) {
    float x = value;
    for (int i = 0; i < turns; i++) x = x * 0.999f + 1.0f;
    y[0] = value, y[1] = x;
}

__global__ void spin_add(const float* x, float* sum, int turns) {
    float y = sum[1];
    for (int i = 0; i < turns; i++) y = y * 0.999f + 1.0f;
    sum[0] += x[0], sum[1] = y;
}
"""
BUFFERS, STREAMS = 100_000, 1_000
BATCHES, BATCH_ITEMS, TURNS = 400, 1 << 20, 100_000
MIB = 1 << 20

Row = tuple[str, float | None, Target]


def launch_sampler(touch: xr.Kernel, x: xr.Buffer, non_blocking: bool, read_ptr: bool) -> Sampler:
    stream = xr.Stream(non_blocking=non_blocking)
    y = xr.zeros(32, stream=stream)
    if read_ptr:
        _ = y.ptr
    return per_call("stream.launch(touch, 1, 32, x, y)", dict(locals()))


def level(module: xr.Module) -> list[Row]:
    """Times a launch with no conflict, before and after the program grows in each way."""
    device, touch, x = xr.current_device(), module["touch"], xr.zeros(32)

    def many_buffers(non_blocking: bool, read_ptr: bool) -> object:
        stream = xr.Stream(non_blocking=True)
        buffers = [xr.empty(32, stream=stream) for _ in range(BUFFERS)]
        for y in buffers:
            if read_ptr:
                _ = y.ptr
        for y in buffers[:: BUFFERS // 10_000]:
            stream.launch(touch, 1, 32, x, y)
        return buffers

    def many_streams(non_blocking: bool, read_ptr: bool) -> object:
        streams = [xr.Stream(non_blocking=non_blocking) for _ in range(STREAMS)]
        buffers = [xr.empty(32, stream=stream) for stream in streams]
        for stream, y in zip(streams, buffers, strict=True):
            stream.launch(touch, 1, 32, x, y)
        return streams, buffers

    def nanoseconds(sampler: Sampler) -> float:
        return interleaved({"": sampler}, rounds=21, warmup=3, settle=device.synchronize)[""] * 1e9

    times = []
    for label, grow, *options in (
        (f"{BUFFERS:,} live buffers", many_buffers, True, False),
        (f"{BUFFERS:,} whose ptr was read", many_buffers, True, True),
        (f"{STREAMS:,} non-blocking streams", many_streams, True, False),
        (f"{STREAMS:,} blocking streams", many_streams, False, False),
    ):
        sampler, small, large = launch_sampler(touch, x, *options), [], []
        for _ in range(5):  # in turns, so that drift reaches both alike
            small.append(nanoseconds(sampler))
            kept = grow(*options)
            large.append(nanoseconds(sampler))
            del kept
        times.append((label, statistics.median(small), statistics.median(large)))
    print_table("A launch with no conflict", ("ns", "without", "with"), times)
    return [(f"launch with {label}", large / small, at_most(1.1)) for label, small, large in times]


def added_wait(module: xr.Module) -> list[Row]:
    """Times two streams that write one buffer in turns, with an event between them and without."""
    device, touch, x = xr.current_device(), module["touch"], xr.zeros(32)

    def in_turns(by_hand: bool) -> Sampler:
        a, b = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
        y, event = xr.zeros(32), xr.Event()

        def work() -> None:
            for stream, other in [(a, b), (b, a)] * 100:
                stream.launch(touch, 1, 32, x, y)
                if by_hand:
                    event.record(stream)
                    other.wait_event(event)

        return wall_clock(work, device.synchronize)

    times = interleaved({"added": in_turns(False), "by hand": in_turns(True)}, rounds=31)
    print_table("A launch and its wait", ("", "µs"), ((k, t / 200 * 1e6) for k, t in times.items()))
    return [("added wait / event by hand", times["added"] / times["by hand"], at_most(1.05))]


def producer(module: xr.Module) -> list[Row]:
    """Runs a producer of 4 MiB batches ahead of a consumer that takes a third longer."""
    device, write, add = xr.current_device(), module["spin_write"], module["spin_add"]
    source, sink = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
    fixed = xr.zeros(2)

    def seconds(produce: bool) -> float:
        total = xr.zeros(2)
        device.synchronize()
        start = time.perf_counter()
        for i in range(BATCHES):
            batch = xr.empty(BATCH_ITEMS, stream=source) if produce else fixed
            if produce:
                source.launch(write, 1, 1, batch, float(i), TURNS * 3 // 4)
            sink.launch(add, 1, 1, batch, total, TURNS)
        assert total.numpy()[0] == (sum(range(BATCHES)) if produce else 0)
        return time.perf_counter() - start

    device.synchronize()
    device.memory.empty_cache()
    device.memory.reset_peak()
    before = device.memory.stats().reserved
    times = interleaved({"both": lambda: seconds(True), "alone": lambda: seconds(False)}, rounds=3)
    gained = (device.memory.stats().peak_reserved - before) / MIB
    return [
        ("MiB reserved by a producer that runs ahead", gained, at_most(64)),
        ("… time / the consumer's alone", times["both"] / times["alone"], at_most(1.05)),
    ]


def main() -> None:
    print(describe_machine())
    module = xr.Module(SOURCE, "touch", "spin_write", "spin_add")
    print_targets("Automatic order", [*producer(module), *added_wait(module), *level(module)])


if __name__ == "__main__":
    main()
