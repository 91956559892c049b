package dtype

import (
	"math"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// Range selects the indices Start, Start+Step, ... below Stop of one axis.
type Range struct{ Start, Stop, Step int }

// dropsAxis is the Step of a Range that is one index, and leaves no axis in the result.
const dropsAxis = math.MinInt

// At returns that Range.
func At(index int) Range { return Range{Start: index, Stop: index + 1, Step: dropsAxis} }

// IsIndex reports whether At made r.
func IsIndex(r Range) bool { return r == At(r.Start) }

// An IndexPart is one part of a basic index of NumPy's.
type IndexPart struct{ Kind, Start, Stop, Step int }

// The kinds of IndexPart.
const (
	IndexSlice   = iota // negative bounds count from the end, and those beyond the axis are clamped
	IndexInteger        // in Start
	IndexEllipsis
	IndexNewAxis
)

// Resolve turns an index into ranges of a shape's leading axes, and the shape that NumPy gives the result.
func Resolve(shape []int, parts []IndexPart) (ranges []Range, result []int, err error) {
	var count [IndexNewAxis + 1]int
	for _, part := range parts {
		count[part.Kind]++
	}
	used, reversed := count[IndexSlice]+count[IndexInteger], false
	if count[IndexEllipsis] > 1 {
		return nil, nil, fault.New(fault.Index, "there can be only one ellipsis")
	} else if used > len(shape) {
		return nil, nil, fault.New(fault.Index, "%d indices are too many for %d dimensions", used, len(shape))
	}
	for _, part := range parts {
		switch axis := len(ranges); part.Kind {
		case IndexNewAxis:
			result = append(result, 1)
		case IndexEllipsis:
			for _, extent := range shape[axis:][:len(shape)-used] {
				ranges, result = append(ranges, Range{Stop: extent, Step: 1}), append(result, extent)
			}
		case IndexInteger:
			i, extent := part.Start, shape[axis]
			if i < -extent || i >= extent {
				return nil, nil, fault.New(fault.Index, "%d is outside axis %d, of size %d", i, axis, extent)
			}
			ranges = append(ranges, At((i+extent)%extent))
		case IndexSlice:
			selected, length := part.ascending(shape[axis])
			ranges, result = append(ranges, selected), append(result, length)
			reversed = reversed || part.Step < 0 && length > 1
		}
	}
	if result = append(result, shape[len(ranges):]...); reversed && !slices.Contains(result, 0) {
		err = fault.New(fault.Value, "items in reverse are not contiguous, nor a region; reverse them in a kernel, or in NumPy")
	}
	return ranges, result, err
}

// ascending returns the items that a slice takes of an axis, as a range with a positive step, and their count.
func (p IndexPart) ascending(extent int) (selected Range, length int) {
	clamp := func(bound, least int) int {
		if bound < 0 {
			bound += extent
		}
		return min(max(bound, least), extent+least)
	}
	first, step := clamp(p.Start, 0), p.Step
	span := clamp(p.Stop, 0) - first
	if step < 0 {
		first, step = clamp(p.Start, -1), -step
		span = first - clamp(p.Stop, -1)
	}
	if span <= 0 {
		return Range{Step: 1}, 0
	}
	reach := (span - 1) / step * step
	if p.Step < 0 {
		first -= reach
	}
	return Range{Start: first, Stop: first + reach + 1, Step: step}, reach/step + 1
}
