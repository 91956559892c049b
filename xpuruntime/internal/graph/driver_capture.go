package graph

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

var errForeignReplace = fault.New(fault.Capture, "the graph holds another library's work, whose addresses "+
	"it cannot see; copy into the buffers that it uses, or capture again")

// driverCapture is how a capture takes in other libraries' work. That reaches the driver without us,
// so while a stream of the capture is exported, a driver capture records it there. Before each of our own
// operations, what the driver capture has gained becomes one opaque node.
type driverCapture struct {
	mu       lock.Mutex[lock.DriverCapture]
	raw      driver.DriverCapture
	queues   []*queue.Queue // the exported ones, which every driver capture has joined
	finished bool
	failure  error // work may have been lost, so there can be no graph
	earlier  int   // operations that earlier driver captures recorded
	flushed  int   // those of this one that are in nodes
	children *childGraphs
	code     *memory.Allocation

	exposed []*memory.Allocation // whose addresses were read meanwhile; guarded by lock.State
}

// childGraphs passes for loaded code, so that graphs and replays keep it alive as they do that.
type childGraphs struct {
	driver.Module
	all []driver.ChildGraph
}

func (p *childGraphs) Unload() {
	for _, child := range p.all {
		child.Destroy()
	}
}

// Share implements submit.Recorder.
func (c *capture) Share(q *queue.Queue) error {
	f := &c.foreign
	if _, ok := c.Device().Raw().(driver.Capturer); !ok || !q.Exported() {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finished || slices.Contains(f.queues, q) {
		return nil
	}
	if f.raw == nil {
		c.beginDriverCapture(nil)
	}
	if err := c.flush(nil); err != nil {
		return err
	}
	if err := c.claim(q); err != nil {
		return err
	}
	return c.spoil(f.raw.Join(q.Raw(), q.Device().Raw()))
}

// claim keeps the runtime's own calls off q's driver stream from now on, so its earlier work is
// fenced first. The caller holds the queue's lock and foreign.mu.
func (c *capture) claim(q *queue.Queue) error {
	if slices.Contains(c.foreign.queues, q) {
		return nil
	}
	if err := q.PlaceHostOp(); err != nil {
		return c.spoil(err)
	}
	q.Mark()
	q.SetDriverCaptured(true)
	c.foreign.queues = append(c.foreign.queues, q)
	return nil
}

// spoil remembers the first failure, and returns it. The caller holds foreign.mu.
func (c *capture) spoil(err error) error {
	if c.foreign.failure == nil && err != nil {
		c.foreign.failure = c.Device().Note(err)
	}
	return c.foreign.failure
}

// beginDriverCapture starts a driver capture on the exported streams. The caller holds foreign.mu.
func (c *capture) beginDriverCapture(origin driver.Stream) {
	f := &c.foreign
	c.NoteDriverCapture()
	raw, err := c.Device().Raw().(driver.Capturer).BeginCapture(origin)
	if c.spoil(err); err != nil {
		return
	}
	f.raw, f.flushed = raw, 0
	for _, q := range f.queues {
		c.spoil(raw.Join(q.Raw(), q.Device().Raw()))
	}
}

// endDriverCapture ends the driver capture, if any, and with keep takes the rest of its work. The caller
// holds foreign.mu.
func (c *capture) endDriverCapture(keep bool) error {
	f := &c.foreign
	if f.raw == nil {
		return f.failure
	}
	if keep = keep && c.flush(nil) == nil; keep {
		size, _ := f.raw.Size()
		f.earlier += size
	}
	err := f.raw.Finish(keep)
	f.raw = nil
	return c.spoil(err)
}

// Flush implements submit.Recorder.
func (c *capture) Flush() error { return c.flushDeclared(nil) }

// flushDeclared is Flush for work that touches just those operands, if there are any.
func (c *capture) flushDeclared(operands memory.Operands) error {
	if !c.DriverRecords() {
		return nil
	}
	c.foreign.mu.Lock()
	defer c.foreign.mu.Unlock()
	return c.flush(operands)
}

func (c *capture) flush(declared memory.Operands) error {
	f := &c.foreign
	if f.raw == nil || f.failure != nil {
		return f.failure
	}
	addresses := c.foreignAddresses()
	child, err := f.raw.Flush()
	if child == nil {
		return c.spoil(err)
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if !c.OpenLocked() {
		return c.spoil(submit.ErrCaptureEnded)
	}
	if f.code == nil {
		f.children = &childGraphs{}
		f.code = memory.NewUnowned(c.Device(), 0, f.children)
		f.code.RefLocked()
	}
	f.children.all = append(f.children.all, child)
	n := &node{step: driver.Node{Kind: driver.ForeignNode, ChildGraph: child}, device: c.Device(), origin: c.streams[0].originLocked()}
	n.setOperands([]memory.Operand{{Memory: f.code, Size: 1, Mode: hazard.Possible, Slot: memory.Hidden}})
	if n.opaque, n.unseen = declared == nil, declared == nil; n.unseen {
		declared.AddPointedToLocked(addresses, nil)
		declared = slices.DeleteFunc(declared, func(o memory.Operand) bool { return !o.Memory.AddressedLocked() })
		for i := range declared {
			declared[i].Mode = hazard.Possible
		}
	}
	n.addHidden(declared...)
	c.addLocked(n)
	// Nothing says which streams the work was on, so it is on all of them.
	c.joinStreamsLocked(n)
	return nil
}

// foreignAddresses returns the numbers that may be addresses in the arguments of the operations since
// the last flush, if the program has read any address. The caller holds foreign.mu.
func (c *capture) foreignAddresses() (addresses []uintptr) {
	f := &c.foreign
	first := f.flushed
	f.flushed, _ = f.raw.Size()
	lock.State.Lock()
	wanted := slices.ContainsFunc(f.queues, func(q *queue.Queue) bool { return memory.AnyAddressedLocked(q.Device()) })
	lock.State.Unlock()
	if !wanted || first == f.flushed {
		return nil
	}
	arguments, _, _ := f.raw.Arguments(first) // the flush meets any failure
	for _, argument := range arguments {
		addresses = kernel.AppendAddresses(addresses, argument)
	}
	return xslices.Distinct(addresses)
}

// finishForeign gives the exported streams back to other libraries. With keep, their work is made
// ready for a graph. The caller does not hold lock.State.
func (c *capture) finishForeign(keep bool) error {
	f := &c.foreign
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finished {
		return submit.ErrCaptureEnded
	}
	f.finished = true
	err := c.endDriverCapture(keep)
	for _, q := range f.queues {
		q.SetDriverCaptured(false)
	}
	c.ReleaseStoodFor()
	if f.code == nil {
		return err
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	f.code.UnrefLocked()
	for n := range walk(c.nodes) {
		if n.step.Kind == driver.ForeignNode && n.unseen && n.operands[0].Memory == f.code {
			for _, alloc := range f.exposed {
				n.addHidden(memory.Operand{Memory: alloc, Size: alloc.Size(), Write: true, Mode: hazard.Possible, Slot: memory.Hidden})
				c.noteRecorded(&n.operands[len(n.operands)-1])
			}
			break
		}
	}
	return err
}

// NoteExposedLocked implements memory.Recorder.
func (c *capture) NoteExposedLocked(a *memory.Allocation) {
	if !c.Device().Reaches(a.Device()) || slices.Contains(c.foreign.exposed, a) {
		return
	}
	if _, ok := c.Device().Raw().(driver.Capturer); !ok {
		return
	}
	c.foreign.exposed = append(c.foreign.exposed, a)
	c.refs.Add(a)
}

// foreignSize counts other libraries' operations among the nodes.
func foreignSize(nodes []*node) (size int) {
	for n := range walk(nodes) {
		if n.step.Kind == driver.ForeignNode {
			size += n.step.ChildGraph.Size()
		}
	}
	return size
}
