package transfer

import (
	"context"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

var errUsedByCapture = fault.New(fault.Capture, "the open capture uses this buffer, and its work has not run; "+
	"hand the buffer over before the capture, or between replays")

// Consumer is described at xpuruntime.Consumer.
type Consumer struct {
	Stream    uintptr
	Host      bool
	Unordered bool
}

// Export is what xpuruntime.Export stands for.
type Export struct {
	use     memory.Export
	pending bool
	closed  atomic.Bool
}

func NewExport(ctx context.Context, b *memory.Buffer, to Consumer) (e *Export, err error) {
	if err := b.OutwaitCalls(ctx); err != nil {
		return nil, err
	}
	if to.Host {
		if err := acquireForHost(ctx, b, hostExports); err != nil {
			return nil, err
		}
		defer b.Allocation().Unref()
	}
	e = &Export{}
	if to.Stream != 0 {
		if e.use.Queue, err = b.Device().UseHandle(to.Stream, false); err != nil {
			return nil, err
		}
	}
	var few [4]access.Point
	ordered, work := e.use.Queue != nil && !to.Unordered && !e.use.Queue.CapturesForeignWork(), order.OfBuffer(b)
	points, err := e.open(b, few[:0], ordered)
	if err != nil {
		e.leaveQueue()
		return nil, err
	}
	if e.pending = len(points) > 0; e.pending {
		if err := e.use.Queue.FollowPoints(ctx, points); err != nil {
			e.end(access.Point{})
			return nil, err
		}
	}
	if ordered {
		order.NoteWait(e.use.Queue, work...)
	}
	return e, nil
}

// open takes the reference and, if the consumer is to be ordered, adds what it must follow to points.
func (e *Export) open(b *memory.Buffer, points []access.Point, ordered bool) ([]access.Point, error) {
	lock.State.Lock()
	defer lock.State.Unlock()
	if err := b.CheckOpenLocked(); err != nil {
		return nil, err
	}
	if ordered {
		if b.UsedByOwnCaptureLocked() {
			return nil, errUsedByCapture
		}
		points = b.PredecessorsLocked(points)
	}
	b.AddExportLocked(&e.use)
	return points, nil
}

func (e *Export) Pending() bool { return e.pending }

func (e *Export) OnForeignStream() bool { return e.use.Queue != nil && e.use.Queue.IsExternal() }

func (e *Export) Close() {
	if !e.closed.Swap(true) && !e.tryClose() {
		reclaim.Defer(e.use.Memory.Device(), e.tryClose)
	}
}

func (e *Export) tryClose() bool {
	last, ok := access.Point{}, true
	if e.use.Queue != nil && e.use.Size > 0 {
		last, ok = e.use.Queue.TryForeignPoint()
	}
	if ok {
		e.end(last)
	}
	return ok
}

func (e *Export) end(lastUse access.Point) {
	e.use.Remove(lastUse)
	e.leaveQueue()
}

func (e *Export) leaveQueue() {
	if e.use.Queue != nil {
		e.use.Queue.Unuse()
	}
}

func (e *Export) Address() uintptr { return e.use.Address() }
