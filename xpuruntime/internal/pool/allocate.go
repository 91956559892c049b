package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// Allocate returns a block for use on timeline or, if that is nil, one that no work touches.
//
// It tries the cache, then blocks whose work has finished, then the driver. Only when that has no
// room does it give the cache back, and after that wait for the work that holds freed blocks.
func (p *Pool) Allocate(ctx context.Context, kind driver.MemoryKind, size int64, timeline *access.Timeline) (*Block, error) {
	if b := p.Cached(kind, size, timeline); b != nil {
		return b, nil
	}
	r := request{kind, size, timeline}
	switch {
	case p.sourceErr != nil:
		return nil, p.sourceErr
	case size <= 0:
		return nil, fault.New(fault.Value, "a block needs a positive size, not %d", size)
	case size > maxRequest:
		return nil, p.outOfMemory(r, errAbsurd, false)
	}
	if err := p.obeyLimit(ctx, kind); err != nil {
		return nil, err
	}
	b, err := p.obtain(r)
	if errors.Is(err, fault.OutOfMemory) {
		return p.reclaimFor(ctx, r, err)
	}
	return b, err
}

var errAbsurd = fault.New(fault.OutOfMemory, "no device has that much")

// obeyLimit gives the cache back if the limit was set below what is reserved, or if blocks are never reused.
func (p *Pool) obeyLimit(ctx context.Context, kind driver.MemoryKind) error {
	p.lock()
	over := p.overLimit(kind) || p.exact && p.total(competingKinds(kind)).Cached > 0
	p.mu.Unlock()
	if !over {
		return nil
	}
	p.Poll()
	_, err := p.release(ctx, competingKinds(kind), 0)
	return err
}

// obtain serves r from the cache or the driver, without giving anything back or waiting.
func (p *Pool) obtain(r request) (*Block, error) {
	p.lock()
	h := p.heapFor(r.kind, r.size)
	growFirst := p.pollsTooOften(h, r)
	p.mu.Unlock()
	if growFirst {
		if b, _ := p.grow(h, r); b != nil { // after a failure, the poll may still find a block
			return b, nil
		}
	}
	p.pollStreams(func(t *access.Timeline) bool { return !t.Coarse })
	if r.kind == driver.DeviceMemory {
		if b, err := p.takeWithinLimit(h, r); b != nil || err != nil {
			return b, err
		}
		p.pollStreams(func(t *access.Timeline) bool { return t.Coarse && t != r.timeline })
	}
	for {
		if b, err := p.takeWithinLimit(h, r); b != nil || err != nil {
			return b, err
		}
		if b, err := p.grow(h, r); b != nil || err != nil {
			return b, err
		}
	}
}

func (p *Pool) takeWithinLimit(h *heap, r request) (*Block, error) {
	p.lock()
	defer p.mu.Unlock()
	if !p.fitsLimit(r) {
		return nil, errLimit
	}
	return p.take(h, r), nil
}

// maxRaces bounds the retries of a request whose room other goroutines keep taking.
const maxRaces = 64

// reclaimFor serves a request that failed for shortage, by any means short of a wait with no end.
func (p *Pool) reclaimFor(ctx context.Context, r request, shortage error) (*Block, error) {
	if possible, _, err := p.feasibility(r); err != nil {
		return nil, err
	} else if !possible {
		return nil, p.outOfMemory(r, shortage, false)
	}
	competing := competingKinds(r.kind)
	for races := 0; ; {
		before := p.activity(competing)
		quiet, err := p.release(ctx, competing, 0)
		if err != nil {
			return nil, err
		}
		b, shortage := p.obtainAnyClass(r)
		if !errors.Is(shortage, fault.OutOfMemory) {
			return b, shortage
		}
		_, cacheSuffices, err := p.feasibility(r)
		if err != nil {
			return nil, err
		}
		if cacheSuffices {
			if waited, err := p.awaitProgress(ctx, competing, !quiet); err != nil {
				return nil, err
			} else if waited {
				continue
			}
			if races++; races < maxRaces && p.activity(competing) != before {
				continue
			}
		}
		// The attempt may have mapped part of what it needed.
		if _, err := p.release(ctx, competing, 0); err != nil {
			return nil, err
		}
		return nil, p.outOfMemory(r, shortage, !quiet)
	}
}

// obtainAnyClass is obtain that would rather mix small and large blocks in a segment than fail.
func (p *Pool) obtainAnyClass(r request) (*Block, error) {
	b, err := p.obtain(r)
	if errors.Is(err, fault.OutOfMemory) {
		for class := range p.heaps[r.kind] {
			if b, _ := p.takeWithinLimit(&p.heaps[r.kind][class], r); b != nil {
				return b, nil
			}
		}
	}
	return b, err
}

// feasibility reports whether r could be served if the pool held nothing, and if it cached nothing.
func (p *Pool) feasibility(r request) (possible, cacheSuffices bool, err error) {
	available, err := p.available(r.kind)
	if err != nil {
		return false, false, err
	}
	p.lock()
	defer p.mu.Unlock()
	held := p.total(competingKinds(r.kind))
	possible = r.size <= available+held.Reserved && (r.kind == driver.PinnedMemory || r.size <= p.limit)
	return possible, r.size <= available+held.Cached && p.fitsLimit(r), nil
}

// activity returns a number that changes when a block of these kinds is freed, or any block finishes its work.
func (p *Pool) activity(kinds kindSet) int64 {
	p.lock()
	defer p.mu.Unlock()
	return p.total(kinds).DeallocationCount + p.settled
}

// semaphoreNap is how long to give a semaphore that will be signaled soon, such as that of a host copy.
const semaphoreNap = time.Millisecond

// awaitProgress waits for the next operation of some stream that holds a block of these kinds, or else
// a moment for the semaphore that is in the way. It reports false if there is no end to wait for.
func (p *Pool) awaitProgress(ctx context.Context, kinds kindSet, blocked bool) (bool, error) {
	for _, point := range p.pendingPoints(kinds, earliest) {
		if waited, err := p.host.Await(ctx, point); waited || err != nil {
			p.Poll()
			return waited, err
		}
	}
	if !blocked {
		return false, nil
	}
	if willOpen, err := p.host.Await(ctx, access.Point{}); !willOpen {
		return false, err
	}
	time.Sleep(semaphoreNap)
	return true, ctx.Err()
}

func earliest(a, b uint64) uint64 { return min(a, b) }
func latest(a, b uint64) uint64   { return max(a, b) }

// pendingPoints returns a point for each stream that holds blocks of these kinds, chosen by pick.
func (p *Pool) pendingPoints(kinds kindSet, pick func(a, b uint64) uint64) (points []access.Point) {
	p.lock()
	defer p.mu.Unlock()
	for _, c := range p.caches.all {
		var seq uint64
		for _, u := range c.uses {
			if !kinds.has(u.block.region.heap.kind) {
				continue
			}
			seq = pick(cmp.Or(seq, u.seq), u.seq)
		}
		if seq != 0 {
			points = append(points, access.Point{Timeline: c.timeline, Seq: seq})
		}
	}
	for i := 0; i < len(p.retired) && kinds.has(driver.DeviceMemory); i++ {
		for _, point := range p.retired[i].pending {
			points = access.Latest(points, point)
		}
	}
	return points
}

func (p *Pool) outOfMemory(r request, shortage error, blocked bool) error {
	p.lock()
	held, limit := p.total(competingKinds(r.kind)), p.limit
	p.mu.Unlock()
	limitText, remedy := "none", "free buffers or ask for less"
	if limit != noLimit && r.kind != driver.PinnedMemory {
		limitText = FormatBytes(limit)
	}
	if shortage == errLimit {
		remedy = "free buffers, ask for less or raise the limit"
	}
	if blocked && held.Cached > 0 {
		remedy = "open the closed gate, which keeps cached memory from going back, or " + remedy
	}
	return fault.New(fault.OutOfMemory, "out of %s memory: requested %s, but %v (used %s, cached %s, limit %s); %s",
		r.kind, FormatBytes(r.size), shortage, FormatBytes(held.Allocated), FormatBytes(held.Cached), limitText, remedy)
}

// FormatBytes spells a size with one decimal, for the figures of a shortage.
func FormatBytes(size int64) string {
	name, unit := dtype.SizeUnit(int(size))
	return fmt.Sprintf("%.*f %s", min(unit-1, 1), float64(size)/float64(unit), name)
}
