package staging

import (
	"context"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/workers"
)

// transfer is one copy in progress.
type transfer struct {
	ctx      context.Context
	engine   *Engine
	settings *settings
	host     layout.Host
	device   layout.Device
	read     func() // from WhenRead, until it is called
	upload   bool
	size     int

	cores, threads int
	piece, pieces  int // their size and their number
	skew           int // what the first piece lacks of that size
	uncached       bool
	uncachedTail   int    // the bytes at the end that bypass the cache even if the rest do not
	packed         []byte // the array's memory, if that is its C-order image
	fresh          []byte // the destination, if its pages have yet to be faulted in

	failure atomic.Pointer[error] // the first error, which stops every worker
}

// span is a range of the C-order image.
type span struct{ start, end int }

func (s span) size() int              { return s.end - s.start }
func (s span) of(image []byte) []byte { return image[s.start:s.end] }

// pieceStart returns where a piece starts, or the size for one past the last.
func (t *transfer) pieceStart(index int) int { return min(max(index*t.piece-t.skew, 0), t.size) }

func (t *transfer) pieceSpan(index int) span {
	return span{t.pieceStart(index), t.pieceStart(index + 1)}
}

// check keeps the transfer's first error, and reports whether err is nil.
func (t *transfer) check(err error) bool {
	if err != nil {
		failure := err
		t.failure.CompareAndSwap(nil, &failure)
	}
	return err == nil
}

func (t *transfer) failed() bool { return t.failure.Load() != nil }

// copyDirectly serves memory that the host can reach by itself.
func (t *transfer) copyDirectly() {
	dst, src := t.host, t.deviceAsHost()
	if t.upload {
		dst, src = src, dst
	}
	to, dstPacked := dst.Packed()
	from, srcPacked := src.Packed()
	workers.Each(t.pieces, t.threads, func(index int) {
		if t.failed() || !t.check(t.ctx.Err()) {
			return
		}
		piece := t.pieceSpan(index)
		t.populate(piece)
		if dstPacked && srcPacked {
			t.check(t.copyPacked(piece.of(to), piece.of(from), t.uncached))
		} else {
			t.check(layout.Move(dst, src, piece.start, piece.size()))
		}
	})
}

func (t *transfer) deviceAsHost() layout.Host {
	return layout.Host{Data: hostmem.Pointer(t.device.Address), Strided: t.device.Strided}
}

func (t *transfer) populate(s span) {
	if t.fresh != nil {
		hostmem.Populate(s.of(t.fresh))
	}
}

// exchange moves a span between the array and pinned memory, in the transfer's direction.
func (t *transfer) exchange(s span, pinned []byte) error {
	switch {
	case t.packed != nil && t.upload:
		return t.copyPacked(pinned, s.of(t.packed), t.uncachedAt(s.start))
	case t.packed != nil:
		return t.copyPacked(s.of(t.packed), pinned, t.uncached)
	case t.upload:
		return layout.Gather(pinned, t.host, s.start)
	}
	return layout.Scatter(t.host, s.start, pinned)
}

func (t *transfer) uncachedAt(offset int) bool { return t.uncached || offset >= t.size-t.uncachedTail }

func (t *transfer) copyPacked(dst, src []byte, uncached bool) error {
	return hostmem.Guard(func() {
		if uncached {
			hostmem.CopyUncached(dst, src)
		} else {
			copy(dst, src)
		}
	})
}
