package xpuruntime

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
)

// mergeUsesAt is how many distinct pending uses an allocation lists before it merges them by stream.
const mergeUsesAt = 32

// An allocation is the memory behind a Buffer and its views, and the record of who still needs it.
// Loaded code is one too, so that it is kept alive in the same way.
type allocation struct {
	device  *Device
	address uintptr
	size    int
	code    driver.Module // set for loaded code, whose variables lie anywhere from address 0
	kind    MemoryKind

	// Of an import: whether it may not be written, and the space that it lies in.
	readOnly bool
	home     *allocation

	// Guarded by the ledger.
	freed     bool  // by its owner, or by the last handle
	exposed   bool  // its address or its bytes are known outside a capture, so it cannot move
	addressed bool  // the program has read its address
	handles   int32 // open Buffers
	holds     int32 // graphs, host views and reads in progress
	id        uint64
	block     *pool.Block
	birth     access.Point // work that every stream must follow before it uses the memory
	uses      []use
	shared    *sharing // set once another library knows the memory
	draft     *draft   // set while the capture that allocated it is open

	unwritten *unwritten // set from then until it has the values that the capture is to give it
}

// A use is the last queued operation of one stream that read, or wrote, a range.
type use struct {
	start, end int
	write      bool
	point      access.Point
}

// noteUse records that the operation at point touches o. The caller holds the ledger.
func (a *allocation) noteUse(o *operand, point access.Point) {
	if !a.renewUse(o, point) {
		a.addUse(o, point)
	}
}

// renewUse is noteUse for a use that point's stream has made before, and reports whether it has.
func (a *allocation) renewUse(o *operand, point access.Point) bool {
	for i := range a.uses {
		if u := &a.uses[i]; u.point.Line == point.Line && u.write == o.write && u.start == o.start && u.end == o.start+o.size {
			u.point.Seq = point.Seq
			return true
		}
	}
	return false
}

func (a *allocation) addUse(o *operand, point access.Point) {
	next := use{o.start, o.start + o.size, o.write, point}
	for i := range a.uses {
		if a.uses[i].point.Done() {
			a.uses[i] = next
			return
		}
	}
	if len(a.uses) >= mergeUsesAt {
		a.mergeUses(point.Line, next.write)
	}
	a.uses = append(a.uses, next)
	a.exposed = true
}

// mergeUses leaves one stream's reads, or its writes, as two ranges: those before its last mark
// and those after. A gate may lie between them, which a wait for the first must not come to include.
func (a *allocation) mergeUses(line *access.Timeline, write bool) {
	var marked uint64
	if marks := line.Queue.(*queue).marks; len(marks) > 0 {
		marked = marks[len(marks)-1].point.Seq
	}
	var before, after use
	a.uses = slices.DeleteFunc(a.uses, func(u use) bool {
		if u.point.Line != line || u.write != write {
			return false
		}
		hull := &after
		if u.point.Seq <= marked {
			hull = &before
		}
		if hull.point.Line != nil {
			u.start, u.end, u.point.Seq = min(u.start, hull.start), max(u.end, hull.end), max(u.point.Seq, hull.point.Seq)
		}
		*hull = u
		return true
	})
	for _, hull := range [...]use{before, after} {
		if hull.point.Line != nil {
			a.uses = append(a.uses, hull)
		}
	}
}

// pending adds to points the unfinished operations on a range: its writers, and its readers too
// if asked. The caller holds the ledger.
func (a *allocation) pending(points []access.Point, start, size int, readers bool) []access.Point {
	if a.shared != nil {
		return a.pendingInSpace(points, start, size, readers)
	}
	return a.ownPending(points, start, size, readers)
}

func (a *allocation) ownPending(points []access.Point, start, size int, readers bool) []access.Point {
	for _, u := range a.uses {
		if (u.write || readers) && rangesOverlap(u.start, u.end-u.start, start, size) {
			points = access.Latest(points, u.point)
		}
	}
	return points
}

func rangesOverlap(start, size, otherStart, otherSize int) bool {
	return max(start, otherStart) < min(start+size, otherStart+otherSize)
}

// unhold drops a hold. The caller holds the ledger.
func (a *allocation) unhold() {
	a.holds--
	a.settle()
}

// A holdSet has one hold on each of its allocations. It is guarded by the ledger.
type holdSet map[*allocation]bool

func (s holdSet) add(a *allocation) {
	if !s[a] {
		s[a] = true
		a.holds++
	}
}

// release drops the holds. The set must not be used afterwards.
func (s holdSet) release() {
	for a := range s {
		a.unhold()
	}
}

// settle gives the memory back once nothing but queued work needs it. The caller holds the ledger.
func (a *allocation) settle() {
	if !a.freed {
		return
	}
	if a.draft != nil {
		a.draft.dropped()
	}
	if a.holds == 0 {
		a.giveBack()
	}
}

// lastUses is scratch for giveBack, guarded by the ledger.
var lastUses []access.Point

// giveBack returns the block to the pool, with the work still pending on it, or has the code
// unloaded after that work. The caller holds the ledger.
func (a *allocation) giveBack() {
	if a.home != nil {
		a.startReturn()
		return
	}
	if a.shared != nil {
		a.unpublish()
	}
	lastUses = access.Latest(lastUses[:0], a.birth)
	for _, u := range a.uses {
		lastUses = access.Latest(lastUses, u.point)
	}
	a.uses, a.birth = nil, access.Point{}
	if check := activeCheck.Load(); check != nil {
		check.forget(a)
	}
	if a.block != nil {
		a.device.memory.pool.Free(a.block, lastUses)
		a.block = nil
		a.profileMemory()
	} else if a.code != nil {
		unloadLater(a.device, a.code, slices.Clone(lastUses))
	}
}

// adopt makes block the allocation's memory.
func (a *allocation) adopt(block *pool.Block, size int) {
	a.block, a.address, a.size, a.birth = block, block.Address, size, block.Inherited
	a.profileMemory()
}
