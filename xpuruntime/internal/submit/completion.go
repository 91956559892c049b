package submit

import (
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/callback"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// WhenDone calls fn after the work queued so far. told says that the user's program learns of the end,
// which makes it order.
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
	var work []hazard.Stamp
	if told {
		work = q.Ends(nil)
	}
	cancel, err = callback.AfterQueue(q, reporting(work, op, fn))
	return cancel, fault.During(op, err)
}

func (e *Event) WhenDone(fn func(error)) (cancel func() bool, err error) {
	const op = "wait for event"
	if fn == nil {
		return nil, fault.During(op, fault.Nil("callback"))
	}
	if r := e.latestIfOther(); r != nil {
		cancel, err = r.whenDone(reporting(nil, op, fn))
		return cancel, fault.During(op, err)
	}
	f, work, err := e.pendingFence(nil)
	named := reporting(work, op, fn)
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

// reporting returns callback for an error that has yet to name op. Calling it is a wait for the work.
func reporting(work []hazard.Stamp, op string, fn func(error)) func(error) {
	return func(err error) {
		if err == nil {
			queue.Seen(work...)
		}
		fn(fault.During(op, err))
	}
}
