package cuda

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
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
	allWork      driver.Event // FenceAll's

	helpers helpers
	words   xslices.Stack[uintptr] // the idle ones; see takeWord
	prints  atomic.Bool            // some module has used printf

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
	all, err := d.NewEvent(false)
	if err != nil {
		return err
	}
	defer all.Destroy()
	fence, err := d.fenceAll(all)
	if err != nil {
		return err
	}
	return cmp.Or(fence, driver.Fence(all)).Wait(ctx) // an event that was never recorded still meets a fault
}

// FenceAll is Synchronize without the wait.
func (d *device) FenceAll() (fence driver.Fence, err error) {
	if d.allWork == nil {
		if d.allWork, err = d.NewEvent(false); err != nil {
			return nil, err
		}
	}
	return d.fenceAll(d.allWork)
}

// fenceAll makes the event stand for the whole context, unless the device has a driver capture.
func (d *device) fenceAll(all driver.Event) (driver.Fence, error) {
	d.captureGuard.RLock()
	if d.captures > 0 {
		d.captureGuard.RUnlock()
		return nil, nil
	}
	status := d.context.RecordAll(all.(*event).handle)
	if status == cu.NeedsNewerDriver || status == cu.NotSupported {
		// Before CUDA 12.5, the only such wait spins and cannot be interrupted.
		return driver.InBackground(func() error {
			defer d.captureGuard.RUnlock()
			return check(d.context.Synchronize(), "waiting for the device")
		}), nil
	}
	if d.captureGuard.RUnlock(); status != cu.OK {
		return nil, check(status, "waiting for the device")
	}
	return all, nil
}
