package xpuruntime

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

// inBackground runs a call to the driver that no caller of ours is waiting in. It reports false
// if the process has begun to exit, in which case the call was cancelled or never made.
func inBackground(call func(context.Context)) bool {
	backgroundCalls.Add(1)
	defer backgroundCalls.Add(-1)
	if lifetime.Err() == nil {
		call(lifetime)
	}
	return lifetime.Err() == nil
}

// stopBackgroundCalls cancels those calls for good, and gives them a moment to leave the driver.
func stopBackgroundCalls() {
	endLifetime()
	for deadline := time.Now().Add(time.Second); backgroundCalls.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(shortestNap)
	}
}

// PrepareExit ends the runtime's background calls to the driver for good. A program that embeds
// this package and leaves through C's exit calls it first, because the driver's exit handlers
// must not run beside them. A Go program has no need to.
func PrepareExit() {
	stopBackgroundCalls()
	StopCleanup()
	showSanitizerAll()
}

// StopCleanup is the part of [PrepareExit] that leaves every call working: what is closed from now
// on goes back to the driver only with the process.
func StopCleanup() {
	janitor.mu.Lock()
	janitor.stopped = true
	janitor.mu.Unlock()
	// A chore may be waiting for a kernel that never ends.
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(shortestNap) {
		if janitor.busy.TryLock() {
			janitor.busy.Unlock()
			return
		}
	}
}
