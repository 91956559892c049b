package pool

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/freelist"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// Block is a stretch of memory. Its owner may read the exported fields until it frees the block.
type Block struct {
	Address uintptr
	Size    int64 // at least what was asked for

	// Inherited is an earlier owner's unfinished work, on the stream that asked for the block, or
	// zero. Any other stream, and the host, must wait for it before touching the block.
	Inherited access.Point

	// Home is the stream whose pile the block joins when it is freed. Its owner may set it.
	Home *access.Timeline

	state      state
	requested  int64
	born, died int64 // the count of allocations when it was handed out, and freed
	region     *region
	prev, next *Block       // neighbours in the region
	uses       []pendingUse // one if queued, one or more if waiting
	entry      freelist.Entry[*Block]
}

type state uint8

const (
	detached  state = iota // in no list, or not a block at all
	allocated              // handed out
	idle                   // in its heap's list
	queued                 // device memory that one stream still uses; in that stream's list
	waiting                // still in use, and of no use to anyone until more work finishes
	hole                   // addresses with no memory behind them
	arriving               // a hole that the driver is mapping
	leaving                // memory that the driver is taking back
)

// sizeClass keeps small blocks apart from large ones. One that lives long would cut a large free
// stretch in two, and stop its segment or piece from going back.
type sizeClass uint8

const (
	large sizeClass = iota
	small
	classCount

	maxSmall = 1 << 20
	// Beside mapped memory, which has no segment ends to waste, only the tiniest blocks gain by it.
	maxSmallBesideMapped = 64 << 10
)

// heap is the memory of one kind and size class.
type heap struct {
	kind  driver.MemoryKind
	class sizeClass
	idle  freelist.List[*Block]

	// See pollsTooOften.
	polledAt   int64 // the count of allocations at the last request that the cache could not serve
	closePolls int
}

// region is one segment, or one range of addresses that is mapped in pieces. Blocks tile it.
type region struct {
	access.Span
	heap   *heap
	first  *Block
	mapped bool
	shared bool          // it is one block, from AllocateShared
	pieces []access.Span // of a mapped region, in order
}

// maxSpare bounds the Block records that are kept for reuse.
const maxSpare = 1024

// heapFor returns where a request belongs. The caller holds the lock.
func (p *Pool) heapFor(kind driver.MemoryKind, size int64) *heap {
	isSmall := size <= maxSmall
	if p.maps(kind) {
		// Under a limit, whatever a small segment has to spare is missing from a large request.
		isSmall = size <= maxSmallBesideMapped && p.limit == noLimit
	}
	if isSmall {
		return &p.heaps[kind][small]
	}
	return &p.heaps[kind][large]
}

func (b *Block) end() uintptr { return b.Address + uintptr(b.Size) }

// usableOn reports whether b, which may be nil, may go to c, which may be nil too.
func (b *Block) usableOn(c *streamCache) bool {
	return b != nil && (b.state == idle || b.state == queued && b.uses[0].cache == c)
}

// list returns the list of an idle or queued block.
func (b *Block) list() *freelist.List[*Block] {
	if b.state == queued {
		return &b.uses[0].cache.queued[b.region.heap.class]
	}
	return &b.region.heap.idle
}

// resize moves the bounds of an idle or queued block.
func (b *Block) resize(address uintptr, size int64) {
	list := b.list()
	list.Remove(&b.entry)
	b.Address, b.Size = address, size
	list.Insert(&b.entry, size)
}

// detach takes an idle or queued block out of its lists.
func (b *Block) detach() {
	b.list().Remove(&b.entry)
	b.dropUses()
	b.state = detached
}

func (p *Pool) newBlock(r *region, address uintptr, size int64) *Block {
	b := xslices.Pop(&p.spare)
	if b == nil {
		b = new(Block)
		b.entry.Value = b
	}
	b.region, b.Address, b.Size = r, address, size
	return b
}

// newRegion adds a region, and returns the detached block that covers it.
func (p *Pool) newRegion(h *heap, address uintptr, size int64, mapped bool) *Block {
	r := &region{Span: access.Span{Start: address, End: address + uintptr(size)}, heap: h, mapped: mapped}
	r.first = p.newBlock(r, address, size)
	p.regions = append(p.regions, r)
	return r.first
}

// insertBefore returns a new detached block of size bytes at b's address. The caller moves b.
func (p *Pool) insertBefore(b *Block, size int64) *Block {
	front := p.newBlock(b.region, b.Address, size)
	front.prev, front.next = b.prev, b
	if b.prev != nil {
		b.prev.next = front
	} else {
		b.region.first = front
	}
	b.prev = front
	return front
}

// splitFront cuts a detached block from the first size bytes of b, which is in no free list.
func (p *Pool) splitFront(b *Block, size int64) *Block {
	front := p.insertBefore(b, size)
	b.Address += uintptr(size)
	b.Size -= size
	return front
}

// discard unlinks a block that is in no list, once a neighbour has taken over its bytes.
func (p *Pool) discard(b *Block) {
	if b.prev != nil {
		b.prev.next = b.next
	} else {
		b.region.first = b.next
	}
	if b.next != nil {
		b.next.prev = b.prev
	}
	b.state, b.region, b.prev, b.next, b.Home = detached, nil, nil, nil, nil
	if len(p.spare) < maxSpare {
		p.spare = append(p.spare, b)
	}
}
