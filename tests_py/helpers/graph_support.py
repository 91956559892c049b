"""Kernels for the graph and executor tests. They work on int32 and use the current stream."""

import functools
import gc

import numpy as np

import xpuruntime as xr

SOURCE = """
#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x)

__global__ void plus(const int* x, int amount, int* y, int n) { EACH(i, n) y[i] = x[i] + amount; }
__global__ void add(const int* x, const int* y, int* z, int n) { EACH(i, n) z[i] = x[i] + y[i]; }
__global__ void put(double value, double* y) { *y = value; }
__global__ void put_byte(unsigned char value, int* y) { *y = value; }
__global__ void append(int* number, int digit) { *number = *number * 10 + digit; }
__global__ void peek(long long address, int* y) { *y = *(const int*)address; }
__global__ void poke(long long address, int value) { *(int*)address = value; }

struct Target { int* where; };
__global__ void through_struct(Target target) { *target.where += 1; }
__global__ void through_table(int* const* table) { *table[0] += 1; }
__global__ void point_to(int* x, int** table) { *table = x; }

__global__ void sum_rows(const float* x, float* sums, int rows, int columns) {
    EACH(column, columns) {
        sums[column] = 0;
        for (int row = 0; row < rows; row++) sums[column] += x[row * columns + column];
    }
}
__global__ void pairs(const float* x, float* y, int rows, int columns) {
    EACH(i, rows * rows) y[i] = x[i / rows * columns] - x[i % rows * columns];
}
__global__ void transpose(const float* x, float* y, int rows, int columns) {
    EACH(i, rows * columns) y[i % columns * rows + i / columns] = x[i];
}
__global__ void centre(const float* x, float* y, int rows, int columns) {
    EACH(i, rows * columns) {
        y[i] = x[i];
        for (int row = 0; row < rows; row++) y[i] -= x[row * columns + i % columns] / rows;
    }
}
__global__ void largest(const float* x, float* y, int rows, int columns) {
    EACH(i, rows * columns) y[i % columns] = i < columns ? x[i] : fmaxf(x[i], y[i % columns]);
}

// One thread, so that arguments may overlap. It dawdles first, so that a missing edge shows.
__global__ void mix(int* y, int ny, const int* a, int na, const int* b, int nb, int turns) {
    volatile unsigned salt = turns;
    for (int turn = 0; turn < turns; turn++) salt = salt * 1664525u + 1013904223u;
    for (int i = 0; i < ny; i++)
        y[i] = (unsigned)y[i] * 31u + (unsigned)a[i % na] * 7u + ((unsigned)b[i % nb] >> 3) + salt;
}
__global__ void remainder_of(const int* x, int divisor, int* y) { *y = (unsigned)*x / 8 % divisor; }
"""
NAMES = [line.split()[2].split("(")[0] for line in SOURCE.splitlines() if "__global__" in line]


@functools.cache
def _module_on(spec):
    return xr.Module(SOURCE, *NAMES)


def kernel(name):
    """The first call compiles, so it must come before any gate is closed."""
    return _module_on(str(xr.current_device()))[name]


def launch(name, *args, threads=1, **options):
    xr.current_stream().launch(kernel(name), 1, threads, *args, **options)


def ints(*values):
    return xr.to_device(np.array(values, "int32"))


def listed(buffer):
    return buffer.numpy().tolist()


def plus(x, amount=1, out=None):
    out = xr.empty_like(x) if out is None else out
    launch("plus", x, amount, out, x.size, threads=32)
    return out


def bump(x, amount=1):
    return plus(x, amount, out=x)


def add(x, y, out=None):
    out = xr.empty_like(x) if out is None else out
    launch("add", x, y, out, x.size, threads=32)
    return out


def allocated(kind="device"):
    """The bytes that the current device has given out, once garbage and queued work are gone."""
    gc.collect()
    xr.current_device().synchronize()
    return xr.current_device().memory.stats(kind).allocated


def scribble(size, kind="device"):
    """Overwrites whatever memory for that many int32 the cache has to give."""
    fresh = [xr.empty(size, "int32", kind=kind) for _ in range(8)]
    for each in fresh:
        xr.current_stream().fill(each, -1)
    xr.current_stream().synchronize()
    return fresh


class Unseen:
    """Calls a function when it is printed. Printing is no state, so a capture goes on around it."""

    def __init__(self, action):
        self.action = action

    def __str__(self):
        self.action()
        return ""


def tally(executor):
    return executor.capture_count, executor.replay_count, executor.direct_count


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("amount",)
