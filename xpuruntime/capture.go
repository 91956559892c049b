package xpuruntime

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

var (
	errWaitOutsideCapture = fault.New(ErrCapture, "a capturing stream cannot wait for work outside its capture; "+
		"wait before the capture, or before each replay")
	errEventOfCapture = fault.New(ErrCapture, "the event was last recorded in a capture, where it only orders "+
		"that capture's streams; record it again outside")
	errCaptureEnded = fault.New(ErrCapture, "the capture ended during the call; queue work before the capture ends")
	errTimingInBody = fault.New(ErrCapture, "a timing event cannot be recorded inside if_ or while_; record it outside")
)

// A capture is an open recording. The runtime keeps it itself, and the driver sees only the
// finished graph, so nothing else that happens in the process can spoil it.
// Its fields are guarded by the ledger.
type capture struct {
	device *Device
	thread int
	strict bool // its thread may not wait for the device
	open   bool

	lanes   []*lane // the first is the stream that began it
	nodes   []*node
	body    *node // the innermost open conditional
	held    holdSet
	escaped int

	parallel bool
	branches map[*node]*branches // the race checker's, by body

	standIn, standsFor *Stream // see StandInFor

	foreign foreignPart // has a lock of its own

	drafts []*draft
	clock  int // counts allocations, frees and the ends of bodies
}

// A lane is one stream's part in a capture.
type lane struct {
	capture *capture
	queue   *queue
	tail    []*node // what its next node follows
}

// A place is where an event was recorded in a capture.
type place struct {
	capture *capture
	tail    []*node
}

// start opens the capture on q. The caller holds submit and the ledger.
func (c *capture) start(q *queue) {
	c.open, c.held = true, holdSet{}
	c.addLane(q)
	ledger.captures = append(ledger.captures, c)
	openCaptures.Add(1)
}

func (c *capture) addLane(q *queue) *lane {
	l := &lane{capture: c, queue: q}
	c.lanes = append(c.lanes, l)
	q.lane.Store(l)
	return l
}

// stop gives the streams back. The caller holds the ledger.
func (c *capture) stop() {
	c.open = false
	for _, l := range c.lanes {
		l.queue.lane.Store(nil)
	}
	for _, d := range c.drafts {
		d.memory.draft = nil
		d.memory.forgetIfWritten()
	}
	c.restoreTimes()
	ledger.captures = without(ledger.captures, c)
	openCaptures.Add(-1)
}

// forget lets go of what a stopped capture recorded; events may point to it for long after.
// The caller holds the ledger.
func (c *capture) forget() {
	c.held.release()
	c.lanes, c.nodes, c.body, c.held, c.drafts, c.branches = nil, nil, nil, nil, nil, nil
	c.foreign.exposed = nil
}

// add appends n to the innermost open body, and holds its memory. The caller holds the ledger.
func (c *capture) add(n *node) {
	siblings := &c.nodes
	if c.body != nil {
		siblings = &c.body.body
	}
	n.parent, n.index = c.body, len(*siblings)
	*siblings = append(*siblings, n)
	for each := range walk([]*node{n}) {
		for i := range each.operands {
			memory := each.operands[i].memory
			c.held.add(memory)
			c.followZeroing(n, memory)
			c.noteRecorded(&each.operands[i])
		}
	}
}

// joinLanes makes n the next node of every lane, and so of any event recorded there. The caller
// holds the ledger.
func (c *capture) joinLanes(n *node) {
	for _, l := range c.lanes {
		for _, earlier := range l.tail {
			n.follow(earlier)
		}
		l.tail = []*node{n}
	}
}

// followZeroing orders n after the node of this capture that zeroes memory, if there is one.
func (c *capture) followZeroing(n *node, memory *allocation) {
	if d := memory.draft; d != nil && d.capture == c && d.zeroedBy != nil {
		n.follow(d.zeroedBy)
	}
}

// append makes n the lane's next node. The caller holds the ledger.
func (l *lane) append(n *node) {
	l.capture.add(n)
	for _, earlier := range l.tail {
		n.follow(earlier)
	}
	l.tail = []*node{n}
}

// recordWork adds w to the capture. The caller holds submit.
func (l *lane) recordWork(w *work) error {
	if err := l.capture.cut(); err != nil {
		return err
	}
	switch {
	case w.kind == replayWork:
		return l.inline(w.graph)
	case w.background != nil:
		return fault.New(ErrCapture, "a graph cannot copy between a GPU and the CPU device; use the GPU's pinned memory")
	case w.kind == hostWork || w.kind == writeWork:
		return errArrayInCapture
	}
	n := nodeOf(w)
	ledger.Lock()
	defer ledger.Unlock()
	if !l.capture.open {
		return errCaptureEnded
	}
	if err := w.checkOpen(); err != nil || n == nil {
		return err
	}
	n.origin = l.origin()
	if err := l.judge(n); err != nil {
		return err
	}
	l.append(n)
	if w.initialises && w.operands[0].memory.draft != nil {
		w.operands[0].memory.draft.zeroedBy = n
	}
	return nil
}

// place returns the lane's present end. The caller holds the ledger.
func (l *lane) place() *place { return &place{l.capture, l.tail} }

// recordEvent makes event stand for the lane's present end. The caller holds submit.
func (l *lane) recordEvent(event *Event) error {
	if err := l.capture.cut(); err != nil {
		return err
	}
	ledger.Lock()
	defer ledger.Unlock()
	if !l.capture.open {
		return errCaptureEnded
	}
	if event.timing {
		if l.capture.body != nil {
			return errTimingInBody
		}
		l.append(&node{step: driver.Node{Kind: driver.EventNode}, event: event, opaque: true})
	}
	event.recordIn(l.place())
	return nil
}

// joinCapture orders the queue's later work after p, in p's capture. The caller holds submit and
// the ledger.
func (q *queue) joinCapture(p place) error {
	l := q.lane.Load()
	switch {
	case !p.capture.open:
		return errEventOfCapture
	case l != nil && l.capture != p.capture:
		return fault.New(ErrCapture, "the streams are in two different captures; end one first")
	case q.legacy:
		return fault.New(ErrCapture, "the default stream cannot join a capture; use another stream")
	case q.device != p.capture.device:
		return errWrongDevice("the capture", p.capture.device, q.device)
	case l == nil:
		l = p.capture.addLane(q)
	}
	tail := slices.Clone(l.tail)
	for _, n := range p.tail {
		if !slices.Contains(tail, n) {
			tail = append(tail, n)
		}
	}
	l.tail = tail
	return nil
}

// checkComplete says why the stopped capture is no graph.
func (c *capture) checkComplete() error {
	if c.body != nil {
		return fault.New(ErrCapture, "an if_ or while_ body is still open; end it before the capture")
	}
	if len(c.nodes) == 0 {
		hint := "queue work on the capturing stream"
		if c.escaped > 0 {
			hint = "the work went to another stream and ran at once; " + hint
		}
		return fault.New(ErrCapture, "the capture is empty; %s", hint)
	}
	joined := make([]bool, len(c.nodes))
	for _, n := range c.lanes[0].tail {
		joined[n.topLevel().index] = true
	}
	for i, n := range slices.Backward(c.nodes) {
		if !joined[i] {
			return fault.New(ErrCapture, "%s was queued on a stream that forked from the capture and never joined it; "+
				"have the capturing stream wait_stream on it before the end", n.describe().Name)
		}
		for _, earlier := range n.step.After {
			joined[earlier] = true
		}
	}
	return nil
}
