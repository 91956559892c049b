package cuda

/*
#cgo noescape launch_kernel
#cgo nocallback launch_kernel
#cgo noescape launch_by_address
#cgo nocallback launch_by_address
#cgo noescape launch_dependent
#cgo nocallback launch_dependent
#cgo noescape write_bytes
#cgo nocallback write_bytes
#cgo noescape copy_memory
#cgo nocallback copy_memory
#cgo nocallback set_memory
#cgo nocallback record_event
#cgo nocallback wait_event
#cgo nocallback query_stream
#cgo nocallback stream_capture_status
#cgo noescape launch_graph
#cgo nocallback launch_graph
#include "call.h"

static Result create_stream(Handle context, int priority, _Bool non_blocking) {
  Result r = {0};
  unsigned flags = non_blocking ? STREAM_NON_BLOCKING : 0;
  r.status = GUARDED(context, CU(cuStreamCreateWithPriority)(&r.value, flags, priority));
  return r;
}
typedef struct {
  int status, priority;
  unsigned flags;
  Handle context;
} StreamFacts;
static StreamFacts describe_stream(Handle context, Handle stream) {
  StreamFacts f = {0};
  f.status = GUARDED(context, CU(cuStreamGetCtx)(stream, &f.context)
                                  ?: CU(cuStreamGetFlags)(stream, &f.flags)
                                  ?: CU(cuStreamGetPriority)(stream, &f.priority));
  return f;
}
static int query_stream(Handle context, Handle stream) {
  return BY_HANDLE(context, stream, RELAXED(CU(cuStreamQuery)(stream)));
}
static Result stream_capture_status(Handle context, Handle stream) {
  int capture = 0;
  int status = BY_HANDLE(context, stream, CU(cuStreamIsCapturing)(stream, &capture));
  return (Result){status, capture};
}
static int record_event(Handle context, Handle stream, Handle event) {
  return BY_HANDLE(context, stream, CU(cuEventRecord)(event, stream));
}
static int wait_event(Handle context, Handle stream, Handle event) {
  return BY_HANDLE(context, stream, CU(cuStreamWaitEvent)(stream, event, 0));
}
static int wait_value(Handle context, Handle stream, Handle address, uint32_t value) {
  return IN_CONTEXT(context, CU(cuStreamWaitValue32_v2)(stream, address, value, WAIT_VALUE_GEQ));
}
// These three store their status, which spares cgo two look-ups of the goroutine's stack.
static void launch_kernel(Handle context, Handle stream, Handle function, const uint32_t* grid,
                          const uint32_t* block, uint32_t shared, const unsigned char* args, size_t size,
                          int* status) {
  PACKED_ARGUMENTS(extra, args, size);
  *status = BY_STREAM(context, stream, CU(cuLaunchKernel)(function, grid[0], grid[1], grid[2], block[0], block[1],
                                                          block[2], shared, stream, NULL, extra));
}
static void launch_dependent(Handle context, Handle stream, Handle function, const uint32_t* grid, const uint32_t* block,
                             uint32_t shared, unsigned char* args, size_t size, const uint32_t* offsets, size_t count,
                             int* status) {
  LaunchAttribute overlap = {LAUNCH_PROGRAMMATIC_SERIALIZATION, {1}};
  LaunchConfig config = {{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, shared, stream, &overlap, 1};
  PACKED_ARGUMENTS(extra, args, size);
  ARGUMENT_ADDRESSES(addresses, args, offsets, count);
  *status = BY_STREAM(context, stream, CU(cuLaunchKernelEx)(&config, function, count ? addresses : NULL, count ? NULL : extra));
}
static void launch_graph(Handle context, Handle stream, Handle graph, int* status) {
  *status = BY_STREAM(context, stream, CU(cuGraphLaunch)(graph, stream));
}
static int launch_by_address(Handle context, Handle stream, Handle function, const uint32_t* grid, const uint32_t* block,
                             uint32_t shared, unsigned char* args, const uint32_t* offsets, size_t count) {
  ARGUMENT_ADDRESSES(addresses, args, offsets, count);
  return BY_STREAM(context, stream, CU(cuLaunchKernel)(function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                                       shared, stream, addresses, NULL));
}
static int write_bytes(Handle context, Handle stream, Handle dst, const unsigned char* data, size_t size) {
  return GUARDED(context, CU(cuMemcpyHtoDAsync_v2)(dst, data, size, stream));
}
static int queue_copy(Handle stream, const CopyParams* p, _Bool with_host) {
  int linear = p->height == 1 && p->depth == 1 && !with_host, peer = p->src.context != 0;
  if (!linear) return peer ? CU(cuMemcpy3DPeerAsync)(p, stream) : CU(cuMemcpy3DAsync_v2)(p, stream);
  if (!peer) return CU(cuMemcpyAsync)(p->dst.address, p->src.address, p->width, stream);
  return CU(cuMemcpyPeerAsync)(p->dst.address, p->dst.context, p->src.address, p->src.context, p->width, stream);
}
static int copy_memory(Handle context, Handle stream, const CopyParams* params, _Bool with_host) {
  return IN_CONTEXT(context, queue_copy(stream, params, with_host));
}
static int set_memory(Handle context, Handle stream, MemsetParams p) {
  return IN_CONTEXT(context,
      p.element_size == 1   ? CU(cuMemsetD8Async)(p.address, p.value, p.width, stream)
      : p.element_size == 2 ? CU(cuMemsetD16Async)(p.address, p.value, p.width, stream)
                            : CU(cuMemsetD32Async)(p.address, p.value, p.width, stream));
}
*/
import "C"

import "unsafe"

// Stream is a CUstream.
type Stream uintptr

// LegacyStream is every context's default stream.
const LegacyStream Stream = C.STREAM_LEGACY

// Host is the Device that prefetches to the host.
const Host Device = -1

// NewStream creates a stream. The driver clamps the priority.
func (c Context) NewStream(priority int, nonBlocking bool) (Stream, Status) {
	r := C.create_stream(C.Handle(c), C.int(priority), C._Bool(nonBlocking))
	return Stream(r.value), Status(r.status)
}

// DestroyStream releases s.
func (c Context) DestroyStream(s Stream) Status {
	return Status(C.guarded_cuStreamDestroy_v2(C.Handle(c), C.Handle(s)))
}

// StreamFacts says how a stream was made.
type StreamFacts struct {
	Context     Context
	Priority    int
	NonBlocking bool
}

// DescribeStream asks about a live stream of any context.
func (c Context) DescribeStream(s Stream) (StreamFacts, Status) {
	f := C.describe_stream(C.Handle(c), C.Handle(s))
	return StreamFacts{Context(f.context), int(f.priority), f.flags&C.STREAM_NON_BLOCKING != 0}, Status(f.status)
}

// QueryStream returns NotReady while s has unfinished work.
func (c Context) QueryStream(s Stream) Status {
	return Status(C.query_stream(C.Handle(c), C.Handle(s)))
}

// IsCapturing reports whether s is in a capture. The legacy stream gives CaptureImplicit while a
// blocking stream is.
func (c Context) IsCapturing(s Stream) (bool, Status) {
	r := C.stream_capture_status(C.Handle(c), C.Handle(s))
	return r.value != 0, Status(r.status)
}

// Record makes e stand for the work queued on s.
func (c Context) Record(s Stream, e Event) Status {
	return Status(C.record_event(C.Handle(c), C.Handle(s), C.Handle(e)))
}

// WaitEvent holds s until e's current record has finished.
func (c Context) WaitEvent(s Stream, e Event) Status {
	return Status(C.wait_event(C.Handle(c), C.Handle(s), C.Handle(e)))
}

// WaitValue holds s until the pinned word at address has reached value, counting with wrap-around.
func (c Context) WaitValue(s Stream, address uintptr, value uint32) Status {
	return Status(C.wait_value(C.Handle(c), C.Handle(s), C.Handle(address), C.uint32_t(value)))
}

// Launch queues a kernel with packed arguments.
func (c Context) Launch(s Stream, f Function, grid, block *[3]uint32, sharedMemory uint32, args []byte) Status {
	var status C.int
	C.launch_kernel(C.Handle(c), C.Handle(s), C.Handle(f), (*C.uint32_t)(&grid[0]), (*C.uint32_t)(&block[0]),
		C.uint32_t(sharedMemory), cBytes(args), C.size_t(len(args)), &status)
	return Status(status)
}

// LaunchByAddress is Launch for arguments that the driver lays out itself. Each starts at its offset
// in args.
func (c Context) LaunchByAddress(s Stream, f Function, grid, block *[3]uint32, sharedMemory uint32, args []byte, offsets []uint32) Status {
	return Status(C.launch_by_address(C.Handle(c), C.Handle(s), C.Handle(f), (*C.uint32_t)(&grid[0]), (*C.uint32_t)(&block[0]),
		C.uint32_t(sharedMemory), cBytes(args), (*C.uint32_t)(unsafe.SliceData(offsets)), C.size_t(len(offsets))))
}

// LaunchDependent is Launch, or with offsets LaunchByAddress, for a kernel that waits for the stream's
// last one by itself.
func (c Context) LaunchDependent(s Stream, f Function, grid, block *[3]uint32, sharedMemory uint32, args []byte, offsets []uint32) Status {
	var status C.int
	C.launch_dependent(C.Handle(c), C.Handle(s), C.Handle(f), (*C.uint32_t)(&grid[0]), (*C.uint32_t)(&block[0]), C.uint32_t(sharedMemory),
		cBytes(args), C.size_t(len(args)), (*C.uint32_t)(unsafe.SliceData(offsets)), C.size_t(len(offsets)), &status)
	return Status(status)
}

// Replay queues an executable graph.
func (c Context) Replay(s Stream, g *Graph) Status {
	var status C.int
	C.launch_graph(C.Handle(c), C.Handle(s), g.executable, &status)
	return Status(status)
}

// Write queues a copy from ordinary memory, which the driver has read by the time it returns.
func (c Context) Write(s Stream, dst uintptr, data []byte) Status {
	return Status(C.write_bytes(C.Handle(c), C.Handle(s), C.Handle(dst), cBytes(data), C.size_t(len(data))))
}

// Copy describes a copy for the driver's copy engines. Each side has RowPitch bytes from row to
// row and SliceRows rows from slice to slice. The contexts are set only for a stream's copy of another
// device's memory. A graph's node takes none.
type Copy struct {
	Dst, Src             CopySide
	Width, Height, Depth int64
	PeerAndHost          bool // the contexts are set, and one side is no device's memory
}

// CopySide is the source or the destination of a Copy.
type CopySide struct {
	Address             uintptr
	RowPitch, SliceRows int64
	Context             Context
}

func (s *CopySide) params() C.CopySide {
	return C.CopySide{
		memory_type: C.MEMORY_TYPE_UNIFIED, address: C.Handle(s.Address), context: C.Handle(s.Context),
		pitch: C.size_t(s.RowPitch), height: C.size_t(s.SliceRows),
	}
}

func (c *Copy) params() C.CopyParams {
	return C.CopyParams{
		dst: c.Dst.params(), src: c.Src.params(),
		width: C.size_t(c.Width), height: C.size_t(c.Height), depth: C.size_t(c.Depth),
	}
}

// Copy queues a copy.
func (c Context) Copy(s Stream, copy *Copy) Status {
	params := copy.params()
	return Status(C.copy_memory(C.Handle(c), C.Handle(s), &params, C._Bool(copy.PeerAndHost)))
}

// Memset describes Count elements of Size 1, 2 or 4 bytes, at an address aligned to that size.
type Memset struct {
	Address     uintptr
	Count       int64
	Value, Size uint32
}

func (m *Memset) params() C.MemsetParams {
	return C.MemsetParams{
		address: C.Handle(m.Address), value: C.unsigned(m.Value), element_size: C.unsigned(m.Size),
		width: C.size_t(m.Count), height: 1,
	}
}

// Memset queues a memset.
func (c Context) Memset(s Stream, m *Memset) Status {
	return Status(C.set_memory(C.Handle(c), C.Handle(s), m.params()))
}

// Prefetch queues the migration of managed memory.
func (c Context) Prefetch(s Stream, address uintptr, size int64, to Device) Status {
	return Status(C.guarded_cuMemPrefetchAsync(C.Handle(c), C.Handle(address), C.size_t(size), C.int(to), C.Handle(s)))
}
