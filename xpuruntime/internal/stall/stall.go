// Package stall knows the queued work that may end only by something that the program has yet to do:
// waits for closed gates, and kernels that may be polling. The host must not wait for it unasked.
package stall

import (
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
)

// A pollingRun spans the operations of one queue that may be waiting for the host or for another
// stream, unknown to us.
type pollingRun struct{ first, last hazard.Stamp }

// These are written under lock.State.
var (
	polling    []pollingRun
	anyPolling atomic.Bool
	gates      = map[any][]hazard.Stamp{} // the waits for each closed gate

	// Work may follow one of them though its stamp does not say so.
	pollingUnrecorded, gatesUnrecorded bool
)

// NotePollingLocked says that an operation may be polling.
func NotePollingLocked(s *hazard.Stamp) {
	if i := slices.IndexFunc(polling, func(r pollingRun) bool { return r.last.SameTrack(s) }); i < 0 {
		polling = append(polling, pollingRun{*s, *s})
	} else {
		polling[i].last = *s
	}
	anyPolling.Store(true)
}

// NoteGateLocked says that a stream waits for a gate from s on, until NoteOpen. With holdsOthers, the
// wait also holds streams whose stamps do not follow it.
func NoteGateLocked(gate any, s hazard.Stamp, holdsOthers bool) {
	gates[gate] = append(gates[gate], s)
	gatesUnrecorded = gatesUnrecorded || holdsOthers
}

// NoteOpen says that a gate holds nothing any more.
func NoteOpen(gate any) {
	lock.State.Lock()
	defer lock.State.Unlock()
	delete(gates, gate)
	gatesUnrecorded = gatesUnrecorded && len(gates) > 0
}

// NoteUnrecordedWait says that a stream is given a wait that its stamps will not show.
func NoteUnrecordedWait() {
	if anyPolling.Load() || semaphore.AnyGateClosed() {
		lock.State.Lock()
		defer lock.State.Unlock()
		pollingUnrecorded, gatesUnrecorded = len(polling) > 0, len(gates) > 0
	}
}

// PollingPoints returns the polling operations that are not known to have finished.
func PollingPoints() (points []access.Point) {
	if !anyPolling.Load() {
		return nil
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	polling = slices.DeleteFunc(polling, func(r pollingRun) bool { return r.last.Point().Done() || r.last.Past() })
	pollingUnrecorded = pollingUnrecorded && len(polling) > 0
	anyPolling.Store(len(polling) > 0)
	for i := range polling {
		points = append(points, polling[i].last.Point())
	}
	return points
}

// AnyPolling reports whether one is unfinished. It asks the device, so that one which ended unobserved
// has no lasting effect. The caller holds no lock.
func AnyPolling() bool { return !access.Finished(PollingPoints()...) }

// Possible reports whether any queued work may stall.
func Possible() bool { return semaphore.AnyGateClosed() || AnyPolling() }

// PossibleAt reports whether one operation may, which is not held up by what it does not follow.
func PossibleAt(s *hazard.Stamp) bool {
	if !Possible() {
		return false
	}
	lock.State.Lock()
	gated := gatesUnrecorded
	for _, waits := range gates {
		gated = gated || slices.ContainsFunc(waits, s.FollowsAnyFrom)
	}
	runs := slices.DeleteFunc(slices.Clone(polling), func(r pollingRun) bool { return !pollingUnrecorded && !s.FollowsAnyFrom(r.first) })
	lock.State.Unlock()
	return gated || slices.ContainsFunc(runs, func(r pollingRun) bool { return !access.Finished(r.last.Point()) })
}
