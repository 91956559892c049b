package xpuruntime

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

var errUnwritten = fault.New(ErrCapture, "the buffer was made in a capture, and no replay has given it a value; "+
	"replay the graph before it is closed or reset, or write to the buffer first")

// unwritten says which bytes of an allocation that was made in a capture have no value until a
// replay writes them. It is guarded by the ledger.
type unwritten struct {
	recorded byteRange   // covers what the capture writes
	written  []byteRange // by anything else; in order, with gaps between them
}

type byteRange struct{ start, end int }

func (r byteRange) empty() bool { return r.start >= r.end }

func (r byteRange) contains(other byteRange) bool {
	return r.start <= other.start && other.end <= r.end
}

func (r byteRange) hull(other byteRange) byteRange {
	if r.empty() {
		return other
	}
	return byteRange{min(r.start, other.start), max(r.end, other.end)}
}

// noteRecorded notes what a node of the capture writes to memory that the capture made.
func (c *capture) noteRecorded(o *operand) {
	if a := o.memory.space(); o.write && o.size > 0 && a.unwritten != nil && a.draft != nil && a.draft.capture == c {
		a.unwritten.recorded = a.unwritten.recorded.hull(byteRange{o.start, o.start + o.size})
	}
}

// lacksValue reports whether a range holds bytes that only a replay would have written.
func (a *allocation) lacksValue(start, size int) bool {
	u := a.space().unwritten
	if u == nil {
		return false
	}
	wanted := byteRange{max(start, u.recorded.start), min(start+size, u.recorded.end)}
	return !wanted.empty() && !slices.ContainsFunc(u.written, func(r byteRange) bool { return r.contains(wanted) })
}

// noteWritten notes that a range is written outside any capture, or may be without our knowing.
func (a *allocation) noteWritten(start, size int) {
	a = a.space()
	u := a.unwritten
	if u == nil || size == 0 {
		return
	}
	first, _ := slices.BinarySearchFunc(u.written, start, func(r byteRange, at int) int { return r.end - at })
	merged, last := byteRange{start, start + size}, first
	for ; last < len(u.written) && u.written[last].start <= merged.end; last++ {
		merged = merged.hull(u.written[last])
	}
	u.written = slices.Replace(u.written, first, last, merged)
	a.forgetIfWritten()
}

// forgetIfWritten puts an allocation that has all its values back on the fast path.
func (a *allocation) forgetIfWritten() {
	if a.draft == nil && !a.lacksValue(0, a.size) {
		a.unwritten = nil
	}
}

// checkValues refuses work that reads bytes with no value.
func (w *work) checkValues() error {
	switch w.kind {
	case prefetchWork:
		return nil
	case replayWork:
		return w.graph.checkValues()
	}
	for i := range w.operands {
		if o := &w.operands[i]; !o.write && o.memory.lacksValue(o.start, o.size) {
			return errUnwritten
		}
	}
	return nil
}

// checkValues refuses a replay that is sure to read bytes with no value, of memory that it does not
// write itself. A conditional's body may not run.
func (g *GraphCapture) checkValues() error {
	lacking := map[*allocation]bool{}
	for _, o := range g.footprint {
		if o.memory.lacksValue(o.start, o.size) {
			lacking[o.memory.space()] = true
		}
	}
	for _, o := range g.footprint {
		if o.write {
			delete(lacking, o.memory.space())
		}
	}
	for i := 0; i < len(g.nodes) && len(lacking) > 0; i++ {
		for _, o := range g.nodes[i].operands {
			if lacking[o.memory.space()] && o.memory.lacksValue(o.start, o.size) {
				return errUnwritten
			}
		}
	}
	return nil
}

// noteWrites gives values to what the operands may write.
func noteWrites(operands []operand) {
	for i := range operands {
		if o := &operands[i]; o.write {
			o.memory.noteWritten(o.start, o.size)
		}
	}
}
