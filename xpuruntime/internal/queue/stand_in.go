package queue

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"

var errWorkEscapes = fault.New(fault.Capture, "the stream is not part of the function's capture, so the work would run "+
	"now and never in a replay; %s on it first",
	fault.Spell("use the capturing stream, or have this one WaitStream", "use the current stream, or have this one wait_stream"))

// SetStandInLocked routes the capturing thread's calls on standsFor to standIn.
func (c *Capture) SetStandInLocked(standIn, standsFor *Stream) {
	c.standIn, c.standsFor = standIn, standsFor
}

// ReserveStoodFor keeps other threads off the stream that the capture stands in for, until ReleaseStoodFor.
func (c *Capture) ReserveStoodFor() {
	c.stoodForFree = make(chan struct{})
	c.standsFor.queue.standIn.Store(c)
}

// ReleaseStoodFor ends that, if it began.
func (c *Capture) ReleaseStoodFor() {
	if c.stoodForFree != nil {
		c.standsFor.queue.standIn.CompareAndSwap(c, nil)
		close(c.stoodForFree)
	}
}

// AwaitStandIn keeps another thread off a stream while the driver records it for a stand-in.
func (q *Queue) AwaitStandIn() {
	if c := q.standIn.Load(); c != nil && !c.OnThisThread() {
		<-c.stoodForFree
	}
}

// Routed is OrStandIn for a call that goes on to use the driver's stream.
func (s *Stream) Routed() *Stream {
	if AnyCaptureOpen() {
		s.queue.AwaitStandIn()
	}
	return s.OrStandIn()
}

// OrStandIn returns the stream that takes this thread's calls on s.
func (s *Stream) OrStandIn() *Stream {
	if !AnyCaptureOpen() {
		return s
	}
	standIn, _ := s.Route()
	return standIn
}

// CheckInFunction says why a call on s would be missing from the replays of a function that this thread captures.
func (s *Stream) CheckInFunction() (err error) {
	if AnyCaptureOpen() {
		_, err = s.Route()
	}
	return err
}

// Route is OrStandIn that also says why work may not be queued on s.
func (s *Stream) Route() (*Stream, error) {
	if s.queue.Capturing() || s.closed.Load() {
		return s, nil
	}
	// Only the capturing thread reads these fields, after it has set them.
	switch c := OwnCapture(); {
	case c == nil || c.standIn == nil:
		return s, nil
	case c.standsFor.Same(s):
		return c.standIn, nil
	}
	return s, errWorkEscapes
}
