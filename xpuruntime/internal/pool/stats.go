package pool

import (
	"cmp"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// Stats describes one kind of memory, in bytes. Allocated + Cached == Reserved.
type Stats struct {
	Allocated int64 // blocks handed out, each rounded up to 512 bytes
	Cached    int64 // the rest, freed blocks with pending work included
	Reserved  int64 // all that the driver has given

	PeakAllocated, PeakReserved        int64
	AllocationCount, DeallocationCount int64
}

// Segment is a contiguous stretch of reserved memory. Its blocks tile it, in order.
type Segment struct {
	Kind    driver.MemoryKind
	Address uintptr
	Size    int64
	Blocks  []BlockInfo
}

// BlockInfo describes one block of a Segment.
type BlockInfo struct {
	Address   uintptr
	Size      int64
	Requested int64  // what its owner asked for; 0 unless allocated
	State     string // "allocated", "pending" (freed, with work that may still touch it) or "free"
}

// Stats returns the figures for one kind of memory.
func (p *Pool) Stats(kind driver.MemoryKind) Stats {
	p.lock()
	defer p.mu.Unlock()
	stats := p.stats[kind]
	stats.Cached = stats.Reserved - stats.Allocated
	return stats
}

// Uncount takes out of the counts one block that was allocated and freed, but never handed on.
func (p *Pool) Uncount(kind driver.MemoryKind) {
	p.lock()
	defer p.mu.Unlock()
	p.stats[kind].AllocationCount--
	p.stats[kind].DeallocationCount--
	p.settled++ // progress is measured by this plus the frees, and must not fall
}

// ResetPeak starts the peaks of every kind again from the present figures.
func (p *Pool) ResetPeak() {
	p.lock()
	defer p.mu.Unlock()
	for kind := range p.stats {
		stats := &p.stats[kind]
		stats.PeakAllocated, stats.PeakReserved = stats.Allocated, stats.Reserved
	}
}

// Snapshot returns all reserved memory, by kind and then address. It polls the streams first.
func (p *Pool) Snapshot() []Segment {
	p.Poll()
	p.lock()
	var segments []Segment
	for _, r := range p.regions {
		open := false
		for b := r.first; b != nil; b = b.next {
			if b.state == hole || b.state == arriving {
				open = false
				continue
			}
			if !open {
				segments, open = append(segments, Segment{Kind: r.heap.kind, Address: b.Address}), true
			}
			segment := &segments[len(segments)-1]
			segment.Size += b.Size
			segment.Blocks = append(segment.Blocks, BlockInfo{b.Address, b.Size, b.requested, stateNames[b.state]})
		}
	}
	p.mu.Unlock()
	slices.SortFunc(segments, func(a, b Segment) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Address, b.Address))
	})
	return segments
}

var stateNames = [...]string{allocated: "allocated", idle: "free", leaving: "free", queued: "pending", waiting: "pending"}

func (p *Pool) noteReserved(kind driver.MemoryKind, change int64) {
	stats := &p.stats[kind]
	stats.Reserved += change
	stats.PeakReserved = max(stats.PeakReserved, stats.Reserved)
}

// total sums the sizes and the count of frees over kinds.
func (p *Pool) total(kinds kindSet) (sum Stats) {
	for kind := range kinds.all {
		sum.Allocated += p.stats[kind].Allocated
		sum.Reserved += p.stats[kind].Reserved
		sum.DeallocationCount += p.stats[kind].DeallocationCount
	}
	sum.Cached = sum.Reserved - sum.Allocated
	return sum
}
