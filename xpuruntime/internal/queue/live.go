package queue

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
)

// live lists what the whole process has. It is guarded by lock.State.
var live struct {
	devices  []*Device
	queues   []*Queue
	captures []*Capture
}

// All returns the queues of all devices.
func All() []*Queue {
	lock.State.Lock()
	defer lock.State.Unlock()
	return slices.Clone(live.queues)
}

// AllDevices returns the devices that have been opened.
func AllDevices() []*Device {
	lock.State.Lock()
	defer lock.State.Unlock()
	return slices.DeleteFunc(slices.Clone(live.devices), func(d *Device) bool { return d.context != nil && !d.context.Opened() })
}

// Queues returns the device's queues.
func (d *Device) Queues() []*Queue {
	return slices.DeleteFunc(All(), func(q *Queue) bool { return q.device != d })
}

// Idle reports whether all work on the device's queues has finished, other libraries' included.
func (d *Device) Idle() bool {
	return !slices.ContainsFunc(d.Queues(), func(q *Queue) bool {
		if q.external != nil && q.external.Unused() || q.ForeignCapture() {
			return !access.Finished(q.Newest()) // the stream may be gone, or a query would spoil the capture
		}
		idle, err := q.idle()
		return !idle || err != nil
	})
}
