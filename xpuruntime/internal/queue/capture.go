package queue

import (
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/cgo/caller"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// A Capture is an open capture as streams and threads see it. What it records is kept above.
type Capture struct {
	device   *Device
	thread   int  // a goroutine stays on its thread while it captures
	strict   bool // its thread may not wait for the device
	recorder any

	driverRecords atomic.Bool   // a driver capture has run beside it
	stoodForFree  chan struct{} // see ReserveStoodFor

	// Guarded by lock.State.
	open               bool
	queues             []*Queue
	escaped            int     // operations that its thread queued outside it
	standIn, standsFor *Stream // see SetStandInLocked
}

func (c *Capture) Device() *Device     { return c.device }
func (c *Capture) Strict() bool        { return c.strict }
func (c *Capture) Recorder() any       { return c.recorder }
func (c *Capture) DriverRecords() bool { return c.driverRecords.Load() }
func (c *Capture) OpenLocked() bool    { return c.open }
func (c *Capture) EscapedLocked() int  { return c.escaped }
func (c *Capture) StandIn() *Stream    { return c.standIn }
func (c *Capture) StandsFor() *Stream  { return c.standsFor }

// StartCaptureLocked opens a capture on q for this thread. The packages above each ask recorder for an
// interface of their own. The caller holds the queue's lock too.
func StartCaptureLocked(q *Queue, strict bool, recorder any) *Capture {
	c := &Capture{device: q.device, thread: caller.Thread(), strict: strict, recorder: recorder, open: true}
	c.JoinLocked(q)
	live.captures = append(live.captures, c)
	openCaptures.Add(1)
	return c
}

// JoinLocked makes q part of the capture. The caller holds the queue's lock too.
func (c *Capture) JoinLocked(q *Queue) {
	c.queues = append(c.queues, q)
	q.capture.Store(c)
}

// EndLocked gives the queues back.
func (c *Capture) EndLocked() {
	for _, q := range c.queues {
		q.capture.Store(nil)
	}
	c.open, c.queues = false, nil
	live.captures = xslices.Without(live.captures, c)
	openCaptures.Add(-1)
}

// OnThisThread reports whether the caller began the capture.
func (c *Capture) OnThisThread() bool { return c.thread == caller.Thread() }

// NoteDriverCapture says that the driver records other libraries' work for the capture.
func (c *Capture) NoteDriverCapture() { c.driverRecords.Store(true) }

// Capturing reports whether the queue is part of a capture of ours.
func (q *Queue) Capturing() bool { return q.capture.Load() != nil }

// SetDriverCaptured says whether a capture of ours has the driver record the queue. No query is made meanwhile.
func (q *Queue) SetDriverCaptured(on bool) {
	if on {
		q.probe.Lock()
		defer q.probe.Unlock()
	}
	q.driverCaptured.Store(on)
}

// AnyCaptureOpen reports whether any thread captures.
func AnyCaptureOpen() bool { return openCaptures.Load() > 0 }

// openCaptures spares calls the search for their thread's capture while there is none.
var openCaptures atomic.Int32

var errWaitInCapture = fault.New(fault.Capture, "this thread is capturing, and a graph cannot repeat a wait "+
	"or a read by the host; do it before or after the capture")

// OwnCapture returns the newest open capture that the caller began, or nil.
func OwnCapture() *Capture {
	if !AnyCaptureOpen() {
		return nil
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	return OwnCaptureLocked()
}

// OwnCaptureLocked is OwnCapture under lock.State. The thread is read only
// now: a goroutine that waited for lock.State may have left its last one to another's capture.
func OwnCaptureLocked() (newest *Capture) {
	for _, c := range live.captures {
		if c.OnThisThread() {
			newest = c
		}
	}
	return newest
}

// CheckHostWait says why the caller may not query or wait for any work now.
func CheckHostWait() error {
	if c := OwnCapture(); c != nil && c.strict {
		return errWaitInCapture
	}
	return nil
}

// NoteEscapedWorkLocked counts work that a capturing thread queued outside its capture.
func NoteEscapedWorkLocked() {
	if c := OwnCaptureLocked(); c != nil {
		c.escaped++
	}
}
