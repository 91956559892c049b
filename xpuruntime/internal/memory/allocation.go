package memory

import (
	"math"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/profiler"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
)

// An Allocation is the memory behind a Buffer and its views, and the record of who still needs it.
// Loaded code is one too, so that it is kept alive in the same way.
type Allocation struct {
	device  *queue.Device
	address uintptr
	size    int
	code    driver.Module // set for loaded code, whose variables lie anywhere from address 0
	kind    driver.MemoryKind
	guarded bool // see Guarding

	// Of an import: whether it may not be written, and the space that it lies in.
	readOnly bool
	parent   *Allocation

	// Guarded by lock.State.
	freed          bool   // by its owner, or by the last handle
	exposed        bool   // its address or its bytes are known outside a capture, so it cannot move
	holdsAddresses bool   // it was given the address of other memory
	fixed          bool   // a graph has its address where that cannot be changed
	contended      uint8  // how many more of its uses get a fence at once
	handles        int32  // open Buffers
	refs           int32  // graphs, host views and reads in progress
	graphRefs      int32  // those of finished graphs
	generation     uint32 // see Buffer.Retire
	id             uint64
	block          *pool.Block
	readyAt        access.Point  // work that every stream must follow before it uses the memory
	ready          hazard.Stamp  // that work, unless it is an earlier owner's
	shadow         hazard.Shadow // of a space
	shared         *sharing      // set once another library knows the memory
	captureAlloc   CaptureAlloc  // set while the capture that allocated it is open

	unwritten *unwritten // set from then until it has the values that the capture is to give it
	targets   targets    // set with holdsAddresses
}

func (a *Allocation) Device() *queue.Device       { return a.device }
func (a *Allocation) Address() uintptr            { return a.address }
func (a *Allocation) Size() int                   { return a.size }
func (a *Allocation) Kind() driver.MemoryKind     { return a.kind }
func (a *Allocation) ReadOnly() bool              { return a.readOnly }
func (a *Allocation) Freed() bool                 { return a.freed }
func (a *Allocation) ReadyAtLocked() access.Point { return a.readyAt }
func (a *Allocation) ReadyLocked() *hazard.Stamp  { return &a.ready }
func (a *Allocation) CaptureAlloc() CaptureAlloc  { return a.captureAlloc }

// NewUnowned returns an allocation that has no buffer, and lives by its references alone. It has no
// block yet. code may be nil.
func NewUnowned(d *queue.Device, size int, code driver.Module) *Allocation {
	return &Allocation{device: d, size: size, code: code, freed: true}
}

// NewCode returns the allocation of loaded code, with one handle.
func NewCode(d *queue.Device, code driver.Module) *Allocation {
	return &Allocation{device: d, size: math.MaxInt, code: code, handles: 1}
}

// IsCode reports whether the allocation is loaded code.
func (a *Allocation) IsCode() bool { return a.code != nil }

// HasBlock reports whether the allocation has memory of the pool.
func (a *Allocation) HasBlock() bool { return a.block != nil }

// KnownOutside reports whether the memory is an import, or has been exported or viewed.
func (a *Allocation) KnownOutside() bool { return a.shared != nil }

// PinLocked notes that the memory is known outside a capture, so that it cannot move.
func (a *Allocation) PinLocked() { a.exposed = true }

// SetReadyLocked has every stream follow an operation before it uses the memory.
func (a *Allocation) SetReadyLocked(s *hazard.Stamp) { a.readyAt, a.ready = s.Point(), *s }

// RefLocked adds a reference.
func (a *Allocation) RefLocked() { a.refs++ }

// UnrefLocked drops a reference.
func (a *Allocation) UnrefLocked() {
	a.refs--
	a.SettleLocked()
}

// Unref drops a reference.
func (a *Allocation) Unref() {
	lock.State.Lock()
	defer lock.State.Unlock()
	a.UnrefLocked()
}

// A RefSet has one reference on each of its allocations. It is guarded by lock.State.
type RefSet map[*Allocation]bool

func (s RefSet) Add(a *Allocation) {
	if !s[a] {
		s[a] = true
		a.refs++
	}
}

// Release drops the references. The set must not be used afterwards.
func (s RefSet) Release() {
	for a := range s {
		a.UnrefLocked()
	}
}

// SettleLocked gives the memory back once nothing but queued work needs it.
func (a *Allocation) SettleLocked() {
	if !a.freed {
		return
	}
	if a.captureAlloc != nil {
		a.captureAlloc.DroppedLocked()
	}
	if a.refs == 0 {
		a.GiveBackLocked()
	}
}

// lastUses is scratch for GiveBackLocked, guarded by lock.State.
var lastUses []access.Point

// GiveBackLocked returns the block to the pool, with the work still pending on it, or has the code
// unloaded after that work.
func (a *Allocation) GiveBackLocked() {
	lastUses = lastUses[:0]
	var across *interprocess
	if a.shared != nil {
		lastUses, across = a.unpublishLocked(lastUses), a.shared.interprocess
	}
	if a.parent != nil {
		a.startReturnLocked(lastUses)
		return
	}
	if across != nil {
		across.ended()
	}
	var home *access.Timeline
	if a.block != nil {
		home = a.block.Home
	}
	lastUses = a.shadow.Free(lastUses, a.readyAt, home)
	if across != nil {
		a.giveBackSharedLocked(across, lastUses)
	}
	a.shared, a.readyAt, a.ready = nil, access.Point{}, hazard.Stamp{}
	if a.holdsAddresses {
		clear(a.targets)
	}
	if a.block != nil {
		ManagerOf(a.device).pool.Free(a.block, lastUses)
		a.block = nil
		a.sampleMemory()
	} else if a.code != nil {
		unloadLater(a.device, a.code, slices.Clone(lastUses))
	}
}

// Adopt makes block the allocation's memory.
func (a *Allocation) Adopt(block *pool.Block, size int) {
	a.block, a.address, a.size, a.readyAt = block, block.Address, size, block.Inherited
	a.sampleMemory()
}

// unloadLater unloads code after its last uses. Unloading stalls the whole device, so it waits
// for a moment when the device is idle, though not for ever, unless a kernel may be polling.
func unloadLater(d *queue.Device, code driver.Module, uses []access.Point) {
	patience := 200
	reclaim.Defer(d, func() bool {
		if !access.Finished(uses...) || stall.AnyPolling() {
			return false
		}
		busy := func(q *queue.Queue) bool { return !access.Finished(q.Newest()) }
		if patience--; patience > 0 && slices.ContainsFunc(d.Queues(), busy) {
			return false
		}
		return semaphore.WhileUnblocked(code.Unload)
	})
}

// sampleMemory notes that the allocation has taken its block, or given it back.
func (a *Allocation) sampleMemory() {
	if p := profiler.Active(); p != nil {
		p.SampleMemory(a.device, a.kind, ManagerOf(a.device).Pool().Stats(a.kind))
	}
}
