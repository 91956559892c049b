package reclaim

import (
	"slices"
	"sync"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
)

func Stop() {
	reclaimer.mu.Lock()
	reclaimer.stopped = true
	reclaimer.mu.Unlock()
	// A release may be waiting for a kernel that never ends.
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(ShortestNap) {
		if reclaimer.busy.TryLock() {
			reclaimer.busy.Unlock()
			return
		}
	}
}

const (
	ShortestNap = time.Millisecond
	LongestNap  = 50 * time.Millisecond
)

// An owner is the device that a release concerns.
type owner interface{ Failure() error }

// A release is a release that has to wait for the device, or that might block in the driver.
type release struct {
	device owner
	try    func() (done bool)
}

// The reclaimer makes releases on a goroutine that exists only while there are some.
var reclaimer struct {
	mu       sync.Mutex // guards the three fields below; taken under any other lock
	releases []release
	running  bool
	stopped  bool

	busy lock.Mutex[lock.Reclaimer] // held while releases are tried
}

// Defer has try called in the background until it reports true, or d, if given, faults.
func Defer(d owner, try func() bool) {
	reclaimer.mu.Lock()
	defer reclaimer.mu.Unlock()
	reclaimer.releases = append(reclaimer.releases, release{d, try})
	if !reclaimer.running && !reclaimer.stopped {
		reclaimer.running = true
		go reclaim()
	}
}

func reclaim() {
	var waiting []release
	for nap := ShortestNap; ; nap = min(2*nap, LongestNap) {
		time.Sleep(nap)
		reclaimer.busy.Lock()
		reclaimer.mu.Lock()
		if len(reclaimer.releases) > 0 {
			nap = ShortestNap
		}
		waiting, reclaimer.releases = append(waiting, reclaimer.releases...), nil
		running := len(waiting) > 0 && !reclaimer.stopped
		reclaimer.running = running
		reclaimer.mu.Unlock()
		if running {
			// A faulted device finishes nothing, and the process's end releases all.
			waiting = slices.DeleteFunc(waiting, func(c release) bool { return c.device != nil && c.device.Failure() != nil || c.try() })
		}
		reclaimer.busy.Unlock()
		if !running {
			return
		}
	}
}
