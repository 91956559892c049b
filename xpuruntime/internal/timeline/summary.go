package timeline

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// A Summary sums up the spans that a Timeline kept.
type Summary struct {
	// Duration runs from the start of the first work to the end of the last.
	Duration time.Duration
	Names    []NameSummary   // by total time, longest first
	Copies   []CopySummary   // by direction
	Streams  []StreamSummary // by device, in order of creation

	// Copying is how long any copy ran, and Overlap the share of it in which a kernel or replay did.
	Copying time.Duration
	Overlap float64

	DroppedSpans, DroppedSamples int
}

// NameSummary describes the durations of the spans of one kind and name.
type NameSummary struct {
	Kind, Name                           string
	Count                                int
	Total, Mean, Min, P50, P90, P99, Max time.Duration
}

// CopySummary describes the copies of one direction.
type CopySummary struct {
	Direction string
	Count     int
	Bytes     int64
	Time      time.Duration // in which any of them ran
	Bandwidth float64       // GB/s over that time
}

// StreamSummary says how much of the summary's Duration a stream worked. Waiting is not working.
type StreamSummary struct {
	Lane  Lane
	Busy  time.Duration
	Share float64
}

// A cover measures the union of spans, which are added by start.
type cover struct {
	begun              bool
	start, end, length time.Duration
}

func (c cover) with(s *Span) cover {
	if !c.begun {
		return cover{true, s.Start, s.End, s.End - s.Start}
	}
	c.length += max(s.End, c.end) - max(s.Start, c.end)
	c.end = max(c.end, s.End)
	return c
}

func share(part, whole time.Duration) float64 {
	if whole <= 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// Summary sums the timeline up.
func (t *Timeline) Summary() Summary {
	var all, copying, computing, either cover
	lanes, directions := map[Lane]cover{}, map[string]cover{}
	copies := map[string]CopySummary{}
	for i := range t.Spans {
		s := &t.Spans[i]
		if !s.isWork() {
			continue
		}
		if all = all.with(s); s.Lane.Device != "" {
			lanes[s.Lane] = lanes[s.Lane].with(s)
		}
		if s.Kind != Fill {
			either = either.with(s)
		}
		if s.computes() {
			computing = computing.with(s)
		} else if s.Kind == Copy {
			copying, directions[s.Name] = copying.with(s), directions[s.Name].with(s)
			copies[s.Name] = CopySummary{Direction: s.Name, Count: copies[s.Name].Count + 1, Bytes: copies[s.Name].Bytes + s.Bytes}
		}
	}
	sum := Summary{Duration: all.end - all.start, Names: t.byName(), Copying: copying.length,
		Overlap:      share(copying.length+computing.length-either.length, copying.length),
		DroppedSpans: t.DroppedSpans, DroppedSamples: t.DroppedSamples}
	for _, direction := range slices.Sorted(maps.Keys(copies)) {
		c := copies[direction]
		if c.Time = directions[direction].length; c.Time > 0 {
			c.Bandwidth = float64(c.Bytes) / float64(c.Time.Nanoseconds())
		}
		sum.Copies = append(sum.Copies, c)
	}
	for _, lane := range slices.SortedFunc(maps.Keys(lanes), compareLanes) {
		busy := lanes[lane].length
		sum.Streams = append(sum.Streams, StreamSummary{lane, busy, share(busy, sum.Duration)})
	}
	return sum
}

func (t *Timeline) byName() (names []NameSummary) {
	durations := map[[2]string][]time.Duration{}
	for _, s := range t.Spans {
		key := [2]string{s.Kind, s.Name}
		durations[key] = append(durations[key], s.End-s.Start)
	}
	for key, taken := range durations {
		slices.Sort(taken)
		rank := func(percent float64) time.Duration { return taken[int(math.Ceil(percent*float64(len(taken))/100))-1] }
		n := NameSummary{Kind: key[0], Name: key[1], Count: len(taken), Min: taken[0], P50: rank(50), P90: rank(90), P99: rank(99), Max: rank(100)}
		for _, d := range taken {
			n.Total += d
		}
		n.Mean = n.Total / time.Duration(n.Count)
		names = append(names, n)
	}
	slices.SortFunc(names, func(a, b NameSummary) int {
		return cmp.Or(cmp.Compare(b.Total, a.Total), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	return names
}
