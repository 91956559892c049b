package memory

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

// OverlapsOnHost reports whether an array, such as one over a HostView, shares a byte with other.
func OverlapsOnHost(host layout.Host, other layout.Device) bool {
	return layout.Overlap(Forward(host), other)
}

// HostRange returns the range from an array's lowest byte to its highest.
func HostRange(host layout.Host) (start uintptr, size int) {
	first, size := 0, host.ItemSize
	for axis, stride := range host.Strides {
		reach := stride * (host.Shape[axis] - 1)
		first, size = first+min(reach, 0), size+max(reach, -reach)
	}
	return uintptr(host.Data) + uintptr(first), size
}

// Forward returns the bytes of an array that is not empty, with positive strides.
func Forward(host layout.Host) layout.Device {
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
