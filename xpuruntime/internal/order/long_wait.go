package order

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

// WarnAfter is how long the host may wait behind an added wait before the user is told.
var WarnAfter = 10 * time.Second

// Warn tells the user. It is called on a goroutine of the runtime's.
var Warn atomic.Pointer[func(message string)]

// A hostWait is the host's wait for one point, which a binding makes in many slices.
type hostWait struct {
	since, seen time.Time
	waiters     int
}

var (
	// Guarded by lock.State.
	added        []*Wait
	sweepAddedAt int
	hostWaits    map[access.Point]*hostWait // not nil while they are watched

	warned atomic.Bool
)

// noteAddedLocked says that the queue's last operation is that wait.
func noteAddedLocked(q *queue.Queue, w *Wait) {
	if len(added) >= sweepAddedAt {
		sweepAddedLocked()
	}
	w.at = q.TrackLocked().Foreign(q.Numbered())
	added = append(added, w)
	watchHostWaits()
}

func sweepAddedLocked() {
	added = slices.DeleteFunc(added, func(w *Wait) bool { return w.on.Point().Done() || w.at.Point().Done() || w.on.Past() })
	sweepAddedAt = 2*len(added) + 16
	watchHostWaits()
}

var waitWatcher func(access.Point) func()

func init() { waitWatcher = watchWait }

// watchHostWaits spares the host's waits the watch while no added wait is pending.
func watchHostWaits() {
	if len(added) > 0 && !warned.Load() {
		queue.HostWaitWatcher.Store(&waitWatcher)
	} else {
		queue.HostWaitWatcher.Store(nil)
	}
}

// watchWait notes that the host waits for p, until end is called.
func watchWait(p access.Point) (end func()) {
	lock.State.Lock()
	defer lock.State.Unlock()
	if hostWaits == nil {
		hostWaits = map[access.Point]*hostWait{}
		reclaim.Defer(nil, checkWaits)
	}
	s := hostWaits[p]
	if s == nil {
		s = &hostWait{since: time.Now()}
		hostWaits[p] = s
	}
	s.waiters++
	return func() {
		lock.State.Lock()
		defer lock.State.Unlock()
		if s.waiters--; p.Done() {
			delete(hostWaits, p)
		} else {
			s.seen = time.Now()
		}
	}
}

// checkWaits warns of a wait that has lasted too long, and reports whether none is left to watch.
func checkWaits() bool {
	const betweenSlices = 500 * time.Millisecond
	var suspects []*Wait
	lock.State.Lock()
	sweepAddedLocked()
	for p, s := range hostWaits {
		if s.waiters == 0 && time.Since(s.seen) > betweenSlices {
			delete(hostWaits, p)
		} else if time.Since(s.since) >= WarnAfter {
			suspects = append(suspects, addedBeforeLocked(p)...)
		}
	}
	if len(hostWaits) == 0 {
		hostWaits = nil
	}
	over := hostWaits == nil
	lock.State.Unlock()
	for _, w := range suspects {
		if !access.Finished(w.on.Point()) && !warned.Swap(true) {
			(*Warn.Load())(w.warning())
		}
	}
	return over
}

// addedBeforeLocked returns the added waits that may hold up p. One for work before p does, if that
// work polls for what the waiting operation writes.
func addedBeforeLocked(p access.Point) []*Wait {
	ends := queue.Of(p).TrackLocked().Ends(nil)
	return slices.DeleteFunc(slices.Clone(added), func(w *Wait) bool {
		if on := w.on.Point(); on.Timeline == p.Timeline && on.Seq <= p.Seq {
			return false
		}
		if own := w.at.Point(); own.Timeline == p.Timeline {
			return own.Seq > p.Seq
		}
		return !slices.ContainsFunc(ends, func(end hazard.Stamp) bool { return end.Follows(&w.at) })
	})
}

func (w *Wait) warning() string {
	return fmt.Sprintf("a wait has lasted %v: %s on %s uses bytes of %s on %s, which has not finished, so it was made to "+
		"wait for that. If the two are meant to run at once, queue them %s, or declare the kernel's parameter volatile",
		WarnAfter, w.Later, w.at.Stream(), w.Earlier, w.on.Stream(), fault.Spell("through Stream.Unordered", "inside `with unordered():`"))
}
