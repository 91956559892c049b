package xpuruntime

import (
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/cgo/caller"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// openCaptures spares calls the search for their thread's capture while there is none.
var openCaptures atomic.Int32

var errWaitInCapture = fault.New(ErrCapture, "this thread is capturing, and a graph cannot repeat a wait "+
	"or a read by the host; do it before or after the capture")

// currentThread identifies the caller: a goroutine stays on its thread while it captures.
func currentThread() int { return caller.Thread() }

// captureOnThisThread returns the newest open capture that the caller began, or nil.
func captureOnThisThread() *capture {
	if openCaptures.Load() == 0 {
		return nil
	}
	ledger.Lock()
	defer ledger.Unlock()
	return ownCapture()
}

// ownCapture is captureOnThisThread for a caller that holds the ledger. The thread is read only
// now: a goroutine that waited for the ledger may have left its last one to another's capture.
func ownCapture() (newest *capture) {
	thread := currentThread()
	for _, c := range ledger.captures {
		if c.thread == thread {
			newest = c
		}
	}
	return newest
}

// checkHostWait says why the caller may not query or wait for any work now.
func checkHostWait() error {
	if c := captureOnThisThread(); c != nil && c.strict {
		return errWaitInCapture
	}
	return nil
}

// noteEscapedWork counts work that a capturing thread queued outside its capture. The caller holds
// the ledger.
func noteEscapedWork() {
	if c := ownCapture(); c != nil {
		c.escaped++
	}
}
