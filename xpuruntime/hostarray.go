package xpuruntime

import (
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/transfer"
)

// ByteField is a run of bytes within an item.
type ByteField = layout.Field

// HostArray describes an array in ordinary host memory, in any layout. [Host] makes one of a slice.
type HostArray struct {
	// Data points to the item at index 0 of every axis.
	Data  unsafe.Pointer
	Shape []int
	// Strides are in bytes, and may be negative or zero. Nil is C order.
	Strides []int
	DType   DType
	// Swapped lists the parts of each item that are in the other byte order.
	Swapped []ByteField

	invalid error
}

func (a HostArray) impl() transfer.Array {
	return transfer.Array{Data: a.Data, Shape: a.Shape, Strides: a.Strides, DType: a.DType.impl(), Swapped: a.Swapped, Invalid: a.invalid}
}

// Host describes values as a C-order array of the given shape, or of one axis if none is given.
func Host[T Number](values []T, shape ...int) HostArray {
	if shape == nil {
		shape = []int{len(values)}
	}
	array := HostArray{Data: unsafe.Pointer(unsafe.SliceData(values)), Shape: shape, DType: DTypeOf[T]()}
	if size, err := dtype.ByteSize(shape, array.DType.impl()); err != nil || size != len(values)*array.DType.Size() {
		array.invalid = fault.New(ErrValue, "%d values do not have shape %s", len(values), dtype.FormatShape(shape))
	}
	return array
}
