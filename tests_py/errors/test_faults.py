"""A kernel's illegal access. Each test has a process of its own, whose device it ruins."""

import json
import textwrap

import pytest
from marks import cpu_only

SETUP = """
import asyncio, json, sys
module = xr.Module('''
    __global__ void finished(int* x) { *x = 1; }
    __global__ void bystander(int* x) { *x = 2; }
    __global__ void wild(int* x) { *x = 3; }
    __global__ void unused(int* x) { *x = 4; }''', "finished", "bystander", "wild", "unused")
stream, other, gate = xr.Stream(non_blocking=True), xr.Stream(non_blocking=True), xr.Gate()
number = xr.zeros(1, "int32", stream=stream)
with xr.GraphCapture(stream) as graph:
    stream.launch(module["bystander"], 1, 1, number)
    stream.launch(module["wild"], 1, 1, None)
stream.launch(module["finished"], 1, 1, number)
stream.synchronize()
"""

WAYS = {
    "launch": """
        stream.launch(module["bystander"], 1, 1, number)
        stream.launch(module["wild"], 1, 1, None)
        """,
    "replay": "graph.replay()\n",
}


@pytest.mark.parametrize("way", WAYS)
def test_the_error_names_the_kernels_in_flight_and_the_remedy(run_script, way):
    report = """
        gate.open()
        try:
            stream.synchronize()
        except xr.CudaError as error:
            print(error.code, error.name, error)
        """
    steps = [SETUP, "stream.wait_gate(gate)\n", WAYS[way], report]
    result = run_script("".join(map(textwrap.dedent, steps)))
    assert result.stdout.startswith("700 CUDA_ERROR_ILLEGAL_ADDRESS synchronize stream")
    assert result.stdout.endswith("Kernels in flight: bystander, wild\n")
    assert "restart" in result.stdout
    assert result.stderr == ""


def test_a_long_list_of_kernels_is_cut(run_script):
    result = run_script(
        """
        names = [f"k<{i}>" for i in range(20)]
        module = xr.Module("template <int N> __global__ void k(int* x) { *x = N; }", *names)
        stream, gate = xr.Stream(), xr.Gate()
        stream.wait_gate(gate)
        for name in names * 2:
            stream.launch(module[name], 1, 1, None)
        gate.open()
        try:
            stream.synchronize()
        except xr.CudaError as error:
            print(error)
        """
    )
    assert result.stdout.endswith("k<14>, k<15> and 4 more\n")


@cpu_only
def test_a_channel_lends_no_slot_after_a_fault(run_script):
    """With every slot taken, a producer would wait for a consumer that the fault has ended."""
    steps = """
        channel = xr.Channel(1, "int32", slots=1)
        with channel.produce(stream):
            pass
        stream.launch(module["wild"], 1, 1, None)
        for call in (stream.synchronize, channel.produce(other, timeout=10).__enter__,
                     channel.consume(stream).__enter__):
            try:
                call()
            except xr.CudaError as error:
                print(error.code)
        """
    assert run_script(SETUP + textwrap.dedent(steps)).stdout.split() == ["700"] * 3


def test_no_wait_hangs_whether_it_began_before_the_fault_or_after(run_script):
    result = run_script(
        SETUP
        + textwrap.dedent(
            """
            import concurrent.futures, time
            start, end = xr.Event(True), xr.Event(True)
            pinned, large = xr.empty(1, "int32", kind="pinned"), xr.empty(1 << 20, "int32")
            elsewhere = xr.Stream(device="cpu:1")
            far = xr.empty(1 << 20, "int32", stream=elsewhere)
            pool, channel = xr.StreamPool(1), xr.Channel(1, "int32")
            start.record(stream)
            stream.wait_gate(gate)
            stream.launch(module["wild"], 1, 1, None)
            stream.fill(number, 1), stream.fill(large, 1), stream.copy(pinned, number)
            stream.copy(far, large)
            end.record(stream)
            other.wait_stream(stream)

            async def awaiting():
                await end

            def fill_the_queue():
                while True:
                    other.fill(number, 1)

            def consume():
                with channel.produce(other), channel.produce(other):
                    pass
                with channel.consume(stream) as slot:
                    slot.numpy(), stream.synchronize()

            waits = {
                "Stream.synchronize": stream.synchronize,
                "a follower's synchronize": other.synchronize,
                "Device.synchronize": stream.device.synchronize,
                "Event.synchronize": end.synchronize,
                "elapsed_time": lambda: start.elapsed_time(end),
                "item": number.item,
                "numpy": large.numpy,
                "host_view": pinned.host_view,
                "download": lambda: stream.copy(np.empty(1 << 20, "int32"), large),
                "upload": lambda: stream.copy(large, np.ones(1 << 20, "int32")),
                "a full queue": fill_the_queue,
                "when_done": lambda: stream.when_done(int).result(),
                "await": lambda: asyncio.run(awaiting()),
                "StreamPool": lambda: stream.enqueue(pool.submit, int).result(),
                "Channel": consume,
                "Pipeline": lambda: stream.enqueue(
                    lambda: list(xr.Pipeline(lambda x: x).map([np.ones(4)]))
                ),
            }
            threads = concurrent.futures.ThreadPoolExecutor(len(waits))
            early = {name: threads.submit(wait) for name, wait in waits.items()}
            time.sleep(0.1)  # most will be waiting by now, and the others count as well
            gate.open()

            def outcomes(futures):
                concurrent.futures.wait(futures.values(), 30)
                return {
                    name: repr(future.exception()) if future.done() else "hangs"
                    for name, future in futures.items()
                }

            before = outcomes(early)
            waits["Kernel"] = lambda: xr.Kernel("__global__ void nop() {}", "nop")
            waits["replay"] = lambda: (graph.replay(), stream.synchronize())
            after = outcomes({name: threads.submit(wait) for name, wait in waits.items()})
            print(json.dumps([before, after]), flush=True)
            if "hangs" in [*before.values(), *after.values()]:
                import os
                os._exit(3)
            graph.close(), module.close(), stream.close(), number.free(), pool.close()
            sys.exit(3)
            """
        ),
        returncode=3,
    )
    for outcomes in json.loads(result.stdout):
        wrong = {
            name: outcome
            for name, outcome in outcomes.items()
            if not (outcome.startswith("CudaError") and "wild" in outcome and "restart" in outcome)
        }
        assert not wrong
    assert result.stderr == ""
