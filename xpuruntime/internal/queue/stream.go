package queue

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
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
	queue   *Queue
	options Options
	*streamState
}

// streamState is what a stream shares with its views.
type streamState struct {
	name   string
	number int          // counts the streams made, from 1; 0 for a default one
	closed atomic.Bool  // set under lock.State
	track  hazard.Track // of the queue's owner; guarded by lock.State
}

// Options say how the work that is queued through a stream is ordered.
type Options struct {
	Unordered bool
	Libraries *LibraryStreams
}

// LibraryStreams is described at xpuruntime.LibraryStreams.
type LibraryStreams struct {
	Current [8]uintptr
	Also    uint8
	Peers   map[int][8]uintptr
}

// With returns a view of the stream that has other options.
func (s *Stream) With(options Options) *Stream { return &Stream{s.queue, options, s.streamState} }

// Same reports whether the two are one stream, or views of one.
func (s *Stream) Same(other *Stream) bool { return s.streamState == other.streamState }

func newStream(q *Queue, name string, number int) *Stream {
	both := new(struct {
		Stream
		state streamState
	})
	both.queue, both.streamState, both.state.name, both.state.number = q, &both.state, name, number
	return &both.Stream
}

func (s *Stream) Options() Options { return s.options }
func (s *Stream) Queue() *Queue    { return s.queue }
func (s *Stream) Number() int      { return s.number }

func (d *Device) NewStream(config StreamConfig) (*Stream, error) {
	least, greatest, err := d.raw.PriorityRange()
	if err != nil {
		return nil, fault.During("create stream", err)
	}
	q, err := d.takeQueue(class{priority: min(max(config.Priority, greatest), least), nonBlocking: config.NonBlocking})
	if err != nil {
		return nil, fault.During("create stream", err)
	}
	return q.serve(config.Name), nil
}

var streamsMade atomic.Int64

// serve returns the Stream that the queue works for from now on.
// Its order starts afresh: that the queue was idle by then is timing.
func (q *Queue) serve(name string) *Stream {
	s, class := newStream(q, name, 0), hazard.Legacy
	if !q.legacy {
		if s.number, class = int(streamsMade.Add(1)), hazard.Blocking; q.nonBlocking {
			class = hazard.NonBlocking
		}
	}
	q.device.order.InitTrack(&s.track, class, &q.timeline, s)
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

func (s *Stream) Query() (bool, error) {
	var few [2]hazard.Stamp
	work := s.queue.Ends(few[:0])
	idle, err := s.Idle()
	if idle {
		Seen(work...)
	}
	return idle, err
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
