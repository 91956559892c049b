package driver

import (
	"context"
	"time"
)

// Info holds the facts about a device.
type Info struct {
	Name        string
	TotalMemory int64
	Processors  int // multiprocessors, or cores

	// Major and Minor are the compute capability that kernels are compiled for.
	Major, Minor int

	// MaxSharedMemory is the most shared memory that one block can have, static and dynamic.
	MaxSharedMemory int

	// HostAccessible says that the host can read and write device memory directly.
	HostAccessible bool

	// ExclusiveManagedMemory says that the host may touch no managed memory while any kernel runs, as under WSL2.
	ExclusiveManagedMemory bool
}

// Device is one GPU, or one CPU device.
type Device interface {
	Memory
	Compiler

	Info() Info
	// PriorityRange bounds stream priorities; lower is more urgent.
	PriorityRange() (least, greatest int, err error)

	// LegacyStream returns the default stream. Each operation on it, event records and waits
	// included, follows all earlier work of blocking streams and precedes their later work.
	LegacyStream() Stream
	NewStream(priority int, nonBlocking bool) (Stream, error)
	NewEvent(timing bool) (Event, error)
	// NewBlockingEvent returns an event without timing whose Sleep ends promptly.
	NewBlockingEvent() (Event, error)
	NewHostSemaphore() (HostSemaphore, error)

	// NewGraph makes nodes executable. It keeps no reference to the slice or to bytes in it.
	NewGraph(nodes []Node) (Graph, error)

	// Synchronize waits for all work on the device, other libraries' included.
	Synchronize(ctx context.Context) error
}

// Stream is an ordered queue of asynchronous work. The runtime makes one queueing call at a time
// on a stream; Query may run beside it. A call may block while the queue is full. No call keeps
// a reference to its arguments' bytes.
type Stream interface {
	Launch(launch *Launch) error
	Copy(c *Copy) error
	Fill(fill *Fill) error
	Replay(graph Graph) error

	// Write queues a copy of at most MaxInlineWrite bytes of ordinary host memory to device
	// memory. It takes the bytes before it returns, and does not wait for earlier work.
	Write(dst uintptr, data []byte) error

	// Prefetch queues the migration of managed memory to the device, or to the host.
	Prefetch(address uintptr, size int64, toHost bool) error

	// Record makes event stand for the work queued so far, whatever it stood for before.
	Record(event Event) error
	// WaitEvent holds later work until the event's current record has finished. The event may
	// belong to another device of the same backend, and may be recorded again at once.
	WaitEvent(event Event) error
	// WaitHostSemaphore holds later work until the semaphore is signaled.
	WaitHostSemaphore(semaphore HostSemaphore) error

	// Query reports whether all queued work has finished. The legacy stream also answers for
	// the blocking streams.
	Query() (bool, error)

	// ForeignCapture reports whether another library's capture would take, or be spoiled by,
	// a call on this stream.
	ForeignCapture() bool

	// Handle identifies the stream to other libraries. Live streams have distinct handles.
	Handle() uintptr

	// Destroy releases an idle stream.
	Destroy()
}

// MaxInlineWrite is the most that Stream.Write takes.
const MaxInlineWrite = 64 << 10

// Event marks a place in a stream. One that was never recorded has finished.
type Event interface {
	Query() (bool, error)

	// Wait returns once the event has finished, or with ctx.Err(). A short wait adds no delay,
	// and a long one burns no core.
	Wait(ctx context.Context) error

	// Sleep is Wait for a goroutine in the background. However many sleep at once, they hold few
	// threads and use next to no core, so it may end late. A blocking event's need not heed ctx.
	Sleep(ctx context.Context) error

	// Since returns the milliseconds from start to this event. Both time, and have finished.
	Since(start Event) (float64, error)

	Destroy()
}

// HostTimed is a timing Event whose device runs on the host's clock.
type HostTimed interface {
	// Time returns when the event finished.
	Time() time.Time
}

// HostSemaphore is a one-shot signal from the host to streams of one device.
//
// While a stream waits on an unsignaled semaphore, Memory.Free, Memory.Unmap, Compiler.Load and
// Module.Unload may block until it is signaled, and so may Graph.Destroy. NewStream and NewGraph may
// refuse once they have made a few hundred. A GPU's streams share a few hardware queues, so when
// all of those are held or busy, unrelated work may be held too. So signaling one must not wait for
// any work that is queued on the device after it.
type HostSemaphore interface {
	// Signal releases the waiting streams, and the semaphore. It never blocks and is called once.
	Signal()
}

// A Backend is one kind of device. Streams can wait on events and copy only within one.
type Backend struct {
	Name  string
	Count func() (int, error)
	Open  func(index int) (Device, error)

	// Identify returns what a device is called in every process, without opening it.
	Identify func(index int) (string, error)
}
