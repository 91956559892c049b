"""Structs and complex numbers that a kernel takes by value."""

import ctypes
import functools
import struct

import numpy as np
import pytest
from marks import gpu_only

import xpuruntime as xr

SOURCE = """
#define real float
struct Scale { short tag; double by; const float* x; };
__global__ void scale(double* out, Scale s) { *out = s.tag + s.by * (s.x ? *s.x : 1); }

template <class T> struct Plain { T re, im; };
template <class T> class Number {
  public:
    __device__ Number(T re, T im) : re(re), im(im) {}
    __device__ T imag() const { return im; }
    T re, im;
};
struct Interval {
    __device__ Interval(float from, float to) : re(from), im(to - from) {}
    float re, im;
};
struct Mixed { float re; int im; };
struct Four { float re, im, more[2]; };
template <class T> __global__ void parts(double* out, T z) { out[0] = z.re, out[1] = z.im; }
"""
COMPLEX = ["Plain<float>", "Plain<double>", "Number<float>", "Number<double>"]
OTHERS = ["Plain<int>", "Plain<long long>", "Interval", "Mixed", "Four"]


class Scale(ctypes.Structure):
    _fields_ = (("dtype", ctypes.c_short), ("by", ctypes.c_double), ("x", ctypes.c_void_p))


@functools.cache
def module_on(device):
    return xr.Module(SOURCE, "scale", *(f"parts<{name}>" for name in COMPLEX + OTHERS))


def run(kernel, value, count=1):
    out = xr.zeros(count, "float64")
    xr.current_stream().launch(kernel, 1, 1, out, value)
    return out


PACKED = struct.pack("hdP", 3, 0.5, 0)


@pytest.mark.parametrize(
    "value",
    [Scale(3, 0.5), PACKED, bytearray(PACKED), (ctypes.c_char * 24).from_buffer_copy(PACKED)],
    ids=["Structure", "bytes", "bytearray", "Array"],
)
def test_a_struct_is_given_as_its_bytes(device, value):
    assert run(module_on(device)["scale"], value).item() == 3.5


def test_the_size_and_the_kind_are_checked(device):
    with pytest.raises(TypeError, match="has 24 bytes, but the value has 23"):
        run(module_on(device)["scale"], PACKED[1:])
    with pytest.raises(TypeError, match=r"ctypes\.Structure or bytes"):
        run(module_on(device)["scale"], "text")
    with pytest.raises(TypeError, match="expected a buffer"):
        xr.current_stream().launch(module_on(device)["scale"], 1, 1, bytes(8), PACKED)


@pytest.mark.xpu_allow_races
def test_an_address_in_a_struct_is_ordered(device, gate, stream):
    kernel, x = module_on(device)["scale"], xr.zeros(1)
    value = Scale(0, 2, x.ptr)
    closed = gate(stream)
    stream.fill(x, 4)
    out = run(kernel, value)
    value.by = 100
    closed.open()
    assert out.item() == 8


@pytest.mark.parametrize("as_argument", [False, True])
def test_a_graphed_function_follows_a_structs_fields(device, as_argument):
    kernel, held = module_on(device)["scale"], Scale(0, 0)
    scale = xr.graphed(lambda value=held: run(kernel, value))
    for step in range(12):
        held.by = step // 4
        assert (scale(held) if as_argument else scale()).item() == step // 4


@pytest.mark.parametrize("name", COMPLEX)
def test_a_complex_parameter_takes_a_complex_number(device, name):
    kernel = module_on(device)[f"parts<{name}>"]
    as_bytes = struct.pack("2f" if "float" in name else "2d", 1.5, -2)
    for value in (1.5 - 2j, np.complex64(1.5 - 2j), as_bytes):
        assert run(kernel, value, 2).numpy().tolist() == [1.5, -2]


@pytest.mark.parametrize("name", OTHERS)
def test_no_other_struct_takes_one(device, name):
    with pytest.raises(TypeError, match="got a complex number"):
        run(module_on(device)[f"parts<{name}>"], 1 + 2j, 2)


@gpu_only
def test_the_complex_types_of_cuda_take_one(device):
    source = """
    #include <cuComplex.h>
    #include <cuda/std/complex>
    __global__ void add(double* out, cuda::std::complex<float> a, cuda::std::complex<double> b,
                        cuDoubleComplex c) { *out = a.imag() + b.imag() + c.y; }
    """
    out = xr.zeros(1, "float64")
    xr.current_stream().launch(xr.Kernel(source, "add"), 1, 1, out, 1j, 2j, 4j)
    assert out.item() == 7
