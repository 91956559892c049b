"""Work that reaches a buffer by its address: a library's calls, tables, integers and fields."""

import contextlib
import ctypes
import functools
import pathlib
import sys

import libraries
import numpy as np
import pytest
from marks import gpu_only
from support import HARDWARE_QUEUES, PATIENCE, opening_soon

import xpuruntime as xr

pytestmark = pytest.mark.xpu_allow_races

N = 64
LONG = 5_000_000  # turns of `spin`: far longer than the calls that follow it take

SOURCE = """
struct Reference { int pad; float* to; };
__global__ void by_table(float** table, float value) { *table[0] = value; }
__global__ void by_words(const unsigned long long* table, float v) { *(float*)table[0] = v; }
__global__ void by_integer(unsigned long long address, float value) { *(float*)address = value; }
__global__ void by_field(Reference r, float value) { *r.to = value; }
"""
KERNELS = ("by_table", "by_words", "by_integer", "by_field")


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("then", ["read", "copy", "reuse"])
def test_a_write_through_an_address_is_waited_for(device, gate, name, then):
    kernel = xr.Module(SOURCE, *KERNELS)[name]
    x, y = xr.zeros(4), xr.zeros(4)
    writer, other = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
    address = x[1:].ptr
    fields = np.dtype([("pad", "int32"), ("to", "uint64")], align=True)
    argument = {"by_integer": address, "by_field": np.array((0, address), fields)[()]}.get(name)
    if argument is None:
        argument = xr.to_device(np.array([address], "uint64"))
    device.synchronize()
    with opening_soon(gate(writer)):
        writer.launch(kernel, 1, 1, argument, 7.0)
        if then == "copy":
            other.copy(y, x)
        elif then == "reuse":
            x.free()
            y = xr.zeros(4)
            device.synchronize()
        assert (x if then == "read" else y).numpy()[1] == (0 if then == "reuse" else 7)


def waits(stream):
    with contextlib.suppress(TimeoutError):
        stream.synchronize(0.1)
        return False
    return True


def test_external_orders_just_what_it_declares(run_script):
    """It needs a new process: once the default stream's handle is read, all this waits for that."""
    script = f"""
        nop = xr.Kernel("__global__ void nop() {{}}", "nop")
        a, b, apart = (xr.Stream(non_blocking=True) for _ in range(3))

        def theirs(stream):
            with stream.external(**{{declared: [x[:2]]}}) as handle:
                assert handle

        def ours(stream):
            stream.launch(nop, 1, 1, **{{access: [x[1:3]]}})

        for declared, access in (("reads", "reads"), ("reads", "writes"), ("writes", "reads")):
            for first, second in ((theirs, ours), (ours, theirs)):
                assert (x := xr.zeros(4)).ptr
                x.device.synchronize()
                a.wait_gate(gate := xr.Gate())
                first(a)
                second(b)
                apart.fill(x[3:], 1)
                apart.synchronize({PATIENCE})
                try:
                    b.synchronize({PATIENCE} if declared == access else 0.1)
                    print("free")
                except TimeoutError:
                    print("waits")
                gate.open()
    """
    result = run_script(script, env={HARDWARE_QUEUES: 16})
    assert result.stdout.split() == ["free"] * 2 + ["waits"] * 4


def test_external_ends_with_its_block_and_refuses_bad_operands(device, gate):
    x, a, b = xr.zeros(4), xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
    with pytest.raises(TypeError, match="reads must be a list"):
        a.external(x)
    with pytest.raises(TypeError, match="each of reads and writes"), a.external([1]):
        pass
    freed = xr.empty(1)
    freed.free()
    with pytest.raises(xr.ClosedError), a.external(writes=[freed]):
        pass
    gate(a)
    with pytest.raises(KeyError), a.external(writes=[x]):
        raise KeyError
    with xr.unordered(), b.external(reads=[x]):
        pass
    assert not waits(b)
    b.fill(x, 1)
    assert waits(b)


@functools.cache
def _cublas():
    wheels = [
        p for folder in sys.path for p in pathlib.Path(folder).glob("nvidia/*/lib/libcublas.so.*")
    ]
    for name in (*wheels, "libcublas.so.13", "libcublas.so.12"):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(name))
    return None


@pytest.fixture
def gemm(on_gpu):
    """`gemm(handle, a, b, c)` queues `c = a @ b`, for the addresses of square matrices."""
    if (cublas := _cublas()) is None:
        pytest.skip("cuBLAS is not installed")
    context, pointer = ctypes.c_void_p(), ctypes.c_void_p
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    assert cublas.cublasCreate_v2(ctypes.byref(context)) == 0

    def call(handle, a, b, c):
        assert cublas.cublasSetStream_v2(context, pointer(handle)) == 0
        operands = pointer(b), N, pointer(a), N, zero, pointer(c), N
        assert cublas.cublasSgemm_v2(context, 0, 0, N, N, N, one, *operands) == 0

    warm = xr.zeros((3, N, N))  # loading its kernel would wait for the device
    call(0, *(each.ptr for each in warm))
    xr.current_device().synchronize()
    yield call
    xr.current_device().synchronize()
    cublas.cublasDestroy_v2(context)


def delay(kernels, stream):
    stream.launch(kernels.spin, 1, 1, xr.empty(1, stream=stream), LONG)


@pytest.mark.parametrize("style", ["cached", "fresh", "declared"])
@pytest.mark.parametrize("late", ["producer", "library", "consumer"])
@pytest.mark.parametrize("where", ["own", "default"])
@gpu_only
def test_cublas_between_a_producer_and_a_consumer(gemm, kernels, style, late, where):
    streams = {name: xr.Stream(non_blocking=True) for name in ("producer", "library", "consumer")}
    if where == "default":
        streams["library"] = xr.current_stream()
    producer, stream, consumer = streams.values()
    a, b, c = (xr.zeros((N, N)) for _ in range(3))
    results = [xr.empty((N, N)) for _ in range(3)]
    cached = (stream.handle, a.ptr, b.ptr, c.ptr) if style == "cached" else None
    for value, result in enumerate(results, 1):
        delay(kernels, streams[late])
        producer.fill(a, value)
        producer.fill(b, 2)
        if style == "declared":
            with stream.external([a, b], [c]) as handle:
                gemm(handle, a.ptr, b.ptr, c.ptr)
        else:
            gemm(*cached or (stream.handle, a.ptr, b.ptr, c.ptr))
        consumer.copy(result, c)
    assert (c.numpy() == 6 * N).all()
    assert [set(result.numpy().flat) for result in results] == [{2 * N}, {4 * N}, {6 * N}]


@pytest.mark.parametrize("declared", [False, True])
@gpu_only
def test_memory_is_not_reused_under_cublas(gemm, kernels, declared):
    stream, other = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
    a, c = xr.empty((N, N), stream=other), xr.zeros((N, N))
    other.fill(a, 1)
    delay(kernels, stream)
    with stream.external([a], [c]) if declared else contextlib.nullcontext(stream.handle) as handle:
        gemm(handle, a.ptr, a.ptr, c.ptr)
    del a
    reused = [xr.zeros((N, N), stream=other) for _ in range(4)]
    assert (c.numpy() == N).all()
    assert not any(each.numpy().any() for each in reused)


@pytest.mark.parametrize("style", ["cached", "fresh", "declared"])
@pytest.mark.parametrize("parallel", [False, True])
@gpu_only
def test_cublas_in_a_capture(gemm, kernels, style, parallel):
    stream, other = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
    x, a, b, c, result = (xr.zeros((N, N)) for _ in range(5))
    cached = (stream.handle, a.ptr, b.ptr, c.ptr) if style == "cached" else None
    sink = xr.zeros(1)
    with xr.GraphCapture(stream, parallel=parallel) as graph:
        stream.launch(kernels.spin, 1, 1, sink, LONG, writes=[a])
        stream.copy(a, x)
        if style == "declared":
            with stream.external([a, b], [c]) as handle:
                gemm(handle, a.ptr, b.ptr, c.ptr)
        else:
            gemm(*cached or (stream.handle, a.ptr, b.ptr, c.ptr))
    assert "foreign" in [node.kind for node in graph.nodes]
    for value in (1, 2, 3):
        other.fill(x, value)
        delay(kernels, other)
        other.fill(b, value)
        graph.replay()
        other.copy(result, c)
        assert (result.numpy() == value * value * N).all()


@pytest.mark.parametrize("declared", [False, True])
def test_cublas_in_a_graphed_function(gemm, declared):
    @xr.graphed
    def square(x):
        out, stream = xr.empty_like(x), xr.current_stream()
        block = stream.external([x], [out]) if declared else contextlib.nullcontext(stream.handle)
        with block as handle:
            gemm(handle, x.ptr, x.ptr, out.ptr)
        return out

    with xr.Stream(non_blocking=True):
        results = [square(xr.to_device(np.full((N, N), v, "float32"))) for v in range(6)]
    assert [set(each.numpy().flat) for each in results] == [{v * v * N} for v in range(6)]


@libraries.each("cuda-torch", "cuda-cupy")
def test_external_takes_a_frameworks_arrays(library, gemm, kernels):
    stream = xr.Stream(non_blocking=True)
    a, c = (library.array(np.full((N, N), value, "float32")) for value in (1, 0))
    delay(kernels, stream)
    with stream.external([a], [c]) as handle:
        gemm(handle, *map(library.address, (a, a, c)))
    assert (library.read(c) == N).all()
