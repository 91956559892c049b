package workers

import (
	"runtime"
	"sync/atomic"
	"time"
)

// HandOffSpin is how long each side of a hand-off spins for the other. To wake a thread instead can
// cost as much as fifteen launches.
var HandOffSpin = func() time.Duration {
	if runtime.GOMAXPROCS(0) == 1 {
		return 0
	}
	return 200 * time.Microsecond
}()

// A sender is a goroutine that makes a call for another, and then lingers for the next.
type sender struct{ next atomic.Pointer[func()] }

var lingering atomic.Pointer[sender]

// HandOff has call made on another goroutine.
func HandOff(call func()) {
	if s := lingering.Swap(nil); s != nil {
		s.next.Store(&call)
		return
	}
	go new(sender).serve(call)
}

func (s *sender) serve(call func()) {
	for call(); lingering.CompareAndSwap(nil, s); (*s.next.Swap(nil))() {
		for start := time.Now(); s.next.Load() == nil; {
			if time.Since(start) >= HandOffSpin && lingering.CompareAndSwap(s, nil) {
				return
			}
		}
	}
}
