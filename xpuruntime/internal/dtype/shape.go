package dtype

import (
	"math/bits"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

const (
	maxDimensions = 64
	maxBytes      = 1 << 60
)

// ByteSize checks a shape and a type, and returns the bytes of such an array.
func ByteSize(shape []int, item Type) (int, error) {
	if item.Size() <= 0 {
		return 0, fault.New(fault.Type, "dtype %s has no size; use one whose items have at least one byte", item)
	}
	if len(shape) > maxDimensions {
		return 0, fault.New(fault.Value, "a shape has at most %d dimensions, not %d", maxDimensions, len(shape))
	}
	size, empty, huge := uint64(item.Size()), false, false
	for _, extent := range shape {
		switch {
		case extent < 0:
			return 0, fault.New(fault.Value, "shape %s has a negative size", FormatShape(shape))
		case extent == 0:
			empty = true
		default:
			var high uint64
			high, size = bits.Mul64(size, uint64(extent))
			huge = huge || high != 0 || size > maxBytes
		}
	}
	if empty {
		return 0, nil
	}
	if huge {
		return 0, fault.New(fault.OutOfMemory, "shape %s of %s needs more memory than any device has; ask for less",
			FormatShape(shape), item)
	}
	return int(size), nil
}

// Contiguous returns the C-order layout of a shape.
func Contiguous(shape []int, itemSize int) layout.Strided {
	strides := make([]int, len(shape))
	stride := itemSize
	for axis := len(shape) - 1; axis >= 0; axis-- {
		strides[axis] = stride
		stride *= max(shape[axis], 1)
	}
	return layout.Strided{Shape: shape, Strides: strides, ItemSize: itemSize}
}
