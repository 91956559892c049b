package memory

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

// sparse returns the items of an array that has gaps, and nil for any other.
func sparse(items layout.Strided) *layout.Strided {
	if items.Contiguous() {
		return nil
	}
	return new(items)
}

// A Region is some of a buffer's items.
type Region struct {
	Buffer *Buffer
	layout.Strided
	Start, Extent int // the bytes of the allocation from its first item to the end of its last

	base uintptr // see Hold
}

// Region selects ranges of the leading axes, and all of the others.
func (b *Buffer) Region(ranges []dtype.Range) (Region, error) {
	if len(ranges) > len(b.shape) {
		return Region{}, fault.New(fault.Index, "%d indices for a buffer of shape %s", len(ranges), dtype.FormatShape(b.shape))
	}
	r := Region{Buffer: b, Strided: dtype.Contiguous(b.Shape(), b.dtype.Size()), Start: b.offset, Extent: b.dtype.Size()}
	for axis, selected := range ranges {
		if dtype.IsIndex(selected) {
			selected.Step = 1
		}
		if selected.Step < 1 {
			return Region{}, fault.New(fault.Value, "axis %d has step %d; a buffer takes only positive steps", axis, selected.Step)
		}
		if selected.Start < 0 || selected.Stop < selected.Start || selected.Stop > b.shape[axis] {
			return Region{}, fault.New(fault.Index, "%d:%d is outside axis %d of shape %s",
				selected.Start, selected.Stop, axis, dtype.FormatShape(b.shape))
		}
		r.Start += selected.Start * r.Strides[axis]
		if r.Shape[axis] = selected.Stop - selected.Start; r.Shape[axis] > 0 {
			r.Shape[axis] = (r.Shape[axis]-1)/selected.Step + 1
		}
		if r.Shape[axis] > 1 {
			r.Strides[axis] *= selected.Step
		}
	}
	for axis, selected := range slices.Backward(ranges) {
		if dtype.IsIndex(selected) {
			r.Shape, r.Strides = slices.Delete(r.Shape, axis, axis+1), slices.Delete(r.Strides, axis, axis+1)
		}
	}
	for axis, length := range r.Shape {
		if length == 0 {
			r.Start, r.Extent = b.offset, 0
			break
		}
		r.Extent += (length - 1) * r.Strides[axis]
	}
	return r, nil
}

func (r Region) Operand(write bool) Operand {
	return Operand{Memory: r.Buffer.memory, Start: r.Start, Size: r.Extent, Write: write, Items: sparse(r.Strided), Buffer: r.Buffer}
}

// Hold ties the region to where its allocation lies now. Host work calls it as it is described, since the
// allocation may have a new address before the work's turn.
func (r *Region) Hold() { r.base = r.Buffer.memory.address }

func (r Region) OnDevice() layout.Device {
	if r.base == 0 {
		r.Hold()
	}
	return layout.Device{Address: r.base + uintptr(r.Start), Strided: r.Strided}
}

func (r Region) Upload(ctx context.Context, src layout.Host) error {
	device := r.Buffer.Device()
	return device.Note(ManagerOf(device).staging.Upload(ctx, r.OnDevice(), r.Buffer.Kind(), src))
}

func (r Region) Download(ctx context.Context, dst layout.Host) error {
	device := r.Buffer.Device()
	return device.Note(ManagerOf(device).staging.Download(ctx, dst, r.OnDevice(), r.Buffer.Kind()))
}

// Staged reports whether the host's copies of the memory pass through a GPU's staging ring.
func (a *Allocation) Staged() bool {
	return a.kind != driver.PinnedMemory && !a.device.HostAccessible()
}

func (r Region) HostAccessible() bool { return r.Buffer.memory.HostAccessible() }

// HostAccessible reports whether the host may touch the memory, once the work on it has finished.
func (a *Allocation) HostAccessible() bool {
	return !a.Staged() || a.kind == driver.ManagedMemory && !a.device.Info().ExclusiveManagedMemory
}

// OnHost returns a host-accessible region as an array.
func (r Region) OnHost() layout.Host {
	return layout.Host{Data: hostmem.Pointer(r.OnDevice().Address), Strided: r.Strided}
}
