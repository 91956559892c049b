package queue

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
)

// openPoint returns the queue's last point for foreign work, if that can still grow.
func (q *Queue) openPoint() (access.Point, bool) {
	seq := q.open.Load()
	return access.Point{Timeline: &q.timeline, Seq: seq}, seq != 0 && seq == q.numbered.Load()
}

// numberForeignWork makes a new such point. The caller holds the queue's lock, and the queue has no host operation.
func (q *Queue) numberForeignWork() access.Point {
	p := q.number()
	q.open.Store(p.Seq) // before a query can learn of it, and close it
	q.issued.Store(p.Seq)
	q.unmarked.Store(true)
	return p
}

// ForeignPoint returns a point after all that anybody has queued on the stream.
func (q *Queue) ForeignPoint(ctx context.Context) (access.Point, error) {
	if p, ok := q.openPoint(); ok {
		return p, nil
	}
	if err := q.LockToQueue(ctx); err != nil {
		return access.Point{}, err
	}
	defer q.Unlock()
	if err := q.PlaceHostOp(); err != nil {
		return access.Point{}, err
	}
	return q.numberForeignWork(), nil
}

// TryForeignPoint is ForeignPoint for a caller that must not wait for the device, and may try again later.
func (q *Queue) TryForeignPoint() (access.Point, bool) {
	if p, ok := q.openPoint(); ok {
		return p, true
	}
	if !q.lockToLeave() {
		return access.Point{}, false
	}
	defer q.Unlock()
	if q.Barred() || q.driverCaptured.Load() {
		return access.Point{}, false
	}
	return q.numberForeignWork(), true
}

// CapturesForeignWork reports whether other libraries' work on the queue goes into a capture of ours.
func (q *Queue) CapturesForeignWork() bool {
	c := q.capture.Load()
	return q.driverCaptured.Load() || c != nil && (q.exported.Load() || c.driverRecords.Load())
}
