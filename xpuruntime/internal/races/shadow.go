package races

import (
	"cmp"
	"math"
	"slices"
)

// MaxRecords is how many distinct accesses to one allocation are remembered while the host has not
// waited for them. Beyond it the older half counts as finished, which may hide a race but never
// invents one.
const MaxRecords = 8192

// A Shadow holds the accesses to one allocation that later ones might race with.
type Shadow struct {
	root    *record
	size    int
	sweepAt int
	count   uint64
	readyAt Stamp     // what every access follows by itself
	scratch []*record // so that a lookup allocates nothing
}

func (s *Shadow) near(r Region) []*record {
	s.scratch = s.root.within(s.scratch[:0], r.Start, r.End)
	return s.scratch
}

func (s *Shadow) all() []*record { return s.near(Region{End: math.MaxInt}) }

func (s *Shadow) drop(r *record) {
	s.root = remove(s.root, r)
	s.size--
	r.left, r.right = nil, nil
	r.stamp.track.release(1)
}

// conflict returns the latest record that an access at stamp would race with, or nil.
func (s *Shadow) conflict(a *Access, at Stamp) (latest *record) {
	if a.Unjudged {
		return nil
	}
	for _, r := range s.near(a.Region) {
		if (a.Write || r.Write) && !r.Unjudged && !at.follows(r.stamp.epoch) && a.overlaps(r.Region) &&
			(latest == nil || r.age > latest.age) {
			latest = r
		}
	}
	return latest
}

// add records an access. If it is final, it replaces the records that it stands for: whatever would
// race with those, or wait for them, does so with it.
func (s *Shadow) add(a *Access, at Stamp, final bool) {
	if a.Start >= a.End {
		return
	}
	s.count++
	at.track.records++
	var kept *record
	for _, r := range s.near(a.Region) {
		replaced := final && (a.Write || !r.Write) && (r.Unjudged || !a.Unjudged) &&
			at.follows(r.stamp.epoch) && a.covers(r.Region)
		switch {
		case replaced && kept == nil && r.Start == a.Start && r.End == a.End:
			kept = r
			r.stamp.track.release(1)
			r.Access, r.stamp, r.age = *a, at, s.count
		case replaced || r.stamp.past():
			s.drop(r)
		}
	}
	if kept == nil {
		s.root = insert(s.root, &record{Access: *a, stamp: at, age: s.count, id: s.count})
		if s.size++; s.size > s.sweepAt {
			s.sweep()
		}
	}
}

func (s *Shadow) sweep() {
	records := slices.DeleteFunc(s.all(), func(r *record) bool { return r.stamp.past() })
	if len(records) > MaxRecords {
		slices.SortFunc(records, func(a, b *record) int { return cmp.Compare(a.age, b.age) })
		for _, r := range records[:len(records)-MaxRecords/2] {
			r.stamp.Finished()
		}
	}
	for _, r := range s.all() {
		if r.stamp.past() {
			s.drop(r)
		}
	}
	s.sweepAt = min(2*s.size+16, max(MaxRecords, s.size+MaxRecords/8))
}

// Pending returns the stamps of the wanted accesses to a region.
func (s *Shadow) Pending(region Region, wanted func(*Access) bool) (stamps []Stamp) {
	for _, r := range s.near(region) {
		if wanted(&r.Access) && region.overlaps(r.Region) {
			stamps = append(stamps, r.stamp)
		}
	}
	return stamps
}

// Withdraw forgets the accesses of a provisional operation.
func (s *Shadow) Withdraw(op Stamp) {
	for _, r := range s.all() {
		if r.stamp.epoch == op.epoch {
			s.drop(r)
		}
	}
}

// Disown forgets the accesses that one owner has made to a region.
func (s *Shadow) Disown(region Region, owner any) {
	for _, r := range s.near(region) {
		if r.Owner == owner {
			s.drop(r)
		}
	}
}

// Free forgets every access.
func (s *Shadow) Free() {
	for _, r := range s.all() {
		r.stamp.track.release(1)
	}
	*s = Shadow{}
}
