package cpu

import (
	"context"
	"sync"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

type event struct {
	device *device
	timing bool

	mu     sync.Mutex // guards record and time
	record mark
	time   time.Time // when record was reached; zero until then
}

func (d *device) NewEvent(timing bool) (driver.Event, error) {
	if err := d.err(); err != nil {
		return nil, err
	}
	return &event{device: d, timing: timing}, nil
}

func (d *device) NewBlockingEvent() (driver.Event, error) { return d.NewEvent(false) }

func (e *event) Query() (bool, error) {
	record, _ := e.current()
	reached := record.reached()
	// Read second: work dropped after a fault also counts as finished.
	if err := e.device.err(); err != nil {
		return false, err
	}
	return reached, nil
}

func (e *event) Wait(ctx context.Context) error {
	record, _ := e.current()
	return e.device.await(ctx, record)
}

func (e *event) Sleep(ctx context.Context) error { return e.Wait(ctx) }

func (e *event) Since(start driver.Event) (float64, error) {
	if err := e.device.err(); err != nil {
		return 0, err
	}
	_, from := start.(*event).current()
	_, to := e.current()
	if from.IsZero() || to.IsZero() {
		return 0, fault.New(fault.Value, "an event has no time; enable timing on both, record them and let them finish")
	}
	return float64(to.Sub(from)) / float64(time.Millisecond), nil
}

func (e *event) Time() time.Time {
	_, reached := e.current()
	return reached
}

func (e *event) Destroy() {}

func (e *event) current() (mark, time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.record, e.time
}

func (e *event) setRecord(record mark) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record, e.time = record, time.Time{}
}

// stamp notes the time just before c advances, unless the event has been recorded again since.
func (e *event) stamp(c *counter) {
	now := time.Now()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.record == (mark{c, c.value.Load() + 1}) {
		e.time = now
	}
}

type hostSemaphore struct{ opened counter }

func (d *device) NewHostSemaphore() (driver.HostSemaphore, error) {
	if err := d.err(); err != nil {
		return nil, err
	}
	return new(hostSemaphore), nil
}

func (h *hostSemaphore) Signal() { h.opened.advance() }
