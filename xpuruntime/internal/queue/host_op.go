package queue

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
)

// A HostOp is host work, such as a staged copy, that takes its turn on a queue.
//
// It costs the driver nothing while nothing is queued behind it. Only when something is does the
// stream get a semaphore, which the end of the work opens.
//
// A semaphore blocks a hardware queue that a GPU's streams share, so what opens it must not need the GPU
// any more. Staged work does. Whoever would queue behind that waits for it on the host instead.
// So does whoever would queue behind a call that is blocked in the driver.
type HostOp struct {
	queue  *Queue
	staged bool
	call   bool // see CallAside
	point  access.Point
	turn   *Fence    // after the queue's earlier work; nil if there was none
	span   HostTimer // or nil

	// Guarded by lock.State.
	semaphore driver.HostSemaphore
	ended     bool
	wake      chan struct{} // made by the first waiter, and closed at the end

	// Of a call.
	detached bool // its caller has gone on
	refusal  error
}

// stagedHostOps counts those on the CPU device's queues, which a GPU's stream may come to follow.
var stagedHostOps atomic.Int64

// TurnFence returns a reference to a fence that host work must wait for, or nil if it need not.
// The caller holds the queue's lock.
func (q *Queue) TurnFence() (*Fence, error) {
	idle, err := q.idle()
	if legacy := q.device.LegacyQueue(); idle && err == nil && !q.nonBlocking && q != legacy {
		idle, err = legacy.idle()
	}
	if idle || err != nil {
		return nil, err
	}
	return q.FenceAll(false)
}

// StartHostOp makes the operation numbered last a host operation. The caller holds the queue's lock.
func (q *Queue) StartHostOp(turn *Fence, span HostTimer, staged bool) *HostOp {
	h := &HostOp{queue: q, staged: staged, point: q.Newest(), turn: turn, span: span}
	if staged && q.device.HostAccessible() {
		stagedHostOps.Add(1)
	}
	q.hostOp.Store(h)
	return h
}

// Barred reports whether the driver lacks something that the queue's next operation must follow.
func (q *Queue) Barred() bool {
	return q.hostOp.Load() != nil || q.device.backlog.blocked.Load() != nil && q.precedingCall() != nil
}

// Barring returns the host operation behind which nothing may be queued, if any. While a gate is closed
// anything may follow staged work, since the caller could be the one to open it.
func (q *Queue) Barring() *HostOp {
	h, d := q.hostOp.Load(), q.device
	if h != nil && (h.call || h.staged && !d.HostAccessible() && (!semaphore.AnyGateClosed() || d.backlog.Synchronous)) {
		return h
	}
	return q.precedingCall()
}

// outwaitHostOp waits until the host operation that bars the queue now, if any, no longer does.
func (q *Queue) outwaitHostOp(ctx context.Context) error {
	h := q.Barring()
	if h == nil {
		return nil
	}
	lock.State.Lock()
	if h.wake == nil && !h.ended {
		h.wake = make(chan struct{})
	}
	wake := h.wake
	lock.State.Unlock()
	for q.Barring() == h {
		select {
		case <-wake:
		case <-time.After(reclaim.LongestNap): // nothing announces a gate
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// LockToQueue takes the queue's lock once no host operation bars the queue. Only a second host operation is
// waited for under the lock, which keeps a run of copies from starving the caller.
func (q *Queue) LockToQueue(ctx context.Context) error {
	if err := q.outwaitHostOp(ctx); err != nil {
		return err
	}
	if err := q.LockContext(ctx); err != nil {
		return err
	}
	err := q.outwaitHostOp(ctx)
	if err != nil {
		q.Unlock()
	}
	return err
}

// LockPastHostOp is LockToQueue for a caller that has no context.
func (q *Queue) LockPastHostOp() {
	if !q.Barred() {
		q.Lock()
		return
	}
	_ = q.LockToQueue(context.Background()) // only a context makes it fail
}

// OweFence has a mark placed right behind the host operation, before any later work. The caller holds the
// queue's lock.
func (q *Queue) OweFence() { q.owesFence = true }

// PlaceHostOp puts the queue's host operation, if it has one, into the driver's stream. The caller holds
// the queue's lock.
func (q *Queue) PlaceHostOp() error {
	if err := q.waitForHostOpInDriver(); err != nil || !q.owesFence {
		return err
	}
	q.owesFence = false
	if f, err := q.placeFence(false); err == nil { // failing only makes the callback late
		f.Release()
		q.Mark()
	}
	return nil
}

func (q *Queue) waitForHostOpInDriver() error {
	for q.Barring() != nil {
		_ = q.outwaitHostOp(context.Background()) // only a context makes it fail
	}
	h := q.hostOp.Load()
	if h == nil {
		return nil
	}
	raw, err := q.waitOnNewSemaphore()
	if err != nil {
		return q.device.Note(err)
	}
	lock.State.Lock()
	ended := h.ended
	if !ended {
		h.semaphore = raw
		q.issued.Store(h.point.Seq)
		q.hostOp.Store(nil)
	}
	lock.State.Unlock()
	if ended {
		signalSemaphore(raw)
	}
	return nil
}

// Run waits for the host operation's turn, does the work and lets the queue go on.
func (h *HostOp) Run(ctx context.Context, work func(context.Context) error) (err error) {
	hadTurn := false
	defer func() { h.end(hadTurn, err == nil) }()
	if err := h.turn.Wait(ctx); err != nil {
		return err
	}
	hadTurn = true
	h.begin()
	return work(ctx)
}

// RunInBackground is run for work that nobody waits for, and that may be repeated. It calls ended,
// if not nil, at the end. The caller holds the queue's lock.
func (h *HostOp) RunInBackground(work func(context.Context) error, ended func()) error {
	end := func(done bool) {
		h.end(done, done)
		if ended != nil {
			ended()
		}
	}
	// Other libraries and the legacy stream must see it too.
	if err := h.queue.PlaceHostOp(); err != nil {
		end(false)
		return err
	}
	go func() {
		err := insist(h.turn.Wait)
		if err == nil {
			h.begin()
			err = insist(work)
		}
		if err != nil {
			// The stream's later work would use wrong data, and no caller is left to be told.
			_ = h.queue.device.Note(&fault.Error{Kind: fault.Device, Sticky: true,
				Message: "work between devices failed, so the process must restart: " + err.Error()})
		}
		end(err == nil)
	}()
	return nil
}

// insist gives a call whose failure would cost the device a few chances, as memory may come free.
func insist(call func(context.Context) error) (err error) {
	for nap := reclaim.ShortestNap; nap < reclaim.LongestNap; nap *= 4 {
		if err = call(context.Background()); err == nil {
			break
		}
		time.Sleep(nap)
	}
	return err
}

func (h *HostOp) begin() {
	if h.span != nil {
		h.span.Begin()
	}
}

func (h *HostOp) end(hadTurn, done bool) {
	if h.span != nil {
		h.span.End(done)
	}
	q := h.queue
	lock.State.Lock()
	h.ended = true
	h.turn.UnrefLocked()
	raw := h.semaphore
	if raw == nil {
		q.issued.Store(h.point.Seq)
		q.hostOp.Store(nil)
	}
	if hadTurn {
		q.timeline.Advance(h.point.Seq)
	}
	if h.wake != nil {
		close(h.wake)
	}
	lock.State.Unlock()
	if h.staged && q.device.HostAccessible() {
		stagedHostOps.Add(-1)
	}
	if raw != nil {
		signalSemaphore(raw)
	}
}

// followOnHost makes the queue wait for a fence of another backend, or for one that the driver does
// not have yet. The caller holds the queue's lock.
func (q *Queue) followOnHost(f *Fence, why *AddedWait) error {
	if q.device.backlog.Synchronous && semaphore.AnyGateClosed() {
		if done, err := f.Query(); done || err != nil {
			return err
		}
		return errSynchronousGate
	}
	for !q.device.HostAccessible() && stagedHostOps.Load() > 0 && !semaphore.AnyGateClosed() {
		if done, err := f.Query(); done || err != nil {
			return err
		}
		time.Sleep(reclaim.ShortestNap) // f may wait for one, which a semaphore here could hold up
	}
	turn, err := q.TurnFence()
	if err != nil {
		return err
	}
	f.Retain()
	q.number()
	var span HostTimer
	if t := ActiveTracer(); t != nil {
		span = t.HostWait(q, Of(f.point), why)
	}
	return q.StartHostOp(turn, span, false).RunInBackground(f.Wait, f.Release)
}

// waitOnNewSemaphore holds up the driver's stream until signalSemaphore. The caller holds the queue's lock.
func (q *Queue) waitOnNewSemaphore() (driver.HostSemaphore, error) {
	semaphore.Expect()
	raw, err := q.device.raw.NewHostSemaphore()
	if err != nil {
		semaphore.Signaled()
		return nil, err
	}
	if err := q.raw.WaitHostSemaphore(raw); err != nil {
		signalSemaphore(raw)
		return nil, err
	}
	q.addSlot()
	return raw, nil
}

// signalSemaphore signals a semaphore. The last one lets the memory go back that had to stay meanwhile.
func signalSemaphore(raw driver.HostSemaphore) {
	raw.Signal()
	if !semaphore.Signaled() {
		return
	}
	for _, d := range AllDevices() {
		reclaim.Defer(d, func() bool { d.resume(); return true })
	}
}
