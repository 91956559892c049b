package bind

import (
	"slices"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// The parts of one of NumPy's basic indices.
//
//bind:shared
const (
	//lint:ignore U1000 only C reads these
	indexSlice    = dtype.IndexSlice
	indexInteger  = dtype.IndexInteger
	indexEllipsis = dtype.IndexEllipsis
	indexNewAxis  = dtype.IndexNewAxis
)

// An indexPart is a dtype.IndexPart, as C writes it.
//
//lint:ignore U1000 only C reads this
//bind:shared
type indexPart struct{ kind, start, stop, step int64 }

// regionOf resolves count slices at an address. It panics, for Rescue, if they are no region of b.
func regionOf(b *xr.Buffer, address, count int64) []xr.Range {
	if count == 0 {
		return nil
	}
	ranges, _, err := dtype.Resolve(b.Shape(), arrayAt[dtype.IndexPart](address, count))
	if err != nil {
		panic(fault.During("copy", err))
	}
	return ranges
}

// Index returns the id of the view that count parts of an index select.
//
//bind:entry
func Index(buffer, parts, count int64) int64 {
	b := buffers.get(buffer)
	ranges, shape, err := dtype.Resolve(b.Shape(), arrayAt[dtype.IndexPart](parts, count))
	if err != nil {
		return failed(fault.During("Buffer index", err))
	}
	view, err := b.Slice(ranges...)
	if err == nil && !slices.Equal(view.Shape(), shape) {
		defer view.Release()
		view, err = view.Reshape(shape...)
	}
	return buffers.made(view, fault.During("Buffer index", err))
}
