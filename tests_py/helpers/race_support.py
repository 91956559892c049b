"""What the race checker's tests share."""

import contextlib

import pytest

import xpuruntime as xr

both = pytest.mark.parametrize("safe", [True, False], ids=["safe", "racy"])


def verdict(safe):
    """Expects a block to run if it is safe, and else to be refused."""
    return contextlib.nullcontext() if safe else pytest.raises(xr.RaceError)
