package queue

import (
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// maxNamedKernels is the most kernels that a fault's message lists.
const maxNamedKernels = 16

// A flightLog lists the kernels that a queue was given, oldest first, back to the earliest that is
// not known to have finished. A GPU does not say which kernel faulted, so the error names these.
// It is guarded by lock.State.
type flightLog []flight

type flight struct {
	kernels string // names, one a line
	seq     uint64 // the last operation of an unbroken run of them
}

// extend is note for the very string that the newest run has, and reports whether it was.
func (l flightLog) extend(kernels string, seq uint64) bool {
	if len(l) == 0 {
		return false
	}
	last := &l[len(l)-1]
	if unsafe.StringData(last.kernels) != unsafe.StringData(kernels) || len(last.kernels) != len(kernels) {
		return false
	}
	last.seq = seq
	return true
}

// note adds the kernels at point. Back-pressure bounds the log, so a warm one allocates nothing.
func (l *flightLog) note(kernels string, point access.Point) {
	if kernels == "" {
		return
	}
	if n := len(*l); n > 0 && (*l)[n-1].kernels == kernels {
		(*l)[n-1].seq = point.Seq
		return
	}
	if len(*l) == cap(*l) {
		pending := l.after(point.Timeline.Finished())
		*l = slices.Grow(append((*l)[:0], pending...), len(pending)+8)
	}
	*l = append(*l, flight{kernels, point.Seq})
}

func (l flightLog) after(finished uint64) flightLog {
	for len(l) > 0 && l[0].seq <= finished {
		l = l[1:]
	}
	return l
}

// blame returns the device's fault with the kernels in flight added to its message.
func (d *Device) blame(cause *fault.Error) *fault.Error {
	var names []string
	lock.State.Lock()
	for _, q := range live.queues {
		if q.device == d {
			for _, f := range q.flights.after(q.timeline.Finished()) {
				names = slices.AppendSeq(names, strings.FieldsFuncSeq(f.kernels, func(r rune) bool { return r == '\n' }))
			}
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
