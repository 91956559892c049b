// Package timeslice bounds a call by a timeout that costs nothing until the call waits.
package timeslice

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A Context has a timeout. Most calls never look at their context, so its clock
// starts when one first does, and only one that asks for its channel pays for a timer.
type Context struct {
	Length time.Duration
	ends   atomic.Int64 // since loaded; 0 until the clock starts
	once   sync.Once
	timed  context.Context
	cancel context.CancelFunc
}

var loaded = time.Now()

func (s *Context) left() time.Duration {
	now := time.Since(loaded)
	if s.ends.Load() == 0 {
		s.ends.CompareAndSwap(0, int64(now+s.Length))
	}
	return time.Duration(s.ends.Load()) - now
}

func (s *Context) start() context.Context {
	s.once.Do(func() { s.timed, s.cancel = context.WithTimeout(context.Background(), s.left()) })
	return s.timed
}

func (s *Context) Deadline() (time.Time, bool) { return s.start().Deadline() }
func (s *Context) Done() <-chan struct{}       { return s.start().Done() }
func (s *Context) Value(key any) any           { return s.start().Value(key) }

func (s *Context) Err() error {
	if s.left() > 0 {
		return nil
	}
	return s.start().Err()
}

// End releases its timer.
func (s *Context) End() {
	if s.cancel != nil {
		s.cancel()
	}
}
