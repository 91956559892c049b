package submit

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/profiler"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// WaitBuffer holds the stream's later work until all that is queued on the buffer's bytes has finished.
func WaitBuffer(ctx context.Context, s *queue.Stream, b *memory.Buffer) error {
	switch {
	case b == nil:
		return fault.Nil("buffer")
	case s.Closed():
		return queue.ErrStreamClosed
	}
	lock.State.Lock()
	work, readyAt, err := b.PendingLocked(nil, !b.ReadOnly()), b.Allocation().ReadyAtLocked(), b.CheckOpenLocked()
	lock.State.Unlock()
	if err != nil || s.Queue().CapturesForeignWork() {
		return err
	}
	return memory.FollowUses(ctx, s.Queue(), work, readyAt)
}

func Record(s *queue.Stream, event *Event) error {
	if event == nil {
		return fault.Nil("event")
	}
	if event.shared != nil {
		return recordInterprocess(s, event)
	}
	if err := s.CheckInFunction(); err != nil {
		return err
	}
	return record(s, event, event)
}

// record is Record. A capture keeps the event that it is given, so that is passed again as kept. With nil
// there the capture gets another, which spares the heap an event that nobody else can see.
func record(s *queue.Stream, event, kept *Event) error {
	s = s.Routed()
	q := s.Queue()
	if event.device != q.Device() {
		return fault.WrongDevice("the event", event.device, q.Device())
	}
	if event.timing {
		if err := s.MakeRoom(context.Background()); err != nil {
			return err
		}
	}
	q.LockPastHostOp()
	defer q.Unlock()
	switch r := recorderOf(q); {
	case s.Closed():
		return queue.ErrStreamClosed
	case event.closed.Load():
		return errEventClosed
	case r == nil:
		return event.record(q)
	case kept != nil:
		return r.RecordEvent(q, kept)
	default:
		kept = &Event{device: q.Device()}
		err := r.RecordEvent(q, kept)
		event.capture, event.captured = kept.capture, kept.captured
		kept.closed.Store(true)
		return err
	}
}

// record makes the event stand for the work queued so far. The caller holds the queue's lock.
func (e *Event) record(q *queue.Queue) error {
	if !e.timing && q.Private() {
		lock.State.Lock()
		f := q.EndFenceLocked()
		if f != nil {
			e.standForLocked(q, f)
		}
		if lock.State.Unlock(); f != nil {
			return nil
		}
	}
	q.LockOrder()
	defer q.UnlockOrder()
	f, err := q.FenceAll(e.timing)
	if err != nil {
		return err
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	e.standForLocked(q, f)
	f.UnrefLocked()
	return nil
}

func (e *Event) standForLocked(q *queue.Queue, f *queue.Fence) {
	e.setLocked(f, f)
	track := q.TrackLocked()
	track.Next(&e.stamp, f.Point().Seq)
	track.Commit(&e.stamp)
}

func WaitEvent(s *queue.Stream, event *Event) error {
	s = s.Routed()
	if event == nil {
		return fault.Nil("event")
	}
	if event.shared != nil {
		if handled, err := waitInterprocess(s, event); handled {
			return err
		}
	}
	q := s.Queue()
	q.LockPastHostOp()
	defer q.Unlock()
	if r := recorderOf(q); r != nil {
		if err := r.Flush(); err != nil {
			return err
		}
	}
	escapes := s.CheckInFunction()
	lock.State.Lock()
	f, err := resolveWaitLocked(s, event, escapes)
	stamp := event.stamp
	if f == nil && err == nil && event.captureLocked() == nil {
		q.TrackLocked().Wait(&stamp)
	}
	if p := profiler.Active(); p != nil && f == nil && err == nil && event.fence != nil {
		p.SkippedWait(q, queue.Of(event.fence.Point()))
	}
	lock.State.Unlock()
	if f != nil {
		if err = queue.ErrForeignCapture; !q.ForeignCapture() {
			err = q.Follow(f, nil)
		}
		lock.State.Lock()
		defer lock.State.Unlock()
		if f.UnrefLocked(); err == nil {
			q.TrackLocked().Wait(&stamp)
		}
	} else if r := recorderOf(q); r != nil && err == nil {
		err = r.Share(q) // it may have joined the capture only now
	}
	return err
}

// resolveWaitLocked returns a reference to the fence that the driver must wait for, or nil if the wait
// needs no driver. escapes is its error unless it joins a capture. The caller holds the queue's lock too.
func resolveWaitLocked(s *queue.Stream, event *Event, escapes error) (*queue.Fence, error) {
	switch q, c := s.Queue(), event.captureLocked(); {
	case s.Closed():
		return nil, queue.ErrStreamClosed
	case event.closed.Load():
		return nil, errEventClosed
	case c != nil && !c.OpenLocked():
		return nil, errEventOfCapture
	case c != nil:
		return nil, event.captured.JoinLocked(q)
	case escapes != nil:
		return nil, escapes
	case event.fence == nil && (!q.Capturing() || q.Capture().StandIn() == nil): // a later call may find a record
		return nil, nil
	case q.Capturing():
		return nil, queue.ErrWaitOutsideCapture
	case q.Follows(event.fence.Point()):
		return nil, nil
	}
	return event.fence.RefLocked(), nil
}

func WaitStream(s *queue.Stream, other *queue.Stream) error {
	if other == nil {
		return fault.Nil("stream")
	}
	event := Event{device: other.Queue().Device()}
	err := record(other, &event, nil)
	if err == nil {
		err = WaitEvent(s, &event)
	}
	event.Close()
	return err
}

// MarkIfBusy returns an event after the stream's work, which costs the driver nothing if that has
// finished. Even a wait that is already over would make an idle stream look busy for a moment.
func MarkIfBusy(s *queue.Stream) (*Event, error) {
	q, event := s.Queue(), &Event{device: s.Device()}
	lock.State.Lock()
	// What a record would follow. The legacy stream's last barrier may not have been reached.
	q.TrackLocked().Next(&event.stamp, q.Numbered())
	work := q.TrackLocked().Ends(nil)
	if q.Legacy() {
		event.stamp = q.TrackLocked().Newest()
		for i := range work {
			event.stamp.Join(&work[i])
		}
	}
	lock.State.Unlock()
	legacy := s.Device().LegacyQueue().Newest()
	idle, err := s.Idle()
	if err == nil && (!idle || !q.NonBlocking() && !q.Legacy() && !access.Finished(legacy)) {
		err = record(s, event, event)
	}
	return event, err
}
