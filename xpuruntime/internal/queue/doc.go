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
//
// # Fences
//
// An event for each operation would add a fifth to the cost of a launch. A fence that is placed
// late also covers whatever the stream has queued since. That is safe, but it must not make a wait
// endless. So earlier work is fenced before a gate, and before a kernel that may poll: one that is
// unordered or takes a volatile pointer. It is fenced on every wait while either is pending, and
// when work passes from the legacy stream to a blocking one. Copies of pinned and managed memory
// are fenced at once, since the host wants those bytes back soon, and so are the next few uses of a
// buffer that has needed an added wait.
//
// Calls that would change nothing skip the driver: a query of finished work, a wait that was
// already made, or a record with no new work before it. The last holds only for a non-blocking
// stream, because a blocking one also follows the legacy stream. None holds for an exported stream.
//
// # Back-pressure
//
// A hardware queue is full at about 1,020 entries, 4 MiB of commands, or 56 operations that
// interrupt the host. Meanwhile no thread can make an event or allocate. The backend gives the
// capacity and the load of a graph. Waits, and records without timing, take no room. A fence at
// each quarter of the capacity tells how far the stream has come. The count cannot vouch for a call
// in three cases (backlog.go):
//
//   - The operation is larger than the room left.
//   - Busy streams may share a hardware queue: their loads together pass its capacity, and there
//     are more of them than queues.
//   - Another library works on the stream. Each microsecond outside our calls counts as one entry
//     of theirs, until a fence or a query has covered it. The legacy stream counts once a thread is
//     seen with a current context.
//
// Another goroutine then makes the call (blocked_call.go), as a host operation that nothing may be
// queued behind. The device is far behind in each case, so the hand-off does not leave it idle.
//
// # Host semaphores
//
// A wait on a semaphore blocks a hardware queue that a GPU's streams share, so whatever signals it
// must need no work queued after it. The staging ring's copies would be such work. So on a GPU's
// stream a staged copy gets no semaphore: whoever queues behind it waits on the host, unless a gate
// is closed. And a copy between a GPU and the CPU device bounces through pinned memory
// (transfer/bounce.go), with its GPU steps in the stream itself.
//
// The driver cannot free memory or load code while a stream waits on an unsignaled semaphore. Those
// calls go through semaphore.WhileUnblocked, and frees that it refuses are made up for when the
// last is signaled.
//
// # Other libraries' work
//
// One point stands for all of their work so far (foreign_work.go). It costs no driver call, and
// keeps standing for later work until a fence or a query has covered it. It is what an import is
// ready after, and what an export leaves behind as its last use.
//
// A queue whose handle was read is never destroyed. It serves a new stream once the driver says
// that it is idle, and counts as exported again only if that stream gives the handle out
// (reuse.go). Each external handle has one queue, whose last user leaves a fence behind, because
// the library may destroy the stream after that.
package queue
