package memory

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
)

// takeFromPile bounds the memory of a stream that runs ahead of those that use its buffers. It waits for
// the oldest blocks of q's pile until it has one to return, or returns nil if the pool should grow.
func takeFromPile(ctx context.Context, q *queue.Queue, kind driver.MemoryKind, size int64) (*pool.Block, error) {
	p := ManagerOf(q.Device()).pool
	overdue := func() []access.Point { return p.Overdue(kind, size, q.Timeline()) }
	if queue.AnyCaptureOpen() || q.ForeignCapture() || stall.Possible() || overdue() == nil {
		return nil, nil
	}
	for {
		if block := p.Reuse(kind, size, q.Timeline()); block != nil {
			return block, nil
		}
		work := overdue()
		if work == nil || stall.Possible() {
			return nil, nil
		}
		onHost := kind != driver.DeviceMemory || wouldTakeTurns(q, work)
		for _, point := range work {
			if kind == driver.DeviceMemory && q.Owns(point) {
				continue
			}
			if err := catchUp(ctx, q, point, onHost); err != nil {
				return nil, ctx.Err() // other failures are not this request's
			}
		}
		if !onHost {
			p.Followed(size, work, q.Newest())
		}
	}
}

// wouldTakeTurns reports whether a wait on q would keep a block's producer from overlapping its consumer.
// The next user follows all that q has been given, which is too much if q is the consumer, or if it is
// the legacy stream and so follows the blocking ones.
func wouldTakeTurns(q *queue.Queue, work []access.Point) bool {
	return q.Owns(work[len(work)-1]) ||
		q.Legacy() && slices.ContainsFunc(work, func(p access.Point) bool { return !q.Owns(p) && !queue.Of(p).NonBlocking() })
}

func catchUp(ctx context.Context, q *queue.Queue, point access.Point, onHost bool) error {
	queue.Of(point).TryMark() // so that the wait for a later block covers no more than it must
	if onHost {
		return queue.WaitFor(ctx, point)
	}
	return q.FollowPoint(ctx, point, nil)
}
