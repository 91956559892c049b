package timeline

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// The kinds of Span.
const (
	Kernel     = "kernel"
	Copy       = "copy"
	Fill       = "fill"
	Replay     = "replay"
	Wait       = "wait"
	Annotation = "annotation" // a range on the host
	Annotated  = "annotated"  // on one stream, the work that was queued in such a range
)

// A Lane is a stream, or a thread of the host.
type Lane struct {
	Device string // empty for the host
	ID     int    // distinct among the lanes of a device
	Name   string
}

func compareLanes(a, b Lane) int {
	return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.ID, b.ID))
}

// A Span is something that took time. Times count from the start of the profile.
type Span struct {
	Kind string
	// Name is a kernel's name, a copy's direction or an annotation's text.
	Name       string
	Lane       Lane
	Start, End time.Duration
	Bytes      int64 // of a copy or a fill

	// Queued is when the host made the call, and Thread where. An annotation with no Thread takes
	// the work of all threads.
	Queued time.Duration
	Thread int
}

func (s *Span) computes() bool { return s.Kind == Kernel || s.Kind == Replay }
func (s *Span) isWork() bool   { return s.computes() || s.Kind == Copy || s.Kind == Fill }

// A MemorySample is the bytes of one kind of memory from Time on.
type MemorySample struct {
	Time                time.Duration
	Device, Kind        string
	Allocated, Reserved int64
}

// A Timeline is a finished profile.
type Timeline struct {
	Spans  []Span         // by start
	Memory []MemorySample // by time
	// DroppedSpans and DroppedSamples count the oldest entries, which made way for newer ones.
	DroppedSpans, DroppedSamples int
}

// A Ring keeps the newest Limit items.
type Ring[T any] struct {
	Limit   int
	Dropped int
	items   []T
}

// Add appends an item, in place of the oldest if the ring is full.
func (r *Ring[T]) Add(item T) {
	if len(r.items) < r.Limit {
		r.items = append(r.items, item)
		return
	}
	r.items[r.Dropped%r.Limit] = item
	r.Dropped++
}

// Items returns a copy of the items, oldest first.
func (r *Ring[T]) Items() []T {
	oldest := r.Dropped % r.Limit
	return slices.Concat(r.items[oldest:], r.items[:oldest])
}

// Arrange returns spans by start, with an Annotated one for each stream that an annotation fed.
//
// An annotation takes the work that its thread queued, and that of threads which annotate nothing:
// those work on behalf of others.
func Arrange(spans []Span) []Span {
	var work, annotations []Span
	annotates := map[int]bool{}
	for _, s := range spans {
		if s.Kind == Annotation {
			annotations, annotates[s.Thread] = append(annotations, s), true
		} else if s.isWork() && s.Lane.Device != "" {
			work = append(work, s)
		}
	}
	slices.SortFunc(work, func(a, b Span) int { return cmp.Compare(a.Queued, b.Queued) })
	for _, a := range annotations {
		places := map[Lane]int{}
		first := sort.Search(len(work), func(i int) bool { return work[i].Queued >= a.Start })
		for _, w := range work[first:] {
			if w.Queued > a.End {
				break
			}
			if a.Thread != 0 && w.Thread != a.Thread && annotates[w.Thread] {
				continue
			}
			if i, known := places[w.Lane]; known {
				spans[i].Start, spans[i].End = min(spans[i].Start, w.Start), max(spans[i].End, w.End)
				continue
			}
			places[w.Lane] = len(spans)
			spans = append(spans, Span{Kind: Annotated, Name: a.Name, Lane: w.Lane, Start: w.Start, End: w.End,
				Queued: a.Start, Thread: a.Thread})
		}
	}
	slices.SortStableFunc(spans, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	return spans
}
