package queue

import (
	"cmp"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// maxHandleProbes bounds the questions to the driver that one new Stream asks.
const maxHandleProbes = 8

// ExportLocked notes that other libraries may queue work on q.
func (q *Queue) ExportLocked() {
	if !q.exported.Swap(true) {
		q.everExported.Store(true)
		q.device.handles[q.raw.Handle()] = q
	}
}

// reopenLocked counts a Stream that is made from the handle of our own queue.
func (q *Queue) reopenLocked() {
	if q.streams++; q.streams == 1 {
		q.device.retiredHandles = xslices.Without(q.device.retiredHandles, q)
	}
	q.ExportLocked()
}

// takeRetiredHandle returns a queue of the class that was exported and is idle now, or nil.
func (d *Device) takeRetiredHandle(class class) *Queue {
	var first *Queue
	for range maxHandleProbes {
		q := d.nextRetiredHandle(class)
		if q == nil || q == first {
			break
		}
		first = cmp.Or(first, q)
		if q.ForeignCapture() {
			continue
		}
		if idle, _ := q.idle(); idle && q.leaveRetirement() {
			return q
		}
	}
	return nil
}

// nextRetiredHandle returns the class's queue that was asked longest ago, and sends it to the back.
func (d *Device) nextRetiredHandle(class class) *Queue {
	lock.State.Lock()
	defer lock.State.Unlock()
	i := slices.IndexFunc(d.retiredHandles, func(q *Queue) bool { return q.class == class })
	if i < 0 {
		return nil
	}
	q := d.retiredHandles[i]
	d.retiredHandles = append(slices.Delete(d.retiredHandles, i, i+1), q)
	return q
}

// leaveRetirement reports whether the queue was still free to take, and takes it.
func (q *Queue) leaveRetirement() bool {
	lock.State.Lock()
	defer lock.State.Unlock()
	i := slices.Index(q.device.retiredHandles, q)
	if i < 0 || !q.unused() {
		return false
	}
	q.device.retiredHandles = slices.Delete(q.device.retiredHandles, i, i+1)
	q.streams = 1
	q.exported.Store(false)
	return true
}

const maxIdleQueues = 256

// takeQueue returns an idle queue of the class, or a new one.
func (d *Device) takeQueue(class class) (*Queue, error) {
	lock.State.Lock()
	for i, q := range slices.Backward(d.idleQueues) {
		if q.class == class {
			d.idleQueues = slices.Delete(d.idleQueues, i, i+1)
			lock.State.Unlock()
			return q, nil
		}
	}
	lock.State.Unlock()
	if q := d.takeRetiredHandle(class); q != nil {
		return q, nil
	}
	var raw driver.Stream
	err := semaphore.RetryUnblocked(func() (err error) {
		raw, err = d.raw.NewStream(class.priority, class.nonBlocking)
		return err
	})
	if err != nil {
		return nil, d.Note(err)
	}
	return newQueue(d, raw, class), nil
}

// retireLocked takes the queue from its closed Stream.
func (q *Queue) retireLocked() {
	switch {
	case q.external != nil:
	case q.everExported.Load():
		if q.streams--; q.streams == 0 {
			q.exported.Store(true) // so that a query covers its holders' work
			q.device.retiredHandles = append(q.device.retiredHandles, q)
		}
	case !q.recycleLocked():
		reclaim.Defer(q.device, q.dispose)
	}
}

func (q *Queue) unused() bool { return q.Newest().Done() && !q.Capturing() }

// recycleLocked offers the queue to the next new Stream if it can.
func (q *Queue) recycleLocked() bool {
	if !q.unused() || len(q.device.idleQueues) >= maxIdleQueues {
		return false
	}
	q.device.idleQueues = append(q.device.idleQueues, q)
	return true
}

// dispose recycles or destroys a retired queue, and reports false while it is still in use.
func (q *Queue) dispose() bool {
	q.Poll()
	if !q.TryLock() {
		return false
	}
	defer q.Unlock()
	lock.State.Lock()
	unused := q.unused()
	if !unused || q.recycleLocked() {
		lock.State.Unlock()
		return unused
	}
	live.queues = xslices.Without(live.queues, q)
	q.dropFinishedMarksLocked()
	q.setLastLocked(nil)
	lock.State.Unlock()

	q.probe.Lock()
	defer q.probe.Unlock()
	q.raw.Destroy()
	q.raw = nil
	return true
}
