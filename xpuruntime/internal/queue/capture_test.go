package queue

import (
	"runtime"
	"testing"

	"github.com/xpuruntime/xpuruntime/cgo/caller"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
)

// A goroutine that waits for lock.State gives up its thread, on which another may begin a capture.
func TestACaptureOnAGoroutinesLastThreadIsNotItsOwn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	openCaptures.Add(1)
	defer openCaptures.Add(-1)
	for range 20 {
		found := make(chan *Capture)
		lock.State.Lock()
		go func() { found <- OwnCapture() }()
		runtime.Gosched()
		runtime.LockOSThread()
		live.captures = append(live.captures, &Capture{thread: caller.Thread()})
		lock.State.Unlock()

		c := <-found
		lock.State.Lock()
		live.captures = live.captures[:len(live.captures)-1]
		lock.State.Unlock()
		runtime.UnlockOSThread()
		if c != nil {
			t.Fatal("a goroutine took another's capture for its own")
		}
	}
}
