package xpuruntime

import (
	"context"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

var errUsedByCapture = fault.New(ErrCapture, "the open capture uses this buffer, and its work has not run; "+
	"hand the buffer over before the capture, or between replays")

// Consumer says how another library will use an exported buffer.
type Consumer struct {
	// Stream is the CUstream that it works on, which must outlive the export, or 0 for none.
	// 1 and 2 are CUDA's default streams.
	Stream uintptr
	// Host says that it reads or writes from the host, so the export waits for the work on the bytes.
	Host bool
	// Unordered says that its stream need not wait for that work.
	Unordered bool
}

// Export is another library's use of a buffer. It keeps the memory, even after the buffer is freed.
type Export struct {
	operand
	queue   *queue // the consumer's, or nil
	pending bool
	place   int // in its space's exports; guarded by the ledger
	closed  atomic.Bool
}

// Export lends the buffer to another library, whose stream is made to wait for the work queued on
// these bytes. [Buffer.Read] and [Buffer.HostView] wait for that stream while the export is open.
func (b *Buffer) Export(ctx context.Context, to Consumer) (*Export, error) {
	e, err := b.export(ctx, to)
	return e, fault.During("export", err)
}

func (b *Buffer) export(ctx context.Context, to Consumer) (e *Export, err error) {
	if err := b.outwaitCalls(ctx); err != nil {
		return nil, err
	}
	if to.Host {
		if err := b.holdForHost(ctx, hostBorrows); err != nil {
			return nil, err
		}
		defer b.memory.releaseHold()
	}
	e = &Export{operand: operand{memory: b.memory, start: b.offset, size: b.bytes, write: !b.memory.readOnly}}
	if to.Stream != 0 {
		if e.queue, err = b.Device().useHandle(to.Stream, false); err != nil {
			return nil, err
		}
	}
	var few [4]access.Point
	ordered, work := e.queue != nil && !to.Unordered && !e.queue.capturesForeignWork(), b.awaited()
	points, err := e.open(b, few[:0], ordered)
	if err != nil {
		e.leaveQueue()
		return nil, err
	}
	if e.pending = len(points) > 0; e.pending {
		if err := e.queue.followPoints(ctx, points); err != nil {
			e.end(access.Point{})
			return nil, err
		}
	}
	if ordered {
		e.queue.noteWait(work...)
	}
	return e, nil
}

// open takes the hold and, if the consumer is to be ordered, adds what it must follow to points.
func (e *Export) open(b *Buffer, points []access.Point, ordered bool) ([]access.Point, error) {
	c := captureOnThisThread()
	ledger.Lock()
	defer ledger.Unlock()
	if err := b.checkOpen(); err != nil {
		return nil, err
	}
	if ordered {
		if c != nil && c.holdsBytesOf(b) {
			return nil, errUsedByCapture
		}
		points = b.predecessors(points)
	}
	b.publish()
	e.memory.holds++
	b.expose()
	space := e.memory.space().shared
	e.place, space.exports = len(space.exports), append(space.exports, e)
	return points, nil
}

// predecessors adds to points all that a new user of the bytes must follow. The caller holds the ledger.
func (b *Buffer) predecessors(points []access.Point) []access.Point {
	return access.Latest(b.memory.pending(points, b.offset, b.bytes, !b.memory.readOnly), b.memory.birth)
}

// holdsBytesOf reports whether the capture uses b's allocation, or its bytes through another.
// The caller holds the ledger.
func (c *capture) holdsBytesOf(b *Buffer) bool {
	if c.held[b.memory] || b.memory.shared == nil {
		return c.held[b.memory]
	}
	for n := range walk(c.nodes) {
		for _, o := range n.operands {
			if o.memory.space() == b.memory.space() && rangesOverlap(o.start, o.size, b.offset, b.bytes) {
				return true
			}
		}
	}
	return false
}

// Address returns where the first item lies.
func (e *Export) Address() uintptr { return e.address() }

// Pending reports whether the consumer's stream had any work to follow.
func (e *Export) Pending() bool { return e.pending }

// OnForeignStream reports whether the consumer's stream is one that another library may destroy.
func (e *Export) OnForeignStream() bool { return e.queue != nil && e.queue.borrowed != nil }

// Close ends the export. What the consumer has queued on its stream so far counts as a use of the
// bytes, so they are not reused before it ends. Close never waits.
func (e *Export) Close() {
	if !e.closed.Swap(true) && !e.tryClose() {
		later(e.memory.device, e.tryClose)
	}
}

func (e *Export) tryClose() bool {
	last, ok := access.Point{}, true
	if e.queue != nil && e.size > 0 {
		last, ok = e.queue.tryForeignPoint()
	}
	if ok {
		e.end(last)
	}
	return ok
}

func (e *Export) end(lastUse access.Point) {
	ledger.Lock()
	if lastUse.Line != nil {
		e.memory.noteUse(&e.operand, lastUse)
	}
	space := e.memory.space().shared
	space.exports = removeAt(space.exports, e.place, func(moved *Export) { moved.place = e.place })
	e.memory.unhold()
	ledger.Unlock()
	e.leaveQueue()
}

func (e *Export) leaveQueue() {
	if e.queue != nil {
		e.queue.unuse()
	}
}

// WaitBuffer holds the stream's later work until all that is queued on the buffer's bytes has
// finished. A capture does not record the wait.
func (s *Stream) WaitBuffer(ctx context.Context, b *Buffer) error {
	if b == nil {
		return fault.During("wait for buffer", errNil("buffer"))
	}
	if s.closed.Load() {
		return fault.During("wait for buffer", errStreamClosed)
	}
	work := b.awaited()
	ledger.Lock()
	points, err := b.predecessors(nil), b.checkOpen()
	ledger.Unlock()
	if err == nil {
		err = s.queue.followPoints(ctx, points)
	}
	if err == nil && !s.queue.capturesForeignWork() {
		s.queue.noteWait(work...)
	}
	return fault.During("wait for buffer", err)
}
