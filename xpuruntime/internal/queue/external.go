package queue

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// The handles up to LastDefaultHandle are CUDA's default streams. The legacy stream stands for all
// of them: it is ordered both ways against each thread's own, and any thread can reach it.
const LastDefaultHandle = 2

const (
	// maxQueues is how many queues there may be before the external ones that nobody uses are forgotten.
	maxQueues = 64

	// pollMarksAt is how many marks may be left behind before those that have passed are collected.
	pollMarksAt = 32

	// leavingPatience is how long an external stream's user waits for its lock in order to leave.
	leavingPatience = 100 * time.Millisecond
)

func (d *Device) ExternalStream(handle uintptr) (*Stream, error) {
	q, err := d.UseHandle(handle, true)
	switch {
	case err != nil:
		return nil, fault.During("external stream", err)
	case q.legacy:
		return d.legacy, nil
	}
	s := newStream(q, "", 0)
	if q.external == nil {
		owner := q.owner.Load()
		s.name, s.number = owner.name, owner.number
		lock.State.Lock()
		q.reopenLocked()
		lock.State.Unlock()
	}
	return s, nil
}

// UseHandle returns the one queue of a handle, which the caller lets go of with Unuse. To queue
// work of our own there, it has to be checked.
func (d *Device) UseHandle(handle uintptr, check bool) (*Queue, error) {
	if handle <= LastDefaultHandle {
		return d.LegacyQueue(), nil
	}
	lock.State.Lock()
	q := d.handles[handle]
	lock.State.Unlock()
	if q != nil && (q.external == nil || !check && q.external.Count(1, 0)) {
		return q, nil
	}
	d.adopting.Lock()
	defer d.adopting.Unlock()
	return d.adopt(handle, check)
}

// adopt is UseHandle for a stream that may be new to us. The caller holds adopting.
func (d *Device) adopt(handle uintptr, check bool) (*Queue, error) {
	lock.State.Lock()
	q := d.handles[handle]
	lock.State.Unlock()
	if q == nil || check {
		interop, ok := d.raw.(driver.Interop)
		if !ok {
			return nil, fault.New(fault.Value, "%#x is not a stream of %s; pass the handle of one", handle, d)
		}
		raw, err := interop.ImportStream(handle)
		if err != nil {
			return nil, d.Note(err)
		}
		if check && raw.Elsewhere {
			return nil, fault.New(fault.Value, "the stream is not on the primary context of %s; name its own device", d)
		}
		class := class{priority: raw.Priority, nonBlocking: raw.NonBlocking}
		if q == nil || q.class != class && q.external.Unused() {
			q = d.addExternal(handle, raw.Stream, class)
		}
	}
	if !q.external.Count(1, 0) {
		// The handle may now be another stream's, which has waited for nothing.
		q.Lock()
		if q.followed = q.followed[:0]; !hazard.Checking() {
			lock.State.Lock()
			q.TrackLocked().Forget()
			lock.State.Unlock()
		}
		q.external.Count(1, -1)
		q.Unlock()
	}
	return q, nil
}

// addExternal makes the queue of a handle. The caller holds adopting.
func (d *Device) addExternal(handle uintptr, raw driver.Stream, class class) *Queue {
	borrowed := &driver.SharedStream{Stream: raw}
	q := &Queue{class: class, device: d, raw: borrowed, external: borrowed}
	q.timeline.Queue = q
	q.makeLocals()
	q.exported.Store(true)
	q.everExported.Store(true)
	q.serve(fmt.Sprintf("external %#x", handle)) // for errors and profiles to name
	var stale []*Queue
	if all := All(); len(all) > maxQueues {
		stale = slices.DeleteFunc(all, func(other *Queue) bool {
			return other.device != d || other.external == nil || !other.external.Unused() || !access.Finished(other.Newest())
		})
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	for _, old := range stale {
		if its := old.external.Handle(); d.handles[its] == old {
			delete(d.handles, its)
		}
		live.queues = xslices.Without(live.queues, old)
		old.dropFinishedMarksLocked()
		old.setLastLocked(nil)
	}
	live.queues, d.handles[handle] = append(live.queues, q), q
	return q
}

// IsExternal reports whether the stream is one that another library may destroy.
func (q *Queue) IsExternal() bool { return q.external != nil }

// Use adds a user to a queue that has one, and reports whether the stream may be touched.
func (q *Queue) Use() bool { return q.external == nil || q.external.Count(1, 0) }

// lockToLeave takes the queue's lock for a caller that must not wait for the device, and reports whether it
// did. An external stream may be destroyed once that caller returns, so a retry could come too late:
// it outwaits a holder such as the reclaimer, unless that is stuck in the driver.
func (q *Queue) lockToLeave() bool {
	if locked := q.TryLock(); locked || q.external == nil {
		return locked
	}
	ctx, cancel := context.WithTimeout(context.Background(), leavingPatience)
	defer cancel()
	return q.LockContext(ctx) == nil
}

// Unuse drops a user of q, which may be nil. It never waits for the device. The caller does not hold lock.State.
func (q *Queue) Unuse() {
	if q != nil && q.external != nil && !q.tryUnuse() {
		reclaim.Defer(q.device, q.tryUnuse)
	}
}

func (q *Queue) tryUnuse() bool {
	if q.external.Count(-1, 1) {
		return true
	}
	if !q.lockToLeave() {
		return false
	}
	defer q.Unlock()
	if q.Capturing() {
		return false
	}
	q.Mark()
	lock.State.Lock()
	marks, newest := len(q.marks), q.Newest()
	marked := q.marksBeforeLocked(newest.Seq) < marks || newest.Done()
	lock.State.Unlock()
	if marks >= pollMarksAt {
		q.pollMarks()
	}
	return marked && q.external.Count(-1, 0)
}
