package memory

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

var ErrUnwritten = fault.New(fault.Capture, "the buffer was made in a capture, and no replay has given it a value; "+
	"replay the graph before it is closed or reset, or write to the buffer first")

// unwritten says which bytes of an allocation that was made in a capture have no value until a
// replay writes them. It is guarded by lock.State.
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

// NoteRecordedLocked notes a range that the capture which made the memory writes.
func (a *Allocation) NoteRecordedLocked(start, size int) {
	if a.unwritten != nil && size > 0 {
		a.unwritten.recorded = a.unwritten.recorded.hull(byteRange{start, start + size})
	}
}

// LacksValueLocked reports whether a range holds bytes that only a replay would have written.
func (a *Allocation) LacksValueLocked(start, size int) bool {
	u := a.Space().unwritten
	if u == nil {
		return false
	}
	wanted := byteRange{max(start, u.recorded.start), min(start+size, u.recorded.end)}
	return !wanted.empty() && !slices.ContainsFunc(u.written, func(r byteRange) bool { return r.contains(wanted) })
}

// NoteWrittenLocked notes that a range is written outside any capture, or may be without our knowing.
func (a *Allocation) NoteWrittenLocked(start, size int) {
	a = a.Space()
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
func (a *Allocation) forgetIfWritten() {
	if a.captureAlloc == nil && !a.LacksValueLocked(0, a.size) {
		a.unwritten = nil
	}
}

// NoteWritesLocked gives values to what the operands may write.
func (l Operands) NoteWritesLocked() {
	for i := range l {
		if o := &l[i]; o.Write {
			o.Memory.NoteWrittenLocked(o.Start, o.Size)
		}
	}
}
