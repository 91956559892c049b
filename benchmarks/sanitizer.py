"""Which of the test suite's faulty kernels compute-sanitizer finds, and which guard bytes do.

It needs a GPU. A kernel that faults or hangs ends its process, and the next takes up from there.
"""

import faulthandler
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import describe_machine, print_table

import xpuruntime as xr

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests_py" / "helpers"))
from faulty_kernels import PAIRS, module

TOOLS = ("guards", "memcheck", "racecheck", "initcheck", "synccheck")
KERNEL_SECONDS, TOTAL_SECONDS = 6, 60
FAULTING = ("out_of_bounds", "misaligned")  # the other tools would only lose their process


def run_cases(cases: list[str]) -> None:
    """The child. A case is a kernel's name, with its template argument."""
    module()
    pairs = {pair.kernel_name(f): (pair, f) for pair in PAIRS for f in (True, False)}
    for case in cases:
        print(f"\nbegin {case}", flush=True)
        faulthandler.dump_traceback_later(KERNEL_SECONDS, exit=True)
        pair, faulty = pairs[case]
        try:
            pair.launch(faulty)
        except xr.KernelError:
            print(f"========= guard of {case}", flush=True)


def run_tool(tool: str, cases: list[str], deadline: float) -> tuple[set[str], set[str]]:
    """Returns the cases that were run, and those that were reported."""
    if tool == "guards":
        prefix, env = [], {"XPURUNTIME_CHECK_KERNELS": "1"}
    else:
        prefix = [shutil.which("compute-sanitizer") or "compute-sanitizer", "--tool", tool]
        prefix += ["--print-limit=0", "--show-backtrace=device", "--report-api-errors=no"]
        prefix += ["--destroy-on-device-error=kernel"] if tool == "memcheck" else []
        env = {"XPURUNTIME_ALLOCATOR": "exact"}
    begun: set[str] = set()
    output = ""
    while (left := [case for case in cases if case not in begun]) and time.monotonic() < deadline:
        child = subprocess.Popen(
            [*prefix, sys.executable, __file__, *left],
            env=os.environ | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        try:
            said = child.communicate(timeout=deadline - time.monotonic())[0]
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            said = child.communicate()[0]
        output += said
        if not (new := re.findall(r"^begin (\S+)$", said, re.MULTILINE)):
            print(f"{tool} ran nothing:\n{said[-1500:]}")
            break
        begun.update(new)
        if new[-1] != left[-1]:
            print(f"{tool}: {new[-1]} ended the process: {said.strip().splitlines()[-1]:.150}")
    named = re.findall(r"^=========.*?(\w+)<(?:\(bool\))?(1|0|true|false)>", output, re.MULTILINE)
    return begun, {f"{name}<{str(flag in ('1', 'true')).lower()}>" for name, flag in named}


def cases_for(tool: str) -> list[str]:
    """The twins come first, and the kernels that may end their process last."""
    pairs = [p for p in PAIRS if tool in ("guards", "memcheck") or p.kind not in FAULTING]
    pairs.sort(key=lambda pair: (pair.hangs, pair.kind in FAULTING))
    faulty = [p.kernel_name(True) for p in pairs if tool == "synccheck" or not p.hangs]
    return [pair.kernel_name(False) for pair in pairs] + faulty


def main() -> None:
    deadline = time.monotonic() + TOTAL_SECONDS
    print(describe_machine())
    module()  # into the kernel cache
    with ThreadPoolExecutor(len(TOOLS)) as threads:
        runs = threads.map(lambda tool: run_tool(tool, cases_for(tool), deadline), TOOLS)
        results = dict(zip(TOOLS, runs, strict=True))
    rows = []
    for kind in dict.fromkeys(pair.kind for pair in PAIRS):
        cases = {pair.kernel_name(True) for pair in PAIRS if pair.kind == kind}
        counts = [len(cases & found) if cases & ran else None for ran, found in results.values()]
        by_any = {case for tool in TOOLS[1:] for case in cases & results[tool][1]}
        rows.append([kind, len(cases), *counts, len(by_any)])
    print_table("Faulty kernels found", ["Kind", "Kernels", *TOOLS, "Any sanitizer tool"], rows)
    for tool, (ran, found) in results.items():
        print(f"\n{tool} found: {' '.join(sorted(c for c in found if 'true' in c))}")
        print(f"{tool} reported twins: {' '.join(sorted(c for c in found if 'false' in c))}")
        print(f"{tool} had no time for: {' '.join(c for c in cases_for(tool) if c not in ran)}")


if __name__ == "__main__":
    run_cases(sys.argv[1:]) if sys.argv[1:] else main()
