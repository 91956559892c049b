package xpuruntime

import (
	"context"
	"errors"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/crew"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

const (
	relayBytes = 16 << 20 // the most pinned memory that one relay holds
	relayPiece = 1 << 20  // what one core moves at once
)

// relay queues a copy between a GPU's memory and the CPU device's on a GPU's stream, as steps of the
// GPU and of the host, in turns, through pinned memory. The staging ring would be faster, but its
// own stream may land behind the latch that waits for it.
func (s *Stream) relay(dst, src region) error {
	ctx, total := context.Background(), src.Bytes()
	pinned, err := s.allocate(ctx, BufferSpec{Shape: []int{min(total, relayBytes)}, DType: Uint8, Kind: PinnedMemory})
	if err != nil {
		return err
	}
	defer pinned.Free()
	for offset := 0; offset < total && err == nil; offset += relayBytes {
		step := relayStep{pinned, offset, min(total-offset, relayBytes)}
		// The first step names dst too, so that a copy is refused before any of it is queued.
		if err = s.submit(ctx, step.describe(src, false, dst.operand(true))); err == nil {
			err = s.submitAtOnce(ctx, step.describe(dst, true))
		}
	}
	return err
}

// A relayStep is a range of the regions' C-order image, and the memory that it passes through.
type relayStep struct {
	pinned       *Buffer
	offset, size int
}

// describe gives the work that reads the range from r, or writes it there.
func (p relayStep) describe(r region, write bool, also ...operand) func(*work) error {
	return func(w *work) error {
		through := operand{memory: p.pinned.memory, size: p.size, write: !write, buffer: p.pinned}
		if write {
			w.operands = append(w.operands, r.operand(true), through)
		} else {
			w.operands = append(w.operands, through, r.operand(false))
		}
		w.operands = append(w.operands, also...)
		switch address := p.pinned.address(); {
		case !r.buffer.memory.staged():
			host := r.onHost()
			w.kind, w.staged = hostWork, false
			w.background = func(context.Context) error { return p.onHost(host, hostmem.Bytes(address, p.size), write) }
		case write:
			w.kind, w.copies = copyWork, layout.AppendUnpack(w.copies, r.onDevice(), p.offset, address, p.size)
		default:
			w.kind, w.copies = copyWork, layout.AppendPack(w.copies, address, r.onDevice(), p.offset, p.size)
		}
		return nil
	}
}

func (p relayStep) onHost(host layout.Host, pinned []byte, write bool) error {
	errs := make([]error, (p.size+relayPiece-1)/relayPiece)
	crew.Each(len(errs), crew.RecentCores(), func(i int) {
		start := i * relayPiece
		if piece := pinned[start:min(start+relayPiece, p.size)]; write {
			errs[i] = layout.Scatter(host, p.offset+start, piece)
		} else {
			errs[i] = layout.Gather(piece, host, p.offset+start)
		}
	})
	return errors.Join(errs...)
}
