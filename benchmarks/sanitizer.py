"""Which of the test suite's faulty kernels compute-sanitizer finds, and which guard bytes do.

It needs a GPU. A kernel that faults or hangs ends its process, and the next takes up from there.
"""

import argparse
import faulthandler
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import describe_machine, print_table

import xpuruntime as xr

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests_py" / "helpers"))
from faulty_kernels import PAIRS, module

PROCESSES = {"guards": 3, "memcheck": 3, "racecheck": 2, "initcheck": 2, "synccheck": 2}
KERNEL_SECONDS, HANGING_SECONDS = 4, 8
FAULTING = ("out_of_bounds", "misaligned")  # the other tools would only lose their process
SANITIZER_OPTIONS = (
    "--destroy-on-device-error=kernel",
    "--print-limit=0",
    "--show-backtrace=device",  # it names the kernel of a fault in a function
    "--report-api-errors=no",
    "--max-connections=100",  # each process takes a port
)


@dataclass
class Outcome:
    """The cases in a tool's output. A case is a kernel's name, with its template argument."""

    begun: set[str]
    ended: set[str]
    found: set[str]

    @classmethod
    def of(cls, output: str) -> "Outcome":
        # A report says "at void name<(bool)1>(float *, ...)+0x90", or so in a "Device Frame".
        named = re.findall(r"========= .*?(\w+)<(?:\(bool\))?(1|0|true|false)>", output)
        found = {f"{name}<{str(flag in ('1', 'true')).lower()}>" for name, flag in named}
        begun, ended = (set(re.findall(rf"\[{w} (\S+)\]", output)) for w in ("begin", "end"))
        return cls(begun, ended, found)


def run_cases(cases: list[str]) -> None:
    """The child."""

    def say(text: str) -> None:
        os.write(1, f"\n{text}\n".encode())  # the tool may be in the middle of a line

    pairs = {pair.kernel_name(f): (pair, f) for pair in PAIRS for f in (True, False)}
    PAIRS[0].launch(faulty=False)  # a tool's start does not count as a hang
    for case in cases:
        say(f"[begin {case}]")
        faulthandler.dump_traceback_later(KERNEL_SECONDS, exit=True)
        pair, faulty = pairs[case]
        try:
            pair.launch(faulty)
        except xr.KernelError as error:
            say(f"========= Guard of {case}: {error.kind}")
        say(f"[end {case}]")


def run_tool(tool: str, cases: list[str], log: Path, deadline: float) -> None:
    """Starts one process after another, until each case has begun."""
    if tool == "guards":
        prefix, env = [], {"XPURUNTIME_CHECK_KERNELS": "1"}
    else:
        prefix = ["compute-sanitizer", f"--tool={tool}", *SANITIZER_OPTIONS]
        env = {"XPURUNTIME_CHECK_KERNELS": "0", "XPURUNTIME_ALLOCATOR": "exact"}
    started, left, failed_starts = time.monotonic(), cases, 0
    log.write_text("")
    while left and failed_starts < 3 and time.monotonic() < deadline:
        with log.open("a") as output:
            child = subprocess.Popen(
                [*prefix, sys.executable, __file__, "--cases", *left],
                env=os.environ | env | {"OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            child.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
        said = log.read_text(errors="replace")
        begun = Outcome.of(said).begun
        if left[0] not in begun:
            failed_starts += 1
            print(f"{log.name}: a process ran nothing:\n{said[-600:]}", flush=True)
        left = [case for case in left if case not in begun]
    done, seconds = len(cases) - len(left), time.monotonic() - started
    print(f"{log.name}: {done} of {len(cases)} kernels in {seconds:.1f} s", flush=True)


def cases_for(tool: str) -> list[str]:
    """The faulty kernels come first, and of those the ones that may end their process last."""
    pairs = [p for p in PAIRS if tool in ("guards", "memcheck") or p.kind not in FAULTING]
    pairs.sort(key=lambda pair: (pair.kind == "barrier", pair.kind in FAULTING))
    faulty = [pair.kernel_name(True) for pair in pairs if not pair.hangs]
    return faulty + [pair.kernel_name(False) for pair in pairs]


def run_at_once(shares: list[tuple[str, str, list[str]]], logs: Path, deadline: float) -> None:
    with ThreadPoolExecutor(len(shares)) as threads:
        runs = [
            threads.submit(run_tool, tool, cases, logs / f"{tool}-{label}.log", deadline)
            for tool, label, cases in shares
        ]
    for run in runs:
        run.result()


def report(logs: Path, title: str) -> None:
    outcomes = {
        tool: Outcome.of("".join(p.read_text(errors="replace") for p in logs.glob(f"{tool}-*.log")))
        for tool in PROCESSES
    }
    by_any = set().union(*(o.found for tool, o in outcomes.items() if tool != "guards"))
    rows = []
    for kind in dict.fromkeys(pair.kind for pair in PAIRS):
        cases = {pair.kernel_name(True) for pair in PAIRS if pair.kind == kind}
        counts = [len(cases & o.found) if cases & o.begun else None for o in outcomes.values()]
        rows.append([kind, len(cases), *counts, len(cases & by_any)])
    print_table(title, ["Kind", "Kernels", *PROCESSES, "Any sanitizer tool"], rows)
    for tool, o in outcomes.items():
        for label, cases in (
            ("found", {case for case in o.found if case.endswith("<true>")}),
            ("reported twins", {case for case in o.found if case.endswith("<false>")}),
            ("lost its process to", o.begun - o.ended),
            ("had no time for", set(cases_for(tool)) - o.begun),
        ):
            if cases:
                print(f"{tool} {label}: {' '.join(sorted(cases))}", flush=True)


def run_all(logs: Path, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    print(describe_machine(), flush=True)
    module()  # into the kernel cache
    logs.mkdir(parents=True, exist_ok=True)
    shares = [
        (tool, str(i), cases_for(tool)[i::count])
        for tool, count in PROCESSES.items()
        for i in range(count)
    ]
    run_at_once(shares, logs, deadline - HANGING_SECONDS)
    report(logs, "Faulty kernels found, before those that may hang")
    # One that hangs takes the GPU's time from every other process.
    hanging = [("synccheck", p.name, [p.kernel_name(True)]) for p in PAIRS if p.hangs]
    run_at_once(hanging, logs, deadline)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, help="a folder for each process's raw output")
    parser.add_argument("--seconds", type=float, default=43, help="the time for everything")
    parser.add_argument("--read", action="store_true", help="only make the table from --logs")
    parser.add_argument("--cases", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.read and not args.logs:
        parser.error("--read needs --logs")
    if args.cases:
        return run_cases(args.cases)
    with tempfile.TemporaryDirectory() as temporary:
        logs = args.logs or Path(temporary)
        if not args.read:
            run_all(logs, args.seconds)
        report(logs, "Faulty kernels found")


if __name__ == "__main__":
    main()
