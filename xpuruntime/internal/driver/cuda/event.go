package cuda

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

type event struct {
	device *device
	handle cu.Event

	interrupts bool // it is a blocking event
}

func (d *device) NewEvent(timing bool) (driver.Event, error) {
	if timing {
		return d.newEvent(cu.TimingEvent)
	}
	return d.newEvent(cu.PlainEvent)
}

func (d *device) newEvent(flags cu.EventFlags) (driver.Event, error) {
	handle, status := d.context().NewEvent(flags)
	if status != cu.OK {
		return nil, check(status, "creating an event")
	}
	return &event{device: d, handle: handle, interrupts: flags == cu.BlockingEvent}, nil
}

func (e *event) Query() (bool, error) {
	status := e.device.context().QueryEvent(e.handle)
	if status == cu.OK && e.device.prints.Load() {
		status = e.device.context().FlushOutput(e.handle)
	}
	return e.device.finished(status, "waiting for the GPU")
}

// Wait polls, because the driver's own waits cannot be interrupted.
func (e *event) Wait(ctx context.Context) error {
	var start time.Time
	for {
		if done, err := e.Query(); done || err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if start.IsZero() {
			start = time.Now()
		} else if pause := pauseAfter(time.Since(start)); pause > 0 {
			// time.Sleep rounds up to a millisecond, and parks a thread that came from C at a high cost.
			duration := unix.NsecToTimespec(int64(pause))
			_ = unix.Nanosleep(&duration, nil) // a signal only makes the next poll early
		}
	}
}

// pauseAfter spins through a short wait, and then lengthens a wait by about 3% at most.
func pauseAfter(waited time.Duration) time.Duration {
	if waited < time.Millisecond {
		return 0
	}
	return min(waited/32, time.Millisecond)
}

func (e *event) Since(start driver.Event) (float64, error) {
	milliseconds, status := e.device.context().Elapsed(start.(*event).handle, e.handle)
	return milliseconds, check(status, "reading the time between events")
}

func (e *event) Destroy() { e.device.context().DestroyEvent(e.handle) }
