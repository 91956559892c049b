"""The runtime under CUDA's own debugging aids."""

import shutil
import subprocess
import sys

import pytest
from support import PATIENCE, SANITIZED, run_script

RACY = """
import asyncio, os, threading
import numpy as np
import xpuruntime as xr

racy = xr.Kernel(
    "__global__ void racy(int* out) { __shared__ volatile int s; s = threadIdx.x; *out = s; }",
    "racy",
)
stream, x = xr.Stream(non_blocking=True), xr.empty(1, "int32", kind="pinned")

def launch():
    xr.current_stream().launch(racy, 1, 64, x)

async def awaited():
    await stream
"""

WAITS = {
    "numpy": "with stream: launch()\nx.numpy()",
    "item on the default stream": "launch()\nx.item()",
    "host_view": "with stream: launch()\nx.host_view()",
    "copy": "with stream: launch()\nstream.copy(np.empty(1, 'int32'), x)",
    "stream": "with stream: launch()\nstream.synchronize()",
    "device": "with stream: launch()\nx.device.synchronize()",
    "event": "with stream: launch()\nstream.record_event().synchronize()",
    "polling": "with stream: launch()\ne = stream.record_event()\nwhile not e.query(): pass",
    "await": "with stream: launch()\nasyncio.run(awaited())",
    "when_done": "with stream: launch()\nstream.when_done(int).result()",
    "pool": "with xr.StreamPool(2) as pool: pool.submit(launch).result()",
    "replay": "with xr.GraphCapture() as graph: launch()\ngraph.replay()\nx.numpy()",
    "another stream": "launch()\nstream.wait_stream(xr.current_stream())\nstream.synchronize()",
    "no exit handlers": "with stream: launch()\nx.numpy()\nos._exit(0)",
}


@pytest.mark.large
@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_racecheck_reports_however_the_program_waits(gpu, monkeypatch, wait):
    sanitizer = shutil.which("compute-sanitizer")
    if sanitizer is None or SANITIZED:
        pytest.skip("it needs compute-sanitizer, and not to run under it")
    monkeypatch.setenv("XPURUNTIME_DEVICE", str(gpu))
    command = [sanitizer, "--tool", "racecheck", sys.executable, "-c", RACY + wait]
    result = subprocess.run(command, capture_output=True, text=True, timeout=4 * PATIENCE)
    assert "Traceback" not in result.stderr
    assert "Race reported" in result.stdout


def test_launch_blocking_refuses_gates_and_runs_the_rest(gpu):
    script = """
        import pytest
        bump = xr.Kernel("__global__ void bump(int* x) { *x += 1; }", "bump")
        stream, cpu, gate = xr.Stream(), xr.Stream(device="cpu"), xr.Gate()
        x, far = xr.zeros(1 << 20, "int32"), xr.zeros(1 << 20, "int32", stream=cpu)
        cpu.wait_gate(gate)
        for wait in (lambda: stream.wait_gate(gate), lambda: stream.wait_stream(cpu)):
            with pytest.raises(xr.XpuRuntimeError, match="CUDA_LAUNCH_BLOCKING"):
                wait()
        stream.launch(bump, 1, 1, x)
        gate.open()
        stream.wait_gate(gate)
        stream.copy(far, x)
        stream.copy(x, far)
        with xr.GraphCapture(stream) as graph:
            stream.launch(bump, 1, 1, x)
        graph.replay()
        cpu.wait_stream(stream)
        cpu.copy(far, x)
        stream.wait_stream(cpu)
        stream.launch(bump, 1, 1, x)
        print(stream.when_done(x[0].item).result(), far[0].item())
        """
    result = run_script(script, device=gpu, env={"CUDA_LAUNCH_BLOCKING": 1})
    assert result.stdout.split() == ["3", "2"]
