package transfer

import (
	"context"
	"errors"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/workers"
)

const (
	bounceBytes = 16 << 20 // the most pinned memory that one bounce copy holds
	bounceChunk = 1 << 20  // what one core moves at once
)

// bounceCopy queues a copy between a GPU's memory and the CPU device's on a GPU's stream, as steps of the
// GPU and of the host, in turns, through pinned memory. The staging ring would be faster, but its
// own stream may land behind the semaphore that waits for it.
func bounceCopy(s *queue.Stream, dst, src memory.Region) error {
	ctx, total := context.Background(), src.Bytes()
	pinned, err := submit.Allocate(ctx, s, memory.Spec{Shape: []int{min(total, bounceBytes)}, DType: dtype.Uint8, Kind: driver.PinnedMemory, Scratch: true})
	if err != nil {
		return err
	}
	defer pinned.Free()
	for offset := 0; offset < total && err == nil; offset += bounceBytes {
		step := bounceStep{pinned, offset, min(total-offset, bounceBytes)}
		// The first step names dst too, so that a copy is refused before any of it is queued.
		if err = submit.Submit(ctx, s, step.describe(src, false, dst.Operand(true))); err == nil {
			err = submit.SubmitAtOnce(ctx, s, step.describe(dst, true))
		}
	}
	return err
}

// A bounceStep is a range of the regions' C-order image, and the memory that it passes through.
type bounceStep struct {
	pinned       *memory.Buffer
	offset, size int
}

// describe gives the work that reads the range from r, or writes it there.
func (p bounceStep) describe(r memory.Region, write bool, also ...memory.Operand) func(*submit.Work) error {
	return func(w *submit.Work) error {
		through := memory.Operand{Memory: p.pinned.Allocation(), Size: p.size, Write: !write, Buffer: p.pinned}
		if write {
			w.Operands = append(w.Operands, r.Operand(true), through)
		} else {
			w.Operands = append(w.Operands, through, r.Operand(false))
		}
		w.Operands = append(w.Operands, also...)
		switch address := p.pinned.Pointer(); {
		case !r.Buffer.Allocation().Staged():
			host := r.OnHost()
			w.Kind, w.Staged = submit.HostWork, false
			w.Background = func(context.Context) error { return p.onHost(host, hostmem.Bytes(address, p.size), write) }
		case write:
			w.Kind, w.Copies = submit.CopyWork, layout.AppendUnpack(w.Copies, r.OnDevice(), p.offset, address, p.size)
		default:
			w.Kind, w.Copies = submit.CopyWork, layout.AppendPack(w.Copies, address, r.OnDevice(), p.offset, p.size)
		}
		return nil
	}
}

func (p bounceStep) onHost(host layout.Host, pinned []byte, write bool) error {
	errs := make([]error, (p.size+bounceChunk-1)/bounceChunk)
	workers.Each(len(errs), workers.RecentCores(), func(i int) {
		start := i * bounceChunk
		if chunk := pinned[start:min(start+bounceChunk, p.size)]; write {
			errs[i] = layout.Scatter(host, p.offset+start, chunk)
		} else {
			errs[i] = layout.Gather(chunk, host, p.offset+start)
		}
	})
	return errors.Join(errs...)
}
