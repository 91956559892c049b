package pool

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// trim is one call of Trim.
type trim struct{ keep int64 }

// Trim gives cached memory of every kind back to the driver until at most keep bytes are cached, or
// all that is left shares a piece or a segment with a live block. If idle memory is not enough, it
// waits for the work on freed blocks. What an unsignaled semaphore prevents is left to Resume.
func (p *Pool) Trim(ctx context.Context, keep int64) error {
	// The debt is noted first, or a semaphore that is signaled just after refusing us would find none.
	t := &trim{max(keep, 0)}
	p.lock()
	earlier := p.owed
	if earlier == nil || t.keep <= earlier.keep {
		p.owed = t
	}
	p.mu.Unlock()

	done, err := p.trim(ctx, t.keep)

	p.lock()
	defer p.mu.Unlock()
	if p.owed == t && err != nil {
		p.owed = earlier
	} else if p.owed == t && done {
		p.owed = nil
	}
	return err
}

// Resume finishes a Trim that an unsignaled semaphore held up. It may block, so it belongs in the background.
func (p *Pool) Resume() {
	p.lock()
	t := p.owed
	p.mu.Unlock()
	if t == nil {
		return
	}
	// Nobody is there to hear of an error. The memory stays cached, and the next Trim reports it.
	done, err := p.trim(context.Background(), t.keep)
	p.lock()
	defer p.mu.Unlock()
	if p.owed == t && (done || err != nil) {
		p.owed = nil
	}
}

// trim reports false if an unsignaled semaphore kept it from finishing.
func (p *Pool) trim(ctx context.Context, keep int64) (bool, error) {
	p.Poll()
	if quiet, err := p.release(ctx, allKinds, keep); !quiet || err != nil {
		return false, err
	}
	p.lock()
	enough := p.total(allKinds).Cached <= keep
	p.mu.Unlock()
	if enough {
		return true, nil
	}
	done := true
	for _, point := range p.pendingPoints(allKinds, latest) {
		waited, err := p.host.Await(ctx, point)
		if err != nil {
			return false, err
		}
		done = done && waited
	}
	p.Poll()
	quiet, err := p.release(ctx, allKinds, keep)
	return done && quiet, err
}

// release gives idle memory of these kinds back until at most keep bytes of them are cached. It
// reports false if a semaphore is unsignaled. The driver may wait for the whole device and cannot be
// interrupted, so its calls are made on a goroutine that outlives a cancelled ctx.
func (p *Pool) release(ctx context.Context, kinds kindSet, keep int64) (bool, error) {
	p.pollRetired()
	select {
	case p.releasing <- struct{}{}:
	case <-ctx.Done():
		return false, ctx.Err()
	}
	var quiet atomic.Bool
	err := driver.InBackground(func() (err error) {
		defer func() { <-p.releasing }()
		quiet.Store(p.host.Quiet(func() { err = p.releaseNow(kinds, keep) }))
		return err
	}).Wait(ctx)
	return quiet.Load(), err
}

// releaseNow returns the first error. Memory that the driver would not take stays cached.
func (p *Pool) releaseNow(kinds kindSet, keep int64) (first error) {
	first = p.releaseRetiredNow()
	for _, b := range p.chooseLeaving(kinds, keep) {
		r := b.region
		var err error
		if r.mapped {
			err = p.memory.Unmap(b.Address, b.Size)
		} else {
			err = p.memory.Free(r.heap.kind, b.Address, b.Size)
		}
		p.lock()
		if err == nil {
			p.forget(b)
		} else {
			p.merge(b, idle)
		}
		p.mu.Unlock()
		first = cmp.Or(first, err)
	}
	return first
}

// chooseLeaving sets aside whole idle segments and pieces, one block each, from the largest idle blocks.
func (p *Pool) chooseLeaving(kinds kindSet, keep int64) (chosen []*Block) {
	p.lock()
	defer p.mu.Unlock()
	excess := p.total(kinds).Cached - keep
	for kind := range kinds.all {
		for class := range p.heaps[kind] {
			for _, b := range slices.Collect(p.heaps[kind][class].idle.Descending()) {
				spans := b.returnable()
				from := len(spans)
				for ; from > 0 && excess > 0; from-- {
					excess -= spans[from-1].Size()
				}
				if from < len(spans) {
					chosen = append(chosen, p.setAside(b, spans[from:])...)
				}
			}
		}
	}
	return chosen
}

// returnable returns the segment or the pieces that lie wholly inside b.
func (b *Block) returnable() []access.Span {
	r := b.region
	if !r.mapped {
		if b.Size == r.Size() {
			return []access.Span{r.Span}
		}
		return nil
	}
	pieces := r.pieces[r.pieceFrom(b.Address):r.pieceFrom(b.end())]
	if last := len(pieces) - 1; last >= 0 && pieces[last].End > b.end() {
		return pieces[:last]
	}
	return pieces
}

// setAside cuts a leaving block for each of the adjacent spans out of the idle block b.
func (p *Pool) setAside(b *Block, spans []access.Span) (blocks []*Block) {
	b.detach()
	if head := int64(spans[0].Start - b.Address); head > 0 {
		p.merge(p.splitFront(b, head), idle)
	}
	for _, span := range spans {
		part := p.splitFront(b, span.Size())
		part.state = leaving
		blocks = append(blocks, part)
	}
	if b.Size > 0 {
		p.merge(b, idle)
	} else {
		p.discard(b)
	}
	return blocks
}

// forget drops a leaving block that the driver has taken back. A range keeps its addresses.
func (p *Pool) forget(b *Block) {
	r := b.region
	p.noteReserved(r.heap.kind, -b.Size)
	if r.mapped {
		r.pieces = slices.Delete(r.pieces, r.pieceFrom(b.Address), r.pieceFrom(b.end()))
		p.makeHole(b)
		return
	}
	p.regions = xslices.Without(p.regions, r)
	p.discard(b)
}
