package xpuruntime

import (
	"cmp"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
)

// returning holds the imports that only queued work still needs. It is guarded by the ledger.
var returning struct {
	ready   []*allocation
	lines   []waitingLine
	watched bool // the janitor has a chore for them
}

// A waitingLine holds the imports that wait for one stream, earliest first.
type waitingLine struct {
	line    *access.Timeline
	imports []waitingImport
}

func (l waitingLine) canFinish() bool {
	q, isStream := l.line.Queue.(*queue)
	return !isStream || q.device.failure() == nil
}

type waitingImport struct {
	seq    uint64
	memory *allocation
}

// startReturn has an import's owner released after its pending uses. The caller holds the ledger.
func (a *allocation) startReturn() {
	a.awaitUses()
	if !returning.watched {
		returning.watched = true
		later(nil, pollReturns) // it serves every device
	}
}

// awaitUses files the import under an unfinished use, or as ready. The caller holds the ledger.
func (a *allocation) awaitUses() {
	unfinished := slices.IndexFunc(a.uses, func(u use) bool { return !u.point.Done() })
	if unfinished < 0 {
		returning.ready = append(returning.ready, a)
		return
	}
	p := a.uses[unfinished].point
	i := slices.IndexFunc(returning.lines, func(l waitingLine) bool { return l.line == p.Line })
	if i < 0 {
		i, returning.lines = len(returning.lines), append(returning.lines, waitingLine{line: p.Line})
	}
	l := &returning.lines[i]
	place, _ := slices.BinarySearchFunc(l.imports, p.Seq+1, func(w waitingImport, seq uint64) int { return cmp.Compare(w.seq, seq) })
	l.imports = slices.Insert(l.imports, place, waitingImport{p.Seq, a})
}

// ReturnImports calls [ForeignArray].Release for the imports that are known to be done with, as
// they are after a wait for their work. It asks the device nothing.
func ReturnImports() {
	var few [8]func()
	for _, release := range takeReleases(few[:0]) {
		release()
	}
}

func takeReleases(releases []func()) []func() {
	ledger.Lock()
	defer ledger.Unlock()
	for i := 0; i < len(returning.lines); i++ {
		for l := &returning.lines[i]; len(l.imports) > 0 && l.imports[0].seq <= l.line.Finished(); l = &returning.lines[i] {
			memory := l.imports[0].memory
			l.imports[0].memory, l.imports = nil, l.imports[1:]
			memory.awaitUses()
		}
	}
	returning.lines = slices.DeleteFunc(returning.lines, func(l waitingLine) bool { return len(l.imports) == 0 })
	for _, memory := range returning.ready {
		space, shared := memory.home.shared, memory.shared
		if check := activeCheck.Load(); check != nil {
			check.returned(memory)
		}
		space.imports = removeAt(space.imports, shared.place, func(moved *allocation) { moved.shared.place = shared.place })
		memory.home.unhold()
		if shared.release != nil {
			releases = append(releases, shared.release)
		}
	}
	clear(returning.ready)
	returning.ready = returning.ready[:0]
	return releases
}

// pollReturns is the janitor's chore, and reports whether no import is left waiting.
func pollReturns() bool {
	ledger.Lock()
	queues := make([]access.Queue, len(returning.lines))
	for i, l := range returning.lines {
		queues[i] = l.line.Queue
	}
	ledger.Unlock()
	for _, q := range queues {
		q.Poll()
	}
	ReturnImports()
	ledger.Lock()
	defer ledger.Unlock()
	returning.watched = len(returning.ready) > 0 || slices.ContainsFunc(returning.lines, waitingLine.canFinish)
	return !returning.watched
}
