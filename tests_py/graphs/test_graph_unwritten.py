"""A buffer that a capture makes and writes has no value until a replay, or other work, runs."""

import copy
import pickle
import random

import libraries
import numpy as np
import pytest
from graph_support import bump, ints, launch, listed, plus
from support import in_thread

import xpuruntime as xr


def no_value():
    return pytest.raises(xr.CaptureError, match=r"made in a capture.*replay the graph")


def captured(kind="device"):
    """A graph, and its result, which a replay makes [6, 7, 8, 9]."""
    x = ints(5, 6, 7, 8)
    with xr.GraphCapture() as graph:
        y = plus(x, out=xr.empty(4, "int32", kind=kind))
    return graph, y


def on_stream(call):
    return lambda y: call(xr.current_stream(), y)


READS = {
    "numpy": lambda y: y.numpy(),
    "item": lambda y: y[1].item(),
    "another dtype": lambda y: y.view("uint8").numpy(),
    "host_view": lambda y: y.host_view(),
    "asarray": np.asarray,
    "memoryview": memoryview,
    "copy to an array": on_stream(lambda s, y: s.copy(np.empty(4, "int32"), y)),
    "copy to a buffer": on_stream(lambda s, y: s.copy(xr.empty_like(y), y)),
    "copy of a region": on_stream(lambda s, y: s.copy(ints(0, 0), y, src_region=np.s_[::2])),
    "copy to another device": lambda y: (s := xr.Stream(device="cpu:1")).copy(
        xr.empty(4, "int32", stream=s), y
    ),
    "launch": plus,
    "launch in place": bump,
    "declared read": lambda y: launch("append", ints(0), 1, reads=[y]),
    "exported copy": lambda y: y.__dlpack__(copy=True),
    "pickle": pickle.dumps,
    "deepcopy": copy.deepcopy,
    "another thread": lambda y: in_thread(y.numpy),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_reading_is_refused_until_the_first_replay(device, read):
    graph, y = captured("pinned")
    with no_value():
        read(y)
    graph.replay()
    assert listed(y) == [6, 7, 8, 9]
    read(y)


@pytest.mark.parametrize("kind", ["device", "managed"])
def test_zeros_are_written_by_the_replay_too(device, kind):
    with xr.GraphCapture() as graph:
        y = xr.zeros(2, "int32", kind=kind)
    with no_value():
        y.numpy()
    graph.replay()
    assert listed(y) == [0, 0]


@pytest.mark.parametrize("end", ["close", "reset"])
def test_a_graph_that_ends_unreplayed_gives_no_value(device, end):
    (unused, y), (used, z) = captured(), captured()
    used.replay()
    getattr(unused, end)()
    getattr(used, end)()
    assert listed(z) == [6, 7, 8, 9]
    with no_value():
        y.numpy()
    xr.current_stream().fill(y, 1)
    assert listed(y) == [1] * 4


def test_a_failed_capture_gives_no_value(device):
    x = ints(1)
    with pytest.raises(KeyError), xr.GraphCapture():
        y = plus(x)
        raise KeyError
    with no_value():
        y.numpy()


def test_work_outside_the_open_capture_cannot_read_it(stream):
    x, out = ints(1), ints(0)
    with xr.GraphCapture():
        y = plus(x)
        with no_value():
            stream.copy(out, y)
        with no_value():
            in_thread(y.numpy)


@pytest.mark.parametrize(
    "write",
    [
        on_stream(lambda s, y: s.fill(y, 3)),
        on_stream(lambda s, y: s.copy(y, np.full(4, 3, "int32"))),
        on_stream(lambda s, y: s.copy(y, ints(3, 3, 3, 3))),
        lambda y: plus(ints(2, 2, 2, 2), out=y),
        lambda y: [launch("poke", item.ptr, 3) for item in y] and y.device.synchronize(),
    ],
)
def test_writing_gives_it_a_value(device, write):
    _, y = captured()
    write(y)
    assert listed(plus(y)) == [4] * 4


@pytest.mark.parametrize("seed", range(5))
def test_only_the_written_bytes_have_a_value(device, seed):
    chance, written = random.Random(seed), np.zeros(24, bool)
    with xr.GraphCapture():
        y = xr.zeros(24, "int32")
    for _ in range(12):
        start = chance.randrange(24)
        part = slice(start, start + chance.randrange(5))
        xr.current_stream().fill(y[part], 1)
        written[part] = True
        for start in range(24):
            part = slice(start, start + chance.randrange(6))
            if written[part].all():
                assert y[part].numpy().all()
            else:
                with no_value():
                    y[part].numpy()


def test_an_input_made_in_the_capture_is_filled_through_its_view(device):
    with xr.GraphCapture() as graph:
        both = xr.empty(2, "int32", kind="pinned")
        plus(both[:1], out=both[1:])
    both[:1].host_view()[:] = 4
    graph.replay()
    assert listed(both) == [4, 5]


def test_a_value_given_during_the_capture_counts(stream):
    ints(0)
    with xr.GraphCapture(mode="relaxed"):
        count = xr.empty(1, "int32")
        in_thread(stream.fill, count, 7)
        bump(count)
    assert count.item() == 7


def test_another_graph_may_use_it_and_runs_after_the_first(device):
    first, y = captured()
    with xr.GraphCapture() as second:
        z = plus(y)
    with no_value():
        second.replay()
    with no_value():
        z.numpy()
    first.replay()
    second.replay()
    assert listed(z) == [7, 8, 9, 10]


def test_a_body_that_does_not_run_may_name_it(device):
    (_, y), flag, out = captured(), ints(0), ints(1, 1, 1, 1)
    with xr.GraphCapture() as graph, graph.if_(flag):
        plus(y, out=out)
    graph.replay()
    assert listed(out) == [1] * 4


def test_an_outer_graph_gives_the_value(device):
    inner, y = captured()
    with xr.GraphCapture() as outer:
        inner.replay()
    with no_value():
        y.numpy()
    outer.replay()
    assert listed(y) == [6, 7, 8, 9]


def test_a_replay_writes_the_replacement_only(device):
    (graph, y), (_, z) = captured(), captured()
    graph.replace({y: z})
    graph.replay()
    assert listed(z) == [6, 7, 8, 9]
    with no_value():
        y.numpy()


def test_a_prefetch_reads_nothing(device):
    _, y = captured("managed")
    xr.current_stream().prefetch(y)
    with no_value():
        y.numpy()


def test_a_framework_may_take_it_before_the_replay(device):
    torch = libraries.require("torch")
    graph, y = captured()
    tensor = torch.from_dlpack(y)
    graph.replay()
    device.synchronize()
    assert tensor.tolist() == [6, 7, 8, 9]


def test_a_framework_may_write_it_before_the_replay(device):
    torch = libraries.require("torch")
    _, y = captured()
    torch.from_dlpack(y).fill_(2)
    assert listed(y) == [2] * 4


def test_a_frameworks_recorded_work_gives_no_value_either(on_gpu):
    torch = libraries.require("torch")
    torch.ones(4, dtype=torch.int32, device="cuda").fill_(2)
    with xr.GraphCapture() as graph:
        y = xr.empty(4, "int32")
        torch.from_dlpack(y).fill_(2)
    with no_value():
        y.numpy()
    graph.replay()
    assert listed(y) == [2] * 4
