package transfer

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/profiler"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/timeline"
)

func Read(ctx context.Context, b *memory.Buffer, dst Array) (err error) {
	host, r, err := dst.pair(b, nil, false)
	if err != nil {
		return err
	}
	if err := queue.CheckHostWait(); err != nil {
		return err
	}
	if err := acquireForHost(ctx, b, hostReads); err != nil {
		return err
	}
	defer b.Allocation().Unref()
	if p := profiler.Active(); p != nil {
		timer := p.HostWork(nil, timeline.Span{Kind: timeline.Copy, Name: memory.Direction(b.Allocation(), nil), Bytes: int64(b.Bytes())})
		timer.Begin()
		defer func() { timer.End(err == nil) }()
	}
	return r.Download(ctx, host)
}

// A hostUse is what the host wants a buffer's bytes for.
type hostUse uint8

const (
	hostReads   hostUse = iota
	hostViews           // it reads them now, and may write
	hostExports         // another library may do either, at any time
)

var errHostUseInCall = fault.New(fault.Capture, "the host uses a buffer's memory, which a replay would not; read or write it outside the function")

// graphedCaptureLocked returns this thread's capture if that stands for a call, whose host code no replay runs.
func graphedCaptureLocked() *queue.Capture {
	if c := queue.OwnCaptureLocked(); c != nil && c.StandsFor() != nil {
		return c
	}
	return nil
}

// acquireForHost adds a reference on the memory, and waits for the buffer's queued writers, and its
// readers too if the host may write.
func acquireForHost(ctx context.Context, b *memory.Buffer, use hostUse) error {
	alloc, readers := b.Allocation(), use != hostReads
	lock.State.Lock()
	err := b.CheckOpenLocked()
	// No wait is long enough: any later launch, by any thread or library, would make the view fatal to touch.
	if err == nil && use != hostReads && b.Kind() == driver.ManagedMemory && !alloc.HostAccessible() {
		err = fault.New(fault.Value, "on this system the host may not touch managed memory while any kernel runs on %s; "+
			"copy the buffer, or allocate pinned memory", b.Device())
	}
	if err == nil && b.UsedByOwnCaptureLocked() {
		err = fault.New(fault.Capture, "the open capture uses this buffer, and its work has not run; "+
			"use it from the host before the capture, or between replays")
	}
	if err == nil && graphedCaptureLocked() != nil {
		err = errHostUseInCall
	}
	if err == nil && use != hostExports && alloc.LacksValueLocked(b.Start(), b.Bytes()) {
		err = memory.ErrUnwritten
	}
	if err != nil {
		lock.State.Unlock()
		return err
	}
	if use != hostReads {
		alloc.NoteWrittenLocked(b.Start(), b.Bytes())
	}
	alloc.RefLocked()
	alloc.PinLocked()
	o := b.Operand(readers)
	work, foreign, handedOut := b.PendingLocked(nil, readers), o.ForeignQueuesLocked(), alloc.HandedOutLocked(false)
	addressed, readyAt := alloc.AddressedLocked(), alloc.ReadyAtLocked()
	lock.State.Unlock()

	if err = alloc.Device().Failure(); err == nil {
		err = queue.Await(ctx, work...)
	}
	if err == nil && use == hostExports {
		err = queue.WaitFor(ctx, readyAt) // the CPU device's memory may carry an earlier owner's work
	}
	if err == nil {
		err = drainForeign(ctx, foreign)
	}
	if err == nil && addressed {
		err = drainHandedOut(ctx, alloc.Device(), handedOut)
	}
	if err != nil {
		alloc.Unref()
	}
	return err
}

// HostView is what xpuruntime.HostView stands for.
type HostView struct {
	memory  *memory.Allocation // nil once closed; guarded by lock.State
	address uintptr
	size    int
}

func NewHostView(ctx context.Context, b *memory.Buffer) (*HostView, error) {
	var err error
	if b.Kind() == driver.DeviceMemory && !b.Closed() {
		err = fault.New(fault.Value, "the host cannot view device memory; copy it, or allocate pinned or managed memory")
	} else {
		err = acquireForHost(ctx, b, hostViews)
	}
	if err != nil {
		return nil, fault.During(fault.Spell("HostView", "host_view"), err)
	}
	lock.State.Lock()
	b.NoteViewedLocked()
	lock.State.Unlock()
	return &HostView{memory: b.Allocation(), address: b.Pointer(), size: b.Bytes()}, nil
}

func (v *HostView) Bytes() []byte { return hostmem.Bytes(v.address, v.size) }

func (v *HostView) Address() uintptr { return v.address }

func (v *HostView) Close() {
	lock.State.Lock()
	defer lock.State.Unlock()
	if v.memory != nil {
		v.memory.UnrefLocked()
		v.memory = nil
	}
}

// drainForeign waits for all that other libraries have queued on queues.
func drainForeign(ctx context.Context, queues []*queue.Queue) error {
	for _, q := range queues {
		var err error
		switch {
		case !q.Use(): // given back meanwhile, behind a mark
			if err = queue.WaitFor(ctx, q.Newest()); err == nil {
				continue
			}
			return err
		case q.ForeignCapture():
			err = queue.ErrForeignCapture
		default:
			lock.State.Lock()
			q.ExportLocked() // the handle may have passed to a later Stream
			lock.State.Unlock()
			err = q.Drain(ctx)
		}
		if q.Unuse(); err != nil {
			return err
		}
	}
	return nil
}

// drainHandedOut waits for what other libraries may have queued on memory whose address they know. They
// all know the default stream, but a wait for that, which nobody asked for, must be sure to end.
func drainHandedOut(ctx context.Context, d *queue.Device, queues []*queue.Queue) error {
	if d.SharedWithLibraries() && !stall.Possible() {
		queues = append(queues, d.LegacyQueue())
	}
	return drainForeign(ctx, slices.DeleteFunc(queues, func(q *queue.Queue) bool { return q.Capturing() || q.ForeignCapture() }))
}

// WaitForLibraries waits for the current streams of the libraries that have the buffer's bytes.
func WaitForLibraries(ctx context.Context, b *memory.Buffer, streams *queue.LibraryStreams) error {
	if queue.CheckHostWait() != nil {
		return nil // the read that follows says why
	}
	return eachLibrary(b.Device(), b.Libraries(), &streams.Current, func(q *queue.Queue) error { return drainForeign(ctx, []*queue.Queue{q}) })
}

// eachLibrary calls do for the current stream of each of those libraries.
func eachLibrary(d *queue.Device, libraries uint8, current *[8]uintptr, do func(*queue.Queue) error) error {
	for bit, handle := range current {
		if libraries>>bit&1 == 0 || handle == 0 {
			continue
		}
		q, err := d.UseHandle(handle, false)
		if err == nil {
			if !q.Capturing() && !q.DriverCaptured() && !q.ForeignCapture() { // whose work has yet to be queued
				err = do(q)
			}
			q.Unuse()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// HostAccess orders a read or a write of an array by the host, if it lies in a host view: it returns a
// race that a check finds, and otherwise, if asked, waits for the work that conflicts.
func HostAccess(ctx context.Context, array Array, write, wait bool) error {
	host, err := array.layout()
	if err != nil {
		return err
	}
	op := order.Op{Op: hazard.Op{Name: "the host"}}
	var foreign, handedOut []*queue.Queue
	var operands memory.Operands
	lock.State.Lock()
	o, inUse := memory.ArrayOperandLocked(host, write)
	err = o.CheckViewLocked()
	if c := graphedCaptureLocked(); err == nil && c != nil && o.ConflictsWithCaptureLocked(c) {
		err = errHostUseInCall
	}
	if op.BeginLocked(); inUse && !op.Unordered {
		operands = memory.Operands{o}
		operands.AddUnseenLocked(nil, nil, false)
		foreign, handedOut = o.ForeignQueuesLocked(), o.Memory.HandedOutLocked(false)
	}
	for i := 0; i < len(operands) && err == nil; i++ {
		err = op.ExamineLocked(&operands[i], nil)
	}
	lock.State.Unlock()
	if err != nil || !wait {
		return err
	}
	// A stream that another library shares may be running a kernel that polls this very memory.
	if err = order.Await(ctx, op.Waits); err != nil || len(foreign)+len(handedOut) == 0 || stall.AnyPolling() {
		return err
	}
	return drainForeign(ctx, slices.DeleteFunc(append(foreign, handedOut...), (*queue.Queue).ForeignCapture))
}
