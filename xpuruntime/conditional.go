package xpuruntime

import (
	"cmp"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// BeginIf starts a body that a replay runs only if flag, one int32, is not 0 on the device when its
// turn comes. Until [GraphCapture.EndBody], the work of all the capture's streams goes into it.
func (g *GraphCapture) BeginIf(flag *Buffer) error {
	return fault.During("if_", g.beginBody(driver.IfNode, flag))
}

// BeginWhile is BeginIf for a loop, whose flag is read before every turn, the first included.
func (g *GraphCapture) BeginWhile(flag *Buffer) error {
	return fault.During("while_", g.beginBody(driver.WhileNode, flag))
}

// If records what body queues between [GraphCapture.BeginIf] and [GraphCapture.EndBody].
func (g *GraphCapture) If(flag *Buffer, body func() error) error {
	return g.recordBody(g.BeginIf(flag), body)
}

// While records what body queues between [GraphCapture.BeginWhile] and [GraphCapture.EndBody].
func (g *GraphCapture) While(flag *Buffer, body func() error) error {
	return g.recordBody(g.BeginWhile(flag), body)
}

func (g *GraphCapture) recordBody(err error, body func() error) error {
	if err != nil {
		return err
	}
	err = body()
	if endErr := g.EndBody(); err == nil {
		err = endErr
	}
	return err
}

func (g *GraphCapture) beginBody(kind driver.NodeKind, flag *Buffer) error {
	if err := cmp.Or(g.stream.checkBuffer(flag), g.cutForeign()); err != nil {
		return err
	}
	ledger.Lock()
	defer ledger.Unlock()
	if err := g.expect(GraphCapturing); err != nil {
		return err
	}
	switch {
	case flag.checkOpen() != nil:
		return errBufferFreed
	case flag.dtype != Int32:
		return fault.New(ErrType, "the flag is %s; use a buffer of one int32", flag.dtype)
	case flag.Size() != 1:
		return fault.New(ErrValue, "the flag has shape %s; use a buffer of one int32", dtype.FormatShape(flag.shape))
	case flag.address()%uintptr(Int32.Size()) != 0:
		return errMisaligned(Int32.Size())
	}
	n := &node{step: driver.Node{Kind: kind, Flag: flag.address()}}
	n.setOperands([]operand{{memory: flag.memory, start: flag.offset, size: flag.bytes, buffer: flag, align: int32(Int32.Size())}})
	c := g.capture
	c.add(n)
	// Every stream's work goes into the body, so every stream joins here.
	c.joinLanes(n)
	c.body = n
	c.clock++
	n.opened = c.clock
	return nil
}

// EndBody ends the innermost body. The capture's streams all continue after the whole of it.
func (g *GraphCapture) EndBody() error {
	if err := g.cutForeign(); err != nil {
		return fault.During("end body", err)
	}
	ledger.Lock()
	defer ledger.Unlock()
	if err := g.expect(GraphCapturing); err != nil {
		return fault.During("end body", err)
	}
	c := g.capture
	n := c.body
	if n == nil {
		return fault.During("end body", fault.New(ErrCapture, "no if_ or while_ body is open; begin one first"))
	}
	for _, l := range c.lanes {
		l.tail = []*node{n}
	}
	c.body = n.parent
	c.clock++
	n.ended = c.clock
	return nil
}
