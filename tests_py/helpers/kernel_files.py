"""What the tests of whole files and of linking share."""

import functools

import pytest

import xpuruntime as xr

# Neither device's compiler takes this as device code.
HOST_CODE = """
#include <iostream>
#include <vector>
static int report(const std::vector<float>& values) {
    std::cout << values.size() << std::endl;
    return cudaDeviceSynchronize() != cudaSuccess;
}
int host_main() { return report({1.0f}); }
"""


@functools.cache
def _why_no_nvcc():
    try:
        xr.Module(HOST_CODE, device="cuda:0")
    except xr.CompileError as error:
        if "there is no nvcc" not in str(error):
            raise
        return "host code needs nvcc on a GPU"
    return None


def require_host_code(device):
    if device.kind == "cuda" and (reason := _why_no_nvcc()):
        pytest.skip(reason)
