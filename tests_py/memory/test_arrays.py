"""Arrays as people have them arrive equal, and come back equal."""

import collections
import tracemalloc

import numpy as np
import pytest

import xpuruntime as xr

RECORD = np.dtype([("id", "<i2"), ("position", "<f4", (3,)), ("tag", "S3"), ("z", "<c16")])
DTYPES = [
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
    RECORD,
    np.dtype([("flag", "u1"), ("inner", [("x", "<f8"), ("y", "<i4")])], align=True),
]

# Each takes a C-order array of three axes, and returns a writable view or copy of it.
LAYOUTS = {
    "c": lambda a: a,
    "fortran": np.asfortranarray,
    "transposed": lambda a: a.transpose(1, 2, 0),
    "stepped": lambda a: a[::2, 1::3, ::2],
    "inner": lambda a: a[1:-1, 1:-1, 1:-1],
    "reversed": lambda a: a[::-1, :, ::-2],
    "column": lambda a: a[:, 2, 3],
    "new-axes": lambda a: a[None, :, None, ::2],
    "big-endian": lambda a: a.astype(">f4"),
    "big-endian-fortran": lambda a: np.asfortranarray(a.astype(">c8"))[::-1],
    "unaligned": lambda a: np.frombuffer(bytearray(b"\0" + a.tobytes()), a.dtype, offset=1),
    "field": lambda a: np.rec.fromarrays([a.astype("u1"), a]).view(np.ndarray)["f1"],
}
shapes = pytest.mark.parametrize("shape", [(4, 5, 6), (67, 131, 129)], ids=["small", "chunked"])


def counting(shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def filled(shape, dtype):
    array = np.zeros(shape, dtype)
    if array.dtype.names:
        for name in array.dtype.names:
            array[name] = filled(array[name].shape, array[name].dtype)
    else:
        array[...] = np.random.default_rng(0).integers(100, size=shape)
        if array.dtype.kind == "c":
            array *= 1 + 2j
    return array


def assert_arrives_equal(array):
    expected, buffer = np.asarray(array), xr.to_device(array)
    assert (buffer.shape, buffer.dtype) == (expected.shape, expected.dtype.newbyteorder("="))
    got = buffer.numpy()
    assert (got.shape, got.dtype, got.flags.c_contiguous) == (buffer.shape, buffer.dtype, True)
    np.testing.assert_array_equal(got, expected)


@shapes
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_arrives(device, layout, shape):
    array = LAYOUTS[layout](counting(shape))
    before = array.tobytes()
    assert_arrives_equal(array)
    assert array.tobytes() == before


@shapes
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_receives(stream, layout, shape):
    whole, expected_whole = counting(shape), counting(shape)
    target, expected = LAYOUTS[layout](whole), LAYOUTS[layout](expected_whole)
    expected[...] = -1 - expected
    stream.copy(
        target, xr.to_device(np.array(expected, expected.dtype.newbyteorder("="), order="C"))
    )
    np.testing.assert_array_equal(target, expected)
    np.testing.assert_array_equal(whole, expected_whole)


@pytest.mark.parametrize("order", ["<", ">"], ids=["little", "big"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_dtype_arrives_in_either_byte_order(device, dtype, order):
    array = filled((7, 9), np.dtype(dtype).newbyteorder(order))
    assert_arrives_equal(array)
    assert_arrives_equal(array.T)


def test_records_of_mixed_byte_order_cut_by_chunks(stream):
    array = filled(100_003, [("a", ">i2"), ("b", "<f8"), ("c", ">c8", (2,)), ("d", "u1")])
    assert_arrives_equal(array)
    got = np.zeros_like(array)
    stream.copy(got, xr.to_device(array))
    np.testing.assert_array_equal(got, array)


def test_every_bit_pattern_survives(device):
    bits = np.arange(1 << 16, dtype="uint16")  # every float16: NaNs, infinities and both zeros
    np.testing.assert_array_equal(xr.to_device(bits.view("float16")).numpy().view("uint16"), bits)


@pytest.mark.parametrize(
    "array",
    [
        pytest.param(np.array(3.5), id="0-d"),
        pytest.param(np.array(258, ">i4"), id="0-d-big-endian"),
        pytest.param(np.float16(2), id="numpy-scalar"),
        pytest.param(7, id="int"),
        pytest.param([[1, 2, 3], [4, 5, 6]], id="nested-lists"),
        pytest.param(((True,), (False,)), id="nested-tuples"),
        pytest.param(range(5), id="range"),
        pytest.param(memoryview(b"abc"), id="memoryview"),
        pytest.param([], id="empty-list"),
        pytest.param(np.zeros((3, 0, 2), "int8"), id="empty"),
        pytest.param(np.frombuffer(bytes(range(64)), "int16"), id="read-only"),
        pytest.param(np.broadcast_to(np.float32(2), (1000, 700)), id="broadcast-scalar"),
        pytest.param(np.broadcast_to(counting((300, 1, 5)), (300, 200, 5)), id="broadcast-rows"),
        pytest.param(np.lib.stride_tricks.sliding_window_view(counting((99,)), 7), id="windows"),
        pytest.param(counting((2,) * 12).T, id="twelve-axes"),
    ],
)
def test_whatever_numpy_takes_arrives(device, array):
    assert_arrives_equal(array)


def test_a_dtype_converts_on_the_way(device):
    array = counting((30, 40)).T
    for dtype in ("float16", "int64", ">f8"):
        got = xr.to_device(array, dtype).numpy()
        assert got.dtype == np.dtype(dtype).newbyteorder("=")
        np.testing.assert_array_equal(got, array)


@pytest.mark.parametrize(
    "array", [np.array([1, None]), [{}], np.zeros(2, [("x", "i4"), ("o", "O")])], ids=repr
)
def test_objects_are_refused(device, array):
    with pytest.raises(TypeError, match="object"):
        xr.to_device(array)


MASKED = np.ma.array([4.0, 5.0], mask=[False, True])


class MaskedOnDemand:
    """Like a variable of a netCDF file."""

    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize(
    "source",
    [
        MASKED,
        [MASKED, MASKED],
        [[[1.0, 2.0]], (MASKED,)],
        collections.deque([MASKED]),
        MaskedOnDemand(),
    ],
    ids=type,
)
def test_no_conversion_drops_a_mask(device, source, run_async):
    pipeline = xr.Pipeline(lambda x: x)
    for call in (
        lambda: xr.to_device(source),
        lambda: xr.to_device(source, "float32"),
        lambda: list(pipeline.map([source])),
        lambda: list(pipeline.map([(np.ones(2), source)])),
        lambda: run_async(anext(pipeline.amap([source]))),
    ):
        with pytest.raises(ValueError, match=r"masked items.*filled"):
            call()
    assert next(pipeline.map([MASKED[:1]])).tolist() == [4]


def test_no_import_drops_a_mask(stream, kernels):
    x = xr.zeros(2)
    for call in (
        lambda: xr.asbuffer(MASKED),
        lambda: stream.launch(kernels.add, 1, 2, MASKED.astype("float32"), x, x, 2),
        lambda: stream.launch(kernels.nop, 1, 1, reads=[MASKED]),
        lambda: stream.fill(xr.zeros(2, "i4,f4"), np.ma.array(np.ones(1, "i4,f4"), mask=True)[0]),
    ):
        with pytest.raises(ValueError, match=r"masked items.*filled"):
            call()


def test_masked_items_are_refused(stream):
    buffer = xr.to_device(np.ma.array([1, 2, 3], mask=False), stream=stream)
    masked = np.ma.array([4, 5, 6], mask=[False, True, False])
    records = np.ma.array(np.zeros(2, "i4,f4"), mask=[(False, False), (False, True)])
    for array in (masked, records):
        with pytest.raises(ValueError, match="filled"):
            xr.to_device(array)
    with pytest.raises(ValueError, match="filled"):
        stream.copy(buffer, masked)
    assert buffer.numpy().tolist() == [1, 2, 3]
    stream.copy(buffer[:1], masked, src_region=np.s_[2:])
    assert buffer.numpy().tolist() == [6, 2, 3]


def test_memory_mapped_files_go_both_ways(stream, tmp_path):
    data = counting((1200, 1100))
    data.tofile(tmp_path / "in")
    buffer = xr.to_device(np.memmap(tmp_path / "in", data.dtype, "r", shape=data.shape))
    target = np.memmap(tmp_path / "out", data.dtype, "w+", shape=data.shape)
    stream.copy(target, buffer)
    target.flush()
    assert (tmp_path / "out").read_bytes() == data.tobytes()


def test_a_truncated_file_is_an_error_not_a_crash(run_script, tmp_path):
    code = """
        import os

        for size in (8192, 8 << 20):
            array = np.memmap("array", "uint8", "w+", shape=size)
            os.truncate("array", size // 2)
            buffer, stream = xr.zeros(size, "uint8"), xr.current_stream()
            for dst, src in [(buffer, array), (array, buffer)]:
                try:
                    stream.copy(dst, src)
                except xr.XpuRuntimeError as error:
                    print("truncated" in str(error))
        print(xr.to_device(5).item())
    """
    assert run_script(code, cwd=tmp_path).stdout.split() == ["True"] * 4 + ["5"]


@pytest.mark.parametrize("layout", ["c", "fortran", "reversed", "big-endian"])
def test_numpy_makes_no_second_copy(stream, layout):
    array = LAYOUTS[layout](counting((128, 128, 128)))
    stream.copy(array, xr.to_device(array))  # whatever is imported on first use
    tracemalloc.start()
    try:
        stream.copy(array, xr.to_device(array))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < array.nbytes // 10


@pytest.mark.large
def test_over_4_gib_with_bounded_staging(device, run_script):
    if min(device.free_memory, xr.Device("cpu").free_memory) < 10 << 30:
        pytest.skip("needs 10 GiB of free memory")
    code = """
        import resource

        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10

        def parts():
            for start in range(0, array.size, 1 << 22):
                part = array[start : start + (1 << 22)]
                yield part, np.arange(start, start + part.size)

        stream, array = xr.current_stream(), np.empty((1 << 29) + 12345, "int64")
        for part, indices in parts():
            part[:] = indices
        buffer = xr.zeros(array.shape, array.dtype)
        stream.synchronize()
        before = peak()

        stream.copy(buffer, array)
        assert buffer[-1].item() == array.size - 1
        stream.copy(array[::-1], buffer)
        assert peak() - before < 160 << 20, "more than the staging memory was used"
        assert all(np.array_equal(part, array.size - 1 - indices) for part, indices in parts())
        stream.copy(array, buffer)
        assert all(np.array_equal(part, indices) for part, indices in parts())

        ends = np.zeros(2, "int64")  # a step of 4 GiB
        stream.copy(ends, buffer, src_region=(slice(7, None, 1 << 29),))
        assert ends.tolist() == [7, 7 + (1 << 29)]
    """
    run_script(code)


def test_the_first_spelling_of_a_dtype_does_not_change_later_buffers(run_script):
    run_script(
        """
        xr.zeros(1, np.dtype(">i4").newbyteorder())
        assert memoryview(xr.zeros(1, "int32", kind="pinned").host_view())[0] == 0
        """
    )
