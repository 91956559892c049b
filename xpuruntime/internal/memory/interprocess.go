package memory

import (
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// interprocess is the part of an allocation that other processes may map. It is guarded by lock.State.
type interprocess struct {
	pages driver.SharedMemory
	ended func() // called with lock.State as the memory goes back, while its uses are still known
	place int    // in acrossProcesses

	// The block that it has moved from, and the move. Graphed functions know their arrays by address, so
	// no other buffer may get that one while a graph has the allocation.
	vacated *pool.Block
	move    access.Point
}

// acrossProcesses lists those allocations. It is guarded by lock.State.
var acrossProcesses []*Allocation

// Moves counts the allocations that have been given another address. It changes under lock.State.
var Moves atomic.Uint64

// Block returns the allocation's block of the pool, which a reference keeps, or nil.
func (a *Allocation) Block() *pool.Block { return a.block }

// HandlesLocked returns how many buffers the allocation has.
func (a *Allocation) HandlesLocked() int { return int(a.handles) }

// TouchedLocked reports whether anything may have written the memory.
func (a *Allocation) TouchedLocked() bool { return a.exposed }

// RefForGraphLocked adds the reference of a graph that follows the memory if it moves.
func (a *Allocation) RefForGraphLocked() {
	a.refs++
	a.graphRefs++
}

// UnrefForGraphLocked drops such a reference.
func (a *Allocation) UnrefForGraphLocked() {
	if a.graphRefs--; a.graphRefs == 0 && a.shared != nil && a.shared.interprocess != nil {
		a.freeVacatedLocked()
	}
	a.UnrefLocked()
}

// FixLocked says that the address lies where nobody can change it.
func (a *Allocation) FixLocked() { a.fixed = true }

// CanMoveLocked reports whether only the runtime knows the address. The caller has one reference.
func (a *Allocation) CanMoveLocked() bool {
	return a.refs == a.graphRefs+1 && !a.fixed && !a.AddressedLocked()
}

// ShareLocked makes pages, which the allocation lies in, what it gives back in the end.
func (a *Allocation) ShareLocked(pages driver.SharedMemory, ended func()) {
	a.publishLocked(a.address, a.size)
	a.shared.interprocess = &interprocess{pages: pages, ended: ended, place: len(acrossProcesses)}
	a.exposed, acrossProcesses = true, append(acrossProcesses, a)
	a.guarded = false // what lies around it has been cleared, or left behind
	a.NoteWrittenLocked(0, a.size)
}

// MoveLocked is ShareLocked for a new block, which an operation fills after all earlier ones.
func (a *Allocation) MoveLocked(to *pool.Block, pages driver.SharedMemory, ended func(), move access.Point) {
	if a.shared != nil {
		a.unpublishLocked(nil)
	}
	from := a.block
	a.block, a.address = to, to.Address
	a.ShareLocked(pages, ended)
	a.shared.interprocess.vacated, a.shared.interprocess.move = from, move
	if Moves.Add(1); a.graphRefs == 0 {
		a.freeVacatedLocked()
	}
}

func (a *Allocation) freeVacatedLocked() {
	if p := a.shared.interprocess; p.vacated != nil {
		ManagerOf(a.device).pool.Free(p.vacated, access.Latest(nil, p.move))
		p.vacated = nil
		a.sampleMemory()
	}
}

// MapSharedLocked returns the allocation of size bytes at start in another process's pages. It has one
// reference, and no buffer yet.
func MapSharedLocked(d *queue.Device, pages driver.SharedMemory, start, size int, ended func()) *Allocation {
	a := &Allocation{device: d, address: pages.Span().Start + uintptr(start), size: size, freed: true, refs: 1}
	a.ShareLocked(pages, ended)
	return a
}

// ViewLocked returns a new buffer over checked bytes of an allocation that has a reference. Views that
// the owner's Free has closed stay so: beside them, the buffer is an import of the same bytes.
func (a *Allocation) ViewLocked(start, size int, shape []int, item dtype.Type) *Buffer {
	if home := a; a.freed && a.handles > 0 {
		a = &Allocation{device: a.device, address: a.address, parent: home, exposed: true, readyAt: a.readyAt, ready: a.ready}
		a.shared = &sharing{whole: Operand{Memory: a, Start: start, Size: size}, reopened: true}
		home.RefLocked()
		home.shared.imports++
	}
	b := &Buffer{memory: a, offset: start, bytes: size, dtype: item, generation: a.generation}
	b.setShape(shape)
	a.freed, a.handles = false, a.handles+1
	return b
}

// AddInterprocessLocked adds a possible write of all memory that other processes may map.
func (l *Operands) AddInterprocessLocked() {
	for _, a := range acrossProcesses {
		*l = append(*l, a.All())
	}
}

// All returns a possible write of the whole allocation.
func (a *Allocation) All() Operand {
	return Operand{Memory: a, Size: a.size, Write: true, Mode: hazard.Possible, Slot: Hidden}
}

// giveBackSharedLocked has the pages released after that work.
func (a *Allocation) giveBackSharedLocked(p *interprocess, pending []access.Point) {
	acrossProcesses = xslices.RemoveAt(acrossProcesses, p.place, func(moved *Allocation) { moved.shared.interprocess.place = p.place })
	if a.block != nil {
		ManagerOf(a.device).Retire(a.block, p.pages, pending)
		a.block = nil
		a.sampleMemory()
		return
	}
	pending = slices.Clone(pending)
	reclaim.Defer(a.device, func() bool {
		// Nobody is there to hear of an error, and the process's end releases all.
		return access.Finished(pending...) && semaphore.WhileUnblocked(func() { _ = p.pages.Release() })
	})
}

// Retire frees a shared block, and has it released in the background after that work.
func (m *Manager) Retire(b *pool.Block, pages driver.SharedMemory, pending []access.Point) {
	m.pool.Retire(b, pages, pending)
	if !m.retiring.Swap(true) {
		reclaim.Defer(m.device, func() bool {
			m.retiring.Store(false)
			return m.pool.ReleaseRetired() || m.retiring.Swap(true)
		})
	}
}
