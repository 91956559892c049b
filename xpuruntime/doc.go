// Package xpuruntime queues kernels and copies on CUDA GPUs, or on a CPU device that behaves the
// same, and orders them with streams, events and graphs.
//
// Open a [Device], make a [Stream], allocate each [Buffer] on it, compile a [Module] and launch
// its kernels. A [GraphCapture] records such work once and replays it cheaply.
//
// # Memory
//
// Every queued operation notes the bytes that it reads and writes, so a Buffer may be freed at any
// moment: its memory is reused only when no queued work, graph or [HostView] can tell.
//
// # Order
//
// A program gives the results that it would give if each call finished before the next began. Where two
// operations share a byte, one may write, and nothing orders them, the later one waits for the earlier,
// on the device. Nothing else waits. [Stream.Unordered] is the way out.
//
// # Lifetimes
//
// Nothing is released by the garbage collector. Close or Free what you make; those calls never
// wait and may be repeated. Any other use afterwards is an [ErrClosed].
//
// # Waiting
//
// Every call that waits takes a context and returns its error unchanged. The object stays usable,
// and the call may be made again.
//
// Calls that only queue work take no context, and block while the stream is [Stream.Full]. Where that
// must be cancellable, call [Stream.WaitForRoom] first. Recording an event without timing needs no room.
// The driver's own queue can fill sooner: see [DetachBlockedCalls].
//
// # Goroutines
//
// Every method may be called from any goroutine. Only [PipelineRun] and [TaskRun] take one caller at
// a time, and a [GraphCapture] that is not relaxed must end on the goroutine that began it.
//
// # Names for bindings
//
// Another language's binding cannot block, or be called back, as freely as a Go program. A name whose
// comment ends with "For bindings." exists for the Python package, as do the methods and constants of
// such a type. Go programs do not need these names, and any release may change or remove them.
package xpuruntime
