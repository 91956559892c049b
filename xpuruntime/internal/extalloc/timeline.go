package extalloc

import (
	"context"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

const (
	perThreadHandle = 2

	// maxThreadTimelines is how many threads' timelines are remembered. Forgetting one costs it only a wait.
	maxThreadTimelines = 256

	// maxUnorderedFrees is how far a borrower that names no stream may run ahead of the device before
	// it waits rather than grow the pool. Numba's own allocator waits after as many.
	maxUnorderedFrees = 10
)

// A timeline is the timeline that blocks wait on when other libraries give them back.
//
// Their own allocators reuse a block only on its stream, or after a wait for the whole device, and
// programs count on that when they use it on a second one. So a timeline's operations are the
// device's fences: its stream may have a block at once, and any other when the next fence has passed.
type timeline struct {
	access.Timeline
	queue  *queue.Queue  // the legacy one unless twin
	twin   bool          // it is that of queue's stream, so the two timelines share their blocks
	wanted atomic.Uint64 // the fence that its last block waits for

	captured *foreignPool // for graphs that their library does not announce; guarded by shared
}

// deviceState is what this package keeps for a device.
type deviceState struct {
	fences deviceFences

	// The timelines that are no twins. Guarded by shared.
	unordered *timeline // nobody asks for blocks on it
	threads   map[uint64]*timeline
	backlog   [maxUnorderedFrees]uint64 // the fences that unordered's last blocks wait for, oldest first
}

var deviceStates = queue.NewDeviceLocal(func(d *queue.Device) *deviceState {
	return &deviceState{unordered: newTimeline(d.LegacyQueue())}
})

func stateOf(d *queue.Device) *deviceState { return deviceStates.Of(d) }

func newTimeline(q *queue.Queue) *timeline {
	l := &timeline{queue: q}
	l.Queue, l.Coarse = l, true
	return l
}

// Poll implements access.Queue.
func (l *timeline) Poll() {
	d := l.queue.Device()
	hastenDeviceFence(d, l.wanted.Load())
	l.Advance(stateOf(d).fences.passed.Load())
}

// Await waits until a fence has passed, unless that might be never.
func (l *timeline) Await(ctx context.Context, fence uint64) (bool, error) {
	d := l.queue.Device()
	defer func() { l.Advance(stateOf(d).fences.passed.Load()) }()
	return awaitDeviceFence(ctx, d, fence)
}

// now returns the point that follows all work queued on the device so far.
func (l *timeline) now() access.Point {
	p := access.Point{Timeline: &l.Timeline, Seq: stateOf(l.queue.Device()).fences.next()}
	access.Raise(&l.wanted, p.Seq)
	return p
}

// timelineOf returns the timeline of a borrower on q. The caller holds shared.
func timelineOf(d *queue.Device, to Borrower, q *queue.Queue) *timeline {
	all := stateOf(d)
	switch {
	case to.AnyStream || to.Stream == perThreadHandle && to.Thread == 0:
		return all.unordered
	case to.Stream == perThreadHandle:
		if all.threads[to.Thread] == nil {
			if all.threads == nil || len(all.threads) >= maxThreadTimelines {
				all.threads = map[uint64]*timeline{}
			}
			all.threads[to.Thread] = newTimeline(q)
		}
		return all.threads[to.Thread]
	}
	if twin := q.Timeline().Twin.Load(); twin != nil {
		return twin.Queue.(*timeline)
	}
	l := newTimeline(q)
	l.twin = true
	l.Twin.Store(q.Timeline())
	q.Timeline().Twin.Store(&l.Timeline)
	return l
}

// noteUnorderedFree adds a block to the backlog. The caller holds shared.
func noteUnorderedFree(d *queue.Device) {
	backlog := &stateOf(d).backlog
	backlog[copy(backlog[:], backlog[1:])] = stateOf(d).fences.next()
}
