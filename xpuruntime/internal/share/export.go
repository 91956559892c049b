package share

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/ipc"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/transfer"
)

// Config is described at xpuruntime.IPCConfig.
type Config struct {
	Keep    bool
	Current *[8]uintptr
}

// Backends are those whose devices can be named in a handle.
var Backends []*driver.Backend

var errInCapture = fault.New(fault.Capture, "sharing cannot be captured; make and open handles before the capture")

var preparing = turns[*memory.Allocation]{}

// handleOn returns a handle that names only this process and a device.
func handleOn(d *queue.Device) (h *ipc.Handle, err error) {
	h = &ipc.Handle{Backend: d.Kind()}
	backend := backendNamed(h.Backend)
	if backend == nil {
		return nil, errCannotShare(d)
	}
	if h.Device, err = backend.Identify(d.Index()); err == nil {
		h.Server, err = ipc.Listen()
	}
	return h, cmp.Or(d.Failure(), err)
}

func NewEvent(d *queue.Device, timing bool) (*submit.Event, error) {
	if timing {
		return nil, fault.New(fault.Value, "an interprocess event cannot measure time; make a second event for that")
	}
	records, err := ipc.NewEvent()
	if err != nil {
		return nil, err
	}
	return submit.NewInterprocessEvent(d, records), nil
}

func ExportEvent(e *submit.Event) (string, error) {
	if !e.Interprocess() {
		return "", fault.New(fault.Value, "the event is for this process alone; make it with %s",
			fault.Spell("EventConfig.Interprocess", "interprocess=True"))
	}
	records, err := e.Records()
	if err != nil {
		return "", err
	}
	defer records.Release()
	h, err := handleOn(e.Device())
	if err != nil {
		return "", err
	}
	h.Event, h.Offer = true, records.ID()
	return h.String(), nil
}

func ExportBuffer(ctx context.Context, b *memory.Buffer, config Config) (string, error) {
	if b.Libraries() != 0 && config.Current == nil {
		return "", submit.ErrAskLibraries
	}
	h, err := handleOn(b.Device())
	if err != nil {
		return "", err
	}
	item := b.DType()
	h.Shape, h.DType, h.ItemSize, h.Opaque = b.Shape(), item.String(), item.Size(), item.Scalar() == signature.Void
	a := b.Allocation().Space()
	if b.Bytes() == 0 && !b.Closed() {
		return h.String(), nil
	}
	r, err := regionOf(ctx, b)
	if err != nil {
		return "", err
	}
	defer a.Unref()
	if r.conversion.Point().Timeline != nil && !stall.PossibleAt(&r.conversion) {
		if err := queue.WaitFor(ctx, r.conversion.Point()); err != nil {
			return "", err
		}
	}
	work, err := transfer.AllWork(ctx, b, config.Current)
	if err == nil {
		h.Offer, h.Start = r.id, b.Start()
		h.Ticket, err = newTicket(ctx, a, work, config.Keep)
	}
	return h.String(), err
}

func checkShareableLocked(b *memory.Buffer) error {
	const remedy = "copy it into a new buffer, and share that"
	switch a := b.Allocation().Space(); {
	case b.CheckOpenLocked() != nil:
		return memory.ErrBufferFreed
	case queue.OwnCaptureLocked() != nil || a.CaptureAlloc() != nil:
		return errInCapture
	case b.Kind() != driver.DeviceMemory:
		return fault.New(fault.Value, "the buffer is %s memory, and only device memory can be shared; %s", b.Kind(), remedy)
	case b.ReadOnly():
		return fault.New(fault.Value, "the buffer is read-only, and another process could write it; %s", remedy)
	case a.IsCode():
		return fault.New(fault.Value, "the buffer is a module's variable; %s", remedy)
	case !a.HasBlock() && regionsByMemory[a] == nil:
		return fault.New(fault.Value, "the buffer is another library's memory; %s", remedy)
	}
	return nil
}

func InBuffer(address uintptr, size int) bool {
	lock.State.Lock()
	defer lock.State.Unlock()
	a := memory.SpaceOfLocked(address, size)
	return a.HasBlock() && a.Kind() == driver.DeviceMemory || regionsByMemory[a] != nil
}

// regionOf returns the buffer's region, with a reference to its memory.
func regionOf(ctx context.Context, b *memory.Buffer) (*region, error) {
	a := b.Allocation().Space()
	endTurn, err := preparing.take(ctx, a)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	lock.State.Lock()
	r, err := regionsByMemory[a], checkShareableLocked(b)
	if err == nil {
		a.RefLocked()
	}
	if lock.State.Unlock(); r != nil || err != nil {
		return r, err
	}
	if r, err = givePages(ctx, a); err != nil {
		a.Unref()
	}
	return r, err
}

// newTicket returns a ticket for the work. With keep, the memory lasts until the handle has been opened.
func newTicket(ctx context.Context, a *memory.Allocation, work []access.Point, keep bool) (ipc.Ticket, error) {
	var fences []*queue.Fence
	for _, p := range work {
		if access.Finished(p) {
			continue
		}
		f, err := queue.FenceAfter(ctx, p)
		if err != nil {
			for _, f := range fences {
				f.Release()
			}
			return 0, err
		}
		if f != nil {
			fences = append(fences, f)
		}
	}
	var opened func()
	if keep {
		lock.State.Lock()
		a.RefLocked()
		lock.State.Unlock()
		opened = a.Unref
	} else if len(fences) == 0 {
		return 0, nil
	}
	ticket, finish := ipc.NewTicket(opened)
	var left atomic.Int64
	left.Store(int64(len(fences)) + 1)
	passed := func() {
		if left.Add(-1) == 0 {
			finish()
		}
	}
	for _, f := range fences {
		submit.TellAfter(f, passed)
	}
	passed()
	return ticket, nil
}

func FinishWork(ctx context.Context) error {
	lock.State.Lock()
	work := slices.Clone(writesLeft)
	for _, r := range regionsByID {
		work = r.addWritesLocked(work)
	}
	lock.State.Unlock()
	for _, p := range work {
		if err := queue.WaitFor(ctx, p); err != nil {
			return err
		}
	}
	for submit.Untold.Load() > 0 && ctx.Err() == nil {
		time.Sleep(reclaim.ShortestNap)
	}
	return ctx.Err()
}
