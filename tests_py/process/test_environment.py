"""Environment variables count as they stand at the first use, whenever they were set."""

import shlex
import textwrap

import pytest
from support import run_script

KERNEL = 'xr.Kernel("__global__ void k(int* x) { *x = 1; }", "k", device="cpu")'


def printed(change, question, env=None):
    """Changes the environment after the import, and then prints the answer to a question."""
    code = f"import os\n{textwrap.dedent(change)}\nprint({question})"
    return run_script(code, env=env).stdout.strip()


@pytest.mark.parametrize("at_start", [None, "cpu:1"])
def test_a_variable_that_was_set_or_changed(at_start):
    change = "os.environ['XPURUNTIME_DEVICE'] = 'cpu:3'"
    assert printed(change, "xr.current_device()", {"XPURUNTIME_DEVICE": at_start}) == "cpu:3"


def test_a_variable_that_was_removed():
    change = "del os.environ['CXX']"
    assert printed(change, f"{KERNEL}.name", {"CXX": "no-such-compiler"}) == "k"


@pytest.mark.parametrize(("at_start", "later"), [("0", "1"), ("1", "0")])
def test_the_race_checker(at_start, later):
    change = f"""
    os.environ['XPURUNTIME_CHECK_RACES'] = '{later}'
    def races():
        x, a, b = xr.zeros(1), xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
        try:
            a.fill(x, 1), b.fill(x, 2)
        except xr.RaceError:
            return 1
        return 0
    """
    env = {"XPURUNTIME_CHECK_RACES": at_start, "XPURUNTIME_DEVICE": "cpu"}
    assert printed(change, "races()", env) == later


def test_the_number_of_cores():
    cores = "xr.Device('cpu').sm_count"
    assert printed("os.environ['GOMAXPROCS'] = '1'", cores) == "1"
    unlimited = printed("", cores, {"GOMAXPROCS": None})
    assert printed("del os.environ['GOMAXPROCS']", cores, {"GOMAXPROCS": 1}) == unlimited


def test_the_cache_folder_and_what_a_compiler_inherits(tmp_path):
    compiler, seen, cache = tmp_path / "compiler", tmp_path / "seen", tmp_path / "cache"
    report = f'echo "$ADDED,${{REMOVED-gone}}" > {shlex.quote(str(seen))}'
    compiler.write_text(f'#!/bin/sh\n{report}\nexec c++ "$@"\n')
    compiler.chmod(0o700)
    change = f"""
    os.environ.update(CXX={str(compiler)!r}, XPURUNTIME_CACHE_DIR={str(cache)!r})
    os.environb[b"ADDED"] = b"a=\\xff"
    del os.environ["REMOVED"]
    """
    printed(change, KERNEL, {"REMOVED": "here"})
    assert seen.read_bytes() == b"a=\xff,gone\n"
    assert len(list((cache / "kernels").iterdir())) == 1
