package memory

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// Buffer is what xpuruntime.Buffer stands for.
type Buffer struct {
	memory        *Allocation
	offset, bytes int
	dtype         dtype.Type
	shape         []int
	fewExtents    [2]int // backs shape where it fits
	owner         bool   // it made the allocation
	closed        bool   // guarded by lock.State
	generation    uint32 // likewise; it is closed too unless this is its memory's
}

func (b *Buffer) setShape(shape []int)    { b.shape = append(b.fewExtents[:0], shape...) }
func (b *Buffer) Allocation() *Allocation { return b.memory }
func (b *Buffer) Start() int              { return b.offset }
func (b *Buffer) Extents() []int          { return b.shape }

func (b *Buffer) Device() *queue.Device { return b.memory.device }

func (b *Buffer) Kind() driver.MemoryKind { return b.memory.kind }

func (b *Buffer) DType() dtype.Type { return b.dtype }

func (b *Buffer) Shape() []int { return slices.Clone(b.shape) }

func (b *Buffer) Size() int { return b.bytes / b.dtype.Size() }

func (b *Buffer) Bytes() int { return b.bytes }

func (b *Buffer) Closed() bool {
	lock.State.Lock()
	defer lock.State.Unlock()
	return b.CheckOpenLocked() != nil
}

// CheckOpenLocked says whether the buffer may still be used.
func (b *Buffer) CheckOpenLocked() error {
	if b.closedLocked() || b.memory.freed {
		return ErrBufferFreed
	}
	return nil
}

func (b *Buffer) closedLocked() bool { return b.closed || b.generation != b.memory.generation }

func (b *Buffer) Address() (uintptr, error) {
	lock.State.Lock()
	defer lock.State.Unlock()
	if err := b.CheckOpenLocked(); err != nil {
		return 0, fault.During("buffer address", err)
	}
	b.exposeLocked()
	b.noteAddressedLocked()
	return b.Pointer(), nil
}

func (b *Buffer) Pointer() uintptr { return b.memory.address + uintptr(b.offset) }

func (b *Buffer) Overlaps(other *Buffer) bool {
	return b.memory.Space() == other.memory.Space() && access.RangesOverlap(b.offset, b.bytes, other.offset, other.bytes)
}

func (b *Buffer) Offset(other *Buffer) (int, bool) {
	if b.memory.Space() != other.memory.Space() {
		return 0, false
	}
	return other.offset - b.offset, true
}

var lastAllocationID uint64 // guarded by lock.State

func (b *Buffer) Identity() (allocation uint64, offset int) {
	lock.State.Lock()
	defer lock.State.Unlock()
	return b.memory.IdentityLocked(), b.offset
}

// IdentityLocked numbers the allocation when first asked.
func (a *Allocation) IdentityLocked() uint64 {
	if a = a.Space(); a.id == 0 {
		lastAllocationID++
		a.id = lastAllocationID
	}
	return a.id
}

func (b *Buffer) Free() { b.close(b.owner) }

func (b *Buffer) Release() { b.close(false) }

func (b *Buffer) close(viewsToo bool) {
	lock.State.Lock()
	defer lock.State.Unlock()
	if b.closedLocked() {
		return
	}
	b.closed = true
	if a := b.memory; a.shared != nil && !a.freed && (viewsToo || a.handles == 1) {
		a.fenceLibrariesLocked()
	}
	b.memory.DropHandleLocked(viewsToo)
}

// DropHandleLocked closes one handle, or all of them.
func (a *Allocation) DropHandleLocked(all bool) {
	if a.handles--; !a.freed && (all || a.handles == 0) {
		a.freed = true
		a.SettleLocked()
	}
}

// CheckOn says why the kernels and fills of d cannot use b, which may be nil.
func (b *Buffer) CheckOn(d *queue.Device) error {
	switch {
	case b == nil:
		return fault.Nil("buffer")
	case b.memory.device != d:
		return fault.WrongDevice("the buffer", b.memory.device, d)
	}
	return nil
}

// Operand returns all of the buffer as an operand.
func (b *Buffer) Operand(write bool) Operand {
	return Operand{Memory: b.memory, Start: b.offset, Size: b.bytes, Write: write, Buffer: b, Slot: Hidden}
}

func (b *Buffer) Whole() (*Buffer, error) {
	space := b.memory.Space()
	if space.IsCode() || space.IsForeignSpace() {
		return b.newView("whole", b.offset, b.bytes, []int{b.bytes}, dtype.Uint8)
	}
	return b.newView("whole", 0, space.size, []int{space.size}, dtype.Uint8)
}

func (b *Buffer) Extent() (start, end uintptr) {
	return b.Pointer(), b.Pointer() + uintptr(b.bytes)
}

func (b *Buffer) IsVariable() bool { return b.memory.Space().IsCode() }

func (b *Buffer) Sharing() (otherBuffers, exposed bool) {
	lock.State.Lock()
	defer lock.State.Unlock()
	return b.memory.handles > 1 || b.memory.shared.inUse() || b.memory.IsCode(), b.memory.exposed
}

// Retire closes the views of a buffer that is about to get new contents. If a host view or another library
// has the memory it frees the buffer too, so that their arrays keep the old contents. Memory that a graph or
// another process is bound to stays as it is.
func (b *Buffer) Retire() {
	lock.State.Lock()
	a := b.memory
	bound := a.graphRefs > 0 || a.shared != nil && a.shared.interprocess != nil
	held := !bound && a.refs > 0
	if held && a.shared != nil {
		a.shared.retired = true
	}
	if !bound && !held && b.CheckOpenLocked() == nil {
		a.generation++
		b.generation, a.handles = a.generation, 1
	}
	lock.State.Unlock()
	if held {
		b.Free()
	}
}

func (b *Buffer) Describe() string {
	return b.dtype.String() + " " + dtype.FormatShape(b.shape) + " in " + b.Kind().String() + " memory of " + b.Device().String()
}

// OutwaitCalls waits until the driver has all the work queued on the buffer's bytes.
func (b *Buffer) OutwaitCalls(ctx context.Context) error {
	if !b.memory.device.HasBlockedCall() {
		return nil
	}
	lock.State.Lock()
	var work []hazard.Stamp
	if b.CheckOpenLocked() == nil {
		work = b.PendingLocked(nil, !b.memory.readOnly)
	}
	lock.State.Unlock()
	for i := range work {
		p := work[i].Point()
		if err := queue.Of(p).OutwaitCall(ctx, p.Seq); err != nil {
			return err
		}
	}
	return nil
}
