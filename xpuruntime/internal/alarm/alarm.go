// Package alarm keeps the events that can wake a sleeping goroutine. They cost the device an interrupt,
// so they are recorded only for a callback, right behind its fence.
package alarm

import (
	"sync"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// most is for one device. A wait that gets no alarm polls, and so ends a little later.
const most = 128

// A Pool has the alarms of one device.
type Pool struct {
	mu   sync.Mutex
	idle []driver.Event
	made int
}

// Take returns an alarm, or nil if limit of them are in use.
func (p *Pool) Take(device driver.Device, limit int) (alarm driver.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		alarm, p.idle = p.idle[last], p.idle[:last]
	} else if p.made < min(most, limit) {
		if alarm, _ = device.NewBlockingEvent(); alarm != nil {
			p.made++
		}
	}
	return alarm
}

// Put gives back what Take returned.
func (p *Pool) Put(alarm driver.Event) {
	if alarm != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.idle = append(p.idle, alarm)
	}
}
