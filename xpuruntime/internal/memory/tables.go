package memory

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// An allocation that is given the address of other memory is a table of pointers, whatever type a kernel
// takes it as. Its targets are the allocations that it was seen to point into.

// targets holds, for each, the number of the last check that found it listed.
type targets map[*Allocation]uint64

// listChecks counts those checks. It is guarded by lock.State.
var listChecks uint64

const wordSize = 8

// How much of a copy is searched for addresses: little until the program has read one. From then on, one
// that fills the long search is taken to hold some, since a whole search would hold up copies and launches.
const (
	shortSearch = 512
	longSearch  = 1 << 20
)

// MayHoldAddresses reports whether items of the type have room for an address.
func MayHoldAddresses(item dtype.Type) bool {
	return item == dtype.Uint64 || item == dtype.Int64 || item.Scalar() == signature.Struct
}

// SearchLength returns how many of size bytes that are copied to the buffer NoteContents should get.
func (b *Buffer) SearchLength(size int) int {
	if size <= shortSearch {
		return size
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if AnyAddressedLocked(b.memory.device) {
		return min(size, longSearch)
	}
	return shortSearch
}

// NoteContents looks for addresses in data that is written to the buffer: to all of it, if whole.
func (b *Buffer) NoteContents(data []byte, whole bool) {
	lock.State.Lock()
	defer lock.State.Unlock()
	b.forgetTargetsLocked(whole)
	b.memory.noteContentsLocked(data)
}

// NoteCopyOf is NoteContents for a copy of a buffer: another table, or pinned memory that stages one.
func (b *Buffer) NoteCopyOf(source *Buffer, whole bool) {
	a, from, staged := b.memory, source.memory, 0
	if from.kind == driver.PinnedMemory {
		staged = b.SearchLength(source.bytes)
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if staged == 0 {
		from.searchHostWritesLocked()
	}
	if b.forgetTargetsLocked(whole); from.holdsAddresses {
		a.becomeTableLocked()
		for target := range from.targets {
			a.addTargetLocked(target)
		}
	}
	if staged > 0 && from.block != nil && !from.freed {
		a.noteContentsLocked(hostmem.Bytes(source.Pointer(), staged))
	}
}

// hostWrites is the range that the host may have written since it was last searched for addresses.
type hostWrites struct {
	start, end int
	watched    bool // a host view of it has items with room for an address
}

// NoteViewedLocked publishes a buffer that the host may write from now on.
func (b *Buffer) NoteViewedLocked() {
	b.PublishLocked()
	if a := b.memory; a.parent == nil && MayHoldAddresses(b.DType()) {
		a.shared.written.watched = true
		a.noteHostWriteLocked(b.offset, b.bytes)
	}
}

func (a *Allocation) noteHostWriteLocked(start, size int) {
	start, size = start-start%wordSize, size+start%wordSize
	if w := &a.shared.written; w.end > 0 {
		w.start, w.end = min(w.start, start), max(w.end, start+size)
	} else if w.watched {
		w.start, w.end = start, start+size
	}
}

// SearchHostWritesLocked looks for addresses in what the host has written to the operands.
func (l Operands) SearchHostWritesLocked() {
	for i := range l {
		l[i].Memory.searchHostWritesLocked()
	}
}

func (a *Allocation) searchHostWritesLocked() {
	if a = a.Space(); a.shared == nil || a.shared.written.end == 0 || !AnyAddressedLocked(a.device) {
		return
	}
	w := &a.shared.written
	data := hostmem.Bytes(a.address+uintptr(w.start), min(w.end-w.start, longSearch))
	// Some GPUs take managed memory from the host while any kernel runs.
	if hostmem.Guard(func() { a.noteContentsLocked(data) }) == nil {
		w.end = 0
	}
}

func (b *Buffer) forgetTargetsLocked(overwritten bool) {
	if overwritten && b.bytes == b.memory.size {
		clear(b.memory.targets)
	}
}

func (a *Allocation) noteContentsLocked(data []byte) {
	if len(data) >= longSearch {
		a.becomeTableLocked()
	}
	var start, end int // of the last target, which spares the search for its other rows
	for low, high := publishedLow, publishedHigh; len(data) >= wordSize; data = data[wordSize:] {
		word := int(binary.NativeEndian.Uint64(data))
		if word < low || word > high || start <= word && word < end {
			continue
		}
		for _, n := range pointedToLocked(uintptr(word)) {
			a.becomeTableLocked()
			a.addTargetLocked(n.Value.addressedPart())
			start, end = n.Start, n.End
		}
	}
}

// addTargetLocked also drops the targets that are gone, each time that their number doubles.
func (a *Allocation) addTargetLocked(target *Allocation) {
	if _, known := a.targets[target]; known {
		return
	}
	if n := len(a.targets); n&(n-1) == 0 {
		maps.DeleteFunc(a.targets, func(old *Allocation, _ uint64) bool { return old.shared == nil })
	}
	a.targets[target] = 0
}

func (a *Allocation) becomeTableLocked() {
	if !a.holdsAddresses {
		a.holdsAddresses, a.targets = true, targets{}
		AddressChanges.Add(1)
	}
}

// HoldAddressesLocked reports whether any operand was given the address of other memory.
func (l Operands) HoldAddressesLocked() bool {
	return slices.ContainsFunc(l, func(o Operand) bool { return o.Memory.holdsAddresses })
}

// OmitTargetsLocked reports whether a table among the operands points to live memory that is none of them.
func (l Operands) OmitTargetsLocked() bool {
	for i := range l {
		all := l[i].Memory.targets
		if len(all) == 0 {
			continue
		}
		listChecks++
		for j := range l {
			a := l[j].Memory.addressedPart()
			if _, ok := all[a]; ok {
				all[a] = listChecks
			}
		}
		for a, check := range all {
			if check != listChecks && a.AddressedLocked() {
				return true
			}
		}
	}
	return false
}

// SpreadAddressesLocked makes tables of the operands in which a kernel that has an address could store it.
func (l Operands) SpreadAddressesLocked() {
	for i := range l {
		if o := &l[i]; o.Write && o.Slot != Hidden && o.Mode != hazard.Unordered && o.Buffer != nil && MayHoldAddresses(o.Buffer.DType()) {
			o.Memory.becomeTableLocked()
		}
	}
}
