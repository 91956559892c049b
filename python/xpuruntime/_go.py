# Code generated from package bind by "make generate". DO NOT EDIT.
# mypy: disable-error-code=no-any-return
"""The calls into Go. Each is documented at its namesake in xpuruntime/internal/bind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from json import dumps
from typing import TYPE_CHECKING, TypedDict

from xpuruntime._core import wait
from xpuruntime._native import acquire, call, take_reply

if TYPE_CHECKING:
    Field = TypedDict("Field", {"Offset": int, "Size": int})
    Info = TypedDict("Info", {"Name": str, "TotalMemory": int, "Processors": int, "Major": int, "Minor": int, "MaxSharedMemory": int, "HostAccessible": bool, "ExclusiveManagedMemory": bool})
    OpenDeviceReply = TypedDict("OpenDeviceReply", {"ID": int, "Kind": str, "Index": int, "Info": Info})
    Finding = TypedDict("Finding", {"Topic": str, "Found": str, "Problem": str})
    Rate = TypedDict("Rate", {"ChunkBytes": int, "Threads": int, "Upload": float, "Download": float, "Chosen": bool})
    DescribeEventReply = TypedDict("DescribeEventReply", {"Timing": bool, "Interprocess": bool, "Closed": bool})
    LocatedUse = TypedDict("LocatedUse", {"Allocation": int, "Start": int, "End": int, "Write": bool, "Hidden": bool, "Address": int, "Imported": bool, "StoresAddresses": bool, "StoresPointers": bool})
    Reach = TypedDict("Reach", {"Uses": list[LocatedUse] | None, "Events": bool, "Tables": bool, "MayBeTables": bool})
    ForeignArguments = TypedDict("ForeignArguments", {"Pointers": list[int] | None, "Embedded": list[int] | None, "Digest": int, "Unreadable": bool})
    Node = TypedDict("Node", {"Kind": str, "Name": str, "Detail": str, "Parent": int})
    Unit = TypedDict("Unit", {"Code": str, "Path": str})
    CompileRequest = TypedDict("CompileRequest", {"Code": str, "Units": Sequence[Unit], "Names": Sequence[str], "Options": Sequence[str], "Dir": str})
    LoadRequest = TypedDict("LoadRequest", {"Binary": str, "Name": str, "Signature": str})
    Variable = TypedDict("Variable", {"Name": str, "Address": int, "Bytes": int})
    DescribeModuleReply = TypedDict("DescribeModuleReply", {"Names": list[str] | None, "Log": str, "Warns": bool})
    Attributes = TypedDict("Attributes", {"Registers": int, "LocalBytes": int, "SharedBytes": int, "ConstBytes": int, "MaxThreads": int})
    Stats = TypedDict("Stats", {"Allocated": int, "Cached": int, "Reserved": int, "PeakAllocated": int, "PeakReserved": int, "AllocationCount": int, "DeallocationCount": int})
    BlockInfo = TypedDict("BlockInfo", {"Address": int, "Size": int, "Requested": int, "State": str})
    Segment = TypedDict("Segment", {"Kind": int, "Address": int, "Size": int, "Blocks": list[BlockInfo] | None})
    Lane = TypedDict("Lane", {"Device": str, "ID": int, "Name": str})
    Span = TypedDict("Span", {"Kind": str, "Name": str, "Lane": Lane, "Start": int, "End": int, "Bytes": int, "Queued": int, "Thread": int})
    MemorySample = TypedDict("MemorySample", {"Time": int, "Device": str, "Kind": str, "Allocated": int, "Reserved": int})
    Timeline = TypedDict("Timeline", {"Spans": list[Span] | None, "Memory": list[MemorySample] | None, "DroppedSpans": int, "DroppedSamples": int})
    NameSummary = TypedDict("NameSummary", {"Kind": str, "Name": str, "Count": int, "Total": int, "Mean": int, "Min": int, "P50": int, "P90": int, "P99": int, "Max": int})
    CopySummary = TypedDict("CopySummary", {"Direction": str, "Count": int, "Bytes": int, "Time": int, "Bandwidth": float})
    StreamSummary = TypedDict("StreamSummary", {"Lane": Lane, "Busy": int, "Share": float})
    Summary = TypedDict("Summary", {"Duration": int, "Names": list[NameSummary] | None, "Copies": list[CopySummary] | None, "Streams": list[StreamSummary] | None, "Copying": int, "Overlap": float, "DroppedSpans": int, "DroppedSamples": int})
    DescribeStreamReply = TypedDict("DescribeStreamReply", {"Priority": int, "NonBlocking": bool, "Closed": bool, "Name": str})
    StreamPoolStats = TypedDict("StreamPoolStats", {"Size": int, "PeakSize": int, "Busy": int, "Outstanding": list[int] | None, "Requests": int, "Grown": int, "Shrunk": int})
    Tally = TypedDict("Tally", {"Current": int, "Peak": int, "Allocated": int, "Freed": int})
    LoanStats = TypedDict("LoanStats", {"Count": Tally, "Bytes": Tally, "Requested": Tally})
    AccountStats = TypedDict("AccountStats", {"All": LoanStats, "Small": LoanStats, "Large": LoanStats, "Reserved": Tally, "Refusals": int})
    LoanInfo = TypedDict("LoanInfo", {"Address": int, "Stream": int, "Size": int, "Requested": int, "Lent": bool, "Pools": list[Sequence[int]] | None})
    UsageReply = TypedDict("UsageReply", {"Streams": list[str] | None, "Memory": dict[str, int]})

def new_item_type(name: str, size: int, has_fields: bool, swapped: Sequence[Field]) -> int:
    return call("NewItemType", name, size, has_fields, dumps(swapped))
def view(buffer: int, item_type: int) -> int:
    return call("View", buffer, item_type)
def open_host_view(buffer: int, *, op: str, timeout: float | None) -> int:
    return wait("OpenHostView", op, timeout, buffer)
def host_view_address(view: int) -> int:
    return call("HostViewAddress", view)
def new_channel(stream: int, shape: Sequence[int], item_type: int, kind: int, slots: int, *, op: str = "", timeout: float | None = None) -> int:
    return call("NewChannel", stream, dumps(shape), item_type, kind, slots, op=op, timeout=timeout)
def channel_length(id: int) -> int:
    return call("ChannelLength", id)
def close_channel(id: int) -> None:
    call("CloseChannel", id)
def request_turn(receiver: Callable[[int], object], id: int, stream: int, consuming: bool) -> None:
    acquire(receiver, "RequestTurn", id, stream, consuming)
def begin_turn(id: int, *, op: str, timeout: float | None) -> int:
    return wait("BeginTurn", op, timeout, id)
def end_turn(id: int, commit: bool) -> None:
    call("EndTurn", id, commit)
def check_kernels(receiver: Callable[[int], object], enabled: bool) -> None:
    acquire(receiver, "CheckKernels", enabled)
def overdue_finding() -> None:
    call("OverdueFinding")
def prefetch(stream: int, buffer: int, to_host: bool) -> None:
    call("Prefetch", stream, buffer, to_host)
def add_search_paths(folders: Sequence[str]) -> None:
    call("AddSearchPaths", dumps(folders))
def open_device(spec: str, *, op: str = "", timeout: float | None = None) -> OpenDeviceReply:
    return take_reply(call("OpenDevice", spec, op=op, timeout=timeout))
def devices(*, op: str = "", timeout: float | None = None) -> list[str] | None:
    return take_reply(call("Devices", op=op, timeout=timeout))
def cuda_available(*, op: str = "", timeout: float | None = None) -> bool:
    return call("CUDAAvailable", op=op, timeout=timeout) != 0
def diagnose(*, op: str = "", timeout: float | None = None) -> list[Finding] | None:
    return take_reply(call("Diagnose", op=op, timeout=timeout))
def default_stream(device: int) -> int:
    return call("DefaultStream", device)
def priority_range(device: int, *, op: str = "", timeout: float | None = None) -> list[int] | None:
    return take_reply(call("PriorityRange", device, op=op, timeout=timeout))
def can_access_peer(device: int, other: int) -> bool:
    return call("CanAccessPeer", device, other) != 0
def free_memory(device: int) -> int:
    return call("FreeMemory", device)
def synchronize_device(device: int, *, op: str, timeout: float | None) -> None:
    wait("SynchronizeDevice", op, timeout, device)
def tune_transfers(device: int, *, op: str = "", timeout: float | None = None) -> list[Rate] | None:
    return take_reply(call("TuneTransfers", device, op=op, timeout=timeout))
def describe_event(event: int) -> DescribeEventReply:
    return take_reply(call("DescribeEvent", event))
def elapsed_time(start: int, end: int, *, op: str, timeout: float | None) -> float:
    return take_reply(wait("ElapsedTime", op, timeout, start, end))
def new_gate() -> int:
    return call("NewGate")
def gate_is_open(gate: int) -> bool:
    return call("GateIsOpen", gate) != 0
def is_read_only(buffer: int) -> bool:
    return call("IsReadOnly", buffer) != 0
def wait_buffer(stream: int, buffer: int, *, op: str, timeout: float | None) -> None:
    wait("WaitBuffer", op, timeout, stream, buffer)
def external_stream(device: int, handle: int, for_user: bool) -> int:
    return call("ExternalStream", device, handle, for_user)
def locate(device: int, address: int) -> int:
    return call("Locate", device, address)
def stand_in_for(graph: int, stream: int) -> None:
    call("StandInFor", graph, stream)
def record_stood_for(graph: int) -> None:
    call("RecordStoodFor", graph)
def graph_digest(graph: int) -> int:
    return take_reply(call("GraphDigest", graph))
def graph_spared(graph: int) -> int:
    return call("GraphSpared", graph)
def any_gate_closed() -> bool:
    return call("AnyGateClosed") != 0
def graph_reach(graph: int) -> Reach:
    return take_reply(call("GraphReach", graph))
def postpone_events(graph: int, end: int) -> None:
    call("PostponeEvents", graph, end)
def whole_buffer(buffer: int) -> int:
    return call("WholeBuffer", buffer)
def buffer_sharing(buffer: int) -> int:
    return call("BufferSharing", buffer)
def buffer_addressed(buffer: int) -> bool:
    return call("BufferAddressed", buffer) != 0
def open_gates() -> None:
    call("OpenGates")
def prepare_exit() -> None:
    call("PrepareExit")
def begin_foreign_scope(index: int, high: int, low: int, thread: int) -> None:
    call("BeginForeignScope", index, high, low, thread)
def format_bytes(size: int) -> str:
    return take_reply(call("FormatBytes", size))
def size_unit(size: int) -> int:
    return call("SizeUnit", size)
def record_foreign(graph: int, stream: int) -> None:
    call("RecordForeign", graph, stream)
def pause_foreign(graph: int) -> None:
    call("PauseForeign", graph)
def foreign_operations(graph: int) -> int:
    return call("ForeignOperations", graph)
def foreign_arguments(graph: int, first: int) -> ForeignArguments:
    return take_reply(call("ForeignArguments", graph, first))
def begin_empty_capture(stream: int) -> None:
    call("BeginEmptyCapture", stream)
def is_exported(stream: int) -> bool:
    return call("IsExported", stream) != 0
def new_graph_pool() -> int:
    return call("NewGraphPool")
def new_graph(stream: int, mode: str, parallel: bool, pool: int) -> int:
    return call("NewGraph", stream, mode, parallel, pool)
def begin_capture(graph: int) -> None:
    call("BeginCapture", graph)
def reserve_temporaries(graph: int, *, op: str, timeout: float | None) -> None:
    wait("ReserveTemporaries", op, timeout, graph)
def end_capture(graph: int) -> int:
    return call("EndCapture", graph)
def abort_capture(graph: int) -> None:
    call("AbortCapture", graph)
def reset_graph(graph: int) -> None:
    call("ResetGraph", graph)
def graph_state(graph: int) -> str:
    return take_reply(call("GraphState", graph))
def graph_nodes(graph: int) -> list[Node] | None:
    return take_reply(call("GraphNodes", graph))
def graph_programmatic_edges(graph: int) -> list[Sequence[int]] | None:
    return take_reply(call("GraphProgrammaticEdges", graph))
def graph_edges(graph: int) -> list[Sequence[int]] | None:
    return take_reply(call("GraphEdges", graph))
def graph_dot(graph: int) -> str:
    return take_reply(call("GraphDOT", graph))
def replace(graph: int, pairs: int, count: int) -> None:
    call("Replace", graph, pairs, count)
def begin_body(graph: int, flag: int, loop: bool) -> None:
    call("BeginBody", graph, flag, loop)
def end_body(graph: int) -> None:
    call("EndBody", graph)
def new_inbox() -> int:
    return call("NewInbox")
def inbox_descriptor(id: int) -> int:
    return call("InboxDescriptor", id)
def watch(id: int, number: int, target: int) -> None:
    call("Watch", id, number, target)
def next_finished(id: int) -> int:
    return call("NextFinished", id)
def end_watch(id: int, number: int) -> None:
    call("EndWatch", id, number)
def buffer_handle(buffer: int, keep: int, given: int, *, op: str, timeout: float | None) -> str:
    return take_reply(wait("BufferHandle", op, timeout, buffer, keep, given))
def event_handle(event: int) -> str:
    return take_reply(call("EventHandle", event))
def handle_device(handle: str, *, op: str = "", timeout: float | None = None) -> str:
    return take_reply(call("HandleDevice", handle, op=op, timeout=timeout))
def open_buffer_handle(handle: str, item_type: int, *, op: str = "", timeout: float | None = None) -> int:
    return call("OpenBufferHandle", handle, item_type, op=op, timeout=timeout)
def open_event_handle(handle: str, *, op: str = "", timeout: float | None = None) -> int:
    return call("OpenEventHandle", handle, op=op, timeout=timeout)
def in_buffer(address: int, size: int) -> bool:
    return call("InBuffer", address, size) != 0
def finish_shared_work(*, op: str, timeout: float | None) -> None:
    wait("FinishSharedWork", op, timeout)
def compile(device: int, source: CompileRequest, *, op: str = "", timeout: float | None = None) -> int:
    return call("Compile", device, dumps(source), op=op, timeout=timeout)
def load(device: int, image: LoadRequest, *, op: str = "", timeout: float | None = None) -> int:
    return call("Load", device, dumps(image), op=op, timeout=timeout)
def find_kernel(module: int, name: str) -> int:
    return call("FindKernel", module, name)
def find_symbol(module: int, name: str, device: int) -> int:
    return call("FindSymbol", module, name, device)
def module_variables(module: int) -> list[Variable] | None:
    return take_reply(call("ModuleVariables", module))
def load_again(module: int, *, op: str = "", timeout: float | None = None) -> int:
    return call("LoadAgain", module, op=op, timeout=timeout)
def kernel_signature(kernel: int) -> str:
    return take_reply(call("KernelSignature", kernel))
def describe_module(module: int) -> DescribeModuleReply:
    return take_reply(call("DescribeModule", module))
def module_ptx(module: int) -> str:
    return take_reply(call("ModulePTX", module))
def module_cubin(module: int) -> str:
    return take_reply(call("ModuleCubin", module))
def kernel_attributes(kernel: int) -> Attributes:
    return take_reply(call("KernelAttributes", kernel))
def kernel_occupancy(id: int, x: int, y: int, z: int, shared_memory: int) -> int:
    return take_reply(call("KernelOccupancy", id, x, y, z, shared_memory))
def suggest_block(kernel: int, shared_memory: int) -> int:
    return take_reply(call("SuggestBlock", kernel, shared_memory))
def kernel_handle(kernel: int) -> int:
    return take_reply(call("KernelHandle", kernel))
def new_tensor_map(buffer: int, box: Sequence[int], swizzle: int, nan: bool) -> int:
    return call("NewTensorMap", buffer, dumps(box), swizzle, nan)
def memory_stats(device: int, kind: int) -> Stats:
    return take_reply(call("MemoryStats", device, kind))
def memory_snapshot(device: int) -> list[Segment] | None:
    return take_reply(call("MemorySnapshot", device))
def reset_peak(device: int) -> None:
    call("ResetPeak", device)
def memory_limit(device: int) -> int | None:
    return take_reply(call("MemoryLimit", device))
def set_memory_limit(device: int, limit: int) -> None:
    call("SetMemoryLimit", device, limit)
def clear_memory_limit(device: int) -> None:
    call("ClearMemoryLimit", device)
def empty_cache(device: int, *, op: str = "", timeout: float | None = None) -> None:
    call("EmptyCache", device, op=op, timeout=timeout)
def trim_cache(device: int, keep: int, *, op: str = "", timeout: float | None = None) -> None:
    call("TrimCache", device, keep, op=op, timeout=timeout)
def libraries_met(stream: int) -> int:
    return call("LibrariesMet", stream)
def wait_for_room(stream: int) -> int:
    return call("WaitForRoom", stream)
def begin_external(receiver: Callable[[int], object], stream: int, operands: Sequence[Sequence[int]]) -> None:
    acquire(receiver, "BeginExternal", stream, dumps(operands))
def set_warn_after(nanoseconds: int) -> None:
    call("SetWarnAfter", nanoseconds)
def check_pipeline(stages: int, depth: int) -> None:
    call("CheckPipeline", stages, depth)
def start_pipeline(after: int, stages: int, depth: int, read_ahead: bool) -> int:
    return call("StartPipeline", after, stages, depth, read_ahead)
def pipeline_streams(run: int) -> list[int] | None:
    return take_reply(call("PipelineStreams", run))
def next_pipeline_step(run: int, can_feed: bool) -> int:
    return call("NextPipelineStep", run, can_feed)
def feed_pipeline(run: int, batch: int, size: int, *, op: str, timeout: float | None) -> None:
    wait("FeedPipeline", op, timeout, run, batch, size)
def pipeline_inputs(run: int, ids: int, count: int, *, op: str, timeout: float | None) -> None:
    wait("PipelineInputs", op, timeout, run, ids, count)
def pass_pipeline_stage(run: int, ids: int, count: int, *, op: str, timeout: float | None) -> None:
    wait("PassPipelineStage", op, timeout, run, ids, count)
def pipeline_result(run: int, ids: int, count: int, *, op: str, timeout: float | None) -> bool:
    return wait("PipelineResult", op, timeout, run, ids, count) != 0
def wait_for_pipeline(run: int, *, op: str, timeout: float | None) -> None:
    wait("WaitForPipeline", op, timeout, run)
def end_pipeline_input(run: int) -> None:
    call("EndPipelineInput", run)
def fail_pipeline_step(run: int) -> None:
    call("FailPipelineStep", run)
def stop_pipeline(run: int) -> None:
    call("StopPipeline", run)
def close_pipeline(run: int) -> None:
    call("ClosePipeline", run)
def start_profile(receiver: Callable[[int], object], max_spans: int) -> None:
    acquire(receiver, "StartProfile", max_spans)
def await_profile(id: int, *, op: str, timeout: float | None) -> None:
    wait("AwaitProfile", op, timeout, id)
def profile_timeline(id: int) -> Timeline:
    return take_reply(call("ProfileTimeline", id))
def profile_summary(id: int) -> Summary:
    return take_reply(call("ProfileSummary", id))
def profile_trace(id: int) -> str:
    return take_reply(call("ProfileTrace", id))
def annotate(receiver: Callable[[int], object], name: str) -> None:
    acquire(receiver, "Annotate", dumps(name))
def check_races(receiver: Callable[[int], object], enabled: bool) -> None:
    acquire(receiver, "CheckRaces", enabled)
def checking_races() -> bool:
    return call("CheckingRaces") != 0
def describe_stream(stream: int) -> DescribeStreamReply:
    return take_reply(call("DescribeStream", stream))
def stream_handle(stream: int, for_user: bool) -> int:
    return call("StreamHandle", stream, for_user)
def new_stream_pool(device: int, size: int, max_size: int, priority: int, idle_time: int) -> int:
    return call("NewStreamPool", device, size, max_size, priority, idle_time)
def get_pool_stream(pool: int, after: int) -> int:
    return call("GetPoolStream", pool, after)
def mark_for_pool(pool: int, after: int) -> int:
    return call("MarkForPool", pool, after)
def acquire_pool_stream(pool: int, *, op: str, timeout: float | None) -> int:
    return wait("AcquirePoolStream", op, timeout, pool)
def put_pool_stream(pool: int, stream: int) -> None:
    call("PutPoolStream", pool, stream)
def take_retired_streams(pool: int) -> list[int] | None:
    return take_reply(call("TakeRetiredStreams", pool))
def stream_pool_stats(pool: int) -> StreamPoolStats:
    return take_reply(call("StreamPoolStats", pool))
def synchronize_stream_pool(pool: int, *, op: str, timeout: float | None) -> None:
    wait("SynchronizeStreamPool", op, timeout, pool)
def close_stream_pool(pool: int) -> None:
    call("CloseStreamPool", pool)
def new_task_graph() -> int:
    return call("NewTaskGraph")
def add_task(graph: int, after: Sequence[int]) -> None:
    call("AddTask", graph, dumps(after))
def start_tasks(graph: int, stream: int) -> list[int] | None:
    return take_reply(call("StartTasks", graph, stream))
def next_task(graph: int, failed: int, *, op: str, timeout: float | None) -> int:
    return wait("NextTask", op, timeout, graph, failed)
def finish_tasks(graph: int) -> None:
    call("FinishTasks", graph)
def torch_stats(index: int) -> AccountStats:
    return take_reply(call("TorchStats", index))
def torch_blocks(index: int) -> list[LoanInfo] | None:
    return take_reply(call("TorchBlocks", index))
def reset_torch_peak(index: int) -> None:
    call("ResetTorchPeak", index)
def reset_torch_totals(index: int) -> None:
    call("ResetTorchTotals", index)
def set_torch_cap(index: int, bytes: int) -> None:
    call("SetTorchCap", index, bytes)
def reallocate_for_torch(index: int, high: int, low: int, addresses: Sequence[int]) -> None:
    call("ReallocateForTorch", index, high, low, dumps(addresses))
def usage() -> UsageReply:
    return take_reply(call("Usage"))
