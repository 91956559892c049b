package deps

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
)

// memory knows the steps that last wrote and read each byte.
//
// It is a segment tree, cut at the ends of all spans, so a whole buffer and its rows can be used in turn
// at no cost for the number of rows.
type memory struct {
	steps   []Step
	regions []region
	root    int // or none

	chain []int // the graph's chains
	kept  []int // by chain, the last scan that kept a reader on it
	scan  int
}

// region is a node of the tree. An access is recorded in the largest regions that it covers.
type region struct {
	access.Span
	left, right int // children, or none

	writer    int
	readers   []int // since writer, in order
	lastWrite int   // the latest writer here or below
	used      bool  // whether anything is recorded here or below

	// witness, if later than lastWrite, follows every writer here and below. A reader that follows
	// the witness need not look at them.
	witness int
}

func newMemory(steps []Step, chain []int) *memory {
	m := &memory{steps: steps, root: none, chain: chain, kept: make([]int, len(steps))}
	var cuts []uintptr
	for _, step := range steps {
		for _, a := range step.Accesses {
			cuts = append(cuts, a.Start, a.End)
		}
	}
	slices.Sort(cuts)
	if cuts = slices.Compact(cuts); len(cuts) > 1 {
		m.regions = make([]region, 0, 2*len(cuts))
		m.root = m.grow(cuts)
	}
	return m
}

func (m *memory) grow(cuts []uintptr) int {
	index := len(m.regions)
	m.regions = append(m.regions, region{
		Span: access.Span{Start: cuts[0], End: cuts[len(cuts)-1]},
		left: none, right: none, writer: none, lastWrite: none, witness: none,
	})
	if len(cuts) > 2 {
		left, right := m.grow(cuts[:len(cuts)/2+1]), m.grow(cuts[len(cuts)/2:])
		m.regions[index].left, m.regions[index].right = left, right
	}
	return index
}

func (r *region) within(s access.Span) bool { return s.Start <= r.Start && r.End <= s.End }

// propose queues steps that conflict with this one, enough to imply all that do. An entry whose
// data is not none stands for the writers of that region, and its step is no earlier than they are.
func (m *memory) propose(step int, candidates *queue) {
	for _, a := range m.steps[step].Accesses {
		m.conflicts(m.root, a, candidates)
	}
}

func (m *memory) conflicts(index int, a access.Access, candidates *queue) {
	if index == none {
		return
	}
	r := &m.regions[index]
	if !r.used || !r.Overlaps(a.Span) {
		return
	}
	if !a.Write && r.within(a.Span) {
		m.proposeWriters(index, candidates)
		return
	}
	if r.writer != none {
		candidates.push(r.writer, none)
	}
	if a.Write {
		for _, reader := range m.lastReaders(r) {
			candidates.push(reader, none)
		}
	}
	m.conflicts(r.left, a, candidates)
	m.conflicts(r.right, a, candidates)
}

func (m *memory) proposeWriters(index int, candidates *queue) {
	switch r := &m.regions[index]; {
	case r.lastWrite == none:
	case r.lastWrite == r.writer: // it covered all that was written below
		candidates.push(r.writer, none)
	default:
		candidates.push(max(r.lastWrite, r.witness), index)
	}
}

// expand replaces a region's entry by its own writer and its children's entries.
func (m *memory) expand(index int, candidates *queue) {
	r := &m.regions[index]
	if r.writer != none {
		candidates.push(r.writer, none)
	}
	m.proposeWriters(r.left, candidates)
	m.proposeWriters(r.right, candidates)
}

// lastReaders forgets the readers that a later one on the same chain implies, and returns the rest.
func (m *memory) lastReaders(r *region) []int {
	m.scan++
	first := len(r.readers)
	for _, reader := range slices.Backward(r.readers) {
		if chain := m.chain[reader]; m.kept[chain] != m.scan {
			m.kept[chain] = m.scan
			first--
			r.readers[first] = reader
		}
	}
	r.readers = slices.Delete(r.readers, 0, first)
	return r.readers
}

func (m *memory) record(step int) {
	for _, a := range m.steps[step].Accesses {
		m.store(m.root, a, step)
	}
}

func (m *memory) store(index int, a access.Access, step int) {
	if index == none || !m.regions[index].Overlaps(a.Span) {
		return
	}
	r := &m.regions[index]
	switch {
	case !r.within(a.Span):
		m.store(r.left, a, step)
		m.store(r.right, a, step)
	case a.Write:
		m.clear(index)
		r.writer = step
	default:
		r.readers = append(r.readers, step)
	}
	r.used = true
	if a.Write {
		r.lastWrite = step
	}
}

func (m *memory) clear(index int) {
	if index == none || !m.regions[index].used {
		return
	}
	r := &m.regions[index]
	r.writer, r.lastWrite, r.readers, r.used = none, none, r.readers[:0], false
	m.clear(r.left)
	m.clear(r.right)
}
