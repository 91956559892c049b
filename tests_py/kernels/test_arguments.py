"""A launch checks and converts its arguments by the kernel's own signature."""

import decimal
import fractions
import functools
import math

import numpy as np
import pytest

import xpuruntime as xr

INTEGERS = {
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned": "uint32",
    "long": "int64",
    "long long": "int64",
    "size_t": "uint64",
}
OTHER_TYPES = ["bool", "float", "double", "__half", "float4", "int3", "uchar2", "Particle", "Level"]
PARTICLE = np.dtype([("tag", "int8"), ("mass", "float64"), ("charge", "int16")], align=True)
MANY = 100

SOURCE = f"""
#include <cuda_fp16.h>
struct Particle {{ signed char tag; double mass; short charge; }};
enum class Level : unsigned char {{ low, high }};
typedef const float* Input;

template <typename T> __global__ void echo(T* out, T value) {{ *out = value; }}
__global__ void address(size_t* out, const void* pointer) {{ *out = (size_t)pointer; }}
__global__ void aliased(float* __restrict__ out, Input in) {{ *out = *in; }}
__global__ void padded(signed char a, double b, short c, float4 d, bool e, double* out) {{
    out[0] = a, out[1] = b, out[2] = c, out[3] = d.w, out[4] = e;
}}
__global__ void many(int* out, {", ".join(f"int a{i}" for i in range(MANY))}) {{
    {" ".join(f"out[{i}] = a{i};" for i in range(MANY))}
}}
"""


@functools.cache
def compile_on(spec):
    echoes = [f"echo<{name}>" for name in [*INTEGERS, *OTHER_TYPES]]
    with xr.Device(spec):
        return xr.Module(SOURCE, "address", "aliased", "padded", "many", *echoes)


@pytest.fixture
def launch(device):
    """Runs one thread of the named kernel."""
    module = compile_on(str(device))
    return lambda name, *args: xr.current_stream().launch(module[name], 1, 1, *args)


@pytest.fixture
def echo(launch):
    """Returns a value as a kernel parameter of the given C type received it."""

    def run(c_type, dtype, value, lanes=()):
        out = xr.zeros(lanes, dtype)
        launch(f"echo<{c_type}>", out, value)
        return out.numpy().tolist()

    return run


@pytest.mark.parametrize(("c_type", "dtype"), INTEGERS.items())
def test_integers_arrive_whole_or_overflow(echo, c_type, dtype):
    limits = np.iinfo(dtype)
    for value in (limits.min, limits.max, np.uint8(7), np.int64(7)):
        assert echo(c_type, dtype, value) == value
    for value in (limits.min - 1, limits.max + 1, 10**30, -(10**400)):
        with pytest.raises(OverflowError):
            echo(c_type, dtype, value)


@pytest.mark.parametrize(
    "value", [1.5, np.float32(0.5), math.inf, math.nan, 1j, "1", None, (1, 2), [1]], ids=repr
)
def test_an_integer_takes_nothing_else(echo, value):
    with pytest.raises(TypeError):
        echo("int", "int32", value)


@pytest.mark.parametrize(
    ("c_type", "dtype"), [("float", "float32"), ("double", "float64"), ("__half", "float16")]
)
def test_floats_round_to_their_type(echo, c_type, dtype):
    for value in (2.0, 0.1, -3, 2049, 1e-7, math.inf, np.float32(0.1), np.float16(3), np.int8(3)):
        assert echo(c_type, dtype, value) == np.array(value, dtype).item()
    assert math.isnan(echo(c_type, dtype, math.nan))
    assert math.copysign(1, echo(c_type, dtype, -0.0)) == -1
    for value in (1j, np.complex64(1), "1.0", None, xr.zeros(1, dtype)):
        with pytest.raises(TypeError):
            echo(c_type, dtype, value)


@pytest.mark.parametrize(
    ("value", "named"), [(1j, "a complex number"), ((1, 2, 3), "a tuple of 3")]
)
def test_an_error_names_what_a_float_was_given(echo, value, named):
    with pytest.raises(TypeError, match=f"expected a number, got {named}"):
        echo("float", "float32", value)


def test_a_double_takes_an_integer_beyond_64_bits(echo):
    assert echo("double", "float64", 2**80) == 2.0**80


def outcome(convert, *args):
    try:
        return convert(*args)
    except (TypeError, OverflowError) as error:
        return type(error)


@pytest.mark.parametrize(
    ("c_type", "dtype", "value", "expected"),
    [
        *(("int", "int32", two, 2) for two in (2.0, np.float16(2), decimal.Decimal(2))),
        ("int", "int32", -(2.0**31), -(2**31)),
        ("int", "int32", 2.0**31, OverflowError),
        ("int", "int32", fractions.Fraction(1, 2), TypeError),
        ("long", "int64", fractions.Fraction(2**60 + 1), 2**60 + 1),
        ("long", "int64", 2.0**63, OverflowError),
        ("long", "int64", -1e30, OverflowError),
        ("size_t", "uint64", 2.0**63, 2**63),
        ("size_t", "uint64", 2.0**64, OverflowError),
        ("size_t", "uint64", -0.0, 0),
        ("bool", "bool", 1.0, True),
        ("float", "float32", fractions.Fraction(1, 4), 0.25),
        ("float", "float32", np.float64(1e300), OverflowError),
        ("__half", "float16", True, 1.0),
    ],
)
def test_launch_and_fill_convert_alike(echo, c_type, dtype, value, expected):
    def filled():
        out = xr.empty((), dtype)
        xr.current_stream().fill(out, value)
        return out.item()

    assert outcome(echo, c_type, dtype, value) == outcome(filled) == expected


def test_bools(echo):
    for value in (True, False, np.True_, np.False_):
        assert echo("bool", "bool", value) is bool(value)
    with pytest.raises(TypeError):
        echo("bool", "bool", 0.5)


def test_an_enum_is_its_underlying_integer(echo):
    assert echo("Level", "uint8", 1) == 1
    with pytest.raises(OverflowError):
        echo("Level", "uint8", 256)


def test_vectors_take_tuples(echo):
    assert echo("float4", "float32", (1, 2.5, np.float32(3), -4), 4) == [1, 2.5, 3, -4]
    assert echo("int3", "int32", (1, -2, 3), 3) == [1, -2, 3]
    assert echo("uchar2", "uint8", (0, 255), 2) == [0, 255]
    with pytest.raises(OverflowError):
        echo("uchar2", "uint8", (0, 256), 2)
    for value in (1, (), (1, 2), (1, 2, 3, 4), (1,) * 100, (1, 2, 3.5), (1, 2, (3,))):
        with pytest.raises(TypeError):
            echo("int3", "int32", value, 3)


def test_a_struct_takes_a_structured_scalar_of_its_size(echo):
    particle = np.array([(-1, 2.5, 300)], PARTICLE)[0]
    assert echo("Particle", PARTICLE, particle) == (-1, 2.5, 300)
    packed = np.zeros(1, [("tag", "int8"), ("mass", "float64"), ("charge", "int16")])[0]
    for value in (packed, (-1, 2.5, 300), 0):
        with pytest.raises(TypeError):
            echo("Particle", PARTICLE, value)


def test_a_struct_in_the_other_byte_order_keeps_its_values(echo):
    particle = np.array([(-1, 2.5, 300)], PARTICLE.newbyteorder())[0]
    assert echo("Particle", PARTICLE, particle) == (-1, 2.5, 300)


def test_a_struct_of_python_objects_is_refused(echo):
    with pytest.raises(TypeError, match="Python objects"):
        echo("Particle", PARTICLE, np.zeros(1, "O, O, O")[0])


def test_parameters_are_padded_as_the_compiler_expects(launch):
    out = xr.zeros(5, "float64")
    launch("padded", -1, 2.5, 300, (0, 0, 0, 4), True, out)
    assert out.numpy().tolist() == [-1, 2.5, 300, 4, 1]


def test_many_parameters(launch):
    out = xr.zeros(MANY, "int32")
    launch("many", out, *range(MANY))
    assert out.numpy().tolist() == list(range(MANY))


def test_arguments_are_taken_at_the_call(launch, gate):
    particles, out = np.zeros(1, PARTICLE), xr.zeros(3, PARTICLE)
    closed = gate(xr.current_stream())
    for index in range(3):
        particles["tag"] = index
        launch("echo<Particle>", out[index], particles[0])
    closed.open()
    assert out.numpy()["tag"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("count", [0, 1, 3, 1000])
def test_a_wrong_count(launch, count):
    out = xr.zeros(1, "int32")
    with pytest.raises(TypeError, match="echo<int>"):
        launch("echo<int>", *[out, *[1] * count][:count])
    assert out.item() == 0


def test_a_pointer_needs_its_elements_dtype(launch):
    for dtype in ("float64", "int32", "uint8", "complex64"):
        with pytest.raises(TypeError, match=dtype):
            launch("echo<float>", xr.zeros(4, dtype), 1.0)
        with pytest.raises(TypeError, match=dtype):
            launch("aliased", xr.zeros(4), xr.zeros(4, dtype))
    with pytest.raises(TypeError):
        launch("echo<int>", xr.zeros(1, "uint32"), 1)
    with pytest.raises(TypeError):
        launch("echo<float4>", xr.zeros(4, "int32"), (1, 2, 3, 4))


def test_a_pointer_takes_no_host_object(launch):
    for value in ([0.0], b"\0\0\0\0", xr.zeros(1).ptr):
        with pytest.raises(TypeError):
            launch("echo<float>", value, 1.0)


def test_void_and_struct_pointers_take_any_dtype_and_none_is_null(launch):
    out = xr.empty(1, "uint64")
    for buffer in (xr.empty(3, "uint8")[1:], xr.empty(1, "complex128", kind="pinned")):
        launch("address", out, buffer)
        assert out.item() == buffer.ptr
    launch("address", out, None)
    assert out.item() == 0
    raw = xr.zeros(PARTICLE.itemsize, "uint8")
    launch("echo<Particle>", raw, np.array([(1, 2, 3)], PARTICLE)[0])
    assert raw.view(PARTICLE).item() == (1, 2, 3)


def test_a_misaligned_pointer(launch):
    floats, raw = xr.zeros(8), xr.zeros(64, "uint8")
    with pytest.raises(ValueError, match="align"):
        launch("echo<float4>", floats[1:5], (1, 2, 3, 4))
    with pytest.raises(ValueError, match="align"):
        launch("echo<Particle>", raw[4:], np.zeros(1, PARTICLE)[0])
    launch("echo<float4>", floats[4:], (1, 2, 3, 4))
    assert floats.numpy().tolist() == [0, 0, 0, 0, 1, 2, 3, 4]


def test_a_buffer_of_another_device(launch, other_device):
    foreign = xr.zeros(1, stream=other_device.default_stream)
    with pytest.raises(ValueError, match=str(other_device)):
        launch("echo<float>", foreign, 1.0)
    assert foreign.item() == 0


def test_a_freed_buffer_is_named_by_its_place(launch):
    out, source = xr.zeros(1), xr.zeros(2)
    view = source[1:]
    source.free()
    for freed in (source, view):
        with pytest.raises(xr.ClosedError, match=r"argument 2 .* was freed"):
            launch("aliased", out, freed)


def test_const_behind_a_typedef_is_still_a_read(launch, gate):
    out, source = xr.zeros(1), xr.to_device([3], "float32")
    xr.current_device().synchronize()
    closed = gate(xr.current_stream())
    launch("aliased", out, source)
    assert source.item(timeout=10) == 3
    with pytest.raises(TimeoutError):
        out.item(timeout=0.02)
    closed.open()
    assert out.item() == 3


@functools.cache
def pointing_to_structs(spec):
    source = """
    struct Tagged { char tag; float value; };
    struct Hidden;
    __global__ void last(float* out, const Tagged* items) { *out = items[1].value; }
    __global__ void hidden(Hidden*) {}
    """
    return xr.Module(source, "last", "hidden", device=spec)


@pytest.mark.parametrize("dtype", ["i1,f4", "f4,f4,f4,f4", [("one", "u1")], "complex128"], ids=str)
def test_items_with_fields_must_have_the_size_of_the_struct(device, dtype):
    module, items = pointing_to_structs(str(device)), xr.zeros(16, dtype)
    with pytest.raises(TypeError, match=rf"argument 2 .* 8 bytes, .* has {items.dtype.itemsize};"):
        xr.current_stream().launch(module["last"], 1, 1, xr.zeros(1), items)
    xr.current_stream().launch(module["hidden"], 1, 1, items)


@pytest.mark.parametrize("dtype", ["i4,f4", "complex64", "u1", "f2", "f4", "V16", "S4"])
def test_a_struct_pointer_takes_items_that_fit_and_bytes_and_numbers(device, dtype):
    out, items = xr.zeros(1), xr.to_device(np.float32([0, 0, 0, 2.5]).view(dtype))
    xr.current_stream().launch(pointing_to_structs(str(device))["last"], 1, 1, out, items)
    assert out.item() == 2.5
