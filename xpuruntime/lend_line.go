package xpuruntime

import (
	"context"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
)

const (
	perThreadHandle = 2

	// maxThreadLines is how many threads' lines are remembered. Forgetting one costs it only a wait.
	maxThreadLines = 256

	// maxUnorderedFrees is how far a borrower that names no stream may run ahead of the device before
	// it waits rather than grow the pool. Numba's own allocator waits after as many.
	maxUnorderedFrees = 10
)

// A loanLine is the timeline that blocks wait on when other libraries give them back.
//
// Their own allocators reuse a block only on its stream, or after a wait for the whole device, and
// programs count on that when they use it on a second one. So a loan line's operations are the
// device's fences: its stream may have a block at once, and any other when the next fence has passed.
type loanLine struct {
	access.Timeline
	queue  *queue        // the legacy one unless twin
	twin   bool          // it is that of queue's stream, so the two lines share their blocks
	wanted atomic.Uint64 // the fence that its last block waits for

	captured *foreignPool // for graphs that their library does not announce; guarded by lending
}

// loanLines holds a device's lines, but for twins. Its fields are guarded by lending.
type loanLines struct {
	unordered *loanLine // nobody asks for blocks on it
	threads   map[uint64]*loanLine

	backlog [maxUnorderedFrees]uint64 // the fences that unordered's last blocks wait for, oldest first
}

func newLoanLine(q *queue) *loanLine {
	l := &loanLine{queue: q}
	l.Queue, l.Coarse = l, true
	return l
}

// Poll implements access.Queue.
func (l *loanLine) Poll() {
	d := l.queue.device
	d.hastenDeviceFence(l.wanted.Load())
	l.Advance(d.fences.passed.Load())
}

func (l *loanLine) await(ctx context.Context, fence uint64) (bool, error) {
	d := l.queue.device
	defer func() { l.Advance(d.fences.passed.Load()) }()
	return d.awaitDeviceFence(ctx, fence)
}

// now returns the point that follows all work queued on the device so far.
func (l *loanLine) now() access.Point {
	p := access.Point{Line: &l.Timeline, Seq: l.queue.device.fences.next()}
	access.Raise(&l.wanted, p.Seq)
	return p
}

// lineOf returns the line of a borrower on q. The caller holds lending.
func (d *Device) lineOf(to Borrower, q *queue) *loanLine {
	lines := &d.loanLines
	switch {
	case to.AnyStream || to.Stream == perThreadHandle && to.Thread == 0:
		return lines.unordered
	case to.Stream == perThreadHandle:
		if lines.threads[to.Thread] == nil {
			if lines.threads == nil || len(lines.threads) >= maxThreadLines {
				lines.threads = map[uint64]*loanLine{}
			}
			lines.threads[to.Thread] = newLoanLine(q)
		}
		return lines.threads[to.Thread]
	}
	if twin := q.line.Twin.Load(); twin != nil {
		return twin.Queue.(*loanLine)
	}
	l := newLoanLine(q)
	l.twin = true
	l.Twin.Store(&q.line)
	q.line.Twin.Store(&l.Timeline)
	return l
}

// noteUnorderedFree adds a block to the backlog. The caller holds lending.
func (d *Device) noteUnorderedFree() {
	backlog := &d.loanLines.backlog
	backlog[copy(backlog[:], backlog[1:])] = d.fences.next()
}
