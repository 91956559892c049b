"""Misuse at random, threads that close what others use, and short runs of the soak."""

import contextlib
import importlib.util
import threading
import types

import numpy as np
import pytest
from marks import cpu_only
from support import HELPERS, PATIENCE, run_python, start_thread

import xpuruntime as xr


@pytest.mark.skipif(not importlib.util.find_spec("hypothesis"), reason="Hypothesis is missing")
def test_no_sequence_of_calls_crashes_hangs_or_leaks(device):
    result = run_python(HELPERS / "misuse.py", "--seed", 1, "--examples", 12, device=device)
    assert "never called:\n" in result.stdout
    assert result.stderr == ""


@pytest.mark.parametrize("options", [[], ["--tools"]], ids=["plain", "tools"])
def test_a_moment_of_the_soak(device, options):
    result = run_python(HELPERS / "soak.py", "--seconds", 1, "--no-levels", *options, device=device)
    assert (result.stdout.splitlines()[-1], result.stderr) == ("passed", "")


@cpu_only
def test_a_few_of_the_soaks_exits(device):
    result = run_python(
        HELPERS / "soak_exits.py", "--case", "everything", "--count", 2, device=device
    )
    assert result.stdout.splitlines()[1].split() == ["everything", "2", "0"]


def shared_objects():
    module = xr.Module("__global__ void bump(int* x) { atomicAdd(x, 1); }", "bump")
    s = types.SimpleNamespace(module=module, kernel=module["bump"], stream=xr.Stream())
    s.event, s.buffer = xr.Event(True), xr.zeros(1 << 16, "int32")
    s.pinned, s.spare = xr.zeros(1 << 16, "int32", kind="pinned"), xr.zeros(1 << 16, "int32")
    s.channel, s.pool = xr.Channel(1, "int32"), xr.StreamPool(2)
    with xr.GraphCapture(s.stream) as s.graph:
        s.stream.launch(s.kernel, 1, 1, s.buffer)
    s.event.record(s.stream)
    return s


def capture(s):
    with xr.GraphCapture(mode="relaxed") as outer:
        s.graph.replay()
        outer.stream.launch(s.kernel, 1, 1, s.buffer)
    outer.replay()


def pass_a_slot(s):
    with s.channel.produce(s.stream) as slot:
        s.stream.fill(slot, 1)
    with s.channel.consume(s.stream) as slot:
        s.stream.launch(s.kernel, 1, 1, slot)


USES = [
    lambda s: (s.stream.launch(s.kernel, 1, 1, s.buffer[1:]), s.stream.synchronize()),
    lambda s: (s.graph.replay(), s.graph.state, s.graph.replace({s.spare: s.spare})),
    lambda s: (s.stream.copy(s.pinned, s.buffer), s.pinned.host_view().sum()),
    lambda s: (s.stream.copy(s.buffer, np.ones(1 << 16, "int32")), s.buffer.numpy()),
    lambda s: (s.event.record(s.stream), s.event.elapsed_time(s.event), s.event.query()),
    lambda s: s.stream.when_done(s.buffer.numpy).result(PATIENCE),
    lambda s: s.pool.submit(s.graph.replay).result(PATIENCE),
    lambda s: (np.from_dlpack(s.pinned).sum(), xr.asbuffer(s.buffer, stream=s.stream).numpy()),
    capture,
    pass_a_slot,
]


@pytest.mark.parametrize(
    "closing",
    [
        *("stream.close", "event.close", "buffer.free", "pinned.free", "module.close"),
        *("graph.close", "graph.reset", "channel.close", "pool.close"),
    ],
)
def test_a_thread_closes_what_others_are_using(device, closing):
    # Every use has run once before the close, and runs once more after it.
    def keep_using(use, s, started, closed):
        def use_once():
            with contextlib.suppress(xr.ClosedError, xr.CaptureError, ValueError):
                use(s)

        with device:
            use_once()
            started.wait(PATIENCE)
            while not closed.is_set():
                use_once()
            use_once()

    name, method = closing.split(".")
    witness = xr.to_device(np.arange(1 << 16))
    for _ in range(3):
        s, started, closed = shared_objects(), threading.Barrier(len(USES) + 1), threading.Event()
        users = [start_thread(keep_using, use, s, started, closed) for use in USES]
        try:
            started.wait(PATIENCE)
            getattr(getattr(s, name), method)()
        finally:
            closed.set()
            for user in users:
                user.result(PATIENCE)
        device.synchronize(PATIENCE)
    assert (witness.numpy() == np.arange(1 << 16)).all()
