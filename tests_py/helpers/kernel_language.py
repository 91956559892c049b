"""Runs the kernels of one source on NumPy arrays, for the tests of the kernel language."""

import functools
import re

import numpy as np
import pytest

import xpuruntime as xr


def launch(kernel, grid, block, *args, **options):
    """Runs a kernel on copies of the arrays among args, and returns the last of them."""
    args = [xr.to_device(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    xr.current_stream().launch(kernel, grid, block, *args, **options)
    return [arg for arg in args if isinstance(arg, xr.Buffer)][-1].numpy()


def runner(source, *other_names):
    """Makes a fixture that is `launch` by name. The source compiles once for each device.

    It finds the kernels whose lines begin with `__global__ void`.
    """
    names = (*re.findall(r"^__global__ void (\w+)", source, re.MULTILINE), *other_names)

    @functools.cache
    def module_on(spec):
        return xr.Module(source, *names, device=spec)

    @pytest.fixture
    def run(device):
        module = module_on(str(device))
        return lambda name, *args, **options: launch(module[name], *args, **options)

    return run


def ints(*shape):
    return np.zeros(shape, np.int32)
