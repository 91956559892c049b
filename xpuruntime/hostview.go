package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

// Read copies the buffer to an array of its shape and type. It first waits for the work that this
// runtime has queued to write those bytes, on any stream, and for the streams on which other
// libraries have them.
func (b *Buffer) Read(ctx context.Context, dst HostArray) error {
	return fault.During("read buffer", b.read(ctx, dst))
}

func (b *Buffer) read(ctx context.Context, dst HostArray) error {
	host, r, err := dst.pair(b, nil, false)
	if err != nil {
		return err
	}
	if err := checkHostWait(); err != nil {
		return err
	}
	if err := b.holdForHost(ctx, hostReads); err != nil {
		return err
	}
	defer b.memory.releaseHold()
	span := b.profileRead()
	err = r.download(ctx, host)
	span.end(err == nil)
	return err
}

// A hostUse is what the host wants a buffer's bytes for.
type hostUse uint8

const (
	hostReads   hostUse = iota
	hostViews           // it reads them now, and may write
	hostBorrows         // another library may do either, at any time
)

// holdForHost adds a hold on the memory, and waits for the buffer's queued writers, and its
// readers too if the host may write.
func (b *Buffer) holdForHost(ctx context.Context, use hostUse) error {
	memory, readers := b.memory, use != hostReads
	c := captureOnThisThread()
	ledger.Lock()
	err := b.checkOpen()
	if err == nil && c != nil && c.holdsBytesOf(b) {
		err = fault.New(ErrCapture, "the open capture uses this buffer, and its work has not run; "+
			"use it from the host before the capture, or between replays")
	}
	if err == nil && use != hostBorrows && memory.lacksValue(b.offset, b.bytes) {
		err = errUnwritten
	}
	if err != nil {
		ledger.Unlock()
		return err
	}
	if use != hostReads {
		memory.noteWritten(b.offset, b.bytes)
	}
	memory.holds++
	memory.exposed = true
	points := memory.pending(nil, b.offset, b.bytes, readers)
	foreign := b.foreignQueues(readers)
	work := memory.awaited(b.offset, b.bytes, readers)
	ledger.Unlock()

	err = memory.device.failure()
	for i := 0; i < len(points) && err == nil; i++ {
		err = waitFor(ctx, points[i])
	}
	if err == nil {
		err = drainForeign(ctx, foreign)
	}
	work.finishedIf(err == nil)
	if err != nil {
		memory.releaseHold()
	}
	return err
}

func (a *allocation) releaseHold() {
	ledger.Lock()
	defer ledger.Unlock()
	a.unhold()
}

// HostView is the host's direct access to a pinned or managed buffer. It keeps the memory, even
// after the buffer is freed, until it is closed.
type HostView struct {
	memory  *allocation // nil once closed; guarded by the ledger
	address uintptr
	size    int
}

// HostView waits for all the work that this runtime has queued on the buffer's bytes, and returns
// them. Access through the view is not ordered against work queued later.
func (b *Buffer) HostView(ctx context.Context) (*HostView, error) {
	var err error
	if b.Kind() == DeviceMemory && !b.Closed() {
		err = fault.New(ErrValue, "the host cannot view device memory; copy it, or allocate pinned or managed memory")
	} else {
		err = b.holdForHost(ctx, hostViews)
	}
	if err != nil {
		return nil, fault.During("host_view", err)
	}
	ledger.Lock()
	b.publish()
	ledger.Unlock()
	return &HostView{memory: b.memory, address: b.address(), size: b.bytes}, nil
}

// Bytes returns the memory, which must not be used after Close.
func (v *HostView) Bytes() []byte { return hostmem.Bytes(v.address, v.size) }

// Address returns where the memory lies.
func (v *HostView) Address() uintptr { return v.address }

// Close ends the view.
func (v *HostView) Close() {
	ledger.Lock()
	defer ledger.Unlock()
	if v.memory != nil {
		v.memory.unhold()
		v.memory = nil
	}
}
