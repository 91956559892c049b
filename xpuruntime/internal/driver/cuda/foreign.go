package cuda

import (
	"os"

	"golang.org/x/sys/unix"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

func (d *device) ImportStream(handle uintptr) (driver.ForeignStream, error) {
	if !couldBeHandle(handle) {
		return driver.ForeignStream{}, fault.New(fault.Value, "%#x is not a CUDA stream; pass the handle of a live one", handle)
	}
	s := &stream{d, d.context(), cu.Stream(handle)}
	if s.ForeignCapture() {
		return driver.ForeignStream{Stream: s, NonBlocking: true}, nil // a question could spoil the capture
	}
	facts, status := d.context().DescribeStream(s.handle)
	return driver.ForeignStream{
		Stream: s, Priority: facts.Priority, NonBlocking: facts.NonBlocking, Elsewhere: facts.Context != d.context(),
	}, check(status, "asking about another library's stream")
}

// couldBeHandle rules out the numbers that the driver would crash on: it follows a handle as a pointer.
func couldBeHandle(handle uintptr) bool {
	page := handle &^ uintptr(os.Getpagesize()-1)
	_, _, failure := unix.Syscall(unix.SYS_MSYNC, page, 1, unix.MS_ASYNC)
	return handle%8 == 0 && page != 0 && failure != unix.ENOMEM
}

func (d *device) Locate(address uintptr) (driver.MemoryKind, int, error) {
	// Another GPU's memory is no reason to open this one.
	place, _, status := cu.Context(d.primary.Load()).Locate(address, address)
	if !d.Opened() && place.Residence != cu.OnDevice {
		place, _, status = d.context().Locate(address, address)
	}
	switch {
	case status != cu.OK:
		return 0, 0, check(status, "asking where an address lies")
	case place.Residence == cu.OnDevice:
		return driver.DeviceMemory, place.Index, nil
	case place.Residence == cu.Pinned:
		return driver.PinnedMemory, d.index, nil
	case place.Residence == cu.Managed:
		return driver.ManagedMemory, d.index, nil
	}
	return 0, 0, fault.New(fault.Value, "CUDA has no memory at %#x; pass an array that is alive and on a GPU", address)
}

// recordAcrossContexts records e behind another library's stream, which takes only events of its own
// context. A wait may cross contexts, so a stream of ours passes the record on.
func (s *stream) recordAcrossContexts(e *event) cu.Status {
	ours := e.device.context()
	facts, status := ours.DescribeStream(s.handle)
	if status != cu.OK || facts.Context == ours {
		return cu.InvalidHandle
	}
	theirs, status := facts.Context.NewEvent(cu.PlainEvent)
	if status != cu.OK {
		return status
	}
	defer facts.Context.DestroyEvent(theirs)
	between, status := ours.NewStream(0, true)
	if status != cu.OK {
		return status
	}
	defer ours.DestroyStream(between)
	if status = facts.Context.Record(s.handle, theirs); status == cu.OK {
		status = ours.WaitEvent(between, theirs)
	}
	if status == cu.OK {
		status = ours.Record(between, e.handle)
	}
	return status
}
