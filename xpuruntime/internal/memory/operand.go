package memory

import (
	"math"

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

// Use is what xpuruntime.GraphUse stands for.
type Use struct {
	// Allocation and the offsets are those of [Buffer.Identity].
	Allocation uint64
	Start, End int
	Write      bool
	// Hidden says that a kernel was not handed the address, so the bytes cannot be replaced.
	Hidden bool
}

// A LocatedUse is a Use that can be compared with other libraries' arrays.
type LocatedUse struct {
	Use
	Address  uintptr // of its first byte, or 0 for the whole of a module
	Imported bool    // the memory is another library's, and not read-only

	StoresAddresses bool // the work may write addresses there that the host gave it as numbers
	StoresPointers  bool // a kernel may write its pointer arguments there
}

// UseLocked describes the operand: a kernel's, or else a copy's or a fill's.
func (o *Operand) UseLocked(ofKernel bool) LocatedUse {
	use := LocatedUse{Use: Use{o.Memory.IdentityLocked(), o.Start, o.Start + o.Size, o.Write, ofKernel && o.Slot == Hidden},
		Imported: o.Memory.IsWritableImport(), StoresAddresses: o.Write && o.Memory.holdsAddresses}
	if o.Size != math.MaxInt {
		use.Address = o.Address()
	}
	return use
}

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
