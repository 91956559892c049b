package xpuruntime

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// StreamConfig describes a new stream.
type StreamConfig struct {
	// Priority is more urgent the lower it is, and is clamped to the device's range.
	Priority int
	// NonBlocking frees the stream from ordering against the default stream.
	NonBlocking bool
	// Name labels the stream for people.
	Name string
}

// Stream is an ordered queue of asynchronous work on one device.
type Stream struct {
	queue  *queue
	name   string
	number int         // counts the streams made, from 1; 0 for a default one
	closed atomic.Bool // set under the ledger
}

// NewStream returns a stream that is distinct from every other live one.
func (d *Device) NewStream(config StreamConfig) (*Stream, error) {
	priority := min(max(config.Priority, d.info.GreatestPriority), d.info.LeastPriority)
	q, err := d.takeQueue(queueClass{priority: priority, nonBlocking: config.NonBlocking})
	if err != nil {
		return nil, fault.During("create stream", err)
	}
	return q.serve(config.Name), nil
}

var streamsMade atomic.Int64

// serve returns the Stream that the queue works for from now on.
func (q *queue) serve(name string) *Stream {
	s := &Stream{queue: q, name: name}
	if !q.legacy {
		s.number = int(streamsMade.Add(1))
	}
	q.owner.Store(s)
	return s
}

// OpenStreams returns the streams of every device that have been made and not closed, oldest first.
func OpenStreams() (open []*Stream) {
	for _, q := range liveQueues() {
		if s := q.owner.Load(); s != nil && !q.legacy && q.borrowed == nil && !s.Closed() {
			open = append(open, s)
		}
	}
	slices.SortFunc(open, func(a, b *Stream) int { return a.number - b.number })
	return open
}

// String names the stream for people, as errors and profiles do.
func (s *Stream) String() string {
	switch {
	case s.queue.legacy:
		return "the default stream of " + s.Device().String()
	case s.name != "":
		return fmt.Sprintf("stream %q", s.name)
	}
	return fmt.Sprintf("stream %d", s.number)
}

// Device returns the device that the stream works on.
func (s *Stream) Device() *Device { return s.queue.device }

// Priority returns the priority in effect.
func (s *Stream) Priority() int { return s.queue.priority }

// NonBlocking reports whether the stream is free from ordering against the default stream.
func (s *Stream) NonBlocking() bool { return s.queue.nonBlocking }

// Name returns the name given at creation.
func (s *Stream) Name() string { return s.name }

// Closed reports whether the stream has been closed.
func (s *Stream) Closed() bool { return s.closed.Load() }

// IsCapturing reports whether the stream's work is being recorded into a graph.
func (s *Stream) IsCapturing() bool {
	return s.orStandIn().queue.lane.Load() != nil && !s.closed.Load()
}

// Handle lends the stream to other libraries, as a CUstream. Nothing says when they are done with
// it, so the handle stays valid for the life of the process, though after Close it may serve a later
// stream. While the stream captures, the work that they queue on it is recorded too.
func (s *Stream) Handle() (uintptr, error) {
	s = s.orStandIn()
	q := s.queue
	ledger.Lock()
	closed := s.closed.Load()
	if !closed {
		q.lend()
	}
	ledger.Unlock()
	if closed {
		return 0, fault.During("stream handle", errStreamClosed)
	}
	if q.lane.Load() != nil {
		q.submit.Lock()
		defer q.submit.Unlock()
		if err := q.tapIfLent(); err != nil {
			return 0, fault.During("stream handle", err)
		}
	}
	return q.raw.Handle(), nil
}

// Lent reports whether other libraries may have the stream's handle.
func (s *Stream) Lent() bool { return s.queue.lent.Load() }

// Close releases the stream. Its queued work still runs. The default stream stays open.
func (s *Stream) Close() error {
	if s.IsCapturing() {
		return fault.During("close stream", fault.New(ErrCapture, "the stream is capturing; end the capture first"))
	}
	s.Release()
	return nil
}

// Release is Close that never refuses: a capture keeps what it has recorded on the stream.
func (s *Stream) Release() {
	if s.queue.legacy {
		return
	}
	ledger.Lock()
	wasOpen := !s.closed.Swap(true)
	if wasOpen {
		s.queue.retire()
	}
	ledger.Unlock()
	if wasOpen {
		s.queue.unuse()
	}
}

// Query reports whether all the stream's work has finished.
func (s *Stream) Query() (bool, error) {
	work := s.queue.awaited()
	idle, err := s.query()
	work.finishedIf(idle)
	return idle, err
}

// query is Query for the runtime's own ends. The user's program learns nothing, so it is no order.
func (s *Stream) query() (bool, error) {
	if err := s.checkObservable(); err != nil {
		return false, fault.During("query stream", err)
	}
	idle, err := s.queue.idle()
	return idle && err == nil, fault.During("query stream", err)
}

// Synchronize waits for the work queued so far.
func (s *Stream) Synchronize(ctx context.Context) error {
	err := s.checkObservable()
	if err == nil {
		err = s.queue.drain(ctx)
	}
	return fault.During("synchronize stream", err)
}

// checkObservable says why the host may not ask about the stream's progress now.
func (s *Stream) checkObservable() error {
	switch {
	case s.closed.Load():
		return errStreamClosed
	case s.queue.lane.Load() != nil:
		return fault.New(ErrCapture, "the stream is capturing, so its work has not run; "+
			"end the capture and replay the graph first")
	case s.queue.foreignCapture():
		return errForeignCapture
	}
	return checkHostWait()
}
