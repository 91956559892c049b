"""What the Python layer adds: lazy loading, panics, subclasses, scopes and conversions."""

import contextvars
import inspect
import pickle
import random
import weakref

import numpy as np
import pytest
import support

import xpuruntime as xr
from xpuruntime import _go


def test_import_loads_no_go_cuda_or_numpy_and_starts_no_thread():
    support.run_python(
        "-c",
        "import os, sys, xpuruntime\n"
        "assert not {'numpy', 'xpuruntime._bind'} & set(sys.modules)\n"
        "mapped = open('/proc/self/maps').read()\n"
        "assert not [name for name in ('/_bind.', '/libcuda', '/libnv') if name in mapped]\n"
        "assert len(os.listdir('/proc/self/task')) == 1",
    )


def test_a_go_panic_is_an_exception(stream):
    with pytest.raises(xr.XpuRuntimeError, match="Go panic"):
        _go.add_search_paths("not JSON")
    assert stream.query()


def test_daemon_threads_in_cold_calls_do_not_disturb_exit(run_script):
    result = run_script(
        """
        import sys, threading
        stream, started = xr.Stream(), threading.Barrier(5)
        def work():
            started.wait()
            while True:
                stream.priority, stream.device.memory.stats()
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        started.wait()
        sys.exit(7)
        """,
        returncode=7,
    )
    assert result.stderr == ""


def test_a_subclass_gets_its_own_initializer(device):
    class Urgent(xr.Stream):
        def __init__(self, label):
            super().__init__(-1, name=label, non_blocking=True)

    with Urgent("first") as stream:
        assert xr.current_stream() is stream
        assert (stream.priority, stream.name, stream.non_blocking) == (-1, "first", True)
        assert xr.zeros(1).item() == 0
    with pytest.raises(TypeError, match="already"):
        stream.__init__("second")


@pytest.mark.parametrize("kind", [xr.Stream, xr.Event, xr.Buffer, xr.Gate, xr.Kernel, xr.Param])
def test_an_uninitialized_object_is_refused_as_an_argument(kernels, stream, kind):
    hollow = kind.__new__(kind)
    assert kind.__name__ in repr(hollow)
    for call in (
        lambda: stream.wait_stream(hollow),
        lambda: stream.record_event(hollow),
        lambda: stream.wait_gate(hollow),
        lambda: stream.fill(hollow, 1),
        lambda: stream.copy(hollow, hollow),
        lambda: stream.launch(hollow, 1, 1),
        lambda: stream.launch(kernels.store, 1, 1, hollow, hollow),
        lambda: xr.empty(1, stream=hollow),
    ):
        with pytest.raises((xr.ClosedError, TypeError)):
            call()


@pytest.mark.parametrize(
    "make", [xr.Stream, xr.Event, xr.Gate, xr.GraphCapture, xr.GraphPool, lambda: xr.Param(1)]
)
def test_an_object_goes_with_its_last_reference(device, make):
    made = make()
    watched = weakref.ref(made)
    assert watched() is made
    del made
    assert watched() is None


def test_a_device_is_pickled_by_name(device):
    assert pickle.loads(pickle.dumps(device)) is device


def test_methods_in_c_have_signatures():
    assert list(inspect.signature(xr.Stream).parameters)[:2] == ["priority", "non_blocking"]
    assert inspect.signature(xr.empty).parameters["dtype"].default == "float32"
    assert "shared_mem" in inspect.signature(xr.Stream.launch).parameters


def test_a_generator_may_leave_its_block_out_of_order(device):
    first, second = xr.Stream(), xr.Stream()

    def suspended():
        with first:
            yield

    generator = suspended()
    next(generator)
    with second:
        generator.close()
        assert xr.current_stream() is second
    assert xr.current_stream() is device.default_stream


@pytest.mark.parametrize("other_variables", [0, 1, 100])
def test_a_copied_context_never_sees_later_blocks(device, other_variables):
    rng = random.Random(other_variables)
    variables = [contextvars.ContextVar(str(number)) for number in range(other_variables)]
    streams = [xr.Stream() for _ in range(4)]
    contexts = [(contextvars.copy_context(), [device.default_stream])]
    for _ in range(2000):
        context, entered = rng.choice(contexts)
        action = rng.choice(["enter", "exit", "copy", "set"])
        if action == "enter":
            entered.append(context.run(rng.choice(streams).__enter__))
        elif action == "exit" and len(entered) > 1:
            context.run(entered.pop().__exit__, None, None, None)
        elif action == "copy":
            contexts = [*contexts[-3:], (context.copy(), list(entered))]
        elif variables:
            context.run(rng.choice(variables).set, object())
        for context, entered in contexts:
            assert context.run(xr.current_stream) is entered[-1]


def test_blocks_that_are_never_left_are_freed_without_recursion(stream):
    def enter_often():
        for _ in range(200_000):
            stream.__enter__()

    contextvars.copy_context().run(enter_often)
    assert xr.current_stream() is not stream


def test_dropping_a_graph_ends_its_capture(device, stream):
    graph = xr.GraphCapture(stream)
    graph.begin_capture()
    del graph
    assert not stream.is_capturing
    assert xr.current_stream() is device.default_stream


def test_fill_tells_equal_values_apart(stream):
    buffer = xr.empty(1, stream=stream)
    for value in (0.0, -0.0, 0.0, 0, False):
        stream.fill(buffer, value)
        assert buffer.numpy().tobytes() == np.float32(value).tobytes()


@pytest.mark.parametrize(
    ("dtype", "value", "error"),
    [
        ("int32", 1.5, TypeError),
        ("int32", float("nan"), TypeError),
        ("int64", 2**63, OverflowError),
        ("uint64", -1, OverflowError),
        ("uint64", 2**64, OverflowError),
        ("bool", 2, OverflowError),
        ("float16", 1e6, OverflowError),
        ("float64", 10**400, OverflowError),
        ("float32", 1j, TypeError),
        ("S2", b"abc", OverflowError),
    ],
    ids=lambda value: str(value)[:20],
)
def test_fill_refuses_a_value_that_would_change(stream, dtype, value, error):
    with pytest.raises(error, match="fill"):
        stream.fill(xr.empty(1, dtype), value)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int32", 2.0),
        ("float32", float("-inf")),
        ("float32", np.int8(3)),
        ("bfloat16", 1.5),
        ("i2,f4", (1, 2.5)),
        ("M8[s]", "2020-01-01"),
    ],
)
def test_fill_converts(stream, dtype, value):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    buffer = xr.empty(3, dtype, stream=stream)
    stream.fill(buffer, value)
    assert buffer.numpy().tobytes() == np.array([value] * 3, dtype).tobytes()
