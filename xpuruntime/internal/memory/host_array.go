package memory

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

// OverlapsOnHost reports whether an array, such as one over a HostView, shares a byte with other.
func OverlapsOnHost(host layout.Host, other layout.Device) bool {
	return layout.Overlap(forward(host), other)
}

// ArrayOperandLocked returns an array as an operand, if work has yet to end on its bytes or may: it lies
// in a host view, or has been imported. A write is noted, since it may store addresses.
func ArrayOperandLocked(host layout.Host, write bool) (o Operand, inUse bool) {
	if host.Bytes() == 0 {
		return o, false
	}
	start, size := hostRange(host)
	space := SpaceOfLocked(start, size)
	o = Operand{Memory: space, Start: int(start - space.address), Size: size, Write: write, Slot: Hidden}
	if write {
		space.noteHostWriteLocked(o.Start, size)
	}
	if len(o.NearLocked()) == 0 && (space.IsForeignSpace() || !space.AddressedLocked() && !space.SharedNow()) {
		return o, false
	}
	o.Items = sparse(forward(host).Strided)
	return o, true
}

// CheckViewLocked says whether a host view of the operand, which may be empty, has been closed.
func (o *Operand) CheckViewLocked() error {
	if a := o.Memory; a != nil && a.shared != nil && a.shared.retired {
		return errRetired
	}
	return nil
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
	array := layout.Device{Address: uintptr(host.Data), Strided: layout.Strided{ItemSize: host.ItemSize}}
	for axis, stride := range host.Strides {
		if stride < 0 {
			stride = -stride
			array.Address -= uintptr(stride * (host.Shape[axis] - 1))
		}
		if stride > 0 {
			array.Shape, array.Strides = append(array.Shape, host.Shape[axis]), append(array.Strides, stride)
		}
	}
	return array
}

// Direction names a copy by its ends. nil is an ordinary array.
func Direction(from, to *Allocation) string {
	place := func(a *Allocation) string {
		if a == nil || a.kind == driver.PinnedMemory {
			return "host"
		}
		if from != nil && to != nil && from.device != to.device {
			return a.device.String()
		}
		return a.kind.String()
	}
	return place(from) + " to " + place(to)
}
