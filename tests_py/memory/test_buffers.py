"""Making, filling, reading and viewing Buffers. NumPy is the reference throughout."""

import random

import numpy as np
import pytest

import xpuruntime as xr

KINDS = ["device", "pinned", "managed"]


def assert_same(buffer, array):
    array = np.asarray(array)
    assert (buffer.shape, buffer.ndim, buffer.size) == (array.shape, array.ndim, array.size)
    assert (buffer.dtype, buffer.nbytes) == (array.dtype, array.nbytes)
    np.testing.assert_array_equal(buffer.numpy(), array, strict=True)


@pytest.fixture
def cube():
    return np.arange(60, dtype="int32").reshape(3, 4, 5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [5, np.int64(5), (2, 3), [2, 3], (), 0, (3, 0, 2)], ids=repr)
def test_zeros(device, shape, kind):
    dirty = xr.empty(shape, "int16", kind=kind)
    xr.current_stream().fill(dirty, -1)
    dirty.free()
    buffer = xr.zeros(shape, "int16", kind=kind)
    assert (buffer.kind, buffer.device) == (kind, device)
    assert_same(buffer, np.zeros(shape, "int16"))


def test_the_default_is_aligned_float32_device_memory(device):
    buffer = xr.empty(3)
    assert isinstance(buffer, xr.Buffer)
    assert isinstance(buffer.dtype, np.dtype)
    assert (buffer.dtype, buffer.kind, buffer.ptr % 256) == (np.float32, "device", 0)


def test_a_shape_may_be_an_array(device):
    assert xr.empty(np.array([2, 3])).shape == (2, 3)
    assert xr.empty(np.array(5)).shape == (5,)
    for wrong in (np.array([2.0, 3.0]), np.ones((2, 2), int), np.ones(2000, int)):
        with pytest.raises(TypeError, match="shape must be an integer"):
            xr.empty(wrong)


def test_like_takes_the_shape_and_dtype(device, cube):
    source = xr.to_device(cube)
    assert_same(xr.zeros_like(source), np.zeros_like(cube))
    twin = xr.empty_like(source)
    assert (twin.shape, twin.dtype) == (cube.shape, cube.dtype)
    assert twin.ptr != source.ptr


def test_a_buffer_lives_on_its_streams_device(other_device):
    assert xr.empty(1, stream=other_device.default_stream).device == other_device


def test_allocate_gives_bytes(device):
    buffer = device.memory.allocate(100, zero=True)
    assert_same(buffer, np.zeros(100, "uint8"))
    device.memory.free(buffer)
    with pytest.raises(xr.ClosedError):
        buffer.numpy()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"shape": -1}, ValueError),
        ({"shape": (-2, -2)}, ValueError),
        ({"shape": 1.5}, TypeError),
        ({"shape": "3"}, TypeError),
        ({"shape": None}, TypeError),
        ({"shape": 1, "dtype": "float33"}, TypeError),
        ({"shape": 1, "dtype": object}, TypeError),
        ({"shape": 1, "kind": "shared"}, ValueError),
        ({"shape": 1, "stream": 0}, TypeError),
        ({"shape": (1 << 32, 1 << 32)}, xr.OutOfMemoryError),
    ],
    ids=repr,
)
def test_bad_requests_allocate_nothing(device, arguments, error):
    before = device.memory.stats().allocation_count
    for make in (xr.empty, xr.zeros):
        with pytest.raises(error):
            make(**arguments)
    assert device.memory.stats().allocation_count == before


def test_len_bool_and_repr(device, cube):
    buffer = xr.to_device(cube)
    assert len(buffer) == 3
    assert [row.numpy().tolist() for row in buffer] == cube.tolist()
    for fact in ("(3, 4, 5)", "int32", str(device)):
        assert fact in repr(buffer)
    with pytest.raises(TypeError):
        bool(buffer)
    with pytest.raises(TypeError, match="numpy"):
        assert 3 in buffer
    with pytest.raises(TypeError):
        len(buffer[0, 0, 0])


@pytest.mark.parametrize("kind", KINDS)
def test_numpy_is_always_a_copy(device, kind):
    buffer = xr.zeros(4, kind=kind)
    buffer.numpy()[:] = 1
    assert not buffer.numpy().any()


@pytest.mark.parametrize("value", [True, -3, 2.5, 1 + 2j])
def test_item_is_a_python_scalar(device, value):
    item = xr.to_device([[value]]).item()
    assert (item, type(item)) == (value, type(value))


@pytest.mark.parametrize("size", [0, 2])
def test_item_needs_one_element(device, size):
    with pytest.raises(ValueError):
        xr.zeros(size).item()


@pytest.mark.parametrize("kind", ["pinned", "managed"])
def test_host_view_shares_memory_with_kernels(kernels, stream, kind):
    buffer = xr.zeros((2, 2), "int32", kind=kind)
    buffer[1].host_view()[:] = [5, 6]
    stream.launch(kernels.increment, 1, 4, buffer, 4)
    assert buffer.host_view().tolist() == [[1, 1], [6, 7]]


def test_device_memory_has_no_host_view(device):
    with pytest.raises((TypeError, ValueError), match="pinned"):
        xr.zeros(1).host_view()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("bool", True),
        ("int8", -128),
        ("uint16", 0xABCD),
        ("float16", 0.1),
        ("float32", -0.0),
        ("uint64", 2**64 - 2),
        ("float64", np.pi),
        ("complex128", 1 - 2j),
    ],
)
def test_fill_writes_its_view_and_no_more(stream, dtype, value):
    expected = np.zeros(1001, dtype)
    expected[1:-1] = value
    buffer = xr.zeros(1001, dtype, stream=stream)
    stream.fill(buffer[1:-1], value)
    assert buffer.numpy().tobytes() == expected.tobytes()


@pytest.mark.filterwarnings("ignore:.*generic.*:DeprecationWarning")
@pytest.mark.parametrize(
    "dtype", ["int32", "float16", "float64", "longdouble", "complex64", "m8[s]"]
)
def test_fill_takes_a_timedelta_with_no_unit_as_its_count(stream, dtype):
    buffer = xr.zeros(4, dtype, stream=stream)
    stream.fill(buffer, np.timedelta64(5))
    with pytest.raises(TypeError, match="timedelta64"):
        stream.fill(buffer.view("uint8"), np.timedelta64(7, "s"))
    assert buffer.numpy().tolist() == np.full(4, 5).astype(dtype).tolist()


@pytest.mark.parametrize(
    ("value", "error"),
    [(256, OverflowError), (-1, OverflowError), (None, TypeError), ("x", (TypeError, ValueError))],
)
def test_fill_refuses_what_does_not_fit(stream, value, error):
    buffer = xr.zeros(4, "uint8", stream=stream)
    with pytest.raises(error):
        stream.fill(buffer, value)
    assert not buffer.numpy().any()


@pytest.mark.parametrize(
    "index",
    [
        *(1, -1, np.int64(2), (1, 2), (1, 2, -3), (), ..., None),
        *np.s_[1:, :-1, -100:100, 2:1, 5:, 1:2:7],
        *(np.s_[1, 1:3], np.s_[1, 2, 1:4], np.s_[1, ...], np.s_[..., :], np.s_[1:2, 3:, :]),
        *(np.s_[:1, 2], np.s_[None, 1], np.s_[1, None, 2:], np.s_[0, 0, 0, ...]),
    ],
    ids=repr,
)
def test_contiguous_indexing_gives_a_view(device, cube, index):
    buffer = xr.to_device(cube)
    view = buffer[index]
    assert_same(view, cube[index])
    xr.current_stream().fill(view, -1)
    cube[index] = -1
    assert_same(buffer, cube)


@pytest.mark.parametrize(
    ("index", "error"),
    [
        *((index, ValueError) for index in (np.s_[::2], np.s_[::-1], np.s_[:, 1], np.s_[..., :2])),
        (np.s_[::0], ValueError),
        *((index, IndexError) for index in (3, -4, 2**70, (0, 4), (0, 0, 0, 0), (..., ...))),
        *((index, (TypeError, IndexError)) for index in (1.0, "a", [0, 1], True)),
        *((index, TypeError) for index in (np.True_, np.array(1), np.array([1]))),
        ((None,) * 1000, IndexError),
    ],
    ids=repr,
)
def test_bad_indices(device, cube, index, error):
    with pytest.raises(error):
        xr.to_device(cube)[index]


def test_random_indexing_agrees_with_numpy(device, cube):
    rng = random.Random(2)
    buffer = xr.to_device(cube)

    def bound():
        return rng.choice([None, None, rng.randint(-6, 6), rng.choice([-(2**70), 2**70])])

    def component(extent):
        if rng.random() < 0.4:
            return rng.randrange(-extent, extent)
        return slice(bound(), bound(), rng.choice([None, None, 1, 2, -1, -3, 2**70, -(2**70)]))

    for _ in range(500):
        index = tuple(map(component, cube.shape[: rng.randint(1, 3)]))
        if cube[(*index, ...)].flags.c_contiguous:
            assert_same(buffer[index], cube[index])
        else:
            with pytest.raises(ValueError, match="contiguous"):
                buffer[index]


def test_a_buffer_can_be_walked_backwards(device):
    assert [each.item() for each in reversed(xr.to_device([1, 2, 3]))] == [3, 2, 1]


def test_views_of_views_add_their_offsets(device, cube):
    buffer = xr.to_device(cube)
    view = buffer[1:][1].reshape(-1)[3:].view("uint8")[2:]
    assert view.ptr == buffer.ptr + (2 * 20 + 3) * 4 + 2
    assert_same(view, cube[1:][1].reshape(-1)[3:].view("uint8")[2:])


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16", "V20"])
def test_view_reinterprets_the_last_axis(device, cube, dtype):
    assert_same(xr.to_device(cube).view(dtype), cube.view(dtype))


@pytest.mark.parametrize("shape", [60, -1, (6, 10), [2, -1, 3], (1, 60, 1)], ids=repr)
def test_reshape(device, cube, shape):
    assert_same(xr.to_device(cube).reshape(shape), cube.reshape(shape))


def test_views_that_do_not_fit(device, cube):
    buffer = xr.to_device(cube)
    for shape in (61, (7, -1), (-1, -1), (0, -1), (-2, -30), (4, (1 << 62) + 15)):
        with pytest.raises(ValueError):
            buffer.reshape(shape)
    with pytest.raises(ValueError):
        buffer.view("int64")
    with pytest.raises(TypeError):
        buffer.view(object)


@pytest.mark.parametrize("dtype", [">i4", [("low", "<i2"), ("high", ">i2")]], ids=repr)
def test_a_view_in_the_other_byte_order_is_refused(device, cube, dtype):
    with pytest.raises(TypeError, match="byte order"):
        xr.to_device(cube).view(dtype)


@pytest.mark.parametrize("source", KINDS)
@pytest.mark.parametrize("target", KINDS)
def test_whole_copies_between_kinds(stream, cube, source, target):
    with stream:
        first, second = (xr.empty(cube.shape, cube.dtype, kind=kind) for kind in (source, target))
    result = np.empty_like(cube)
    stream.copy(first, cube)
    stream.copy(second, first)
    stream.copy(result, second)
    np.testing.assert_array_equal(result, cube)


def test_copies_that_do_not_match_change_nothing(stream):
    with stream:
        target = xr.zeros(4)
        for source, error in [
            (xr.to_device(np.ones(5, "float32")), ValueError),
            (xr.to_device(np.ones((2, 2), "float32")), ValueError),
            (xr.to_device(np.ones(4, "int32")), TypeError),
            (np.ones(4, "float64"), TypeError),
            (target, ValueError),
            ("text", TypeError),
        ]:
            with pytest.raises(error):
                stream.copy(target, source)
    assert not target.numpy().any()


@pytest.mark.parametrize("name", ["empty", "zeros", "to_device", "empty_like", "zeros_like"])
def test_device_stands_for_that_devices_current_stream(stream, other_device, name):
    first = 3 if name in ("empty", "zeros") else xr.zeros(3) if "like" in name else [1, 2, 3]
    make = getattr(xr, name)
    assert make(first, device="cpu:1").device is other_device
    with other_device:
        assert make(first, device=stream.device).device is stream.device
        assert make(first, device=stream.device, stream=stream).device is stream.device
    with pytest.raises(ValueError, match=f"{name}: the stream is on .* but device is cpu:1"):
        make(first, device=other_device, stream=stream)


def test_zeros_on_a_device_joins_its_current_streams_capture(stream, other_device):
    with stream, xr.GraphCapture(stream) as graph, other_device:
        xr.zeros(3, device=stream.device)
    assert [node.kind for node in graph.nodes] == ["fill"]
