package arena

import (
	"cmp"
	"slices"
)

// sweep places temporaries as their lives begin, as a best-fit allocator would.
func sweep(temporaries []Temporary, events []event) (offsets []int64, size int64) {
	offsets = make([]int64, len(temporaries))
	free := holes{starting: map[int64]hole{}, ending: map[int64]hole{}, byStream: map[int]bySize{}}
	for _, e := range events {
		t := temporaries[e.index]
		if !e.begins {
			free.release(hole{offsets[e.index], t.Size, t.Stream})
			continue
		}
		h, found := free.byStream[t.Stream].fit(t.Size)
		if !found {
			h, found = free.all.fit(t.Size)
		}
		if !found {
			h, found = free.ending[size] // too small, but the arena can grow from its start
		}
		if found {
			free.remove(h)
		} else {
			h.offset = size
		}
		if h.size > t.Size {
			free.add(hole{h.offset + t.Size, h.size - t.Size, h.stream})
		}
		offsets[e.index] = h.offset
		size = max(size, h.offset+t.Size)
	}
	return offsets, size
}

// hole is free bytes that stream used last.
type hole struct {
	offset, size int64
	stream       int
}

type holes struct {
	starting, ending map[int64]hole
	all              bySize
	byStream         map[int]bySize
}

// release adds a hole, merged with its neighbours of the same stream.
func (f *holes) release(h hole) {
	if below, ok := f.ending[h.offset]; ok && below.stream == h.stream {
		f.remove(below)
		h.offset, h.size = below.offset, below.size+h.size
	}
	if above, ok := f.starting[h.offset+h.size]; ok && above.stream == h.stream {
		f.remove(above)
		h.size += above.size
	}
	f.add(h)
}

func (f *holes) add(h hole) {
	f.starting[h.offset], f.ending[h.offset+h.size] = h, h
	f.all, f.byStream[h.stream] = f.all.with(h), f.byStream[h.stream].with(h)
}

func (f *holes) remove(h hole) {
	delete(f.starting, h.offset)
	delete(f.ending, h.offset+h.size)
	f.all, f.byStream[h.stream] = f.all.without(h), f.byStream[h.stream].without(h)
}

// bySize is sorted by size, then offset.
type bySize []hole

func (s bySize) search(h hole) int {
	i, _ := slices.BinarySearchFunc(s, h, func(a, b hole) int {
		return cmp.Or(cmp.Compare(a.size, b.size), cmp.Compare(a.offset, b.offset))
	})
	return i
}

// fit returns the smallest hole of at least size bytes.
func (s bySize) fit(size int64) (hole, bool) {
	if i := s.search(hole{size: size}); i < len(s) {
		return s[i], true
	}
	return hole{}, false
}

func (s bySize) with(h hole) bySize { return slices.Insert(s, s.search(h), h) }

func (s bySize) without(h hole) bySize {
	i := s.search(h)
	if i == 0 {
		return s[1:] // the usual case among holes of one size, and nothing moves
	}
	return slices.Delete(s, i, i+1)
}
