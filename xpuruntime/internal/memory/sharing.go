package memory

import (
	"math"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/interval"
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
	entries []*interval.Node[*Allocation] // in published
	slot    int                           // its place in the device's unseen, from 1, once its address was read

	// Of a space.
	imports int
	exports []*Export
	written hostWrites
	retired bool // see Buffer.Retire

	interprocess *interprocess // set once other processes may map it

	// Of an import.
	whole     Operand
	libraries uint8
	stream    *queue.Stream  // the one that the producer ordered, if any
	uses      []access.Point // its own, which its space cannot tell from others'
	release   func()
	reopened  bool // it came from a handle, and so from no library
}

// inUse reports whether another library can reach the memory now. s may be nil.
func (s *sharing) inUse() bool {
	return s != nil && (s.whole.Memory != nil || s.imports+len(s.exports) > 0 || s.interprocess != nil)
}

// SharedNow reports whether another library has the memory, as an import or an export.
func (a *Allocation) SharedNow() bool { return a.shared.inUse() }

// ReachableLocked reports whether another library has the memory or, with byAddress, may know where it
// lies.
func (a *Allocation) ReachableLocked(byAddress bool) bool {
	space := a.Space()
	return a.SharedNow() || space.SharedNow() || byAddress && space.shared != nil
}

// IsForeignSpace reports whether this is the space of all memory that is not ours.
func (a *Allocation) IsForeignSpace() bool { return a == &foreignSpace }

func (a *Allocation) IsWritableImport() bool { return a.Space().IsForeignSpace() && !a.readOnly }

// foreignSpace is all memory that is not ours. Its offsets are addresses.
var foreignSpace = Allocation{shared: &sharing{}}

// Space returns the allocation that gives this one's offsets their meaning.
func (a *Allocation) Space() *Allocation {
	if a.parent != nil {
		return a.parent
	}
	return a
}

// published finds, by address, the memory whose address is known outside the runtime. It is guarded by
// lock.State, as are found, which is scratch, and the bounds of all that it has ever held.
var (
	published interval.Tree[*Allocation]
	found     []*interval.Node[*Allocation]

	publishedLow, publishedHigh = math.MaxInt, 0
)

func publishedAtLocked(address uintptr) []*interval.Node[*Allocation] {
	found = published.Overlapping(found[:0], int(address), int(address)+1)
	return found
}

// PublishLocked lets a later import, or an address, be recognised as the buffer's bytes.
func (b *Buffer) PublishLocked() {
	switch a := b.memory; {
	case a.parent != nil:
	case a.code == nil:
		a.publishLocked(a.address, a.size)
	default:
		a.publishLocked(b.Pointer(), b.bytes)
	}
}

func (a *Allocation) publishLocked(start uintptr, size int) {
	if a.shared == nil {
		a.shared = &sharing{}
	}
	n := interval.Node[*Allocation]{Start: int(start), End: int(start) + size, Value: a}
	covers := func(old *interval.Node[*Allocation]) bool { return old.Start <= n.Start && n.End <= old.End }
	if size > 0 && !slices.ContainsFunc(a.shared.entries, covers) {
		lastAllocationID++
		entry := new(n)
		entry.Tie, a.shared.entries = lastAllocationID, append(a.shared.entries, entry)
		published.Insert(entry)
		publishedLow, publishedHigh = min(publishedLow, n.Start), max(publishedHigh, n.End)
	}
}

// unpublishLocked forgets memory that is going back, and adds to points the work that may reach it unseen.
func (a *Allocation) unpublishLocked(points []access.Point) []access.Point {
	for _, entry := range a.shared.entries {
		published.Remove(entry)
		if Guarding.Load() {
			noteFreedLocked(entry.Start, entry.End)
		}
	}
	if a.shared.slot != 0 {
		unseen, _ := a.unseenLocked()
		for _, r := range unseen.NearLocked() {
			points = access.Latest(points, r.Point())
		}
		ManagerOf(a.device).addressed--
	}
	a.shared.entries, a.shared.slot = nil, 0
	return points
}

// SpaceOfLocked returns the space that holds a range of addresses.
func SpaceOfLocked(address uintptr, size int) *Allocation {
	for _, n := range publishedAtLocked(address) {
		if size > 0 && n.Value.parent == nil && int(address)+size <= n.End {
			return n.Value
		}
	}
	return &foreignSpace
}

// An Export is another library's use of a buffer's bytes.
type Export struct {
	Operand
	Queue     *queue.Queue // the consumer's, or nil
	Libraries uint8        // whose current streams work on it
	Handle    uintptr      // of the stream that work on its bytes is to be ordered with otherwise, or 0
	Host      bool         // the host works on it
	place     int          // in its space's exports; guarded by lock.State
}

// AddExportLocked makes e, which has its queue, a use of the buffer, with a reference.
func (b *Buffer) AddExportLocked(e *Export) {
	e.Operand = Operand{Memory: b.memory, Start: b.offset, Size: b.bytes, Write: !b.memory.readOnly}
	b.PublishLocked()
	b.exposeLocked()
	e.addLocked()
}

// ShareLocked has later work on the operand's bytes ordered with some libraries' current streams, until
// the export is removed.
func (o *Operand) ShareLocked(libraries uint8) *Export {
	e := &Export{Operand: Operand{Memory: o.Memory, Start: o.Start, Size: o.Size, Write: o.Write}, Libraries: libraries}
	if a := o.Memory; a.parent == nil {
		a.publishLocked(a.address, a.size)
	}
	e.addLocked()
	return e
}

func (e *Export) addLocked() {
	e.Memory.RefLocked()
	space := e.Memory.Space().shared
	e.place, space.exports = len(space.exports), append(space.exports, e)
}

// Remove ends the export, whose last work is lastUse, if that is a point.
func (e *Export) Remove(lastUse access.Point) {
	lock.State.Lock()
	defer lock.State.Unlock()
	if lastUse.Timeline != nil {
		op := hazard.Op{Stamp: queue.Of(lastUse).TrackLocked().Foreign(lastUse.Seq), Name: foreignWork}
		e.NoteUseLocked(&op, hazard.Possible, nil)
	}
	space := e.Memory.Space().shared
	space.exports = xslices.RemoveAt(space.exports, e.place, func(moved *Export) { moved.place = e.place })
	e.Memory.UnrefLocked()
}
