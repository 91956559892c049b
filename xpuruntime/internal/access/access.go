package access

import "sync/atomic"

// Span is the half-open range of addresses [Start, End).
type Span struct{ Start, End uintptr }

// Size returns the span's bytes.
func (s Span) Size() int64 { return int64(s.End - s.Start) }

// Overlaps reports whether the spans share a byte.
func (s Span) Overlaps(other Span) bool {
	return max(s.Start, other.Start) < min(s.End, other.End)
}

// Access is one operation's read or write of a span. A write may also read.
type Access struct {
	Span
	Write bool
}

// Queue is the stream behind a Timeline.
type Queue interface {
	// Poll asks the device how far the queue has come and advances its Timeline. It never waits,
	// but it calls the driver and takes the runtime's locks, so callers hold no lock of their own.
	Poll()
}

// Timeline numbers the operations of one stream from 1, and knows how many have finished.
// What it knows may lag behind the device until Queue.Poll is called.
type Timeline struct {
	Queue Queue
	done  atomic.Uint64

	// Twin is a second Timeline of the same stream, if there is one, so memory that is pending on
	// it may serve this one. Handover is the operation here that follows all such memory's work.
	Twin     atomic.Pointer[Timeline]
	Handover atomic.Uint64

	// Coarse says that its Poll concerns the whole device, and is worth making only to save memory.
	Coarse bool
}

// Finished returns the number of the last operation known to have finished.
func (t *Timeline) Finished() uint64 { return t.done.Load() }

// Advance notes that every operation up to seq has finished.
func (t *Timeline) Advance(seq uint64) { Raise(&t.done, seq) }

// Raise sets number to seq, unless it is higher already.
func Raise(number *atomic.Uint64, seq uint64) {
	for {
		old := number.Load()
		if seq <= old || number.CompareAndSwap(old, seq) {
			return
		}
	}
}

// Point is one operation on a Timeline. The zero Point is always done.
type Point struct {
	Timeline *Timeline
	Seq      uint64
}

// Done reports whether the operation is known to have finished.
func (p Point) Done() bool { return p.Timeline == nil || p.Timeline.done.Load() >= p.Seq }

// Latest adds p to points, keeping only the last unfinished point of each Timeline.
func Latest(points []Point, p Point) []Point {
	if p.Done() {
		return points
	}
	for i := range points {
		if points[i].Timeline == p.Timeline {
			points[i].Seq = max(points[i].Seq, p.Seq)
			return points
		}
	}
	return append(points, p)
}
