package cuda

import (
	"context"
	"sync"
	"sync/atomic"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// device is a GPU's primary context, which is retained for the life of the process.
type device struct {
	index    int
	gpu      cu.Device
	context  cu.Context
	info     driver.Info
	maxPitch int64
	pageSize int64
	migrates bool // managed memory can be prefetched

	legacy stream

	captureGuard sync.RWMutex // read-held by a wait for the whole context, which would spoil a driver capture
	captures     int
	allWork      *event // FenceAll's

	helpers helpers
	words   wordPool
	prints  atomic.Bool // some module has used printf

	slots      slots
	unsignaled atomic.Int64
}

func newDevice(index int) (*device, error) {
	const doing = "opening the GPU"
	gpu, name, memory, status := cu.DescribeDevice(index)
	if status != cu.OK {
		return nil, check(status, doing)
	}
	d := &device{
		index: index, gpu: gpu,
		maxPitch: int64(gpu.Attribute(cu.MaxPitch)),
		migrates: gpu.Attribute(cu.ConcurrentManagedAccess) != 0,
		info: driver.Info{
			Name: name, TotalMemory: memory, Processors: gpu.Attribute(cu.Multiprocessors),
			Major: gpu.Attribute(cu.CapabilityMajor), Minor: gpu.Attribute(cu.CapabilityMinor),
			MaxSharedMemory: gpu.Attribute(cu.MaxSharedMemoryOptIn),
		},
	}
	if d.context, status = gpu.RetainPrimaryContext(); status != cu.OK {
		return nil, check(status, doing)
	}
	if d.info.LeastPriority, d.info.GreatestPriority, status = d.context.PriorityRange(); status != cu.OK {
		return nil, check(status, doing)
	}
	if gpu.Attribute(cu.VirtualMemory) != 0 {
		d.pageSize, _ = d.context.PageSize(gpu) // 0, for no virtual memory, if the driver refuses
	}
	d.legacy = stream{d, d.context, cu.LegacyStream}
	return d, nil
}

func (d *device) Info() driver.Info { return d.info }

func (d *device) LegacyStream() driver.Stream { return &d.legacy }

// Synchronize waits on an event that stands for the whole context. Like every wait for the whole
// device, it fails in another library's capture, and spoils it.
func (d *device) Synchronize(ctx context.Context) error {
	all, err := d.newEvent(false)
	if err != nil {
		return err
	}
	defer all.Destroy()
	switch status := d.withoutCaptures(func() cu.Status { return d.context.RecordAll(all.handle) }); status {
	case cu.OK:
		return all.Wait(ctx)
	case cu.NeedsNewerDriver, cu.NotSupported:
		// Before CUDA 12.5, the only such wait spins and cannot be interrupted.
		return driver.InBackground(func() error {
			return check(d.withoutCaptures(d.context.Synchronize), "waiting for the device")
		}).Wait(ctx)
	default:
		return check(status, "waiting for the device")
	}
}

// FenceAll is Synchronize without the wait.
func (d *device) FenceAll() (fence driver.Fence, err error) {
	if d.allWork == nil {
		if d.allWork, err = d.newEvent(false); err != nil {
			return nil, err
		}
	}
	d.captureGuard.RLock()
	if d.captures > 0 {
		d.captureGuard.RUnlock()
		return nil, nil
	}
	status := d.context.RecordAll(d.allWork.handle)
	if status == cu.NeedsNewerDriver || status == cu.NotSupported {
		return driver.InBackground(func() error {
			defer d.captureGuard.RUnlock()
			return check(d.context.Synchronize(), "waiting for the device")
		}), nil
	}
	if d.captureGuard.RUnlock(); status != cu.OK {
		return nil, check(status, "waiting for the device")
	}
	return d.allWork, nil
}

// withoutCaptures makes a call unless the device has a driver capture.
func (d *device) withoutCaptures(call func() cu.Status) cu.Status {
	d.captureGuard.RLock()
	defer d.captureGuard.RUnlock()
	if d.captures > 0 {
		return cu.OK
	}
	return call()
}
