package cpu

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

// minConcurrentNodes keeps independent nodes concurrent on a machine with few cores.
const minConcurrentNodes = 4

type graph struct {
	device  *device
	root    *block
	events  []*task
	current *version

	// permits bounds the nodes that run at once, since each may hold a thread.
	permits chan struct{}

	// mu guards running and the tasks' counts. It is contended only after a fault, when streams
	// stop waiting for one another.
	mu      sync.Mutex
	running *version
}

// version is the values of a graph's nodes, by ID. It never changes, so queued replays keep theirs.
type version struct {
	graph *graph
	nodes []*driver.Node

	// Of a checked replay.
	outcome *driver.Outcome
	scratch []driver.View
}

// block is the top level of a graph, or a body.
type block struct {
	tasks   []task
	chain   bool // each task follows the one before it
	pending sync.WaitGroup
}

// task is a node's place in its block.
type task struct {
	id         int
	needs      int32
	missing    atomic.Int32 // the predecessors still to finish in this run
	successors []*task
	start      func()
	body       *block

	// An event node counts the replays that were queued, and those that have passed it.
	queued uint64
	passed counter
}

func (d *device) NewGraph(nodes []driver.Node) (driver.Graph, error) {
	if err := d.err(); err != nil {
		return nil, err
	}
	g := &graph{device: d, permits: make(chan struct{}, max(minConcurrentNodes, d.info.Processors))}
	g.current = &version{graph: g, nodes: make([]*driver.Node, countNodes(nodes))}
	g.root = g.newBlock(nodes)
	return g, nil
}

func countNodes(nodes []driver.Node) int {
	count := len(nodes)
	for i := range nodes {
		count += countNodes(nodes[i].Body)
	}
	return count
}

func (g *graph) newBlock(nodes []driver.Node) *block {
	b := &block{tasks: make([]task, len(nodes)), chain: true}
	for i := range nodes {
		node, t := &nodes[i], &b.tasks[i]
		g.current.nodes[node.ID] = cloneValues(node)
		t.id, t.needs = node.ID, int32(len(node.After))
		t.start = func() { g.runFrom(b, t) }
		for _, before := range node.After {
			b.tasks[before].successors = append(b.tasks[before].successors, t)
		}
		b.chain = b.chain && (i == 0 || slices.Contains(node.After, i-1))
		switch node.Kind {
		case driver.IfNode, driver.WhileNode:
			t.body = g.newBlock(node.Body)
		case driver.EventNode:
			g.events = append(g.events, t)
		}
	}
	return b
}

func cloneValues(node *driver.Node) *driver.Node {
	clone := *node
	clone.After, clone.Body = nil, nil
	clone.Launch.Args = bytes.Clone(node.Launch.Args)
	clone.Copies = slices.Clone(node.Copies)
	clone.Fill.Pattern = bytes.Clone(node.Fill.Pattern)
	return &clone
}

func (g *graph) Update(nodes []*driver.Node) (bool, error) {
	if err := g.device.err(); err != nil {
		return false, err
	}
	next := &version{graph: g, nodes: slices.Clone(g.current.nodes)}
	for _, node := range nodes {
		if node.Kind != next.nodes[node.ID].Kind {
			return false, nil
		}
		next.nodes[node.ID] = cloneValues(node)
	}
	g.current = next
	return true, nil
}

func (g *graph) Destroy() {}

// recordEvents makes the graph's events stand for the replay being queued.
func (g *graph) recordEvents(v *version) {
	for _, t := range g.events {
		t.queued++
		v.nodes[t.id].Event.(*event).setRecord(mark{&t.passed, t.queued})
	}
}

func (g *graph) run(v *version) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running = v
	for _, scratch := range v.scratch {
		poison(scratch)
	}
	g.runBlock(g.root)
}

func (g *graph) runBlock(b *block) {
	if b.chain {
		for i := range b.tasks {
			g.runTask(&b.tasks[i])
		}
		return
	}
	b.pending.Add(len(b.tasks))
	for i := range b.tasks {
		b.tasks[i].missing.Store(b.tasks[i].needs)
	}
	for i := 1; i < len(b.tasks); i++ {
		if t := &b.tasks[i]; t.needs == 0 {
			go t.start()
		}
	}
	g.runFrom(b, &b.tasks[0])
	b.pending.Wait()
}

// runFrom runs t, carries on with one of the tasks that this makes ready, and starts the others.
func (g *graph) runFrom(b *block, t *task) {
	for t != nil {
		if t.body != nil {
			g.runTask(t) // without a permit, which its body may need
		} else {
			g.permits <- struct{}{}
			g.runTask(t)
			<-g.permits
		}
		var next *task
		for _, successor := range t.successors {
			switch {
			case successor.missing.Add(-1) > 0:
			case next == nil:
				next = successor
			default:
				go successor.start()
			}
		}
		b.pending.Done()
		t = next
	}
}

func (g *graph) runTask(t *task) {
	node := g.running.nodes[t.id]
	if node.Kind == driver.EventNode {
		node.Event.(*event).stamp(&t.passed)
		t.passed.advance()
		return
	}
	runner := g.device
	if node.Device != nil {
		runner = node.Device.(*device)
		defer func() { // a fault there fails the replay too
			if failure := runner.failure.Load(); failure != nil {
				g.device.fail(failure)
			}
		}()
	}
	if g.stopped() || runner.err() != nil {
		return
	}
	switch node.Kind {
	case driver.KernelNode:
		runner.launch(&node.Launch)
	case driver.CopyNode:
		for i := range node.Copies {
			copyPitched(&node.Copies[i])
		}
	case driver.FillNode:
		fill(node.Fill.Address, node.Fill.Count, node.Fill.Pattern)
	case driver.IfNode:
		if isSet(node.Flag) {
			g.runBlock(t.body)
		}
	case driver.WhileNode:
		for !g.stopped() && isSet(node.Flag) {
			g.runBlock(t.body)
		}
	}
}

func (g *graph) stopped() bool { return g.device.err() != nil || g.running.outcome.Err() != nil }

func isSet(flag uintptr) bool { return atomic.LoadInt32((*int32)(hostmem.Pointer(flag))) != 0 }
