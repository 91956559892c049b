package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcheck"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// Device is a GPU, on its primary context, or a CPU device. [OpenDevice] returns one.
type Device queue.Device

// DeviceInfo holds the facts about a device.
type DeviceInfo = driver.Info

// String returns the device's spec, such as "cuda:0".
func (d *Device) String() string { return d.impl().String() }

// Kind returns "cuda" or "cpu".
func (d *Device) Kind() string { return d.impl().Kind() }

// Index returns the device's number among those of its kind.
func (d *Device) Index() int { return d.impl().Index() }

// Info returns the facts about the device.
func (d *Device) Info() DeviceInfo { return d.impl().Info() }

// PriorityRange returns the least and the most urgent stream priority; lower is more urgent. A GPU tells
// only once it is open.
func (d *Device) PriorityRange() (least, greatest int, err error) {
	least, greatest, err = d.impl().Raw().PriorityRange()
	return least, greatest, fault.During("priority range", err)
}

// CanAccessPeer reports whether d addresses other's memory, so that copies between the two avoid the host.
// The runtime enables that itself, once both are in use.
func (d *Device) CanAccessPeer(other *Device) bool {
	if other == nil || other == d || !d.impl().Reaches(other.impl()) {
		return false
	}
	return d.impl().Context() == nil || d.impl().Context().CanAccessPeer(other.impl().Raw())
}

// PushContext makes a GPU current on the calling thread, for another library's calls, until PopContext.
// The goroutine must be locked to its thread. On the CPU device both do nothing. For bindings.
func (d *Device) PushContext() error {
	if gpu := d.impl().Context(); gpu != nil {
		return fault.During("push context", gpu.PushContext())
	}
	return nil
}

// PopContext undoes a PushContext that succeeded. For bindings.
func (d *Device) PopContext() {
	if gpu := d.impl().Context(); gpu != nil {
		gpu.PopContext()
	}
}

// FreeMemory returns the bytes that the driver could still provide. The cache is not among them.
func (d *Device) FreeMemory() (int64, error) {
	free, err := d.impl().Raw().Available()
	return free, fault.During("free memory", d.impl().Note(err))
}

// Memory returns the device's one memory manager.
func (d *Device) Memory() *MemoryManager { return (*MemoryManager)(memory.ManagerOf(d.impl())) }

// DefaultStream returns CUDA's legacy stream, which orders itself against every blocking stream.
func (d *Device) DefaultStream() *Stream { return (*Stream)(d.impl().DefaultStream()) }

// Synchronize waits for all work on the device, other libraries' included. While another thread
// captures, it waits only for this runtime's other streams.
func (d *Device) Synchronize(ctx context.Context) error {
	if err := d.impl().Synchronize(ctx); err != nil {
		return fault.During("synchronize device", err)
	}
	return kernelcheck.Overdue()
}

// Locate returns the kind of memory at an address that CUDA knows, and its device. Pinned and
// managed memory count as d's.
func (d *Device) Locate(address uintptr) (*Device, MemoryKind, error) {
	interop, ok := d.impl().Raw().(driver.Interop)
	if !ok {
		return nil, 0, fault.During("locate", fault.New(ErrValue, "%s knows no addresses; ask a GPU", d))
	}
	kind, index, err := interop.Locate(address)
	if err != nil {
		return nil, 0, fault.During("locate", d.impl().Note(err))
	}
	owner, err := deviceName{cuda.Backend, index}.open()
	return owner, kind, fault.During("locate", err)
}
