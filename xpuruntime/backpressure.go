package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// checkpoints is how often a queue learns of its progress while it fills.
const checkpoints = 4

// Full reports whether queueing more would wait: the stream holds about 1,000 unfinished operations,
// or fewer large ones, or is [Stream.Copying].
func (s *Stream) Full() bool {
	q := s.queue
	if !q.full() && !q.held() || s.closed.Load() {
		return false
	}
	q.pollMarks()
	return q.full() || q.barring() != nil
}

// Copying reports whether another goroutine's copy between an array and a GPU is under way on the
// stream, or it is [Stream.Blocked]. Even recording an event then waits, which needs no room otherwise.
func (s *Stream) Copying() bool { return s.queue.barring() != nil }

// WaitForRoom waits until the stream is not [Stream.Full]. Calls that queue work do the same
// by themselves, but cannot be cancelled.
func (s *Stream) WaitForRoom(ctx context.Context) error {
	if s.closed.Load() {
		return fault.During("wait for room", errStreamClosed)
	}
	return fault.During("wait for room", s.queue.waitForRoom(ctx))
}

// addLoad counts the operation issued last. The caller holds submit.
func (q *queue) addLoad(load uint64) {
	if q.load.Add(load)-q.checkpoint >= q.device.backlog.capacity/checkpoints || load > q.largest.Load() {
		q.noteLoad(load)
	}
}

// addSlot counts an operation that waited for no room. The caller holds submit.
func (q *queue) addSlot() {
	q.load.Add(slotLoad)
	q.device.backlog.allowance.Add(-slotLoad)
}

// noteLoad keeps room for another operation as large, and passes a checkpoint if one is due.
func (q *queue) noteLoad(load uint64) {
	stride := q.device.backlog.capacity / checkpoints
	due := q.load.Load()-q.checkpoint >= stride
	if load > stride {
		load = slotLoad // to keep that much free would leave the device idle between two of them
	}
	if due || load > q.largest.Load() {
		q.largest.Store(load)
	}
	if due {
		q.checkpoint = q.load.Load()
		q.pollMarks()
		q.mark()
	}
}

// shedTo notes that the work up to that load has finished. The caller holds the ledger.
func (q *queue) shedTo(load uint64) { q.shed.Store(max(q.shed.Load(), load)) }

// outstanding returns the load that is not known to have finished.
func (q *queue) outstanding() uint64 {
	shed := q.shed.Load()
	return q.load.Load() - shed
}

// full is true a little under the load at which the driver blocks, so that a caller waits here
// instead, where it can be interrupted. Waits, and records without timing, take no room there.
func (q *queue) full() bool {
	return q.outstanding()+q.largest.Load()+spareLoad > q.device.backlog.capacity && q.lane.Load() == nil
}

func (q *queue) waitForRoom(ctx context.Context) error {
	for q.full() {
		load, oldest := q.load.Load(), q.newest()
		ledger.Lock()
		if len(q.marks) > 0 {
			load, oldest = q.marks[0].load, q.marks[0].point
		}
		ledger.Unlock()
		if err := waitFor(ctx, oldest); err != nil {
			return err
		}
		ledger.Lock()
		q.shedTo(load)
		q.dropFinishedMarks()
		ledger.Unlock()
	}
	return q.outwaitHold(ctx)
}
