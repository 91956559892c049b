package memory

import (
	"cmp"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// sharing is the part of an allocation that concerns other libraries. It is guarded by lock.State.
//
// Imports may overlap each other, or memory of our own that went out and came back. Each has its own
// lifetime, but they lie in a common space, with common offsets: that allocation of ours, or else
// foreignSpace. Whatever asks about bytes asks the space.
type sharing struct {
	// Of a space.
	imports []*Allocation
	exports []*Export

	// Of an import.
	imported bool
	place    int           // in its space's imports
	stream   *queue.Stream // the one that the producer ordered, if any
	release  func()
}

// inUse reports whether another library can reach the memory now. s may be nil.
func (s *sharing) inUse() bool { return s != nil && (s.imported || len(s.imports)+len(s.exports) > 0) }

// SharedNow reports whether another library has the memory, as an import or an export.
func (a *Allocation) SharedNow() bool { return a.shared.inUse() }

// ReachableLocked reports whether another library has the memory or, with byAddress, may know where it
// lies.
func (a *Allocation) ReachableLocked(byAddress bool) bool {
	space := a.Space()
	return a.SharedNow() || space.SharedNow() || byAddress && (space.shared != nil || space.addressed)
}

// IsForeignSpace reports whether this is the space of all memory that is not ours.
func (a *Allocation) IsForeignSpace() bool { return a == &foreignSpace }

// foreignSpace is all memory that is not ours. Its offsets are addresses.
var foreignSpace = Allocation{shared: &sharing{}}

// Space returns the allocation that gives this one's offsets their meaning.
func (a *Allocation) Space() *Allocation { return cmp.Or(a.parent, a) }

// published lists our memory that other libraries know, by address. It is guarded by lock.State.
var published []publication

type publication struct {
	access.Span
	memory *Allocation
}

// publishedAfter returns the place of the first entry that starts after address.
func publishedAfter(address uintptr) int {
	i, _ := slices.BinarySearchFunc(published, address+1, func(p publication, at uintptr) int { return cmp.Compare(p.Start, at) })
	return i
}

// PublishLocked lets a later import be recognised as the buffer's bytes.
func (b *Buffer) PublishLocked() {
	a := b.memory
	if a.parent != nil || a.shared != nil && a.code == nil {
		return
	}
	if a.shared == nil {
		a.shared = &sharing{}
	}
	start, size := a.address, a.size
	if a.code != nil {
		start, size = b.Pointer(), b.bytes
	}
	if size > 0 && spaceOfLocked(start, size) != a {
		span := access.Span{Start: start, End: start + uintptr(size)}
		published = slices.Insert(published, publishedAfter(start), publication{span, a})
	}
}

// unpublishLocked forgets memory that is going back.
func (a *Allocation) unpublishLocked() {
	if a.code != nil {
		published = slices.DeleteFunc(published, func(p publication) bool { return p.memory == a })
	} else if i := publishedAfter(a.address) - 1; i >= 0 && published[i].memory == a {
		published = slices.Delete(published, i, i+1)
	}
	a.shared = nil
}

// spaceOfLocked returns the space that holds a range of addresses.
func spaceOfLocked(address uintptr, size int) *Allocation {
	if i := publishedAfter(address) - 1; i >= 0 && size > 0 && address+uintptr(size) <= published[i].End {
		return published[i].memory
	}
	return &foreignSpace
}

// An Export is another library's use of a buffer's bytes.
type Export struct {
	Operand
	Queue *queue.Queue // the consumer's, or nil
	place int          // in its space's exports; guarded by lock.State
}

// AddExportLocked makes e, which has its queue, a use of the buffer, with a reference.
func (b *Buffer) AddExportLocked(e *Export) {
	e.Operand = Operand{Memory: b.memory, Start: b.offset, Size: b.bytes, Write: !b.memory.readOnly}
	b.PublishLocked()
	b.memory.RefLocked()
	b.ExposeLocked()
	space := b.memory.Space().shared
	e.place, space.exports = len(space.exports), append(space.exports, e)
}

// Remove ends the export, whose last work is lastUse, if that is a point.
func (e *Export) Remove(lastUse access.Point) {
	lock.State.Lock()
	defer lock.State.Unlock()
	if lastUse.Timeline != nil {
		e.Memory.noteUseLocked(&e.Operand, lastUse)
	}
	space := e.Memory.Space().shared
	space.exports = xslices.RemoveAt(space.exports, e.place, func(moved *Export) { moved.place = e.place })
	e.Memory.UnrefLocked()
}

// pendingInSpaceLocked is pending for all that shares the allocation's space.
func (a *Allocation) pendingInSpaceLocked(points []access.Point, start, size int, readers bool) []access.Point {
	space := a.Space()
	points = space.ownPending(points, start, size, readers)
	for _, other := range space.shared.imports {
		points = other.ownPending(points, start, size, readers)
	}
	if a != space {
		points = access.Latest(points, a.readyAt)
	}
	return points
}

// BeingWritten reports whether queued work may write an array: it is a view of a buffer, or imported.
func BeingWritten(array layout.Host) bool {
	start, size := HostRange(array)
	lock.State.Lock()
	defer lock.State.Unlock()
	space := spaceOfLocked(start, size)
	return space.pendingInSpaceLocked(nil, int(start-space.address), size, false) != nil
}

// ForeignQueuesLocked returns the queues on which other libraries may be writing the buffer's bytes, or
// reading them too if asked.
func (b *Buffer) ForeignQueuesLocked(readers bool) (queues []*queue.Queue) {
	shared := b.memory.shared
	if shared == nil {
		return nil
	}
	if s := shared.stream; s != nil && !s.Closed() && s.Queue().Exported() {
		queues = append(queues, s.Queue())
	}
	for _, e := range b.memory.Space().shared.exports {
		overlaps := access.RangesOverlap(e.Start, e.Size, b.offset, b.bytes)
		if overlaps && (e.Write || readers) && e.Queue != nil && !slices.Contains(queues, e.Queue) {
			queues = append(queues, e.Queue)
		}
	}
	return queues
}
