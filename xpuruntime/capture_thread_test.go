package xpuruntime

import (
	"runtime"
	"testing"
)

// A goroutine that waits for the ledger gives up its thread, on which another may begin a capture.
func TestACaptureOnAGoroutinesLastThreadIsNotItsOwn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	openCaptures.Add(1)
	defer openCaptures.Add(-1)
	for range 20 {
		found := make(chan *capture)
		ledger.Lock()
		go func() { found <- captureOnThisThread() }()
		runtime.Gosched()
		runtime.LockOSThread()
		ledger.captures = append(ledger.captures, &capture{thread: currentThread()})
		ledger.Unlock()

		c := <-found
		ledger.Lock()
		ledger.captures = ledger.captures[:len(ledger.captures)-1]
		ledger.Unlock()
		runtime.UnlockOSThread()
		if c != nil {
			t.Fatal("a goroutine took another's capture for its own")
		}
	}
}
