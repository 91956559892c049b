package xpuruntime

import (
	"context"
	"slices"
	"sync"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// A signal happens once, on the host. It can be waited for, or call back.
type signal struct {
	fired chan struct{}

	mu        sync.Mutex // guards the fields below
	err       error
	callbacks []*func(error)
}

func newSignal() *signal { return &signal{fired: make(chan struct{})} }

func (s *signal) hasFired() bool {
	select {
	case <-s.fired:
		return true
	default:
		return false
	}
}

// fire gives the signal its outcome, unless it has one.
func (s *signal) fire(err error) {
	s.mu.Lock()
	if s.hasFired() {
		s.mu.Unlock()
		return
	}
	callbacks := s.callbacks
	s.err, s.callbacks = err, nil
	close(s.fired)
	s.mu.Unlock()
	for _, callback := range callbacks {
		(*callback)(err)
	}
}

// wait returns the outcome if there is one, even after ctx has ended.
func (s *signal) wait(ctx context.Context) error {
	if !s.hasFired() {
		select {
		case <-s.fired:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return s.err
}

// whenFired calls callback with the outcome, at once if there is one.
func (s *signal) whenFired(callback func(error)) (cancel func() bool) {
	s.mu.Lock()
	fired := s.hasFired()
	if !fired {
		s.callbacks = append(s.callbacks, &callback)
	}
	s.mu.Unlock()
	if fired {
		callback(s.err)
	}
	return func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		waiting := slices.Contains(s.callbacks, &callback)
		s.callbacks = xslices.Without(s.callbacks, &callback)
		return waiting
	}
}
