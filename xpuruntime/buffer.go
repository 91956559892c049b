package xpuruntime

import (
	"slices"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

// MemoryKind says where a buffer's memory lives.
type MemoryKind = driver.MemoryKind

// The kinds of memory. The host can read and write the last two, through [Buffer.HostView].
const (
	DeviceMemory  = driver.DeviceMemory
	PinnedMemory  = driver.PinnedMemory
	ManagedMemory = driver.ManagedMemory
)

// Buffer is a C-contiguous array in a device's memory, or a view of part of one.
type Buffer struct {
	memory        *allocation
	offset, bytes int
	dtype         DType
	shape         []int
	fewExtents    [2]int // backs shape where it fits
	owner         bool   // it made the allocation
	closed        bool   // guarded by the ledger
}

func (b *Buffer) setShape(shape []int) { b.shape = append(b.fewExtents[:0], shape...) }

// Device returns the device that the memory belongs to.
func (b *Buffer) Device() *Device { return b.memory.device }

// Kind returns where the memory lives.
func (b *Buffer) Kind() MemoryKind { return b.memory.kind }

// DType returns the type of the items.
func (b *Buffer) DType() DType { return b.dtype }

// Shape returns a copy of the length of each axis.
func (b *Buffer) Shape() []int { return slices.Clone(b.shape) }

// Size returns the number of items.
func (b *Buffer) Size() int { return b.bytes / b.dtype.Size() }

// Bytes returns the size of all items.
func (b *Buffer) Bytes() int { return b.bytes }

// Closed reports whether the buffer, or the one it is a view of, has been freed.
func (b *Buffer) Closed() bool {
	ledger.Lock()
	defer ledger.Unlock()
	return b.checkOpen() != nil
}

// checkOpen says whether the buffer may still be used. The caller holds the ledger.
func (b *Buffer) checkOpen() error {
	if b.closed || b.memory.freed {
		return errBufferFreed
	}
	return nil
}

// Address returns where the first item lies. A kernel that is given the address in an integer,
// or inside other data, must list the buffer in its [LaunchConfig] Reads or Writes.
func (b *Buffer) Address() (uintptr, error) {
	ledger.Lock()
	defer ledger.Unlock()
	if err := b.checkOpen(); err != nil {
		return 0, fault.During("buffer address", err)
	}
	b.expose()
	b.memory.addressed = true
	return b.address(), nil
}

func (b *Buffer) address() uintptr { return b.memory.address + uintptr(b.offset) }

// Overlaps reports whether the buffers share a byte.
func (b *Buffer) Overlaps(other *Buffer) bool {
	return b.memory.space() == other.memory.space() && rangesOverlap(b.offset, b.bytes, other.offset, other.bytes)
}

// Offset returns how many bytes after b's start other starts, if they are parts of one allocation.
func (b *Buffer) Offset(other *Buffer) (int, bool) {
	if b.memory.space() != other.memory.space() {
		return 0, false
	}
	return other.offset - b.offset, true
}

var lastAllocationID uint64 // guarded by the ledger

// Identity returns a number that no other allocation ever has, and the buffer's offset in it.
// All memory of other libraries counts as one allocation.
func (b *Buffer) Identity() (allocation uint64, offset int) {
	ledger.Lock()
	defer ledger.Unlock()
	return b.memory.identity(), b.offset
}

// identity numbers the allocation when first asked. The caller holds the ledger.
func (a *allocation) identity() uint64 {
	if a = a.space(); a.id == 0 {
		lastAllocationID++
		a.id = lastAllocationID
	}
	return a.id
}

// Free closes the buffer, and its views too if it is the one that was allocated. The memory is
// reused only once no queued work, graph or host view needs it.
func (b *Buffer) Free() { b.close(b.owner) }

// Release closes this buffer alone. The memory is freed with the last of it and its views.
func (b *Buffer) Release() { b.close(false) }

func (b *Buffer) close(viewsToo bool) {
	// A buffer that has lived long is out of the cache, and so is its allocation, which mostly follows it.
	hostmem.Prefetch(unsafe.Pointer(b), unsafe.Sizeof(*b)+unsafe.Sizeof(allocation{}))
	ledger.Lock()
	defer ledger.Unlock()
	if !b.closed {
		b.closed = true
		b.memory.dropHandle(viewsToo)
	}
}

// dropHandle closes one handle, or all of them. The caller holds the ledger.
func (a *allocation) dropHandle(all bool) {
	if a.handles--; !a.freed && (all || a.handles == 0) {
		a.freed = true
		a.settle()
	}
}
