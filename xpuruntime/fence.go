package xpuruntime

import (
	"context"
	"runtime"
	"slices"
	"sort"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

const maxSpareFences = 2048

// A fence is a pooled driver event, recorded at a known point of a queue.
//
// Operations get no fence of their own: one is placed when an Event is recorded, or when something
// has to wait. A mark is a fence that its queue keeps, to wait for or learn of the work before it.
type fence struct {
	device *Device
	event  driver.Event
	timing bool
	point  access.Point // fixed while there are references
	load   uint64       // the queue's load at that point
	refs   int          // guarded by the ledger
}

func (d *Device) spares(timing bool) *[]*fence {
	if timing {
		return &d.spareFences[1]
	}
	return &d.spareFences[0]
}

// takeFence returns an unrecorded fence with one reference.
func (d *Device) takeFence(timing bool) (*fence, error) {
	ledger.Lock()
	if spares := d.spares(timing); len(*spares) > 0 {
		f := (*spares)[len(*spares)-1]
		*spares = (*spares)[:len(*spares)-1]
		f.refs = 1
		ledger.Unlock()
		return f, nil
	}
	ledger.Unlock()
	event, err := d.raw.NewEvent(timing)
	if err != nil {
		return nil, d.note(err)
	}
	return &fence{device: d, event: event, timing: timing, refs: 1}, nil
}

// stockFences makes spare fences until there are count of each kind, or the driver refuses.
func (d *Device) stockFences(count int) {
	for _, timing := range [...]bool{false, true} {
		ledger.Lock()
		missing := count - len(*d.spares(timing))
		ledger.Unlock()
		for ; missing > 0 && d.backlog.blocked.Load() == nil; missing-- {
			event, err := d.raw.NewEvent(timing)
			if err != nil {
				return
			}
			(&fence{device: d, event: event, timing: timing, refs: 1}).release()
		}
	}
}

// ref adds a reference to f, which may be nil. The caller holds the ledger.
func (f *fence) ref() *fence {
	if f != nil {
		f.refs++
	}
	return f
}

// unref drops a reference to f, which may be nil. The caller holds the ledger.
func (f *fence) unref() {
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
	later(f.device, func() bool { f.event.Destroy(); return true })
}

// release is unref for a caller that does not hold the ledger.
func (f *fence) release() {
	if f != nil {
		ledger.Lock()
		f.unref()
		ledger.Unlock()
	}
}

func (f *fence) query() (bool, error) {
	if f.point.Done() {
		return true, f.device.failure()
	}
	if f.unsent() {
		return false, nil
	}
	done, err := f.event.Query()
	if done && err == nil {
		f.reached()
	}
	return done, f.device.note(err)
}

// unsent reports whether the driver has yet to record f, whose event says nothing until then.
func (f *fence) unsent() bool { return queueOf(f.point).unsent(f.point.Seq) }

func (f *fence) outwaitRecord(ctx context.Context) error {
	return queueOf(f.point).outwaitCall(ctx, f.point.Seq)
}

// reached notes that the work before f has finished.
func (f *fence) reached() {
	if f.device.backlog.Sanitized {
		queueOf(f.point).showSanitizer()
	}
	f.point.Line.Advance(f.point.Seq)
}

// wait waits for f, which may be nil.
func (f *fence) wait(ctx context.Context) error {
	if f == nil {
		return nil
	}
	if f.point.Done() {
		return f.device.failure()
	}
	if err := f.outwaitRecord(ctx); err != nil {
		return err
	}
	if err := f.event.Wait(ctx); err != nil {
		return f.device.note(err)
	}
	f.reached()
	return f.device.failure() // the driver knows nothing of a hold that failed
}

// setLast makes f the queue's newest fence. The caller holds the ledger.
func (q *queue) setLast(f *fence) {
	old := q.last
	q.last = f.ref()
	old.unref()
}

// placeFence records a new fence and returns a reference to it. The caller holds submit.
func (q *queue) placeFence(timing bool) (*fence, error) {
	if q.foreignCapture() {
		return nil, errForeignCapture
	}
	if err := q.placeHold(); err != nil {
		return nil, err
	}
	return q.recordFence(timing, timing && q.mayBlock(slotLoad))
}

func (q *queue) recordFence(timing, mayBlock bool) (*fence, error) {
	f, err := q.device.takeFence(timing)
	if err != nil {
		return nil, err
	}
	f.point, f.load = q.number(), q.load.Load()
	if mayBlock {
		event := f.event
		err = q.callAside(func() error { return q.raw.Record(event) })
	} else {
		err = q.issue(q.raw.Record(f.event))
	}
	if timing {
		q.load.Add(slotLoad)
	}
	ledger.Lock()
	defer ledger.Unlock()
	if err != nil {
		f.unref()
		return nil, err
	}
	q.setLast(f)
	return f, nil
}

// fenceOwnWork returns a reference to a fence after all that this runtime has queued, which is the
// newest one if nothing has followed it. The caller holds submit.
func (q *queue) fenceOwnWork() (*fence, error) {
	ledger.Lock()
	if q.last != nil && q.last.point.Seq == q.numbered.Load() {
		defer ledger.Unlock()
		return q.last.ref(), nil
	}
	ledger.Unlock()
	if p := activeProfile.Load(); p != nil {
		if f := p.endAsFence(q); f != nil {
			return f, nil
		}
	}
	return q.placeFence(false)
}

// fenceAll returns a reference to a fence that also covers other libraries' work and the legacy
// stream's, as a recorded event does. The caller holds submit.
func (q *queue) fenceAll(timing bool) (*fence, error) {
	if !timing && q.private() {
		return q.fenceOwnWork()
	}
	if err := q.prepare(false); err != nil {
		return nil, err
	}
	return q.placeFence(timing)
}

// mark keeps a fence after the work queued so far. Failing only makes a later wait less exact.
// The caller holds submit.
func (q *queue) mark() {
	if q.held() {
		return
	}
	q.unmarked.Store(false)
	if q.newest().Done() {
		ledger.Lock()
		defer ledger.Unlock()
		q.shedTo(q.load.Load())
		return
	}
	f, err := q.fenceOwnWork()
	if err != nil {
		return
	}
	ledger.Lock()
	defer ledger.Unlock()
	q.dropFinishedMarks()
	if n := len(q.marks); n > 0 && q.marks[n-1].point.Seq >= f.point.Seq {
		f.unref()
		return
	}
	q.marks = append(q.marks, f)
}

// tryMark is mark for a caller that does not hold submit, and must not wait for it.
func (q *queue) tryMark() {
	if q.submit.TryLock() {
		defer q.submit.Unlock()
		q.mark()
	}
}

// dropFinishedMarks forgets the marks that have passed. The caller holds the ledger.
func (q *queue) dropFinishedMarks() {
	finished := 0
	for ; finished < len(q.marks) && q.marks[finished].point.Done(); finished++ {
		q.shedTo(q.marks[finished].load)
		q.marks[finished].unref()
	}
	q.marks = slices.Delete(q.marks, 0, finished)
}

// pollMarks learns which marks have passed, by bisection, and reports whether any has not.
func (q *queue) pollMarks() bool {
	pending := ^uint64(0) // the earliest mark known not to have passed
	for {
		ledger.Lock()
		q.dropFinishedMarks()
		unknown := q.marksBefore(pending)
		if unknown == 0 {
			defer ledger.Unlock()
			return len(q.marks) > 0
		}
		f := q.marks[unknown/2].ref()
		ledger.Unlock()
		if done, err := f.query(); !done || err != nil {
			pending = f.point.Seq
		}
		f.release()
	}
}

// marksBefore counts the marks earlier than seq. The caller holds the ledger.
func (q *queue) marksBefore(seq uint64) int {
	return sort.Search(len(q.marks), func(i int) bool { return q.marks[i].point.Seq >= seq })
}

// fenceAfter returns a reference to the earliest fence at or after p, placing one if there is none.
// It returns nil if p is done. The caller holds no queue's submit.
func fenceAfter(ctx context.Context, p access.Point) (*fence, error) {
	if p.Done() {
		return nil, nil
	}
	q := queueOf(p)
	if f := q.earliestFence(p.Seq); f != nil {
		return f, nil
	}
	if err := q.outwaitHold(ctx); err != nil || p.Done() {
		return nil, err
	}
	if err := q.lockToQueue(ctx); err != nil {
		return nil, err
	}
	defer q.submit.Unlock()
	if p.Done() {
		return nil, nil // and the queue may be gone
	}
	if f := q.earliestFence(p.Seq); f != nil {
		return f, nil
	}
	return q.fenceOwnWork()
}

// earliestFence returns a reference to the first fence at or after seq, or nil if there is none.
func (q *queue) earliestFence(seq uint64) *fence {
	ledger.Lock()
	defer ledger.Unlock()
	if i := q.marksBefore(seq); i < len(q.marks) {
		return q.marks[i].ref()
	}
	if q.last != nil && q.last.point.Seq >= seq {
		return q.last.ref()
	}
	return nil
}

// waitFor waits on the host until p is done.
func waitFor(ctx context.Context, p access.Point) error {
	f, err := fenceAfter(ctx, p)
	if f == nil {
		if err == nil && p.Line != nil {
			err = queueOf(p).device.failure()
		}
		return err
	}
	defer f.release()
	return f.wait(ctx)
}

// lockSubmit takes submit, or gives up with ctx: its holder may be blocked in the driver.
func (q *queue) lockSubmit(ctx context.Context) error {
	const spins = 200
	for tries := 0; !q.submit.TryLock(); tries++ {
		if ctx.Done() == nil {
			q.submit.Lock()
			break
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if tries < spins {
			runtime.Gosched()
		} else {
			time.Sleep(time.Millisecond)
		}
	}
	return nil
}
