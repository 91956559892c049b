package queue

import (
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
)

// A Tracer times the waits of all queues. Its methods are called under the waiting queue's lock, and
// on is the queue that is waited for, or nil for a gate. why is as for [Queue.Follow].
type Tracer interface {
	// BeginWait begins a wait that the driver makes, or returns nil. The caller hands the wait to
	// the driver, and then calls end with its answer.
	BeginWait(q, on *Queue, why *AddedWait) (end func(refusal error))
	// HostWait returns the span of a wait that the host makes for q.
	HostWait(q, on *Queue, why *AddedWait) HostTimer
	// EndAsFence returns a reference to a fence that the tracer has right after q's newest operation,
	// or nil. A wait then has no second event to pass.
	EndAsFence(q *Queue) *Fence
}

// An AddedWait names the two operations between which the runtime has put a wait.
type AddedWait struct{ Earlier, Later string }

// A HostTimer times work that the host carries out.
type HostTimer interface {
	Begin()
	// End says whether the work was done, or given up.
	End(done bool)
}

var tracer atomic.Pointer[Tracer]

// ActiveTracer returns the tracer that is on, or nil.
func ActiveTracer() Tracer {
	if t := tracer.Load(); t != nil {
		return *t
	}
	return nil
}

// StartTracer switches t on until stop is called. It returns nil if another is on.
func StartTracer(t Tracer) (stop func()) {
	if !tracer.CompareAndSwap(nil, &t) {
		return nil
	}
	return func() { tracer.CompareAndSwap(&t, nil) }
}

// traceWait makes a wait in the driver, as a span if there is a tracer. The caller holds the queue's lock.
func (q *Queue) traceWait(on *Queue, why *AddedWait, wait func() error) error {
	var end func(error)
	if t := ActiveTracer(); t != nil {
		end = t.BeginWait(q, on, why)
	}
	err := wait()
	if end != nil {
		end(err)
	}
	return err
}

// RecordTime returns a timing event that is recorded now. It gets no number, so that it changes
// nothing that the runtime waits for. The caller holds the queue's lock.
func (q *Queue) RecordTime() (*Fence, error) {
	f, err := q.device.TakeFence(true)
	if err == nil {
		if err = q.device.Note(q.raw.Record(f.event)); err == nil {
			q.addSlot() // it takes room in the driver's queue, as work does
			return f, nil
		}
	}
	f.Release()
	return nil, err
}

// AdoptTime makes an event from recordTime, right after the newest operation, that operation's fence,
// and returns a reference to it. The caller holds the queue's lock.
func (q *Queue) AdoptTime(f *Fence) *Fence {
	lock.State.Lock()
	defer lock.State.Unlock()
	f.point, f.load = q.Newest(), q.load.Load()
	q.setLastLocked(f)
	return f.RefLocked()
}
