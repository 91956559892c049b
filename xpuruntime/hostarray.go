package xpuruntime

import (
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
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

// Host describes values as a C-order array of the given shape, or of one axis if none is given.
func Host[T Number](values []T, shape ...int) HostArray {
	if shape == nil {
		shape = []int{len(values)}
	}
	array := HostArray{Data: unsafe.Pointer(unsafe.SliceData(values)), Shape: shape, DType: DTypeOf[T]()}
	if size, err := dtype.ByteSize(shape, array.DType); err != nil || size != len(values)*array.DType.Size() {
		array.invalid = fault.New(ErrValue, "%d values do not have shape %s", len(values), dtype.FormatShape(shape))
	}
	return array
}

// layout checks the description and returns it in full.
func (a HostArray) layout() (layout.Host, error) {
	if a.invalid != nil {
		return layout.Host{}, a.invalid
	}
	size, err := dtype.ByteSize(a.Shape, a.DType)
	if err != nil {
		return layout.Host{}, err
	}
	if a.Data == nil && size > 0 {
		return layout.Host{}, errNil("array's data")
	}
	for _, field := range a.Swapped {
		if field.Offset < 0 || field.Size < 1 || field.Size > a.DType.Size()-field.Offset {
			return layout.Host{}, fault.New(ErrValue, "the swapped field %v is outside an item of %s", field, a.DType)
		}
	}
	strided := layout.Strided{Shape: a.Shape, Strides: a.Strides, ItemSize: a.DType.Size()}
	if a.Strides == nil {
		strided = dtype.Contiguous(a.Shape, a.DType.Size())
	} else if len(a.Strides) != len(a.Shape) {
		return layout.Host{}, fault.New(ErrValue, "the array has %d strides for shape %s", len(a.Strides), dtype.FormatShape(a.Shape))
	}
	return layout.Host{Data: a.Data, Strided: strided, Swapped: a.Swapped}, nil
}

// pair returns the array and a region of b, which must be alike. toBuffer says which is the source.
func (a HostArray) pair(b *Buffer, ranges []Range, toBuffer bool) (host layout.Host, r region, err error) {
	if b == nil {
		return host, r, errNil("buffer")
	}
	if host, err = a.layout(); err != nil {
		return host, r, err
	}
	if r, err = b.region(ranges); err != nil {
		return host, r, err
	}
	if toBuffer {
		err = checkAlike(r.Shape, b.dtype, a.Shape, a.DType)
	} else {
		err = checkAlike(a.Shape, a.DType, r.Shape, b.dtype)
	}
	if err == nil && r.extent > 0 && r.hostAccessible() && overlapsOnHost(host, r.onDevice()) {
		err = errOverlap
	}
	return host, r, err
}

// overlapsOnHost reports whether an array, such as one over a HostView, shares a byte with other.
func overlapsOnHost(host layout.Host, other layout.Device) bool {
	return layout.Overlap(forward(host), other)
}

// hostRange returns the range from an array's lowest byte to its highest.
func hostRange(host layout.Host) (start uintptr, size int) {
	first, size := 0, host.ItemSize
	for axis, stride := range host.Strides {
		reach := stride * (host.Shape[axis] - 1)
		first, size = first+min(reach, 0), size+max(reach, -reach)
	}
	return uintptr(host.Data) + uintptr(first), size
}

// forward returns the bytes of an array that is not empty, with positive strides.
func forward(host layout.Host) layout.Device {
	forward := layout.Device{Address: uintptr(host.Data), Strided: layout.Strided{ItemSize: host.ItemSize}}
	for axis, stride := range host.Strides {
		if stride < 0 {
			stride = -stride
			forward.Address -= uintptr(stride * (host.Shape[axis] - 1))
		}
		if stride > 0 {
			forward.Shape, forward.Strides = append(forward.Shape, host.Shape[axis]), append(forward.Strides, stride)
		}
	}
	return forward
}
