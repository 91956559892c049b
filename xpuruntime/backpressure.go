package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

const (
	// maxOutstanding stays under the load at which the CUDA driver blocks, so that a caller waits
	// here instead, where it can be interrupted. Waits, and records without timing, take no room there.
	maxOutstanding = 1012

	// A small upload waits in the driver's queue with its bytes, of which about 4 MiB fit.
	bytesPerLoad = 4 << 10

	// checkpointEvery is how much load may be added before the queue learns of its progress.
	checkpointEvery = 256
)

// Full reports whether queueing more would wait: the stream holds about 1,000 unfinished operations,
// or is [Stream.Copying].
func (s *Stream) Full() bool {
	q := s.queue
	if !q.full() && q.hold.Load() == nil || s.closed.Load() {
		return false
	}
	q.pollMarks()
	return q.full() || q.barring() != nil
}

// Copying reports whether another goroutine's copy between an array and a GPU is under way on the
// stream. Even recording an event then waits, which needs no room otherwise.
func (s *Stream) Copying() bool { return s.queue.barring() != nil }

// WaitForRoom waits until the stream is not [Stream.Full]. Calls that queue work do the same
// by themselves, but cannot be cancelled.
func (s *Stream) WaitForRoom(ctx context.Context) error {
	if s.closed.Load() {
		return fault.During("wait for room", errStreamClosed)
	}
	return fault.During("wait for room", s.queue.waitForRoom(ctx))
}

// load returns the room that the work takes in the driver's queue.
func (w *work) load() uint64 {
	switch w.kind {
	case copyWork:
		return uint64(len(w.copies))
	case writeWork:
		return uint64(1 + len(w.data)/bytesPerLoad)
	}
	return 1
}

// addLoad counts the operation issued last. The caller holds submit.
func (q *queue) addLoad(load uint64) {
	if q.load.Add(load)-q.checkpoint >= checkpointEvery {
		q.passCheckpoint()
	}
}

func (q *queue) passCheckpoint() {
	q.checkpoint = q.load.Load()
	q.pollMarks()
	q.mark()
}

// shedTo notes that the work up to that load has finished. The caller holds the ledger.
func (q *queue) shedTo(load uint64) { q.shed.Store(max(q.shed.Load(), load)) }

func (q *queue) full() bool {
	shed := q.shed.Load()
	return q.load.Load()-shed >= maxOutstanding && q.lane.Load() == nil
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
