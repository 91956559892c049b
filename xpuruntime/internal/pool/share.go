package pool

import (
	"context"
	"errors"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// Other processes map whole pages, and may go on using them. So a shared block has pages to itself, and
// these go back to the driver, never to the cache.

// A retired block is a shared one that has been freed.
type retired struct {
	block   *Block
	shared  driver.SharedMemory
	pending []access.Point
}

func (p *Pool) sharer() driver.Sharer { return p.memory.(driver.Sharer) }

// Isolate widens b to the pages or pieces that it lies in, and returns them. If other blocks use those, or
// they have over maxSlack bytes to spare, it changes nothing and returns nil.
func (p *Pool) Isolate(b *Block, maxSlack int64) []access.Span {
	p.Poll()
	p.lock()
	defer p.mu.Unlock()
	r, page := b.region, p.sharer().SharedPage()
	spans := []access.Span{{Start: b.Address / uintptr(page) * uintptr(page), End: uintptr(roundUp(int64(b.end()), page))}}
	if p.sharer().SharesPieces() {
		if !r.mapped {
			return nil
		}
		spans = slices.Clone(r.pieces[r.pieceFrom(b.Address+1)-1 : r.pieceFrom(b.end())])
	}
	head, tail := int64(b.Address-spans[0].Start), int64(spans[len(spans)-1].End-b.end())
	if head+tail > maxSlack || !b.prev.spares(head) || !b.next.spares(tail) {
		return nil
	}
	if head > 0 {
		p.shrink(b.prev, b.prev.Address, head)
	}
	if tail > 0 {
		p.shrink(b.next, b.next.Address+uintptr(tail), tail)
	}
	b.Address, b.Size = spans[0].Start, b.Size+head+tail
	stats := &p.stats[driver.DeviceMemory]
	stats.Allocated += head + tail
	stats.PeakAllocated = max(stats.PeakAllocated, stats.Allocated)
	return spans
}

// spares reports whether b, which may be nil, has size bytes that no work touches.
func (b *Block) spares(size int64) bool {
	return size == 0 || b != nil && b.state == idle && b.Size >= size
}

// shrink takes size bytes from an idle block, whose rest starts at address.
func (p *Pool) shrink(b *Block, address uintptr, size int64) {
	if size < b.Size {
		b.resize(address, b.Size-size)
		return
	}
	b.detach()
	p.discard(b)
}

// AllocateShared returns a block of new shared memory, which no work touches.
func (p *Pool) AllocateShared(ctx context.Context, size int64) (*Block, driver.SharedMemory, error) {
	r := request{kind: driver.DeviceMemory, size: roundUp(size, p.sharer().SharedPage())}
	b, shared, err := p.addShared(r, size)
	if !errors.Is(err, fault.OutOfMemory) {
		return b, shared, err
	}
	quiet, err := p.trim(ctx, 0)
	if err == nil {
		if b, shared, err = p.addShared(r, size); errors.Is(err, fault.OutOfMemory) {
			err = p.outOfMemory(r, err, !quiet)
		}
	}
	return b, shared, err
}

func (p *Pool) addShared(r request, requested int64) (*Block, driver.SharedMemory, error) {
	p.lock()
	if r.size > p.roomInLimit(r.kind) {
		p.mu.Unlock()
		return nil, nil, errLimit
	}
	p.growing[r.kind] += r.size
	p.mu.Unlock()

	shared, err := p.sharer().NewShared(r.size)

	p.lock()
	defer p.mu.Unlock()
	if p.growing[r.kind] -= r.size; err != nil {
		return nil, nil, err
	}
	b := p.newRegion(&p.heaps[r.kind][large], shared.Span().Start, r.size, false)
	b.region.shared = true
	p.noteReserved(r.kind, r.size)
	return p.handOut(b, requested), shared, nil
}

// Retire is Free for a shared block. It goes to the driver with the next release after that work.
func (p *Pool) Retire(b *Block, shared driver.SharedMemory, pending []access.Point) {
	p.lock()
	defer p.mu.Unlock()
	stats := &p.stats[driver.DeviceMemory]
	stats.Allocated -= b.Size
	stats.DeallocationCount++
	b.state, b.requested, b.Home = leaving, 0, nil
	p.retired = append(p.retired, retired{b, shared, slices.Clone(pending)})
}

// ReleaseRetired gives back the retired blocks whose work has finished, and reports whether that was all.
// It may block, so it belongs in the background.
func (p *Pool) ReleaseRetired() bool {
	if p.pollRetired() {
		_, _ = p.release(context.Background(), 0, 0) // the next Trim meets the error too
	}
	p.lock()
	defer p.mu.Unlock()
	return len(p.retired) == 0
}

// pollRetired reports whether any retired block's work has finished.
func (p *Pool) pollRetired() (finished bool) {
	p.lock()
	blocks := slices.Clone(p.retired)
	p.mu.Unlock()
	for _, r := range blocks {
		finished = access.Finished(r.pending...) || finished
	}
	return finished
}

func (p *Pool) releaseRetiredNow() error {
	p.lock()
	var due []retired
	p.retired = slices.DeleteFunc(p.retired, func(r retired) bool {
		done := !slices.ContainsFunc(r.pending, func(point access.Point) bool { return !point.Done() })
		if done {
			due = append(due, r)
		}
		return done
	})
	p.mu.Unlock()
	for i, r := range due {
		err := r.shared.Release()
		p.lock()
		if err != nil {
			p.retired = append(p.retired, due[i:]...)
			p.mu.Unlock()
			return err
		}
		if b := r.block; b.region.shared || p.sharer().SharesPieces() {
			p.forget(b)
		} else {
			p.merge(b, idle)
		}
		p.mu.Unlock()
	}
	return nil
}
