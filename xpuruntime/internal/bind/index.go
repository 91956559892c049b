package bind

import (
	"slices"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// The parts of one of NumPy's basic indices.
//
//bind:shared
const (
	indexSlice   = iota // its bounds are as PySlice_Unpack gives them
	indexInteger        // in start
	indexEllipsis
	indexNewAxis
)

//bind:shared
type indexPart struct{ kind, start, stop, step int64 }

// resolve turns an index into ranges of a shape's leading axes, and the shape that NumPy gives the result.
func resolve(shape []int, parts []indexPart) (ranges []xr.Range, result []int, err error) {
	var count [indexNewAxis + 1]int
	for _, part := range parts {
		count[part.kind]++
	}
	used, reversed := count[indexSlice]+count[indexInteger], false
	if count[indexEllipsis] > 1 {
		return nil, nil, fault.New(fault.Index, "there can be only one ellipsis")
	} else if used > len(shape) {
		return nil, nil, fault.New(fault.Index, "%d indices are too many for %d dimensions", used, len(shape))
	}
	for _, part := range parts {
		switch axis := len(ranges); part.kind {
		case indexNewAxis:
			result = append(result, 1)
		case indexEllipsis:
			for _, extent := range shape[axis:][:len(shape)-used] {
				ranges, result = append(ranges, xr.Range{Stop: extent, Step: 1}), append(result, extent)
			}
		case indexInteger:
			i, extent := int(part.start), shape[axis]
			if i < -extent || i >= extent {
				return nil, nil, fault.New(fault.Index, "%d is outside axis %d, of size %d", i, axis, extent)
			}
			i = (i + extent) % extent
			ranges = append(ranges, xr.Range{Start: i, Stop: i + 1, Step: 1})
		case indexSlice:
			selected, length := part.ascending(shape[axis])
			ranges, result = append(ranges, selected), append(result, length)
			reversed = reversed || part.step < 0 && length > 1
		}
	}
	if result = append(result, shape[len(ranges):]...); reversed && !slices.Contains(result, 0) {
		err = fault.New(fault.Value, "items in reverse are not contiguous, nor a region; reverse them in a kernel, or in NumPy")
	}
	return ranges, result, err
}

// ascending returns the items that a slice takes of an axis, as a range with a positive step, and their count.
func (p indexPart) ascending(extent int) (selected xr.Range, length int) {
	clamp := func(bound int64, least int) int {
		if bound < 0 {
			bound += int64(extent)
		}
		return min(max(int(bound), least), extent+least)
	}
	first, step := clamp(p.start, 0), int(p.step)
	span := clamp(p.stop, 0) - first
	if step < 0 {
		first, step = clamp(p.start, -1), -step
		span = first - clamp(p.stop, -1)
	}
	if span <= 0 {
		return xr.Range{Step: 1}, 0
	}
	reach := (span - 1) / step * step
	if p.step < 0 {
		first -= reach
	}
	return xr.Range{Start: first, Stop: first + reach + 1, Step: step}, reach/step + 1
}

// regionOf resolves count slices at an address. It panics, for Rescue, if they are no region of b.
func regionOf(b *xr.Buffer, address, count int64) []xr.Range {
	if count == 0 {
		return nil
	}
	ranges, _, err := resolve(b.Shape(), arrayAt[indexPart](address, count))
	if err != nil {
		panic(fault.During("copy", err))
	}
	return ranges
}

// Index returns the id of the view that count indexParts select.
//
//bind:entry
func Index(buffer, parts, count int64) int64 {
	b := buffers.get(buffer)
	ranges, shape, err := resolve(b.Shape(), arrayAt[indexPart](parts, count))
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
