"""The arguments that misuse.py passes: ones that suit a parameter's name, and absurd ones.

None of them is a fault that the runtime could not see coming, such as a made-up address, a loop
that never ends or a size that is huge but possible.
"""

import functools
import math

import numpy as np

import xpuruntime as xr

# Whatever it is launched with, it touches no memory.
SOURCE = """
__device__ int variable;
__global__ void guarded(int* x, int n) { if (n == 12345) *x = variable; }
"""


class Hostile:
    """Raises from every conversion."""

    def _refuse(self, *args, **kwargs):
        raise ValueError("hostile")

    __index__ = __float__ = __bool__ = __iter__ = __len__ = __array__ = __fspath__ = _refuse
    __call__ = __dlpack__ = __dlpack_device__ = __cuda_stream__ = _refuse


def absurd_values():
    itself = []
    itself.append(itself)
    read_only = np.zeros(4, "int32")
    read_only.flags.writeable = False
    return [
        *(None, True, 0, -1, -(2**31), 2**62, 2**63, -(2**63) - 1, 2**200, np.int8(-3)),
        *(-0.5, 1e300, math.nan, -math.inf, 1j, "", "x", "\0", "\ud800", "é" * 300, b"x"),
        *((), [], {}, (None,), (-1, -1), (2**40, 2**40), (1,) * 65, [[1], []], itself, {1: 2}),
        *(slice(None, None, 0), slice(None, None, -1), (slice(2**70), ...), ..., range(3)),
        *(np.zeros((0, 3)), np.array([None]), np.array(["ab"]), np.ones(4, ">i4"), read_only),
        *(np.dtype("O"), np.dtype("V0"), object(), Hostile(), xr.Buffer, xr, iter([1]), int),
    ]


def work(*args):
    """Queues work on the current stream, for all that take a function."""
    return xr.zeros(4, "int32")


def failing(*args):
    xr.zeros(4, "int32")
    raise ValueError("the user's own error")


def suitable(name, rng, pick):
    """Returns a likely value for a parameter. `pick(kind)` gives one of the objects made so far."""

    def one_of(*values):
        return lambda: rng.choice(values)

    def array():
        return rng.choice([pick(xr.Buffer), pick(xr.Buffer), np.arange(4, dtype="int32")])

    held = {
        "stream other": xr.Stream,
        "event start end": xr.Event,
        "gate": xr.Gate,
        "handle": xr.IPCHandle,
        "buffer model flag": xr.Buffer,
        "kernel": xr.Kernel,
        "capture": xr.GraphCapture,
        "pool": xr.GraphPool,
    }
    makers = {names: functools.partial(pick, kind) for names, kind in held.items()} | {
        "dst src array obj": array,
        "buffers": lambda: {(old := pick(xr.Buffer)): rng.choice([old, pick(xr.Buffer)])},
        "reads writes": lambda: [pick(xr.Buffer)],
        "after": lambda: [pick(xr.Task)],
        "batches": lambda: [array(), array()],
        "device spec": one_of(None, None, "cpu:1", "cpu:8", "cuda:99"),
        "shape": one_of(4, 4, 1, 0, (2, 2), (), -1),
        "dtype": one_of("int32", "int32", "float16", "uint8"),
        "kind": one_of("device", "pinned", "managed"),
        "mode": one_of("thread_local", "relaxed", "capture_and_replay", "graph_only"),
        "index dst_region src_region": one_of(0, slice(1, 3), (slice(None, None, 2),), None),
        "fn stages": one_of(work, work, failing, abs),
        "source": one_of(SOURCE),
        "name names": one_of("guarded", "guarded", "variable"),
        "signature": one_of("int* x, int n"),
        "path": one_of("file", "missing/file"),
        "box": one_of(4, (4,), (2, 4)),
        "swizzle": one_of(None, 32),
        "fill": one_of("zero", "nan"),
        "to": one_of("host", "device"),
        "keep interprocess": one_of(True, False),
        "options static_args batch_args": one_of((), (), (0,)),
        "buckets": one_of(None, (2, 8)),
        "nbytes limit": one_of(0, 16, 4096, 1 << 22),
        "config": one_of(xr.StreamConfig(-1, True)),
    }
    for names, make in makers.items():
        if name in names.split():
            return make()
    return rng.choice([1, 1, 2])
