package hazard

import (
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
)

// Class says how a stream is ordered against the others of its device.
type Class uint8

// The classes. Work and event records on the legacy stream follow all earlier calls on blocking
// streams, and theirs follow all earlier calls on it.
const (
	NonBlocking Class = iota
	Blocking
	Legacy
)

// A Device groups the tracks that one legacy stream orders and one wait covers.
type Device struct {
	barriers Track // counts the legacy stream's operations
	legacy   *Track
	lists    [2]trackList
}

// A device's lists of tracks.
const (
	sinceBarrier = iota // the blocking ones with calls that the legacy one does not follow yet
	withJudged          // those with accesses that a check judges
)

var lastTrackID atomic.Uint64

// A Track is the order of one stream.
type Track struct {
	id       uint64
	timeline *access.Timeline
	device   *Device
	class    Class
	listed   [2]bool
	newest   Stamp
	lastWait Stamp // which newest follows already

	legacyAfter *clock // the legacy track's clock, as a blocking one last merged it
	seen        uint64 // the host has waited for the operations up to this one
	seenAfter   *clock // and for this
	judged      int    // its records in all shadows that have an origin

	// Owner is the stream, for reports.
	Owner any
}

// InitTrack makes t the track of a stream with no work yet. Only a legacy one needs the callers' lock.
func (d *Device) InitTrack(t *Track, class Class, timeline *access.Timeline, owner any) {
	*t = Track{id: lastTrackID.Add(1), timeline: timeline, device: d, class: class, Owner: owner}
	t.newest.track = t
	if class == Legacy {
		d.legacy, d.barriers.id, d.barriers.timeline = t, lastTrackID.Add(1), new(access.Timeline)
	}
}

// Newest returns the stamp of the track's last call.
func (t *Track) Newest() Stamp { return t.newest }

// Next sets at to the stamp of an operation that is queued now, as number seq. It changes nothing.
func (t *Track) Next(at *Stamp, seq uint64) {
	// Field by field, here and in Commit, since a wide copy of what was just stored stalls the processor.
	at.track, at.seq, at.after, at.lastBarrier, at.nextBarrier = t, seq, t.newest.after, t.newest.lastBarrier, t.newest.nextBarrier
	if t.class == NonBlocking {
		return
	}
	d := t.device
	at.lastBarrier, at.nextBarrier = d.barriers.newest.seq, d.barriers.newest.seq+1
	if t.class == Legacy {
		at.lastBarrier++
		for _, other := range d.lists[sinceBarrier].tracks {
			at.merge(other.newest.after.all())
		}
	} else if after := d.legacy.newest.after; after != t.legacyAfter {
		at.merge(after.all())
	}
}

// Commit makes a stamp that came from Next the track's newest. The caller sees to it that the driver
// gets the operations of the legacy stream and the blocking ones in the order of their commits.
func (t *Track) Commit(at *Stamp) {
	t.newest.seq, t.newest.after, t.newest.lastBarrier, t.newest.nextBarrier = at.seq, at.after, at.lastBarrier, at.nextBarrier
	switch d := t.device; t.class {
	case Legacy:
		d.barriers.newest.seq = at.lastBarrier
		d.lists[sinceBarrier].filter(sinceBarrier, nil)
	case Blocking:
		t.legacyAfter = d.legacy.newest.after
		t.list(sinceBarrier)
	}
}

// Foreign returns the stamp of a point that stands for other libraries' work so far. It is no
// barrier and follows none, since there may be no such work.
func (t *Track) Foreign(seq uint64) Stamp {
	t.newest.seq = max(t.newest.seq, seq)
	if t.class != NonBlocking {
		t.newest.nextBarrier = t.device.barriers.newest.seq + 1
	}
	if t.class == Blocking {
		t.list(sinceBarrier)
	}
	return Stamp{epoch: epoch{t, seq}, nextBarrier: t.newest.nextBarrier}
}

// Wait orders the track's later calls after s. It is no barrier, because the runtime skips a wait
// that would change nothing else.
func (t *Track) Wait(s *Stamp) {
	if *s != t.lastWait {
		t.newest.Join(s)
		t.lastWait = *s
	}
	if t.class == Blocking {
		t.list(sinceBarrier)
	}
}

// Forget drops what the track has waited for, as when its handle may have passed to another stream.
func (t *Track) Forget() { t.newest.after, t.legacyAfter, t.lastWait = nil, nil, Stamp{} }

// Ends appends to stamps what a wait for the stream covers, less what the host has seen.
func (t *Track) Ends(stamps []Stamp) []Stamp {
	if t.class == Legacy {
		stamps = t.device.lists[sinceBarrier].ends(stamps)
	}
	if t.newest.Seen() {
		return stamps
	}
	return append(stamps, t.newest)
}

// Ends appends to stamps the ends of the tracks that a check has judged, closed streams' too.
func (d *Device) Ends(stamps []Stamp) []Stamp { return d.lists[withJudged].ends(stamps) }

// A trackList forgets settled tracks as it grows, so that closed streams do not pile up.
type trackList struct {
	tracks  []*Track
	sweepAt int
}

func (t *Track) list(which int) {
	if t.listed[which] {
		return
	}
	l := &t.device.lists[which]
	if len(l.tracks) > l.sweepAt {
		l.filter(which, func(other *Track) bool { return !other.newest.settled() })
		l.sweepAt = 2*len(l.tracks) + 16
	}
	l.tracks, t.listed[which] = append(l.tracks, t), true
}

// filter leaves the tracks that keep, which may be nil, reports true for.
func (l *trackList) filter(which int, keep func(*Track) bool) {
	l.tracks = slices.DeleteFunc(l.tracks, func(t *Track) bool {
		t.listed[which] = keep != nil && keep(t)
		return !t.listed[which]
	})
}

func (l *trackList) ends(stamps []Stamp) []Stamp {
	for _, t := range l.tracks {
		if !t.newest.Seen() {
			stamps = append(stamps, t.newest)
		}
	}
	return stamps
}

// A Graph orders operations by edges alone. They are numbered from 0 as added.
type Graph struct {
	device Device
	stamps []Stamp
}

// Len returns how many operations have been added.
func (g *Graph) Len() int { return len(g.stamps) }

// Next returns the stamp of an operation that follows those given.
func (g *Graph) Next(after []int) (at Stamp) {
	t := new(Track)
	if i := slices.IndexFunc(after, func(i int) bool { return g.stamps[i].epoch == g.stamps[i].track.newest.epoch }); i >= 0 {
		t = g.stamps[after[i]].track
	} else {
		g.device.InitTrack(t, NonBlocking, nil, nil)
	}
	t.Next(&at, t.newest.seq+1)
	for _, earlier := range after {
		at.Join(&g.stamps[earlier])
	}
	return at
}

// Add adds the operation that Next gave last.
func (g *Graph) Add(at *Stamp) {
	at.track.Commit(at)
	g.stamps = append(g.stamps, *at)
}
