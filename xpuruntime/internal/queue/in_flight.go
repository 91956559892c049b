package queue

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/flight"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// blame returns the device's fault with the kernels in flight added to its message.
func (d *Device) blame(cause *fault.Error) *fault.Error {
	var names []string
	lock.State.Lock()
	for _, q := range live.queues {
		if q.device == d {
			names = q.flights.Kernels(names, q.timeline.Finished())
		}
	}
	lock.State.Unlock()

	blamed := *cause
	blamed.Message += ". " + flight.Describe(xslices.Distinct(names))
	return &blamed
}
