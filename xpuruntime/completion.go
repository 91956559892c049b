package xpuruntime

import (
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// WhenDone calls callback once the work queued so far has finished, with nil or the device's fault.
// It does not hold up the stream's later work, and callback may use the runtime. One stream's
// callbacks run one at a time, in order, on a goroutine of the runtime's.
//
// cancel reports whether it kept the callback from running. The work goes on either way.
func (s *Stream) WhenDone(callback func(error)) (cancel func() bool, err error) {
	return s.whenDone(callback, true)
}

// whenDone is WhenDone. told says that the user's program learns of the end, which makes it order.
func (s *Stream) whenDone(callback func(error), told bool) (cancel func() bool, err error) {
	const op = "wait for stream"
	if callback == nil {
		return nil, fault.During(op, errNil("callback"))
	}
	s = s.routed()
	q := s.queue
	q.submit.Lock()
	defer q.submit.Unlock()
	if err := s.checkObservable(); err != nil {
		return nil, fault.During(op, err)
	}
	var work awaited
	if told {
		work = q.awaited()
	}
	named := work.reporting(op, callback)
	at, atEnd, err := q.stopAtEnd()
	if err != nil && q.device.failure() == nil {
		return nil, fault.During(op, err)
	}
	return q.callAt(at, atEnd, named), nil // a fault reaches the callback, however early it is known
}

// WhenDone is [Stream.WhenDone] for the event's current record.
func (e *Event) WhenDone(callback func(error)) (cancel func() bool, err error) {
	const op = "wait for event"
	if callback == nil {
		return nil, fault.During(op, errNil("callback"))
	}
	named := e.awaited().reporting(op, callback)
	f, err := e.pendingFence()
	if f != nil {
		q, atEnd := queueOf(f.point), false
		if q.submit.TryLock() {
			defer q.submit.Unlock()
			atEnd = q.private() && q.newest() == f.point && !f.point.Done()
		}
		return q.callAt(&stop{seq: f.point.Seq, fence: f}, atEnd, named), nil
	}
	if err != nil && err != e.device.failure() {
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
func (a awaited) reporting(op string, callback func(error)) func(error) {
	return func(err error) {
		a.finishedIf(err == nil)
		callback(fault.During(op, err))
	}
}

// Done returns a channel that receives one value: nil once the work queued so far has finished,
// or an error. It may be abandoned.
func (s *Stream) Done() <-chan error { return doneChannel(s.WhenDone) }

// Done is [Stream.Done] for the event's current record.
func (e *Event) Done() <-chan error { return doneChannel(e.WhenDone) }

func doneChannel(whenDone func(func(error)) (func() bool, error)) <-chan error {
	done := make(chan error, 1)
	if _, err := whenDone(func(err error) { done <- err }); err != nil {
		done <- err
	}
	return done
}
