"""Runs mixed, checked work on eight threads, and fails unless the process stays level.

It needs only the installed package:
python tests_py/helpers/soak.py [--device cpu] [--seconds 600]
"""

import argparse
import collections
import contextlib
import ctypes
import faulthandler
import gc
import os
import statistics
import sys
import threading
import time
import traceback

import numpy as np
import soak_work

import xpuruntime as xr

DEFAULT_SECONDS = {"cpu": 600, "cuda": 180}
KINDS = ("device", "pinned", "managed")
MIB = 1 << 20
SAMPLES = 200
M_MMAP_THRESHOLD = -3

# A median may rise by a tenth, or by this, from the second quarter of the run to the last.
SLACK = {"resident MiB": 24, "reserved MiB": 32, "threads": 6, "descriptors": 6}
SLACK |= {"peer's MiB": 24, "peer's descriptors": 6}


def resident_mib(process):
    with open(f"/proc/{process}/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / MIB


def measure(device):
    peer = soak_work.peer(device).process.pid
    return {
        "resident MiB": resident_mib("self"),
        "reserved MiB": sum(device.memory.stats(kind).reserved for kind in KINDS) / MIB,
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "peer's MiB": resident_mib(peer),
        "peer's descriptors": len(os.listdir(f"/proc/{peer}/fd")),
    }


class Worker(threading.Thread):
    def __init__(self, device, seed, stop):
        super().__init__(daemon=True)
        self.device, self.rng, self.stop = device, np.random.default_rng(seed), stop
        self.done, self.failure, self.last_progress = collections.Counter(), None, time.monotonic()

    def run(self):
        try:
            while not self.stop.is_set():
                for job in self.rng.permutation(soak_work.JOBS):
                    blocking = not self.rng.integers(4)
                    with xr.Stream(non_blocking=not blocking, device=self.device) as stream:
                        job(self.rng, stream)
                    self.done[job.__name__] += 1
                    self.last_progress = time.monotonic()
        except BaseException:
            self.failure = traceback.format_exc()
            self.stop.set()

    def hangs(self):
        return self.is_alive() and time.monotonic() - self.last_progress > soak_work.PATIENCE


def watch(device, workers, stop, seconds):
    """Returns samples from all through the run, which ends early at a failure or a hang."""
    samples, end = [], time.monotonic() + seconds
    while time.monotonic() < end and not stop.wait(seconds / SAMPLES):
        samples.append(measure(device))
        if any(worker.hangs() for worker in workers):
            break
    stop.set()
    for worker in workers:
        while worker.is_alive() and not worker.hangs():
            worker.join(1)
    return samples


def report_levels(samples):
    """Prints each figure by quarter, and returns those that rose."""
    quarters = np.array_split(np.array(samples, object), 4)
    print(f"{'median by quarter':20}" + "".join(f"{i:9}" for i in range(1, 5)))
    risen = []
    for name, slack in SLACK.items():
        medians = [statistics.median(sample[name] for sample in quarter) for quarter in quarters]
        print(f"{name:20}" + "".join(f"{median:9.0f}" for median in medians))
        if medians[3] - medians[1] > max(slack, medians[1] / 10):
            risen.append(f"{name} rose from {medians[1]:.0f} to {medians[3]:.0f}")
    return risen


def still_reserved(devices):
    """Returns the bytes that do not go back. Some go on a background thread, so it is patient."""
    for _ in range(200):
        gc.collect()
        for device in devices:
            device.synchronize()
            device.memory.empty_cache()
        left = sum(device.memory.stats(kind).reserved for device in devices for kind in KINDS)
        if not left:
            break
        time.sleep(0.05)
    return left


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="by default, the default device")
    parser.add_argument("--seconds", type=float, help="by default 600, and 180 on a GPU")
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-levels", action="store_true", help="for a run too short to warm up")
    parser.add_argument("--tools", action="store_true", help="check races and profile meanwhile")
    options = parser.parse_args()
    faulthandler.enable()
    # Otherwise glibc keeps the jobs' own large arrays for each thread, which would hide a leak.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 128 << 10)

    with xr.Device(options.device) as device:
        for name in soak_work.NAMES:
            soak_work.kernel(name)
        xr.Module(soak_work.WITH_VARIABLE, "add_bias")
        soak_work.peer(device)
    seconds, stop = options.seconds or DEFAULT_SECONDS[device.kind], threading.Event()
    print(f"{options.threads} threads for {seconds:g} s on {device!r}", flush=True)
    workers = [Worker(device, (options.seed, i), stop) for i in range(options.threads)]
    with contextlib.ExitStack() as tools:
        if options.tools:
            tools.enter_context(xr.check_races())
            tools.enter_context(xr.profile(max_spans=10_000))
        for worker in workers:
            worker.start()
        samples = watch(device, workers, stop, seconds)

    done = sum((worker.done for worker in workers), collections.Counter())
    print(f"{done.total()} checked jobs of {len(done)} kinds")
    problems = [worker.failure for worker in workers if worker.failure]
    if any(worker.is_alive() for worker in workers):
        faulthandler.dump_traceback()
        problems.append(f"a thread made no progress for {soak_work.PATIENCE} s")
    if not problems:
        if not options.no_levels:
            problems += report_levels(samples)
        if left := still_reserved([device, xr.Device("cpu:1")]):
            problems.append(f"{left} bytes are still reserved at the end")
        if code := soak_work.peer(device).finish():
            problems.append(f"the other process ended with code {code}")
    print(*problems, "FAILED" if problems else "passed", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
