package cuda

import (
	"fmt"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

func (d *device) Available() (int64, error) {
	available, status := d.context().Available()
	return available, check(status, "asking for the free memory")
}

func (d *device) Allocate(kind driver.MemoryKind, size int64) (uintptr, error) {
	// The driver would try to pin, or promise, more than the machine has, and the kernel would
	// answer by killing the process.
	address, status := uintptr(0), cu.OutOfMemory
	switch {
	case kind == driver.DeviceMemory && size <= d.info.TotalMemory:
		address, status = d.context().AllocateDevice(size)
	case kind == driver.PinnedMemory && size <= hostmem.Installed():
		address, status = d.context().AllocatePinned(size)
	case kind == driver.ManagedMemory && size <= hostmem.Installed()+d.info.TotalMemory:
		address, status = d.context().AllocateManaged(size)
	}
	if status != cu.OK {
		return 0, check(status, fmt.Sprintf("allocating %d bytes of %v memory", size, kind))
	}
	return address, nil
}

func (d *device) Free(kind driver.MemoryKind, address uintptr, _ int64) error {
	if kind == driver.PinnedMemory {
		return check(d.context().FreePinned(address), "freeing pinned memory")
	}
	return check(d.context().Free(address), "freeing memory")
}

func (d *device) PageSize() int64 { return d.pageSize }

func (d *device) Reserve(size int64) (uintptr, error) {
	address, status := d.context().Reserve(size)
	return address, check(status, "reserving addresses")
}

func (d *device) Unreserve(address uintptr, size int64) error {
	return check(d.context().Unreserve(address, size), "returning addresses")
}

func (d *device) Map(address uintptr, size int64) error {
	rdma := d.rdma.Load()
	status := d.context().Map(d.gpu, address, size, rdma)
	if rdma && status != cu.OK && status != cu.OutOfMemory { // a container or a virtual GPU may not allow what the device has
		status = d.context().Map(d.gpu, address, size, false)
		d.rdma.Store(status != cu.OK)
	}
	if status == cu.OK {
		if status = d.shareWithPeers(address, size); status != cu.OK {
			d.context().Unmap(address, size)
		}
	}
	return check(status, "mapping device memory")
}

func (d *device) Unmap(address uintptr, size int64) error {
	d.peers.forget(address)
	return check(d.context().Unmap(address, size), "unmapping device memory")
}
