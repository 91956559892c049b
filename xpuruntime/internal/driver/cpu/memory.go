package cpu

import (
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

const (
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS

	maxReservation = 1 << 47 // the address space
)

// committed is the memory that all CPU devices have handed out. The system counts a page only
// once it is touched, and would promise far more than it has.
var committed atomic.Int64

func (d *device) Available() (int64, error) {
	if err := d.err(); err != nil {
		return 0, err
	}
	_, available := hostmem.Room()
	return max(0, min(available, d.info.TotalMemory-committed.Load())), nil
}

func (d *device) Allocate(_ driver.MemoryKind, size int64) (uintptr, error) {
	if err := d.commit(size); err != nil {
		return 0, err
	}
	address, err := mapAligned(size, readWrite)
	if err != nil {
		committed.Add(-size)
		return 0, systemError("allocate", size, err)
	}
	hostmem.AdviseHugePages(hostmem.Bytes(address, int(size)))
	return address, nil
}

// Free keeps the memory of a failed device, whose other kernels may still be running.
func (d *device) Free(_ driver.MemoryKind, address uintptr, size int64) error {
	if err := d.Unreserve(address, size); err != nil {
		return err
	}
	committed.Add(-size)
	return nil
}

func (d *device) PageSize() int64 { return hostmem.HugePage }

func (d *device) Reserve(size int64) (uintptr, error) {
	if err := d.err(); err != nil {
		return 0, err
	}
	address, err := mapAligned(size, unix.PROT_NONE)
	return address, systemError("reserve", size, err)
}

func (d *device) Unreserve(address uintptr, size int64) error {
	if err := d.err(); err != nil {
		return err
	}
	return systemError("release", size, unix.MunmapPtr(hostmem.Pointer(address), uintptr(size)))
}

func (d *device) Map(address uintptr, size int64) error {
	if err := d.commit(size); err != nil {
		return err
	}
	memory := hostmem.Bytes(address, int(size))
	if err := unix.Mprotect(memory, readWrite); err != nil {
		committed.Add(-size)
		return systemError("map", size, err)
	}
	hostmem.AdviseHugePages(memory)
	return nil
}

func (d *device) Unmap(address uintptr, size int64) error {
	if err := d.err(); err != nil {
		return err
	}
	_, err := unix.MmapPtr(-1, 0, hostmem.Pointer(address), uintptr(size), unix.PROT_NONE, anonymous|unix.MAP_FIXED)
	if err == nil {
		committed.Add(-size)
	}
	return systemError("unmap", size, err)
}

func (d *device) commit(size int64) error {
	available, err := d.Available()
	if err != nil {
		return err
	}
	if size > available {
		return fault.New(fault.OutOfMemory, "the host cannot provide %d bytes: %d are available", size, available)
	}
	committed.Add(size)
	return nil
}

// mapAligned maps size bytes, starting on a huge page if they can fill one.
func mapAligned(size int64, protection int) (uintptr, error) {
	if size > maxReservation {
		return 0, unix.ENOMEM
	}
	page := uintptr(os.Getpagesize())
	length, alignment := roundUp(uintptr(size), page), page
	if length >= hostmem.HugePage {
		alignment = hostmem.HugePage
	}
	slack := alignment - page
	mapping, err := unix.MmapPtr(-1, 0, nil, length+slack, protection, anonymous)
	if err != nil {
		return 0, err
	}
	start := roundUp(uintptr(mapping), alignment)
	// Slack that cannot be trimmed costs only addresses.
	head := start - uintptr(mapping)
	if head > 0 {
		_ = unix.MunmapPtr(mapping, head)
	}
	if head < slack {
		_ = unix.MunmapPtr(hostmem.Pointer(start+length), slack-head)
	}
	return start, nil
}

func roundUp(n, unit uintptr) uintptr { return (n + unit - 1) / unit * unit }

func systemError(verb string, size int64, err error) error {
	if err == nil {
		return nil
	}
	kind := fault.Device
	if errors.Is(err, unix.ENOMEM) {
		kind = fault.OutOfMemory
	}
	return fault.New(kind, "the host cannot %s %d bytes: %v", verb, size, err)
}
