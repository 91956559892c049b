package submit

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

var errEventOfCapture = fault.New(fault.Capture, "the event was last recorded in a capture, where it only orders "+
	"that capture's streams; record it again outside")

// A Recorder is an open capture, as work and events see it. Callers hold the queue's lock.
type Recorder interface {
	// RecordWork adds w to the capture, as q's next operation.
	RecordWork(q *queue.Queue, w *Work) error
	// RecordEvent makes event stand for the present end of q's work in the capture.
	RecordEvent(q *queue.Queue, event *Event) error
	// Share has the capture record what other libraries queue on q, if they have its handle.
	Share(q *queue.Queue) error
	// Flush records other libraries' work up to here.
	Flush() error
}

// recorderOf returns the capture that q is part of, or nil.
func recorderOf(q *queue.Queue) Recorder {
	if c := q.Capture(); c != nil {
		return c.Recorder().(Recorder)
	}
	return nil
}

// ShareWithCapture has q's capture, if any, record what other libraries queue on q.
func ShareWithCapture(q *queue.Queue) error {
	if !q.Capturing() {
		return nil
	}
	q.Lock()
	defer q.Unlock()
	if r := recorderOf(q); r != nil {
		return r.Share(q)
	}
	return nil
}

// An Executable is a finished graph, as a stream sees it. It is guarded by the graph's lock.
type Executable struct {
	Exec        driver.Graph
	Name        string // for a profile
	KernelNames string // for the flight log
	Load        uint64 // of one replay
	Width       int
	Opaque      bool            // it may touch more than its footprint
	Elsewhere   []*queue.Device // the other devices that run some of its nodes

	Unseen bool // that may be whatever has a known address

	// Footprint is the bytes that the nodes read, and those that they write. Each entry has a reference.
	Footprint memory.Operands
	// MayBeTables has an operand of each allocation that would set Unseen if it came to hold addresses.
	MayBeTables memory.Operands
	After       hazard.Stamp // what the next replay must follow, wherever it runs

	Source Replayable
}

// plain reports whether the footprint says all about a replay with that stamp. The caller holds lock.State.
func (e *Executable) plain(at hazard.Stamp) bool { return !e.Unseen && at.Follows(&e.After) }

// A Replayable is the graph behind an executable. Callers hold its lock and the queue's.
type Replayable interface {
	// CheckValuesLocked refuses a replay that is sure to read bytes with no value.
	CheckValuesLocked() error
	// JudgedLocked returns the footprint node by node, for the race checker, or a race between its branches.
	JudgedLocked() (memory.Operands, []order.Node, error)
	// Replayed notes that q has been given a replay.
	Replayed(q *queue.Queue, replay *hazard.Stamp) error
}

var ErrCaptureEnded = fault.New(fault.Capture, "the capture ended during the call; queue work before the capture ends")

var ErrArrayInCapture = fault.New(fault.Capture, "a graph cannot copy to or from an ordinary array; "+
	"use a buffer of pinned memory (%s) and its host view", fault.Spell("PinnedMemory", `kind="pinned"`))
