package memory

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
)

func (b *Buffer) Index(i int) (*Buffer, error) {
	if len(b.shape) == 0 || i < 0 || i >= b.shape[0] {
		return b.refuseView("index", fault.New(fault.Index, "index %d is outside shape %s", i, dtype.FormatShape(b.shape)))
	}
	size := b.bytes / b.shape[0]
	return b.newView("index", b.offset+i*size, size, b.shape[1:], b.dtype)
}

func (b *Buffer) Slice(ranges ...dtype.Range) (*Buffer, error) {
	r, err := b.Region(ranges)
	if err == nil && r.Extent > 0 && !r.Contiguous() {
		err = fault.New(fault.Value, "the selection is not contiguous, and a buffer always is; copy it with %s",
			fault.Spell("Stream.CopyRegion", "Stream.copy(dst, src, src_region=...)"))
	}
	if err != nil {
		return b.refuseView("slice", err)
	}
	return b.newView("slice", r.Start, r.Extent, r.Shape, b.dtype)
}

func (b *Buffer) View(item dtype.Type) (*Buffer, error) {
	if _, err := dtype.ByteSize(nil, item); err != nil {
		return b.refuseView("view", err)
	}
	shape := b.Shape()
	if last := len(shape) - 1; item.Size() != b.dtype.Size() {
		if last < 0 || shape[last]*b.dtype.Size()%item.Size() != 0 {
			return b.refuseView("view", fault.New(fault.Value, "the last axis of %s %s does not divide into items of %s",
				b.dtype, dtype.FormatShape(b.shape), item))
		}
		shape[last] = shape[last] * b.dtype.Size() / item.Size()
	}
	return b.newView("view", b.offset, b.bytes, shape, item)
}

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
		return b.refuseView("reshape", fault.New(fault.Value, "shape %s cannot become %s", dtype.FormatShape(b.shape), dtype.FormatShape(shape)))
	}
	return b.newView("reshape", b.offset, b.bytes, resolved, b.dtype)
}

func (b *Buffer) Window(offset int, shape []int, item dtype.Type) (*Buffer, error) {
	size, err := dtype.ByteSize(shape, item)
	if err == nil && (offset < 0 || size > b.bytes-offset) {
		err = fault.New(fault.Index, "%d bytes at offset %d are outside a buffer of %d", size, offset, b.bytes)
	}
	if err != nil {
		return b.refuseView("view", err)
	}
	return b.newView("view", b.offset+offset, size, shape, item)
}

func (b *Buffer) newView(op string, offset, size int, shape []int, item dtype.Type) (*Buffer, error) {
	view := &Buffer{memory: b.memory, offset: offset, bytes: size, dtype: item}
	view.setShape(shape)
	lock.State.Lock()
	defer lock.State.Unlock()
	if err := b.CheckOpenLocked(); err != nil {
		return nil, fault.During(op, err)
	}
	view.generation = b.generation
	b.memory.handles++
	return view, nil
}

func (b *Buffer) refuseView(op string, err error) (*Buffer, error) {
	if b.Closed() {
		err = ErrBufferFreed
	}
	return nil, fault.During(op, err)
}

// Variable returns a buffer of bytes over a variable of loaded code.
func (a *Allocation) Variable(name string) (*Buffer, error) {
	// A view of everything keeps the code loaded while the driver is asked.
	everything, err := (&Buffer{memory: a}).newView("", 0, 0, nil, dtype.Uint8)
	if err != nil {
		return nil, ErrModuleClosed
	}
	defer everything.Release()
	address, size, found := a.code.Symbol(name)
	if !found {
		return nil, fault.New(fault.Value, "the module has no __device__ or __constant__ variable %.200q", name)
	}
	return everything.newView("", int(address), int(size), []int{int(size)}, dtype.Uint8)
}
