package bind

import (
	"context"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// An itemType is a NumPy dtype: one of the runtime's, in some byte order.
type itemType struct {
	dtype   xr.DType
	swapped []xr.ByteField
}

// NewItemType returns the id of a dtype. swapped is a JSON list of the fields whose bytes are reversed.
func NewItemType(name string, size int64, hasFields bool, swapped string) int64 {
	named := xr.OpaqueDType
	if hasFields {
		named = xr.DTypeNamed
	}
	return itemTypes.add(&itemType{named(name, int(size)), decode[[]xr.ByteField](swapped)})
}

// maxAxes is NumPy's limit.
//
//bind:shared
const maxAxes = 64

//bind:shared
type bufferFacts struct {
	kind, size, bytes, ndim int64
	isVariable              int64
	shape                   [maxAxes]int64
}

// DescribeBuffer fills in a bufferFacts.
//
//bind:entry
func DescribeBuffer(buffer, facts int64) {
	b, f := buffers.get(buffer), at[bufferFacts](facts)
	shape := b.Shape()
	f.kind, f.size, f.bytes, f.ndim = int64(b.Kind()), int64(b.Size()), int64(b.Bytes()), int64(len(shape))
	f.isVariable = truth(b.IsVariable(), nil)
	for i, extent := range shape {
		f.shape[i] = int64(extent)
	}
}

// BufferAddress returns the address of a buffer's first byte, once the driver has the work on it.
//
//bind:entry
func BufferAddress(buffer, slice int64) int64 {
	b := buffers.get(buffer)
	if status := synchronize(slice, b.WaitForDriver); status != statusOK {
		return status
	}
	return number(b.Address())
}

//bind:shared
type extent struct{ start, end int64 }

// BufferExtent fills in the extent of a buffer that is not closed.
//
//bind:entry
func BufferExtent(buffer, result int64) int64 {
	b := buffers.get(buffer)
	if b.Closed() {
		return number(b.Address()) // the buffer's own error
	}
	start, end := b.Extent()
	*at[extent](result) = extent{int64(start), int64(end)}
	return statusOK
}

// Window returns the id of a view that starts at a byte offset.
//
//bind:entry
func Window(buffer, offset, shape, ndim, itemType int64) int64 {
	return buffers.made(buffers.get(buffer).Window(int(offset), copyOf[int](shape, ndim), itemTypes.get(itemType).dtype))
}

// Reshape returns the id of a view with another shape.
//
//bind:entry
func Reshape(buffer, shape, ndim int64) int64 {
	return buffers.made(buffers.get(buffer).Reshape(copyOf[int](shape, ndim)...))
}

// View returns the id of a view with another dtype.
func View(buffer, itemType int64) int64 {
	return buffers.made(buffers.get(buffer).View(itemTypes.get(itemType).dtype))
}

// OpenHostView waits for the work on a buffer and returns the id of a view that keeps its memory.
//
//bind:wait
func OpenHostView(buffer, slice int64) int64 {
	return within(slice, func(ctx context.Context) int64 { return hostViews.made(buffers.get(buffer).HostView(ctx)) })
}

// HostViewAddress returns where the host finds a view's bytes.
func HostViewAddress(view int64) int64 {
	return int64(hostViews.get(view).Address())
}
