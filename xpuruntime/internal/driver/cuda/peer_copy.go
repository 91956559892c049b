package cuda

import (
	"cmp"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// peerCopySteps is copySteps where a side is another GPU's memory.
func (d *device) peerCopySteps(steps []cu.Step, c *driver.Copy, dst, src cu.Place, where setting, via *relay) ([]cu.Step, error) {
	to, err := ownerOf(dst)
	if err != nil {
		return nil, err
	}
	from, err := ownerOf(src)
	if err != nil {
		return nil, err
	}
	addressesBoth := func(runner *device) bool {
		return runner != nil && runner.addresses(to, c.Dst.Address) && runner.addresses(from, c.Src.Address)
	}
	first, byKernel := len(steps), copiesByKernel(dst, src, c, where)
	switch {
	case (byKernel || where != onStream) && addressesBoth(d):
		return d.directCopySteps(steps, c, byKernel || where == inBody)
	case where == onStream:
		// Given the contexts, the driver finds a way, through the host if need be.
		steps = engineSteps(steps, *c, d.maxPitch)
		for i := first; i < len(steps); i++ {
			piece := &steps[i].Copy
			piece.Dst.Context, piece.Src.Context, piece.PeerAndHost = cmp.Or(to, d).context(), cmp.Or(from, d).context(), to == nil || from == nil
		}
		return steps, nil
	case where == inBody:
		return nil, fault.New(fault.Capture, "if_ and while_ run on one GPU, and cuda:%d cannot address the other GPU's "+
			"memory that a copy there uses; copy outside the block", d.index)
	}
	// A graph's copy takes no contexts for its sides, but may run in any.
	for _, runner := range [...]*device{from, to} {
		if addressesBoth(runner) {
			steps, err = runner.directCopySteps(steps, c, byKernel)
			return runner.claim(steps, first), err
		}
	}
	return via.steps(steps, *c, to, from)
}

// ownerOf returns the GPU whose own memory lies at a place, open, or else nil.
func ownerOf(place cu.Place) (*device, error) {
	if place.Residence != cu.OnDevice {
		return nil, nil
	}
	owner, err := open(place.Index)
	if err != nil {
		return nil, err
	}
	return owner, owner.Open()
}

// claim has the steps from first on run in d's context, unless they name another.
func (d *device) claim(steps []cu.Step, first int) []cu.Step {
	for i := first; i < len(steps); i++ {
		steps[i].Context = cmp.Or(steps[i].Context, d.context())
	}
	return steps
}

// A relay is the pinned memory through which a graph's node copies between GPUs without peer access.
type relay struct {
	address uintptr
	size    int64
}

const maxRelayBytes = 16 << 20

// steps appends a copy to the relay and one from it, for each piece of c that fits.
func (r *relay) steps(steps []cu.Step, c driver.Copy, to, from *device) (_ []cu.Step, err error) {
	size := c.Width * c.Height * c.Depth
	if r.address == 0 {
		r.size = min(size, maxRelayBytes)
		if r.address, err = from.Allocate(driver.PinnedMemory, r.size); err != nil {
			return nil, err
		}
	}
	if size > r.size {
		head, tail := halves(c)
		if steps, err = r.steps(steps, head, to, from); err != nil {
			return nil, err
		}
		return r.steps(steps, tail, to, from)
	}
	packed := driver.Pitched{Address: r.address, RowPitch: c.Width, SlicePitch: c.Width * c.Height}
	down, up := c, c
	down.Dst, up.Src = packed, packed
	steps = from.claim(engineSteps(steps, down, from.maxPitch), len(steps))
	return to.claim(engineSteps(steps, up, to.maxPitch), len(steps)), nil
}

// halves cuts a copy across its outermost axis.
func halves(c driver.Copy) (head, tail driver.Copy) {
	head, tail = c, c
	cut := func(headExtent, tailExtent *int64, dstPitch, srcPitch int64) {
		*headExtent /= 2
		*tailExtent -= *headExtent
		tail.Dst.Address += uintptr(*headExtent * dstPitch)
		tail.Src.Address += uintptr(*headExtent * srcPitch)
	}
	switch {
	case c.Depth > 1:
		cut(&head.Depth, &tail.Depth, c.Dst.SlicePitch, c.Src.SlicePitch)
	case c.Height > 1:
		cut(&head.Height, &tail.Height, c.Dst.RowPitch, c.Src.RowPitch)
	default:
		cut(&head.Width, &tail.Width, 1, 1)
	}
	return head, tail
}

func (r *relay) free(d *device) {
	if r.address != 0 {
		_ = d.Free(driver.PinnedMemory, r.address, r.size) // only a fault, which is sticky, makes it fail
	}
}
