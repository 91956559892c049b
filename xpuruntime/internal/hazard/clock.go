package hazard

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
)

// An epoch is one operation of a track.
type epoch struct {
	track *Track
	seq   uint64
}

// Point returns the operation on its stream's timeline.
func (e epoch) Point() access.Point {
	if e.track == nil {
		return access.Point{}
	}
	return access.Point{Timeline: e.track.timeline, Seq: e.seq}
}

// Past reports whether nothing needs to know any more that it follows the operation.
func (e epoch) Past() bool {
	return e.track == nil || e.seq <= e.track.seen || e.Point().Done() && (e.track.judged == 0 || !Checking())
}

// A clock lists the last operation of each other track that something follows, by track id. It is
// never changed, so stamps share it.
type clock struct{ epochs []epoch }

func (c *clock) all() []epoch {
	if c == nil {
		return nil
	}
	return c.epochs
}

// find is a binary search that is small enough to be inlined, which the library's is not.
func find(epochs []epoch, t *Track) (low int, found bool) {
	for high := len(epochs); low < high; {
		if middle := (low + high) >> 1; epochs[middle].track.id < t.id {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, low < len(epochs) && epochs[low].track == t
}

// A Stamp stands for an operation and all that precedes it. The zero Stamp stands for nothing.
//
// The legacy stream would put every blocking stream into every other's clock. So its operations are
// counted as barriers instead, and a stamp says between which two it lies.
type Stamp struct {
	epoch
	after       *clock
	lastBarrier uint64 // the last that it follows
	nextBarrier uint64 // the first that follows it, or 0 if none does by itself
}

func (s *Stamp) has(e epoch) bool {
	switch {
	case e.seq <= e.track.seen:
		return true
	case s.track == nil:
		return false
	case e.track == s.track:
		return e.seq <= s.seq
	case e.track == &s.track.device.barriers && e.seq <= s.lastBarrier:
		return true
	}
	i, found := find(s.after.all(), e.track)
	return found && e.seq <= s.after.epochs[i].seq
}

// Follows reports whether other's operation is this one or precedes it, or the host has waited for it.
func (s *Stamp) Follows(other *Stamp) bool {
	return other.track == nil || s.has(other.epoch) ||
		other.nextBarrier != 0 && s.has(epoch{&other.track.device.barriers, other.nextBarrier})
}

// FollowsAnyFrom reports whether s follows first's operation or a later one of that track, leaving out
// those that the host has waited for.
func (s *Stamp) FollowsAnyFrom(first Stamp) bool {
	first.seq = max(first.seq, first.track.seen+1)
	if first.nextBarrier != 0 {
		first.nextBarrier = max(first.nextBarrier, first.track.device.barriers.seen+1)
	}
	return s.Follows(&first)
}

// Join orders s after other too. It allocates only if that is news.
func (s *Stamp) Join(other *Stamp) {
	if other.track != nil && (other.after != nil || other.lastBarrier != 0 || !s.has(other.epoch) && !other.Past()) {
		s.merge(other.after.all(), other.epoch, epoch{&other.track.device.barriers, other.lastBarrier})
	}
}

func (s *Stamp) merge(epochs []epoch, more ...epoch) {
	shared := true
	for _, list := range [...][]epoch{epochs, more} {
		for _, e := range list {
			if e.seq == 0 || e.track == s.track || s.has(e) || e.Past() {
				continue
			}
			if shared {
				s.after, shared = s.after.copyForMore(), false
			}
			if i, found := find(s.after.epochs, e.track); found {
				s.after.epochs[i] = e
			} else {
				s.after.epochs = slices.Insert(s.after.epochs, i, e)
			}
		}
	}
}

func (c *clock) copyForMore() *clock {
	both := new(struct {
		clock
		few [3]epoch
	})
	both.epochs = both.few[:0]
	for _, e := range c.all() {
		if !e.Past() {
			both.epochs = append(both.epochs, e)
		}
	}
	return &both.clock
}

// settled reports whether all that the stamp stands for is past.
func (s *Stamp) settled() bool {
	return s.Past() && !slices.ContainsFunc(s.after.all(), func(e epoch) bool { return !e.Past() })
}

// Seen reports whether Finished would change nothing.
func (s *Stamp) Seen() bool {
	return s.track == nil || s.seq <= s.track.seen && s.after == s.track.seenAfter && s.lastBarrier <= s.track.device.barriers.seen
}

// Finished notes that the host has waited for the stamp's operation, so that all later work follows it.
func (s *Stamp) Finished() {
	if s.Seen() {
		return
	}
	t, barriers := s.track, &s.track.device.barriers
	t.seen, t.seenAfter, barriers.seen = max(t.seen, s.seq), s.after, max(barriers.seen, s.lastBarrier)
	for _, e := range s.after.all() {
		e.track.seen = max(e.track.seen, e.seq)
	}
}

// Latest adds s to stamps, keeping only the last of each track.
func Latest(stamps []Stamp, s *Stamp) []Stamp {
	i := slices.IndexFunc(stamps, func(other Stamp) bool { return other.track == s.track })
	if i < 0 {
		return append(stamps, *s)
	}
	if stamps[i].seq < s.seq {
		stamps[i] = *s
	}
	return stamps
}

// On reports whether the operation is one of t's.
func (e epoch) On(t *Track) bool { return e.track == t }

// SameTrack reports whether both operations are of one track.
func (e epoch) SameTrack(other *Stamp) bool { return e.track == other.track }

// Stream returns the owner of the operation's track.
func (e epoch) Stream() any { return e.track.Owner }
