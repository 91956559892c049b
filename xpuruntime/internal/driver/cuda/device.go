package cuda

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// device is a GPU. Its first use retains its primary context, for the life of the process.
type device struct {
	primary  atomic.Uintptr // see context
	index    int
	gpu      cu.Device
	info     driver.Info
	maxPitch int64
	pageSize int64
	migrates bool        // managed memory can be prefetched
	rdma     atomic.Bool // mapped memory is made for network cards too

	least, greatest int // stream priorities, once it is open
	peers           peers

	legacy stream

	captureGuard sync.RWMutex // read-held by a wait for the whole context, which would spoil a driver capture
	captures     int
	allWork      driver.Event // FenceAll's

	helpers helpers
	words   xslices.Stack[uintptr] // the idle ones; see takeWord
	prints  atomic.Bool            // some module has used printf

	slotsLeft int // see slots
}

func newDevice(index int) (*device, error) {
	gpu, name, memory, status := cu.DescribeDevice(index)
	if status != cu.OK {
		return nil, check(status, "asking about the GPU")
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
	d.info.ExclusiveManagedMemory = !d.migrates
	d.rdma.Store(gpu.Attribute(cu.MappedRDMA) != 0)
	if gpu.Attribute(cu.VirtualMemory) != 0 {
		if d.pageSize, status = cu.NoContext.PageSize(gpu); status != cu.OK {
			d.pageSize, _ = gpu.RetainPrimaryContext().PageSize(gpu) // 0, for no virtual memory, if the driver refuses
		}
	}
	d.legacy = stream{d, cu.NoContext, cu.LegacyStream}
	return d, nil
}

// context returns the primary context, which it opens if need be. If the driver refuses, the call that
// is made in it fails with the reason.
func (d *device) context() cu.Context {
	if primary := d.primary.Load(); primary != 0 {
		return cu.Context(primary)
	}
	return d.openContext()
}

// inUse lists the devices that are open. Its lock is held while one opens.
var inUse struct {
	sync.Mutex
	devices atomic.Pointer[[]*device]
}

func openDevices() []*device {
	if devices := inUse.devices.Load(); devices != nil {
		return *devices
	}
	return nil
}

func (d *device) openContext() cu.Context {
	inUse.Lock()
	defer inUse.Unlock()
	if d.Opened() {
		return d.context()
	}
	primary := d.gpu.RetainPrimaryContext()
	if primary.Status() != cu.OK {
		return primary
	}
	d.least, d.greatest, _ = primary.PriorityRange() // a fault meets the caller too
	for _, other := range openDevices() {
		d.peers.admit(d, primary, other, other.context())
		other.peers.admit(other, other.context(), d, primary)
	}
	d.primary.Store(uintptr(primary))
	inUse.devices.Store(new(append(slices.Clone(openDevices()), d)))
	d.readyForUnsignaled()
	return primary
}

func (d *device) Open() error { return check(d.context().Status(), "opening the GPU") }

func (d *device) Opened() bool { return d.primary.Load() != 0 }

func (d *device) PriorityRange() (least, greatest int, err error) {
	if err := d.Open(); err != nil {
		return 0, 0, err
	}
	return d.least, d.greatest, nil
}

func (d *device) Info() driver.Info { return d.info }

func (d *device) LegacyStream() driver.Stream { return &d.legacy }

// Synchronize waits on an event that stands for the whole context. Like every wait for the whole
// device, it fails in another library's capture, and spoils it.
func (d *device) Synchronize(ctx context.Context) error {
	if !d.Opened() && !d.gpu.HasContext() {
		return nil
	}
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
	status := d.context().RecordAll(all.(*event).handle)
	if status == cu.NeedsNewerDriver || status == cu.NotSupported {
		// Before CUDA 12.5, the only such wait spins and cannot be interrupted.
		return driver.InBackground(func() error {
			defer d.captureGuard.RUnlock()
			return check(d.context().Synchronize(), "waiting for the device")
		}), nil
	}
	if d.captureGuard.RUnlock(); status != cu.OK {
		return nil, check(status, "waiting for the device")
	}
	return all, nil
}
