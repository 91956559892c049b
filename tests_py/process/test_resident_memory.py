"""Resident memory stays flat over a million calls of each hot kind, and 100,000 failing ones."""

import json
import textwrap

import pytest

# The least that an allocator hands out, 16 bytes, exceeds this even over 100,000 calls.
ALLOWED_GROWTH = 1 << 20

HOT_CALLS = [
    "event.record(stream)",
    "other.wait_event(event)",
    "other.wait_stream(stream)",
    "event.query()",
    "stream.query()",
    "stream.synchronize()",
    "stream.record_event()",
    "xr.Stream(non_blocking=True)",
    "with stream: pass",
    "memory.allocate(1 << 20, stream=stream)",
    "buffer[1:]",
    "stream.launch(kernel, 1, 1, buffer, 1.0, 1)",
    "stream.fill(buffer, 1)",
    "graph.replay()",
]

FAILING_CALLS = [
    "stream.launch(kernel, 1, 1, buffer, 1.0, 'one')",
    "stream.copy(buffer, buffer[1:])",
    "closed.query()",
    "event.elapsed_time(event)",
    "unready.replay()",
    "memory.allocate(-1)",
    "buffer.reshape(3)",
    "stalled.synchronize(timeout=0)",
]

MEASURE = f"""
import json, os, sys, timeit
kernel = xr.Kernel("__global__ void nop(float* x, float a, int n) {{}}", "nop")
stream, other, stalled, closed = (xr.Stream(non_blocking=True) for _ in range(4))
event, buffer, memory = stream.record_event(), xr.zeros(8, stream=stream), xr.MemoryManager()
with xr.GraphCapture(stream) as graph:
    stream.launch(kernel, 1, 1, buffer, 1.0, 1)
unready, gate = xr.GraphCapture(), xr.Gate()
closed.close()

def resident():
    stream.synchronize()
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

def growth(statement, calls):
    timer = timeit.Timer(statement, globals=globals())
    timer.timeit(20_000)
    # Heaps take a while to reach their working size, but a leak grows in every round.
    for _ in range(3):
        before = resident()
        timer.timeit(calls)
        if (grown := resident() - before) <= {ALLOWED_GROWTH}:
            break
    return grown
"""


def assert_flat(result):
    growths = json.loads(result.stdout)
    assert {call: size for call, size in growths.items() if size > ALLOWED_GROWTH} == {}


def test_the_measurement_sees_a_small_leak(run_script):
    result = run_script(MEASURE + "kept = []\nprint(growth('kept.append(object())', 100_000))")
    assert int(result.stdout) > ALLOWED_GROWTH


@pytest.mark.large
def test_a_million_calls_of_each_hot_kind(run_script):
    report = f"print(json.dumps({{call: growth(call, 1_000_000) for call in {HOT_CALLS!r}}}))"
    assert_flat(run_script(MEASURE + report))


@pytest.mark.large
def test_a_hundred_thousand_failing_calls_of_each_kind(run_script):
    report = f"""
        stalled.wait_gate(gate)
        failing = "try: %s\\nexcept Exception: pass\\nelse: sys.exit('the call succeeded')"
        calls = {FAILING_CALLS!r}
        print(json.dumps({{call: growth(failing % call, 100_000) for call in calls}}))
        """
    assert_flat(run_script(MEASURE + textwrap.dedent(report)))
