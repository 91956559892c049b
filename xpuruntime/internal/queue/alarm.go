package queue

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
)

// SetAlarm records an event that can wake a sleeping goroutine, or returns nil. The caller holds the queue's lock.
//
// One of CUDA's hardware queues takes only 56 pending alarms, from all the streams that share it.
// The next launch then blocks, which behind a semaphore may be for ever.
func (q *Queue) SetAlarm() driver.Event {
	if q.Capturing() || q.Barred() || semaphore.AnyUnsignaled() {
		return nil
	}
	alarm := q.device.alarms.Take(q.device.raw, interruptsPerQueue*q.device.backlog.HardwareQueues)
	if alarm != nil && q.raw.Record(alarm) != nil {
		q.device.PutAlarm(alarm)
		return nil
	}
	return alarm
}

// PutAlarm gives back what SetAlarm returned.
func (d *Device) PutAlarm(alarm driver.Event) { d.alarms.Put(alarm) }
