"""Streams, events, memory, kernels and graphs for CUDA, with a CPU device that runs the same code.

These rules hold for every name:

- **Order.** A program gives the results that it would give if each call finished before the next
  began. Work waits for earlier work that shares bytes with it, on any stream, if either may write.
- **Devices.** Results and errors are alike on a GPU and on the CPU device, apart from rounding and
  the order of atomics.
- **Defaults.** A `stream` or `device` left as None is the current one. `with stream:` and
  `with device:` change that for this thread or asyncio task, and for tasks started inside.
- **Waits.** A call that may wait takes `timeout`, in seconds. It lets other threads run and answers
  Ctrl-C. After a `TimeoutError`, you may make the call again.
- **Lifetimes.** `close()` and `free()` do not wait for queued work, and may be called twice.
  Dropping the last reference does the same, and is safe at any moment: memory lasts for as long as
  queued work, a graph, a host view or another library needs it.
- **Failure.** A call that raises has changed nothing, with two exceptions. An interrupted copy of
  an array may have moved some bytes, and Ctrl-C may leave part of a call's work queued.
- **Processes.** The import loads neither Go, CUDA nor NumPy and starts no thread, so you may import
  and then fork. After the first use, start children with `spawn` or `forkserver`.
"""

from xpuruntime import _core, interop
from xpuruntime._core import asbuffer
from xpuruntime.buffer import Buffer
from xpuruntime.channel import Channel
from xpuruntime.checks import check_kernels
from xpuruntime.device import Device, cuda_available, current_device, current_stream, devices
from xpuruntime.errors import (
    CaptureError,
    ClosedError,
    CompileError,
    CompileWarning,
    CudaError,
    ForkError,
    KernelError,
    NoDeviceError,
    OutOfMemoryError,
    RaceError,
    XpuRuntimeError,
)
from xpuruntime.event import Event, Gate
from xpuruntime.executor import GraphExecutor, graphed
from xpuruntime.graph import GraphCapture, GraphNode, GraphPool, GraphState, Param
from xpuruntime.ipc import IPCHandle, from_ipc
from xpuruntime.kernel import Kernel, Module
from xpuruntime.manager import StreamConfig, StreamManager
from xpuruntime.memory import (
    MemoryBlock,
    MemoryManager,
    MemorySegment,
    MemoryStats,
    TransferRate,
    empty,
    empty_like,
    to_device,
    tune_transfers,
    zeros,
    zeros_like,
)
from xpuruntime.pipeline import Pipeline
from xpuruntime.profiler import Profile, annotate, profile
from xpuruntime.races import check_races, unordered
from xpuruntime.stream import Stream
from xpuruntime.stream_pool import StreamPool, StreamPoolStats
from xpuruntime.task_graph import Task, TaskGraph
from xpuruntime.tensor_map import TensorMap
from xpuruntime.timing import Benchmark, benchmark

__version__ = "0.2.0"

__all__ = [
    "Benchmark",
    "Buffer",
    "CaptureError",
    "Channel",
    "ClosedError",
    "CompileError",
    "CompileWarning",
    "CudaError",
    "Device",
    "Event",
    "ForkError",
    "Gate",
    "GraphCapture",
    "GraphExecutor",
    "GraphNode",
    "GraphPool",
    "GraphState",
    "IPCHandle",
    "Kernel",
    "KernelError",
    "MemoryBlock",
    "MemoryManager",
    "MemorySegment",
    "MemoryStats",
    "Module",
    "NoDeviceError",
    "OutOfMemoryError",
    "Param",
    "Pipeline",
    "Profile",
    "RaceError",
    "Stream",
    "StreamConfig",
    "StreamManager",
    "StreamPool",
    "StreamPoolStats",
    "Task",
    "TaskGraph",
    "TensorMap",
    "TransferRate",
    "XpuRuntimeError",
    "annotate",
    "asbuffer",
    "benchmark",
    "check_kernels",
    "check_races",
    "cuda_available",
    "current_device",
    "current_stream",
    "devices",
    "empty",
    "empty_like",
    "from_ipc",
    "graphed",
    "interop",
    "profile",
    "to_device",
    "tune_transfers",
    "unordered",
    "zeros",
    "zeros_like",
]

_core.connect()
