package callback

import (
	"cmp"
	"container/list"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

const (
	// eagerTime is how long after it is made a wait may spin, so that a short one adds no delay.
	eagerTime = time.Millisecond

	maxEagerWaits     = 2
	maxAlarmsPerQueue = 8

	// crowdedAt is how many stops a exported queue has before further ones share a fence.
	crowdedAt = 64
)

var eagerWaits atomic.Int32

// A watch holds the callbacks that wait for one queue, in the order of its work. Only the first
// stop is waited for, by one goroutine, so a pending callback costs nothing but its memory.
type watch struct {
	mu         lock.Mutex[lock.Callbacks] // guards the fields below and those of the stops
	stops      []*stop
	delivering bool
	brief      bool // the last fence was reached within eagerTime
}

var watches = queue.NewLocal[watch]()

// A stop is a place in a queue, and the callbacks that wait for it.
type stop struct {
	seq   uint64
	fence *queue.Fence // nil if the place is known to be reached, or is unfenced or held
	alarm driver.Event // recorded right behind the fence, or nil
	// unfenced says that other libraries may have queued work after seq, which counts too.
	unfenced bool
	held     bool // seq is a host operation that barred a fence
	made     time.Time

	callbacks         list.List
	claimed, finished bool
	err               error
}

func compareStops(a, b *stop) int {
	rank := func(s *stop) int64 {
		if s.unfenced {
			return 2*int64(s.seq) + 1
		}
		return 2 * int64(s.seq)
	}
	return int(rank(a) - rank(b))
}

// AfterQueue has callback called after the work queued so far. A fault reaches the callback, however
// early it is known. The caller holds the queue's lock.
func AfterQueue(q *queue.Queue, callback func(error)) (cancel func() bool, err error) {
	at, atEnd, err := stopAtEnd(q)
	if err != nil && q.Device().Failure() == nil {
		return nil, err
	}
	return callAt(q, at, atEnd, callback), nil
}

// AfterFence has callback called after the fence, whose reference it takes over.
func AfterFence(f *queue.Fence, callback func(error)) (cancel func() bool) {
	q, atEnd := queue.Of(f.Point()), false
	if q.TryLock() {
		defer q.Unlock()
		atEnd = q.Private() && q.Newest() == f.Point() && !f.Point().Done()
	}
	return callAt(q, &stop{seq: f.Point().Seq, fence: f}, atEnd, callback)
}

// callAt has callback called once the queue has reached at. It takes over the fence's reference.
// atEnd says that the caller holds the queue's lock, and that an alarm set now would ring with the fence.
func callAt(q *queue.Queue, at *stop, atEnd bool, callback func(error)) (cancel func() bool) {
	w := watches.Of(q)
	w.mu.Lock()
	defer w.mu.Unlock()
	if i, found := slices.BinarySearchFunc(w.stops, at, compareStops); found {
		at.fence.Release()
		at = w.stops[i]
	} else {
		if at.made = time.Now(); atEnd && !w.expectsBrief() && len(w.stops) < maxAlarmsPerQueue {
			at.alarm = q.SetAlarm()
		}
		w.stops = slices.Insert(w.stops, i, at)
	}
	entry := at.callbacks.PushBack(callback)
	if first := w.claimFirst(); first != nil {
		go watchFrom(q, first)
	}
	return func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return at.take(entry) != nil
	}
}

// expectsBrief reports whether a new wait will probably end while it spins. An alarm would only
// delay that, by some 30 µs. The caller holds mu.
func (w *watch) expectsBrief() bool { return w.brief && len(w.stops) == 0 }

// take removes a callback and returns it, or nil if it is gone. The caller holds the watch's lock.
func (s *stop) take(entry *list.Element) func(error) {
	callback, _ := s.callbacks.Remove(entry).(func(error))
	entry.Value = nil
	return callback
}

// claimFirst returns the first stop if nobody waits for it yet. The caller holds mu.
func (w *watch) claimFirst() *stop {
	if w.delivering || len(w.stops) == 0 || w.stops[0].claimed {
		return nil
	}
	w.stops[0].claimed = true
	return w.stops[0]
}

func watchFrom(q *queue.Queue, at *stop) {
	for at != nil {
		var err error
		if !reclaim.InBackground(func(ctx context.Context) { err = reach(ctx, q, at) }) {
			return
		}
		at = watches.Of(q).finish(at, err)
	}
}

// reach waits until the queue has come to a stop.
func reach(ctx context.Context, q *queue.Queue, at *stop) (err error) {
	defer q.Device().PutAlarm(at.alarm)
	f := at.fence
	if at.unfenced {
		f, err = q.FenceBeyond(ctx, at.seq)
	} else if at.held {
		f, err = queue.FenceAfter(ctx, access.Point{Timeline: q.Timeline(), Seq: at.seq})
	}
	if f == nil {
		return cmp.Or(err, q.Device().Failure())
	}
	defer f.Release()
	if done, err := f.Query(); done || err != nil {
		return err
	}
	if err := f.OutwaitRecord(ctx); err != nil {
		return err
	}
	waitEagerly(ctx, f, at.made.Add(eagerTime))
	return f.Sleep(ctx, at.alarm)
}

// waitEagerly waits for f until deadline, unless enough other waits are spinning.
func waitEagerly(ctx context.Context, f *queue.Fence, deadline time.Time) {
	defer eagerWaits.Add(-1)
	if eagerWaits.Add(1) <= maxEagerWaits && time.Now().Before(deadline) {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		_ = f.Wait(ctx) // the sleep that follows meets any fault again
	}
}

// finish calls the callbacks that are due, unless another goroutine is at it, and returns the stop
// that the caller is to wait for next.
func (w *watch) finish(reached *stop, err error) *stop {
	w.mu.Lock()
	defer w.mu.Unlock()
	reached.finished, reached.err = true, err
	if reached.fence != nil {
		w.brief = time.Since(reached.made) < eagerTime
	}
	if w.delivering {
		return nil
	}
	w.delivering = true
	for len(w.stops) > 0 && w.stops[0].finished {
		due := w.stops[0]
		w.stops[0], w.stops = nil, w.stops[1:]
		for due.callbacks.Len() > 0 {
			callback := due.take(due.callbacks.Front())
			w.mu.Unlock()
			callback(due.err)
			w.mu.Lock()
		}
	}
	w.delivering = false
	return w.claimFirst()
}

// stopAtEnd returns a stop after the work queued so far, and whether an alarm set now would ring
// with its fence. The caller holds the queue's lock.
func stopAtEnd(q *queue.Queue) (at *stop, atEnd bool, err error) {
	newest := q.Newest()
	at = &stop{seq: newest.Seq}
	switch exported := q.Exported(); {
	case !exported && newest.Done():
	case q.Barring() != nil:
		at.unfenced, at.held = exported, !exported // a fence now would make the caller wait
		q.OweFence()
	case !exported:
		at.fence, err = q.FenceOwnWork()
	case watches.Of(q).crowded() && q.EndsInFence():
		// On a exported queue every wait needs a fence of its own, and the driver cannot make any
		// number of events while a gate is closed.
		at.unfenced = true
	default:
		at.fence, err = q.FenceAll(false)
	}
	if at.fence == nil {
		return at, false, err
	}
	at.seq = at.fence.Point().Seq
	return at, at.seq > newest.Seq || q.Private(), nil
}

func (w *watch) crowded() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.stops) >= crowdedAt
}
