package submit

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// Allocate returns a new buffer, which it clears if asked.
func Allocate(ctx context.Context, s *queue.Stream, spec memory.Spec) (*memory.Buffer, error) {
	b, err := memory.TakeBuffer(ctx, s, spec)
	if err != nil {
		return nil, err
	}
	if poison, needed := b.Poison(); needed {
		err = Submit(ctx, s, func(w *Work) error {
			w.Kind, w.Initialises = FillWork, true
			w.Operands.Touch(b, true)
			w.Fill = driver.Fill{Address: poison.Address, Count: poison.Count, Pattern: append(w.Fill.Pattern[:0], poison.Pattern...)}
			return nil
		})
	}
	if err == nil && spec.Zero && b.Bytes() > 0 {
		err = fill(ctx, s, b, []byte{0}, true)
	}
	if err != nil {
		b.Free()
		return nil, err
	}
	return b, nil
}

func Fill(s *queue.Stream, b *memory.Buffer, pattern []byte) error {
	err := b.CheckOn(s.Queue().Device())
	if err == nil && len(pattern) != b.DType().Size() {
		err = fault.New(fault.Value, "the pattern has %d bytes, but an item of %s has %d", len(pattern), b.DType(), b.DType().Size())
	}
	if err == nil {
		err = fill(context.Background(), s, b, pattern, false)
	}
	if err == nil && memory.MayHoldAddresses(b.DType()) && kernel.HasAddress(pattern) {
		b.NoteContents(pattern, true)
	}
	return fault.During("fill", err)
}

func fill(ctx context.Context, s *queue.Stream, b *memory.Buffer, pattern []byte, initialises bool) error {
	return Submit(ctx, s, func(w *Work) error {
		w.Kind, w.Initialises = FillWork, initialises
		w.Operands.Touch(b, true)
		w.Fill = driver.Fill{Address: b.Pointer(), Count: int64(b.Bytes() / len(pattern)), Pattern: append(w.Fill.Pattern[:0], pattern...)}
		return nil
	})
}

func Prefetch(s *queue.Stream, b *memory.Buffer, toHost bool) error {
	err := b.CheckOn(s.Queue().Device())
	if err == nil && b.Kind() != driver.ManagedMemory {
		err = fault.New(fault.Value, "the buffer is %s memory; only managed memory migrates", b.Kind())
	}
	if err == nil && b.Bytes() > 0 {
		err = Submit(context.Background(), s, func(w *Work) error {
			w.Kind, w.toHost = prefetchWork, toHost
			w.Operands.Touch(b, false)
			w.Operands[0].Mode = hazard.Unordered
			return nil
		})
	}
	return fault.During("prefetch", err)
}

// Launch queues a kernel.
func Launch(s *queue.Stream, k *kernel.Kernel, config *kernel.Config, args []kernel.Arg) error {
	if k == nil {
		return fault.During("launch", fault.Nil("kernel"))
	}
	loaded, err := k.On(s.Queue().Device())
	if err == nil {
		loaded.Overlap(k).Prepare(s.Queue())
		err = Submit(context.Background(), s, func(w *Work) error {
			w.Kind = KernelWork
			return w.Pack(&w.Operands, k, loaded, config, args)
		})
	}
	if err != nil {
		return k.LaunchError(err, args)
	}
	return nil
}
