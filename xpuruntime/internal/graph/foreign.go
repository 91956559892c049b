package graph

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

func (g *Graph) RecordForeign(origin *queue.Stream) error {
	if err := checkOrigin(origin); err != nil {
		return fault.During("capture", err)
	}
	memory.ManagerOf(origin.Device()).Pool().Poll() // once the driver captures, no device fence can free their blocks
	origin.Queue().Lock()
	defer origin.Queue().Unlock()
	return g.withForeign(func(c *capture) error {
		if origin.Device() != c.Device() {
			return fault.WrongDevice("the graph", c.Device(), origin.Device())
		}
		c.endDriverCapture(true)
		c.claim(origin.Queue())
		c.beginDriverCapture(origin.Queue().Raw())
		return c.foreign.failure
	})
}

func (g *Graph) PauseForeign() error {
	return g.withForeign(func(c *capture) error { return c.endDriverCapture(true) })
}

func (g *Graph) ForeignOperations() (size int, err error) {
	if g.openCapture() == nil {
		if err := g.lockReady(); err != nil {
			return 0, fault.During("count operations", err)
		}
		defer g.pool.mu.Unlock()
		return foreignSize(g.nodes), nil
	}
	err = g.withForeign(func(c *capture) (err error) {
		if c.foreign.raw != nil {
			size, err = c.foreign.raw.Size()
		}
		size += c.foreign.earlier
		return c.spoil(err)
	})
	return size, err
}

func BeginDecoy(s *queue.Stream) error {
	err := checkOrigin(s)
	if err == nil {
		err = s.Device().Note(s.Device().Raw().(driver.Capturer).BeginEmptyCapture(s.Queue().Raw()))
	}
	return fault.During("end capture", err)
}

func checkOrigin(s *queue.Stream) error {
	if s == nil {
		return fault.Nil("stream")
	}
	if s.Closed() {
		return queue.ErrStreamClosed
	}
	if _, ok := s.Device().Raw().(driver.Capturer); !ok || !s.Queue().NonBlocking() || !s.Queue().Exported() {
		return fault.New(fault.Value, "other libraries cannot capture on this stream; use a non-blocking one of a GPU, and take its handle")
	}
	return nil
}

// openCapture returns the graph's open capture, or nil.
func (g *Graph) openCapture() *capture {
	lock.State.Lock()
	defer lock.State.Unlock()
	return g.capture
}

// flush is Flush of the graph's open capture, if it has one.
func (g *Graph) flush() error {
	if c := g.openCapture(); c != nil {
		return c.Flush()
	}
	return nil
}

func (g *Graph) withForeign(call func(*capture) error) error {
	c, err := g.openCapture(), error(submit.ErrCaptureEnded)
	if c != nil {
		c.foreign.mu.Lock()
		defer c.foreign.mu.Unlock()
		if !c.foreign.finished {
			err = call(c)
		}
	}
	return fault.During("capture", err)
}
