package share

import (
	"context"

	"github.com/xpuruntime/xpuruntime/cgo/forkclose"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/ipc"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

var opening = turns[ipc.ID]{}

func backendNamed(name string) *driver.Backend {
	for _, backend := range Backends {
		if backend.Name == name {
			return backend
		}
	}
	return nil
}

// Locate reads a handle, and finds its device among this process's.
func Locate(text string) (h *ipc.Handle, backend *driver.Backend, index int, err error) {
	if h, err = ipc.Parse(text); err != nil {
		return nil, nil, 0, err
	}
	if backend = backendNamed(h.Backend); backend != nil {
		count, err := backend.Count()
		for index := 0; index < count && err == nil; index++ {
			var identity string
			if identity, err = backend.Identify(index); identity == h.Device {
				return h, backend, index, err
			}
		}
		if err != nil {
			return nil, nil, 0, err
		}
	}
	return nil, nil, 0, fault.New(fault.NoDevice, "this process does not see the handle's device, %.20s %.40s; "+
		"add it to CUDA_VISIBLE_DEVICES", h.Backend, h.Device)
}

func OpenEvent(ctx context.Context, d *queue.Device, h *ipc.Handle) (*submit.Event, error) {
	if !h.Event {
		return nil, fault.New(fault.Type, "the handle is a buffer's; use OpenBuffer")
	}
	endTurn, err := opening.take(ctx, h.Offer)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	records, err := h.OpenEvent(ctx)
	if err != nil {
		return nil, err
	}
	return submit.NewInterprocessEvent(d, records), nil
}

func OpenBuffer(ctx context.Context, d *queue.Device, h *ipc.Handle) (*memory.Buffer, error) {
	item := dtype.Named(h.DType, h.ItemSize)
	if h.Opaque {
		item = dtype.Opaque(h.DType, h.ItemSize)
	}
	size, err := dtype.ByteSize(h.Shape, item)
	switch {
	case h.Event:
		return nil, fault.New(fault.Type, "the handle is an event's; use OpenEvent")
	case err != nil:
		return nil, err
	case queue.OwnCapture() != nil:
		return nil, errInCapture
	case ctx.Err() != nil: // before the exporter hears of it, and lets go
		return nil, ctx.Err()
	case size == 0:
		return memory.TakeBuffer(ctx, d.DefaultStream(), memory.Spec{Shape: h.Shape, DType: item})
	}
	r, err := openRegion(ctx, d, h)
	if err != nil {
		return nil, err
	}
	a := r.memory
	defer a.Unref()
	if h.Start < 0 || h.Start > a.Size()-size {
		return nil, ipc.ErrDamaged
	}
	lock.State.Lock()
	b := a.ViewLocked(h.Start, size, h.Shape, item)
	lock.State.Unlock()
	if err := followExporter(ctx, b, h); err != nil {
		b.Release()
		return nil, err
	}
	return b, nil
}

// openRegion returns the handle's region, with a reference to its memory.
func openRegion(ctx context.Context, d *queue.Device, h *ipc.Handle) (*region, error) {
	endTurn, err := opening.take(ctx, h.Offer)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	if r := findRegion(h.Offer); r != nil {
		return r, nil
	}
	sharer, ok := d.Raw().(driver.Sharer)
	if !ok || sharer.SharedPage() == 0 {
		return nil, errCannotShare(d)
	}
	r := &region{id: h.Offer}
	var first ipc.Piece
	err = h.Fetch(ctx, func(next func() (ipc.Piece, int, error)) (err error) {
		firstFD := -1
		if first, firstFD, err = next(); err != nil {
			return err
		}
		r.pages, err = sharer.OpenShared(first.Total, func() (fd int, size int64, err error) {
			piece := first
			if fd, firstFD = firstFD, -1; fd < 0 {
				piece, fd, err = next()
			}
			return fd, piece.Size, err
		})
		if firstFD >= 0 {
			forkclose.Close(firstFD)
		}
		return d.Note(err)
	})
	if err != nil {
		return nil, err
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	r.memory = memory.MapSharedLocked(d, r.pages, first.Start, first.Bytes, r.endLocked)
	r.registerLocked()
	return r, nil
}

// followExporter orders the buffer's uses after the work that was pending at the export. That is a write by
// a host operation on a stream of its own, which costs the driver nothing until something follows it.
func followExporter(ctx context.Context, b *memory.Buffer, h *ipc.Handle) error {
	wait, disconnect, err := h.Redeem(ctx)
	if wait == nil {
		return err
	}
	s, err := b.Device().NewStream(queue.StreamConfig{NonBlocking: true, Name: streamName})
	if err != nil {
		disconnect()
		return err
	}
	defer s.Release()
	var op submit.StartedHostOp
	o := b.Operand(true)
	o.Mode = hazard.Possible
	lock.State.Lock()
	unused := o.Memory.Space() == o.Memory && o.Memory.ReadyAtLocked().Done() && o.Memory.HandlesLocked() == 1
	lock.State.Unlock()
	// Libraries that have these bytes already are ordered by the import that they came from.
	err = submit.Submit(ctx, s.With(queue.Options{Libraries: new(queue.LibraryStreams)}), func(w *submit.Work) error {
		w.Kind, w.Label, w.Started, w.Staged = submit.HostWork, submit.OtherProcess, &op, false
		w.Operands, w.Initialises = append(w.Operands, o), unused // which holds back unordered work too
		return nil
	})
	if op.HostOp == nil {
		disconnect()
		return err
	}
	go func() {
		defer disconnect()
		reclaim.InBackground(func(ctx context.Context) { _ = op.Run(ctx, wait) }) // the device keeps a fault for the next call
	}()
	return err
}
