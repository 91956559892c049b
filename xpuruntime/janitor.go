package xpuruntime

import (
	"slices"
	"sync"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
)

const (
	shortestNap = time.Millisecond
	longestNap  = 50 * time.Millisecond
)

// A chore is a release that has to wait for the device, or that might block in the driver.
type chore struct {
	device *Device
	try    func() (done bool)
}

// The janitor does chores on a goroutine that exists only while there are some.
var janitor struct {
	mu      sync.Mutex // guards the three fields below; taken under any other lock
	chores  []chore
	running bool
	stopped bool

	busy sync.Mutex // held while chores are tried
}

// later has try called in the background until it reports true, or d, if given, faults.
func later(d *Device, try func() bool) {
	janitor.mu.Lock()
	defer janitor.mu.Unlock()
	janitor.chores = append(janitor.chores, chore{d, try})
	if !janitor.running && !janitor.stopped {
		janitor.running = true
		go doChores()
	}
}

func doChores() {
	var waiting []chore
	for nap := shortestNap; ; nap = min(2*nap, longestNap) {
		time.Sleep(nap)
		janitor.busy.Lock()
		janitor.mu.Lock()
		if len(janitor.chores) > 0 {
			nap = shortestNap
		}
		waiting, janitor.chores = append(waiting, janitor.chores...), nil
		running := len(waiting) > 0 && !janitor.stopped
		janitor.running = running
		janitor.mu.Unlock()
		if running {
			// A faulted device finishes nothing, and the process's end releases all.
			waiting = slices.DeleteFunc(waiting, func(c chore) bool { return c.device != nil && c.device.failure() != nil || c.try() })
		}
		janitor.busy.Unlock()
		if !running {
			return
		}
	}
}

// finished polls for points, and reports whether all are done.
func finished(points ...access.Point) bool {
	for _, p := range points {
		if !p.Done() {
			if p.Line.Queue.Poll(); !p.Done() {
				return false
			}
		}
	}
	return true
}
