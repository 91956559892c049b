package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/ipc"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/share"
)

// IPCHandle names a buffer or an event to the other processes of this user and machine. It is a short
// line of text, which any of them may open, any number of times, while its maker has what it names.
type IPCHandle string

// IPCConfig describes a buffer's handle.
type IPCConfig struct {
	// Keep holds the memory until the handle has first been opened, even if the buffer is freed.
	Keep bool
	// Current answers [ErrAskLibraries], as in a [LibraryStreams].
	Current *[8]uintptr
}

func init() { share.Backends = []*driver.Backend{cuda.Backend, cpu.Backend} }

// IPCHandle returns a handle to the buffer's bytes, which must be device memory. It covers the whole
// allocation that a view is part of, and no other. The first call may move the allocation to pages of
// its own, and fails if it would have to after the address has been given out.
func (b *Buffer) IPCHandle(ctx context.Context, config IPCConfig) (IPCHandle, error) {
	text, err := share.ExportBuffer(ctx, b.impl(), share.Config(config))
	if err != nil {
		return "", fault.During(fault.Spell("IPCHandle", "ipc_handle"), err)
	}
	return IPCHandle(text), nil
}

// IPCHandle returns a handle to an event that was made with [EventConfig] Interprocess.
func (e *Event) IPCHandle() (IPCHandle, error) {
	text, err := share.ExportEvent(e.impl())
	return IPCHandle(text), fault.During(fault.Spell("IPCHandle", "ipc_handle"), err)
}

// Device returns the handle's device, whose index may be another in this process.
func (h IPCHandle) Device() (*Device, error) {
	_, d, err := h.locate()
	return d, duringOpen(err)
}

// OpenBuffer returns a buffer over the same bytes. Its uses follow the work that was pending on them when
// the handle was made. The memory lasts until every process has freed it or ended.
func (h IPCHandle) OpenBuffer(ctx context.Context) (*Buffer, error) {
	parsed, d, err := h.locate()
	if err != nil {
		return nil, duringOpen(err)
	}
	b, err := share.OpenBuffer(ctx, d.impl(), parsed)
	return (*Buffer)(b), duringOpen(err)
}

// OpenEvent returns the same event. Any process may record it, and a wait is for the latest record.
func (h IPCHandle) OpenEvent(ctx context.Context) (*Event, error) {
	parsed, d, err := h.locate()
	if err != nil {
		return nil, duringOpen(err)
	}
	e, err := share.OpenEvent(ctx, d.impl(), parsed)
	return (*Event)(e), duringOpen(err)
}

func (h IPCHandle) locate() (*ipc.Handle, *Device, error) {
	parsed, backend, index, err := share.Locate(string(h))
	if err != nil {
		return nil, nil, err
	}
	d, err := deviceName{backend, index}.open()
	return parsed, d, err
}

func duringOpen(err error) error { return fault.During(fault.Spell("open handle", "from_ipc"), err) }

// InBuffer reports whether size bytes at an address that was given out are device memory of one of this
// runtime's buffers. An import of them then has an [IPCHandle]. For bindings.
func InBuffer(address uintptr, size int) bool { return share.InBuffer(address, size) }

// FinishSharedWork waits for the queued writes to shared memory, and for the records of interprocess
// events. Other processes would lose those, so a program that shares calls it before it ends.
func FinishSharedWork(ctx context.Context) error {
	return fault.During("finish shared work", share.FinishWork(ctx))
}

// PrepareExit ends the runtime's background calls to the driver for good. A program that embeds
// this package and leaves through C's exit calls it first, because the driver's exit handlers
// must not run beside them. A Go program has no need to. For bindings.
func PrepareExit() {
	reclaim.StopBackgroundCalls()
	StopCleanup()
	queue.ShowSanitizerAll()
}

// StopCleanup is the part of [PrepareExit] that leaves every call working: what is closed from now
// on goes back to the driver only with the process. For bindings.
func StopCleanup() { reclaim.Stop() }
