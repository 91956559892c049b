"""A graph keeps what it captured, and nothing else in the process can spoil a capture."""

import gc
import threading

import numpy as np
import pytest
from graph_support import add, allocated, bump, ints, kernel, launch, listed, plus, scribble
from support import PATIENCE, in_thread, start_thread

import xpuruntime as xr

pytestmark = pytest.mark.usefixtures("device")
MIB = 1 << 20


@pytest.mark.parametrize("release", ["drop", "free", "drop a view's base"])
def test_a_replay_reads_an_input_that_is_gone(release):
    before = allocated()
    x, y = ints(1, 2, 3), xr.zeros(3, "int32")
    with xr.GraphCapture() as graph:
        plus(x[:] if "view" in release else x, 10, out=y)
    if release == "free":
        x.free()
    del x
    for _ in range(2):
        others = scribble(3)
        graph.replay()
        assert listed(y) == [11, 12, 13]
        assert all(listed(other) == [-1] * 3 for other in others)
    del graph, y, others
    assert allocated() == before


def test_a_replay_uploads_from_a_pinned_buffer_that_is_gone():
    source, y = xr.empty(3, "int32", kind="pinned"), xr.zeros(3, "int32")
    source.host_view()[:] = [4, 5, 6]
    with xr.GraphCapture() as graph:
        xr.current_stream().copy(y, source)
    del source
    others = scribble(3, "pinned")
    graph.replay()
    assert listed(y) == [4, 5, 6]
    assert listed(others[0]) == [-1] * 3


def test_a_graph_keeps_its_module_and_that_modules_variables():
    source = "__device__ int calls; __global__ void count(int* y) { *y = ++calls; }"
    module, y = xr.Module(source, "count"), ints(0)
    with xr.GraphCapture() as graph:
        xr.current_stream().launch(module["count"], 1, 1, y)
    del module
    gc.collect()
    graph.replay()
    graph.replay()
    assert y.item() == 2


@pytest.mark.parametrize("parallel", [False, True])
def test_temporaries_reuse_memory_within_the_graph(parallel):
    x = xr.zeros(MIB // 4, "int32")
    before = allocated()
    with xr.GraphCapture(parallel=parallel) as graph:
        y = x
        for _ in range(20):
            y = plus(y)
    assert allocated() - before <= 3 * MIB
    others = scribble(MIB // 4)
    graph.replay()
    assert (y.numpy() == 20).all()
    assert all((other.numpy() == -1).all() for other in others)
    del graph, y, others
    assert allocated() == before


def test_zeros_in_a_capture_are_zeroed_by_every_replay():
    y = ints(0, 0)
    with xr.GraphCapture() as graph:
        scratch = bump(xr.zeros(2, "int32"), 5)
        add(y, scratch, out=y)
        scratch.free()
    graph.replay()
    graph.replay()
    assert listed(y) == [10, 10]


def test_a_temporary_whose_address_was_taken_stays_where_it_is():
    y = ints(0)
    with xr.GraphCapture() as graph:
        scratch = plus(y, 7)
        launch("peek", scratch.ptr, y, reads=[scratch])
        del scratch
    others = scribble(1)
    graph.replay()
    assert y.item() == 7
    assert all(other.item() == -1 for other in others)


def test_graphs_of_one_pool_share_their_temporaries(gate):
    pool, graphs, streams = xr.GraphPool(), [], [xr.Stream(non_blocking=True) for _ in range(4)]
    results = [xr.zeros((1 + i) * MIB // 16, "int32") for i in range(4)]
    before = allocated()
    for amount, y in enumerate(results, 1):
        with xr.GraphCapture(pool=pool) as graph:
            plus(plus(y, amount), amount, out=y)
        graphs.append(graph)
    assert allocated() - before <= MIB
    stall = gate(*streams)
    for graph, stream in zip(graphs * 3, streams * 3, strict=True):
        graph.replay(stream)
    stall.open()
    assert [set(listed(y)) for y in results] == [{6}, {12}, {18}, {24}]


def test_a_dropped_graph_keeps_its_temporaries_until_its_replay_is_over(stream, gate):
    y = ints(1)
    with xr.GraphCapture() as graph:
        plus(plus(y), out=y)
    stall = gate(stream)
    graph.replay(stream)
    del graph
    with xr.Stream(non_blocking=True):
        others = scribble(1)
    stall.open()
    assert y.item() == 3
    assert all(other.item() == -1 for other in others)


@pytest.mark.parametrize("non_blocking", [False, True])
def test_collection_during_a_capture(non_blocking):
    y, stream = ints(0), xr.Stream(non_blocking=non_blocking)
    before = allocated()
    module = xr.Module("__global__ void touch(int* x) { *x = 1; }", "touch")
    cycle = [module, xr.Stream(), xr.Event(), ints(0), xr.empty(9, kind="pinned")]
    with xr.GraphCapture() as old:
        xr.current_stream().launch(module["touch"], 1, 1, cycle[3])
    old.replay()
    cycle += [old, cycle]
    gc.disable()
    try:
        del module, old, cycle
        with xr.GraphCapture(stream) as graph:
            bump(y)
            assert gc.collect() > 0
            bump(y)
    finally:
        gc.enable()
    graph.replay()
    assert y.item() == 2
    assert allocated() == before


def test_a_capture_forces_no_collection():
    y, collections = ints(0), []
    kernel("plus")
    gc.collect()
    gc.callbacks.append(lambda phase, info: collections.append(info["generation"]))
    try:
        with xr.GraphCapture():
            bump(y)
    finally:
        gc.callbacks.pop()
    assert 2 not in collections


@pytest.mark.parametrize("mode", ["thread_local", "global"])
def test_another_thread_cannot_ruin_200_captures(device, mode):
    y, stream, started, done = ints(0), xr.Stream(), threading.Event(), threading.Event()

    def meddle():
        with device:
            while not done.is_set():
                pinned = xr.zeros(1024, kind="pinned")
                event = device.default_stream.record_event()
                event.query()
                event.synchronize()
                pinned.free()
                device.memory.empty_cache()
                started.set()

    meddler = start_thread(meddle)
    try:
        assert started.wait(PATIENCE)
        for _ in range(200):
            with xr.GraphCapture(stream, mode=mode) as graph:
                plus(plus(y), 0, out=y)
            graph.replay()
    finally:
        done.set()
    meddler.result(PATIENCE)
    assert y.item() == 200


def test_two_threads_capture_at_once(device):
    kernel("plus")
    inside = threading.Barrier(2, timeout=PATIENCE)

    def capture(amount):
        with device:
            y = ints(0)
            with xr.GraphCapture() as graph:
                inside.wait()
                plus(plus(y, amount), amount, out=y)
                inside.wait()
            graph.replay()
            return y.item()

    other = start_thread(capture, 1)
    assert (in_thread(capture, 10), other.result(PATIENCE)) == (20, 2)


def test_housekeeping_spoils_no_capture_of_another_library(device):
    if device.kind != "cuda":
        pytest.skip("other libraries capture only on a GPU")
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    theirs, counter = cupy.cuda.Stream(non_blocking=True), cupy.zeros(1, "int32")
    counter += 1
    y = ints(0)
    with xr.GraphCapture() as ours:
        plus(plus(y), out=y)
    ours.replay()
    garbage = [ours, xr.empty(64 * MIB, "uint8"), xr.empty(MIB, kind="pinned"), xr.Stream()]
    device.synchronize()
    with theirs:
        theirs.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        try:
            counter += 1
            del ours, garbage
            device.memory.empty_cache()
            xr.empty(128 * MIB, "uint8")
            counter += 1
        finally:
            graph = theirs.end_capture()
    graph.launch(theirs)
    theirs.synchronize()
    assert (int(counter[0]), y.item()) == (3, 2)


def test_temporaries_on_forked_streams_do_not_collide(stream):
    x, left, right = ints(1), ints(0), ints(0)
    side = xr.Stream()
    with xr.GraphCapture(stream) as graph:
        side.wait_stream(stream)
        with side:
            plus(plus(plus(x, 10), 10), 10, out=left)
        plus(plus(plus(x, 100), 100), 100, out=right)
        stream.wait_stream(side)
        add(left, right, out=x)
    graph.replay()
    assert x.item() == 332
    assert not side.is_capturing


@pytest.mark.parametrize("parallel", [False, True])
def test_graphs_nest(parallel):
    number, digit = ints(0), xr.Param(2)
    with xr.GraphCapture() as inner:
        launch("append", number, digit)
        plus(plus(number, 1), -1, out=number)
    with xr.GraphCapture(parallel=parallel) as outer:
        launch("append", number, 1)
        inner.replay()
        inner.replay()
        launch("append", number, 3)
    assert number.item() == 0
    inner.close()
    outer.replay()
    digit.value = 7
    outer.replay()
    assert number.item() == 1223_1773


def test_timing_events_give_the_last_replays_time(kernels, stream):
    start, end, sink, turns = xr.Event(True), xr.Event(True), xr.zeros(1), xr.Param(2_000_000)
    with xr.GraphCapture(stream, parallel=True) as graph:
        start.record()
        stream.launch(kernels.spin, 1, 1, sink, turns)
        end.record()
    assert sorted(graph.edges) == [(0, 1), (1, 2)]
    with pytest.raises(xr.CaptureError, match="replay"):
        start.elapsed_time(end)
    outside = xr.Event(True), xr.Event(True)
    for turns.value in (2_000_000, 1):
        outside[0].record(stream)
        graph.replay()
        outside[1].record(stream)
        # Lying inside this replay's own bounds, it cannot be the time of the one before.
        assert 0 <= start.elapsed_time(end) <= outside[0].elapsed_time(outside[1]) + 0.01
        assert outside[0].elapsed_time(start) >= 0


def test_a_download_in_a_graph_is_waited_for(stream, gate):
    x, host = ints(5), xr.zeros(1, "int32", kind="pinned")
    xr.current_device().synchronize()
    with xr.GraphCapture(stream) as graph:
        stream.copy(host, plus(x))
    stall = gate(stream)
    graph.replay()
    with pytest.raises(TimeoutError):
        host.host_view(timeout=0.01)
    stall.open()
    np.testing.assert_array_equal(host.host_view(), [6])
