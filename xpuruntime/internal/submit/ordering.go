package submit

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/profiler"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// FollowUses makes the stream's later work wait for all that is queued on a range of memory.
func FollowUses(ctx context.Context, s *queue.Stream, alloc *memory.Allocation, start, size int) error {
	lock.State.Lock()
	points := alloc.PendingLocked(nil, start, size, true)
	work := order.OfRangeLocked(alloc, start, size, true)
	lock.State.Unlock()
	for _, point := range points {
		if s.Queue().Owns(point) {
			continue
		}
		f, err := queue.FenceAfter(ctx, point)
		if err == nil {
			err = WaitEvent(s, &Event{device: queue.Of(point).Device(), fence: f})
			f.Release()
		}
		if err != nil {
			return err
		}
	}
	order.NoteWait(s.Queue(), work...)
	return nil
}

func WaitBuffer(ctx context.Context, s *queue.Stream, b *memory.Buffer) error {
	if b == nil {
		return fault.During("wait for buffer", fault.Nil("buffer"))
	}
	if s.Closed() {
		return fault.During("wait for buffer", queue.ErrStreamClosed)
	}
	work := order.OfBuffer(b)
	lock.State.Lock()
	points, err := b.PredecessorsLocked(nil), b.CheckOpenLocked()
	lock.State.Unlock()
	if err == nil {
		err = s.Queue().FollowPoints(ctx, points)
	}
	if err == nil && !s.Queue().CapturesForeignWork() {
		order.NoteWait(s.Queue(), work...)
	}
	return fault.During("wait for buffer", err)
}

func Record(s *queue.Stream, event *Event) error {
	s = s.Routed()
	q := s.Queue()
	if event == nil {
		return fault.Nil("event")
	}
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
	switch {
	case s.Closed():
		return queue.ErrStreamClosed
	case event.closed.Load():
		return errEventClosed
	}
	if r := recorderOf(q); r != nil {
		return r.RecordEvent(q, event)
	}
	f, err := q.FenceAll(event.timing)
	if err != nil {
		return err
	}
	stamp := order.RecordStamp(q)
	lock.State.Lock()
	event.setLocked(f, f)
	event.stamp = stamp
	f.UnrefLocked()
	lock.State.Unlock()
	return nil
}

func WaitEvent(s *queue.Stream, event *Event) error {
	s = s.Routed()
	if event == nil {
		return fault.Nil("event")
	}
	q := s.Queue()
	q.LockPastHostOp()
	defer q.Unlock()
	if r := recorderOf(q); r != nil {
		if err := r.Flush(); err != nil {
			return err
		}
	}
	lock.State.Lock()
	f, err := resolveWaitLocked(s, event)
	stamp := event.stamp
	if p := profiler.Active(); p != nil && f == nil && err == nil && event.fence != nil {
		p.SkippedWait(q, queue.Of(event.fence.Point()))
	}
	lock.State.Unlock()
	if f != nil {
		defer f.Release()
		if q.ForeignCapture() {
			return queue.ErrForeignCapture
		}
		err = q.Follow(f)
	} else if r := recorderOf(q); r != nil && err == nil {
		err = r.Share(q) // it may have joined the capture only now
	}
	if stamp != nil && err == nil {
		order.NoteWait(q, *stamp)
	}
	return err
}

// resolveWaitLocked returns a reference to the fence that the driver must wait for, or nil if the wait
// needs no driver. The caller holds the queue's lock too.
func resolveWaitLocked(s *queue.Stream, event *Event) (*queue.Fence, error) {
	q := s.Queue()
	switch {
	case s.Closed():
		return nil, queue.ErrStreamClosed
	case event.closed.Load():
		return nil, errEventClosed
	case event.capture != nil && !event.capture.OpenLocked():
		return nil, errEventOfCapture
	case event.capture != nil:
		return nil, event.captured.JoinLocked(q)
	case event.fence == nil:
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
	err := recordPlace(other, &event)
	if err == nil {
		err = WaitEvent(s, &event)
	}
	event.fence.Release()
	return err
}

// recordPlace is record for an event that nobody else can see, which spares it the heap.
func recordPlace(s *queue.Stream, event *Event) (err error) {
	s = s.Routed()
	q := s.Queue()
	q.LockPastHostOp()
	defer q.Unlock()
	if s.Closed() {
		return queue.ErrStreamClosed
	}
	if r := recorderOf(q); r != nil {
		captured := &Event{device: q.Device()}
		err = r.RecordEvent(q, captured)
		event.capture, event.captured = captured.capture, captured.captured
		return err
	}
	if event.fence, err = q.FenceAll(false); err == nil {
		event.stamp = order.RecordStamp(q)
	}
	return err
}

// MarkIfBusy returns an event after the stream's work, which costs the driver nothing if that has
// finished. Even a wait that is already over would make an idle stream look busy for a moment.
func MarkIfBusy(s *queue.Stream) (*Event, error) {
	event := &Event{device: s.Queue().Device()}
	idle, err := s.Idle()
	if idle {
		event.stamp = order.RecordStamp(s.Queue())
	} else if err == nil {
		err = Record(s, event)
	}
	return event, err
}
