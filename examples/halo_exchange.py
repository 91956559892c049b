"""Spreads heat over a plate that is split among several devices, with one graph for all of them.

    python examples/halo_exchange.py [--devices cuda:0 cuda:1] [--size 256] [--steps 100]
                                     [--processes]

Each device holds a slab of rows, and a halo: a copy of the nearest row of each neighbour. A step
relaxes every slab and then refreshes the halos. The answer is checked against NumPy's.

With --processes each slab has a process of its own, which reads its neighbours' memory directly.
"""

import argparse
import itertools
import multiprocessing
import sys
import time
from multiprocessing.connection import Connection

import numpy as np

import xpuruntime as xr

BLOCK = 256
SOURCE = """
// Both grids have a row above and a row below the slab. Those and the outer columns do not change.
extern "C" __global__ void relax(const float* now, float* next, int rows, int columns) {
    int i = columns + blockIdx.x * blockDim.x + threadIdx.x, column = i % columns;
    if (i / columns > rows || column == 0 || column == columns - 1) return;
    next[i] = 0.25f * (now[i - columns] + now[i + columns] + now[i - 1] + now[i + 1]);
}
"""


class Slab:
    """Rows of the plate between their halos, on one device. Steps alternate between two grids."""

    def __init__(self, rows: np.ndarray, device: xr.Device) -> None:
        self.stream = device.create_stream(non_blocking=True)
        self.kernel = xr.Kernel(SOURCE, "relax", device=device)
        self.grids = [xr.to_device(rows, stream=self.stream) for _ in range(2)]

    def relax(self, step: int) -> None:
        now, following = self.grids[step % 2], self.grids[1 - step % 2]
        rows, columns = now.shape[0] - 2, now.shape[1]
        self.stream.launch(
            self.kernel, -(-rows * columns // BLOCK), BLOCK, now, following, rows, columns
        )


def split(plate: np.ndarray, count: int) -> list[np.ndarray]:
    """Returns slabs of about equal height, each with its halos."""
    cuts = [1 + (len(plate) - 2) * i // count for i in range(count + 1)]
    return [plate[start - 1 : end + 1] for start, end in itertools.pairwise(cuts)]


def capture_two_steps(slabs: list[Slab]) -> xr.GraphCapture:
    first, others = slabs[0].stream, [slab.stream for slab in slabs[1:]]
    with xr.GraphCapture(first, parallel=True) as graph:
        for stream in others:
            stream.wait_stream(first)
        for step in range(2):
            for slab in slabs:
                slab.relax(step)
            # There are no events here: a copy follows the kernels that touch its rows.
            for upper, lower in itertools.pairwise(slabs):
                above, below = upper.grids[1 - step], lower.grids[1 - step]
                upper.stream.copy(above[-1], below[1])
                lower.stream.copy(below[0], above[-2])
        for stream in others:
            first.wait_stream(stream)
    return graph


def solve(plate: np.ndarray, devices: list[xr.Device], steps: int) -> np.ndarray:
    """Returns the plate's inner rows after an even number of steps."""
    parts = split(plate, len(devices))
    slabs = [Slab(rows, device) for rows, device in zip(parts, devices, strict=True)]
    graph = capture_two_steps(slabs)
    begun = time.perf_counter()
    for _ in range(steps // 2):
        graph.replay()
    graph.stream.synchronize()
    microseconds = (time.perf_counter() - begun) * 1e6 / steps
    print(f"{steps // 2} replays of one graph of {len(graph.nodes)} nodes")
    print(f"{microseconds:.1f} us a step")
    return np.concatenate([slab.grids[0][1:-1].numpy() for slab in slabs])


class Neighbour:
    """The slab of another process, above this one's or below it."""

    def __init__(self, pipe: Connection, above: bool) -> None:
        self.pipe = pipe
        self.relaxed, *self.grids = map(xr.from_ipc, pipe.recv())
        self.halo, self.edge = (0, -2) if above else (-1, 1)


def solve_one_slab(
    rows: np.ndarray, device: str, steps: int, pipes: dict[bool, Connection], parent: Connection
) -> None:
    """Runs in a slab's own process. `pipes` lead to the neighbours, by whether they are above."""
    slab = Slab(rows, xr.Device(device))
    relaxed = xr.Event(interprocess=True, device=device)
    for pipe in pipes.values():
        pipe.send([relaxed.ipc_handle(), *(grid.ipc_handle() for grid in slab.grids)])
    neighbours = [Neighbour(pipe, above) for above, pipe in pipes.items()]
    begun = time.perf_counter()
    for step in range(steps):
        slab.relax(step)
        relaxed.record(slab.stream)
        # A wait is for the latest record, so each side says when it has made this step's.
        for neighbour in neighbours:
            neighbour.pipe.send(step)
        new = 1 - step % 2
        for neighbour in neighbours:
            neighbour.pipe.recv()
            slab.stream.wait_event(neighbour.relaxed)
            slab.stream.copy(slab.grids[new][neighbour.halo], neighbour.grids[new][neighbour.edge])
    parent.send((slab.grids[0][1:-1].numpy(), time.perf_counter() - begun))


def solve_in_processes(plate: np.ndarray, devices: list[xr.Device], steps: int) -> np.ndarray:
    """Like `solve`, with a process for each device."""
    context = multiprocessing.get_context("spawn")
    pipes: list[dict[bool, Connection]] = [{} for _ in devices]
    for upper, lower in itertools.pairwise(pipes):
        upper[False], lower[True] = context.Pipe()
    children = {}
    for rows, device, own in zip(split(plate, len(devices)), devices, pipes, strict=True):
        result, parent = context.Pipe()
        arguments = rows, str(device), steps, own, parent
        children[result] = context.Process(target=solve_one_slab, args=arguments, daemon=True)
        children[result].start()
        for pipe in (parent, *own.values()):  # so that the others learn if that process ends
            pipe.close()
    try:
        parts, seconds = zip(*(result.recv() for result in children), strict=True)
    except EOFError:
        sys.exit("A slab's process has failed")
    for child in children.values():
        child.join()
    print(f"{len(devices)} processes")
    print(f"{max(seconds) * 1e6 / steps:.1f} us a step")
    return np.concatenate(parts)


def solve_with_numpy(plate: np.ndarray, steps: int) -> np.ndarray:
    now = plate.copy()
    for _ in range(steps):
        now[1:-1, 1:-1] = 0.25 * (now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:])
    return now[1:-1]


def default_devices() -> list[xr.Device]:
    """Every GPU, or two slabs on the only one, or two CPU devices."""
    if xr.current_device().kind == "cpu":
        return [xr.Device("cpu:0"), xr.Device("cpu:1")]
    gpus = xr.devices()[:-1]
    return gpus if len(gpus) > 1 else gpus * 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--devices", nargs="+", metavar="DEVICE", help="one a slab (every GPU)")
    parser.add_argument("--size", type=int, default=256, help="points a side")
    parser.add_argument("--steps", type=int, default=100, help="an even number")
    parser.add_argument("--processes", action="store_true", help="one process a slab")
    options = parser.parse_args()
    try:
        devices = [xr.Device(spec) for spec in options.devices or default_devices()]
    except (ValueError, xr.NoDeviceError) as error:
        parser.error(str(error))
    if len({device.kind for device in devices}) > 1:
        parser.error("--devices must be all GPUs or all CPU devices")
    if not len(devices) + 2 <= options.size <= 32768:
        parser.error(f"--size must be from {len(devices) + 2} to 32768")
    if options.steps < 2 or options.steps % 2:
        parser.error("--steps must be even and positive")

    plate = np.random.default_rng(0).random((options.size, options.size), "float32")
    print(f"{options.size} x {options.size} points on {', '.join(map(str, devices))}")
    answer = (solve_in_processes if options.processes else solve)(plate, devices, options.steps)
    error = np.abs(answer - solve_with_numpy(plate, options.steps)).max()
    if not error <= 1e-5:
        sys.exit(f"The answer differs from NumPy's by {error:.1e}")
    print(f"matches NumPy: largest error {error:.1e}")


if __name__ == "__main__":
    main()
