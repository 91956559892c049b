package xpuruntime

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/races"
)

// A hold is host work, such as a staged copy, that takes its turn on a queue.
//
// It costs the driver nothing while nothing is queued behind it. Only when something is does the
// stream get a latch, which the end of the work opens.
//
// A latch blocks a hardware queue that a GPU's streams share, so what opens it must not need the GPU
// any more. Staged work does. Whoever would queue behind that waits for it on the host instead.
// So does whoever would queue behind a call that is blocked in the driver.
type hold struct {
	queue  *queue
	staged bool
	call   bool // see callAside
	point  access.Point
	turn   *fence // after the queue's earlier work; nil if there was none
	span   *hostSpan
	stamp  races.Stamp

	// Guarded by the ledger.
	latch driver.Latch
	ended bool
	wake  chan struct{} // made by the first waiter, and closed at the end

	// Of a call.
	detached bool // its caller has gone on
	refusal  error
}

// stagedHolds counts those on the CPU device's queues, which a GPU's stream may come to follow.
var stagedHolds atomic.Int64

// turnFence returns a reference to a fence that host work must wait for, or nil if it need not.
// The caller holds submit.
func (q *queue) turnFence() (*fence, error) {
	idle, err := q.idle()
	if legacy := q.device.legacy.queue; idle && err == nil && !q.nonBlocking && q != legacy {
		idle, err = legacy.idle()
	}
	if idle || err != nil {
		return nil, err
	}
	return q.fenceAll(false)
}

// startHold makes the operation numbered last a hold. The caller holds submit.
func (q *queue) startHold(turn *fence, span *hostSpan, staged bool) *hold {
	h := &hold{queue: q, staged: staged, point: q.newest(), turn: turn, span: span}
	if staged && q.device.info.HostAccessible {
		stagedHolds.Add(1)
	}
	q.hold.Store(h)
	return h
}

// held reports whether the driver lacks something that the queue's next operation must follow.
func (q *queue) held() bool {
	return q.hold.Load() != nil || q.device.backlog.blocked.Load() != nil && q.precedingCall() != nil
}

// barring returns the hold behind which nothing may be queued, if any. While a gate is closed
// anything may follow staged work, since the caller could be the one to open it.
func (q *queue) barring() *hold {
	h, d := q.hold.Load(), q.device
	if h != nil && (h.call || h.staged && !d.info.HostAccessible && (closedGates.Load() == 0 || d.backlog.Synchronous)) {
		return h
	}
	return q.precedingCall()
}

// outwaitHold waits until the hold that bars the queue now, if any, no longer does.
func (q *queue) outwaitHold(ctx context.Context) error {
	h := q.barring()
	if h == nil {
		return nil
	}
	ledger.Lock()
	if h.wake == nil && !h.ended {
		h.wake = make(chan struct{})
	}
	wake := h.wake
	ledger.Unlock()
	for q.barring() == h {
		select {
		case <-wake:
		case <-time.After(longestNap): // nothing announces a gate
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// lockToQueue takes submit once no hold bars the queue. Only a second hold is waited for under the
// lock, which keeps a run of copies from starving the caller.
func (q *queue) lockToQueue(ctx context.Context) error {
	if err := q.outwaitHold(ctx); err != nil {
		return err
	}
	if err := q.lockSubmit(ctx); err != nil {
		return err
	}
	err := q.outwaitHold(ctx)
	if err != nil {
		q.submit.Unlock()
	}
	return err
}

// lockPastHold is lockToQueue for a caller that has no context.
func (q *queue) lockPastHold() {
	if !q.held() {
		q.submit.Lock()
		return
	}
	_ = q.lockToQueue(context.Background()) // only a context makes it fail
}

// placeHold puts the queue's hold, if it has one, into the driver's stream. The caller holds submit.
func (q *queue) placeHold() error {
	if err := q.latchHold(); err != nil || !q.owesFence {
		return err
	}
	q.owesFence = false
	if f, err := q.placeFence(false); err == nil { // failing only makes the callback late
		f.release()
		q.mark()
	}
	return nil
}

func (q *queue) latchHold() error {
	for q.barring() != nil {
		_ = q.outwaitHold(context.Background()) // only a context makes it fail
	}
	h := q.hold.Load()
	if h == nil {
		return nil
	}
	latch, err := q.waitOnNewLatch()
	if err != nil {
		return q.device.note(err)
	}
	ledger.Lock()
	ended := h.ended
	if !ended {
		h.latch = latch
		q.issued.Store(h.point.Seq)
		q.hold.Store(nil)
	}
	ledger.Unlock()
	if ended {
		openLatch(latch)
	}
	return nil
}

// run waits for the hold's turn, does the work and lets the queue go on.
func (h *hold) run(ctx context.Context, work func(context.Context) error) (err error) {
	hadTurn := false
	defer func() {
		h.span.end(err == nil)
		h.end(hadTurn)
	}()
	if err := h.turn.wait(ctx); err != nil {
		return err
	}
	hadTurn = true
	h.span.begin()
	return work(ctx)
}

// runInBackground is run for work that nobody waits for, and that may be repeated. It calls ended,
// if not nil, at the end. The caller holds submit.
func (h *hold) runInBackground(work func(context.Context) error, ended func()) error {
	end := func(done bool) {
		h.span.end(done)
		h.end(done)
		if ended != nil {
			ended()
		}
	}
	// Other libraries and the legacy stream must see it too.
	if err := h.queue.placeHold(); err != nil {
		end(false)
		return err
	}
	go func() {
		err := insist(h.turn.wait)
		if err == nil {
			h.span.begin()
			err = insist(work)
		}
		if err != nil {
			// The stream's later work would use wrong data, and no caller is left to be told.
			_ = h.queue.device.note(&fault.Error{Kind: ErrDevice, Sticky: true,
				Message: "work between devices failed, so the process must restart: " + err.Error()})
		}
		end(err == nil)
	}()
	return nil
}

// insist gives a call whose failure would cost the device a few chances, as memory may come free.
func insist(call func(context.Context) error) (err error) {
	for nap := shortestNap; nap < longestNap; nap *= 4 {
		if err = call(context.Background()); err == nil {
			break
		}
		time.Sleep(nap)
	}
	return err
}

func (h *hold) end(hadTurn bool) {
	q := h.queue
	ledger.Lock()
	h.ended = true
	h.turn.unref()
	latch := h.latch
	if latch == nil {
		q.issued.Store(h.point.Seq)
		q.hold.Store(nil)
	}
	if hadTurn {
		q.line.Advance(h.point.Seq)
	}
	if h.wake != nil {
		close(h.wake)
	}
	ledger.Unlock()
	if h.staged && q.device.info.HostAccessible {
		stagedHolds.Add(-1)
	}
	if latch != nil {
		openLatch(latch)
	}
}

// followOnHost makes the queue wait for a fence of another backend, or for one that the driver does
// not have yet. The caller holds submit.
func (q *queue) followOnHost(f *fence) error {
	if q.device.backlog.Synchronous && closedGates.Load() > 0 {
		if done, err := f.query(); done || err != nil {
			return err
		}
		return errSynchronousGate
	}
	for !q.device.info.HostAccessible && stagedHolds.Load() > 0 && closedGates.Load() == 0 {
		if done, err := f.query(); done || err != nil {
			return err
		}
		time.Sleep(shortestNap) // f may wait for one, which a latch here could hold up
	}
	turn, err := q.turnFence()
	if err != nil {
		return err
	}
	ledger.Lock()
	f.ref()
	ledger.Unlock()
	q.number()
	return q.startHold(turn, q.profileHostWait(queueOf(f.point)), false).runInBackground(f.wait, f.release)
}
