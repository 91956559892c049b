package memory

import (
	"cmp"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

// returning holds the imports that only queued work still needs. It is guarded by lock.State.
var returning struct {
	ready     []*Allocation
	timelines []waitingTimeline
	watched   bool // the reclaimer has a release for them
}

// A waitingTimeline holds the imports that wait for one stream, earliest first.
type waitingTimeline struct {
	timeline *access.Timeline
	imports  []waitingImport
}

func (l waitingTimeline) canFinish() bool {
	q, isStream := l.timeline.Queue.(*queue.Queue)
	return !isStream || q.Device().Failure() == nil
}

type waitingImport struct {
	seq    uint64
	memory *Allocation
}

// startReturnLocked has an import's owner released after its pending uses, and after unseen.
func (a *Allocation) startReturnLocked(unseen []access.Point) {
	a.shared.uses = append(a.shared.uses, unseen...)
	a.awaitUsesLocked()
	if !returning.watched {
		returning.watched = true
		reclaim.Defer(nil, pollReturns) // it serves every device
	}
}

// awaitUsesLocked files the import under an unfinished use, or as ready.
func (a *Allocation) awaitUsesLocked() {
	unfinished := slices.IndexFunc(a.shared.uses, func(p access.Point) bool { return !p.Done() })
	if unfinished < 0 {
		returning.ready = append(returning.ready, a)
		return
	}
	p := a.shared.uses[unfinished]
	i := slices.IndexFunc(returning.timelines, func(l waitingTimeline) bool { return l.timeline == p.Timeline })
	if i < 0 {
		i, returning.timelines = len(returning.timelines), append(returning.timelines, waitingTimeline{timeline: p.Timeline})
	}
	l := &returning.timelines[i]
	place, _ := slices.BinarySearchFunc(l.imports, p.Seq+1, func(w waitingImport, seq uint64) int { return cmp.Compare(w.seq, seq) })
	l.imports = slices.Insert(l.imports, place, waitingImport{p.Seq, a})
}

func ReturnImports() {
	var few [8]func()
	for _, release := range takeReleases(few[:0]) {
		release()
	}
}

func takeReleases(releases []func()) []func() {
	lock.State.Lock()
	defer lock.State.Unlock()
	for i := 0; i < len(returning.timelines); i++ {
		for l := &returning.timelines[i]; len(l.imports) > 0 && l.imports[0].seq <= l.timeline.Finished(); l = &returning.timelines[i] {
			alloc := l.imports[0].memory
			l.imports[0].memory, l.imports = nil, l.imports[1:]
			alloc.awaitUsesLocked()
		}
	}
	returning.timelines = slices.DeleteFunc(returning.timelines, func(l waitingTimeline) bool { return len(l.imports) == 0 })
	for _, alloc := range returning.ready {
		shared := alloc.shared
		if alloc.parent.IsForeignSpace() { // its owner may put another array in its place
			shared.whole.AcquitLocked(func(r *hazard.Record) bool { return r.Origin.Owner == alloc })
		}
		alloc.parent.shared.imports--
		alloc.parent.UnrefLocked()
		if shared.release != nil {
			releases = append(releases, shared.release)
		}
	}
	clear(returning.ready)
	returning.ready = returning.ready[:0]
	return releases
}

// pollReturns is the deferred release of imports, and reports whether no import is left waiting.
func pollReturns() bool {
	lock.State.Lock()
	queues := make([]access.Queue, len(returning.timelines))
	for i, l := range returning.timelines {
		queues[i] = l.timeline.Queue
	}
	lock.State.Unlock()
	for _, q := range queues {
		q.Poll()
	}
	ReturnImports()
	lock.State.Lock()
	defer lock.State.Unlock()
	returning.watched = len(returning.ready) > 0 || slices.ContainsFunc(returning.timelines, waitingTimeline.canFinish)
	return !returning.watched
}
