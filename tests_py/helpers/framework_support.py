"""Helpers for the tests of graphs that hold other libraries' work."""

import ctypes
import functools

import xpuruntime as xr

# It takes an address, so that these tests need no exchange of arrays.
SHIFT_SOURCE = """
__global__ void shift(unsigned long long address, float digit, int n) {
    float* x = (float*)address;
    if (threadIdx.x < n) x[threadIdx.x] = x[threadIdx.x] * 10 + digit;
}
__global__ void count_down(int* turns) { *turns -= 1; }
"""


@functools.cache
def _module_on(spec):
    with xr.Device(spec):
        return xr.Module(SHIFT_SOURCE, "shift", "count_down")


def kernel(name):
    return _module_on(str(xr.current_device()))[name]


def shift(array, digit):
    """Has a kernel of ours append a digit to each item, so the result spells the order of work."""
    address = array.data_ptr() if hasattr(array, "data_ptr") else array.data.ptr
    xr.current_stream().launch(kernel("shift"), 1, 32, address, digit, len(array))


def driver_fill(handle, buffer, value):
    """Fills a buffer of 32-bit items as another library would: by itself, on a stream's handle."""
    driver = ctypes.CDLL("libcuda.so.1")
    context = ctypes.c_void_p()
    arguments = ctypes.c_uint64(buffer.ptr), value, ctypes.c_size_t(buffer.size)
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), buffer.device.index) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    try:
        assert driver.cuMemsetD32Async(*arguments, ctypes.c_void_p(handle)) == 0
    finally:
        driver.cuCtxPopCurrent_v2(ctypes.byref(context))


def kinds(graph):
    return [node.kind for node in graph.nodes]
