"""The functions that the stored pickles name. Their names and this module's must stay."""

import functools

import xpuruntime as xr

SOURCE = """
__global__ void add(const float* x, float* y, float a) { y[threadIdx.x] = x[threadIdx.x] + a; }
"""


@functools.cache
def _kernel():
    return xr.Kernel(SOURCE, "add")


def add(x, a=1.0):
    y = xr.empty_like(x)
    xr.current_stream().launch(_kernel(), 1, x.size, x, y, a)
    return y


@xr.graphed
def add_two(x):
    return add(x, 2.0)


class Adder:
    def __init__(self, a):
        self.a = a

    @xr.graphed
    def add(self, x):
        return add(x, self.a)
