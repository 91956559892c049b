package queue

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

const maxSpareFences = 2048

// A Fence is a pooled driver event, recorded at a known point of a queue.
//
// Operations get no fence of their own: one is placed when an Event is recorded, or when something
// has to wait. A mark is a fence that its queue keeps, to wait for or learn of the work before it.
type Fence struct {
	device *Device
	event  driver.Event
	timing bool
	point  access.Point // fixed while there are references
	load   uint64       // the queue's load at that point
	refs   int          // guarded by lock.State
}

func (f *Fence) Device() *Device     { return f.device }
func (f *Fence) Event() driver.Event { return f.event }
func (f *Fence) Point() access.Point { return f.point }

func (d *Device) spares(timing bool) *[]*Fence {
	if timing {
		return &d.spareFences[1]
	}
	return &d.spareFences[0]
}

// TakeFence returns an unrecorded fence with one reference.
func (d *Device) TakeFence(timing bool) (*Fence, error) {
	lock.State.Lock()
	f := xslices.Pop(d.spares(timing))
	lock.State.Unlock()
	if f != nil {
		f.refs = 1
		return f, nil
	}
	event, err := d.raw.NewEvent(timing)
	if err != nil {
		return nil, d.Note(err)
	}
	return &Fence{device: d, event: event, timing: timing, refs: 1}, nil
}

// stockFences makes spare fences until there are count of each kind, or the driver refuses.
func (d *Device) stockFences(count int) {
	for _, timing := range [...]bool{false, true} {
		lock.State.Lock()
		missing := count - len(*d.spares(timing))
		lock.State.Unlock()
		for ; missing > 0 && d.backlog.blocked.Load() == nil; missing-- {
			event, err := d.raw.NewEvent(timing)
			if err != nil {
				return
			}
			(&Fence{device: d, event: event, timing: timing, refs: 1}).Release()
		}
	}
}

// RefLocked adds a reference to f, which may be nil.
func (f *Fence) RefLocked() *Fence {
	if f != nil {
		f.refs++
	}
	return f
}

// UnrefLocked drops a reference to f, which may be nil.
func (f *Fence) UnrefLocked() {
	if f == nil {
		return
	}
	if f.refs--; f.refs > 0 {
		return
	}
	f.point = access.Point{}
	if spares := f.device.spares(f.timing); len(*spares) < maxSpareFences {
		*spares = append(*spares, f)
		return
	}
	reclaim.Defer(f.device, func() bool { f.event.Destroy(); return true })
}

// Retain is RefLocked for a caller that does not hold lock.State.
func (f *Fence) Retain() *Fence {
	lock.State.Lock()
	defer lock.State.Unlock()
	return f.RefLocked()
}

// Release is UnrefLocked for a caller that does not hold lock.State.
func (f *Fence) Release() {
	if f != nil {
		lock.State.Lock()
		f.UnrefLocked()
		lock.State.Unlock()
	}
}

func (f *Fence) Query() (bool, error) {
	if f.point.Done() {
		return true, f.device.Failure()
	}
	if f.unsent() {
		return false, nil
	}
	done, err := f.event.Query()
	if done && err == nil {
		f.reached()
	}
	return done, f.device.Note(err)
}

// unsent reports whether the driver has yet to record f, whose event says nothing until then.
func (f *Fence) unsent() bool { return Of(f.point).Unsent(f.point.Seq) }

func (f *Fence) OutwaitRecord(ctx context.Context) error {
	return Of(f.point).OutwaitCall(ctx, f.point.Seq)
}

// reached notes that the work before f has finished.
func (f *Fence) reached() {
	if f.device.backlog.Sanitized {
		Of(f.point).showSanitizer()
	}
	f.point.Timeline.Advance(f.point.Seq)
}

// HostWaitWatcher, if set, hears of the start and the end of each wait by the host.
var HostWaitWatcher atomic.Pointer[func(access.Point) (end func())]

// Wait waits for f, which may be nil.
func (f *Fence) Wait(ctx context.Context) error {
	if f == nil {
		return nil
	}
	if f.point.Done() {
		return f.device.Failure()
	}
	if watch := HostWaitWatcher.Load(); watch != nil {
		defer (*watch)(f.point)()
	}
	if err := f.OutwaitRecord(ctx); err != nil {
		return err
	}
	if err := f.event.Wait(ctx); err != nil {
		return f.device.Note(err)
	}
	f.reached()
	return f.device.Failure() // the driver knows nothing of a host operation that failed
}

// Sleep waits, without spinning, for a fence that the driver has. alarm is an event right behind
// it that interrupts the host, or nil.
func (f *Fence) Sleep(ctx context.Context, alarm driver.Event) error {
	if !f.point.Done() {
		if err := cmp.Or(alarm, f.event).Sleep(ctx); err != nil {
			return f.device.Note(err)
		}
		f.reached()
	}
	return f.device.Failure()
}

// setLastLocked makes f the queue's newest fence.
func (q *Queue) setLastLocked(f *Fence) {
	old := q.last
	q.last = f.RefLocked()
	old.UnrefLocked()
}

// placeFence records a new fence and returns a reference to it. The caller holds the queue's lock.
func (q *Queue) placeFence(timing bool) (*Fence, error) {
	if q.ForeignCapture() {
		return nil, ErrForeignCapture
	}
	if err := q.PlaceHostOp(); err != nil {
		return nil, err
	}
	return q.recordFence(timing, timing && q.MayBlock(SlotLoad))
}

func (q *Queue) recordFence(timing, mayBlock bool) (*Fence, error) {
	f, err := q.device.TakeFence(timing)
	if err != nil {
		return nil, err
	}
	f.point, f.load = q.number(), q.load.Load()
	if mayBlock {
		event := f.event
		err = q.CallAside(func() error { return q.raw.Record(event) })
	} else {
		err = q.Issue(q.raw.Record(f.event))
	}
	if timing {
		q.load.Add(SlotLoad)
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if err != nil {
		f.UnrefLocked()
		return nil, err
	}
	q.setLastLocked(f)
	return f, nil
}

// FenceOwnWork returns a reference to a fence after all that this runtime has queued, which is the
// newest one if nothing has followed it. The caller holds the queue's lock.
func (q *Queue) FenceOwnWork() (*Fence, error) {
	lock.State.Lock()
	if f := q.EndFenceLocked(); f != nil {
		defer lock.State.Unlock()
		return f.RefLocked(), nil
	}
	lock.State.Unlock()
	if t := ActiveTracer(); t != nil {
		if f := t.EndAsFence(q); f != nil {
			return f, nil
		}
	}
	return q.placeFence(false)
}

// FenceLast is FenceOwnWork that does not wait if the last operation is blocked in the driver.
func (q *Queue) FenceLast() (*Fence, error) {
	if q.Blocked() {
		return q.recordFence(false, true)
	}
	return q.FenceOwnWork()
}

// FenceAll returns a reference to a fence that also covers other libraries' work and the legacy
// stream's, as a recorded event does. The caller holds the queue's lock.
func (q *Queue) FenceAll(timing bool) (*Fence, error) {
	if !timing && q.Private() {
		return q.FenceOwnWork()
	}
	if err := q.Prepare(false); err != nil {
		return nil, err
	}
	return q.placeFence(timing)
}

// Mark keeps a fence after the work queued so far. Failing only makes a later wait less exact.
// The caller holds the queue's lock.
func (q *Queue) Mark() {
	if q.Barred() {
		return
	}
	q.unmarked.Store(false)
	if q.Newest().Done() {
		lock.State.Lock()
		defer lock.State.Unlock()
		q.shedToLocked(q.load.Load())
		return
	}
	f, err := q.FenceOwnWork()
	if err != nil {
		return
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	q.dropFinishedMarksLocked()
	if n := len(q.marks); n > 0 && q.marks[n-1].point.Seq >= f.point.Seq {
		f.UnrefLocked()
		return
	}
	q.marks = append(q.marks, f)
}

// TryMark is Mark for a caller that does not hold the queue's lock, and must not wait for it.
func (q *Queue) TryMark() {
	if q.TryLock() {
		defer q.Unlock()
		q.Mark()
	}
}

// dropFinishedMarksLocked forgets the marks that have passed.
func (q *Queue) dropFinishedMarksLocked() {
	finished := 0
	for ; finished < len(q.marks) && q.marks[finished].point.Done(); finished++ {
		q.shedToLocked(q.marks[finished].load)
		q.marks[finished].UnrefLocked()
	}
	q.marks = slices.Delete(q.marks, 0, finished)
}

// pollMarks learns which marks have passed, by bisection, and reports whether any has not.
func (q *Queue) pollMarks() bool {
	pending := ^uint64(0) // the earliest mark known not to have passed
	for {
		lock.State.Lock()
		q.dropFinishedMarksLocked()
		unknown := q.marksBeforeLocked(pending)
		if unknown == 0 {
			defer lock.State.Unlock()
			return len(q.marks) > 0
		}
		f := q.marks[unknown/2].RefLocked()
		lock.State.Unlock()
		if done, err := f.Query(); !done || err != nil {
			pending = f.point.Seq
		}
		f.Release()
	}
}

// marksBeforeLocked counts the marks earlier than seq.
func (q *Queue) marksBeforeLocked(seq uint64) int {
	return sort.Search(len(q.marks), func(i int) bool { return q.marks[i].point.Seq >= seq })
}

// FenceAfter returns a reference to the earliest fence at or after p, placing one if there is none.
// It returns nil if p is done. The caller holds no queue's lock.
func FenceAfter(ctx context.Context, p access.Point) (*Fence, error) {
	if p.Done() {
		return nil, nil
	}
	q := Of(p)
	if f := q.earliestFence(p.Seq); f != nil {
		return f, nil
	}
	if err := q.outwaitHostOp(ctx); err != nil || p.Done() {
		return nil, err
	}
	if err := q.LockToQueue(ctx); err != nil {
		return nil, err
	}
	defer q.Unlock()
	if p.Done() {
		return nil, nil // and the queue may be gone
	}
	if f := q.earliestFence(p.Seq); f != nil {
		return f, nil
	}
	return q.FenceOwnWork()
}

// earliestFence returns a reference to the first fence at or after seq, or nil if there is none.
func (q *Queue) earliestFence(seq uint64) *Fence {
	lock.State.Lock()
	defer lock.State.Unlock()
	if i := q.marksBeforeLocked(seq); i < len(q.marks) {
		return q.marks[i].RefLocked()
	}
	if q.last != nil && q.last.point.Seq >= seq {
		return q.last.RefLocked()
	}
	return nil
}

// WaitFor waits on the host until p is done.
func WaitFor(ctx context.Context, p access.Point) error {
	f, err := FenceAfter(ctx, p)
	if f == nil {
		if err == nil && p.Timeline != nil {
			err = Of(p).device.Failure()
		}
		return err
	}
	defer f.Release()
	return f.Wait(ctx)
}

// FenceBeyond returns a reference to a fence later than seq, or nil if one is known to be done.
func (q *Queue) FenceBeyond(ctx context.Context, seq uint64) (*Fence, error) {
	if q.numbered.Load() > seq {
		return FenceAfter(ctx, access.Point{Timeline: &q.timeline, Seq: seq + 1})
	}
	if err := q.LockToQueue(ctx); err != nil {
		return nil, err
	}
	defer q.Unlock()
	if f := q.earliestFence(seq + 1); f != nil {
		return f, nil
	}
	return q.FenceAll(false)
}

// EndsInFence reports whether the newest operation is a fence.
func (q *Queue) EndsInFence() bool {
	lock.State.Lock()
	defer lock.State.Unlock()
	return q.EndFenceLocked() != nil
}

// EndFenceLocked returns the newest operation if it is a fence, or nil.
func (q *Queue) EndFenceLocked() *Fence {
	if q.last != nil && q.last.point.Seq == q.numbered.Load() {
		return q.last
	}
	return nil
}
