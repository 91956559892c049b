package pool

import (
	"cmp"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/freelist"
)

// takeFit hands out the best listed block that timeline may use, or nil.
func (p *Pool) takeFit(h *heap, size int64, timeline *access.Timeline) *Block {
	var best *Block
	c := p.cacheFor(h, timeline)
	if c != nil {
		p.settle(c)
		best = bestIn(&c.queued[h.class], size, c)
	}
	// On a tie the stream takes its own block, and leaves the one that any stream could use.
	if best = better(best, bestIn(&h.idle, size, c), c); best == nil {
		return nil
	}
	return p.carve(best, size)
}

func bestIn(list *freelist.List[*Block], size int64, c *streamCache) *Block {
	b := list.Fit(size)
	if b != nil && size > maxSmall {
		b = lowestAlike(b)
	}
	if b != nil && b.canGrow(c) {
		return better(b, list.Fit(b.Size+1), c)
	}
	return b
}

// maxAlike bounds the search of lowestAlike, so that its cost does not grow with the blocks.
const maxAlike = 32

// lowestAlike returns the listed block of b's size with the lowest address. Packing toward the start
// lets the free memory near the end merge, whatever the order in which it came free.
func lowestAlike(b *Block) *Block {
	for other, seen := b, 0; other != nil && seen < maxAlike; other, seen = other.entry.Older(), seen+1 {
		if other.Address < b.Address {
			b = other
		}
	}
	return b
}

// better prefers the smaller block, but spares one that can grow: kept whole, it lessens what the
// next large request has to map. Either may be nil, and a wins a tie.
func better(a, b *Block, c *streamCache) *Block {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	if aGrows, bGrows := a.canGrow(c), b.canGrow(c); aGrows && !bGrows || aGrows == bGrows && b.Size < a.Size {
		return b
	}
	return a
}

// canGrow reports whether a hole follows b, at once or after a neighbour that c may use too.
func (b *Block) canGrow(c *streamCache) bool {
	next := b.next
	if next.usableOn(c) {
		next = next.next
	}
	return next != nil && next.state == hole
}

// takeRun is takeFit for runs of neighbours, some idle and some queued on timeline. It visits the
// stream's queued blocks, which just after a poll are only those of work in flight.
func (p *Pool) takeRun(h *heap, size int64, timeline *access.Timeline) *Block {
	c := p.cacheFor(h, timeline)
	if c == nil {
		return nil
	}
	var best *Block
	var bestSize int64
	for first := range c.queued[h.class].Descending() {
		if first.prev.usableOn(c) {
			first = first.prev
		}
		if first.prev.usableOn(c) {
			continue // an earlier block stands for this run
		}
		if run := runFrom(first, c); run >= size && (best == nil || run < bestSize) {
			best, bestSize = first, run
		}
	}
	if best == nil {
		return nil
	}
	return p.carve(best, size)
}

// runFrom returns how many bytes c may use from b onwards.
func runFrom(b *Block, c *streamCache) (size int64) {
	for ; b.usableOn(c); b = b.next {
		size += b.Size
	}
	return size
}

// runUpTo returns how many bytes c may use from b backwards.
func runUpTo(b *Block, c *streamCache) (size int64) {
	for ; b.usableOn(c); b = b.prev {
		size += b.Size
	}
	return size
}

// cacheFor returns the cache whose queued blocks of h timeline may use, or nil.
func (p *Pool) cacheFor(h *heap, timeline *access.Timeline) *streamCache {
	if timeline == nil || h.kind != driver.DeviceMemory {
		return nil
	}
	return p.caches.find(timeline)
}
