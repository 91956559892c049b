package extalloc

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
)

// deviceFencePatience is how long a new device fence may take to pass before the device counts as
// busy. Even an idle one needs a moment, and a request that gave up at once would grow the pool.
const deviceFencePatience = time.Millisecond

// deviceFences numbers, from 1, the fences that stand for all work on a device, on streams that we
// have never heard of too. At most one is in flight.
type deviceFences struct {
	placed, passed atomic.Uint64

	// mu is held across questions to the driver.
	mu      lock.Mutex[lock.DeviceFence]
	pending driver.Fence
}

// next returns the number of the first fence that will cover the work queued so far.
func (f *deviceFences) next() uint64 { return f.placed.Load() + 1 }

// pollDeviceFence learns whether the fence in flight has passed and, while fence number wanted has
// not, places another if it may. It returns the one in flight, if any, and whether that is new.
func pollDeviceFence(d *queue.Device, wanted uint64) (pending driver.Fence, fresh bool, err error) {
	f := &stateOf(d).fences
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pending != nil {
		done, err := f.pending.Query()
		if !done && err == nil {
			return f.pending, false, nil
		}
		if f.pending = nil; err != nil {
			return nil, false, d.Note(err)
		}
		f.passed.Store(f.placed.Load())
	}
	// It would spoil a capture, and behind a gate hold up a hardware queue that streams share.
	if f.passed.Load() >= wanted || semaphore.AnyGateClosed() || capturesForeignWork(d) {
		return nil, false, nil
	}
	f.placed.Add(1)
	if overseer, ok := d.Raw().(driver.DeviceFencer); ok {
		f.pending, err = overseer.FenceAll()
	} else {
		f.pending = driver.InBackground(func() error { return d.Raw().Synchronize(context.Background()) })
	}
	return f.pending, true, d.Note(err)
}

// capturesForeignWork reports whether the driver is known to capture on some stream of the device.
func capturesForeignWork(d *queue.Device) bool {
	return InForeignCapture(memory.ManagerOf(d)) || slices.ContainsFunc(d.Queues(), (*queue.Queue).ForeignCapture)
}

// hastenDeviceFence has fence number wanted pass if the device is idle. A fault is not lost: the
// device keeps it for the next call.
func hastenDeviceFence(d *queue.Device, wanted uint64) {
	if pending, fresh, _ := pollDeviceFence(d, wanted); fresh && pending != nil {
		ctx, cancel := context.WithTimeout(context.Background(), deviceFencePatience)
		defer cancel()
		if pending.Wait(ctx) == nil {
			_, _, _ = pollDeviceFence(d, 0)
		}
	}
}

// awaitDeviceFence waits until fence number wanted has passed. It reports false at once if that
// might never be, which is beside a closed gate or a capture.
func awaitDeviceFence(ctx context.Context, d *queue.Device, wanted uint64) (bool, error) {
	for {
		pending, _, err := pollDeviceFence(d, wanted)
		if passed := stateOf(d).fences.passed.Load() >= wanted; passed || pending == nil || semaphore.AnyGateClosed() {
			return passed, err
		}
		if err := pending.Wait(ctx); err != nil {
			return false, d.Note(err)
		}
	}
}
