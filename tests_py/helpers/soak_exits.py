"""Ends many interpreters in each state of exit_cases.py, and fails on a crash, a hang or any noise.

It needs only the installed package:
python tests_py/helpers/soak_exits.py [--device cpu] [--count 200]
"""

import argparse
import collections
import concurrent.futures
import os
import subprocess
import sys
import tempfile
import time

import exit_cases
import support


def try_exit(ending, device, env):
    """Returns what went wrong, or None."""
    try:
        result = support.run_script(
            exit_cases.script(ending),
            device=device,
            env=env,
            returncode=None,
            timeout=support.PATIENCE,
        )
    except subprocess.TimeoutExpired:
        return "it hung"
    if (result.returncode, result.stdout, result.stderr) != (exit_cases.EXIT_CODE, "", ""):
        return f"exit code {result.returncode}\n{(result.stdout + result.stderr)[:3000]}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="by default, the default device")
    parser.add_argument("--count", type=int, default=200, help="exits for each case")
    parser.add_argument("--case", action="append", choices=exit_cases.ENDINGS, help="default: all")
    parser.add_argument("--parallel", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, help="start no more after this long")
    options = parser.parse_args()
    endings, began = options.case or list(exit_cases.ENDINGS), time.monotonic()
    tried, problems = collections.Counter(), collections.defaultdict(list)

    with tempfile.TemporaryDirectory() as cache:
        # One case compiles without end, and BLAS would start a thread for each core.
        env = {"XPURUNTIME_CACHE_DIR": cache, "OPENBLAS_NUM_THREADS": 1}

        def attempt(ending):
            if options.seconds and time.monotonic() - began > options.seconds:
                return None
            return ending, try_exit(ending, options.device, env)

        with concurrent.futures.ThreadPoolExecutor(options.parallel) as threads:
            for ending, problem in filter(None, threads.map(attempt, endings * options.count)):
                tried[ending] += 1
                if problem:
                    problems[ending].append(problem)
                    if len(problems[ending]) <= 2:
                        print(f"{ending}: {problem}", flush=True)
                if tried.total() % (10 * len(endings)) == 0:  # a run may be cut off
                    failures = sum(map(len, problems.values()))
                    print(f"{tried[ending]} of each case so far, {failures} failed", flush=True)

    print(f"{'case':20}{'exits':>7}{'failed':>8}")
    for ending in endings:
        print(f"{ending:20}{tried[ending]:7}{len(problems[ending]):8}")
    failed = any(problems.values())
    print("FAILED" if failed else "passed", f"in {time.monotonic() - began:.0f} s")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
