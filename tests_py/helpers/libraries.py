"""The other libraries that tests exchange arrays with, behind one small interface."""

import contextlib
import functools
import importlib
import os

import numpy as np
import pytest

import xpuruntime as xr

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def is_required(module):
    """XPURUNTIME_REQUIRE_LIBRARIES names the libraries that no test may lack, or is 1 for all."""
    names = os.environ.get("XPURUNTIME_REQUIRE_LIBRARIES", "").split()
    return "1" in names or module.partition(".")[0] in names


def require(module):
    """Imports a library, else skips the test, or fails it if the library is required."""
    if is_required(module):
        return importlib.import_module(module)
    return pytest.importorskip(module)


class Library:
    """`array` uploads and `take` imports. `read` needs no kernel, so it works beside a gate.

    `on(stream)` makes the library work on one of our streams, and is None if it cannot.
    """

    on = None
    writable = True

    def address(self, array):
        return array.__cuda_array_interface__["data"][0]


class NumPy(Library):
    def array(self, values):
        return np.array(values)

    def take(self, other):
        return np.from_dlpack(other)

    def read(self, array):
        return array.copy()

    def address(self, array):
        return array.ctypes.data


class Torch(Library):
    def __init__(self, device):
        self.torch, self.device = require("torch"), device.kind
        if device.kind == "cuda":
            self.on = xr.interop.share_stream

    def array(self, values):
        return self.torch.tensor(values, device=self.device)

    def take(self, other):
        return self.torch.from_dlpack(other)

    def read(self, array):
        return array.cpu().numpy().copy()

    def address(self, array):
        return array.data_ptr()

    def assign(self, target, source):
        target.copy_(source)


class TorchByInterface(Torch):
    def take(self, other):
        return self.torch.as_tensor(other, device="cuda")


class CuPy(Library):
    def __init__(self):
        self.cupy, self.on = require("cupy"), xr.interop.share_stream

    def array(self, values):
        array = self.cupy.asarray(values)
        self.cupy.cuda.get_current_stream().synchronize()
        return array

    def take(self, other):
        return self.cupy.from_dlpack(other)

    def read(self, array):
        return array.get()

    def assign(self, target, source):
        target.data.copy_from_device_async(source.data, source.nbytes)


class CuPyByInterface(CuPy):
    def take(self, other):
        return self.cupy.asarray(other)


@functools.cache
def _stop_numba_freeing(cuda):
    """Numba frees in batches, in any collection, and a free would hang behind a closed gate."""
    deferring = cuda.defer_cleanup()
    deferring.__enter__()
    return deferring


class Numba(Library):
    def __init__(self):
        self.cuda, self.stream = require("numba.cuda"), 0
        _stop_numba_freeing(self.cuda)

    @contextlib.contextmanager
    def on(self, stream):
        self.stream = self.cuda.external_stream(stream.handle)
        yield
        self.stream = 0

    def array(self, values):
        array = self.cuda.to_device(values)
        self.cuda.default_stream().synchronize()
        return array

    def take(self, other):
        return self.cuda.as_cuda_array(other)

    def read(self, array):
        return array.copy_to_host()

    def assign(self, target, source):
        target.stream = self.stream
        target.copy_to_device(source, stream=self.stream)


class Jax(Library):
    writable = False

    def __init__(self):
        self.jax = require("jax")

    def array(self, values):
        return self.jax.device_put(values).block_until_ready()

    def take(self, other):
        return self.jax.dlpack.from_dlpack(other)

    def read(self, array):
        return np.array(array)

    def address(self, array):
        return array.unsafe_buffer_pointer()


# By the device that each works on, which is also how `-k` selects them.
LIBRARIES = {
    "cpu-numpy": lambda device: NumPy(),
    "cpu-torch": Torch,
    "cuda-torch": Torch,
    "cuda-torch_interface": TorchByInterface,
    "cuda-cupy": lambda device: CuPy(),
    "cuda-cupy_interface": lambda device: CuPyByInterface(),
    "cuda-numba": lambda device: Numba(),
    "cuda-jax": lambda device: Jax(),
}


def each(*names):
    """Runs a test with each of these libraries as `library`, or with all, on its own device."""
    names = names or LIBRARIES
    cases = [pytest.param(name.split("-")[0], name, id=name) for name in names]
    return pytest.mark.parametrize(("device", "library"), cases, indirect=True)
