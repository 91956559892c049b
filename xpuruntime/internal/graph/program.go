package graph

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/deps"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// A program is a finished capture: its nodes, the driver's executable form, and what both need.
type program struct {
	nodes []*node
	exe   submit.Executable

	arenaSize int
	arenaAt   uintptr // where the arena lay when the nodes were last bound

	params []*paramBinding
	timed  []*node
	stale  []*node

	branchesJudged bool // the race checker found its nodes in order
}

// A paramBinding is a Param, the value of it that the nodes hold, and those nodes.
type paramBinding struct {
	param *kernel.Param
	value kernel.Arg // nil while unknown
	nodes []*node
}

// build turns a stopped capture into the graph's program. On failure the caller discards what
// was made. The caller holds the graph's lock.
func (g *Graph) build(c *capture) error {
	offsets, arenaSize := planArena(c.temporaries())
	if err := g.pool.reserve(context.Background(), c.streams[0].queue, arenaSize); err != nil {
		return err
	}
	arena := g.pool.arena
	g.nodes, g.arenaSize, g.arenaAt = c.nodes, arenaSize, arena.Address()
	id := 0
	for n := range walk(g.nodes) {
		n.step.ID = id
		id++
		for i := range n.operands {
			o := &n.operands[i]
			if offset, temporary := offsets[o.Memory]; temporary {
				o.Memory, o.Start = arena, offset+o.Start
			}
		}
		n.rebind()
	}
	g.refFootprint()
	g.order(g.nodes)
	g.bindParams()
	g.summarise()
	if err := g.takeClocks(); err != nil {
		return err
	}
	return g.instantiate()
}

// summarise fills in what streams know of the graph without its nodes.
func (g *Graph) summarise() {
	var names []string
	for n := range walk(g.nodes) {
		if n.kernel != nil {
			names = append(names, n.kernel.Name())
		}
		g.exe.Opaque = g.exe.Opaque || n.opaque && n.step.Kind != driver.EventNode
	}
	g.exe.Source, g.exe.KernelNames, g.exe.Name = g, strings.Join(xslices.Distinct(names), "\n"), "graph: "+g.nodes[0].describe().Name
	if more := len(g.nodes) - 1; more > 0 {
		g.exe.Name += fmt.Sprintf(" +%d", more)
	}
}

// order settles the edges among sibling nodes, and within their bodies. It returns what they
// access and whether any is opaque, which is what their conditional does.
func (g *Graph) order(nodes []*node) (all []access.Access, opaque bool) {
	steps := make([]deps.Step, len(nodes))
	for i, n := range nodes {
		step := &steps[i]
		n.step.FlagAfter = nil // a node of a nested graph has that graph's
		step.Accesses, step.Barrier = g.order(n.body)
		for j := range n.operands {
			// The streams' own order knows nothing of the memory that temporaries share.
			if o := &n.operands[j]; o.Memory == g.pool.arena || g.config.Parallel && !o.Memory.IsCode() {
				step.Accesses = append(step.Accesses, o.Access())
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
		steps = append(steps, deps.Step{Accesses: []access.Access{parent.operands[0].Access()}, Barrier: parent.opaque})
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

// refFootprint works the footprint out from the nodes, and moves the references over to it.
func (g *Graph) refFootprint() {
	type key struct {
		memory *memory.Allocation
		write  bool
	}
	footprint := make([]memory.Operand, 0, len(g.exe.Footprint))
	places := make(map[key]int, len(g.exe.Footprint))
	for n := range walk(g.nodes) {
		for _, o := range n.operands {
			place, known := places[key{o.Memory, o.Write}]
			if !known {
				places[key{o.Memory, o.Write}] = len(footprint)
				footprint = append(footprint, o)
				continue
			}
			hull := &footprint[place]
			end := max(hull.Start+hull.Size, o.Start+o.Size)
			hull.Start = min(hull.Start, o.Start)
			hull.Size = end - hull.Start
		}
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	for i := range footprint {
		footprint[i].Memory.RefLocked()
	}
	g.releaseFootprintLocked()
	g.exe.Footprint = footprint
}

// releaseFootprintLocked drops the footprint's references.
func (g *Graph) releaseFootprintLocked() {
	for i := range g.exe.Footprint {
		g.exe.Footprint[i].Memory.UnrefLocked()
	}
}

func (g *Graph) bindParams() {
	bindings := map[*kernel.Param]*paramBinding{}
	for n := range walk(g.nodes) {
		for _, use := range n.params {
			binding := bindings[use.Param]
			if binding == nil {
				binding = &paramBinding{param: use.Param}
				bindings[use.Param] = binding
				g.params = append(g.params, binding)
			}
			binding.nodes = append(binding.nodes, n)
		}
	}
}

func (g *Graph) takeClocks() (err error) {
	for _, n := range g.nodes {
		if n.event != nil {
			if n.clock, err = g.Device().TakeFence(true); err != nil {
				return err
			}
			n.step.Event = n.clock.Event()
			g.timed = append(g.timed, n)
		}
	}
	return nil
}

// instantiate makes the executable form of the nodes, in place of any earlier one.
func (g *Graph) instantiate() error {
	g.retireExec(nil)
	nodes := driverNodes(g.nodes)
	g.exe.Measure(g.Device(), nodes)
	build := func() error {
		exec, err := g.Device().Raw().NewGraph(nodes)
		if err == nil {
			g.exe.Exec = exec
		}
		return g.Device().Note(err)
	}
	return memory.WithRoom(context.Background(), g.Device(), func() error { return queue.RetryUnblocked(build) })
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
func (g *Graph) retireExec(timed []*node) {
	exec, replay := g.exe.Exec, g.lastReplay
	if g.exe.Exec = nil; exec == nil && timed == nil {
		return
	}
	reclaim.Defer(g.Device(), func() bool {
		if !access.Finished(replay) || exec != nil && !queue.WhileUnblocked(exec.Destroy) {
			return false
		}
		for _, n := range timed {
			n.clock.Release()
		}
		return true
	})
}

// discardLocked lets go of the program. The caller holds the graph's lock too.
func (g *Graph) discardLocked() {
	g.retireExec(slices.Clone(g.timed))
	g.releaseFootprintLocked()
	g.program, g.lastReplay, g.state = program{}, access.Point{}, Uninitialized
}
