package arena

import (
	"cmp"
	"slices"
)

// Alignment divides every offset, and the arena's size.
const Alignment = 512

// Temporary is a piece of memory that a graph needs for a while.
type Temporary struct {
	Size int64
	// First and Last are the positions over which it is alive, inclusive.
	First, Last int
	// Stream groups temporaries whose uses are already in order, such as those of one stream.
	// Sharing across streams adds an ordering, so Plan does it only to save memory.
	Stream int
}

// Plan returns each temporary's offset, and the size of the arena. Two temporaries share bytes only
// if their lifetimes share no position.
func Plan(temporaries []Temporary) (offsets []int64, size int64) {
	padded := slices.Clone(temporaries)
	for i := range padded {
		padded[i].Size = (padded[i].Size + Alignment - 1) / Alignment * Alignment
	}
	events := eventsOf(padded)
	peak, pairs := measure(padded, events)

	// The best packing is NP-hard, so try the kindest to streams first and stop at one that is close.
	offsets, size = sweep(padded, events)
	loose := func() bool { return size > peak+peak/16 }
	consider := func(other []int64, otherSize int64) {
		if otherSize < size {
			offsets, size = other, otherSize
		}
	}
	if loose() && mergeStreams(padded) {
		consider(sweep(padded, events))
	}
	if loose() && pairs <= maxPairsEach*len(padded) {
		consider(largestFirst(padded, events))
	}
	return offsets, size
}

// event is the beginning or the end of a temporary's life.
type event struct {
	index  int
	begins bool
	at     int // twice its position, and one more for an end, which is inclusive
}

// eventsOf lists the events in order, leaving out temporaries that need no memory.
func eventsOf(temporaries []Temporary) (events []event) {
	for i, t := range temporaries {
		if t.Size > 0 {
			events = append(events, event{i, true, 2 * t.First}, event{i, false, 2*t.Last + 1})
		}
	}
	slices.SortFunc(events, func(a, b event) int { return cmp.Or(a.at-b.at, a.index-b.index) })
	return events
}

// measure returns the most bytes alive at once, which no plan can beat, and the number of pairs of
// temporaries that are alive together.
func measure(temporaries []Temporary, events []event) (peak int64, pairs int) {
	var bytes int64
	alive := 0
	for _, e := range events {
		if e.begins {
			pairs += alive
			alive++
			bytes += temporaries[e.index].Size
			peak = max(peak, bytes)
		} else {
			alive--
			bytes -= temporaries[e.index].Size
		}
	}
	return peak, pairs
}

// mergeStreams puts all temporaries in one stream, and reports whether that changed anything.
func mergeStreams(temporaries []Temporary) (changed bool) {
	for i := range temporaries {
		changed = changed || temporaries[i].Stream != temporaries[0].Stream
		temporaries[i].Stream = temporaries[0].Stream
	}
	return changed
}
