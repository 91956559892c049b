package cuda

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

const (
	// maxSleepingThreads is how many sleepers may each hold a thread. The rest poll on Go's timers.
	maxSleepingThreads = 8
	// interruptFrom is the pause from which an interrupt, which passes through the driver's own
	// thread, comes sooner than the next poll.
	interruptFrom = 100 * time.Microsecond
)

var sleepers, sleepingThreads atomic.Int64

// NewBlockingEvent makes an event that interrupts the host. A host function would too, but it holds up its
// stream, and a hidden stream that waited in its place would block a hardware queue that others share.
func (d *device) NewBlockingEvent() (driver.Event, error) { return d.newEvent(cu.BlockingEvent) }

func (e *event) Sleep(ctx context.Context) error {
	sleepers.Add(1)
	defer sleepers.Add(-1)
	for start := time.Now(); ; {
		if done, err := e.Query(); done || err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		pause := sleepAfter(time.Since(start), max(1, sleepers.Load()-sleepingThreads.Load()))
		if !e.sleepOnThread(pause) {
			time.Sleep(pause)
		}
	}
}

// sleepOnThread waits for an interrupt, or through a pause too short for Go's timers, and reports
// whether it did.
func (e *event) sleepOnThread(pause time.Duration) bool {
	defer sleepingThreads.Add(-1)
	switch {
	case sleepingThreads.Add(1) > maxSleepingThreads:
		return false
	case e.interrupts && pause >= interruptFrom:
		return e.device.context().SynchronizeEvent(e.handle) == cu.OK // the next query meets a fault again
	case pause < time.Millisecond:
		duration := unix.NsecToTimespec(int64(pause))
		_ = unix.Nanosleep(&duration, nil) // a signal only makes the next poll early
		return true
	}
	return false
}

// sleepAfter lengthens a wait by about 2% for each that polls, and in the end has all of them
// together poll 125 times a second.
func sleepAfter(waited time.Duration, polling int64) time.Duration {
	each := min((waited+time.Millisecond)/48, 8*time.Millisecond)
	return min(each*time.Duration(polling), 250*time.Millisecond)
}
