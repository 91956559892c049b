package xpuruntime

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"

var errWorkEscapes = fault.New(ErrCapture, "the stream is not part of the function's capture, so the work would run "+
	"now and never in a replay; use the current stream, or have this one wait_stream on it first")

// StandInFor makes the open capture take the place of s for the thread that began it, so that a
// function written for s can be captured while other threads go on using s. That thread's work on
// s is recorded, and its work on any other stream outside the capture is refused.
func (g *GraphCapture) StandInFor(s *Stream) error {
	if s == nil {
		return fault.During("stand in", errNil("stream"))
	}
	if s.Device() != g.Device() {
		return fault.During("stand in", errWrongDevice("the graph", g.Device(), s.Device()))
	}
	ledger.Lock()
	defer ledger.Unlock()
	if err := g.expect(GraphCapturing); err != nil {
		return fault.During("stand in", err)
	}
	g.capture.standIn, g.capture.standsFor = g.stream, s
	return nil
}

// RecordStoodFor has the open capture also record what other libraries queue on the handle of the
// stream that it stands in for, if that is lent. The driver then records all of that stream's
// work, so other threads' calls on it wait for the capture's end.
func (g *GraphCapture) RecordStoodFor() error {
	c := g.openCapture()
	if c == nil || c.standsFor == nil {
		return fault.During("stand in", errCaptureEnded)
	}
	q := c.standsFor.queue
	if q.legacy {
		return fault.During("stand in", fault.New(ErrCapture, "the default stream cannot be captured; use another"))
	}
	q.submit.Lock()
	defer q.submit.Unlock()
	c.foreign.mu.Lock()
	if !c.foreign.finished {
		c.foreign.ended = make(chan struct{})
		q.standIn.Store(c)
	}
	c.foreign.mu.Unlock()
	return fault.During("stand in", c.tapIfLent(q))
}

// awaitStandIn keeps another thread off a stream while the driver records it for a stand-in.
func (q *queue) awaitStandIn() {
	if c := q.standIn.Load(); c != nil && c.thread != currentThread() {
		<-c.foreign.ended
	}
}

// routed is orStandIn for a call that goes on to use the driver's stream.
func (s *Stream) routed() *Stream {
	if openCaptures.Load() > 0 {
		s.queue.awaitStandIn()
	}
	return s.orStandIn()
}

// orStandIn returns the stream that takes this thread's calls on s.
func (s *Stream) orStandIn() *Stream {
	if openCaptures.Load() == 0 {
		return s
	}
	standIn, _ := s.route()
	return standIn
}

// route is orStandIn that also says why work may not be queued on s.
func (s *Stream) route() (*Stream, error) {
	if s.queue.lane.Load() != nil || s.closed.Load() {
		return s, nil
	}
	// Only the capturing thread reads these fields, after it has set them.
	switch c := captureOnThisThread(); {
	case c == nil || c.standIn == nil:
		return s, nil
	case c.standsFor == s:
		return c.standIn, nil
	}
	return s, errWorkEscapes
}

// restoreTimes gives a function's timing events back the times of its run before the capture, to
// keep until a replay. The caller holds the ledger.
func (c *capture) restoreTimes() {
	if c.standIn == nil {
		return
	}
	for _, n := range c.nodes {
		if e := n.event; e != nil && e.fence != nil && e.captured != nil && e.captured.capture == c {
			e.captured = nil
		}
	}
}
