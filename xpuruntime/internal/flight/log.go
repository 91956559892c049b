// Package flight remembers which kernels may be running on a stream.
package flight

import (
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
)

// A Log lists the kernels that a queue was given, oldest first, back to the earliest that is
// not known to have finished. A GPU does not say which kernel faulted, so the error names these.
type Log []flight

type flight struct {
	kernels string // names, one a line
	seq     uint64 // the last operation of an unbroken run of them
}

// extend is Note for the very string that the newest run has, and reports whether it was.
func (l Log) extend(kernels string, seq uint64) bool {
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

// Note adds the kernels at point. Back-pressure bounds the log, so a warm one allocates nothing.
func (l *Log) Note(kernels string, point access.Point) {
	if kernels == "" || l.extend(kernels, point.Seq) {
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

func (l Log) after(finished uint64) Log {
	for len(l) > 0 && l[0].seq <= finished {
		l = l[1:]
	}
	return l
}

// Kernels appends to names those that were queued after the operation finished.
func (l Log) Kernels(names []string, finished uint64) []string {
	for _, f := range l.after(finished) {
		names = slices.AppendSeq(names, strings.FieldsFuncSeq(f.kernels, func(r rune) bool { return r == '\n' }))
	}
	return names
}

// maxNamed is the most kernels that Describe lists.
const maxNamed = 16

// Describe returns a sentence that names the kernels in flight.
func Describe(names []string) string {
	switch {
	case len(names) == 0:
		return "No kernel of this runtime was in flight"
	case len(names) > maxNamed:
		return fmt.Sprintf("Kernels in flight: %s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
	}
	return "Kernels in flight: " + strings.Join(names, ", ")
}
