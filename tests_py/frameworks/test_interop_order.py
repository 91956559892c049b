"""Our work and a framework's on the same memory give the results of the program's order."""

import contextlib
import gc
import signal
import threading
import types

import libraries
import numpy as np
import pytest
from marks import cpu_only
from support import PATIENCE, opening_soon

import xpuruntime as xr

pytestmark = pytest.mark.xpu_allow_races

FRAMEWORKS = ("cuda-torch", "cuda-torch_interface", "cuda-cupy", "cuda-cupy_interface")
LONG = 20_000_000  # turns of `spin`: far longer than the calls that follow it take


def floats(value):
    return np.full(1, value, "float32")


def current_handle(library):
    if hasattr(library, "torch"):
        return library.torch.cuda.current_stream().cuda_stream
    return library.cupy.cuda.get_current_stream().ptr


@contextlib.contextmanager
def their_stream(library, kind):
    """Makes a stream of the library's own current there, and gives a Stream over it."""
    if kind == "default":
        yield xr.current_device().default_stream
    elif hasattr(library, "torch"):
        with library.torch.cuda.stream(library.torch.cuda.Stream()):
            yield xr.Stream.from_external(current_handle(library))
    else:
        with library.cupy.cuda.Stream(non_blocking=True) as own:
            yield xr.Stream.from_external(own)


def shared(library, how, value):
    """Returns one of the library's arrays, and what our calls are given for the same bytes."""
    if how == "view":
        buffer = xr.to_device(floats(value))
        return library.take(buffer), buffer
    array = library.array(floats(value))
    return array, array if how == "array" else xr.asbuffer(array)


def adder(kernels, stream, call, source, target):
    """Returns a function that queues `target = source`, where target is 0 so far."""
    if call == "copy":
        return lambda: stream.copy(target, source)
    if call == "launch":
        return lambda: stream.launch(kernels.axpy, 1, 1, 1.0, source, target, 1)
    if call == "replay":
        with xr.GraphCapture(stream) as graph:
            stream.launch(kernels.axpy, 1, 1, 1.0, source, target, 1)
        return graph.replay

    @xr.graphed
    def add(x, y):
        xr.current_stream().launch(kernels.axpy, 1, 1, 1.0, x, y, 1)

    return lambda: stream.enqueue(add, source, target)


@libraries.each(*FRAMEWORKS)
@pytest.mark.parametrize("theirs", ["default", "side"])
@pytest.mark.parametrize("how", ["array", "import", "view"])
@pytest.mark.parametrize("call", ["launch", "copy", "replay"])
def test_our_work_follows_theirs_and_theirs_then_ours(library, kernels, gate, theirs, how, call):
    (source, given), (target, taken) = shared(library, how, 1), shared(library, how, 0)
    seven, nine = library.array(floats(7)), library.array(floats(9))
    ours = xr.Stream(non_blocking=True)
    queue = adder(kernels, ours, call, given, taken)
    ours.device.synchronize()
    with their_stream(library, theirs) as own:
        first, second = gate(own), gate(ours)
        library.assign(source, seven)
        queue()
        library.assign(source, nine)
        with opening_soon(second, 0.01), opening_soon(first, 0.03):
            assert library.read(target) == 7


@libraries.each(*FRAMEWORKS)
@pytest.mark.parametrize("how", ["array", "import", "view"])
def test_their_stream_follows_a_fill(library, gate, how):
    (array, given), ours = shared(library, how, 0), xr.Stream(non_blocking=True)
    with their_stream(library, "side"), opening_soon(gate(ours)):
        ours.fill(given, 7)
        assert library.read(array) == 7


@libraries.each(*FRAMEWORKS)
@pytest.mark.parametrize("how", ["import", "view"])
def test_a_read_follows_their_current_stream(library, gate, how):
    (array, buffer), seven = shared(library, how, 0), library.array(floats(7))
    with their_stream(library, "side") as own, opening_soon(gate(own)):
        library.assign(array, seven)
        assert buffer.item() == 7


@libraries.each("cuda-cupy", "cuda-cupy_interface", "cuda-numba", "cuda-jax")
def test_a_second_consumer_follows_the_first(library, device, gate):
    first = libraries.Torch(device)
    (view, buffer), seven = shared(first, "view", 0), first.array(floats(7))
    library.read(library.array(floats(0)))
    with their_stream(first, "side") as own, opening_soon(gate(own)):
        first.assign(view, seven)
        assert library.read(library.take(buffer)) == 7


@libraries.each("cuda-torch", "cuda-cupy")
def test_a_buffer_whose_view_is_gone_waits_for_no_library(library, gate):
    buffer, ours = xr.zeros(1), xr.Stream(non_blocking=True)
    library.take(buffer)
    ours.device.synchronize()
    with their_stream(library, "side") as own:
        gate(own)
        ours.fill(buffer, 1)
        ours.synchronize(PATIENCE)
        assert not own.query()


@libraries.each("cuda-torch", "cuda-cupy")
def test_unordered_work_on_a_view_follows_no_library(library, gate):
    (_, buffer), ours = shared(library, "view", 0), xr.Stream(non_blocking=True)
    ours.device.synchronize()
    with their_stream(library, "side") as own, xr.unordered():
        gate(own)
        ours.fill(buffer, 1)
        ours.synchronize(PATIENCE)
        assert not own.query()


@libraries.each("cuda-torch", "cuda-cupy", "cuda-numba")
@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_an_array_in_a_wrapper_is_ordered_too(library, gate, protocol):
    array, ours = library.array(floats(0)), xr.Stream(non_blocking=True)
    if protocol == "interface" or not hasattr(array, "__dlpack__"):
        wrapper = types.SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
    else:
        wrapper = types.SimpleNamespace(
            __dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__
        )
    with opening_soon(gate(ours)):
        ours.fill(wrapper, 7)
        assert library.read(array) == 7


@libraries.each("cuda-torch", "cuda-cupy")
@pytest.mark.parametrize("theirs", ["default", "side"])
def test_a_replay_of_their_work_is_ordered_with_their_stream(library, kernels, theirs):
    x, y, sink = library.array(floats(0)), library.array(floats(0)), xr.zeros(1)
    values = [library.array(floats(value)) for value in (1, 2, 3)]
    library.assign(y, x + 1)
    with xr.GraphCapture(xr.Stream(non_blocking=True)) as graph:
        graph.stream.launch(kernels.spin, 1, 1, sink, LONG // 4)
        y[...] = x + 1
    graph.device.synchronize()
    seen = []
    with their_stream(library, theirs):
        for value in values:
            library.assign(x, value)
            graph.replay()
            seen.append(library.read(y).item())
    assert seen == [2, 3, 4]


def run_in_pool(task, array):
    with xr.StreamPool() as pool:
        return pool.submit(task, array).result(PATIENCE)


def run_in_task_graph(task, array):
    graph = xr.TaskGraph()
    graph.add(lambda: None)
    beside = graph.add(task, array)
    graph.run()
    return beside.result


def run_in_pipeline(task, array):
    (result,) = xr.Pipeline(lambda batch: batch, lambda batch: task(array)).map([floats(0)])
    return result


@libraries.each("cpu-torch", "cuda-torch", "cuda-cupy")
@pytest.mark.parametrize("theirs", ["default", "side"])
@pytest.mark.parametrize("run", [run_in_pool, run_in_task_graph, run_in_pipeline])
def test_a_task_mixes_our_work_and_theirs_after_its_callers(library, device, kernels, theirs, run):
    on_gpu = device.kind == "cuda"
    array, three, one = library.array(floats(0)), library.array(floats(3)), xr.to_device(floats(1))
    sink = xr.zeros(1)
    library.read(array * 2)

    def task(value):
        if on_gpu:
            assert current_handle(library) == xr.current_stream().handle
        doubled = value * 2
        xr.current_stream().launch(kernels.spin, 1, 1, sink, LONG // 4)
        xr.current_stream().launch(kernels.axpy, 1, 1, 1.0, one, doubled, 1)
        return doubled * 2

    with their_stream(library, theirs if on_gpu else "default") as own:
        before = on_gpu and current_handle(library)
        own.launch(kernels.spin, 1, 1, xr.zeros(1), LONG)
        library.assign(array, three)
        result = run(task, array)
        assert (result if isinstance(result, np.ndarray) else library.read(result)) == 14
        assert before == (on_gpu and current_handle(library))


@libraries.each("cuda-torch", "cuda-cupy")
@pytest.mark.parametrize("by", ["argument", "closure"])
def test_a_pool_keeps_the_arrays_that_a_task_uses(library, kernels, by):
    array, sink = library.array(floats(3)), xr.zeros(1)
    library.read(array * 2)

    def task(given=None):
        xr.current_stream().launch(kernels.spin, 1, 1, sink, LONG)
        return (array if given is None else given["x"]) * 2

    with xr.StreamPool() as pool:
        future = pool.submit(task, *([{"x": array}] if by == "argument" else []))
        array = None
        gc.collect(0)
        others = [library.array(floats(0)) for _ in range(4)]
        assert library.read(future.result(PATIENCE)) == 6
    assert len(others) == 4


@libraries.each("cpu-numpy", "cpu-torch")
@pytest.mark.parametrize("how", ["array", "import", "view"])
@pytest.mark.parametrize("call", ["launch", "copy", "replay", "graphed"])
def test_a_call_returns_when_it_is_done_with_a_host_array(library, kernels, how, call):
    (source, given), (target, taken) = shared(library, how, 7), shared(library, how, 0)
    if isinstance(source, np.ndarray) and not source.flags.writeable:
        pytest.skip("this NumPy imports every array as read-only")
    if isinstance(given, np.ndarray) and call in ("copy", "graphed"):
        taken, given = xr.asbuffer(taken), xr.asbuffer(given)
    stream, sink = xr.Stream(non_blocking=True), xr.zeros(1)
    queue = adder(kernels, stream, call, given, taken)
    for value in (7, 8, 9, 10):
        source[0], target[0] = value, 0
        stream.launch(kernels.spin, 1, 1, sink, LONG // 20)
        queue()
        source[0] = 0
        assert target[0] == value


@libraries.each("cpu-numpy")
def test_a_launch_returns_when_it_is_done_with_a_read_only_view(library, kernels):
    source, target, stream = floats(7), xr.zeros(1), xr.Stream()
    view = source.view()
    view.flags.writeable = False
    stream.launch(kernels.spin, 1, 1, xr.zeros(1), LONG // 10)
    stream.launch(kernels.axpy, 1, 1, 1.0, view, target, 1)
    source[0] = 0
    assert target.item() == 7


@libraries.each("cpu-numpy", "cpu-torch")
def test_a_fill_returns_when_it_is_done_with_a_host_array(library, kernels):
    array, stream = library.array(floats(0)), xr.Stream()
    stream.launch(kernels.spin, 1, 1, xr.zeros(1), LONG // 10)
    stream.fill(array, 7)
    assert array[0] == 7


@libraries.each("cpu-torch")
def test_a_stage_may_refill_the_host_array_that_it_returned(library, kernels):
    result, sink = library.array(floats(0)), xr.zeros(1)

    def stage(batch):
        result.add_(1)
        xr.current_stream().launch(kernels.spin, 1, 1, sink, 2 * LONG)  # delays the download
        return result

    assert [each[0] for each in xr.Pipeline(stage).map([floats(0)] * 4)] == [1, 2, 3, 4]


POLL = "__global__ void poll(volatile int* flag, float* x) { while (!*flag) {} *x = 1; }"


@libraries.each("cpu-numpy", "cpu-torch")
@pytest.mark.parametrize("non_blocking", [False, True])
def test_the_wait_for_a_host_array_is_left_out_only_behind_a_polling_kernel(
    library, kernels, non_blocking
):
    poll, array = xr.Kernel(POLL, "poll"), library.array(floats(0))
    flag, polled, sink = xr.zeros(1, "int32", kind="pinned"), xr.zeros(1), xr.zeros(1)
    view, (poller, stream) = flag.host_view(), (xr.Stream(0, non_blocking) for _ in range(2))
    stream.device.synchronize(PATIENCE)
    poller.launch(poll, 1, 1, flag, polled)
    try:
        stream.launch(kernels.spin, 1, 1, sink, 4 * LONG)  # outlasts the first check for Ctrl-C
        stream.fill(array, 7)
        assert array[0] == 7
        stream.launch(kernels.axpy, 1, 1, 1.0, polled, array, 1, timeout=PATIENCE)
        assert not stream.query()
    finally:
        view[0] = 1
    stream.synchronize(PATIENCE)
    assert array[0] == 8


@libraries.each("cpu-numpy", "cpu-torch")
@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("through", ["the stream", "wait_stream", "an event", "a buffer"])
def test_the_wait_for_a_host_array_is_left_out_only_behind_a_closed_gate(
    library, kernels, non_blocking, through
):
    array, ones, sink = library.array(floats(0)), xr.to_device(floats(1)), xr.zeros(1)
    gate, (gated, stream) = xr.Gate(), (xr.Stream(0, non_blocking) for _ in range(2))
    stream.device.synchronize(PATIENCE)
    gated.wait_gate(gate)
    try:
        stream.launch(kernels.spin, 1, 1, sink, 4 * LONG)
        stream.fill(array, 7)
        assert array[0] == 7
        if through == "the stream":
            stream = gated
        elif through == "wait_stream":
            stream.wait_stream(gated)
        elif through == "an event":
            event = xr.Event()
            event.record(gated)
            stream.wait_event(event)
        else:
            gated.fill(ones, 1)
        stream.launch(kernels.axpy, 1, 1, 1.0, ones, array, 1, timeout=PATIENCE)
        assert not stream.query()
    finally:
        gate.open()
    stream.synchronize(PATIENCE)
    assert array[0] == 8


@cpu_only
def test_the_wait_for_a_host_array_can_be_cut_short(device):
    source = """
    __global__ void follow(int* x, const int* flag) {
        while (!*(volatile const int*)flag) {}
        *x += 1;
    }
    """
    follow, stream = xr.Kernel(source, "follow"), xr.Stream()
    x, flag = np.zeros(1, "int32"), np.zeros(1, "int32")
    try:
        with pytest.raises(xr.XpuRuntimeError, match="still uses an array"):
            stream.launch(follow, 1, 1, x, flag, timeout=0.01)
        main = threading.main_thread().ident
        threading.Timer(0.05, signal.pthread_kill, (main, signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            stream.launch(follow, 1, 1, x, flag)
    finally:
        flag[0] = 1
    stream.synchronize(PATIENCE)
    assert x[0] == 2
