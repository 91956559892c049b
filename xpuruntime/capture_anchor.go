package xpuruntime

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// What another library queues on the [Stream.Handle] of a capturing stream is recorded with no help
// from these calls. They serve a framework that needs a say in the driver's capture.

// RecordForeign has the open capture also record what other libraries queue on anchor, a
// non-blocking stream with no work of ours. If one of them has begun a driver capture there, the
// graph takes it over and will end it; see [Stream.BeginDecoy].
func (g *GraphCapture) RecordForeign(anchor *Stream) error {
	if err := anchor.checkAnchor(); err != nil {
		return fault.During("capture", err)
	}
	anchor.Device().memory.pool.Poll() // once the driver captures, no device fence can free their blocks
	anchor.queue.submit.Lock()
	defer anchor.queue.submit.Unlock()
	return g.withForeign(func(c *capture) error {
		if anchor.Device() != c.device {
			return errWrongDevice("the graph", c.device, anchor.Device())
		}
		c.closeTap(true)
		c.claim(anchor.queue)
		c.openTap(anchor.queue.raw)
		return c.foreign.failure
	})
}

// PauseForeign ends the driver capture behind the open capture, and keeps its work, so that a
// library can begin one of its own for [GraphCapture.RecordForeign].
func (g *GraphCapture) PauseForeign() error {
	return g.withForeign(func(c *capture) error { return c.closeTap(true) })
}

// ForeignOperations returns how many operations of other libraries the ready graph holds, or the
// open capture has recorded. It fails if one of those libraries has spoiled the capture.
func (g *GraphCapture) ForeignOperations() (size int, err error) {
	if g.openCapture() == nil {
		if err := g.lockReady(); err != nil {
			return 0, fault.During("count operations", err)
		}
		defer g.pool.mu.Unlock()
		return foreignSize(g.nodes), nil
	}
	err = g.withForeign(func(c *capture) (err error) {
		if c.foreign.tap != nil {
			size, err = c.foreign.tap.Size()
		}
		size += c.foreign.earlier
		return c.spoil(err)
	})
	return size, err
}

// BeginDecoy begins a driver capture that holds nothing. A library whose capture a graph took over
// ends this one in its place, and so finishes its own bookkeeping however the real one went.
func (s *Stream) BeginDecoy() error {
	err := s.checkAnchor()
	if err == nil {
		err = s.Device().note(s.Device().raw.(driver.Tapper).BeginDecoy(s.queue.raw))
	}
	return fault.During("end capture", err)
}

func (s *Stream) checkAnchor() error {
	if s == nil {
		return errNil("stream")
	}
	if s.Closed() {
		return errStreamClosed
	}
	if _, ok := s.Device().raw.(driver.Tapper); !ok || !s.queue.nonBlocking || !s.queue.lent.Load() {
		return fault.New(ErrValue, "other libraries cannot capture on this stream; use a non-blocking one of a GPU, and take its handle")
	}
	return nil
}

// openCapture returns the graph's open capture, or nil.
func (g *GraphCapture) openCapture() *capture {
	ledger.Lock()
	defer ledger.Unlock()
	return g.capture
}

// cutForeign is the cut of the graph's open capture, if it has one.
func (g *GraphCapture) cutForeign() error {
	if c := g.openCapture(); c != nil {
		return c.cut()
	}
	return nil
}

func (g *GraphCapture) withForeign(call func(*capture) error) error {
	c, err := g.openCapture(), error(errCaptureEnded)
	if c != nil {
		c.foreign.mu.Lock()
		defer c.foreign.mu.Unlock()
		if !c.foreign.finished {
			err = call(c)
		}
	}
	return fault.During("capture", err)
}
