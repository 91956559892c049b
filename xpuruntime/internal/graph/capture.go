package graph

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

var errTimingInBody = fault.New(fault.Capture, "a timing event cannot be recorded inside if_ or while_; record it outside")

// A capture is an open recording. The runtime keeps it itself, and the driver sees only the
// finished graph, so nothing else that happens in the process can spoil it.
// Its fields are guarded by lock.State.
type capture struct {
	*queue.Capture

	streams []*captureStream // the first is the stream that began it
	nodes   []*node
	body    *node // the innermost open conditional
	refs    memory.RefSet
	events  submit.Recorded

	parallel bool
	branches map[*node]*branches // the race checker's, by body

	foreign driverCapture // has a lock of its own

	allocs []*captureAlloc
	clock  int // counts allocations, frees and the ends of bodies
}

// A captureStream is one stream's part in a capture.
type captureStream struct {
	capture *capture
	queue   *queue.Queue
	tail    []*node // what its next node follows
	waiting bool    // a wait is the last thing that it was given
}

// A place is where an event was recorded in a capture.
type place struct {
	capture *capture
	tail    []*node
}

// startCaptureLocked opens a capture on q. The caller holds the queue's lock too.
func startCaptureLocked(q *queue.Queue, config Config) *capture {
	c := &capture{refs: memory.RefSet{}, parallel: config.Parallel}
	c.Capture, c.streams = queue.StartCaptureLocked(q, !config.Relaxed, c), []*captureStream{{capture: c, queue: q}}
	return c
}

// streamOfLocked returns q's part in the capture, or nil if it has none or the capture has ended.
func (c *capture) streamOfLocked(q *queue.Queue) *captureStream {
	if i := slices.IndexFunc(c.streams, func(l *captureStream) bool { return l.queue == q }); c.OpenLocked() && i >= 0 {
		return c.streams[i]
	}
	return nil
}

// stopLocked gives the streams back.
func (c *capture) stopLocked() {
	c.EndLocked()
	for _, d := range c.allocs {
		d.memory.EndCaptureAllocLocked()
	}
	c.events.RestoreLocked(c.Capture)
}

// forgetLocked lets go of what a stopped capture recorded; events may point to it for long after.
func (c *capture) forgetLocked() {
	c.refs.Release()
	c.streams, c.nodes, c.body, c.refs, c.allocs, c.branches = nil, nil, nil, nil, nil, nil
	c.foreign.exposed, c.events = nil, nil
}

// addLocked appends n to the innermost open body, and holds its memory.
func (c *capture) addLocked(n *node) {
	siblings := &c.nodes
	if c.body != nil {
		siblings = &c.body.body
	}
	n.parent, n.index = c.body, len(*siblings)
	*siblings = append(*siblings, n)
	for each := range walk([]*node{n}) {
		for i := range each.operands {
			alloc := each.operands[i].Memory
			c.refs.Add(alloc)
			c.followZeroing(n, alloc)
			c.noteRecorded(&each.operands[i])
		}
	}
}

// noteRecorded notes what a node writes to memory that the capture made.
func (c *capture) noteRecorded(o *memory.Operand) {
	if a := o.Memory.Space(); o.Write && c.allocOf(a) != nil {
		a.NoteRecordedLocked(o.Start, o.Size)
	}
}

// joinStreamsLocked makes n the next node of every stream, and so of any event recorded there.
func (c *capture) joinStreamsLocked(n *node) {
	for _, l := range c.streams {
		l.order(n)
		l.tail = []*node{n}
	}
}

// followZeroing orders n after the node of this capture that zeroes memory, if there is one.
func (c *capture) followZeroing(n *node, alloc *memory.Allocation) {
	if d := c.allocOf(alloc); d != nil && d.zeroedBy != nil {
		n.follow(d.zeroedBy)
	}
}

// order has n follow all that the stream has recorded.
func (l *captureStream) order(n *node) {
	l.waiting = false
	for _, earlier := range l.tail {
		n.follow(earlier)
	}
}

// appendLocked makes n the stream's next node.
func (l *captureStream) appendLocked(n *node) {
	l.capture.addLocked(n)
	l.order(n)
	l.tail = []*node{n}
}

// RecordWork implements submit.Recorder.
func (c *capture) RecordWork(q *queue.Queue, w *submit.Work) error {
	if w.IsExternal() && w.Closing {
		return c.flushDeclared(w.Implied)
	}
	if err := c.Flush(); err != nil {
		return err
	}
	switch {
	case w.Kind == submit.ReplayWork:
		return c.inline(q, w.Graph.Source.(*Graph), w.Unordered)
	case w.Background != nil:
		return fault.New(fault.Capture, "a graph cannot copy between a GPU and the CPU device; use the GPU's pinned memory")
	case w.Kind == submit.HostWork || w.Kind == submit.WriteWork:
		return submit.ErrArrayInCapture
	}
	n := nodeOf(w)
	lock.State.Lock()
	defer lock.State.Unlock()
	l := c.streamOfLocked(q)
	if l == nil {
		return submit.ErrCaptureEnded
	}
	if err := w.Operands.CheckOpenLocked(); err != nil || n == nil {
		return err
	}
	n.device = q.Device()
	if err := c.checkBody(n); err != nil {
		return err
	}
	w.FollowAddressesLocked()
	n.addHidden(w.Implied...)
	// A Param that holds an address may come to hold another.
	n.unseen = w.ReachesUnseenLocked() || len(w.Params) > 0 && len(w.Implied) > 0
	pointedTo := len(w.Implied)
	w.Implied.AddEndsLocked(w.Addresses, w.Operands)
	n.unseen = n.unseen || len(w.Implied) > pointedTo
	n.origin, n.opaque, n.mayPoll = l.originLocked(), n.opaque || n.unseen, w.Volatile
	if w.Unordered {
		n.unorder()
	}
	if err := l.judgeLocked(n); err != nil {
		return err
	}
	l.appendLocked(n)
	if w.Initialises {
		if d := c.allocOf(w.Operands[0].Memory); d != nil {
			d.zeroedBy = n
		}
	}
	return nil
}

// checkBody says why n cannot be part of the open conditional, if there is one.
func (c *capture) checkBody(n *node) error {
	if c.body == nil || n.device == c.body.device {
		return nil
	}
	return fault.New(fault.Capture, "the body of if_ or while_ runs on %s alone, as CUDA requires; queue the work of %s outside it",
		c.body.device, n.device)
}

// RecordEvent implements submit.Recorder.
func (c *capture) RecordEvent(q *queue.Queue, event *submit.Event) error {
	if err := c.Flush(); err != nil {
		return err
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	l := c.streamOfLocked(q)
	if l == nil {
		return submit.ErrCaptureEnded
	}
	if event.Timing() {
		if c.body != nil {
			return errTimingInBody
		}
		l.appendLocked(&node{step: driver.Node{Kind: driver.EventNode}, device: q.Device(), event: event, opaque: true})
	}
	l.waiting = false
	event.RecordInLocked(c.Capture, &place{c, l.tail}, &c.events)
	return nil
}

// JoinLocked implements submit.EventPlace.
func (p *place) JoinLocked(q *queue.Queue) error {
	l := p.capture.streamOfLocked(q)
	switch {
	case l == nil && q.Capturing():
		return fault.New(fault.Capture, "the streams are in two different captures; end one first")
	case q.Legacy():
		return fault.New(fault.Capture, "the default stream cannot join a capture; use another stream")
	case !q.Device().Reaches(p.capture.Device()):
		return fault.New(fault.Value, "the capture is on %s, and a stream of %s cannot join it; a graph spans only devices of one kind",
			p.capture.Device(), q.Device())
	case l == nil:
		l = &captureStream{capture: p.capture, queue: q}
		p.capture.streams = append(p.capture.streams, l)
		p.capture.JoinLocked(q)
	}
	l.tail, l.waiting = xslices.Distinct(slices.Concat(l.tail, p.tail)), true
	return nil
}

// checkComplete says why the stopped capture is no graph.
func (c *capture) checkComplete() error {
	if c.body != nil {
		return fault.New(fault.Capture, "an if_ or while_ body is still open; end it before the capture")
	}
	if c.StandIn() != nil && slices.ContainsFunc(c.streams[1:], func(l *captureStream) bool { return l.waiting }) {
		return fault.New(fault.Capture, "another stream is left waiting for the function's work, as it would not be "+
			"after a replay; have it wait outside the function")
	}
	if len(c.nodes) == 0 {
		hint := "queue work on the capturing stream"
		if c.EscapedLocked() > 0 {
			hint = "the work went to another stream and ran at once; " + hint
		}
		return fault.New(fault.Capture, "the capture is empty; %s", hint)
	}
	return nil
}

// HoldsLocked implements memory.Recorder.
func (c *capture) HoldsLocked(a *memory.Allocation) bool { return c.refs[a] }

// AnyOperandLocked implements memory.Recorder.
func (c *capture) AnyOperandLocked(test func(memory.Operand) bool) bool {
	for n := range walk(c.nodes) {
		var unseen memory.Operands
		unseen.AddUnseenLocked(n.device, nil, n.unseen && n.kernel != nil)
		if slices.ContainsFunc(n.operands, test) || slices.ContainsFunc(unseen, test) {
			return true
		}
	}
	return false
}

func (g *Graph) StandInFor(s *queue.Stream) error {
	if s == nil {
		return fault.During("stand in", fault.Nil("stream"))
	}
	if s.Device() != g.Device() {
		return fault.During("stand in", fault.WrongDevice("the graph", g.Device(), s.Device()))
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if err := g.expectLocked(Capturing); err != nil {
		return fault.During("stand in", err)
	}
	g.capture.SetStandInLocked(g.stream, s)
	return nil
}

func (g *Graph) RecordStoodFor() error {
	c := g.openCapture()
	if c == nil || c.StandsFor() == nil {
		return fault.During("stand in", submit.ErrCaptureEnded)
	}
	q := c.StandsFor().Queue()
	if q.Legacy() {
		return fault.During("stand in", fault.New(fault.Capture, "the default stream cannot be captured; use another"))
	}
	q.Lock()
	defer q.Unlock()
	c.foreign.mu.Lock()
	if !c.foreign.finished {
		c.ReserveStoodFor()
	}
	c.foreign.mu.Unlock()
	return fault.During("stand in", c.Share(q))
}
