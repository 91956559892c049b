package pool

import (
	"cmp"
	"errors"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// request is one call of Allocate.
type request struct {
	kind     driver.MemoryKind
	size     int64
	timeline *access.Timeline
}

// errCannotMap says that a segment may succeed where mapping did not.
var errCannotMap = errors.New("cannot map")

// take hands out cached memory that suits r, or nil. The caller holds the lock.
func (p *Pool) take(h *heap, r request) *Block {
	if p.exact {
		return nil
	}
	if b := p.takeFit(h, r.size, r.timeline); b != nil {
		return b
	}
	if b := p.takeRun(h, r.size, r.timeline); b != nil {
		return b
	}
	return p.takeFromTwin(h, r.size, r.timeline)
}

// grow gets memory for r from the driver. It returns (nil, nil) if another goroutine took part of
// what it counted on, and a fault.OutOfMemory that gives only the cause if there is no room.
func (p *Pool) grow(h *heap, r request) (*Block, error) {
	if p.maps(r.kind) && h.class == large {
		if b, err := p.mapMore(h, r); err != errCannotMap {
			return b, err
		}
	}
	return p.addSegment(h, r)
}

// addSegment serves r from a new segment, which is rounded up only as far as there is room.
func (p *Pool) addSegment(h *heap, r request) (*Block, error) {
	available, err := p.available(r.kind)
	if err != nil {
		return nil, err
	}
	p.lock()
	available -= p.promised(r.kind)
	room := p.roomInLimit(r.kind)
	size := segmentSize(r.kind, r.size, p.limit)
	if p.exact {
		size = min(r.size, room, available)
	} else if size > min(room, available) {
		size = min(roundUp(r.size, alignment), room, available)
	}
	if size < r.size {
		p.mu.Unlock()
		if room < r.size {
			return nil, errLimit
		}
		return nil, shortOf(r.kind, available)
	}
	p.growing[r.kind] += size
	p.mu.Unlock()

	address, err := p.memory.Allocate(r.kind, size)

	p.lock()
	defer p.mu.Unlock()
	p.growing[r.kind] -= size
	if err != nil {
		return nil, err
	}
	b := p.newRegion(h, address, size, false)
	p.noteReserved(r.kind, size)
	p.merge(b, idle)
	return p.carve(b, r.size), nil
}

// mapMore serves r by mapping the fewest pages that, with free memory beside them, are enough.
func (p *Pool) mapMore(h *heap, r request) (*Block, error) {
	available, err := p.available(r.kind)
	if err != nil {
		return nil, err
	}
	p.lock()
	gap, size := p.cheapestHole(r.size, p.cacheFor(h, r.timeline))
	if size > min(p.roomInLimit(r.kind), available) {
		p.mu.Unlock()
		return nil, errCannotMap
	}
	if gap == nil {
		p.mu.Unlock()
		return nil, p.reserveRange(h, size, available)
	}
	fresh := p.claimHole(gap, size)
	start, pieceSize := fresh.Address, p.pieceSize(size)
	p.growing[r.kind] += size
	p.mu.Unlock()

	pieces, err := p.mapPieces(start, size, pieceSize)

	p.lock()
	defer p.mu.Unlock()
	p.growing[r.kind] -= size
	p.adoptPieces(fresh, pieces)
	if err != nil {
		return nil, err
	}
	return p.take(h, r), nil
}

// cheapestHole returns the hole where c gets size bytes for the least new memory, and how much that
// is. With no such hole it returns nil and the size in whole pages.
func (p *Pool) cheapestHole(size int64, c *streamCache) (best *Block, cost int64) {
	cost = roundUp(size, p.page)
	for _, gap := range p.holes {
		missing := max(size-runUpTo(gap.prev, c), 1)
		if missing > gap.Size+runFrom(gap.next, c) {
			continue
		}
		need := min(roundUp(missing, p.page), gap.Size)
		if best == nil || need < cost || need == cost && gap.Size < best.Size {
			best, cost = gap, need
		}
	}
	return best, cost
}

// reserveRange adds a range of addresses with room for size bytes. It asks for far more, so that one
// range serves for good and all free memory can merge.
func (p *Pool) reserveRange(h *heap, size, available int64) error {
	for _, span := range []int64{roundUp(min(2*available, maxRequest), p.page), size} {
		if address, err := p.memory.Reserve(span); err == nil {
			p.lock()
			p.makeHole(p.newRegion(h, address, span, true))
			p.mu.Unlock()
			return nil
		}
	}
	return errCannotMap
}

// claimHole sets the first size bytes of gap aside for mapping.
func (p *Pool) claimHole(gap *Block, size int64) *Block {
	if size < gap.Size {
		gap = p.splitFront(gap, size)
	} else {
		p.forgetHole(gap)
	}
	gap.state = arriving
	return gap
}

// mapPieces returns the pieces that it mapped, even with an error.
func (p *Pool) mapPieces(start uintptr, size, pieceSize int64) (pieces []access.Span, err error) {
	for end := start + uintptr(size); start < end; start += uintptr(pieceSize) {
		piece := access.Span{Start: start, End: min(start+uintptr(pieceSize), end)}
		if err := p.memory.Map(piece.Start, piece.Size()); err != nil {
			return pieces, err
		}
		pieces = append(pieces, piece)
	}
	return pieces, nil
}

// adoptPieces makes the mapped front of an arriving block idle, and the rest a hole again.
func (p *Pool) adoptPieces(b *Block, pieces []access.Span) {
	if len(pieces) == 0 {
		p.makeHole(b)
		return
	}
	r := b.region
	r.pieces = slices.Insert(r.pieces, r.pieceFrom(b.Address), pieces...)
	if size := int64(pieces[len(pieces)-1].End - b.Address); size < b.Size {
		rest := b
		b = p.splitFront(rest, size)
		p.makeHole(rest)
	}
	p.noteReserved(r.heap.kind, b.Size)
	p.merge(b, idle)
}

// pieceFrom returns the index of the first piece that starts at or after address.
func (r *region) pieceFrom(address uintptr) int {
	index, _ := slices.BinarySearchFunc(r.pieces, address, func(piece access.Span, address uintptr) int {
		return cmp.Compare(piece.Start, address)
	})
	return index
}

// makeHole turns a block that is in no list into a hole, joined with the holes beside it.
func (p *Pool) makeHole(b *Block) {
	for _, other := range []*Block{b.prev, b.next} {
		if other != nil && other.state == hole {
			b.Address, b.Size = min(b.Address, other.Address), b.Size+other.Size
			p.forgetHole(other)
			p.discard(other)
		}
	}
	b.state = hole
	p.holes = append(p.holes, b)
}

func (p *Pool) forgetHole(b *Block) { p.holes = xslices.Without(p.holes, b) }

// available returns how much more memory of a kind the device, or for pinned memory the host, has.
func (p *Pool) available(kind driver.MemoryKind) (int64, error) {
	if kind == driver.PinnedMemory {
		return p.hostAvailable(), nil
	}
	return p.memory.Available()
}

// promised returns the bytes that available may count as free although the pool has a claim on them.
// Managed memory takes room on the device only when touched there, and the driver does not say how
// much has been, so all of it counts: oversubscribing it can hang a GPU.
func (p *Pool) promised(kind driver.MemoryKind) int64 {
	switch kind {
	case driver.ManagedMemory:
		return p.stats[kind].Reserved + p.growing[kind]
	case driver.PinnedMemory:
		return p.growing[kind]
	}
	return 0
}

var errLimit = fault.New(fault.OutOfMemory, "it does not fit the limit")

func shortOf(kind driver.MemoryKind, available int64) error {
	owner := "device"
	if kind == driver.PinnedMemory {
		owner = "host"
	}
	return fault.New(fault.OutOfMemory, "the %s has %s to spare", owner, FormatBytes(max(available, 0)))
}
