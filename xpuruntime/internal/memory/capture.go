package memory

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// A Recorder is an open capture, as memory sees it.
type Recorder interface {
	// NoteAllocation says that memory was allocated on q, which was part of the capture.
	NoteAllocation(q *queue.Queue, alloc *Allocation)
	// NoteExposedLocked says that another library may record work on the memory.
	NoteExposedLocked(*Allocation)
	// HoldsLocked reports whether the capture's work names the allocation.
	HoldsLocked(*Allocation) bool
	// AnyOperandLocked reports whether any operand of its work passes the test.
	AnyOperandLocked(test func(Operand) bool) bool
}

// A CaptureAlloc is the open capture's record of memory that it allocated.
type CaptureAlloc interface {
	// DroppedLocked says that the memory's last buffer is gone.
	DroppedLocked()
}

// BeginCaptureAllocLocked notes that a capture has allocated the memory.
func (a *Allocation) BeginCaptureAllocLocked(d CaptureAlloc) {
	a.captureAlloc, a.unwritten = d, &unwritten{}
}

// EndCaptureAllocLocked notes that this capture has ended.
func (a *Allocation) EndCaptureAllocLocked() {
	a.captureAlloc = nil
	a.forgetIfWritten()
}

// MovableLocked reports whether only one holder knows the memory, which may then get another address.
func (a *Allocation) MovableLocked() bool {
	return a.refs <= 1 && !a.exposed && a.kind == driver.DeviceMemory
}

// UsedByOwnCaptureLocked reports whether this thread's capture uses the buffer.
func (b *Buffer) UsedByOwnCaptureLocked() bool {
	c := queue.OwnCaptureLocked()
	if c == nil {
		return false
	}
	recorder := c.Recorder().(Recorder)
	return recorder.HoldsLocked(b.memory) || b.memory.KnownOutside() && recorder.AnyOperandLocked(new(b.Operand(true)).conflicts)
}

// ConflictsWithCaptureLocked reports whether the operand would have to wait for the capture's work, if that ran.
func (o *Operand) ConflictsWithCaptureLocked(c *queue.Capture) bool {
	if o.Memory == nil {
		return false
	}
	slot, addressed := o.Memory.unseenLocked()
	return c.Recorder().(Recorder).AnyOperandLocked(func(other Operand) bool {
		return o.conflicts(other) || addressed && slot.conflicts(other)
	})
}

func (o *Operand) conflicts(other Operand) bool {
	return (o.Write || other.Write) && o.Memory.Space() == other.Memory.Space() && access.RangesOverlap(o.Start, o.Size, other.Start, other.Size)
}

// exposeLocked notes that the buffer's address is known outside the runtime. Another library may now write
// to it, or, if this thread captures, record work on it.
func (b *Buffer) exposeLocked() {
	b.memory.PinLocked()
	if c := queue.OwnCaptureLocked(); c != nil {
		c.Recorder().(Recorder).NoteExposedLocked(b.memory)
	} else {
		b.memory.NoteWrittenLocked(b.offset, b.bytes)
	}
}
