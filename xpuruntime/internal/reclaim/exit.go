package reclaim

import (
	"context"
	"sync/atomic"
	"time"
)

var (
	// lifetime ends with PrepareExit.
	lifetime, endLifetime = context.WithCancel(context.Background())

	backgroundCalls atomic.Int64
)

// InBackground runs a call to the driver that no caller of ours is waiting in. It reports false
// if the process has begun to exit, in which case the call was cancelled or never made.
func InBackground(call func(context.Context)) bool {
	defer BeginBackgroundCall()()
	if lifetime.Err() == nil {
		call(lifetime)
	}
	return lifetime.Err() == nil
}

// BeginBackgroundCall has exit wait a moment for a call that cannot be cancelled, until end.
func BeginBackgroundCall() (end func()) {
	backgroundCalls.Add(1)
	return func() { backgroundCalls.Add(-1) }
}

// UntilExit returns a context that ends when the process begins to exit.
func UntilExit() context.Context { return lifetime }

// StopBackgroundCalls cancels those calls for good, and gives them a moment to leave the driver.
func StopBackgroundCalls() {
	endLifetime()
	for deadline := time.Now().Add(time.Second); backgroundCalls.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(ShortestNap)
	}
}
