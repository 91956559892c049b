package xpuruntime

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

// Range selects the indices Start, Start+Step, ... below Stop of one axis.
// 0 <= Start <= Stop <= the axis's length, and Step >= 1.
type Range struct{ Start, Stop, Step int }

// A region is some of a buffer's items.
type region struct {
	buffer *Buffer
	layout.Strided
	start, extent int // the bytes of the allocation from its first item to the end of its last
}

// region selects ranges of the leading axes, and all of the others.
func (b *Buffer) region(ranges []Range) (region, error) {
	if len(ranges) > len(b.shape) {
		return region{}, fault.New(ErrIndex, "%d indices for a buffer of shape %s", len(ranges), dtype.FormatShape(b.shape))
	}
	r := region{buffer: b, Strided: dtype.Contiguous(b.Shape(), b.dtype.Size()), start: b.offset, extent: b.dtype.Size()}
	for axis, selected := range ranges {
		if selected.Step < 1 {
			return region{}, fault.New(ErrValue, "axis %d has step %d; a buffer takes only positive steps", axis, selected.Step)
		}
		if selected.Start < 0 || selected.Stop < selected.Start || selected.Stop > b.shape[axis] {
			return region{}, fault.New(ErrIndex, "%d:%d is outside axis %d of shape %s",
				selected.Start, selected.Stop, axis, dtype.FormatShape(b.shape))
		}
		r.start += selected.Start * r.Strides[axis]
		if r.Shape[axis] = selected.Stop - selected.Start; r.Shape[axis] > 0 {
			r.Shape[axis] = (r.Shape[axis]-1)/selected.Step + 1
		}
		if r.Shape[axis] > 1 {
			r.Strides[axis] *= selected.Step
		}
	}
	for axis, length := range r.Shape {
		if length == 0 {
			r.start, r.extent = b.offset, 0
			break
		}
		r.extent += (length - 1) * r.Strides[axis]
	}
	return r, nil
}

func (r region) operand(write bool) operand {
	return operand{memory: r.buffer.memory, start: r.start, size: r.extent, write: write, items: sparse(r.Strided), buffer: r.buffer}
}

func (r region) onDevice() layout.Device {
	return layout.Device{Address: r.buffer.memory.address + uintptr(r.start), Strided: r.Strided}
}
