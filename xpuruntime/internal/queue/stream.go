package queue

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
)

// StreamConfig is described at xpuruntime.StreamConfig.
type StreamConfig struct {
	Priority    int
	NonBlocking bool
	Name        string
}

// Stream is what xpuruntime.Stream stands for.
type Stream struct {
	queue  *Queue
	name   string
	number int         // counts the streams made, from 1; 0 for a default one
	closed atomic.Bool // set under lock.State
}

func (s *Stream) Queue() *Queue { return s.queue }
func (s *Stream) Number() int   { return s.number }

func (d *Device) NewStream(config StreamConfig) (*Stream, error) {
	priority := min(max(config.Priority, d.info.GreatestPriority), d.info.LeastPriority)
	q, err := d.takeQueue(class{priority: priority, nonBlocking: config.NonBlocking})
	if err != nil {
		return nil, fault.During("create stream", err)
	}
	return q.serve(config.Name), nil
}

var streamsMade atomic.Int64

// serve returns the Stream that the queue works for from now on.
func (q *Queue) serve(name string) *Stream {
	s := &Stream{queue: q, name: name}
	if !q.legacy {
		s.number = int(streamsMade.Add(1))
	}
	q.owner.Store(s)
	return s
}

func OpenStreams() (open []*Stream) {
	for _, q := range All() {
		if s := q.owner.Load(); s != nil && !q.legacy && q.external == nil && !s.Closed() {
			open = append(open, s)
		}
	}
	slices.SortFunc(open, func(a, b *Stream) int { return a.number - b.number })
	return open
}

func (s *Stream) String() string {
	switch {
	case s.queue.legacy:
		return "the default stream of " + s.Device().String()
	case s.name != "":
		return fmt.Sprintf("stream %q", s.name)
	}
	return fmt.Sprintf("stream %d", s.number)
}

func (s *Stream) Device() *Device { return s.queue.device }

func (s *Stream) Priority() int { return s.queue.priority }

func (s *Stream) NonBlocking() bool { return s.queue.nonBlocking }

func (s *Stream) Name() string { return s.name }

func (s *Stream) Closed() bool { return s.closed.Load() }

func (s *Stream) IsCapturing() bool {
	return s.OrStandIn().queue.Capturing() && !s.closed.Load()
}

func (s *Stream) Exported() bool { return s.queue.exported.Load() }

func (s *Stream) Release() {
	if s.queue.legacy {
		return
	}
	lock.State.Lock()
	wasOpen := !s.closed.Swap(true)
	if wasOpen {
		s.queue.retireLocked()
	}
	lock.State.Unlock()
	if wasOpen {
		s.queue.Unuse()
	}
}

// Idle is Query for the runtime's own ends. The user's program learns nothing, so it is no order.
func (s *Stream) Idle() (bool, error) {
	if err := s.CheckObservable(); err != nil {
		return false, fault.During("query stream", err)
	}
	idle, err := s.queue.idle()
	return idle && err == nil, fault.During("query stream", err)
}

// CheckObservable says why the host may not ask about the stream's progress now.
func (s *Stream) CheckObservable() error {
	switch {
	case s.closed.Load():
		return ErrStreamClosed
	case s.queue.Capturing():
		return fault.New(fault.Capture, "the stream is capturing, so its work has not run; "+
			"end the capture and replay the graph first")
	case s.queue.ForeignCapture():
		return ErrForeignCapture
	}
	return CheckHostWait()
}
