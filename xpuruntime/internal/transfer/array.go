package transfer

import (
	"cmp"
	"context"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/staging"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

// Array is described at xpuruntime.HostArray.
type Array struct {
	Data    unsafe.Pointer
	Shape   []int
	Strides []int
	DType   dtype.Type
	Swapped []layout.Field
	Invalid error
}

// layout checks the description and returns it in full.
func (a Array) layout() (layout.Host, error) {
	if a.Invalid != nil {
		return layout.Host{}, a.Invalid
	}
	size, err := dtype.ByteSize(a.Shape, a.DType)
	if err != nil {
		return layout.Host{}, err
	}
	if a.Data == nil && size > 0 {
		return layout.Host{}, fault.Nil("array's data")
	}
	for _, field := range a.Swapped {
		if field.Offset < 0 || field.Size < 1 || field.Size > a.DType.Size()-field.Offset {
			return layout.Host{}, fault.New(fault.Value, "the swapped field %v is outside an item of %s", field, a.DType)
		}
	}
	strided := layout.Strided{Shape: a.Shape, Strides: a.Strides, ItemSize: a.DType.Size()}
	if a.Strides == nil {
		strided = dtype.Contiguous(a.Shape, a.DType.Size())
	} else if len(a.Strides) != len(a.Shape) {
		return layout.Host{}, fault.New(fault.Value, "the array has %d strides for shape %s", len(a.Strides), dtype.FormatShape(a.Shape))
	}
	return layout.Host{Data: a.Data, Strided: strided, Swapped: a.Swapped}, nil
}

// pair returns the array and a region of b, which must be alike. toBuffer says which is the source.
func (a Array) pair(b *memory.Buffer, ranges []dtype.Range, toBuffer bool) (host layout.Host, r memory.Region, err error) {
	if b == nil {
		return host, r, fault.Nil("buffer")
	}
	if host, err = a.layout(); err != nil {
		return host, r, err
	}
	if r, err = b.Region(ranges); err != nil {
		return host, r, err
	}
	if toBuffer {
		err = checkAlike(r.Shape, b.DType(), a.Shape, a.DType)
	} else {
		err = checkAlike(a.Shape, a.DType, r.Shape, b.DType())
	}
	if err == nil && r.Extent > 0 && r.HostAccessible() && memory.OverlapsOnHost(host, r.OnDevice()) {
		err = errOverlap
	}
	return host, r, err
}

func ToDevice(ctx context.Context, s *queue.Stream, src Array) (*memory.Buffer, error) {
	if s.IsCapturing() {
		return nil, fault.During(fault.Spell("ToDevice", "to_device"), submit.ErrArrayInCapture)
	}
	b, err := submit.Allocate(ctx, s, memory.Spec{Shape: src.Shape, DType: src.DType})
	if err != nil {
		return nil, fault.During(fault.Spell("ToDevice", "to_device"), err)
	}
	if err := CopyFromHost(ctx, s, b, nil, src, true); err != nil {
		b.Free()
		if b.Bytes() > 0 {
			memory.ManagerOf(b.Device()).Pool().Uncount(driver.DeviceMemory) // a caller that waits in slices tries again
		}
		return nil, fault.During(fault.Spell("ToDevice", "to_device"), err)
	}
	return b, nil
}

// noteAddresses tells a buffer of the addresses in an array that is copied to it.
func noteAddresses(b *memory.Buffer, host layout.Host, whole bool) {
	length := b.SearchLength(host.Bytes())
	data, packed := host.Packed()
	if !packed {
		data = make([]byte, length)
	}
	if hostmem.Probe(data[:length]) == nil && (packed || layout.Gather(data, host, 0) == nil) {
		b.NoteContents(data[:length], whole)
	}
}

func CopyFromHost(ctx context.Context, s *queue.Stream, b *memory.Buffer, ranges []dtype.Range, src Array, initialises bool) error {
	host, dst, err := src.pair(b, ranges, true)
	if err != nil {
		return err
	}
	if memory.MayHoldAddresses(src.DType) && host.Bytes() > 0 {
		noteAddresses(b, host, len(ranges) == 0)
	}
	array := arrayOperand(host, false)
	inline := dst.Extent > 0 && dst.Extent <= driver.MaxInlineWrite && dst.Contiguous() &&
		b.Kind() == driver.DeviceMemory && b.Device() == s.Queue().Device() && array == nil
	if !inline {
		return takeTurn(ctx, s, &dst, true, array, func(ctx context.Context) error { return dst.Upload(ctx, host) })
	}
	err = submit.Submit(ctx, s, func(w *submit.Work) error {
		w.Kind, w.Initialises = submit.WriteWork, initialises
		w.Operands = append(w.Operands, dst.Operand(true))
		if w.Data, _ = host.Packed(); w.Data != nil {
			return hostmem.Probe(w.Data) // a bad page of a mapped file would be fatal in the driver
		}
		w.Data = make([]byte, dst.Extent)
		return layout.Gather(w.Data, host, 0)
	})
	if err == nil && s.Blocked() {
		return cmp.Or(s.Queue().OutwaitCall(ctx, s.Queue().Numbered()), s.Queue().AwaitOwed(ctx))
	}
	return err
}

func CopyToHost(ctx context.Context, s *queue.Stream, dst Array, src *memory.Buffer, srcRegion []dtype.Range) error {
	host, r, err := dst.pair(src, srcRegion, false)
	if err == nil {
		err = takeTurn(ctx, s, &r, false, arrayOperand(host, true), func(ctx context.Context) error { return r.Download(ctx, host) })
	}
	return fault.During("copy", err)
}

// arrayOperand returns the array as an operand, if queued work may touch it.
func arrayOperand(host layout.Host, write bool) memory.Operands {
	lock.State.Lock()
	defer lock.State.Unlock()
	if o, inUse := memory.ArrayOperandLocked(host, write); inUse {
		return memory.Operands{o}
	}
	return nil
}

// takeTurn runs transfer on the caller's thread, after the stream's earlier work and before its later.
func takeTurn(ctx context.Context, s *queue.Stream, r *memory.Region, write bool, array memory.Operands, transfer func(context.Context) error) error {
	var h submit.StartedHostOp
	o := r.Operand(write)
	err := submit.Submit(ctx, s, func(w *submit.Work) error {
		r.Hold()
		w.Kind, w.Started, w.Staged = submit.HostWork, &h, o.Memory.Staged()
		w.Operands, w.Implied = append(w.Operands, o), append(w.Implied, array...)
		return nil
	})
	if err != nil {
		return err
	}
	if err = h.Run(ctx, transfer); err == nil {
		queue.Seen(h.Stamp)
		return nil
	}
	// A copy that was given up orders nothing, and touches nothing any more.
	lock.State.Lock()
	defer lock.State.Unlock()
	for _, each := range append(array, o) {
		each.AcquitLocked(func(r *hazard.Record) bool { return r.Point() == h.Stamp.Point() })
	}
	return err
}

func TuneTransfers(ctx context.Context, d *queue.Device) ([]staging.Rate, error) {
	if err := queue.CheckHostWait(); err != nil {
		return nil, fault.During(fault.Spell("TuneTransfers", "tune_transfers"), err)
	}
	var rates []staging.Rate
	err := semaphore.WhenUnblocked(ctx, "transfers cannot be tuned", func() (err error) {
		rates, err = memory.ManagerOf(d).Staging().Tune(ctx)
		return err
	})
	return rates, fault.During(fault.Spell("TuneTransfers", "tune_transfers"), d.Note(err))
}
