"""Runs the cases of a program that has put libraries on our allocator."""

import faulthandler
import gc
import traceback

import pytest
from support import PATIENCE

import xpuruntime as xr

MiB = 1 << 20


def run_cases(cases, patience=PATIENCE / 2):
    """Reports each case, and returns whether any failed."""
    manager, failed = xr.MemoryManager(), False
    for case in cases:
        faulthandler.dump_traceback_later(patience, exit=True)
        gate = xr.Gate()
        try:
            case(manager, gate)
            print("passed", case.__name__, flush=True)
        except (Exception, pytest.fail.Exception):
            failed = True
            traceback.print_exc()
        gate.open()
        manager.limit = None
        gc.collect()
    faulthandler.cancel_dump_traceback_later()
    return failed
