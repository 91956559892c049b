package xpuruntime

import "slices"

// Nothing says when another library is done with a stream's handle, so a queue that has given it
// out is never destroyed. Once its Streams are closed it is set aside, and serves a later one
// when the driver says that it is idle. That Stream has lent nothing, and is like any other: what
// an earlier holder still queues there is not its work, to wait for or to capture.

// maxHandleProbes bounds the questions to the driver that one new Stream asks.
const maxHandleProbes = 8

// lend notes that other libraries may queue work on q. The caller holds the ledger.
func (q *queue) lend() {
	if !q.lent.Swap(true) {
		q.everLent.Store(true)
		q.device.handles[q.raw.Handle()] = q
	}
}

// reopen counts a Stream that is made from the handle of our own queue. The caller holds the ledger.
func (q *queue) reopen() {
	if q.streams++; q.streams == 1 {
		q.device.retiredHandles = without(q.device.retiredHandles, q)
	}
	q.lend()
}

// takeRetiredHandle returns a queue of the class that was lent and is idle now, or nil.
func (d *Device) takeRetiredHandle(class queueClass) *queue {
	var first *queue
	for range maxHandleProbes {
		q := d.nextRetiredHandle(class)
		if q == nil || q == first {
			break
		}
		if first == nil {
			first = q
		}
		if q.foreignCapture() {
			continue
		}
		if idle, _ := q.idle(); idle && q.leaveRetirement() {
			return q
		}
	}
	return nil
}

// nextRetiredHandle returns the class's queue that was asked longest ago, and sends it to the back.
func (d *Device) nextRetiredHandle(class queueClass) *queue {
	ledger.Lock()
	defer ledger.Unlock()
	i := slices.IndexFunc(d.retiredHandles, func(q *queue) bool { return q.queueClass == class })
	if i < 0 {
		return nil
	}
	q := d.retiredHandles[i]
	d.retiredHandles = append(slices.Delete(d.retiredHandles, i, i+1), q)
	return q
}

// leaveRetirement reports whether the queue was still free to take, and takes it.
func (q *queue) leaveRetirement() bool {
	ledger.Lock()
	defer ledger.Unlock()
	i := slices.Index(q.device.retiredHandles, q)
	if i < 0 || !q.unused() {
		return false
	}
	q.device.retiredHandles = slices.Delete(q.device.retiredHandles, i, i+1)
	q.streams = 1
	q.lent.Store(false)
	return true
}
