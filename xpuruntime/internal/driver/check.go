package driver

import (
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/cgo/cpu"
)

// Poison is the word that fills a new buffer, and its guards, while kernels are checked.
const Poison = cpu.Poison

// A View is memory that a checked launch may reach.
type View struct {
	Address  uintptr
	Size     int
	Writable bool
	Param    int // the pointer that it is passed for, or -1
}

// A Check asks that one launch be checked.
type Check struct {
	Views []View
	// Known and Freed are the other memory whose address the program has read, and some that it has since freed.
	Known, Freed []View
	// Indirect says that the arguments may lead to addresses other than their own.
	Indirect bool
	// Concurrent says that the host or other work may use its memory while it runs.
	Concurrent bool
	// Outcome receives a finding, in place of the device. The launches of a replay share one.
	Outcome *Outcome
}

// An Outcome keeps the first error that it is given.
type Outcome struct{ first atomic.Pointer[error] }

// Report notes an error, unless it is nil.
func (o *Outcome) Report(err error) {
	if err != nil {
		o.first.CompareAndSwap(nil, &err)
	}
}

// Err returns the first error. o may be nil.
func (o *Outcome) Err() error {
	if o == nil || o.first.Load() == nil {
		return nil
	}
	return *o.first.Load()
}

// A CheckableFunction can follow each access that its kernel makes.
type CheckableFunction interface {
	// Checked returns the function to give one Launch. The kernel stops at its first finding.
	Checked(*Check) Function
	// BuildChecked does ahead of time what the first such launch would. Any error is left to that.
	BuildChecked()
}

// A CheckableGraph is a graph of such functions.
type CheckableGraph interface {
	// Checked returns the graph to give one Replay, with a check for each kernel by its ID. The replay
	// first poisons scratch, and stops at its first finding.
	Checked(checks map[int]*Check, scratch []View) Graph
}
