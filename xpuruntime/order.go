package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// Record makes event stand for the work queued so far. In a capture it marks a place that other
// streams can wait on to join the capture, and a timing event is recorded by every replay.
func (s *Stream) Record(event *Event) error { return fault.During("record event", s.record(event)) }

// RecordEvent records a new event, which the caller closes.
func (s *Stream) RecordEvent() (*Event, error) {
	event := &Event{device: s.queue.device}
	if err := s.Record(event); err != nil {
		return nil, err
	}
	return event, nil
}

func (s *Stream) record(event *Event) error {
	s = s.routed()
	q := s.queue
	if event == nil {
		return errNil("event")
	}
	if event.device != q.device {
		return errWrongDevice("the event", event.device, q.device)
	}
	if event.timing && s.Full() {
		if err := q.waitForRoom(context.Background()); err != nil {
			return err
		}
	}
	q.lockPastHold()
	defer q.submit.Unlock()
	switch {
	case s.closed.Load():
		return errStreamClosed
	case event.closed.Load():
		return errEventClosed
	}
	if lane := q.lane.Load(); lane != nil {
		return lane.recordEvent(event)
	}
	f, err := q.fenceAll(event.timing)
	if err != nil {
		return err
	}
	stamp := q.recordStamp()
	ledger.Lock()
	event.set(f, f)
	event.stamp = stamp
	f.unref()
	ledger.Unlock()
	return nil
}

// WaitEvent holds the stream's later work until the event's current record has finished. The
// event may be of any device. If it was recorded in a capture, the stream joins that capture.
func (s *Stream) WaitEvent(event *Event) error { return fault.During("wait_event", s.waitEvent(event)) }

func (s *Stream) waitEvent(event *Event) error {
	s = s.routed()
	if event == nil {
		return errNil("event")
	}
	q := s.queue
	q.lockPastHold()
	defer q.submit.Unlock()
	if err := q.cut(); err != nil {
		return err
	}
	ledger.Lock()
	f, err := s.resolveWait(event)
	stamp := event.stamp
	if p := activeProfile.Load(); p != nil && f == nil && err == nil && event.fence != nil {
		p.profileSkippedWait(q, queueOf(event.fence.point))
	}
	ledger.Unlock()
	if f != nil {
		defer f.release()
		if q.foreignCapture() {
			return errForeignCapture
		}
		err = q.follow(f)
	} else if err == nil {
		err = q.tapIfLent() // it may have joined a capture
	}
	if stamp != nil && err == nil {
		q.noteWait(*stamp)
	}
	return err
}

// resolveWait returns a reference to the fence that the driver must wait for, or nil if the wait
// needs no driver. The caller holds submit and the ledger.
func (s *Stream) resolveWait(event *Event) (*fence, error) {
	q := s.queue
	switch {
	case s.closed.Load():
		return nil, errStreamClosed
	case event.closed.Load():
		return nil, errEventClosed
	case event.captured != nil:
		return nil, q.joinCapture(*event.captured)
	case event.fence == nil:
		return nil, nil
	case q.lane.Load() != nil:
		return nil, errWaitOutsideCapture
	case q.follows(event.fence.point):
		return nil, nil
	}
	return event.fence.ref(), nil
}

// WaitStream holds the stream's later work until what is now queued on other has finished.
// If other is capturing, the stream joins that capture.
func (s *Stream) WaitStream(other *Stream) error {
	if other == nil {
		return fault.During("wait_stream", errNil("stream"))
	}
	event := Event{device: other.queue.device}
	err := other.recordPlace(&event)
	if err == nil {
		err = s.waitEvent(&event)
	}
	event.fence.release()
	return fault.During("wait_stream", err)
}

// recordPlace is record for an event that nobody else can see, which spares it the heap.
func (s *Stream) recordPlace(event *Event) (err error) {
	s = s.routed()
	q := s.queue
	q.lockPastHold()
	defer q.submit.Unlock()
	if s.closed.Load() {
		return errStreamClosed
	}
	if lane := q.lane.Load(); lane != nil {
		if err := lane.capture.cut(); err != nil {
			return err
		}
		ledger.Lock()
		defer ledger.Unlock()
		event.captured = lane.place()
		return nil
	}
	if event.fence, err = q.fenceAll(false); err == nil {
		event.stamp = q.recordStamp()
	}
	return err
}
