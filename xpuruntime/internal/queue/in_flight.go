package queue

import (
	"fmt"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// maxNamedKernels is the most kernels that a fault's message lists.
const maxNamedKernels = 16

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
	switch names = xslices.Distinct(names); {
	case len(names) == 0:
		blamed.Message += ". No kernel of this runtime was in flight"
	case len(names) > maxNamedKernels:
		blamed.Message += fmt.Sprintf(". Kernels in flight: %s and %d more",
			strings.Join(names[:maxNamedKernels], ", "), len(names)-maxNamedKernels)
	default:
		blamed.Message += ". Kernels in flight: " + strings.Join(names, ", ")
	}
	return &blamed
}
