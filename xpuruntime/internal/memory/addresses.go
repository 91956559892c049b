package memory

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/interval"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// Once the program has read an allocation's address, work may reach it that does not list it: a kernel
// that takes a table of pointers, or another library's call on a stream whose handle is out.
//
// Each such allocation has a byte in the device's imaginary allocation, unseen. Work that lists it reads
// that byte, and work that may reach it unseen writes all the bytes so far. The usual rule orders the rest.

// addresses is that part of a manager. It is guarded by lock.State.
type addresses struct {
	unseen    Allocation
	slots     int             // given out so far
	addressed int             // allocations that have one now
	handedOut []*queue.Stream // the open streams whose handle the program has
}

// AddressChanges counts the allocations whose address has been read, and those that became tables.
var AddressChanges atomic.Uint64

// addressedPart returns the allocation that has, or would get, the slot for this one's bytes.
func (a *Allocation) addressedPart() *Allocation {
	if space := a.Space(); !space.IsForeignSpace() {
		return space
	}
	return a
}

// unseenLocked returns the read of the allocation's slot, if it has one.
func (a *Allocation) unseenLocked() (o Operand, addressed bool) {
	if a = a.addressedPart(); a.shared == nil || a.shared.slot == 0 {
		return o, false
	}
	return Operand{Memory: &ManagerOf(a.device).unseen, Start: a.shared.slot, Size: 1, Mode: hazard.Possible}, true
}

func (m *Manager) allAddressedLocked() Operand {
	return Operand{Memory: &m.unseen, Start: 1, Size: m.slots, Write: true, Mode: hazard.Possible}
}

// NoteStoredLocked says that a kernel may store the buffer's address, which is as if the program had read it.
func (b *Buffer) NoteStoredLocked() {
	b.memory.PinLocked()
	b.noteAddressedLocked()
}

func (b *Buffer) noteAddressedLocked() {
	b.PublishLocked()
	a, all := b.memory.addressedPart(), b.memory.shared.whole
	if a.shared.slot != 0 || b.bytes == 0 {
		return
	}
	if a.parent != nil {
		a.publishLocked(all.Address(), all.Size)
	} else {
		all = Operand{Memory: a, Size: a.size}
	}
	m := ManagerOf(a.device)
	m.slots++
	m.addressed++
	AddressChanges.Add(1)
	a.shared.slot, all.Write = m.slots, true
	var earlier []hazard.Op
	for _, r := range all.NearLocked() {
		if r.Mode != hazard.Unordered {
			earlier = append(earlier, r.Op)
		}
	}
	if p := a.readyAt; a.parent == nil && !p.Done() {
		earlier = append(earlier, hazard.Op{Stamp: queue.Of(p).TrackLocked().Foreign(p.Seq), Name: "the memory's earlier owner"})
	}
	slices.SortFunc(earlier, func(x, y hazard.Op) int { return cmp.Compare(x.Point().Seq, y.Point().Seq) })
	unseen, _ := a.unseenLocked()
	for i := range earlier {
		unseen.NoteUseLocked(&earlier[i], hazard.Possible, nil)
	}
}

// MayBeAddress reports whether a number lies where memory does.
func MayBeAddress(word uint64) bool { return word>>32 != 0 && word>>57 == 0 }

// pointedToLocked returns the memory that an address lies in, or else that which it is the end of.
func pointedToLocked(address uintptr) []*interval.Node[*Allocation] {
	if inside := publishedAtLocked(address); len(inside) > 0 {
		return inside
	}
	return publishedAtLocked(address - 1)
}

// AddEndsLocked adds a possible write of each allocation that ends at one of the addresses, where other
// memory begins. The address may mean either, unless declared lists the latter. l has what they point to.
func (l *Operands) AddEndsLocked(addresses []uintptr, declared Operands) {
	for _, address := range addresses {
		if slices.ContainsFunc(declared, func(o Operand) bool { return o.Slot == Hidden && o.Address() == address }) {
			continue
		}
		for _, n := range publishedAtLocked(address - 1) {
			known := func(o Operand) bool { return o.Memory == n.Value }
			slot, addressed := n.Value.unseenLocked()
			if addressed && n.End == int(address) && !slices.ContainsFunc(*l, known) && !slices.ContainsFunc(declared, known) {
				slot.Write = true
				*l = append(*l, slot)
			}
		}
	}
}

// AddPointedToLocked adds, as writes, the allocations that addresses point into, but for those
// that declared lists without a place among a kernel's arguments.
func (l *Operands) AddPointedToLocked(addresses []uintptr, declared Operands) {
	for _, address := range addresses {
		for _, n := range pointedToLocked(address) {
			a, start, size := n.Value, n.Start-int(n.Value.address), n.End-n.Start
			listed := func(o Operand) bool { // a module's variables are one allocation
				return o.Memory == a && o.Slot == Hidden && o.Size != math.MaxInt &&
					(!a.IsCode() || access.RangesOverlap(o.Start, o.Size, start, size))
			}
			if !slices.ContainsFunc(declared, listed) && !slices.ContainsFunc(*l, listed) {
				*l = append(*l, Operand{Memory: a, Start: start, Size: size, Write: !a.readOnly, Slot: Hidden})
			}
		}
	}
}

// AddUnseenLocked adds what orders work on d against other work that may reach its operands unseen.
// anything says that this work may itself reach whatever has a known address.
func (l *Operands) AddUnseenLocked(d *queue.Device, operands Operands, anything bool) {
	if anything && AnyAddressedLocked(d) {
		*l = append(*l, ManagerOf(d).allAddressedLocked())
	}
	for _, list := range [...]Operands{operands, *l} {
		for i := range list {
			if o, addressed := list[i].Memory.unseenLocked(); addressed && list[i].Mode != hazard.Unordered {
				*l = append(*l, o)
			}
		}
	}
}

// AddressedLocked reports whether the program has read the allocation's address.
func (a *Allocation) AddressedLocked() bool {
	_, addressed := a.unseenLocked()
	return addressed
}

func (b *Buffer) Addressed() bool {
	lock.State.Lock()
	defer lock.State.Unlock()
	return b.memory.AddressedLocked()
}

// AnyAddressedLocked reports whether the program has read the address of any of d's live memory.
func AnyAddressedLocked(d *queue.Device) bool { return ManagerOf(d).addressed > 0 }

// HandOut says that other libraries may use known addresses on the stream, until it is closed.
// None can on the CPU device. It returns the work that they must follow.
func HandOut(s *queue.Stream) (work []hazard.Stamp) {
	lock.State.Lock()
	defer lock.State.Unlock()
	m := ManagerOf(s.Device())
	if _, ok := s.Device().Raw().(driver.Interop); !ok || slices.ContainsFunc(m.handedOut, s.Same) {
		return nil
	}
	m.handedOut = append(m.handedOut, s)
	return new(m.allAddressedLocked()).addNearLocked(nil)
}

// AddressedWorkLocked returns the work on an allocation whose address has been read.
func (a *Allocation) AddressedWorkLocked() []hazard.Stamp {
	if slot, addressed := a.unseenLocked(); addressed {
		slot.Write = true
		return slot.addNearLocked(nil)
	}
	return nil
}

// HandedOutLocked returns the queues on which other libraries may reach the allocation by its address.
// With legacyToo that counts the stream whose handle they all know.
func (a *Allocation) HandedOutLocked(legacyToo bool) (queues []*queue.Queue) {
	if !a.AddressedLocked() {
		return nil
	}
	for _, s := range ManagerOf(a.device).handedOut {
		queues = append(queues, s.Queue())
	}
	if legacyToo {
		queues = append(queues, a.device.LegacyQueue())
	}
	return xslices.Distinct(queues)
}

// noteForeignWork makes what other libraries have queued on q a write of slots of unseen, or reports
// false if that must be tried again. It never waits for the device.
func noteForeignWork(q *queue.Queue, slots Operand) bool {
	if !q.Use() {
		return true // its last user has left such a write
	}
	defer q.Unuse()
	p, ok := q.TryForeignPoint()
	if ok {
		lock.State.Lock()
		defer lock.State.Unlock()
		slots.Write = true
		slots.NoteUseLocked(&hazard.Op{Stamp: q.TrackLocked().Foreign(p.Seq), Name: foreignWork}, hazard.Possible, nil)
	}
	return ok || q.DriverCaptured()
}

// fenceLibrariesLocked keeps memory whose last buffer is closing from being reused under other libraries'
// calls on its address. It lets go of lock.State meanwhile.
func (a *Allocation) fenceLibrariesLocked() {
	slot, addressed := a.unseenLocked()
	if _, ok := a.device.Raw().(driver.Interop); !ok || !addressed {
		return
	}
	queues := a.HandedOutLocked(true)
	a.refs++
	lock.State.Unlock()
	defer lock.State.Lock()
	fence := func() bool {
		queues = slices.DeleteFunc(queues, func(q *queue.Queue) bool {
			return q.Legacy() && !a.device.SharedWithLibraries() || noteForeignWork(q, slot)
		})
		if len(queues) == 0 {
			a.Unref()
		}
		return len(queues) == 0
	}
	if !fence() {
		reclaim.Defer(a.device, fence)
	}
}

// ReleaseStream closes a stream, behind what other libraries have queued there if its handle is out.
func ReleaseStream(s *queue.Stream) {
	m, q := ManagerOf(s.Device()), s.Queue()
	if q.Exported() && !q.Legacy() {
		lock.State.Lock()
		before, all := len(m.handedOut), m.allAddressedLocked()
		m.handedOut = slices.DeleteFunc(m.handedOut, s.Same)
		matters := len(m.handedOut) < before && m.addressed > 0
		lock.State.Unlock()
		if matters && !noteForeignWork(q, all) {
			reclaim.Defer(m.device, func() bool { return noteForeignWork(q, all) })
		}
	}
	s.Release()
}
