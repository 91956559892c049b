package graph

import (
	"cmp"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
)

func (g *Graph) BeginBody(kind driver.NodeKind, flag *memory.Buffer) error {
	if err := cmp.Or(flag.CheckOn(g.stream.Queue().Device()), g.flush()); err != nil {
		return err
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if err := g.expectLocked(Capturing); err != nil {
		return err
	}
	switch {
	case flag.CheckOpenLocked() != nil:
		return memory.ErrBufferFreed
	case flag.DType() != dtype.Int32:
		return fault.New(fault.Type, "the flag is %s; use a buffer of one int32", flag.DType())
	case flag.Size() != 1:
		return fault.New(fault.Value, "the flag has shape %s; use a buffer of one int32", dtype.FormatShape(flag.Extents()))
	case flag.Pointer()%uintptr(dtype.Int32.Size()) != 0:
		return memory.ErrMisaligned(dtype.Int32.Size())
	}
	n := &node{step: driver.Node{Kind: kind, Flag: flag.Pointer()}, device: g.Device()}
	n.setOperands([]memory.Operand{{Memory: flag.Allocation(), Start: flag.Start(), Size: flag.Bytes(), Buffer: flag, Align: int32(dtype.Int32.Size())}})
	c := g.capture
	c.addLocked(n)
	// Every stream's work goes into the body, so every stream joins here.
	c.joinStreamsLocked(n)
	c.body = n
	c.clock++
	n.opened = c.clock
	return nil
}

func (g *Graph) EndBody() error {
	if err := g.flush(); err != nil {
		return fault.During("end body", err)
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if err := g.expectLocked(Capturing); err != nil {
		return fault.During("end body", err)
	}
	c := g.capture
	n := c.body
	if n == nil {
		return fault.During("end body", fault.New(fault.Capture, "no if_ or while_ body is open; begin one first"))
	}
	for _, l := range c.streams {
		l.tail = []*node{n}
	}
	c.body = n.parent
	c.clock++
	n.ended = c.clock
	return nil
}
