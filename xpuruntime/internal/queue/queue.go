package queue

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/flight"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
)

// class is what a Stream fixes about its queue.
type class struct {
	priority            int
	nonBlocking, legacy bool
}

func (c *class) NonBlocking() bool { return c.nonBlocking }
func (c *class) Legacy() bool      { return c.legacy }

// A Queue is a driver stream and what the runtime knows of its progress. It outlives the Stream
// that owns it until its work is done, and may then serve another.
type Queue struct {
	class
	device   *Device
	raw      driver.Stream
	timeline access.Timeline
	locals   locals

	external *driver.SharedStream // raw, if that is another library's

	owner          atomic.Pointer[Stream]  // the Stream that it serves, or served last
	exported       atomic.Bool             // other libraries may queue work for its owner that the timeline does not count
	standIn        atomic.Pointer[Capture] // see ReserveStoodFor
	driverCaptured atomic.Bool             // a capture of ours has the driver record that work; set under probe
	capture        atomic.Pointer[Capture] // set while the queue is part of a capture
	hostOp         atomic.Pointer[HostOp]  // host work that has its number but no place in the driver's stream

	everExported atomic.Bool // its handle has been given out, and must stay valid

	numbered atomic.Uint64 // the last number given to an operation
	issued   atomic.Uint64 // the last operation that the driver has
	open     atomic.Uint64 // a point for other libraries' work that no query has covered
	unmarked atomic.Bool   // work has been queued since the last mark
	load     atomic.Uint64 // the room in the driver's queue that all work so far has taken
	shed     atomic.Uint64 // how much of that is known to be free again
	largest  atomic.Uint64 // the load that the next operation is expected to have
	width    atomic.Int64  // of the widest graph in flight

	// The queue's lock is held across each call that queues something, and guards the fields below.
	lock.Mutex[lock.Queue]
	followed   []access.Point // what this queue has been made to wait for
	checkpoint uint64         // the load at the last checkpoint
	foreign    foreignLoad
	owesFence  bool // a callback waits right behind a host operation, so a mark must precede later work

	probe lock.Mutex[lock.Query] // keeps raw alive during a query

	// Guarded by lock.State.
	marks []*Fence // oldest first
	last  *Fence   // the newest fence, a mark or an event's

	streams int // those open on it, which matters once it has been exported; guarded by lock.State

	sharedCall atomic.Uint64                // the last blocked operation on memory that another library can reach
	owed       atomic.Pointer[hazard.Stamp] // see AwaitBeforeReturn

	flights flight.Log // guarded by lock.State
}

func (q *Queue) Device() *Device      { return q.device }
func (q *Queue) Raw() driver.Stream   { return q.raw }
func (q *Queue) Owner() *Stream       { return q.owner.Load() }
func (q *Queue) Exported() bool       { return q.exported.Load() }
func (q *Queue) DriverCaptured() bool { return q.driverCaptured.Load() }
func (q *Queue) Capture() *Capture    { return q.capture.Load() }
func (q *Queue) Numbered() uint64     { return q.numbered.Load() }

func newQueue(d *Device, raw driver.Stream, class class) *Queue {
	q := &Queue{class: class, device: d, raw: raw, streams: 1}
	q.timeline.Queue = q
	q.makeLocals()
	q.exported.Store(class.legacy)
	q.everExported.Store(class.legacy)
	lock.State.Lock()
	live.queues = append(live.queues, q)
	lock.State.Unlock()
	return q
}

func Of(p access.Point) *Queue { return p.Timeline.Queue.(*Queue) }

// Newest returns the last operation queued.
func (q *Queue) Newest() access.Point {
	return access.Point{Timeline: &q.timeline, Seq: q.numbered.Load()}
}

// Owns reports whether p is an operation of this queue.
func (q *Queue) Owns(p access.Point) bool { return p.Timeline == &q.timeline }

// Timeline returns the numbers of the queue's operations.
func (q *Queue) Timeline() *access.Timeline { return &q.timeline }

// Private reports whether nothing but the timeline's own operations can hold up the queue.
func (q *Queue) Private() bool { return q.nonBlocking && !q.exported.Load() }

// ForeignCapture reports whether the driver is capturing other libraries' work on the queue.
func (q *Queue) ForeignCapture() bool {
	return q.everExported.Load() && (q.driverCaptured.Load() || q.raw.ForeignCapture())
}

// number gives the next operation its place. The caller holds the queue's lock, and calls issue next.
func (q *Queue) number() access.Point {
	return access.Point{Timeline: &q.timeline, Seq: q.numbered.Add(1)}
}

// NumberWorkLocked is number for work that runs kernels, one a line.
func (q *Queue) NumberWorkLocked(kernels string) access.Point {
	point := q.number()
	q.flights.Note(kernels, point)
	return point
}

// NoteUnmarked notes that the queue has work that no mark follows.
func (q *Queue) NoteUnmarked() {
	if !q.unmarked.Load() {
		q.unmarked.Store(true)
	}
}

// Unfinished returns about how many operations the queue has yet to finish, other libraries' too.
// A fault counts as none, and is left for the next call to report.
func (q *Queue) Unfinished() int {
	if q.Capturing() || q.ForeignCapture() {
		return 2 * q.device.backlog.Slots
	}
	if idle, err := q.idle(); idle || err != nil {
		return 0
	}
	q.pollMarks()
	finished := q.timeline.Finished()
	return max(1, int(q.numbered.Load()-finished))
}

// Issue notes that the driver has the operation numbered last, or has refused it with err.
func (q *Queue) Issue(err error) error {
	q.issued.Store(q.numbered.Load())
	if err != nil {
		return q.device.Note(err)
	}
	return nil
}

// idle reports whether all the queue's work has finished, asking the driver only if it must.
func (q *Queue) idle() (bool, error) {
	if q.Newest().Done() && !q.exported.Load() {
		return true, q.device.Failure()
	}
	if q.Barred() {
		return false, nil
	}
	q.probe.Lock()
	defer q.probe.Unlock()
	if q.raw == nil {
		return true, nil
	}
	if q.driverCaptured.Load() {
		return q.Newest().Done(), nil // a query would spoil the capture
	}
	issued := q.issued.Load()
	if q.open.Load() != 0 {
		q.open.Store(0)
	}
	idle, err := q.raw.Query()
	if idle && err == nil {
		q.timeline.Advance(issued)
	}
	return idle, q.device.Note(err)
}

// Drain waits for the work queued so far, other libraries' included.
func (q *Queue) Drain(ctx context.Context) error {
	var few [2]hazard.Stamp
	work := q.Ends(few[:0])
	err := q.drain(ctx)
	if err == nil {
		Seen(work...)
	}
	return err
}

func (q *Queue) drain(ctx context.Context) error {
	// Waiting for our own work first reuses its fence, so a wait made in slices adds only one.
	if err := WaitFor(ctx, q.Newest()); err != nil || !q.exported.Load() {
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
	if err := q.LockToQueue(ctx); err != nil {
		return err
	}
	f, err := q.placeFence(false)
	q.Unlock()
	if err != nil {
		return err
	}
	defer f.Release()
	return f.Wait(ctx)
}

// waitForBlockingQueues waits for the work that this runtime has queued on blocking streams.
func (d *Device) waitForBlockingQueues(ctx context.Context) error {
	var points []access.Point
	for _, q := range d.Queues() {
		if !q.nonBlocking && !q.Capturing() {
			points = access.Latest(points, q.Newest())
		}
	}
	for _, p := range points {
		if err := WaitFor(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// Poll implements access.Queue. A fault is not lost: the device keeps it for the next call.
func (q *Queue) Poll() {
	if q.Newest().Done() || q.pollMarks() || q.Newest().Done() || q.ForeignCapture() {
		return
	}
	if idle, _ := q.idle(); !idle {
		q.TryMark() // a queue that is never idle shows its progress only through marks
	}
}

// Follows reports whether the queue's next operation is already ordered after p.
// The caller holds the queue's lock.
func (q *Queue) Follows(p access.Point) bool {
	if p.Done() || p.Timeline == &q.timeline {
		return true
	}
	for _, followed := range q.followed {
		if followed.Timeline == p.Timeline {
			return followed.Seq >= p.Seq
		}
	}
	return false
}

// Follow makes the queue's later work wait for f. why is nil unless the runtime has added the wait.
// The caller holds the queue's lock.
func (q *Queue) Follow(f *Fence, why *AddedWait) error {
	if q.Follows(f.point) {
		return nil
	}
	if err := q.Prepare(true); err != nil {
		return err
	}
	var err error
	if q.device.Reaches(f.device) && !f.unsent() {
		q.number()
		err = q.Issue(q.traceWait(Of(f.point), why, func() error { return q.raw.WaitEvent(f.event) }))
	} else {
		err = q.followOnHost(f, why)
	}
	if err == nil {
		q.followed = access.Latest(slices.DeleteFunc(q.followed, access.Point.Done), f.point)
	}
	return err
}

// Prepare readies the queue for an operation; waits says that it will wait on something else.
// The caller holds the queue's lock.
//
// A fence placed late also covers whatever its stream has come to wait for since. So before an
// operation could hold up such a fence, the earlier work is marked.
func (q *Queue) Prepare(waits bool) error {
	if err := q.PlaceHostOp(); err != nil {
		return err
	}
	if (waits || q.legacy) && (semaphore.AnyGateClosed() || len(stall.PollingPoints()) > 0) {
		q.markAllQueues(waits)
	} else if legacy := q.device.LegacyQueue(); !q.nonBlocking && q != legacy && legacy.unmarked.Load() {
		legacy.TryMark()
	}
	return nil
}

// Prepared reports whether an operation that does not wait can go straight to the driver: no capture
// takes it, and Prepare would do nothing.
func (q *Queue) Prepared() bool {
	return !q.Capturing() && !q.exported.Load() && q.hostOp.Load() == nil && !q.owesFence && !q.legacy && (q.nonBlocking || !q.device.LegacyQueue().unmarked.Load())
}

// markAllQueues marks every other queue's work, and this one's too if asked. The caller holds the queue's lock.
func (q *Queue) markAllQueues(ownToo bool) {
	for _, other := range All() {
		if other != q && other.unmarked.Load() {
			other.TryMark()
		}
	}
	if ownToo && q.unmarked.Load() {
		q.Mark()
	}
}
