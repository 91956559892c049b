package xpuruntime

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

var errForeignReplace = fault.New(ErrCapture, "the graph holds another library's work, whose addresses "+
	"it cannot see; copy into the buffers that it uses, or capture again")

// foreignPart is how a capture takes in other libraries' work. That reaches the driver without us,
// so while a stream of the capture is lent, a tap records it there. Before each of our own
// operations, what the tap has gained becomes one opaque node.
type foreignPart struct {
	used atomic.Bool // there has been a tap

	// mu is taken after a queue's submit and before the ledger.
	mu       sync.Mutex
	tap      driver.Tap
	queues   []*queue // the lent ones, which every tap has joined
	finished bool
	ended    chan struct{} // closed when it is finished, if RecordStoodFor made it
	failure  error         // work may have been lost, so there can be no graph
	earlier  int           // operations that earlier taps recorded
	pieces   *foreignPieces
	code     *allocation

	exposed []*allocation // whose addresses were read meanwhile; guarded by the ledger
}

// foreignPieces passes for loaded code, so that graphs and replays keep it alive as they do that.
type foreignPieces struct {
	driver.Module
	all []driver.Piece
}

func (p *foreignPieces) Unload() {
	for _, piece := range p.all {
		piece.Destroy()
	}
}

// tapIfLent has q's capture, if any, record what other libraries queue on q. The caller holds submit.
func (q *queue) tapIfLent() error {
	if l := q.lane.Load(); l != nil {
		return l.capture.tapIfLent(q)
	}
	return nil
}

func (c *capture) tapIfLent(q *queue) error {
	f := &c.foreign
	if _, ok := c.device.raw.(driver.Tapper); !ok || !q.lent.Load() {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finished || slices.Contains(f.queues, q) {
		return nil
	}
	if f.tap == nil {
		c.openTap(nil)
	}
	if err := c.cutLocked(); err != nil {
		return err
	}
	if err := c.claim(q); err != nil {
		return err
	}
	return c.spoil(f.tap.Join(q.raw))
}

// claim keeps the runtime's own calls off q's driver stream from now on, so its earlier work is
// fenced first. The caller holds submit and foreign.mu.
func (c *capture) claim(q *queue) error {
	if slices.Contains(c.foreign.queues, q) {
		return nil
	}
	if err := q.placeHold(); err != nil {
		return c.spoil(err)
	}
	q.mark()
	q.probe.Lock()
	q.tapped.Store(true)
	q.probe.Unlock()
	c.foreign.queues = append(c.foreign.queues, q)
	return nil
}

// spoil remembers the first failure, and returns it. The caller holds foreign.mu.
func (c *capture) spoil(err error) error {
	if c.foreign.failure == nil && err != nil {
		c.foreign.failure = c.device.note(err)
	}
	return c.foreign.failure
}

// openTap starts a tap on the lent streams. The caller holds foreign.mu.
func (c *capture) openTap(anchor driver.Stream) {
	f := &c.foreign
	f.used.Store(true)
	tap, err := c.device.raw.(driver.Tapper).NewTap(anchor)
	if c.spoil(err); err != nil {
		return
	}
	f.tap = tap
	for _, q := range f.queues {
		c.spoil(tap.Join(q.raw))
	}
}

// closeTap ends the tap, if any, and with keep takes the rest of its work. The caller holds foreign.mu.
func (c *capture) closeTap(keep bool) error {
	f := &c.foreign
	if f.tap == nil {
		return f.failure
	}
	if keep = keep && c.cutLocked() == nil; keep {
		size, _ := f.tap.Size()
		f.earlier += size
	}
	err := f.tap.Finish(keep)
	f.tap = nil
	return c.spoil(err)
}

// cut records other libraries' work up to here. The caller does not hold the ledger.
func (c *capture) cut() error {
	if !c.foreign.used.Load() {
		return nil
	}
	c.foreign.mu.Lock()
	defer c.foreign.mu.Unlock()
	return c.cutLocked()
}

// cut is that of the queue's capture, if it is in one.
func (q *queue) cut() error {
	if l := q.lane.Load(); l != nil {
		return l.capture.cut()
	}
	return nil
}

func (c *capture) cutLocked() error {
	f := &c.foreign
	if f.tap == nil || f.failure != nil {
		return f.failure
	}
	piece, err := f.tap.Cut()
	if piece == nil {
		return c.spoil(err)
	}
	ledger.Lock()
	defer ledger.Unlock()
	if !c.open {
		return c.spoil(errCaptureEnded)
	}
	if f.code == nil {
		f.pieces = &foreignPieces{}
		f.code = &allocation{device: c.device, code: f.pieces, holds: 1, freed: true}
	}
	f.pieces.all = append(f.pieces.all, piece)
	n := &node{step: driver.Node{Kind: driver.ForeignNode, Piece: piece}, opaque: true, origin: c.lanes[0].origin()}
	n.origin.unjudged = true // its operands are only what it might touch
	n.setOperands([]operand{{memory: f.code, slot: hidden}})
	c.add(n)
	// Nothing says which streams the work was on, so it is on all of them.
	c.joinLanes(n)
	return nil
}

// finishForeign gives the lent streams back to other libraries. With keep, their work is made
// ready for a graph. The caller does not hold the ledger.
func (c *capture) finishForeign(keep bool) error {
	f := &c.foreign
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finished {
		return errCaptureEnded
	}
	f.finished = true
	err := c.closeTap(keep)
	for _, q := range f.queues {
		q.tapped.Store(false)
	}
	if f.ended != nil {
		c.standsFor.queue.standIn.CompareAndSwap(c, nil)
		close(f.ended)
	}
	if f.code == nil {
		return err
	}
	ledger.Lock()
	defer ledger.Unlock()
	f.code.unhold()
	for n := range walk(c.nodes) {
		if n.step.Kind == driver.ForeignNode && n.operands[0].memory == f.code {
			for _, memory := range f.exposed {
				n.operands = append(n.operands, operand{memory: memory, size: memory.size, write: true, slot: hidden})
				n.bound = append(n.bound, memory.address)
				c.noteRecorded(&n.operands[len(n.operands)-1])
			}
			break
		}
	}
	return err
}

// expose notes that the buffer's address is known outside the runtime. Another library may now write
// to it, or, if this thread captures, record work on it. The caller holds the ledger.
func (b *Buffer) expose() {
	a := b.memory
	a.exposed = true
	var c *capture
	if openCaptures.Load() > 0 {
		c = ownCapture()
	}
	if c == nil {
		a.noteWritten(b.offset, b.bytes)
		return
	}
	if c.device != a.device || slices.Contains(c.foreign.exposed, a) {
		return
	}
	if _, ok := c.device.raw.(driver.Tapper); !ok {
		return
	}
	c.foreign.exposed = append(c.foreign.exposed, a)
	c.held.add(a)
}

// foreignSize counts other libraries' operations among the nodes.
func foreignSize(nodes []*node) (size int) {
	for n := range walk(nodes) {
		if n.step.Kind == driver.ForeignNode {
			size += n.step.Piece.Size()
		}
	}
	return size
}
