package xpuruntime

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// The handles up to lastDefaultHandle are CUDA's default streams. The legacy stream stands for all
// of them: it is ordered both ways against each thread's own, and any thread can reach it.
const lastDefaultHandle = 2

const (
	// maxQueues is how many queues there may be before the borrowed ones that nobody uses are forgotten.
	maxQueues = 64

	// pollMarksAt is how many marks may be left behind before those that have passed are collected.
	pollMarksAt = 32

	// leavingPatience is how long a borrowed stream's user waits for its lock in order to leave.
	leavingPatience = 100 * time.Millisecond
)

// A borrowedStream is another library's stream, which that library may destroy once we have no
// users of it. So the last user leaves a mark behind, and after that only marks are asked.
type borrowedStream struct {
	driver.Stream
	mu    sync.Mutex // held across questions to the driver, which do not block
	users int
}

func (s *borrowedStream) Query() (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		return false, nil
	}
	return s.Stream.Query()
}

func (s *borrowedStream) ForeignCapture() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.users > 0 && s.Stream.ForeignCapture()
}

// count changes the number of users, unless it is at floor or below, and reports whether it did.
func (s *borrowedStream) count(change, floor int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users <= floor {
		return false
	}
	s.users += change
	return true
}

// ExternalStream returns a Stream that queues its work on another library's, given as a CUstream.
// That must outlive the result, whose Close leaves it alone. The handle may also be one that
// [Stream.Handle] gave, which is the only kind that the CPU device has.
func (d *Device) ExternalStream(handle uintptr) (*Stream, error) {
	q, err := d.useHandle(handle, true)
	switch {
	case err != nil:
		return nil, fault.During("external stream", err)
	case q.legacy:
		return d.legacy, nil
	}
	s := &Stream{queue: q}
	if q.borrowed == nil {
		owner := q.owner.Load()
		s.name, s.number = owner.name, owner.number
		ledger.Lock()
		q.reopen()
		ledger.Unlock()
	}
	return s, nil
}

// useHandle returns the one queue of a handle, which the caller lets go of with unuse. To queue
// work of our own there, it has to be checked.
func (d *Device) useHandle(handle uintptr, check bool) (*queue, error) {
	if handle <= lastDefaultHandle {
		return d.legacy.queue, nil
	}
	ledger.Lock()
	q := d.handles[handle]
	ledger.Unlock()
	if q != nil && (q.borrowed == nil || !check && q.borrowed.count(1, 0)) {
		return q, nil
	}
	d.borrowing.Lock()
	defer d.borrowing.Unlock()
	return d.borrow(handle, check)
}

// borrow is useHandle for a stream that may be new to us. The caller holds borrowing.
func (d *Device) borrow(handle uintptr, check bool) (*queue, error) {
	ledger.Lock()
	q := d.handles[handle]
	ledger.Unlock()
	if q == nil || check {
		neighbour, ok := d.raw.(driver.Neighbour)
		if !ok {
			return nil, fault.New(ErrValue, "%#x is not a stream of %s; pass the handle of one", handle, d)
		}
		raw, err := neighbour.Borrow(handle)
		if err != nil {
			return nil, d.note(err)
		}
		if check && raw.Elsewhere {
			return nil, fault.New(ErrValue, "the stream is not on the primary context of %s; name its own device", d)
		}
		class := queueClass{priority: raw.Priority, nonBlocking: raw.NonBlocking}
		if q == nil || q.queueClass != class && q.borrowed.unused() {
			q = d.addBorrowed(handle, raw.Stream, class)
		}
	}
	if !q.borrowed.count(1, 0) {
		// The handle may now be another stream's, which has waited for nothing.
		q.submit.Lock()
		q.followed = q.followed[:0]
		q.borrowed.count(1, -1)
		q.submit.Unlock()
	}
	return q, nil
}

func (s *borrowedStream) unused() bool { return !s.count(0, 0) }

// addBorrowed makes the queue of a handle. The caller holds borrowing.
func (d *Device) addBorrowed(handle uintptr, raw driver.Stream, class queueClass) *queue {
	borrowed := &borrowedStream{Stream: raw}
	q := &queue{queueClass: class, device: d, raw: borrowed, borrowed: borrowed}
	q.line.Queue = q
	q.lent.Store(true)
	q.everLent.Store(true)
	q.serve(fmt.Sprintf("external %#x", handle)) // for errors and profiles to name
	var stale []*queue
	if all := liveQueues(); len(all) > maxQueues {
		stale = slices.DeleteFunc(all, func(other *queue) bool {
			return other.device != d || other.borrowed == nil || !other.borrowed.unused() || !finished(other.newest())
		})
	}
	ledger.Lock()
	defer ledger.Unlock()
	for _, old := range stale {
		if its := old.borrowed.Handle(); d.handles[its] == old {
			delete(d.handles, its)
		}
		ledger.queues = without(ledger.queues, old)
		old.dropFinishedMarks()
		old.setLast(nil)
	}
	ledger.queues, d.handles[handle] = append(ledger.queues, q), q
	return q
}

// use adds a user to a queue that has one, and reports whether the stream may be touched.
func (q *queue) use() bool { return q.borrowed == nil || q.borrowed.count(1, 0) }

// lockToLeave takes submit for a caller that must not wait for the device, and reports whether it
// did. A borrowed stream may be destroyed once that caller returns, so a retry could come too late:
// it outwaits a holder such as the janitor, unless that is stuck in the driver.
func (q *queue) lockToLeave() bool {
	if locked := q.submit.TryLock(); locked || q.borrowed == nil {
		return locked
	}
	ctx, cancel := context.WithTimeout(context.Background(), leavingPatience)
	defer cancel()
	return q.lockSubmit(ctx) == nil
}

// unuse drops a user. It never waits for the device. The caller does not hold the ledger.
func (q *queue) unuse() {
	if q.borrowed != nil && !q.tryUnuse() {
		later(q.device, q.tryUnuse)
	}
}

func (q *queue) tryUnuse() bool {
	if q.borrowed.count(-1, 1) {
		return true
	}
	if !q.lockToLeave() {
		return false
	}
	defer q.submit.Unlock()
	if q.lane.Load() != nil {
		return false
	}
	q.mark()
	ledger.Lock()
	marks, newest := len(q.marks), q.newest()
	marked := q.marksBefore(newest.Seq) < marks || newest.Done()
	ledger.Unlock()
	if marks >= pollMarksAt {
		q.pollMarks()
	}
	return marked && q.borrowed.count(-1, 0)
}
