"""Handing a buffer to another process: through a handle, and as a pickle."""

import argparse
import multiprocessing
import time
from multiprocessing.connection import Connection

from harness import (
    Sampler,
    at_least,
    describe_machine,
    interleaved,
    print_table,
    print_targets,
    ratio,
    wall_clock,
)

import xpuruntime as xr

FIRST, AGAIN, PICKLE = "handle of a new buffer", "handle of a buffer shared before", "pickle"
TURNS = 200


def receive(pipe: Connection) -> None:
    """Answers each buffer with its last byte, and keeps it until the next message."""
    while (sent := pipe.recv()) != "end":
        buffer = xr.from_ipc(sent) if isinstance(sent, xr.IPCHandle) else sent
        pipe.send(None if buffer is None else buffer[-1].item())
    ping, pong = map(xr.from_ipc, pipe.recv())
    while pipe.recv():
        xr.current_stream().wait_event(ping)
        pong.record()
        pipe.send(None)


def hand_over(pipe: Connection, size: int, way: str) -> Sampler:
    """Samples the milliseconds from the sender's first call until the receiver has read a byte."""

    def sample() -> float:
        buffer = xr.empty(size, "uint8")
        xr.current_stream().fill(buffer, 7)
        if way == AGAIN:
            buffer.ipc_handle()
        buffer[-1].item()
        start = time.perf_counter()
        pipe.send(buffer if way == PICKLE else buffer.ipc_handle())
        if pipe.recv() != 7:
            raise AssertionError("the receiver read another value")
        return 1e3 * (time.perf_counter() - start)

    return sample


def event_round_trip(pipe: Connection) -> float:
    """Returns the microseconds in which an event goes each way, each with a message."""
    ping, pong = xr.Event(interprocess=True), xr.Event(interprocess=True)
    pipe.send([ping.ipc_handle(), pong.ipc_handle()])

    def turns() -> None:
        for _ in range(TURNS):
            ping.record()
            pipe.send(True)
            pipe.recv()
            pong.synchronize()

    seconds = interleaved({"events": wall_clock(turns)}, rounds=3)["events"]
    pipe.send(False)
    return 1e6 * seconds / TURNS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    child = context.Process(target=receive, args=[theirs], daemon=True)
    child.start()
    theirs.close()

    def settle() -> None:
        pipe.send(None)
        pipe.recv()
        time.sleep(0.5)  # both sides release the last buffer in the background

    samplers = {way: hand_over(pipe, options.mib << 20, way) for way in (FIRST, AGAIN, PICKLE)}
    times = interleaved(samplers, rounds=options.rounds, settle=settle)
    pipe.send("end")
    print(describe_machine())
    print_table(f"Handing over {options.mib} MiB", ("", "ms"), times.items())
    print_table("Events", ("", "us"), [("there and back", event_round_trip(pipe))])
    gains = {way: ratio(times.get(PICKLE), times.get(way)) for way in (FIRST, AGAIN)}
    print_targets("Targets", [(f"{PICKLE} / {way}", gains[way], at_least(100)) for way in gains])
    child.join()


if __name__ == "__main__":
    main()
