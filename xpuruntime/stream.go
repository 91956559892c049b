package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcheck"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

// Stream is an ordered queue of asynchronous work on one device.
type Stream queue.Stream

// Full reports whether queueing more would wait: the stream holds about 1,000 unfinished operations,
// or fewer large ones, or is [Stream.Copying].
func (s *Stream) Full() bool { return s.impl().Full() }

// Copying reports whether another goroutine's copy between an array and a GPU is under way on the
// stream, or it is [Stream.Blocked]. Even recording an event then waits, which needs no room otherwise.
func (s *Stream) Copying() bool { return s.impl().Queue().Barring() != nil }

// WaitForRoom waits until the stream is not [Stream.Full]. Calls that queue work do the same
// by themselves, but cannot be cancelled.
func (s *Stream) WaitForRoom(ctx context.Context) error { return s.impl().WaitForRoom(ctx) }

// DetachBlockedCalls keeps calls that queue work from blocking in the driver, whose queues other
// libraries and other streams can fill before a stream is [Stream.Full]. Such a call then returns
// after about 20 ms, with its work on the way, and the stream is Full until the driver has taken
// that. Call [Stream.WaitForDriver] before another library is to wait for the work.
func DetachBlockedCalls() { queue.DetachBlockedCalls() }

// Blocked reports whether the driver has yet to take work that was queued on the stream.
// See [DetachBlockedCalls].
func (s *Stream) Blocked() bool { return submit.Blocked(s.impl()) }

// WaitForDriver waits until the stream is not [Stream.Blocked]. Another library's wait for the whole
// device does not cover the work until then. So if ctx ends first, and such a library can reach that
// work's memory, the error is an [ErrRuntime] in place of the context's.
func (s *Stream) WaitForDriver(ctx context.Context) error { return submit.WaitForDriver(ctx, s.impl()) }

// WaitBuffer holds the stream's later work until all that is queued on the buffer's bytes has
// finished. A capture does not record the wait.
func (s *Stream) WaitBuffer(ctx context.Context, b *Buffer) error {
	return fault.During("wait for buffer", submit.WaitBuffer(ctx, s.impl(), b.impl()))
}

// Record makes event stand for the work queued so far. In a capture it marks a place that other
// streams can wait on to join the capture, and a timing event is recorded by every replay.
func (s *Stream) Record(event *Event) error {
	return fault.During("record event", submit.Record(s.impl(), event.impl()))
}

// RecordEvent records a new event, which the caller closes.
func (s *Stream) RecordEvent() (*Event, error) {
	event := new(s.Device().blankEvent())
	if err := s.Record(event); err != nil {
		return nil, err
	}
	return event, nil
}

// WaitEvent holds the stream's later work until the event's current record has finished. The
// event may be of any device. If it was recorded in a capture, the stream joins that capture.
func (s *Stream) WaitEvent(event *Event) error {
	return fault.During(fault.Spell("WaitEvent", "wait_event"), submit.WaitEvent(s.impl(), event.impl()))
}

// WaitStream holds the stream's later work until what is now queued on other has finished.
// If other is capturing, the stream joins that capture.
func (s *Stream) WaitStream(other *Stream) error {
	return fault.During(fault.Spell("WaitStream", "wait_stream"), submit.WaitStream(s.impl(), other.impl()))
}

// StreamConfig describes a new stream.
type StreamConfig struct {
	// Priority is more urgent the lower it is, and is clamped to the device's range.
	Priority int
	// NonBlocking frees the stream from ordering against the default stream.
	NonBlocking bool
	// Name labels the stream for people.
	Name string
}

// NewStream returns a stream that is distinct from every other live one.
func (d *Device) NewStream(config StreamConfig) (*Stream, error) {
	return asStream(d.impl().NewStream(queue.StreamConfig(config)))
}

// OpenStreams returns the streams of every device that have been made and not closed, oldest first.
func OpenStreams() (open []*Stream) {
	for _, s := range queue.OpenStreams() {
		open = append(open, (*Stream)(s))
	}
	return open
}

// String names the stream for people, as errors and profiles do.
func (s *Stream) String() string { return s.impl().String() }

// Device returns the device that the stream works on.
func (s *Stream) Device() *Device { return (*Device)(s.impl().Device()) }

// Priority returns the priority in effect.
func (s *Stream) Priority() int { return s.impl().Priority() }

// NonBlocking reports whether the stream is free from ordering against the default stream.
func (s *Stream) NonBlocking() bool { return s.impl().NonBlocking() }

// Name returns the name given at creation.
func (s *Stream) Name() string { return s.impl().Name() }

// Closed reports whether the stream has been closed.
func (s *Stream) Closed() bool { return s.impl().Closed() }

// IsCapturing reports whether the stream's work is being recorded into a graph.
func (s *Stream) IsCapturing() bool { return s.impl().IsCapturing() }

// Close releases the stream. Its queued work still runs. The default stream stays open.
func (s *Stream) Close() error {
	if s.IsCapturing() {
		return fault.During("close stream", fault.New(ErrCapture, "the stream is capturing; end the capture first"))
	}
	s.Release()
	return nil
}

// Release is Close that never refuses: a capture keeps what it has recorded on the stream.
func (s *Stream) Release() { memory.ReleaseStream(s.impl()) }

// Query reports whether all the stream's work has finished.
func (s *Stream) Query() (bool, error) { return s.impl().Query() }

// Synchronize waits for the work queued so far.
func (s *Stream) Synchronize(ctx context.Context) error {
	err := s.impl().CheckObservable()
	if err == nil {
		err = s.impl().Queue().Drain(ctx)
	}
	if err == nil {
		return kernelcheck.Overdue()
	}
	return fault.During("synchronize stream", err)
}
