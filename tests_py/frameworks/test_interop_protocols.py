"""DLPack, the CUDA array interface and the buffer protocol, to the letter."""

import gc
import threading
import types
import weakref

import dlpack_model as dl
import numpy as np
import pytest
from marks import cpu_only, gpu_only
from support import PATIENCE, in_thread, opening_soon

import xpuruntime as xr
from xpuruntime import _core, _exchange

VALUES = np.arange(8, dtype="float32")
both_structs = pytest.mark.parametrize("struct", [dl.Legacy, dl.Versioned])


def export(buffer, struct, **options):
    version = (1, 0) if struct is dl.Versioned else None
    return dl.consume(buffer.__dlpack__(max_version=version, **options), struct)


def allocated():
    gc.collect()
    return xr.MemoryManager().allocated_size


@both_structs
def test_a_capsule_describes_the_view(device, struct):
    view = xr.zeros((4, 3, 2), "int16")[1:]
    managed = export(view, struct)
    tensor = managed.tensor
    assert tensor.data + tensor.byte_offset == view.ptr
    assert (
        tuple(tensor.device) == view.__dlpack_device__() == (2 if device.kind == "cuda" else 1, 0)
    )
    assert (tensor.code, tensor.bits, tensor.lanes) == (0, 16, 1)
    assert (tensor.shape[: tensor.ndim], tensor.strides[:3]) == ([3, 3, 2], [6, 2, 1])
    assert struct is dl.Legacy or (managed.version[0], managed.flags) == (1, 0)
    dl.delete(managed)


@both_structs
@pytest.mark.parametrize("delete", [dl.delete, dl.delete_on_a_foreign_thread])
def test_memory_is_held_until_the_deleter_runs(device, struct, delete):
    before, buffer = allocated(), xr.zeros(1024)
    buffer.__dlpack__()  # an unused capsule lets go by itself
    managed = export(buffer, struct)
    buffer.free()
    assert allocated() > before
    delete(managed)
    assert allocated() == before
    with pytest.raises(xr.ClosedError):
        buffer.__dlpack__()


@pytest.mark.parametrize("value", [None, 0, 1, 2, "handle", -1])
def test_each_stream_value_orders_what_the_standard_says(device, stream, gate, value):
    buffer, consumer = xr.zeros(8), device.default_stream
    if value == "handle":
        consumer = xr.Stream(non_blocking=True)
        value = consumer.handle
    device.synchronize()
    closed = gate(stream)
    stream.fill(buffer, 1)
    if value is None and device.kind == "cpu":
        with opening_soon(closed):
            buffer.__dlpack__()
            assert stream.query() or closed.is_open
        return
    capsule = buffer.__dlpack__(stream=value)
    if value == -1:
        consumer.synchronize(PATIENCE)
    else:
        assert not consumer.query()
    del capsule


@pytest.mark.unsanitized("its download waits for the other stream's gate")
def test_the_work_of_a_consumer_is_waited_for_and_keeps_the_memory(device, stream, gate):
    buffer = xr.zeros(1024)
    managed = export(buffer[512:], dl.Versioned, stream=stream.handle)
    address = managed.tensor.data - 2048  # `ptr` would let the consumer reach all of it
    device.synchronize()
    closed = gate(stream)  # stands for the consumer's kernels
    for after in (lambda: dl.delete(managed), buffer.free):
        buffer[:512].numpy(timeout=PATIENCE)
        with pytest.raises(TimeoutError):
            buffer.numpy(timeout=0.02)
        after()
    assert address not in [each.ptr for each in [xr.empty(1024) for _ in range(16)]]
    closed.open()


def test_thousands_of_exchanges_behind_a_gate_do_not_block(device, stream, gate):
    buffer = xr.zeros(8, stream=stream)
    closed = gate(stream)
    for _ in range(5000):
        xr.asbuffer(buffer.__dlpack__(stream=stream.handle), stream=stream)
    stream.fill(buffer, 1)
    closed.open()
    assert buffer.numpy().all()


def test_copies_on_request(device):
    buffer = xr.to_device(VALUES)
    managed = export(buffer, dl.Versioned, copy=True)
    assert managed.flags == 2
    assert managed.tensor.data != buffer.ptr
    dl.delete(managed)
    assert np.array_equal(xr.asbuffer(buffer.__dlpack__(copy=True)).numpy(), VALUES)
    assert np.array_equal(xr.asbuffer(buffer.__dlpack__(dl_device=(1, 0))).numpy(), VALUES)
    assert xr.asbuffer(buffer.__dlpack__(copy=False)).ptr == buffer.ptr
    if device.kind == "cuda":
        with pytest.raises(BufferError):
            buffer.__dlpack__(dl_device=(1, 0), copy=False)


def test_impossible_exports_are_refused(device, stream):
    before, buffer = allocated(), xr.zeros(8)
    with pytest.raises(BufferError, match="uint8"):
        xr.zeros(2, "int32,float32").__dlpack__()
    with pytest.raises(BufferError):
        buffer.__dlpack__(dl_device=(10, 0))
    for bad in (-2, 12345):
        with pytest.raises(ValueError, match="stream"):
            buffer.__dlpack__(stream=bad)
    for options in ({"stream": stream}, {"max_version": 1}, {"dl_device": "cpu"}, {"other": 1}):
        with pytest.raises(TypeError):
            buffer.__dlpack__(**options)
    buffer.free()
    assert allocated() == before


def test_a_buffer_whose_captured_work_has_not_run_is_not_handed_over(stream):
    buffer = xr.zeros(8)
    with xr.GraphCapture(stream):
        stream.fill(buffer, 1)
        with pytest.raises(xr.CaptureError):
            buffer.__dlpack__()


@cpu_only
@both_structs
@pytest.mark.parametrize("drop", [lambda held: held.clear(), lambda held: in_thread(held.clear)])
def test_the_deleter_of_an_import_runs_once_with_its_last_view(device, struct, drop):
    producer = dl.Producer(struct, byte_offset=8, shape=(2, 3), ndim=2)
    held = [xr.asbuffer(producer)[1]]
    assert held[0].numpy().tolist() == [5, 6, 7]
    assert producer.deleted == 0
    drop(held)
    assert producer.deleted == 1


@cpu_only
@both_structs
def test_a_capsule_is_consumed_only_once(device, struct):
    producer = dl.Producer(struct)
    capsule = producer.__dlpack__()
    buffer = xr.asbuffer(capsule)
    with pytest.raises(ValueError, match="already consumed"):
        xr.asbuffer(capsule)
    del capsule
    assert producer.deleted == 0
    buffer.free()
    assert producer.deleted == 1
    del buffer
    assert producer.deleted == 1


@cpu_only
@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"strides": (2,), "shape": (4,)}, ValueError),
        ({"strides": (0,)}, ValueError),
        ({"strides": ((1 << 62) + 1,)}, ValueError),
        ({"shape": (-1,)}, ValueError),
        ({"shape": None}, ValueError),
        ({"ndim": 65}, ValueError),
        ({"data": None}, ValueError),
        ({"lanes": 4}, TypeError),
        ({"code": 17, "bits": 4}, TypeError),
        ({"version": (2, 0)}, BufferError),
    ],
    ids=str,
)
def test_a_capsule_that_is_rejected_is_deleted_once(device, changes, error):
    producer = dl.Producer(**changes)
    with pytest.raises(error):
        xr.asbuffer(producer)
    assert producer.deleted == 1


def test_what_is_no_array_is_refused(device):
    for bad in ([1.0], 3, None, np.ndarray):
        with pytest.raises(TypeError, match="to_device"):
            xr.asbuffer(bad)
    with pytest.raises(BufferError, match="device type 10"):
        xr.asbuffer(dl.Producer(device=(10, 0)))
    with pytest.raises(TypeError, match="stream"):
        xr.asbuffer(xr.zeros(1), stream=1)


@cpu_only
def test_an_owner_goes_when_our_work_is_done_and_not_before(stream, gate):
    producer, closed = dl.Producer(), gate(stream)
    stream.fill(xr.asbuffer(producer), 1)
    gc.collect()
    assert producer.deleted == 0
    closed.open()
    stream.synchronize()
    assert producer.deleted == 1
    assert producer.values.all()


@cpu_only
def test_an_owner_goes_without_a_further_call(stream, gate):
    array, gone, closed = np.zeros(8), threading.Event(), gate(stream)
    weakref.finalize(array, gone.set)
    stream.fill(xr.asbuffer(array), 1)
    del array
    closed.open()
    assert gone.wait(PATIENCE)


@cpu_only
def test_a_read_only_import_is_never_written(stream, kernels):
    array, out = VALUES.copy(), xr.zeros(8, stream=stream)
    array.flags.writeable = False
    buffer = xr.asbuffer(array)
    assert buffer[1:].readonly
    assert xr.asbuffer(dl.Producer(flags=1)).readonly
    with xr.GraphCapture(stream) as graph:
        stream.fill(out, 1)
    for write in (
        lambda: stream.fill(buffer[1:], 0),
        lambda: stream.copy(buffer, out),
        lambda: stream.copy(buffer, np.zeros(8, "float32")),
        lambda: stream.launch(kernels.axpy, 1, 8, 1.0, out, array, 8),
        lambda: stream.launch(kernels.nop, 1, 1, writes=[buffer]),
        lambda: graph.replace({out: buffer}),
    ):
        with pytest.raises(ValueError, match="read-only"):
            write()
    stream.launch(kernels.axpy, 1, 8, 1.0, array, out, 8)
    assert np.array_equal(out.numpy(), VALUES)
    with pytest.raises(BufferError, match="read-only"):
        buffer.__dlpack__()
    managed = export(buffer, dl.Versioned)
    assert managed.flags == 1
    dl.delete(managed)


@cpu_only
def test_arrays_that_numpy_will_not_export(device):
    for dtype in ("int32,float64", xr.empty(1, "bfloat16").dtype, "datetime64[s]"):
        array = np.ones(3, dtype)
        buffer = xr.asbuffer(array)
        assert (buffer.ptr, buffer.dtype) == (array.ctypes.data, array.dtype)
    with pytest.raises(ValueError, match="other order"):
        xr.asbuffer(VALUES.astype(">f4"))


@pytest.mark.parametrize("kind", ["pinned", "managed"])
@pytest.mark.parametrize("view", [memoryview, np.asarray, np.from_dlpack])
def test_the_host_sees_finished_memory_in_place(stream, gate, kind, view):
    buffer = xr.zeros((2, 4), kind=kind, stream=stream)
    address, closed = buffer.ptr, gate(stream)
    stream.fill(buffer, 3)
    with opening_soon(closed):
        seen = np.asarray(view(buffer))
        assert (seen == 3).all()
    buffer.free()
    assert (seen.shape, seen.dtype, seen.ctypes.data) == ((2, 4), "float32", address)
    assert xr.empty((2, 4), kind=kind).ptr != address


def test_array_copies_and_converts_only_when_allowed(device):
    buffer = xr.zeros(4, "bfloat16", kind="pinned")
    assert np.asarray(buffer).ctypes.data == buffer.ptr != np.array(buffer).ctypes.data
    assert np.asarray(buffer, "float64").dtype == "float64"
    with pytest.raises(ValueError, match="copy"):
        buffer.__array__("float64", copy=False)
    with pytest.raises(BufferError, match="numpy"):
        memoryview(xr.zeros(4))
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(xr.zeros(4))


@gpu_only
def test_the_array_interface_names_a_stream_that_covers_the_work(device, stream, gate):
    before, buffer = allocated(), xr.zeros((2, 3), "int32")
    device.synchronize()
    idle = {"version": 3, "shape": (2, 3), "typestr": "<i4", "strides": None, "stream": None}
    assert buffer.__cuda_array_interface__ == idle | {"data": (buffer.ptr, False)}
    assert xr.empty(0).__cuda_array_interface__["data"] == (0, False)
    assert not hasattr(xr.empty(1, stream=xr.Stream(device="cpu")), "__cuda_array_interface__")
    gate(stream)
    stream.fill(buffer, 1)
    assert not xr.Stream.from_external(buffer.__cuda_array_interface__["stream"]).query()
    buffer.free()
    assert allocated() > before
    del buffer
    assert allocated() == before


@pytest.fixture
def described(device, monkeypatch):
    """Offers a Buffer by the CUDA array interface alone. The CPU device stands in for a GPU."""
    if device.kind == "cpu":
        monkeypatch.setattr(_exchange, "_locate", lambda address, stream: (_core.DL_CPU, 0))

    def describe(buffer, **changes):
        fields = {"version": 3, "shape": buffer.shape, "typestr": buffer.dtype.str}
        interface = fields | {"data": (buffer.ptr, False)} | changes
        return types.SimpleNamespace(__cuda_array_interface__=interface, buffer=buffer)

    return describe


def test_the_stream_of_an_interface_does_not_run_ahead_of_our_work(described, stream, gate):
    producer, source, out = xr.Stream(non_blocking=True), xr.to_device(VALUES), xr.empty(8)
    stream.device.synchronize()
    closed = gate(stream)
    stream.copy(out, described(source, stream=producer.handle))
    producer.fill(source, 0)
    assert not producer.query()
    closed.open()
    assert np.array_equal(out.numpy(), VALUES)


def test_interfaces_that_are_odd_or_malformed(described):
    buffer = xr.to_device(VALUES.reshape(2, 4))
    assert xr.asbuffer(described(buffer, strides=(16, 4), version=2)).numpy()[1, 3] == 7
    assert xr.asbuffer(described(buffer, data=(buffer.ptr, True))).readonly
    assert xr.asbuffer(described(buffer, shape=(0, 3), data=(0, False))).size == 0
    pair = np.dtype([("a", "i2"), ("b", "f4")], align=True)
    assert xr.asbuffer(described(buffer, shape=(4,), typestr="|V8", descr=pair.descr)).dtype == pair
    for changes in (
        {"strides": (4, 8)},
        {"strides": (4,)},
        {"stream": 0},
        {"mask": buffer},
        {"version": 4},
        {"typestr": ">f4"},
        {"data": (0, False)},
    ):
        with pytest.raises(ValueError):
            xr.asbuffer(described(buffer, **changes))
    for changes in ({"data": None}, {"typestr": "nonsense"}, {"typestr": "|O"}, {"shape": "x"}):
        with pytest.raises(TypeError):
            xr.asbuffer(described(buffer, **changes))


def test_exchanges_alive_at_exit_and_in_a_forked_child(run_script):
    result = run_script(
        """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        stream, gate, buffer = xr.Stream(device="cpu"), xr.Gate(), xr.zeros(8)
        held = [buffer.__dlpack__(), np.from_dlpack(xr.zeros(8, kind="pinned"))]
        held += [xr.asbuffer(np.ones(8)), xr.asbuffer(buffer.__dlpack__())]
        stream.wait_gate(gate)
        stream.fill(xr.asbuffer(np.ones(8)), 1)
        if (child := os.fork()) == 0:
            held.clear()
            try:
                xr.asbuffer(np.ones(8))
            except xr.ForkError:
                os._exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        raise SystemExit(3)
    """,
        returncode=3,
    )
    assert result.stderr == ""


def test_graphed_functions_take_and_return_imports(device, kernels):
    weights, memory = xr.to_device(VALUES), xr.to_device(np.ones(16, "float32"))

    def imported(buffer):
        if device.kind == "cpu":  # as memory that is not ours
            return xr.asbuffer(arrays.setdefault(id(buffer), buffer.numpy()))
        return xr.asbuffer(buffer.__dlpack__())

    @xr.graphed(static_args=[0])
    def step(w, y):
        xr.current_stream().launch(kernels.axpy, 1, 8, 1.0, w, y, 8)
        return w[2:], y[4:]

    arrays = {}
    for turn in range(1, 4):
        w, y = step(imported(weights), imported(memory)[8:])
        assert np.array_equal(w.numpy(), VALUES[2:])
        assert np.array_equal(y.numpy(), 1 + turn * VALUES[4:])
    assert (step.capture_count, step.replay_count) == (1, 2)
    assert np.array_equal(imported(memory).numpy()[8:], 1 + 3 * VALUES)
