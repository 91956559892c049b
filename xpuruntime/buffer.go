package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcheck"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/transfer"
)

// HostView is the host's direct access to a pinned or managed buffer. It keeps the memory, even
// after the buffer is freed, until it is closed.
type HostView transfer.HostView

// Buffer is a C-contiguous array in a device's memory, or a view of part of one.
type Buffer memory.Buffer

// WaitForDriver waits until the driver has all the work queued on the buffer's bytes. Call it before
// another library gets the [Buffer.Address].
func (b *Buffer) WaitForDriver(ctx context.Context) error {
	return fault.During("wait for the driver", b.impl().OutwaitCalls(ctx))
}

// Device returns the device that the memory belongs to.
func (b *Buffer) Device() *Device { return (*Device)(b.impl().Device()) }

// Kind returns where the memory lives.
func (b *Buffer) Kind() MemoryKind { return b.impl().Kind() }

// DType returns the type of the items.
func (b *Buffer) DType() DType { return DType(b.impl().DType()) }

// Shape returns a copy of the length of each axis.
func (b *Buffer) Shape() []int { return b.impl().Shape() }

// Size returns the number of items.
func (b *Buffer) Size() int { return b.impl().Size() }

// Bytes returns the size of all items.
func (b *Buffer) Bytes() int { return b.impl().Bytes() }

// Closed reports whether the buffer, or the one it is a view of, has been freed.
func (b *Buffer) Closed() bool { return b.impl().Closed() }

// Address returns where the first item lies. A kernel that gets the address in an integer or a struct
// counts as writing the whole allocation. From now on, so do kernels that take a table of pointers, and
// other libraries' calls on a stream whose [Stream.Handle] is out. [LaunchConfig] Reads and Writes, and
// [Stream.External], say exactly what those touch.
func (b *Buffer) Address() (uintptr, error) { return submit.Address(b.impl()) }

// Overlaps reports whether the buffers share a byte.
func (b *Buffer) Overlaps(other *Buffer) bool { return b.impl().Overlaps(other.impl()) }

// Offset returns how many bytes after b's start other starts, if they are parts of one allocation.
func (b *Buffer) Offset(other *Buffer) (int, bool) { return b.impl().Offset(other.impl()) }

// Identity returns a number that no other allocation ever has, and the buffer's offset in it.
// All memory of other libraries counts as one allocation. For bindings.
func (b *Buffer) Identity() (allocation uint64, offset int) { return b.impl().Identity() }

// Free closes the buffer, and its views too if it is the one that was allocated. The memory is
// reused only once no queued work, graph or host view needs it.
func (b *Buffer) Free() { b.impl().Free() }

// Release closes this buffer alone. The memory is freed with the last of it and its views.
func (b *Buffer) Release() { b.impl().Release() }

// Read copies the buffer to an array of its shape and type. It first waits for the work that this
// runtime has queued to write those bytes, on any stream, and for the streams on which other
// libraries have them.
func (b *Buffer) Read(ctx context.Context, dst HostArray) error {
	if err := transfer.Read(ctx, b.impl(), dst.impl()); err != nil {
		return fault.During("read buffer", err)
	}
	return kernelcheck.Overdue()
}

// HostView waits for all the work that this runtime has queued on the buffer's bytes, and returns
// them. After queueing more work on them, call [WaitForHostAccess] before the next load or store.
func (b *Buffer) HostView(ctx context.Context) (*HostView, error) {
	v, err := transfer.NewHostView(ctx, b.impl())
	return (*HostView)(v), err
}

// Bytes returns the memory, which must not be used after Close.
func (v *HostView) Bytes() []byte { return v.impl().Bytes() }

// Address returns where the memory lies.
func (v *HostView) Address() uintptr { return v.impl().Address() }

// Close ends the view.
func (v *HostView) Close() { v.impl().Close() }

// Range selects the indices Start, Start+Step, ... below Stop of one axis.
// 0 <= Start <= Stop <= the axis's length, and Step >= 1.
type Range = dtype.Range

// At returns the Range of one index, whose axis is left out of the selection's shape.
func At(index int) Range { return dtype.At(index) }

// Index returns a view of entry i of the first axis, without that axis.
func (b *Buffer) Index(i int) (*Buffer, error) { return asBuffer(b.impl().Index(i)) }

// Slice returns a view of ranges of the leading axes, which must leave it contiguous.
func (b *Buffer) Slice(ranges ...Range) (*Buffer, error) { return asBuffer(b.impl().Slice(ranges...)) }

// View returns the same bytes as items of another type. As in NumPy, the last axis changes its
// length if the item size does.
func (b *Buffer) View(item DType) (*Buffer, error) { return asBuffer(b.impl().View(item.impl())) }

// Reshape returns the same items in another shape. One length may be -1, to be inferred.
func (b *Buffer) Reshape(shape ...int) (*Buffer, error) { return asBuffer(b.impl().Reshape(shape...)) }

// Window returns a view of any shape and type that starts offset bytes into the buffer.
func (b *Buffer) Window(offset int, shape []int, item DType) (*Buffer, error) {
	return asBuffer(b.impl().Window(offset, shape, item.impl()))
}
