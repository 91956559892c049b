package xpuruntime

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"

// WhenDone calls callback once the work queued so far has finished, with nil or the device's fault.
// It does not hold up the stream's later work, and callback may use the runtime. One stream's
// callbacks run one at a time, in order, on a goroutine of the runtime's.
//
// cancel reports whether it kept the callback from running. The work goes on either way.
func (s *Stream) WhenDone(callback func(error)) (cancel func() bool, err error) {
	return submit.WhenDone(s.impl(), callback, true)
}

// WhenDone is [Stream.WhenDone] for the event's current record.
func (e *Event) WhenDone(callback func(error)) (cancel func() bool, err error) {
	return e.impl().WhenDone(callback)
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
