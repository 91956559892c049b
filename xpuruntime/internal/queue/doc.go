// Package queue keeps the order and the progress of a driver's streams. It knows no memory.
//
// A [Queue] is one driver stream, and a [Stream] a user's handle on it. Each operation gets a number
// on the queue's timeline, but no driver event. A [Fence], which is a pooled event, is recorded only
// when something has to wait, and a mark is a fence that the queue keeps to learn its own progress.
//
// Work that the host does in a stream's order is a [HostOp]. If anything is queued behind one, the
// stream waits on a host semaphore that its end signals. A [Gate] is a semaphore that the user signals.
//
// The driver blocks, beyond the reach of a context, when a hardware queue is full. So each operation
// has a load, a stream waits just short of its capacity, and a call that may block all the same is
// made on another goroutine.
//
// A stream is exported once its handle is known outside, and external if another library made it.
// Either may hold work that the timeline does not count.
//
// Packages above keep their own state for a queue or a device in a [Local]. Methods that the public
// package only forwards are documented there.
package queue
