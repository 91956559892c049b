"""Streams, events, memory, kernels and graphs for CUDA, with a CPU device that runs the same code.

Importing this package loads neither Go nor CUDA and starts no thread. The first use does.
"""

from xpuruntime import _core, interop
from xpuruntime._core import asbuffer
from xpuruntime.buffer import Buffer
from xpuruntime.channel import Channel
from xpuruntime.device import Device, cuda_available, current_device, current_stream, devices
from xpuruntime.errors import (
    CaptureError,
    ClosedError,
    CompileError,
    CompileWarning,
    CudaError,
    ForkError,
    NoDeviceError,
    OutOfMemoryError,
    RaceError,
    XpuRuntimeError,
)
from xpuruntime.event import Event, Gate
from xpuruntime.executor import GraphExecutor, graphed
from xpuruntime.graph import GraphCapture, GraphNode, GraphPool, GraphState, Param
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

__version__ = "0.1.0"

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
    "Kernel",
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
    "check_races",
    "cuda_available",
    "current_device",
    "current_stream",
    "devices",
    "empty",
    "empty_like",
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
