package arena

import (
	"cmp"
	"slices"
)

// hole is free bytes that stream used last.
type hole struct {
	offset, size int64
	stream       int
}

// sweep places temporaries as their lives begin, as a best-fit allocator would.
func sweep(temporaries []Temporary, events []event) (offsets []int64, size int64) {
	offsets = make([]int64, len(temporaries))
	var holes []hole // by offset
	for _, e := range events {
		t := temporaries[e.index]
		if !e.begins {
			holes = release(holes, hole{offsets[e.index], t.Size, t.Stream})
			continue
		}
		i := bestFit(holes, t)
		if last := len(holes) - 1; i < 0 && last >= 0 && holes[last].offset+holes[last].size == size {
			i = last // too small, but the arena can grow from its start
		}
		if offsets[e.index] = size; i >= 0 {
			h := &holes[i]
			offsets[e.index] = h.offset
			if h.offset, h.size = h.offset+t.Size, h.size-t.Size; h.size <= 0 {
				holes = slices.Delete(holes, i, i+1)
			}
		}
		size = max(size, offsets[e.index]+t.Size)
	}
	return offsets, size
}

// bestFit returns the index of the smallest hole that holds t, of its own stream if possible, or -1.
func bestFit(holes []hole, t Temporary) int {
	best, bestIsOwn := -1, false
	for i, h := range holes {
		own := h.stream == t.Stream
		if h.size >= t.Size && (best < 0 || own && !bestIsOwn || own == bestIsOwn && h.size < holes[best].size) {
			best, bestIsOwn = i, own
		}
	}
	return best
}

// release adds a hole, merged with its neighbours of the same stream.
func release(holes []hole, h hole) []hole {
	joins := func(low, high hole) bool { return low.offset+low.size == high.offset && low.stream == high.stream }
	start, _ := slices.BinarySearchFunc(holes, h, func(a, b hole) int { return cmp.Compare(a.offset, b.offset) })
	end := start
	if start > 0 && joins(holes[start-1], h) {
		start--
		h.offset, h.size = holes[start].offset, holes[start].size+h.size
	}
	if end < len(holes) && joins(h, holes[end]) {
		h.size += holes[end].size
		end++
	}
	return slices.Replace(holes, start, end, h)
}
