package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
)

// Other libraries queue work that a line does not count. To wait for it, or to keep memory from
// being reused under it, the line gets a point that stands for "all of it so far". The driver hears
// of that point only if a fence is needed, and until something has looked at it, it can stand for
// later work too. So a thousand frees in a row take one number.

// openPoint returns the queue's last point for foreign work, if that can still grow.
func (q *queue) openPoint() (access.Point, bool) {
	seq := q.open.Load()
	return access.Point{Line: &q.line, Seq: seq}, seq != 0 && seq == q.numbered.Load()
}

// numberForeignWork makes a new such point. The caller holds submit, and the queue has no hold.
func (q *queue) numberForeignWork() access.Point {
	p := q.number()
	q.open.Store(p.Seq) // before a query can learn of it, and close it
	q.issued.Store(p.Seq)
	q.unmarked.Store(true)
	return p
}

// foreignPoint returns a point after all that anybody has queued on the stream.
func (q *queue) foreignPoint(ctx context.Context) (access.Point, error) {
	if p, ok := q.openPoint(); ok {
		return p, nil
	}
	if err := q.lockToQueue(ctx); err != nil {
		return access.Point{}, err
	}
	defer q.submit.Unlock()
	if err := q.placeHold(); err != nil {
		return access.Point{}, err
	}
	return q.numberForeignWork(), nil
}

// tryForeignPoint is foreignPoint for a caller that must not wait for the device, and may try again later.
func (q *queue) tryForeignPoint() (access.Point, bool) {
	if p, ok := q.openPoint(); ok {
		return p, true
	}
	if !q.lockToLeave() {
		return access.Point{}, false
	}
	defer q.submit.Unlock()
	if q.held() || q.tapped.Load() {
		return access.Point{}, false
	}
	return q.numberForeignWork(), true
}

// capturesForeignWork reports whether other libraries' work on the queue goes into a capture of ours.
func (q *queue) capturesForeignWork() bool {
	l := q.lane.Load()
	return q.tapped.Load() || l != nil && (q.lent.Load() || l.capture.foreign.used.Load())
}

// followPoints makes all later work on the driver's stream, other libraries' too, wait for points.
func (q *queue) followPoints(ctx context.Context, points []access.Point) error {
	if q.capturesForeignWork() {
		return nil
	}
	for _, p := range points {
		if p.Done() || p.Line == &q.line {
			continue
		}
		if err := q.followPoint(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

func (q *queue) followPoint(ctx context.Context, p access.Point) error {
	if err := q.lockSubmit(ctx); err != nil {
		return err
	}
	already := q.follows(p)
	q.submit.Unlock()
	if already {
		return nil
	}
	if q.foreignCapture() {
		if finished(p) {
			return nil
		}
		return errWaitOutsideCapture
	}
	f, err := fenceAfter(ctx, p)
	if f == nil {
		return err
	}
	defer f.release()
	if err := q.lockToQueue(ctx); err != nil {
		return err
	}
	defer q.submit.Unlock()
	q.unmarked.Store(true)
	return q.follow(f)
}
