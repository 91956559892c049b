package xpuruntime

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/deps"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// A program is a finished capture: its nodes, the driver's executable form, and what both need.
type program struct {
	nodes []*node
	exec  driver.Graph

	kernelNames string // for the flight log
	load        uint64 // of one replay
	width       int

	// footprint covers what the nodes read, and what they write, in each allocation. Each entry
	// has a hold.
	footprint []operand
	arenaSize int
	arenaAt   uintptr // where the arena lay when the nodes were last bound

	params []*paramBinding
	timed  []*node
	stale  []*node

	branchesJudged bool // the race checker found its nodes in order
}

// A paramBinding is a Param, the value of it that the nodes hold, and those nodes.
type paramBinding struct {
	param *Param
	value Arg // nil while unknown
	nodes []*node
}

// build turns a stopped capture into the graph's program. On failure the caller discards what
// was made. The caller holds the graph's lock.
func (g *GraphCapture) build(c *capture) error {
	offsets, arenaSize := planArena(c.temporaries())
	if err := g.pool.reserve(context.Background(), c.lanes[0].queue, arenaSize); err != nil {
		return err
	}
	arena := g.pool.arena
	g.nodes, g.arenaSize, g.arenaAt = c.nodes, arenaSize, arena.address
	id := 0
	for n := range walk(g.nodes) {
		n.step.ID = id
		id++
		for i := range n.operands {
			o := &n.operands[i]
			if offset, temporary := offsets[o.memory]; temporary {
				o.memory, o.start = arena, offset+o.start
			}
		}
		n.rebind()
	}
	g.holdFootprint()
	g.order(g.nodes)
	g.bindParams()
	g.kernelNames = kernelNames(g.nodes)
	if err := g.takeClocks(); err != nil {
		return err
	}
	return g.instantiate()
}

// order settles the edges among sibling nodes, and within their bodies. It returns what they
// access and whether any is opaque, which is what their conditional does.
func (g *GraphCapture) order(nodes []*node) (all []access.Access, opaque bool) {
	steps := make([]deps.Step, len(nodes))
	for i, n := range nodes {
		step := &steps[i]
		n.step.FlagAfter = nil // a node of a nested graph has that graph's
		step.Accesses, step.Barrier = g.order(n.body)
		for j := range n.operands {
			// The streams' own order knows nothing of the memory that temporaries share.
			if o := &n.operands[j]; o.memory == g.pool.arena || g.config.Parallel && o.memory.code == nil {
				step.Accesses = append(step.Accesses, o.access())
			}
		}
		if g.config.Parallel {
			step.Barrier = step.Barrier || n.opaque
		} else {
			step.After = n.step.After
		}
		if n.parent != nil {
			all, opaque = append(all, step.Accesses...), opaque || step.Barrier
		}
	}
	if len(nodes) == 0 {
		return nil, false
	}
	// A loop's test of its flag is one more step of its body.
	parent := nodes[0].parent
	if g.config.Parallel && parent != nil && parent.step.Kind == driver.WhileNode {
		steps = append(steps, deps.Step{Accesses: []access.Access{parent.operands[0].access()}, Barrier: parent.opaque})
	}
	for i, after := range deps.Order(steps) {
		if i < len(nodes) {
			nodes[i].step.After = after
		} else {
			parent.step.FlagAfter = after
		}
	}
	return all, opaque
}

// holdFootprint works the footprint out from the nodes, and moves the holds over to it.
func (g *GraphCapture) holdFootprint() {
	type key struct {
		memory *allocation
		write  bool
	}
	footprint := make([]operand, 0, len(g.footprint))
	places := make(map[key]int, len(g.footprint))
	for n := range walk(g.nodes) {
		for _, o := range n.operands {
			place, known := places[key{o.memory, o.write}]
			if !known {
				places[key{o.memory, o.write}] = len(footprint)
				footprint = append(footprint, o)
				continue
			}
			hull := &footprint[place]
			end := max(hull.start+hull.size, o.start+o.size)
			hull.start = min(hull.start, o.start)
			hull.size = end - hull.start
		}
	}
	ledger.Lock()
	defer ledger.Unlock()
	for i := range footprint {
		footprint[i].memory.holds++
	}
	g.releaseFootprint()
	g.footprint = footprint
}

// releaseFootprint drops the footprint's holds. The caller holds the ledger.
func (g *GraphCapture) releaseFootprint() {
	for i := range g.footprint {
		g.footprint[i].memory.unhold()
	}
}

func (g *GraphCapture) bindParams() {
	bindings := map[*Param]*paramBinding{}
	for n := range walk(g.nodes) {
		for _, use := range n.params {
			binding := bindings[use.param]
			if binding == nil {
				binding = &paramBinding{param: use.param}
				bindings[use.param] = binding
				g.params = append(g.params, binding)
			}
			binding.nodes = append(binding.nodes, n)
		}
	}
}

func (g *GraphCapture) takeClocks() (err error) {
	for _, n := range g.nodes {
		if n.event != nil {
			if n.clock, err = g.Device().takeFence(true); err != nil {
				return err
			}
			n.step.Event = n.clock.event
			g.timed = append(g.timed, n)
		}
	}
	return nil
}

// instantiate makes the executable form of the nodes, in place of any earlier one.
func (g *GraphCapture) instantiate() error {
	g.retireExec(nil)
	nodes := driverNodes(g.nodes)
	g.weigh(g.Device(), nodes)
	build := func() error {
		exec, err := g.Device().raw.NewGraph(nodes)
		if err == nil {
			g.exec = exec
		}
		return g.Device().note(err)
	}
	return g.Device().withRoom(context.Background(), func() error { return outwaitLatches(build) })
}

func driverNodes(nodes []*node) []driver.Node {
	steps := make([]driver.Node, len(nodes))
	for i, n := range nodes {
		steps[i] = n.step
		steps[i].Body = driverNodes(n.body)
	}
	return steps
}

// retireExec has the executable form destroyed, and the clocks of timed nodes released, once the
// last replay is over.
func (g *GraphCapture) retireExec(timed []*node) {
	exec, replay := g.exec, g.lastReplay
	if g.exec = nil; exec == nil && timed == nil {
		return
	}
	later(g.Device(), func() bool {
		if !finished(replay) || exec != nil && !withoutLatches(exec.Destroy) {
			return false
		}
		for _, n := range timed {
			n.clock.release()
		}
		return true
	})
}

// discard lets go of the program. The caller holds the graph's lock and the ledger.
func (g *GraphCapture) discard() {
	g.retireExec(slices.Clone(g.timed))
	g.releaseFootprint()
	g.program, g.lastReplay, g.state = program{}, access.Point{}, GraphUninitialized
}
