package memory

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

// An Operand is a range of an allocation that an operation reads, or may write.
type Operand struct {
	Memory      *Allocation
	Start, Size int
	Write       bool
	Mode        hazard.Mode
	Items       *layout.Strided // the parts of the range that it touches, if not all

	// Buffer is the handle that the caller gave, to be checked; nil once a graph holds the memory.
	Buffer *Buffer

	// For a kernel: the place of the address in its arguments, or hidden, and its alignment.
	Slot, Align int32
}

// Hidden is the slot of memory that a kernel reaches without being handed its address.
const Hidden = -1

func (o *Operand) Address() uintptr { return o.Memory.address + uintptr(o.Start) }

func (o *Operand) Access() access.Access {
	start := o.Address()
	return access.Access{Span: access.Span{Start: start, End: start + uintptr(o.Size)}, Write: o.Write}
}

func (o *Operand) closed() bool { return o.Buffer != nil && o.Buffer.closedLocked() || o.Memory.freed }

// Operands are all that one operation touches.
type Operands []Operand

// Add adds an empty operand, to be filled in where it lies: copying one whose fields were just stored
// stalls the processor.
func (l *Operands) Add() *Operand {
	*l = append(*l, Operand{})
	o := &(*l)[len(*l)-1]
	o.Slot = Hidden
	return o
}

// Touch adds the whole of b.
func (l *Operands) Touch(b *Buffer, write bool) *Operand {
	o := l.Add()
	o.Memory, o.Start, o.Size, o.Write, o.Buffer = b.memory, b.offset, b.bytes, write, b
	return o
}

// CheckOpenLocked says which operand has been freed, or may not be written.
func (l Operands) CheckOpenLocked() error {
	for i := range l {
		switch o := &l[i]; {
		case o.closed() && o.Memory.IsCode():
			return ErrModuleClosed
		case o.closed():
			return ErrBufferFreed
		case o.Write && o.Memory.readOnly:
			return ErrReadOnly
		}
	}
	return nil
}
