package queue

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/workers"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

const (
	// A call that has been in the driver for this many naps has its place in the stream, and is blocked.
	blockedAfterNaps = 20
	blockedNap       = time.Millisecond

	// The driver makes no event while a call is blocked, so this many of each kind are made before.
	fencesForBlockedCall = 32
)

var detachBlocked atomic.Bool

func DetachBlockedCalls() { detachBlocked.Store(true) }

func (s *Stream) Blocked() bool {
	return s.queue.Blocked() || s.queue.owed.Load() != nil
}

func (s *Stream) WaitForDriver(ctx context.Context) error {
	q := s.queue
	err := q.OutwaitCall(ctx, q.numbered.Load())
	if err != nil && err == ctx.Err() && q.Unsent(q.sharedCall.Load()) {
		err = errSharedCallBlocked
	} else if err == nil {
		if err = q.AwaitOwed(ctx); err != nil && err == ctx.Err() {
			err = errStillOwed
		}
	}
	return fault.During("wait for the driver", err)
}

// AwaitBeforeReturn waits for an operation before the call that queued it returns. Where calls are
// detached, the stream is blocked until then instead. A check does not count it: a GPU makes no such wait.
// It keeps s.
func (q *Queue) AwaitBeforeReturn(s *hazard.Stamp) error {
	p := s.Point()
	if detachBlocked.Load() {
		// Threads may come here in another order than they queued in.
		for owed := q.owed.Load(); (owed == nil || owed.Point().Seq < p.Seq) && !q.owed.CompareAndSwap(owed, s); {
			owed = q.owed.Load()
		}
		return nil
	}
	return WaitFor(context.Background(), p)
}

// AwaitOwed makes that wait for a detached call.
func (q *Queue) AwaitOwed(ctx context.Context) (err error) {
	if owed := q.owed.Load(); owed != nil {
		err = WaitFor(ctx, owed.Point())
		if err == nil || err != ctx.Err() || stall.PossibleAt(owed) {
			q.owed.CompareAndSwap(owed, nil)
		}
	}
	return err
}

var errStillOwed = fault.New(fault.Runtime, "the work is queued and still uses an array of the host's. "+
	"It will run, so do not queue it again; synchronize this stream before using the array, or allow more time")

var errSharedCallBlocked = fault.New(fault.Runtime, "its queue stayed full, and the work cannot be taken back. "+
	"It will run, so do not queue it again, but another library's wait for the device would miss it; "+
	"synchronize this stream before that library uses the memory, or allow more time")

func (q *Queue) Blocked() bool {
	h := q.hostOp.Load()
	return h != nil && h.call
}

// Unsent reports whether a blocked call keeps the driver from knowing of the operation seq.
func (q *Queue) Unsent(seq uint64) bool { return q.Blocked() && q.issued.Load() < seq }

func (q *Queue) OutwaitCall(ctx context.Context, seq uint64) error {
	for q.Unsent(seq) {
		if err := q.outwaitHostOp(ctx); err != nil {
			return err
		}
	}
	return q.device.Failure()
}

// OutwaitCalls waits until no call is blocked on the device, which would hold up an allocation.
func (d *Device) OutwaitCalls(ctx context.Context) error {
	for calls := d.backlog.blocked.Load(); calls != nil; calls = d.backlog.blocked.Load() {
		h := (*calls)[0]
		if err := h.queue.OutwaitCall(ctx, h.point.Seq); err != nil {
			return err
		}
	}
	return nil
}

// precedingCall returns a blocked call of another stream that this one's next operation must follow,
// as the legacy stream and the blocking ones do.
func (q *Queue) precedingCall() *HostOp {
	if calls := q.device.backlog.blocked.Load(); calls != nil && !q.nonBlocking {
		for _, h := range *calls {
			if !h.queue.nonBlocking && (q.legacy || h.queue.legacy) {
				return h
			}
		}
	}
	return nil
}

// NoteSharedCall notes that the blocked call is on memory that another library can reach.
func (q *Queue) NoteSharedCall() { q.sharedCall.Store(q.numbered.Load()) }

// CallAside gives the driver the operation numbered last from another goroutine, and waits for that unless
// it blocks. Until it ends, the call is a host operation that bars the queue. The caller holds the queue's
// lock.
func (q *Queue) CallAside(call func() error) error {
	earlier := q.hostOp.Load()
	if earlier == nil {
		q.device.stockFences(fencesForBlockedCall)
	}
	h := &HostOp{queue: q, call: true, point: q.Newest(), wake: make(chan struct{})}
	q.hostOp.Store(h)
	var begun, returned atomic.Bool
	end := reclaim.BeginBackgroundCall()
	workers.HandOff(func() {
		defer end()
		if begun.Store(true); earlier != nil {
			<-earlier.wake
		}
		h.endCall(call())
		returned.Store(true)
	})
	for start := time.Now(); !returned.Load() && time.Since(start) < workers.HandOffSpin; {
	}
	for naps := 0; !returned.Load() && naps < blockedAfterNaps; {
		select {
		case <-h.wake:
			naps = blockedAfterNaps
		case <-time.After(blockedNap):
			if begun.Load() {
				naps++
			}
		}
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if h.detached = !h.ended; h.detached {
		q.device.backlog.changeBlockedLocked(func(calls []*HostOp) []*HostOp { return append(calls, h) })
	}
	return h.refusal
}

func (h *HostOp) endCall(refusal error) {
	q := h.queue
	refusal = q.device.Note(refusal)
	lock.State.Lock()
	defer lock.State.Unlock()
	if h.detached {
		if refusal != nil {
			// The stream's later work would use wrong data, and no caller is left to be told.
			q.device.broken.CompareAndSwap(nil, &fault.Error{Kind: fault.Device, Sticky: true,
				Message: "queued work was refused, so the process must restart: " + refusal.Error()})
		}
		q.device.backlog.changeBlockedLocked(func(calls []*HostOp) []*HostOp { return xslices.Without(calls, h) })
	}
	h.ended, h.refusal = true, refusal
	q.issued.Store(h.point.Seq)
	q.hostOp.CompareAndSwap(h, nil)
	close(h.wake)
}

// changeBlockedLocked replaces the list, which others read without a lock.
func (b *deviceBacklog) changeBlockedLocked(change func([]*HostOp) []*HostOp) {
	var calls []*HostOp
	if old := b.blocked.Load(); old != nil {
		calls = slices.Clone(*old)
	}
	if calls = change(calls); len(calls) == 0 {
		b.blocked.Store(nil)
	} else {
		b.blocked.Store(&calls)
	}
}
