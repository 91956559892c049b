package queue

import (
	"sync"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
)

// maxAlarms is for one device. A wait that gets no alarm polls, and so ends a little later.
const maxAlarms = 128

// alarmPool keeps the events that can wake a sleeping goroutine. They cost the device an interrupt,
// so they are recorded only for a callback, right behind its fence.
type alarmPool struct {
	mu   sync.Mutex
	idle []driver.Event
	made int
}

// SetAlarm records an alarm, or returns nil. The caller holds the queue's lock.
//
// One of CUDA's hardware queues takes only 56 pending alarms, from all the streams that share it.
// The next launch then blocks, which behind a semaphore may be for ever.
func (q *Queue) SetAlarm() driver.Event {
	if q.Capturing() || q.Barred() || semaphore.AnyUnsignaled() {
		return nil
	}
	alarms := &q.device.alarms
	alarm := alarms.take(q.device.raw, min(maxAlarms, interruptsPerQueue*q.device.backlog.HardwareQueues))
	if alarm != nil && q.raw.Record(alarm) != nil {
		q.device.PutAlarm(alarm)
		return nil
	}
	return alarm
}

func (p *alarmPool) take(raw driver.Device, limit int) (alarm driver.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		alarm, p.idle = p.idle[last], p.idle[:last]
	} else if p.made < limit {
		if alarm, _ = raw.NewBlockingEvent(); alarm != nil {
			p.made++
		}
	}
	return alarm
}

// PutAlarm gives back what SetAlarm returned.
func (d *Device) PutAlarm(alarm driver.Event) {
	if p := &d.alarms; alarm != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.idle = append(p.idle, alarm)
	}
}
