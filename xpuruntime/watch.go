package xpuruntime

import (
	"cmp"
	"container/list"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

const (
	// eagerTime is how long after it is made a wait may spin, so that a short one adds no delay.
	eagerTime = time.Millisecond

	maxEagerWaits = 2

	// crowdedAt is how many stops a lent queue has before further ones share a fence.
	crowdedAt = 64
)

var eagerWaits atomic.Int32

// A watch holds the callbacks that wait for one queue, in the order of its work. Only the first
// stop is waited for, by one goroutine, so a pending callback costs nothing but its memory.
type watch struct {
	mu         sync.Mutex // guards the fields below and those of the stops; taken after submit
	stops      []*stop
	delivering bool
	brief      bool // the last fence was reached within eagerTime
}

// A stop is a place in a queue, and the callbacks that wait for it.
type stop struct {
	seq   uint64
	fence *fence       // nil if the place is known to be reached, or is unfenced or held
	alarm driver.Event // recorded right behind the fence, or nil
	// unfenced says that other libraries may have queued work after seq, which counts too.
	unfenced bool
	held     bool // seq is a hold that barred a fence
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

// callAt has callback called once the queue has reached at. It takes over the fence's reference.
// atEnd says that the caller holds submit, and that an alarm set now would ring with the fence.
func (q *queue) callAt(at *stop, atEnd bool, callback func(error)) (cancel func() bool) {
	w := &q.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if i, found := slices.BinarySearchFunc(w.stops, at, compareStops); found {
		at.fence.release()
		at = w.stops[i]
	} else {
		if at.made = time.Now(); atEnd && !w.expectsBrief() {
			at.alarm = q.setAlarm()
		}
		w.stops = slices.Insert(w.stops, i, at)
	}
	entry := at.callbacks.PushBack(callback)
	if first := w.claimFirst(); first != nil {
		go q.watchFrom(first)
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

func (q *queue) watchFrom(at *stop) {
	for at != nil {
		var err error
		if !inBackground(func(ctx context.Context) { err = q.reach(ctx, at) }) {
			return
		}
		at = q.watch.finish(at, err)
	}
}

// reach waits until the queue has come to a stop.
func (q *queue) reach(ctx context.Context, at *stop) (err error) {
	defer q.device.alarms.put(at.alarm)
	f := at.fence
	if at.unfenced {
		f, err = q.fenceBeyond(ctx, at.seq)
	} else if at.held {
		f, err = fenceAfter(ctx, access.Point{Line: &q.line, Seq: at.seq})
	}
	if f == nil {
		if err == nil {
			err = q.device.failure()
		}
		return err
	}
	defer f.release()
	if done, err := f.query(); done || err != nil {
		return err
	}
	if err := f.outwaitRecord(ctx); err != nil {
		return err
	}
	waitEagerly(ctx, f, at.made.Add(eagerTime))
	if !f.point.Done() {
		if err := cmp.Or(at.alarm, f.event).Sleep(ctx); err != nil {
			return f.device.note(err)
		}
		f.reached()
	}
	return f.device.failure()
}

// waitEagerly waits for f until deadline, unless enough other waits are spinning.
func waitEagerly(ctx context.Context, f *fence, deadline time.Time) {
	defer eagerWaits.Add(-1)
	if eagerWaits.Add(1) <= maxEagerWaits && time.Now().Before(deadline) {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		_ = f.wait(ctx) // the sleep that follows meets any fault again
	}
}

// fenceBeyond returns a reference to a fence later than seq, or nil if one is known to be done.
func (q *queue) fenceBeyond(ctx context.Context, seq uint64) (*fence, error) {
	if q.numbered.Load() > seq {
		return fenceAfter(ctx, access.Point{Line: &q.line, Seq: seq + 1})
	}
	if err := q.lockToQueue(ctx); err != nil {
		return nil, err
	}
	defer q.submit.Unlock()
	if f := q.earliestFence(seq + 1); f != nil {
		return f, nil
	}
	return q.fenceAll(false)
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
// with its fence. The caller holds submit.
func (q *queue) stopAtEnd() (at *stop, atEnd bool, err error) {
	newest := q.newest()
	at = &stop{seq: newest.Seq}
	switch lent := q.lent.Load(); {
	case !lent && newest.Done():
	case q.barring() != nil:
		at.unfenced, at.held = lent, !lent // a fence now would make the caller wait
		q.owesFence = true
	case !lent:
		at.fence, err = q.fenceOwnWork()
	case q.watch.crowded() && q.endsInFence():
		// On a lent queue every wait needs a fence of its own, and the driver cannot make any
		// number of events while a gate is closed.
		at.unfenced = true
	default:
		at.fence, err = q.fenceAll(false)
	}
	if at.fence == nil {
		return at, false, err
	}
	at.seq = at.fence.point.Seq
	return at, at.seq > newest.Seq || q.private(), nil
}

func (w *watch) crowded() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.stops) >= crowdedAt
}

func (q *queue) endsInFence() bool {
	ledger.Lock()
	defer ledger.Unlock()
	return q.last != nil && q.last.point.Seq == q.numbered.Load()
}
