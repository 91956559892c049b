"""Descriptors for the tensor memory accelerator, and the buffers that they stand for."""

import functools
import gc

import numpy as np
import pytest
from marks import gpu_only

import xpuruntime as xr

GPU_SOURCE = r"""
#include <cuda.h>

__device__ unsigned shared(const void* p) { return __cvta_generic_to_shared(p); }

extern "C" __global__ void load(const __grid_constant__ CUtensorMap map, int row, int column,
                                float* out) {
    __shared__ alignas(1024) float tile[8 * 32];
    __shared__ unsigned long long barrier;
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;"
                 ::"r"(shared(&barrier)) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 1024;"
                 ::"r"(shared(&barrier)) : "memory");
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(shared(tile)), "l"(&map), "r"(column), "r"(row), "r"(shared(&barrier))
                 : "memory");
    for (int done = 0, tries = 0; !done && tries < 1000000; tries++)
        asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0;"
                     "selp.b32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(shared(&barrier)) : "memory");
    for (int i = 0; i < 8 * 32; i++) out[i] = tile[i];
}

extern "C" __global__ void store(float value, const __grid_constant__ CUtensorMap map) {
    __shared__ alignas(1024) float tile[8 * 32];
    for (int i = 0; i < 8 * 32; i++) tile[i] = value;
    asm volatile("fence.proxy.async;"
                 "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %1}], [%2];"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                 ::"l"(&map), "r"(0), "r"(shared(tile)) : "memory");
}
"""

# The CPU device has no such instructions, so these follow the descriptor's address themselves.
CPU_SOURCE = """
struct alignas(64) Map { float (*rows)[64]; char rest[120]; };

extern "C" __global__ void load(const Map map, int row, int column, float* out) {
    for (int i = 0; i < 8 * 32; i++) out[i] = map.rows[row + i / 32][column + i % 32];
}

extern "C" __global__ void store(float value, const Map map) {
    for (int i = 0; i < 8 * 32; i++) map.rows[i / 32][i % 32] = value;
}
"""
X = np.arange(16 * 64, dtype=np.float32).reshape(16, 64)
BOX = (8, 32)


@functools.cache
def module_on(device):
    return xr.Module(CPU_SOURCE if str(device).startswith("cpu") else GPU_SOURCE, "load", "store")


@pytest.fixture(autouse=True)
def module(device):
    if device.compute_capability < (9, 0):
        pytest.skip("tensor maps need compute capability 9.0")
    return module_on(device)


def load(kernel, tiles, row=8, column=32):
    out = xr.empty(BOX)
    xr.current_stream().launch(kernel, 1, 1, tiles, row, column, out)
    return out


def test_a_box_is_loaded_from_a_buffer_that_only_the_map_keeps(module):
    tiles = xr.TensorMap(xr.to_device(X), BOX)
    gc.collect()
    xr.zeros(X.shape)
    np.testing.assert_array_equal(load(module["load"], tiles).numpy(), X[8:, 32:])
    assert (tiles.buffer.shape, tiles.box, tiles.swizzle, tiles.fill) == (
        X.shape,
        BOX,
        None,
        "zero",
    )


@gpu_only
@pytest.mark.parametrize(("fill", "value"), [("zero", 0), ("nan", np.nan)])
def test_what_lies_outside_is_filled(module, fill, value):
    got = load(module["load"], xr.TensorMap(xr.to_device(X), BOX, fill=fill), 12, 48)
    np.testing.assert_array_equal(
        got.numpy(), np.pad(X, (0, 32), constant_values=value)[12:20, 48:80]
    )


@gpu_only
def test_a_swizzle_permutes_the_pieces_of_each_row(module):
    got = load(module["load"], xr.TensorMap(xr.to_device(X), BOX, swizzle=128)).numpy()
    rows, pieces = np.ogrid[:8, :8]
    np.testing.assert_array_equal(
        got.reshape(8, 8, 4)[rows, rows ^ pieces].reshape(BOX), X[8:, 32:]
    )


@gpu_only
@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_loaded_code_takes_one(module, tmp_path, form):
    code, path = getattr(module, form), tmp_path / "code"
    path.write_bytes(code.encode() if isinstance(code, str) else code)
    x = xr.zeros(X.shape)
    store = xr.Kernel.load(path, "store", "float, const __grid_constant__ CUtensorMap map")
    xr.current_stream().launch(store, 1, 1, 1.0, xr.TensorMap(x, BOX))
    assert x.numpy().sum() == 8 * 32


@pytest.mark.xpu_allow_races
def test_other_streams_wait_for_a_load_and_for_a_store(module, gate):
    x, ones = xr.zeros(X.shape), xr.to_device(np.ones_like(X))
    tiles, (a, b, c) = xr.TensorMap(x, BOX), (xr.Stream(non_blocking=True) for _ in range(3))
    store, kernel, out = module["store"], module["load"], xr.empty(BOX)
    closed = gate(a)
    a.launch(store, 1, 1, 7.0, tiles)
    b.launch(kernel, 1, 1, tiles, 0, 0, out)
    c.copy(x, ones)
    assert not b.query()
    assert not c.query()
    closed.open()
    assert (out.numpy() == 7).all()
    assert (x.numpy() == 1).all()


@gpu_only
def test_two_loads_do_not_wait_for_each_other(module, gate):
    tiles, kernel = xr.TensorMap(xr.to_device(X), BOX), module["load"]
    (a, b), outs = (xr.Stream(non_blocking=True) for _ in range(2)), [xr.empty(BOX), xr.empty(BOX)]
    xr.current_device().synchronize()
    gate(a)
    a.launch(kernel, 1, 1, tiles, 0, 0, outs[0])
    b.launch(kernel, 1, 1, tiles, 0, 0, outs[1])
    b.synchronize(timeout=10)
    assert not a.query()


def test_a_graph_keeps_the_buffer_and_can_replace_it(module, stream):
    x, other = xr.to_device(X), xr.to_device(-X)
    with stream, xr.GraphCapture(stream) as graph:
        out = load(module["load"], xr.TensorMap(x, BOX))
    graph.replay()
    np.testing.assert_array_equal(out.numpy(), X[8:, 32:])
    graph.replace({x: other})
    del x, other
    xr.zeros(X.shape), xr.zeros(X.shape)
    graph.replay()
    np.testing.assert_array_equal(out.numpy(), -X[8:, 32:])


def test_a_replacement_must_be_aligned(module, stream):
    x = xr.to_device(X)
    with stream, xr.GraphCapture(stream) as graph:
        load(module["load"], xr.TensorMap(x, BOX))
    with pytest.raises(ValueError, match="16"):
        graph.replace({x: xr.zeros(X.size + 1)[1:].reshape(X.shape)})


def test_it_follows_a_temporary_of_a_nested_graph_in_a_body(module, stream):
    x, flag = xr.to_device(X), xr.to_device(np.int32([1]))
    with stream, xr.GraphCapture(stream) as inner:
        temporary = xr.empty(X.shape)
        stream.copy(temporary, x)
        out = load(module["load"], xr.TensorMap(temporary, BOX))
        del temporary
    with xr.GraphCapture(stream) as outer, outer.if_(flag):
        inner.replay(stream)
    for graph, values in ((inner, X), (outer, -X)):
        stream.copy(x, values)
        graph.replay()
        np.testing.assert_array_equal(out.numpy(), values[8:, 32:])


def test_a_graphed_function_maps_its_argument(module):
    kernel, store = module["load"], module["store"]

    @xr.graphed
    def take(x):
        tiles = xr.TensorMap(x, BOX)
        out = load(kernel, tiles, 0, 0)
        xr.current_stream().launch(store, 1, 1, -1.0, tiles)
        return out

    for step in range(5):
        x = xr.to_device(X + step)
        np.testing.assert_array_equal(take(x).numpy(), X[:8, :32] + step)
        assert (x.numpy()[:8, :32] == -1).all()
    assert take.replay_count > 0


@pytest.mark.parametrize("as_argument", [False, True])
def test_a_graphed_function_notices_another_map(module, as_argument):
    kernel, held = module["load"], [None]
    take = xr.graphed(lambda tiles=None: load(kernel, tiles or held[0]))
    maps = [xr.TensorMap(xr.empty(X.shape), BOX) for _ in range(2)]
    for step in range(16):
        tiles = held[0] = maps[step // 4 % 2]
        xr.current_stream().copy(tiles.buffer, X + step)
        got = take(tiles) if as_argument else take()
        np.testing.assert_array_equal(got.numpy(), X[8:, 32:] + step)
    assert take.replay_count > 0


def test_a_graphed_function_sees_that_an_argument_is_the_mapped_buffer(module):
    kernel, x, other = module["load"], xr.zeros(X.shape), xr.zeros(X.shape)
    tiles = xr.TensorMap(x, BOX)

    @xr.graphed
    def fill_and_take(target):
        xr.current_stream().fill(target, 1)
        return load(kernel, tiles)

    for target in [other] * 4 + [x] * 4:
        xr.current_stream().fill(x, 0)
        assert (fill_and_take(target).numpy() == (target is x)).all()


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "int32", "complex64", "float64"])
@pytest.mark.parametrize("shape", [(33,), (4, 32), (2, 1, 3, 2, 32)])
def test_each_size_of_item_and_count_of_axes_is_taken(dtype, shape):
    box = (*shape[:-1], 16)
    assert xr.TensorMap(xr.empty(shape, dtype), box).box == box


@pytest.mark.parametrize(
    ("shape", "dtype", "box", "options", "error", "message"),
    [
        ((16, 64), "float32", 8, {}, ValueError, "for each axis"),
        ((16, 64), "float32", (8, 0), {}, ValueError, "1 to 256"),
        ((16, 64), "float32", (257, 4), {}, ValueError, "1 to 256"),
        ((16, 64), "float32", (8, 3), {}, ValueError, "row of the box has 12 bytes"),
        ((16, 64), "float32", (256, 256), {}, ValueError, "shared memory"),
        ((16, 64), "float32", (8, 1.5), {}, TypeError, "must be an integer"),
        ((16, 63), "float32", BOX, {}, ValueError, "pad its last axis"),
        ((0, 64), "float32", BOX, {}, ValueError, "reshape"),
        ((), "float32", (), {}, ValueError, "reshape"),
        ((16, 64), "complex128", BOX, {}, TypeError, "16 bytes"),
        ((16, 64), "float32", BOX, {"swizzle": 64}, ValueError, "more than the swizzle"),
        ((16, 64), "float32", BOX, {"swizzle": 48}, ValueError, "32, 64 or 128"),
        ((16, 64), "int32", BOX, {"fill": "nan"}, ValueError, "no NaN"),
        ((16, 64), "float32", BOX, {"fill": "one"}, ValueError, "unknown fill"),
    ],
)
def test_a_bad_map_is_refused(shape, dtype, box, options, error, message):
    with pytest.raises(error, match=f"TensorMap: .*{message}"):
        xr.TensorMap(xr.empty(shape, dtype), box, **options)


def test_a_bad_use_is_refused(module, other_device):
    x, launch = xr.zeros(X.shape), xr.current_stream().launch
    tiles = xr.TensorMap(x, BOX)
    with pytest.raises(TypeError, match=r"argument 1 .* got a TensorMap"):
        launch(module["store"], 1, 1, tiles, tiles)
    with pytest.raises(TypeError, match=r"argument 4 .* got a TensorMap"):
        launch(module["load"], 1, 1, tiles, 0, 0, tiles)
    with other_device:
        elsewhere = xr.TensorMap(xr.empty(X.shape), BOX)
    with pytest.raises(ValueError, match="cpu:1"):
        launch(module["store"], 1, 1, 0.0, elsewhere)
    x.free()
    with pytest.raises(xr.ClosedError, match="argument 2"):
        launch(module["store"], 1, 1, 0.0, tiles)
    with pytest.raises(xr.ClosedError):
        xr.TensorMap(x, BOX)
