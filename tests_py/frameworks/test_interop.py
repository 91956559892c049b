"""Arrays to and from each real library, with the producer held behind a gate."""

import gc
import itertools
import weakref

import numpy as np
import pytest
from libraries import LIBRARIES, NumPy, each, require
from marks import gpu_only
from support import PATIENCE, opening_soon

import xpuruntime as xr

VALUES = np.arange(1, 257, dtype="float32")
ZEROS = np.zeros_like(VALUES)

WRITABLE = [name for name in LIBRARIES if "jax" not in name]
PAIRS = list(itertools.permutations(["torch", "cupy", "numba", "jax"], 2))
WITH_STREAMS = ["cuda-torch", "cuda-cupy", "cuda-numba"]


@each()
def test_an_import_is_the_same_memory(library):
    array = library.array(VALUES.reshape(16, 16))
    buffer = xr.asbuffer(array)
    assert (buffer.shape, buffer.dtype, buffer.kind) == ((16, 16), "float32", "device")
    assert buffer.device == xr.current_device()
    assert buffer.ptr == library.address(array)
    assert np.array_equal(buffer.numpy().ravel(), VALUES)


@each()
def test_the_library_sees_our_pending_write(library, stream, gate):
    source, buffer = xr.to_device(VALUES), xr.zeros(256)
    library.read(library.take(xr.zeros(256)))
    xr.current_device().synchronize()
    closed = gate(stream)
    stream.copy(buffer, source)
    with opening_soon(closed):
        array = library.take(buffer)
        assert np.array_equal(library.read(array), VALUES)
    assert library.address(array) == buffer.ptr


@each(*WITH_STREAMS)
def test_we_see_the_pending_write_of_the_library(library, stream, gate):
    source, array, result = library.array(VALUES), library.array(ZEROS), xr.zeros(256)
    consumer, third = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
    xr.current_device().synchronize()
    closed = gate(stream)
    with library.on(stream):
        library.assign(array, source)
        buffer = xr.asbuffer(array, stream=consumer)
    third.copy(result, buffer)
    assert not consumer.query()
    assert not third.query()
    with pytest.raises(TimeoutError):
        buffer.numpy(timeout=0.02)
    closed.open()
    assert np.array_equal(buffer.numpy(), VALUES)
    assert np.array_equal(result.numpy(), VALUES)


@each(*WITH_STREAMS)
def test_a_launch_follows_the_producer_of_its_argument(library, stream, gate, kernels):
    source, x, y = library.array(VALUES), library.array(ZEROS), xr.zeros(256)
    consumer = xr.Stream(non_blocking=True)
    xr.current_device().synchronize()
    closed = gate(stream)
    with library.on(stream):
        library.assign(x, source)
        consumer.launch(kernels.axpy, 1, 256, 2.0, x, y, 256)
    with opening_soon(closed):
        assert np.array_equal(y.numpy(), 2 * VALUES)


@each("cuda-torch", "cuda-cupy")
def test_exported_memory_waits_for_the_work_of_its_consumer(library, stream, gate):
    source, buffer = library.array(VALUES), xr.zeros(256)
    address = buffer.ptr
    xr.current_device().synchronize()
    closed = gate(stream)
    with library.on(stream):
        array = library.take(buffer)
        library.assign(array, source)
    with pytest.raises(TimeoutError):
        buffer.numpy(timeout=0.02)
    del array
    with pytest.raises(TimeoutError):
        buffer.numpy(timeout=0.02)
    buffer.free()
    others = [xr.zeros(256) for _ in range(32)]
    assert address not in [other.ptr for other in others]
    closed.open()
    stream.synchronize()
    assert not any(other.numpy().any() for other in others)


@each()
def test_an_export_outlives_free(library):
    manager = xr.current_device().memory
    gc.collect()
    before = manager.allocated_size
    buffer = xr.to_device(VALUES)
    array = library.take(buffer)
    buffer.free()
    others = [xr.zeros(256) for _ in range(8)]
    xr.current_device().synchronize()
    assert np.array_equal(library.read(array), VALUES)
    del array, buffer, others
    gc.collect()
    if library.writable:  # JAX lets go in its own time
        assert manager.allocated_size <= before


@each(*WRITABLE)
def test_an_imported_array_outlives_our_work(library, stream, gate):
    array, result = library.array(VALUES), xr.zeros(256)
    [library.array(ZEROS) for _ in range(8)]  # so that its cache need not grow behind the gate
    xr.current_device().synchronize()
    address, closed = library.address(array), gate(stream)
    stream.copy(result, xr.asbuffer(array, stream=stream))
    del array
    gc.collect()
    with opening_soon(closed, 0.3):
        others = [library.array(ZEROS) for _ in range(8)]
        assert closed.is_open or address not in [library.address(other) for other in others]
        assert np.array_equal(result.numpy(), VALUES)


@each(*WRITABLE)
def test_arrays_as_arguments_of_launch_and_copy(library, stream, kernels):
    x, y, z = library.array(VALUES), library.array(VALUES), library.array(ZEROS)
    stream.launch(kernels.axpy, 1, 256, 2.0, x, y, 256, reads=[x], writes=[y])
    middle, host = xr.empty(256, stream=stream), np.empty(256, "float32")
    stream.copy(middle, y)
    stream.copy(z, middle, dst_region=slice(0, 8), src_region=slice(8, 16))
    stream.copy(host, middle)
    stream.synchronize()
    assert np.array_equal(host, 3 * VALUES)
    assert np.array_equal(library.read(z)[:9], [*(3 * VALUES[8:16]), 0])


@each()
def test_foreign_arguments_have_their_dtype_checked(library, stream, kernels):
    whole = library.array(VALUES.astype("int32"))
    with pytest.raises(TypeError, match="int32"):
        stream.launch(kernels.axpy, 1, 256, 2.0, whole, xr.zeros(256), 256)
    with pytest.raises(TypeError, match="int32"):
        stream.copy(xr.zeros(256), whole)


@each("cpu-numpy", "cpu-torch", "cuda-torch", "cuda-cupy", "cuda-numba")
def test_a_strided_array_is_refused_with_the_remedy(library):
    array = library.array(VALUES.reshape(16, 16))
    for strided in (array[::2], array[:, :8], array[:, 3]):
        with pytest.raises(ValueError, match="contiguous copy"):
            xr.asbuffer(strided)
    assert np.array_equal(xr.asbuffer(array[2:4]).numpy().ravel(), VALUES[32:64])
    assert np.array_equal(xr.asbuffer(array[2:3, 4:8]).numpy().ravel(), VALUES[36:40])


@each("cpu-numpy", "cpu-torch", "cuda-torch", "cuda-cupy", "cuda-numba")
def test_two_imports_are_the_same_bytes(library, stream, gate):
    array = library.array(ZEROS)
    low, high, apart = (
        xr.asbuffer(array[:128]),
        xr.asbuffer(array[64:192]),
        xr.asbuffer(array[192:]),
    )
    with pytest.raises(ValueError, match="overlap"):
        stream.copy(low, high)
    closed = gate(stream)
    with xr.unordered():  # or the library's stream, which a read waits for, would follow it
        stream.fill(low, 1)
    del low
    assert not apart.numpy(timeout=PATIENCE).any()
    with pytest.raises(TimeoutError):
        high.numpy(timeout=0.02)
    closed.open()
    assert high.numpy().sum() == 64


@each("cpu-numpy", "cpu-torch", "cuda-torch", "cuda-cupy", "cuda-numba")
def test_memory_that_comes_back_is_the_same_bytes(library, stream, gate):
    buffer = xr.zeros(256)
    back = xr.asbuffer(library.take(buffer)[128:])
    if back.readonly:
        pytest.skip("this NumPy's from_dlpack makes read-only arrays")
    with pytest.raises(ValueError, match="overlap"):
        stream.copy(back, buffer[128:])
    closed = gate(stream)
    stream.fill(back, 1)
    with pytest.raises(TimeoutError):
        buffer.numpy(timeout=0.02)
    closed.open()
    assert buffer.numpy().sum() == 128
    buffer.free()
    assert back.numpy().sum() == 128


@each("cpu-numpy", "cpu-torch", "cuda-torch", "cuda-cupy")
def test_a_graph_orders_and_replaces_by_bytes_and_keeps_the_array(library, stream):
    array, other, out = library.array(ZEROS), library.array(ZEROS), xr.zeros(256)
    first, second = xr.asbuffer(array), xr.asbuffer(array)
    with xr.GraphCapture(stream, parallel=True) as graph:
        stream.fill(first, 3)
        stream.copy(out, second)
    assert graph.edges == [(0, 1)]
    graph.replace({xr.asbuffer(array): xr.asbuffer(other)})
    xr.current_device().synchronize()
    graph.replay()
    assert (xr.asbuffer(other).numpy() == 3).all()
    assert not first.numpy().any()
    del other
    bystanders = [library.array(ZEROS) for _ in range(8)]
    graph.replay()
    stream.synchronize()
    assert not any(library.read(bystander).any() for bystander in bystanders)


DTYPES = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", "float32", "float64", "complex64", "complex128"]


@each("cpu-numpy", "cpu-torch", "cuda-torch", "cuda-cupy")
def test_every_dtype_and_odd_shapes_go_both_ways(library):
    old_numpy = isinstance(library, NumPy) and np.lib.NumpyVersion(np.__version__) < "1.25.0"
    dtypes = [name for name in DTYPES if name != "bool" or not old_numpy]
    for dtype, shape in itertools.product(dtypes, [(), (0,), (3, 0, 2), (1, 5, 1)]):
        values = np.ones(shape, dtype)
        array = library.take(xr.to_device(values))
        for seen in (library.read(array), xr.asbuffer(array).numpy()):
            np.testing.assert_array_equal(seen, values, strict=True)


@each("cpu-torch", "cuda-torch")
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_the_dtypes_that_numpy_lacks(library, name):
    values = np.array([0.5, -2, 3], "float32")
    tensor = library.array(values).to(getattr(library.torch, name))
    try:
        tensor.__dlpack__()
    except (BufferError, RuntimeError):
        pytest.skip(f"this PyTorch does not export {name}")
    buffer = xr.asbuffer(tensor)
    assert buffer.dtype.name == name
    assert np.array_equal(buffer.numpy().astype("float32"), values)
    back = library.take(xr.to_device(values, name))
    assert back.dtype == tensor.dtype
    assert np.array_equal(library.read(back.float()), values)


@each("cpu-torch", "cuda-torch")
def test_what_torch_refuses_is_not_taken_another_way(library):
    with pytest.raises((BufferError, RuntimeError), match="detach"):
        xr.asbuffer(library.array(VALUES).requires_grad_())


@each("cpu-torch", "cuda-torch")
@pytest.mark.parametrize("subclassed", [False, True])
@pytest.mark.parametrize("bit", ["neg", "conj"])
def test_a_tensor_whose_memory_is_not_its_values(library, bit, subclassed, stream, kernels):
    def with_bit(plain):
        if subclassed:
            plain = plain.as_subclass(type("Tagged", (library.torch.Tensor,), {}))
        return plain.conj().imag if bit == "neg" else plain.conj()

    plain = library.array(np.complex64([1 + 2j]))
    tensor, on_host = with_bit(plain), with_bit(plain.cpu())
    x, out = xr.zeros(1), xr.zeros(1, "float32" if bit == "neg" else "complex64")
    for call in (
        xr.asbuffer,
        xr.to_device,
        lambda t: stream.launch(kernels.add, 1, 1, t, x, x, 1),
        lambda t: stream.launch(kernels.nop, 1, 1, reads=[t]),
        lambda t: stream.launch(kernels.nop, 1, 1, writes=[t]),
        lambda t: stream.copy(out, t),
        lambda t: stream.copy(t, out),
        lambda _: list(xr.Pipeline(lambda x: x).map([on_host])),
        lambda t: list(xr.Pipeline(lambda x: t).map([np.ones(1)])),
    ):
        for refused in (tensor, on_host):
            with pytest.raises(ValueError, match=f"resolve_{bit}"):
                call(refused)
    stream.copy(out, getattr(tensor, f"resolve_{bit}")())
    assert out.numpy().tolist() == [-2 if bit == "neg" else 1 - 2j]


@gpu_only
@pytest.mark.parametrize("ends", PAIRS, ids="-".join)
def test_a_buffer_passes_between_two_libraries(device, ends, stream, gate):
    producer, consumer = (LIBRARIES[f"cuda-{name}"](device) for name in ends)
    source = producer.array(VALUES)
    array = producer.array(ZEROS) if producer.on else source
    consumer.read(consumer.take(xr.zeros(256)))
    device.synchronize()
    closed = gate(stream)
    if producer.on:
        with producer.on(stream):
            producer.assign(array, source)
            buffer = xr.asbuffer(array, stream=xr.Stream(non_blocking=True))
    else:
        buffer = xr.asbuffer(array, stream=stream)
    with opening_soon(closed):
        assert np.array_equal(consumer.read(consumer.take(buffer)), VALUES)


@gpu_only
def test_host_tensors_beside_a_gpu(device, stream, kernels):
    torch = require("torch")
    buffer, out = xr.empty(4, "bfloat16"), torch.zeros(4, dtype=torch.bfloat16)
    stream.copy(buffer, torch.ones(4, dtype=torch.bfloat16))
    stream.copy(out, buffer)
    assert out.tolist() == [1] * 4
    assert xr.asbuffer(out).device == xr.Device("cpu")
    for host in (torch.zeros(1, dtype=torch.int32), np.zeros(1, "int32")):
        with pytest.raises(TypeError, match="to_device"):
            stream.launch(kernels.store, 1, 1, host, 7)
    pinned = torch.zeros(1, dtype=torch.int32).pin_memory()
    stream.launch(kernels.store, 1, 1, pinned, 7)
    assert xr.asbuffer(pinned).kind == "pinned"
    assert xr.asbuffer(pinned).item() == 7 == pinned.item()


@gpu_only
@pytest.mark.parametrize("call", ["download", "upload", "launch", "replay"])
def test_a_call_returns_when_it_is_done_with_a_pinned_tensor(device, stream, kernels, call):
    pinned = require("torch").zeros(1, dtype=require("torch").int32).pin_memory()
    buffer, sink = xr.to_device([7], "int32"), xr.zeros(1)
    with xr.GraphCapture(stream) as graph:
        stream.launch(kernels.store, 1, 1, pinned, 7)
    stream.launch(kernels.spin, 1, 1, sink, 20_000_000)
    if call == "upload":
        stream.copy(buffer, pinned)
        pinned[0] = 7
        assert buffer.item() == 0
    elif call == "download":
        stream.copy(pinned, buffer)
    elif call == "launch":
        stream.launch(kernels.store, 1, 1, pinned, 7)
    else:
        graph.replay()
    assert pinned.item() == 7


@gpu_only
def test_an_unordered_copy_of_a_pinned_tensor_is_only_queued(device, stream, kernels):
    pinned, buffer, sink = require("torch").ones(1).pin_memory(), xr.zeros(1), xr.zeros(1)
    stream.copy(buffer, pinned)
    stream.launch(kernels.spin, 1, 1, sink, 200_000_000)
    with xr.unordered():
        stream.copy(buffer, pinned)
    assert not stream.query()


def test_an_array_of_jax_is_never_written(device, kernels):
    if device.kind == "cuda":
        array = require("jax").numpy.ones(4)
    else:  # a stand-in, which DLPack calls writable
        array = np.ones(4, "float32").view(type("Array", (np.ndarray,), {"__module__": "jaxlib"}))
    total = xr.zeros(4)
    xr.current_stream().launch(kernels.axpy, 1, 4, 2.0, array, total, 4)
    with pytest.raises(ValueError, match="read-only"):
        xr.current_stream().launch(kernels.axpy, 1, 4, 2.0, total, array, 4)
    assert (array.tolist(), total.numpy().tolist()) == ([1] * 4, [2] * 4)


@gpu_only
def test_managed_memory_goes_to_cupy_and_back(device):
    cupy = require("cupy")
    buffer = xr.zeros(4, kind="managed")
    back = xr.asbuffer(cupy.from_dlpack(buffer))
    assert (back.kind, back.ptr) == ("managed", buffer.ptr)
    assert not back.host_view().any()


@gpu_only
def test_a_stream_of_cupy_may_be_dropped_before_its_arrays(device):
    cupy = require("cupy")
    for _ in range(200):
        buffer, theirs = xr.to_device(VALUES), cupy.cuda.Stream(non_blocking=True)
        with theirs:
            array = cupy.from_dlpack(buffer)
            array += 1
        alive = weakref.ref(theirs)
        del theirs
        assert alive() is not None
        del array
        assert alive() is None
        assert np.array_equal(buffer.numpy(), VALUES + 1)
