"""Gates, and what the runtime does while one holds a stream."""

import numpy as np
import pytest
from support import KERNEL_SOURCE, PATIENCE, in_thread, opening_soon

import xpuruntime as xr


def test_one_gate_holds_streams_of_several_devices(stream, other_device, gate):
    streams = [stream, xr.Stream(), xr.Stream(device=other_device)]
    closed = gate(*streams)
    assert not any(each.query() for each in streams)
    in_thread(closed.open)
    for each in streams:
        each.synchronize(timeout=PATIENCE)


def test_an_open_gate_holds_nothing(stream, gate):
    opened = gate()
    opened.open()
    opened.open()
    stream.wait_gate(opened)
    stream.synchronize(timeout=PATIENCE)


def test_a_stream_passes_gates_in_its_own_order(stream, gate):
    first = gate(stream)
    between = stream.record_event()
    gate(stream).open()
    with pytest.raises(TimeoutError):
        stream.synchronize(timeout=0.02)
    assert not between.query()
    first.open()
    stream.synchronize(timeout=PATIENCE)


def test_a_new_gate_does_not_close_an_old_one_again(stream, gate):
    other = xr.Stream(non_blocking=True)
    first = gate(stream)
    for _ in range(20):
        gate(stream).open()
    for _ in range(20):
        gate(other)
    first.open()
    stream.synchronize(timeout=PATIENCE)
    assert not other.query()


def test_dropping_a_gate_opens_it(stream):
    dropped = xr.Gate()
    stream.wait_gate(dropped)
    assert not stream.query()
    del dropped
    stream.synchronize(timeout=PATIENCE)


def test_making_a_kernel_raises_while_a_stream_is_held(stream, gate):
    closed = gate()
    xr.Kernel(KERNEL_SOURCE, "nop")
    stream.wait_gate(closed)
    with pytest.raises(xr.XpuRuntimeError, match=r"(?i)gate"):
        xr.Kernel(KERNEL_SOURCE, "nop")
    closed.open()
    stream.launch(xr.Kernel(KERNEL_SOURCE, "nop"), 1, 1)
    stream.synchronize(timeout=PATIENCE)


def test_nothing_else_blocks_while_a_stream_is_held(run_script):
    run_script(
        """
        kernel = xr.Kernel("__global__ void nop() {}", "nop")
        held, running, gate = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True), xr.Gate()
        held.wait_gate(gate)
        with running:
            for kind in ("device", "pinned", "managed"):
                xr.empty(8 << 20, kind=kind).free()
            with xr.GraphCapture(running) as graph:
                running.launch(kernel, 1, 1)
            graph.replay()
            running.synchronize()
            del kernel, graph
            xr.MemoryManager().empty_cache()
            assert xr.to_device([1, 2]).numpy().tolist() == [1, 2]
        running.close()
        assert not held.query()
        """
    )


def test_rows_written_before_a_gate_are_read_however_many_follow_it(stream, gate):
    rows = xr.empty((128, 4), "int32", stream=stream)
    first = gate(stream)
    for row in range(64):
        stream.fill(rows[row], row)
    gate(stream)
    for row in range(64, 128):
        stream.fill(rows[row], row)
    first.open()
    assert rows[:64].numpy(timeout=PATIENCE)[:, 0].tolist() == list(range(64))
    assert not stream.query()


def test_an_upload_that_had_to_wait_counts_as_one_allocation(device, stream, gate):
    before, closed = device.memory.stats(), gate(stream)
    with opening_soon(closed):
        uploaded = xr.to_device(np.ones(1 << 20, "uint8"), stream=stream)
    assert device.memory.stats().allocation_count == before.allocation_count + 1
    assert uploaded.numpy().all()


def test_the_first_gate_does_not_wait_for_a_kernel_that_polls(run_script):
    run_script(
        """
        poll = xr.Kernel("__global__ void poll(volatile int* flag) { while (!*flag) {} }", "poll")
        flag, gate = xr.zeros(1, "int32", kind="pinned"), xr.Gate()
        polling, setting = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True)
        flag.device.synchronize()
        polling.launch(poll, 1, 1, flag)
        setting.wait_gate(gate)
        setting.fill(flag, 1)
        gate.open()
        polling.synchronize()
        """,
        timeout=PATIENCE / 3,
    )
