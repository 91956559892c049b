package submit

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

var errEventClosed = fault.New(fault.Closed, "the event is closed; make a new one")

// Event is what xpuruntime.Event stands for.
type Event struct {
	device *queue.Device
	timing bool
	shared *interprocessEvent // or nil
	closed atomic.Bool        // set under lock.State

	// Guarded by lock.State.
	fence    *queue.Fence   // what waits wait for
	clock    *queue.Fence   // what holds the time: fence itself, or a graph's node
	capture  *queue.Capture // set in place of both by a record in a capture,
	captured EventPlace     // and where in it
	stamp    hazard.Stamp   // of the record
}

// MakeEvent returns an event that was never recorded.
func MakeEvent(d *queue.Device, timing bool) Event { return Event{device: d, timing: timing} }

// An EventPlace is where an event was recorded in a capture.
type EventPlace interface {
	// JoinLocked orders q's later work after the place, in its capture. The caller holds the queue's lock too.
	JoinLocked(q *queue.Queue) error
}

func (e *Event) Device() *queue.Device { return e.device }

func (e *Event) Timing() bool { return e.timing }

func (e *Event) Closed() bool { return e.closed.Load() }

func (e *Event) Close() {
	lock.State.Lock()
	defer lock.State.Unlock()
	e.setLocked(nil, nil)
	if !e.closed.Swap(true) && e.shared != nil {
		e.shared.records.Release()
	}
}

// setLocked replaces the event's record.
func (e *Event) setLocked(f, clock *queue.Fence) {
	if e.closed.Load() {
		return
	}
	oldFence, oldClock := e.fence, e.clock
	e.fence, e.clock, e.capture, e.captured, e.stamp = f.RefLocked(), clock.RefLocked(), nil, nil, hazard.Stamp{}
	oldFence.UnrefLocked()
	oldClock.UnrefLocked()
}

// Recorded is the events that a graphed function's capture has recorded.
type Recorded []*Event

// RecordInLocked makes the event stand for a place in a capture. If that is a function's, the event
// joins list, and keeps its earlier record for RestoreLocked.
func (e *Event) RecordInLocked(c *queue.Capture, p EventPlace, list *Recorded) {
	if c.StandIn() == nil {
		e.setLocked(nil, nil)
	} else if e.capture != c {
		*list = append(*list, e)
	}
	e.capture, e.captured = c, p
}

// captureLocked returns the capture of the event's last record. A function's is hidden from other threads.
func (e *Event) captureLocked() *queue.Capture {
	if c := e.capture; c == nil || c.StandIn() == nil || c.OnThisThread() {
		return c
	}
	return nil
}

// RestoreLocked gives the events back the records that they had before the capture c, and drops the closed ones.
func (l *Recorded) RestoreLocked(c *queue.Capture) {
	for _, e := range *l {
		if e.capture == c {
			e.capture, e.captured = nil, nil
		}
	}
	*l = slices.DeleteFunc(*l, (*Event).Closed)
}

// Postpone has waits for the events be waits for end's record. Their times stay.
func (l Recorded) Postpone(end *Event) {
	lock.State.Lock()
	defer lock.State.Unlock()
	for _, e := range l {
		switch {
		case !e.timing:
			e.NoteReplayLocked(end.fence, end.fence, &end.stamp)
		case e.clock != nil:
			e.NoteReplayLocked(end.fence, e.clock, &end.stamp)
		}
	}
}

// NoteReplayLocked makes the event stand for a graph's node, whose time clock holds, in a replay that end
// follows. Without end it reads as not yet replayed.
func (e *Event) NoteReplayLocked(end, clock *queue.Fence, stamp *hazard.Stamp) {
	switch c, place := e.capture, e.captured; {
	case c != nil && c.OpenLocked() && c.StandIn() == nil:
	case end == nil:
		e.setLocked(nil, nil)
		e.capture = &queue.Capture{}
	default:
		e.setLocked(end, clock)
		if e.stamp = *stamp; c != nil && c.OpenLocked() { // another thread's function
			e.capture, e.captured = c, place
		}
	}
}

func (e *Event) Query() (bool, error) {
	if r := e.latestIfOther(); r != nil {
		done, err := r.query()
		return done, fault.During("query event", err)
	}
	var few [1]hazard.Stamp
	f, work, err := e.pendingFence(few[:0])
	done := err == nil
	if f != nil {
		done, err = f.Query()
		f.Release()
	}
	if done = done && err == nil; done {
		queue.Seen(work...)
	}
	return done, fault.During("query event", err)
}

func (e *Event) Synchronize(ctx context.Context) error {
	if r := e.latestIfOther(); r != nil {
		return fault.During("synchronize event", r.wait(ctx))
	}
	var few [1]hazard.Stamp
	f, work, err := e.pendingFence(few[:0])
	if f != nil {
		err = f.Wait(ctx)
		f.Release()
	}
	if err == nil {
		queue.Seen(work...)
	}
	return fault.During("synchronize event", err)
}

// pendingFence returns a reference to the event's fence, or nil if that is known to be done. It appends
// to work what the event stands for, unless the host has seen that.
func (e *Event) pendingFence(work []hazard.Stamp) (*queue.Fence, []hazard.Stamp, error) {
	waitErr := queue.CheckHostWait()
	lock.State.Lock()
	defer lock.State.Unlock()
	if err := cmp.Or(e.checkObservableLocked(), waitErr); err != nil {
		return nil, nil, err
	}
	if !e.stamp.Seen() {
		work = append(work, e.stamp)
	}
	if e.fence == nil || e.fence.Point().Done() {
		return nil, work, e.device.Failure()
	}
	return e.fence.RefLocked(), work, nil
}

// checkObservableLocked says why the host may not ask about the event.
func (e *Event) checkObservableLocked() error {
	switch {
	case e.closed.Load():
		return errEventClosed
	case e.captureLocked() == nil:
		return nil
	case e.timing:
		return fault.New(fault.Capture, "the event was recorded in a capture that has not been replayed; "+
			"replay the graph first")
	}
	return errEventOfCapture
}

func (e *Event) ElapsedTime(ctx context.Context, end *Event) (float64, error) {
	if end == nil {
		return 0, fault.Nil("end event")
	}
	if err := queue.CheckHostWait(); err != nil {
		return 0, err
	}
	var fences, clocks [2]*queue.Fence
	var work [2]hazard.Stamp
	defer func() {
		for i := range fences {
			fences[i].Release()
			clocks[i].Release()
		}
	}()
	for i, event := range []*Event{e, end} {
		var err error
		if fences[i], clocks[i], err = event.timedRecord([...]string{"start", "end"}[i], &work[i]); err != nil {
			return 0, err
		}
	}
	if e.device != end.device {
		return 0, fault.New(fault.Value, "the events are on %s and %s; time with events of one device", e.device, end.device)
	}
	for _, f := range fences {
		if err := f.Wait(ctx); err != nil {
			return 0, err
		}
	}
	queue.Seen(work[:]...)
	ms, err := clocks[1].Event().Since(clocks[0].Event())
	return ms, e.device.Note(err)
}

// timedRecord returns references to the event's fence and clock, and sets work to its stamp.
func (e *Event) timedRecord(role string, work *hazard.Stamp) (f, clock *queue.Fence, err error) {
	lock.State.Lock()
	defer lock.State.Unlock()
	if !e.timing && !e.closed.Load() {
		return nil, nil, fault.New(fault.Value, "the %s event does not measure time; make it with %s",
			role, fault.Spell("EventConfig.Timing", "enable_timing=True"))
	}
	if err := e.checkObservableLocked(); err != nil {
		return nil, nil, err
	}
	if e.fence == nil {
		return nil, nil, fault.New(fault.Value, "the %s event was never recorded; record it first", role)
	}
	*work = e.stamp
	return e.fence.RefLocked(), e.clock.RefLocked(), nil
}
