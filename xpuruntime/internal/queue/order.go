package queue

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
)

// A wait that stands for order takes stamps, and enters them in the record itself: [Queue.FollowAll] on
// the device, and [Await] on the host. One that takes a point, such as for room or for memory, is timing.

// TrackLocked returns the order of the queue's work.
func (q *Queue) TrackLocked() *hazard.Track { return &q.owner.Load().track }

// LockOrder is called from before an operation gets its stamp until the driver has it. The legacy stream
// and the blocking ones order each other as the driver hears of their calls, which the stamps must match.
// The caller holds the queue's lock.
func (q *Queue) LockOrder() {
	if q.legacy {
		q.device.barrier.Lock()
	} else if !q.nonBlocking {
		q.device.barrier.RLock()
	}
}

// UnlockOrder ends LockOrder.
func (q *Queue) UnlockOrder() {
	if q.legacy {
		q.device.barrier.Unlock()
	} else if !q.nonBlocking {
		q.device.barrier.RUnlock()
	}
}

// Ends appends to stamps what a wait for the queue would cover now. Taken before that wait, they leave
// out what other threads queue meanwhile.
func (q *Queue) Ends(stamps []hazard.Stamp) []hazard.Stamp {
	lock.State.Lock()
	defer lock.State.Unlock()
	return q.TrackLocked().Ends(stamps)
}

// Seen notes that the program has learnt of the end of operations, so that all later work follows them.
func Seen(stamps ...hazard.Stamp) {
	if len(stamps) > 0 {
		lock.State.Lock()
		defer lock.State.Unlock()
		for i := range stamps {
			stamps[i].Finished()
		}
	}
}

// Await waits on the host for operations.
func Await(ctx context.Context, stamps ...hazard.Stamp) error {
	for i := range stamps {
		if err := WaitFor(ctx, stamps[i].Point()); err != nil {
			return err
		}
	}
	Seen(stamps...)
	return nil
}

// FollowAll makes all later work on the driver's stream, other libraries' too, wait for operations.
// The caller holds no queue's lock.
func (q *Queue) FollowAll(ctx context.Context, stamps ...hazard.Stamp) error {
	for i := range stamps {
		s := &stamps[i]
		if s.On(&q.owner.Load().track) {
			continue
		}
		if err := q.followPoint(ctx, s.Point(), nil, true); err != nil {
			return err
		}
		lock.State.Lock()
		q.TrackLocked().Wait(s)
		lock.State.Unlock()
	}
	return nil
}

// FollowPoint is FollowAll that leaves the record of order alone. why is as for Follow.
func (q *Queue) FollowPoint(ctx context.Context, p access.Point, why *AddedWait) error {
	// The caller enters an added wait in the record, unless races are checked.
	return q.followPoint(ctx, p, why, why != nil && !hazard.Checking())
}

func (q *Queue) followPoint(ctx context.Context, p access.Point, why *AddedWait, recorded bool) error {
	if p.Done() || q.Owns(p) {
		return nil
	}
	if err := q.LockContext(ctx); err != nil {
		return err
	}
	already := q.Follows(p)
	q.Unlock()
	if already {
		return nil
	}
	if q.ForeignCapture() {
		if access.Finished(p) {
			return nil
		}
		return ErrWaitOutsideCapture
	}
	f, err := FenceAfter(ctx, p)
	if f == nil {
		return err
	}
	defer f.Release()
	if !recorded {
		stall.NoteUnrecordedWait()
	}
	if err := q.LockToQueue(ctx); err != nil {
		return err
	}
	defer q.Unlock()
	q.unmarked.Store(true)
	return q.Follow(f, why)
}

// MarkBeforePolling keeps the operation that comes next out of every wait for earlier work.
// The caller holds the queue's lock.
func (q *Queue) MarkBeforePolling() {
	if q.legacy {
		q.markAllQueues(true)
	} else if q.unmarked.Load() {
		q.Mark()
	}
}
