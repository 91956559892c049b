package xpuruntime

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// Index returns a view of entry i of the first axis, without that axis.
func (b *Buffer) Index(i int) (*Buffer, error) {
	if len(b.shape) == 0 || i < 0 || i >= b.shape[0] {
		return b.refuseView("index", fault.New(ErrIndex, "index %d is outside shape %s", i, dtype.FormatShape(b.shape)))
	}
	size := b.bytes / b.shape[0]
	return b.view("index", b.offset+i*size, size, b.shape[1:], b.dtype)
}

// Slice returns a view of ranges of the leading axes, which must leave it contiguous.
func (b *Buffer) Slice(ranges ...Range) (*Buffer, error) {
	r, err := b.region(ranges)
	if err == nil && r.extent > 0 && !r.Contiguous() {
		err = fault.New(ErrValue, "the selection is not contiguous, and a buffer always is; copy it as a region instead")
	}
	if err != nil {
		return b.refuseView("slice", err)
	}
	return b.view("slice", r.start, r.extent, r.Shape, b.dtype)
}

// View returns the same bytes as items of another type. As in NumPy, the last axis changes its
// length if the item size does.
func (b *Buffer) View(item DType) (*Buffer, error) {
	if _, err := dtype.ByteSize(nil, item); err != nil {
		return b.refuseView("view", err)
	}
	shape := b.Shape()
	if last := len(shape) - 1; item.Size() != b.dtype.Size() {
		if last < 0 || shape[last]*b.dtype.Size()%item.Size() != 0 {
			return b.refuseView("view", fault.New(ErrValue, "the last axis of %s %s does not divide into items of %s",
				b.dtype, dtype.FormatShape(b.shape), item))
		}
		shape[last] = shape[last] * b.dtype.Size() / item.Size()
	}
	return b.view("view", b.offset, b.bytes, shape, item)
}

// Reshape returns the same items in another shape. One length may be -1, to be inferred.
func (b *Buffer) Reshape(shape ...int) (*Buffer, error) {
	resolved := slices.Clone(shape)
	if inferred := slices.Index(shape, -1); inferred >= 0 {
		resolved[inferred] = 1
		known, err := dtype.ByteSize(resolved, b.dtype)
		resolved[inferred] = -1
		if err == nil && known > 0 {
			resolved[inferred] = b.bytes / known
		}
	}
	if size, err := dtype.ByteSize(resolved, b.dtype); err != nil || size != b.bytes {
		return b.refuseView("reshape", fault.New(ErrValue, "shape %s cannot become %s", dtype.FormatShape(b.shape), dtype.FormatShape(shape)))
	}
	return b.view("reshape", b.offset, b.bytes, resolved, b.dtype)
}

// Window returns a view of any shape and type that starts offset bytes into the buffer.
func (b *Buffer) Window(offset int, shape []int, item DType) (*Buffer, error) {
	size, err := dtype.ByteSize(shape, item)
	if err == nil && (offset < 0 || size > b.bytes-offset) {
		err = fault.New(ErrIndex, "%d bytes at offset %d are outside a buffer of %d", size, offset, b.bytes)
	}
	if err != nil {
		return b.refuseView("view", err)
	}
	return b.view("view", b.offset+offset, size, shape, item)
}

func (b *Buffer) view(op string, offset, size int, shape []int, item DType) (*Buffer, error) {
	view := &Buffer{memory: b.memory, offset: offset, bytes: size, dtype: item}
	view.setShape(shape)
	ledger.Lock()
	defer ledger.Unlock()
	if err := b.checkOpen(); err != nil {
		return nil, fault.During(op, err)
	}
	b.memory.handles++
	return view, nil
}

func (b *Buffer) refuseView(op string, err error) (*Buffer, error) {
	if b.Closed() {
		err = errBufferFreed
	}
	return nil, fault.During(op, err)
}
