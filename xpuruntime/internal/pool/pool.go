package pool

import (
	"cmp"
	"context"
	"sync"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/freelist"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

const (
	alignment = 512
	kindCount = 3

	// maxRequest is beyond any device, and leaves rounding no way to overflow.
	maxRequest = freelist.MaxSize / 4
)

// Host is what the pool needs from the runtime. The pool holds no lock of its own when it calls.
type Host interface {
	// Quiet runs free unless a semaphore is unsignaled on the device, keeps semaphores out meanwhile, and
	// reports whether it ran.
	Quiet(free func()) bool
	// Await waits for p. It returns (false, nil) at once if the wait might never end,
	// which is while a gate is closed. The zero Point asks only that.
	Await(ctx context.Context, p access.Point) (bool, error)
}

// Pool is the allocator of one device. It is safe for concurrent use.
type Pool struct {
	memory        driver.Memory
	host          Host
	hostAvailable func() int64
	page          int64 // see choosePage
	exact         bool
	sourceErr     error

	// releasing is held while memory goes back to the driver, so that a request that is short of
	// memory waits for it. It is a channel because that wait can be cancelled.
	releasing chan struct{}

	mu      sync.Mutex // guards the rest, and every block; never held across a driver call or a poll
	heaps   [kindCount][classCount]heap
	regions []*region
	holes   []*Block
	caches  cacheSet
	recent  *Block // the last block freed, until anything else happens
	spare   []*Block
	retired []retired
	stats   [kindCount]Stats
	growing [kindCount]int64 // bytes that the driver is being asked for
	settled int64            // how often a block's work was found to have finished
	limit   int64
	owed    *trim // a Trim that an unsignaled semaphore held up
}

// New returns an empty pool with no limit.
func New(memory driver.Memory, host Host) *Pool {
	p := &Pool{
		memory:        memory,
		host:          host,
		hostAvailable: func() int64 { _, available := hostmem.Room(); return available },
		releasing:     make(chan struct{}, 1),
		limit:         noLimit,
	}
	p.page, p.exact, p.sourceErr = choosePage(memory.PageSize())
	for kind := range p.heaps {
		for class := range p.heaps[kind] {
			h := &p.heaps[kind][class]
			h.kind, h.class = driver.MemoryKind(kind), sizeClass(class)
		}
	}
	return p
}

// Cached returns a block from the cache for use on timeline, or nil where Allocate would have more to do.
// It never blocks, polls or calls the driver.
func (p *Pool) Cached(kind driver.MemoryKind, size int64, timeline *access.Timeline) *Block {
	if size <= 0 || size > maxRequest {
		return nil
	}
	p.mu.Lock()
	b := p.takeCached(kind, size, timeline)
	p.mu.Unlock()
	return b
}

func (p *Pool) takeCached(kind driver.MemoryKind, size int64, timeline *access.Timeline) *Block {
	if p.exact || p.overLimit(kind) {
		return nil
	}
	if b := p.takeRecent(kind, size, timeline); b != nil {
		return b
	}
	p.fileRecent()
	h := p.heapFor(kind, size)
	b := p.takeFit(h, size, timeline)
	if b == nil && p.settleAll() {
		b = p.takeFit(h, size, timeline)
	}
	if b == nil {
		b = p.takeFromTwin(h, size, timeline)
	}
	return b
}

// Free takes b back. Pending holds the last operation of each stream that may still touch it.
func (p *Pool) Free(b *Block, pending []access.Point) {
	p.mu.Lock()
	if b.state != allocated {
		p.mu.Unlock()
		panic("pool: a block was freed twice")
	}
	stats := &p.stats[b.region.heap.kind]
	stats.Allocated -= b.Size
	stats.DeallocationCount++
	b.state, b.Inherited, b.requested, b.died = detached, access.Point{}, 0, stats.AllocationCount
	p.fileRecent()
	if len(pending) > 1 {
		p.file(b, pending)
	} else {
		// Filing is put off, so a loop that frees a block and asks for its size again pays for no merge and no split.
		p.recent, b.Inherited = b, cmp.Or(pending...)
	}
	p.mu.Unlock()
}

// lock is for everything but Cached and Free: it leaves every free block in its list.
func (p *Pool) lock() {
	p.mu.Lock()
	p.fileRecent()
}

// Rounded returns the size of the block that a request gets.
func Rounded(size int64) int64 { return roundUp(min(size, maxRequest), alignment) }

func roundUp(size, unit int64) int64 { return (size + unit - 1) / unit * unit }
