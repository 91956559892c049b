package cuda

import (
	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// A setting is where a copy is to run.
type setting uint8

const (
	onStream setting = iota
	inGraph
	inBody
)

// copySteps appends the steps of a copy, which must run in order. Only a graph has a relay.
func (d *device) copySteps(steps []cu.Step, c *driver.Copy, where setting, via *relay) ([]cu.Step, error) {
	dst, src, status := d.context().Locate(c.Dst.Address, c.Src.Address)
	switch {
	case status != cu.OK:
		return nil, check(status, "preparing a copy")
	case dst.Residence == cu.OnDevice && dst.Index != d.index, src.Residence == cu.OnDevice && src.Index != d.index:
		return d.peerCopySteps(steps, c, dst, src, where, via)
	}
	return d.directCopySteps(steps, c, copiesByKernel(dst, src, c, where))
}

// directCopySteps is copySteps between places that d addresses.
func (d *device) directCopySteps(steps []cu.Step, c *driver.Copy, byKernel bool) ([]cu.Step, error) {
	if !byKernel {
		return engineSteps(steps, *c, d.maxPitch), nil
	}
	_, kernel, err := d.transferKernels()
	return append(steps, d.copyKernelStep(kernel, c)), err
}

// copiesByKernel chooses between xpu_copy and the copy engines, which leave the multiprocessors free.
func copiesByKernel(dst, src cu.Place, c *driver.Copy, where setting) bool {
	switch {
	case dst.Residence == cu.Ordinary || src.Residence == cu.Ordinary:
		return false // out of a kernel's reach
	case where == onStream && unsignaled.Load() > 0:
		return true // streams share the engines' few queues, so a held copy would hold up unrelated ones
	case dst.Residence == cu.Managed || src.Residence == cu.Managed:
		return true // the driver refuses these in a conditional's body, and may do them on the host
	case dst.Residence == cu.Pinned && src.Residence == cu.Pinned:
		return true // the driver would wait for the stream, and copy on the calling thread
	}
	// The engines are slow on short rows, and a graph cannot update their pitched copies.
	return (c.Height > 1 || c.Depth > 1) && (where == inBody || dst.Residence == src.Residence)
}

func (d *device) copyKernelStep(kernel cu.Function, c *driver.Copy) cu.Step {
	// The unit is the largest power of two, up to 16, that divides every address and length.
	all := 16 | int64(c.Dst.Address) | int64(c.Src.Address) | c.Width
	if c.Height > 1 {
		all |= c.Dst.RowPitch | c.Src.RowPitch
	}
	if c.Depth > 1 {
		all |= c.Dst.SlicePitch | c.Src.SlicePitch
	}
	unit := all & -all
	count := c.Width / unit * c.Height * c.Depth
	return helperStep(kernel, min(count, 4*d.residentThreads()), append64(make([]byte, 0, 80),
		int64(c.Dst.Address), c.Dst.RowPitch, c.Dst.SlicePitch, int64(c.Src.Address), c.Src.RowPitch, c.Src.SlicePitch,
		c.Width/unit, c.Height, count, unit))
}

// engineSteps splits a copy until no pitch is beyond the driver's limit. Such pitches are gigabytes,
// so there are few pieces.
func engineSteps(steps []cu.Step, c driver.Copy, maxPitch int64) []cu.Step {
	if c.Height == 1 && c.Depth > 1 { // slices of one row are rows
		c.Height, c.Depth, c.Dst.RowPitch, c.Src.RowPitch = c.Depth, 1, c.Dst.SlicePitch, c.Src.SlicePitch
	}
	piece := c
	var count, dstPitch, srcPitch int64
	switch {
	case c.Depth > 1 && max(c.Dst.SlicePitch, c.Src.SlicePitch) > maxPitch:
		piece.Depth, count, dstPitch, srcPitch = 1, c.Depth, c.Dst.SlicePitch, c.Src.SlicePitch
	case c.Height > 1 && max(c.Dst.RowPitch, c.Src.RowPitch) > maxPitch:
		piece.Height, count, dstPitch, srcPitch = 1, c.Height, c.Dst.RowPitch, c.Src.RowPitch
	default:
		return append(steps, cu.Step{Kind: cu.CopyStep, Copy: cu.Copy{
			Dst: engineSide(c.Dst, &c), Src: engineSide(c.Src, &c), Width: c.Width, Height: c.Height, Depth: c.Depth,
		}})
	}
	for range count {
		steps = engineSteps(steps, piece, maxPitch)
		piece.Dst.Address += uintptr(dstPitch)
		piece.Src.Address += uintptr(srcPitch)
	}
	return steps
}

// engineSide leaves out what the shape does not use, as the driver would check it all the same.
func engineSide(p driver.Pitched, c *driver.Copy) cu.CopySide {
	side := cu.CopySide{Address: p.Address}
	if c.Height > 1 {
		side.RowPitch, side.SliceRows = p.RowPitch, c.Height
	}
	if c.Depth > 1 {
		side.SliceRows = p.SlicePitch / p.RowPitch
	}
	return side
}
