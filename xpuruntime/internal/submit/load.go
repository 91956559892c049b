package submit

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// detachable reports whether the work keeps its place if its caller goes on. Another library's work
// could come between two of the driver's calls.
func detachable(q *queue.Queue, w *Work, load uint64) bool {
	return !q.Exported() || load <= queue.SlotLoad || w.Kind != CopyWork && w.Kind != FillWork
}

// noteIfShared remembers the blocked work if another library may use its memory without asking us.
// The caller holds the queue's lock.
func noteIfShared(q *queue.Queue, w *Work) {
	operands, opaque := w.Operands, w.Opaque
	if w.Kind == ReplayWork {
		operands, opaque = w.Graph.Footprint, w.Graph.Opaque
	}
	others := q.Device().SharedWithLibraries()
	lock.State.Lock()
	defer lock.State.Unlock()
	if others && opaque || slices.ContainsFunc(operands, func(o memory.Operand) bool { return o.Memory.ReachableLocked(others) }) {
		q.NoteSharedCall()
	}
}

// sendAside is send through CallAside. The work gets its own copy of all that the caller may reuse.
func sendAside(q *queue.Queue, w *Work) error {
	defer func() {
		if q.Blocked() {
			noteIfShared(q, w)
		}
	}()
	if w.Kind == ReplayWork {
		exec := w.Graph.Exec
		return q.CallAside(func() error { return q.Raw().Replay(exec) })
	}
	own := *w
	own.Implied = nil
	own.Operands, own.Copies, own.Data = slices.Clone(w.Operands), slices.Clone(w.Copies), slices.Clone(w.Data)
	own.Launch.Args, own.Fill.Pattern = slices.Clone(w.Launch.Args), slices.Clone(w.Fill.Pattern)
	return q.CallAside(func() error { return send(q, &own) })
}

const (
	launchCommands = 2 << 10 // what goes with a launch's arguments

	slicesPerSlot = 32  // of a copy with three axes
	fillChunk     = 512 // a longer pattern is written in pieces of this size
)

// commandLoad is the load of an operation that carries bytes. The driver never quite fills its buffer.
func commandLoad(bytes int) uint64 { return uint64(max(queue.SlotLoad, bytes+bytes/8)) }

func (w *Work) launchLoad() uint64 { return commandLoad(len(w.Launch.Args) + launchCommands) }

// weigh returns the load of any other work, and notes a graph's width. The caller holds the queue's lock.
func weigh(q *queue.Queue, w *Work) (load uint64) {
	switch w.Kind {
	case CopyWork:
		for i := range w.Copies {
			if load += queue.SlotLoad; w.Copies[i].Depth > 1 {
				load += queue.SlotLoad * uint64(1+w.Copies[i].Depth/slicesPerSlot)
			}
		}
		return load
	case FillWork:
		if len(w.Fill.Pattern) > fillChunk {
			return queue.SlotLoad * uint64(2+len(w.Fill.Pattern)/fillChunk)
		}
	case WriteWork:
		return commandLoad(len(w.Data))
	case prefetchWork:
		return q.Device().InterruptLoad()
	case ReplayWork:
		q.NoteWidth(w.Graph.Width)
		return w.Graph.Load
	}
	return queue.SlotLoad
}

// Measure works out what a replay of the nodes takes.
func (p *Executable) Measure(d *queue.Device, nodes []driver.Node) {
	slots, width := 1, 1
	if bounded, ok := d.Raw().(driver.Bounded); ok {
		slots, width = bounded.ReplayCost(nodes)
	}
	p.Load, p.Width = uint64(slots)*queue.SlotLoad, width
}
