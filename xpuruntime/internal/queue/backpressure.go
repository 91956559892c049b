package queue

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
)

// checkpoints is how often a queue learns of its progress while it fills.
const checkpoints = 4

func (s *Stream) Full() bool {
	q := s.queue
	if !q.Full() && !q.Barred() || s.closed.Load() {
		return false
	}
	q.pollMarks()
	return q.Full() || q.Barring() != nil
}

func (s *Stream) WaitForRoom(ctx context.Context) error {
	if s.closed.Load() {
		return fault.During("wait for room", ErrStreamClosed)
	}
	return fault.During("wait for room", s.queue.waitForRoom(ctx))
}

// AddLoad counts the operation issued last. The caller holds the queue's lock.
func (q *Queue) AddLoad(load uint64) {
	if q.load.Add(load)-q.checkpoint >= q.device.backlog.capacity/checkpoints || load > q.largest.Load() {
		q.noteLoad(load)
	}
	if q.foreign.possible {
		q.leaveToOthers()
	}
}

// addSlot counts an operation that waited for no room. The caller holds the queue's lock.
func (q *Queue) addSlot() {
	q.load.Add(SlotLoad)
	q.device.backlog.allowance.Add(-SlotLoad)
}

// noteLoad keeps room for another operation as large, and passes a checkpoint if one is due.
func (q *Queue) noteLoad(load uint64) {
	stride := q.device.backlog.capacity / checkpoints
	due := q.load.Load()-q.checkpoint >= stride
	if load > stride {
		load = SlotLoad // to keep that much free would leave the device idle between two of them
	}
	if due || load > q.largest.Load() {
		q.largest.Store(load)
	}
	if due {
		q.checkpoint = q.load.Load()
		q.pollMarks()
		q.Mark()
	}
}

// shedToLocked notes that the work up to that load has finished.
func (q *Queue) shedToLocked(load uint64) { q.shed.Store(max(q.shed.Load(), load)) }

// outstanding returns the load that is not known to have finished.
func (q *Queue) outstanding() uint64 {
	shed := q.shed.Load()
	return q.load.Load() - shed
}

// Full is true a little under the load at which the driver blocks, so that a caller waits here
// instead, where it can be interrupted. Waits, and records without timing, take no room there.
func (q *Queue) Full() bool {
	return q.outstanding()+q.largest.Load()+spareLoad > q.device.backlog.capacity && !q.Capturing()
}

func (q *Queue) waitForRoom(ctx context.Context) error {
	for q.Full() {
		load, oldest := q.load.Load(), q.Newest()
		lock.State.Lock()
		if len(q.marks) > 0 {
			load, oldest = q.marks[0].load, q.marks[0].point
		}
		lock.State.Unlock()
		if err := WaitFor(ctx, oldest); err != nil {
			return err
		}
		lock.State.Lock()
		q.shedToLocked(load)
		q.dropFinishedMarksLocked()
		lock.State.Unlock()
	}
	return q.outwaitHostOp(ctx)
}

// NoteWidth notes that a graph that wide is about to be replayed. The caller holds the queue's lock.
func (q *Queue) NoteWidth(width int) { q.width.Store(max(q.width.Load(), int64(width))) }

// MakeRoom waits while the stream is full.
func (s *Stream) MakeRoom(ctx context.Context) error {
	if s.Full() {
		return s.queue.waitForRoom(ctx)
	}
	return nil
}

// SlotLoad is the load of one entry. Load is room in one of the driver's hardware queues. That has a number
// of entries, and a buffer for their commands, and is full when either is. So load is in bytes, and an
// entry counts as its share of that buffer.
const SlotLoad = 4 << 10
