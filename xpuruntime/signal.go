package xpuruntime

import (
	"context"
)

// A signal happens once, on the host, with an outcome. It can be waited for, or call back.
type signal struct {
	fired context.Context
	fire  context.CancelCauseFunc // the first call decides
}

func newSignal() *signal {
	fired, fire := context.WithCancelCause(context.Background())
	return &signal{fired, func(err error) { fire(outcome{err}) }}
}

// An outcome is a cause that may be nil.
type outcome struct{ error }

// wait returns the outcome if there is one, even after ctx has ended.
func (s *signal) wait(ctx context.Context) error {
	if s.fired.Err() == nil {
		select {
		case <-s.fired.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return context.Cause(s.fired).(outcome).error
}

// whenFired calls callback with the outcome, on a goroutine of its own.
func (s *signal) whenFired(callback func(error)) (cancel func() bool) {
	return context.AfterFunc(s.fired, func() { callback(s.wait(s.fired)) })
}
