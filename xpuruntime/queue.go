package xpuruntime

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

const maxIdleQueues = 256

// queueClass is what a Stream fixes about its queue.
type queueClass struct {
	priority            int
	nonBlocking, legacy bool
}

// A queue is a driver stream and what the runtime knows of its progress. It outlives the Stream
// that owns it until its work is done, and may then serve another.
type queue struct {
	queueClass
	device *Device
	raw    driver.Stream
	line   access.Timeline

	borrowed *borrowedStream // raw, if that is another library's

	owner   atomic.Pointer[Stream]  // the Stream that it serves, or served last
	lent    atomic.Bool             // other libraries may queue work for its owner that the line does not count
	standIn atomic.Pointer[capture] // see RecordStoodFor
	tapped  atomic.Bool             // a capture of ours has the driver record that work; set under probe
	lane    atomic.Pointer[lane]    // set while the queue is part of a capture
	hold    atomic.Pointer[hold]    // host work that has its number but no place in the driver's stream

	everLent atomic.Bool // its handle has been given out, and must stay valid

	numbered atomic.Uint64 // the last number given to an operation
	issued   atomic.Uint64 // the last operation that the driver has
	open     atomic.Uint64 // a point for other libraries' work that no query has covered
	unmarked atomic.Bool   // work has been queued since the last mark
	load     atomic.Uint64 // the room in the driver's queue that all work so far has taken
	shed     atomic.Uint64 // how much of that is known to be free again
	largest  atomic.Uint64 // the load that the next operation is expected to have
	width    atomic.Int64  // of the widest graph in flight

	// submit is held across each call that queues something, and guards the fields below.
	submit     sync.Mutex
	work       work           // scratch, so that queueing allocates nothing
	followed   []access.Point // what this queue has been made to wait for
	stay       *guestStay     // in the last capture that another library made here
	checkpoint uint64         // the load at the last checkpoint
	foreign    foreignLoad
	owesFence  bool // a callback waits right behind a hold, so a mark must precede later work

	probe sync.Mutex // keeps raw alive during a query
	watch watch

	// Guarded by the ledger.
	marks []*fence // oldest first
	last  *fence   // the newest fence, a mark or an event's
	track queueTrack

	streams int // those open on it, which matters once it has been lent; guarded by the ledger

	sharedCall atomic.Uint64 // the last blocked operation on memory that another library can reach

	flights flightLog
}

func newQueue(d *Device, raw driver.Stream, class queueClass) *queue {
	q := &queue{queueClass: class, device: d, raw: raw, streams: 1}
	q.line.Queue = q
	q.lent.Store(class.legacy)
	q.everLent.Store(class.legacy)
	ledger.Lock()
	ledger.queues = append(ledger.queues, q)
	ledger.Unlock()
	return q
}

func queueOf(p access.Point) *queue { return p.Line.Queue.(*queue) }

// takeQueue returns an idle queue of the class, or a new one.
func (d *Device) takeQueue(class queueClass) (*queue, error) {
	ledger.Lock()
	for i, q := range slices.Backward(d.idleQueues) {
		if q.queueClass == class {
			d.idleQueues = slices.Delete(d.idleQueues, i, i+1)
			ledger.Unlock()
			return q, nil
		}
	}
	ledger.Unlock()
	if q := d.takeRetiredHandle(class); q != nil {
		return q, nil
	}
	var raw driver.Stream
	err := outwaitLatches(func() (err error) {
		raw, err = d.raw.NewStream(class.priority, class.nonBlocking)
		return err
	})
	if err != nil {
		return nil, d.note(err)
	}
	return newQueue(d, raw, class), nil
}

// retire takes the queue from its closed Stream. The caller holds the ledger.
func (q *queue) retire() {
	switch {
	case q.borrowed != nil:
	case q.everLent.Load():
		if q.streams--; q.streams == 0 {
			q.lent.Store(true) // so that a query covers its holders' work
			q.device.retiredHandles = append(q.device.retiredHandles, q)
		}
	case !q.recycle():
		later(q.device, q.dispose)
	}
}

func (q *queue) unused() bool { return q.newest().Done() && q.lane.Load() == nil }

// recycle offers the queue to the next new Stream if it can. The caller holds the ledger.
func (q *queue) recycle() bool {
	if !q.unused() || len(q.device.idleQueues) >= maxIdleQueues {
		return false
	}
	q.device.idleQueues = append(q.device.idleQueues, q)
	return true
}

// dispose recycles or destroys a retired queue, and reports false while it is still in use.
func (q *queue) dispose() bool {
	q.Poll()
	if !q.submit.TryLock() {
		return false
	}
	defer q.submit.Unlock()
	ledger.Lock()
	unused := q.unused()
	if !unused || q.recycle() {
		ledger.Unlock()
		return unused
	}
	ledger.queues = without(ledger.queues, q)
	q.dropFinishedMarks()
	q.setLast(nil)
	ledger.Unlock()

	q.probe.Lock()
	defer q.probe.Unlock()
	q.raw.Destroy()
	q.raw = nil
	return true
}

// newest returns the last operation queued.
func (q *queue) newest() access.Point { return access.Point{Line: &q.line, Seq: q.numbered.Load()} }

// private reports whether nothing but the line's own operations can hold up the queue.
func (q *queue) private() bool { return q.nonBlocking && !q.lent.Load() }

// foreignCapture reports whether the driver is capturing other libraries' work on the queue.
func (q *queue) foreignCapture() bool {
	return q.everLent.Load() && (q.tapped.Load() || q.raw.ForeignCapture())
}

// number gives the next operation its place. The caller holds submit, and calls issue next.
func (q *queue) number() access.Point { return access.Point{Line: &q.line, Seq: q.numbered.Add(1)} }

// issue notes that the driver has the operation numbered last, or has refused it with err.
func (q *queue) issue(err error) error {
	q.issued.Store(q.numbered.Load())
	if err != nil {
		return q.device.note(err)
	}
	return nil
}

// idle reports whether all the queue's work has finished, asking the driver only if it must.
func (q *queue) idle() (bool, error) {
	if q.newest().Done() && !q.lent.Load() {
		return true, q.device.failure()
	}
	if q.held() {
		return false, nil
	}
	q.probe.Lock()
	defer q.probe.Unlock()
	if q.raw == nil {
		return true, nil
	}
	if q.tapped.Load() {
		return q.newest().Done(), nil // a query would spoil the capture
	}
	issued := q.issued.Load()
	if q.open.Load() != 0 {
		q.open.Store(0)
	}
	idle, err := q.raw.Query()
	if idle && err == nil {
		q.line.Advance(issued)
	}
	return idle, q.device.note(err)
}

// drain waits for the work queued so far, other libraries' included. The race checker counts
// the wait as order.
func (q *queue) drain(ctx context.Context) (err error) {
	work := q.awaited()
	defer func() { work.finishedIf(err == nil) }()
	// Waiting for our own work first reuses its fence, so a wait made in slices adds only one.
	if err := waitFor(ctx, q.newest()); err != nil || !q.lent.Load() {
		return err
	}
	if idle, err := q.idle(); idle || err != nil {
		return err
	}
	// A fence on the legacy stream would order the blocking streams' later work after each other's,
	// so it is left for other libraries' work.
	if q.legacy {
		if err := q.device.waitForBlockingQueues(ctx); err != nil {
			return err
		}
		if idle, err := q.idle(); idle || err != nil {
			return err
		}
	}
	if err := q.lockToQueue(ctx); err != nil {
		return err
	}
	f, err := q.placeFence(false)
	q.submit.Unlock()
	if err != nil {
		return err
	}
	defer f.release()
	return f.wait(ctx)
}

// waitForBlockingQueues waits for the work that this runtime has queued on blocking streams.
func (d *Device) waitForBlockingQueues(ctx context.Context) error {
	var points []access.Point
	for _, q := range liveQueues() {
		if q.device == d && !q.nonBlocking && q.lane.Load() == nil {
			points = access.Latest(points, q.newest())
		}
	}
	for _, p := range points {
		if err := waitFor(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// Poll implements access.Queue. A fault is not lost: the device keeps it for the next call.
func (q *queue) Poll() {
	if q.newest().Done() || q.pollMarks() || q.newest().Done() || q.foreignCapture() {
		return
	}
	if idle, _ := q.idle(); !idle {
		q.tryMark() // a queue that is never idle shows its progress only through marks
	}
}

// follows reports whether the queue's next operation is already ordered after p.
// The caller holds submit.
func (q *queue) follows(p access.Point) bool {
	if p.Done() || p.Line == &q.line {
		return true
	}
	for _, followed := range q.followed {
		if followed.Line == p.Line {
			return followed.Seq >= p.Seq
		}
	}
	return false
}

// follow makes the queue's later work wait for f. The caller holds submit.
func (q *queue) follow(f *fence) error {
	if q.follows(f.point) {
		return nil
	}
	if err := q.prepare(true); err != nil {
		return err
	}
	var err error
	if q.device.reaches(f.device) && !f.unsent() {
		q.number()
		span := q.profileWait(queueOf(f.point))
		err = q.raw.WaitEvent(f.event)
		span.finish(q, err)
		err = q.issue(err)
	} else {
		err = q.followOnHost(f)
	}
	if err == nil {
		q.followed = access.Latest(slices.DeleteFunc(q.followed, access.Point.Done), f.point)
	}
	return err
}

// prepare readies the queue for an operation; waits says that it will wait on something else.
// The caller holds submit.
//
// A fence placed late also covers whatever its stream has come to wait for since. So before an
// operation could hold up such a fence, the earlier work is marked.
func (q *queue) prepare(waits bool) error {
	if err := q.placeHold(); err != nil {
		return err
	}
	if (waits || q.legacy) && closedGates.Load() > 0 {
		q.markAllQueues(waits)
	} else if legacy := q.device.legacy.queue; !q.nonBlocking && q != legacy && legacy.unmarked.Load() {
		legacy.tryMark()
	}
	return nil
}

// prepared reports whether prepare would do nothing for an operation that does not wait.
func (q *queue) prepared() bool {
	return q.hold.Load() == nil && !q.owesFence && !q.legacy && (q.nonBlocking || !q.device.legacy.queue.unmarked.Load())
}

// markAllQueues marks every other queue's work, and this one's too if asked. The caller holds submit.
func (q *queue) markAllQueues(ownToo bool) {
	for _, other := range liveQueues() {
		if other != q && other.unmarked.Load() {
			other.tryMark()
		}
	}
	if ownToo && q.unmarked.Load() {
		q.mark()
	}
}
