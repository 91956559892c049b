package races

import (
	"cmp"
	"slices"
)

// An epoch is one operation of a track. The zero epoch precedes everything.
type epoch struct {
	track *Track
	tick  uint64
}

// past reports whether the operation can no longer race with anything.
func (e epoch) past() bool { return e.track == nil || e.tick <= e.track.past }

// A clock lists the last operation of each track that something follows, by track id. It is never
// changed, so stamps share it.
type clock []epoch

func (c clock) find(t *Track) (int, bool) {
	return slices.BinarySearchFunc(c, t.id, func(e epoch, id uint64) int { return cmp.Compare(e.track.id, id) })
}

// A Stamp stands for an operation and all that precedes it. The zero Stamp stands for nothing.
type Stamp struct {
	epoch
	after clock
}

// follows reports whether e is the stamp's operation or precedes it.
func (s Stamp) follows(e epoch) bool {
	if e.past() {
		return true
	}
	if e.track == s.track {
		return e.tick <= s.tick
	}
	i, found := s.after.find(e.track)
	return found && e.tick <= s.after[i].tick
}

// join returns s ordered after other too. It allocates only if that is news.
func (s Stamp) join(other Stamp) Stamp {
	shared := true
	add := func(e epoch) {
		if s.follows(e) {
			return
		}
		if shared {
			own := append(make(clock, 0, len(s.after)+1), s.after...)
			s.after, shared = slices.DeleteFunc(own, epoch.past), false
		}
		if i, found := s.after.find(e.track); found {
			s.after[i] = e
		} else {
			s.after = slices.Insert(s.after, i, e)
		}
	}
	for _, e := range other.after {
		add(e)
	}
	add(other.epoch)
	return s
}

// settled reports whether all that the stamp stands for is past.
func (s Stamp) settled() bool {
	return s.past() && !slices.ContainsFunc(s.after, func(e epoch) bool { return !e.past() })
}

// Finished notes that the host has seen the stamp's operation finish.
func (s Stamp) Finished() {
	if s.track != nil {
		s.track.past = max(s.track.past, s.tick)
	}
	for _, e := range s.after {
		e.track.past = max(e.track.past, e.tick)
	}
}
