package pool

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// file lists a block that nobody owns under the work that may still touch it.
func (p *Pool) file(b *Block, pending []access.Point) {
	for _, point := range pending {
		if !point.Done() {
			b.uses = append(b.uses, pendingUse{cache: p.caches.get(point.Timeline), seq: point.Seq, block: b, index: unqueued})
		}
	}
	p.classify(b)
	if p.caches.crowded() {
		p.settleAll()
	}
}

func (p *Pool) fileRecent() {
	if b := p.recent; b != nil {
		pending := [1]access.Point{b.Inherited}
		p.recent, b.Inherited = nil, access.Point{}
		p.file(b, pending[:])
	}
}

// takeRecent hands out the last block freed if it has just this size and timeline may use it, or nil.
func (p *Pool) takeRecent(kind driver.MemoryKind, size int64, timeline *access.Timeline) *Block {
	b := p.recent
	if b == nil || b.Size != roundUp(size, alignment) || b.region.heap.kind != kind {
		return nil
	}
	if b.Inherited.Done() {
		b.Inherited = access.Point{}
	} else if b.Inherited.Timeline != timeline || kind != driver.DeviceMemory {
		return nil
	}
	p.recent = nil
	return p.handOut(b, size)
}

// classify files a block that is in no list by the uses that it has left.
func (p *Pool) classify(b *Block) {
	switch {
	case len(b.uses) == 0:
		b.Home = nil
		p.merge(b, idle)
	case len(b.uses) == 1 && b.region.heap.kind == driver.DeviceMemory:
		p.merge(b, queued)
	default:
		// The host reaches pinned and managed memory in no stream's order.
		b.state = waiting
		b.queueUses()
	}
}

// merge lists b as idle or queued, joined with its neighbours of the same standing. A queued block
// never swallows an idle one, which would keep that from other streams for as long as its own is busy.
func (p *Pool) merge(b *Block, s state) {
	b.state = s
	prev, next := b.prev, b.next
	joinPrev, joinNext := b.joins(prev), b.joins(next)
	if !joinPrev && !joinNext {
		b.list().Insert(&b.entry, b.Size)
		b.queueUses()
		return
	}
	kept, start, end := next, b.Address, b.end()
	if joinNext {
		end = next.end()
	}
	if joinPrev {
		kept, start = prev, prev.Address
	}
	if joinPrev && joinNext {
		kept.extendUse(next)
		next.detach()
		p.discard(next)
	}
	kept.extendUse(b)
	b.dropUses()
	p.discard(b)
	kept.resize(start, int64(end-start))
}

// joins keeps the blocks of a pile apart, since each is to go back as soon as its own work allows.
func (b *Block) joins(other *Block) bool {
	return other != nil && other.state == b.state && (b.state == idle || other.uses[0].cache == b.uses[0].cache && !b.away() && !other.away())
}

// carve hands out size bytes of the run that starts at first.
func (p *Pool) carve(first *Block, size int64) *Block {
	// A segment that was cut to fit the limit may end short of the alignment.
	want := min(roundUp(size, alignment), int64(first.region.End-first.Address))
	b := p.insertBefore(first, want)
	for want > 0 {
		part := b.next
		if part.state == queued {
			u := &part.uses[0]
			b.Inherited = access.Point{Timeline: u.cache.timeline, Seq: max(u.seq, b.Inherited.Seq)}
		}
		if part.Size > want {
			part.resize(b.end(), part.Size-want)
			break
		}
		want -= part.Size
		part.detach()
		p.discard(part)
	}
	return p.handOut(b, size)
}

func (p *Pool) handOut(b *Block, size int64) *Block {
	b.state, b.requested = allocated, size
	stats := &p.stats[b.region.heap.kind]
	stats.Allocated += b.Size
	stats.PeakAllocated = max(stats.PeakAllocated, stats.Allocated)
	stats.AllocationCount++
	b.Home, b.born = nil, stats.AllocationCount
	return b
}

// settle refiles the blocks whose work on c is known to have finished, and reports whether any had.
func (p *Pool) settle(c *streamCache) (changed bool) {
	for len(c.uses) > 0 && c.uses[0].seq <= c.timeline.Finished() {
		b := c.uses[0].block
		if b.state == queued {
			b.detach()
		} else {
			b.dropFinishedUses()
		}
		p.classify(b)
		p.settled++
		changed = true
	}
	return changed
}

// settleAll settles every stream, and forgets those with nothing pending.
func (p *Pool) settleAll() (changed bool) {
	for _, c := range p.caches.all {
		changed = p.settle(c) || changed
	}
	p.caches.prune()
	return changed
}

// Poll brings the pool up to date with the device.
func (p *Pool) Poll() { p.pollStreams(func(*access.Timeline) bool { return true }) }

// pollStreams is Poll for the streams that are wanted.
func (p *Pool) pollStreams(wanted func(*access.Timeline) bool) {
	p.lock()
	p.settleAll()
	queues := make([]access.Queue, 0, len(p.caches.all))
	for _, c := range p.caches.all {
		if wanted(c.timeline) {
			queues = append(queues, c.timeline.Queue)
		}
	}
	p.mu.Unlock()
	for _, queue := range queues {
		queue.Poll()
	}
	p.lock()
	p.settleAll()
	p.mu.Unlock()
}
