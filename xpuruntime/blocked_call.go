package xpuruntime

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

const (
	// A call that has been in the driver for this many naps has its place in the stream, and is blocked.
	blockedAfterNaps = 20
	blockedNap       = time.Millisecond

	// The driver makes no event while a call is blocked, so this many of each kind are made before.
	fencesForBlockedCall = 32
)

var detachBlocked atomic.Bool

// DetachBlockedCalls keeps calls that queue work from blocking in the driver, whose queues other
// libraries and other streams can fill before a stream is [Stream.Full]. Such a call then returns
// after about 20 ms, with its work on the way, and the stream is Full until the driver has taken
// that. Call [Stream.WaitForDriver] before another library is to wait for the work.
func DetachBlockedCalls() { detachBlocked.Store(true) }

// Blocked reports whether the driver has yet to take work that was queued on the stream.
// See [DetachBlockedCalls].
func (s *Stream) Blocked() bool { return s.queue.blocked() }

// WaitForDriver waits until the stream is not [Stream.Blocked]. Another library's wait for the whole
// device does not cover the work until then. So if ctx ends first, and such a library can reach that
// work's memory, the error is an [ErrRuntime] in place of the context's.
func (s *Stream) WaitForDriver(ctx context.Context) error {
	q := s.queue
	err := q.outwaitCall(ctx, q.numbered.Load())
	if err != nil && err == ctx.Err() && q.unsent(q.sharedCall.Load()) {
		err = errSharedCallBlocked
	}
	return fault.During("wait for the driver", err)
}

// WaitForDriver waits until the driver has all the work queued on the buffer's bytes. Call it before
// another library gets the [Buffer.Address].
func (b *Buffer) WaitForDriver(ctx context.Context) error {
	return fault.During("wait for the driver", b.outwaitCalls(ctx))
}

func (b *Buffer) outwaitCalls(ctx context.Context) error {
	if b.memory.device.backlog.blocked.Load() == nil {
		return nil
	}
	ledger.Lock()
	var points []access.Point
	if b.checkOpen() == nil {
		points = b.predecessors(nil)
	}
	ledger.Unlock()
	for _, p := range points {
		if err := queueOf(p).outwaitCall(ctx, p.Seq); err != nil {
			return err
		}
	}
	return nil
}

var errSharedCallBlocked = fault.New(ErrRuntime, "its queue stayed full, and the work cannot be taken back. "+
	"It will run, so do not queue it again, but another library's wait for the device would miss it; "+
	"synchronize this stream before that library uses the memory, or allow more time")

func (q *queue) blocked() bool {
	h := q.hold.Load()
	return h != nil && h.call
}

// unsent reports whether a blocked call keeps the driver from knowing of the operation seq.
func (q *queue) unsent(seq uint64) bool { return q.blocked() && q.issued.Load() < seq }

func (q *queue) outwaitCall(ctx context.Context, seq uint64) error {
	for q.unsent(seq) {
		if err := q.outwaitHold(ctx); err != nil {
			return err
		}
	}
	return q.device.failure()
}

// outwaitCalls waits until no call is blocked on the device, which would hold up an allocation.
func (d *Device) outwaitCalls(ctx context.Context) error {
	for calls := d.backlog.blocked.Load(); calls != nil; calls = d.backlog.blocked.Load() {
		h := (*calls)[0]
		if err := h.queue.outwaitCall(ctx, h.point.Seq); err != nil {
			return err
		}
	}
	return nil
}

// precedingCall returns a blocked call of another stream that this one's next operation must follow,
// as the legacy stream and the blocking ones do.
func (q *queue) precedingCall() *hold {
	if calls := q.device.backlog.blocked.Load(); calls != nil && !q.nonBlocking {
		for _, h := range *calls {
			if !h.queue.nonBlocking && (q.legacy || h.queue.legacy) {
				return h
			}
		}
	}
	return nil
}

// detachable reports whether the work keeps its place if its caller goes on. Another library's work
// could come between two of the driver's calls.
func (q *queue) detachable(w *work, load uint64) bool {
	return !q.lent.Load() || load <= slotLoad || w.kind != copyWork && w.kind != fillWork
}

// noteIfShared remembers the blocked work if another library may use its memory without asking us.
// The caller holds submit.
func (q *queue) noteIfShared(w *work) {
	operands, opaque := w.operands, w.opaque
	if w.kind == replayWork {
		operands = w.graph.footprint
		for n := range walk(w.graph.nodes) {
			opaque = opaque || n.opaque && n.step.Kind != driver.EventNode
		}
	}
	neighbours := q.device.backlog.bounded.HasNeighbours()
	ledger.Lock()
	defer ledger.Unlock()
	if neighbours && opaque || slices.ContainsFunc(operands, func(o operand) bool {
		a := o.memory.space()
		return o.memory.shared.inUse() || a.shared.inUse() || neighbours && (a.shared != nil || a.addressed)
	}) {
		q.sharedCall.Store(q.numbered.Load())
	}
}

// sendAside is send through callAside. The work gets its own copy of all that the caller may reuse.
func (q *queue) sendAside(w *work) error {
	defer func() {
		if q.blocked() {
			q.noteIfShared(w)
		}
	}()
	if w.kind == replayWork {
		exec := w.graph.exec
		return q.callAside(func() error { return q.raw.Replay(exec) })
	}
	own := *w
	own.operands, own.copies, own.data = slices.Clone(w.operands), slices.Clone(w.copies), slices.Clone(w.data)
	own.launch.Args, own.fill.Pattern = slices.Clone(w.launch.Args), slices.Clone(w.fill.Pattern)
	return q.callAside(func() error { return q.send(&own) })
}

// callAside gives the driver the operation numbered last from another goroutine, and waits for that
// unless it blocks. Until it ends, the call is a hold that bars the queue. The caller holds submit.
func (q *queue) callAside(call func() error) error {
	earlier := q.hold.Load()
	if earlier == nil {
		q.device.stockFences(fencesForBlockedCall)
	}
	h := &hold{queue: q, call: true, point: q.newest(), wake: make(chan struct{})}
	q.hold.Store(h)
	var begun, returned atomic.Bool
	backgroundCalls.Add(1)
	handOff(func() {
		defer backgroundCalls.Add(-1)
		if begun.Store(true); earlier != nil {
			<-earlier.wake
		}
		h.endCall(call())
		returned.Store(true)
	})
	for start := time.Now(); !returned.Load() && time.Since(start) < handOffSpin; {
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
	ledger.Lock()
	defer ledger.Unlock()
	if h.detached = !h.ended; h.detached {
		q.device.backlog.changeBlocked(func(calls []*hold) []*hold { return append(calls, h) })
	}
	return h.refusal
}

func (h *hold) endCall(refusal error) {
	q := h.queue
	refusal = q.device.note(refusal)
	ledger.Lock()
	defer ledger.Unlock()
	if h.detached {
		if refusal != nil {
			// The stream's later work would use wrong data, and no caller is left to be told.
			q.device.broken.CompareAndSwap(nil, &fault.Error{Kind: ErrDevice, Sticky: true,
				Message: "queued work was refused, so the process must restart: " + refusal.Error()})
		}
		q.device.backlog.changeBlocked(func(calls []*hold) []*hold { return without(calls, h) })
	}
	h.ended, h.refusal = true, refusal
	q.issued.Store(h.point.Seq)
	q.hold.CompareAndSwap(h, nil)
	close(h.wake)
}

// changeBlocked replaces the list, which others read without a lock. The caller holds the ledger.
func (b *deviceBacklog) changeBlocked(change func([]*hold) []*hold) {
	var calls []*hold
	if old := b.blocked.Load(); old != nil {
		calls = slices.Clone(*old)
	}
	if calls = change(calls); len(calls) == 0 {
		b.blocked.Store(nil)
	} else {
		b.blocked.Store(&calls)
	}
}
