package pool

import (
	"iter"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// maxPile is how many bytes a stream's pile may hold before the stream has to wait for it. The pile is the
// blocks of one heap that were allocated for the stream and are freed, but that it may not have back yet.
const maxPile = 32 << 20

const (
	// requestsPerPoll is how many requests a poll should serve, since it costs as much as a launch.
	requestsPerPoll = 16
	// pollsPerGrowth is about how many polls take as long as getting memory from the driver.
	pollsPerGrowth = 32
)

// pollsTooOften counts a request that the cache could not serve, and reports whether the pool should grow
// for it instead of polling. A stream that hands each buffer to another would otherwise go round two or
// three blocks, and poll for every one. The caller holds the lock.
func (p *Pool) pollsTooOften(h *heap, r request) bool {
	count := p.stats[r.kind].AllocationCount
	if h.closePolls++; count-h.polledAt >= requestsPerPoll {
		h.closePolls = 0
	}
	if h.polledAt = count; h.closePolls < pollsPerGrowth || r.kind != driver.DeviceMemory || p.limit != noLimit {
		return false
	}
	h.closePolls = 0
	var bytes int64
	for b := range p.pile(h, r.timeline) {
		bytes += b.Size
	}
	return bytes > 0 && bytes+r.size <= maxPile/2
}

// away reports whether a pending block is part of its home's pile.
func (b *Block) away() bool {
	return b.Home != nil && (b.state == waiting || b.uses[0].cache.timeline != b.Home)
}

// pile yields timeline's pile in h. It leaves out blocks that wait for the whole device.
func (p *Pool) pile(h *heap, timeline *access.Timeline) iter.Seq[*Block] {
	return func(yield func(*Block) bool) {
		for _, c := range p.caches.all {
			for _, u := range c.uses {
				if b := u.block; b.Home == timeline && u == &b.uses[0] && b.region.heap == h && b.away() && !b.coarse() && !yield(b) {
					return
				}
			}
		}
	}
}

func (b *Block) coarse() bool {
	return slices.ContainsFunc(b.uses, func(u pendingUse) bool { return u.cache.timeline.Coarse })
}

// Overdue returns the work on the oldest block of timeline's pile, in the order that Free was given it, if
// a request should wait for that rather than make the pool grow. It never polls.
//
// Blocks that were live together may be one batch. So the pile must also hold a later batch, which the
// other streams can work on while this one fills the oldest again.
func (p *Pool) Overdue(kind driver.MemoryKind, size int64, timeline *access.Timeline) (work []access.Point) {
	p.lock()
	defer p.mu.Unlock()
	var oldest *Block
	var bytes, lastBorn int64
	for b := range p.pile(p.heapFor(kind, size), timeline) {
		if bytes, lastBorn = bytes+b.Size, max(lastBorn, b.born); oldest == nil || b.born < oldest.born {
			oldest = b
		}
	}
	if bytes < maxPile || lastBorn <= oldest.died {
		return nil
	}
	for _, u := range oldest.uses {
		work = append(work, access.Point{Timeline: u.cache.timeline, Seq: u.seq})
	}
	return work
}

// Followed says that at, an operation of some stream, follows work. That stream may then have the device
// blocks of its pile that nothing else holds.
func (p *Pool) Followed(size int64, work []access.Point, at access.Point) {
	p.lock()
	defer p.mu.Unlock()
	var back []*Block
	work = append(slices.Clip(work), at)
	for b := range p.pile(p.heapFor(driver.DeviceMemory, size), at.Timeline) {
		if b.usedOnlyBy(work) {
			back = append(back, b)
		}
	}
	for _, b := range back {
		if b.state == queued {
			b.detach()
		}
		b.dropUses()
	}
	for _, b := range back { // only now, since filing one may settle the others
		p.file(b, []access.Point{at})
	}
}

func (b *Block) usedOnlyBy(work []access.Point) bool {
	for _, u := range b.uses {
		if !slices.ContainsFunc(work, func(p access.Point) bool { return p.Timeline == u.cache.timeline && p.Seq >= u.seq }) {
			return false
		}
	}
	return true
}

// Reuse is Cached that polls first, and looks as far as Allocate does before it asks the driver.
func (p *Pool) Reuse(kind driver.MemoryKind, size int64, timeline *access.Timeline) *Block {
	if size <= 0 || size > maxRequest {
		return nil
	}
	p.pollStreams(func(t *access.Timeline) bool { return !t.Coarse })
	p.lock()
	defer p.mu.Unlock()
	if p.overLimit(kind) {
		return nil
	}
	return p.take(p.heapFor(kind, size), request{kind, size, timeline})
}
