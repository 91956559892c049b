package queue

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// What the tests of the whole runtime, on devices of their own, need of this package's insides.

const (
	SpareLoad          = spareLoad
	FastestSlot        = fastestSlot
	MaxQueues          = maxQueues
	SlotsPerCheckpoint = defaultSlots / checkpoints
)

var DetachBlocked = &detachBlocked

// Stray counts what should be gone when every object is closed.
func Stray() bool { return semaphore.AnyUnsignaled() || semaphore.AnyGateClosed() || AnyCaptureOpen() }

func (q *Queue) SetExported(on bool)      { q.exported.Store(on) }
func (q *Queue) SetRaw(raw driver.Stream) { q.raw = raw }
func (q *Queue) Outstanding() uint64      { return q.outstanding() }
func (q *Queue) Unused() bool             { return q.external.Unused() }

func (d *Device) Slots() int                  { return d.backlog.Slots }
func (d *Device) Handles() map[uintptr]*Queue { return d.handles }

// Cached counts the streams and events that the device keeps for reuse.
func (d *Device) Cached() (streams, events int) {
	alarms := d.takeIdleAlarms()
	for _, alarm := range alarms {
		d.PutAlarm(alarm)
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	for _, q := range live.queues {
		if q.device == d {
			q.dropFinishedMarksLocked()
			q.setLastLocked(nil)
		}
	}
	return len(d.idleQueues), len(alarms) + len(d.spareFences[0]) + len(d.spareFences[1])
}

// Dismantle undoes NewDevice, which a program never needs to.
func (d *Device) Dismantle() {
	lock.State.Lock()
	live.devices = xslices.Without(live.devices, d)
	live.queues = slices.DeleteFunc(live.queues, func(q *Queue) bool { return q.device == d })
	queues, fences := d.idleQueues, slices.Concat(d.spareFences[:]...)
	lock.State.Unlock()
	for _, q := range queues {
		q.raw.Destroy()
	}
	for _, f := range fences {
		f.event.Destroy()
	}
	for _, alarm := range d.takeIdleAlarms() {
		alarm.Destroy()
	}
}

func (d *Device) takeIdleAlarms() (idle []driver.Event) {
	for alarm := d.alarms.Take(d.raw, 0); alarm != nil; alarm = d.alarms.Take(d.raw, 0) {
		idle = append(idle, alarm)
	}
	return idle
}
