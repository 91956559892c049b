package memory

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// A Recorder is an open capture, as memory sees it.
type Recorder interface {
	// NoteAllocation says that memory was allocated on q, which was part of the capture.
	NoteAllocation(q *queue.Queue, alloc *Allocation)
	// NoteExposedLocked says that another library may record work on the memory.
	NoteExposedLocked(*Allocation)
	// UsesLocked reports whether the capture uses the buffer's allocation, or its bytes through another.
	UsesLocked(*Buffer) bool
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
	return c != nil && c.Recorder().(Recorder).UsesLocked(b)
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
