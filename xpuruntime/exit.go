package xpuruntime

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

// PrepareExit ends the runtime's background calls to the driver for good. A program that embeds
// this package and leaves through C's exit calls it first, because the driver's exit handlers
// must not run beside them. A Go program has no need to. For bindings.
func PrepareExit() {
	reclaim.StopBackgroundCalls()
	StopCleanup()
	queue.ShowSanitizerAll()
}

// StopCleanup is the part of [PrepareExit] that leaves every call working: what is closed from now
// on goes back to the driver only with the process. For bindings.
func StopCleanup() { reclaim.Stop() }
