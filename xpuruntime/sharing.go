package xpuruntime

import (
	"cmp"
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

// sharing is the part of an allocation that concerns other libraries. It is guarded by the ledger.
//
// Imports may overlap each other, or memory of our own that went out and came back. Each has its own
// lifetime, but they lie in a common space, with common offsets: that allocation of ours, or else
// foreignSpace. Whatever asks about bytes asks the space.
type sharing struct {
	// Of a space.
	imports []*allocation
	exports []*Export

	// Of an import.
	imported bool
	place    int     // in its space's imports
	stream   *Stream // the one that the producer ordered, if any
	release  func()
}

// inUse reports whether another library can reach the memory now. s may be nil.
func (s *sharing) inUse() bool { return s != nil && (s.imported || len(s.imports)+len(s.exports) > 0) }

// foreignSpace is all memory that is not ours. Its offsets are addresses.
var foreignSpace = allocation{shared: &sharing{}}

// space returns the allocation that gives this one's offsets their meaning.
func (a *allocation) space() *allocation { return cmp.Or(a.home, a) }

// published lists our memory that other libraries know, by address. It is guarded by the ledger.
var published []publication

type publication struct {
	access.Span
	memory *allocation
}

// publishedAfter returns the place of the first entry that starts after address.
func publishedAfter(address uintptr) int {
	i, _ := slices.BinarySearchFunc(published, address+1, func(p publication, at uintptr) int { return cmp.Compare(p.Start, at) })
	return i
}

// publish lets a later import be recognised as the buffer's bytes. The caller holds the ledger.
func (b *Buffer) publish() {
	a := b.memory
	if a.home != nil || a.shared != nil && a.code == nil {
		return
	}
	if a.shared == nil {
		a.shared = &sharing{}
	}
	start, size := a.address, a.size
	if a.code != nil {
		start, size = b.address(), b.bytes
	}
	if size > 0 && spaceOf(start, size) != a {
		span := access.Span{Start: start, End: start + uintptr(size)}
		published = slices.Insert(published, publishedAfter(start), publication{span, a})
	}
}

// unpublish forgets memory that is going back. The caller holds the ledger.
func (a *allocation) unpublish() {
	if a.code != nil {
		published = slices.DeleteFunc(published, func(p publication) bool { return p.memory == a })
	} else if i := publishedAfter(a.address) - 1; i >= 0 && published[i].memory == a {
		published = slices.Delete(published, i, i+1)
	}
	a.shared = nil
}

// spaceOf returns the space that holds a range of addresses. The caller holds the ledger.
func spaceOf(address uintptr, size int) *allocation {
	if i := publishedAfter(address) - 1; i >= 0 && size > 0 && address+uintptr(size) <= published[i].End {
		return published[i].memory
	}
	return &foreignSpace
}

// pendingInSpace is pending for all that shares the allocation's space. The caller holds the ledger.
func (a *allocation) pendingInSpace(points []access.Point, start, size int, readers bool) []access.Point {
	space := a.space()
	points = space.ownPending(points, start, size, readers)
	for _, other := range space.shared.imports {
		points = other.ownPending(points, start, size, readers)
	}
	if a != space {
		points = access.Latest(points, a.birth)
	}
	return points
}

// beingWritten reports whether queued work may write an array: it is a view of a buffer, or imported.
func beingWritten(array layout.Host) bool {
	start, size := hostRange(array)
	ledger.Lock()
	defer ledger.Unlock()
	space := spaceOf(start, size)
	return space.pendingInSpace(nil, int(start-space.address), size, false) != nil
}

// foreignQueues returns the queues on which other libraries may be writing the buffer's bytes, or
// reading them too if asked. The caller holds the ledger.
func (b *Buffer) foreignQueues(readers bool) (queues []*queue) {
	shared := b.memory.shared
	if shared == nil {
		return nil
	}
	if s := shared.stream; s != nil && !s.closed.Load() && s.queue.lent.Load() {
		queues = append(queues, s.queue)
	}
	for _, e := range b.memory.space().shared.exports {
		overlaps := rangesOverlap(e.start, e.size, b.offset, b.bytes)
		if overlaps && (e.write || readers) && e.queue != nil && !slices.Contains(queues, e.queue) {
			queues = append(queues, e.queue)
		}
	}
	return queues
}

// drainForeign waits for all that other libraries have queued on queues.
func drainForeign(ctx context.Context, queues []*queue) error {
	for _, q := range queues {
		var err error
		switch {
		case !q.use(): // given back meanwhile, behind a mark
			if err = waitFor(ctx, q.newest()); err == nil {
				continue
			}
			return err
		case q.foreignCapture():
			err = errForeignCapture
		default:
			ledger.Lock()
			q.lend() // the handle may have passed to a later Stream
			ledger.Unlock()
			err = q.drain(ctx)
		}
		if q.unuse(); err != nil {
			return err
		}
	}
	return nil
}

// removeAt takes items[i] out by moving the last into its place, which it tells moved.
func removeAt[T any](items []*T, i int, moved func(*T)) []*T {
	last := len(items) - 1
	moved(items[last])
	items[i], items[last] = items[last], nil
	return items[:last]
}
