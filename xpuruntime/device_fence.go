package xpuruntime

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// deviceFencePatience is how long a new device fence may take to pass before the device counts as
// busy. Even an idle one needs a moment, and a request that gave up at once would grow the pool.
const deviceFencePatience = time.Millisecond

// deviceFences numbers, from 1, the fences that stand for all work on a device, on streams that we
// have never heard of too. At most one is in flight.
type deviceFences struct {
	placed, passed atomic.Uint64

	// mu is held across questions to the driver, and is taken before lending.
	mu      sync.Mutex
	pending driver.Fence
}

// next returns the number of the first fence that will cover the work queued so far.
func (f *deviceFences) next() uint64 { return f.placed.Load() + 1 }

// pollDeviceFence learns whether the fence in flight has passed and, while fence number wanted has
// not, places another if it may. It returns the one in flight, if any, and whether that is new.
func (d *Device) pollDeviceFence(wanted uint64) (pending driver.Fence, fresh bool, err error) {
	f := &d.fences
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pending != nil {
		done, err := f.pending.Query()
		if !done && err == nil {
			return f.pending, false, nil
		}
		if f.pending = nil; err != nil {
			return nil, false, d.note(err)
		}
		f.passed.Store(f.placed.Load())
	}
	// It would spoil a capture, and behind a gate hold up a hardware queue that streams share.
	if f.passed.Load() >= wanted || closedGates.Load() > 0 || d.capturesForeignWork() {
		return nil, false, nil
	}
	f.placed.Add(1)
	if overseer, ok := d.raw.(driver.Overseer); ok {
		f.pending, err = overseer.FenceAll()
	} else {
		f.pending = driver.InBackground(func() error { return d.raw.Synchronize(context.Background()) })
	}
	return f.pending, true, d.note(err)
}

// capturesForeignWork reports whether the driver is known to capture on some stream of the device.
func (d *Device) capturesForeignWork() bool {
	return d.memory.InForeignCapture() ||
		slices.ContainsFunc(liveQueues(), func(q *queue) bool { return q.device == d && q.foreignCapture() })
}

// hastenDeviceFence has fence number wanted pass if the device is idle. A fault is not lost: the
// device keeps it for the next call.
func (d *Device) hastenDeviceFence(wanted uint64) {
	if pending, fresh, _ := d.pollDeviceFence(wanted); fresh && pending != nil {
		ctx, cancel := context.WithTimeout(context.Background(), deviceFencePatience)
		defer cancel()
		if pending.Wait(ctx) == nil {
			_, _, _ = d.pollDeviceFence(0)
		}
	}
}

// awaitDeviceFence waits until fence number wanted has passed. It reports false at once if that
// might never be, which is beside a closed gate or a capture.
func (d *Device) awaitDeviceFence(ctx context.Context, wanted uint64) (bool, error) {
	for {
		pending, _, err := d.pollDeviceFence(wanted)
		if passed := d.fences.passed.Load() >= wanted; passed || pending == nil || closedGates.Load() > 0 {
			return passed, err
		}
		if err := pending.Wait(ctx); err != nil {
			return false, d.note(err)
		}
	}
}
