package submit

import (
	"context"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/callback"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// WhenDone calls fn after the work queued so far. told says that the user's program learns of the end, which makes it order.
func WhenDone(s *queue.Stream, fn func(error), told bool) (cancel func() bool, err error) {
	const op = "wait for stream"
	if fn == nil {
		return nil, fault.During(op, fault.Nil("callback"))
	}
	s = s.Routed()
	q := s.Queue()
	q.Lock()
	defer q.Unlock()
	if err := s.CheckObservable(); err != nil {
		return nil, fault.During(op, err)
	}
	var work order.Awaited
	if told {
		work = order.OfQueue(q)
	}
	cancel, err = callback.AfterQueue(q, reporting(work, op, fn))
	return cancel, fault.During(op, err)
}

func (e *Event) WhenDone(fn func(error)) (cancel func() bool, err error) {
	const op = "wait for event"
	if fn == nil {
		return nil, fault.During(op, fault.Nil("callback"))
	}
	named := reporting(e.awaited(), op, fn)
	f, err := e.pendingFence()
	if f != nil {
		return callback.AfterFence(f, named), nil
	}
	if err != nil && err != e.device.Failure() {
		return nil, fault.During(op, err)
	}
	var taken atomic.Bool
	outcome := err
	go func() {
		if !taken.Swap(true) {
			named(outcome)
		}
	}()
	return func() bool { return !taken.Swap(true) }, nil
}

// reporting returns callback for an error that has yet to name op. To the race checker, calling it
// is a wait for the work.
func reporting(a order.Awaited, op string, fn func(error)) func(error) {
	return func(err error) {
		a.FinishedIf(err == nil)
		fn(fault.During(op, err))
	}
}

func SynchronizeDevice(ctx context.Context, d *queue.Device) error {
	work := order.OfDevice(d)
	err := d.Synchronize(ctx)
	work.FinishedIf(err == nil)
	return fault.During("synchronize device", err)
}

func Query(s *queue.Stream) (bool, error) {
	work := order.OfQueue(s.Queue())
	idle, err := s.Idle()
	work.FinishedIf(idle)
	return idle, err
}

func Synchronize(ctx context.Context, s *queue.Stream) error {
	err := s.CheckObservable()
	if err == nil {
		err = order.Drain(ctx, s.Queue())
	}
	return fault.During("synchronize stream", err)
}
