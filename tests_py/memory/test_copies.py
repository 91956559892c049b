"""Stream.copy: every pair of places, regions, overlap and bad arguments."""

import numpy as np
import pytest

import xpuruntime as xr

PLACES = ("array", "device", "pinned", "managed", "other")
PAIRS = [(dst, src) for dst in PLACES for src in PLACES if (dst, src) != ("array", "array")]
S = np.s_


@pytest.fixture
def put(device, other_device):
    """Returns a finished copy of an array in one of PLACES."""

    def make(place, array):
        if place == "array":
            return array.copy()
        owner = other_device if place == "other" else device
        kind = "device" if place == "other" else place
        buffer = xr.empty(array.shape, array.dtype, kind=kind, stream=owner.default_stream)
        owner.default_stream.copy(buffer, array)
        owner.default_stream.synchronize()
        return buffer

    return make


def read(value):
    return value if isinstance(value, np.ndarray) else value.numpy()


def counting(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype="int32").reshape(shape)


def random_slice(random, extent, count):
    step = int(random.integers(1, (extent - 1) // max(count - 1, 1) + 1))
    start = int(random.integers(extent - (count - 1) * step))
    return slice(start, start + (count - 1) * step + 1, step)


@pytest.mark.parametrize(("dst_place", "src_place"), PAIRS)
def test_whole_copies(stream, put, dst_place, src_place):
    for size in (0, 1, 1000, 300_001):
        data = counting(size)
        dst = put(dst_place, np.zeros_like(data))
        stream.copy(dst, put(src_place, data))
        np.testing.assert_array_equal(read(dst), data)


@pytest.mark.parametrize(("dst_place", "src_place"), PAIRS)
def test_random_regions_match_numpy(stream, put, dst_place, src_place):
    random = np.random.default_rng(PAIRS.index((dst_place, src_place)))
    for _ in range(12):
        counts = random.integers(1, 5, size=random.integers(1, 5))
        source = counting(*(counts + random.integers(1, 7, size=len(counts))))
        expected = -counting(*(counts + random.integers(1, 7, size=len(counts))))
        dst_region, src_region = (
            tuple(random_slice(random, *axis) for axis in zip(array.shape, counts, strict=True))
            for array in (expected, source)
        )
        dst, src = put(dst_place, expected), put(src_place, source)
        stream.copy(dst, src, dst_region=dst_region, src_region=src_region)
        expected[dst_region] = source[src_region]
        np.testing.assert_array_equal(read(dst), expected, f"{src_region} to {dst_region}")


@pytest.mark.parametrize(
    "region", [S[2:4,], S[-2:, :-3], S[:, 4:99], S[::2, 1::3], S[3:3, :], S[:, 5:2], ()], ids=str
)
def test_regions_read_as_numpy_reads_them(stream, put, region):
    data = counting(6, 8)
    got = np.zeros_like(data[region])
    stream.copy(got, put("device", data), src_region=region)
    np.testing.assert_array_equal(got, data[region])


@pytest.mark.parametrize(("dst_place", "src_place"), PAIRS)
def test_integers_and_an_ellipsis_select_as_in_numpy(stream, put, dst_place, src_place):
    source = counting(3, 4, 5)
    for dst_region, src_region in [
        (S[1], S[-1, :, :4]),
        (S[..., 0, 1], S[0, 1:3, np.int64(2)]),
        (S[1, 2, 3], S[2, ..., 3, -1]),
        (S[0, :3], S[..., 2]),
        (..., S[:2, ..., 1:]),
    ]:
        expected = -counting(2, 4, 4)
        dst, src = put(dst_place, expected), put(src_place, source)
        stream.copy(dst, src, dst_region=dst_region, src_region=src_region)
        expected[dst_region] = source[src_region]
        np.testing.assert_array_equal(read(dst), expected, f"{src_region} to {dst_region}")


@pytest.mark.parametrize("place", ["array", "device"])
@pytest.mark.parametrize(
    ("region", "error"),
    [(2, IndexError), (S[..., ...], IndexError), (True, TypeError), (S[0, None], TypeError)],
    ids=str,
)
def test_a_bad_index_in_a_region_is_refused(stream, put, place, region, error):
    with pytest.raises(error, match="copy"):
        stream.copy(xr.empty(2, "int32"), put(place, counting(2, 2)), src_region=region)


def test_a_region_of_many_chunks(stream, put):
    expected, inside = np.zeros((1500, 2003), "int32"), S[1:-1, 2:-2]
    data, grid = counting(1498, 1999), put("device", expected)
    expected[inside] = data
    stream.copy(grid, data, dst_region=inside)
    np.testing.assert_array_equal(grid.numpy(), expected)
    got = np.zeros_like(data)
    stream.copy(got, grid, src_region=inside)
    np.testing.assert_array_equal(got, data)


@pytest.mark.parametrize(
    ("dst_region", "src_region"),
    [(S[:, :2], S[:, -4:-2]), (S[::2, :], S[1::2, :]), (S[:, ::2], S[:, 1::2])],
    ids=["halo", "rows", "columns"],
)
def test_interleaved_regions_of_one_buffer_do_not_overlap(stream, put, dst_region, src_region):
    expected = counting(6, 8)
    grid = put("device", expected)
    stream.copy(grid, grid, dst_region=dst_region, src_region=src_region)
    expected[dst_region] = expected[src_region]
    np.testing.assert_array_equal(grid.numpy(), expected)


def test_overlap_is_refused_and_changes_nothing(stream, put):
    data = counting(6, 8)
    grid = put("pinned", data)
    for dst, src, regions in [
        (grid, grid, {}),
        (grid[:4], grid[2:], {}),
        (grid, grid, {"dst_region": S[:, :3], "src_region": S[:, 2:5]}),
        (grid, grid, {"dst_region": S[:, 0:5:2], "src_region": S[:, 1::3]}),
        (grid, grid.host_view()[::-1], {}),
        (grid.host_view()[1:], grid[:5], {}),
    ]:
        with pytest.raises(ValueError, match="overlap"):
            stream.copy(dst, src, **regions)
    np.testing.assert_array_equal(grid.numpy(), data)


@pytest.mark.parametrize("place", ["array", "device"])
def test_unlike_sides_are_refused(stream, put, place):
    data = counting(4, 6)
    buffer = put("device", data)
    for other, error, word in [
        (data.reshape(6, 4), ValueError, "shape"),
        (data[0], ValueError, "shape"),
        (data.astype("float32"), TypeError, "float32"),
    ]:
        with pytest.raises(error, match=word):
            stream.copy(buffer, put(place, other))
        with pytest.raises(error, match=word):
            stream.copy(put(place, other), buffer)
    np.testing.assert_array_equal(buffer.numpy(), data)


@pytest.mark.parametrize("region", [S[::0,], S[:, :, :], S[0.5:,], ([0, 1],), "rows"], ids=str)
def test_bad_regions_are_refused(stream, put, region):
    dst, src = put("device", np.zeros((2, 2), "int32")), put("device", counting(2, 2))
    with pytest.raises((TypeError, ValueError, IndexError)):
        stream.copy(dst, src, dst_region=region, src_region=region)
    assert not dst.numpy().any()


def test_a_destination_must_be_writable_memory(stream, put):
    src, frozen = put("device", counting(4)), np.zeros(4, "int32")
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match=r"read-only|writ"):
        stream.copy(frozen, src)
    assert not frozen.any()
    with pytest.raises(TypeError):
        stream.copy([0, 0, 0, 0], src)


def test_freed_buffers_are_refused(stream, put):
    freed, alive = put("device", counting(4)), put("device", counting(4))
    freed.free()
    for dst, src in [(freed, alive), (alive, freed), (freed, counting(4)), (counting(4), freed)]:
        with pytest.raises(xr.ClosedError):
            stream.copy(dst, src)


def test_tune_transfers_chooses_one_setting(stream):
    table = xr.tune_transfers()
    assert sum(row.chosen for row in table) == 1
    assert len({(row.chunk_bytes, row.threads) for row in table}) == len(table) > 1
    assert all(row.upload > 0 and row.download > 0 for row in table)
    data = counting(5_000_003)
    np.testing.assert_array_equal(xr.to_device(data, stream=stream).numpy(), data)
