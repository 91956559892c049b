package pool

import (
	binaryheap "container/heap"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/freelist"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// streamCache holds the freed blocks that one stream may still touch.
type streamCache struct {
	timeline *access.Timeline
	uses     useHeap
	queued   [classCount]freelist.List[*Block]
}

// pendingUse says that a stream uses a block until operation seq has finished.
type pendingUse struct {
	cache *streamCache
	seq   uint64
	block *Block
	index int // in cache.uses, or unqueued
}

const unqueued = -1

// useHeap is a heap with the earliest use first.
type useHeap []*pendingUse

func (q useHeap) Len() int           { return len(q) }
func (q useHeap) Less(i, j int) bool { return q[i].seq < q[j].seq }

func (q useHeap) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *useHeap) Push(value any) {
	u := value.(*pendingUse)
	u.index = len(*q)
	*q = append(*q, u)
}

func (q *useHeap) Pop() any {
	last := len(*q) - 1
	u := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	u.index = unqueued
	return u
}

// queueUses tells each cache of its use. Caches point into b.uses, which must then stay in place.
func (b *Block) queueUses() {
	for i := range b.uses {
		binaryheap.Push(&b.uses[i].cache.uses, &b.uses[i])
	}
}

func (b *Block) unqueueUses() {
	for i := range b.uses {
		if u := &b.uses[i]; u.index != unqueued {
			binaryheap.Remove(&u.cache.uses, u.index)
		}
	}
}

func (b *Block) dropUses() {
	if len(b.uses) > 0 {
		b.unqueueUses()
		clear(b.uses)
		b.uses = b.uses[:0]
	}
}

// dropFinishedUses leaves b with its unfinished uses, unqueued.
func (b *Block) dropFinishedUses() {
	b.unqueueUses()
	b.uses = slices.DeleteFunc(b.uses, func(u pendingUse) bool { return u.seq <= u.cache.timeline.Finished() })
}

// extendUse extends the use of a queued block to that of another in its cache.
func (b *Block) extendUse(other *Block) {
	if b.state == queued && other.uses[0].seq > b.uses[0].seq {
		u := &b.uses[0]
		u.seq = other.uses[0].seq
		binaryheap.Fix(&u.cache.uses, u.index)
	}
}

// cacheSet holds a cache for each timeline that has had pending blocks since the last prune.
type cacheSet struct {
	all        []*streamCache
	byTimeline map[*access.Timeline]*streamCache
	recent     *streamCache // spares a program with one stream the map
	spare      []*streamCache
	pruneAt    int
}

const maxSpareCaches = 16

func (s *cacheSet) find(timeline *access.Timeline) *streamCache {
	if s.recent != nil && s.recent.timeline == timeline {
		return s.recent
	}
	if len(s.all) == 0 {
		return nil
	}
	c := s.byTimeline[timeline]
	if c != nil {
		s.recent = c
	}
	return c
}

// get finds or adds a cache.
func (s *cacheSet) get(timeline *access.Timeline) *streamCache {
	c := s.find(timeline)
	if c != nil {
		return c
	}
	if c = xslices.Pop(&s.spare); c == nil {
		c = new(streamCache)
	}
	if s.byTimeline == nil {
		s.byTimeline = map[*access.Timeline]*streamCache{}
	}
	c.timeline = timeline
	s.byTimeline[timeline] = c
	s.all = append(s.all, c)
	return c
}

// prune forgets the caches that hold nothing, so that closed streams are not kept alive.
func (s *cacheSet) prune() {
	s.all = slices.DeleteFunc(s.all, func(c *streamCache) bool {
		if len(c.uses) > 0 {
			return false
		}
		delete(s.byTimeline, c.timeline)
		c.timeline = nil
		if len(s.spare) < maxSpareCaches {
			s.spare = append(s.spare, c)
		}
		return true
	})
	s.pruneAt = 2*len(s.all) + maxSpareCaches
}

// crowded reports whether enough caches have come since the last prune to pay for another.
func (s *cacheSet) crowded() bool { return len(s.all) > max(s.pruneAt, maxSpareCaches) }
