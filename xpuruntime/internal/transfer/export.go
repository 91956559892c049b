package transfer

import (
	"context"
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

var errUsedByCapture = fault.New(fault.Capture, "the open capture uses this buffer, and its work has not run; "+
	"hand the buffer over before the capture, or between replays")

// Consumer is described at xpuruntime.Consumer.
type Consumer struct {
	Stream    uintptr
	Host      bool
	Unordered bool
	Libraries uint8
	Current   *[8]uintptr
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
	others, err := to.others(b)
	if err == nil && to.Host && others != 0 {
		err = WaitForLibraries(ctx, b, &queue.LibraryStreams{Current: *to.Current})
	}
	if err != nil {
		return nil, err
	}
	if to.Host {
		if err := acquireForHost(ctx, b, hostExports); err != nil {
			return nil, err
		}
		defer b.Allocation().Unref()
	}
	if gpu := b.Device().Context(); gpu != nil {
		gpu.AdmitPeers() // the consumer may copy it to a GPU that only it has used
	}
	e = &Export{}
	if to.Stream != 0 {
		if e.use.Queue, err = b.Device().UseHandle(to.Stream, false); err != nil {
			return nil, err
		}
	}
	ordered := e.use.Queue != nil && !to.Unordered && !e.use.Queue.CapturesForeignWork()
	if e.use.Libraries, e.use.Host = to.Libraries, to.Host; !to.Unordered {
		e.use.Handle = to.Stream
	}
	var few [2]hazard.Stamp
	work, readyAt, err := e.open(b, few[:0], ordered)
	if err != nil {
		e.use.Queue.Unuse()
		return nil, err
	}
	e.pending = !readyAt.Done() || slices.ContainsFunc(work, func(s hazard.Stamp) bool { return !s.Point().Done() })
	if len(work) > 0 || e.pending {
		err = memory.FollowUses(ctx, e.use.Queue, work, readyAt)
	}
	if err == nil && ordered && others != 0 {
		err = eachLibrary(b.Device(), others, to.Current, func(q *queue.Queue) error { return e.follow(ctx, q) })
	}
	if err != nil {
		e.end(access.Point{})
		return nil, err
	}
	return e, nil
}

// others returns the libraries whose current streams the consumer must follow.
func (to *Consumer) others(b *memory.Buffer) (uint8, error) {
	switch libraries := b.Libraries(); {
	case libraries == 0 || to.Unordered || libraries == to.Libraries && bits.OnesCount8(libraries) == 1:
		return 0, nil
	case to.Current == nil:
		return 0, submit.ErrAskLibraries
	default:
		return libraries, nil
	}
}

// follow has the consumer follow all that has been queued on q.
func (e *Export) follow(ctx context.Context, q *queue.Queue) error {
	if q == e.use.Queue || e.use.Queue.ForeignCapture() {
		return nil
	}
	e.pending = true
	p, err := q.ForeignPoint(ctx)
	if err != nil {
		return err
	}
	return e.use.Queue.FollowPoint(ctx, p, nil)
}

// open takes the reference and, if the consumer is to be ordered, returns what it must follow.
func (e *Export) open(b *memory.Buffer, work []hazard.Stamp, ordered bool) (_ []hazard.Stamp, readyAt access.Point, err error) {
	lock.State.Lock()
	defer lock.State.Unlock()
	if err := b.CheckOpenLocked(); err != nil {
		return nil, readyAt, err
	}
	if ordered {
		if b.UsedByOwnCaptureLocked() {
			return nil, readyAt, errUsedByCapture
		}
		work, readyAt = b.PendingLocked(work, !b.ReadOnly()), b.Allocation().ReadyAtLocked()
	}
	b.AddExportLocked(&e.use)
	return work, readyAt, nil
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
	e.use.Queue.Unuse()
}

func (e *Export) Address() uintptr { return e.use.Address() }

// AllWork returns the last work of each stream on the buffer's bytes, other libraries' too. current is as
// in a Consumer, or nil if no library has them.
func AllWork(ctx context.Context, b *memory.Buffer, current *[8]uintptr) (work []access.Point, err error) {
	lock.State.Lock()
	work = access.Latest(work, b.Allocation().ReadyAtLocked())
	for _, s := range b.PendingLocked(nil, true) {
		work = access.Latest(work, s.Point())
	}
	queues := append(new(b.Operand(true)).ForeignQueuesLocked(), b.Allocation().HandedOutLocked(b.Device().SharedWithLibraries())...)
	lock.State.Unlock()
	addForeign := func(q *queue.Queue) error {
		p, err := q.ForeignPoint(ctx)
		work = access.Latest(work, p)
		return err
	}
	for _, q := range queues {
		if !q.Use() { // given back meanwhile, behind a mark
			work = access.Latest(work, q.Newest())
			continue
		}
		if !q.Capturing() && !q.ForeignCapture() {
			err = addForeign(q)
		}
		if q.Unuse(); err != nil {
			return nil, err
		}
	}
	if current != nil {
		err = eachLibrary(b.Device(), b.Libraries(), current, addForeign)
	}
	return work, err
}
