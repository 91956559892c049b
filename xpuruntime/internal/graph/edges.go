package graph

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/deps"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
)

// edges works out the order of a finished capture's nodes.
type edges struct {
	pool     *Pool
	parallel bool // only conflicts order them
	forked   bool // they were queued on several streams, whose conflicts need edges too

	addressed map[*memory.Allocation]bool
	places    map[*memory.Allocation]uintptr
	changes   uint64 // memory.AddressChanges when last looked at, or 0 if the nodes have changed since
}

// unseenAt starts the addresses that no memory has, at which what has no bytes gets a place.
const unseenAt = 1 << 63

// settleEdges gives each node the edges that the driver is told, unless one is left that nothing awaits.
func (g *Graph) settleEdges(c *capture) error {
	e := &g.edges
	*e = edges{pool: g.pool, parallel: g.config.Parallel, forked: len(c.streams) > 1,
		addressed: map[*memory.Allocation]bool{}, places: map[*memory.Allocation]uintptr{}}
	lock.State.Lock()
	for _, o := range g.exe.Footprint {
		e.addressed[o.Memory] = o.Memory.AddressedLocked()
	}
	lock.State.Unlock()
	recorded := make([][]int, len(g.nodes))
	for i, n := range g.nodes {
		recorded[i] = n.step.After
	}
	e.order(g.nodes)

	joined := make([]bool, len(g.nodes))
	for _, n := range c.streams[0].tail {
		joined[n.topLevel().index] = true
	}
	for i, n := range slices.Backward(g.nodes) {
		if !joined[i] {
			return fault.New(fault.Capture, "%s was queued on a stream that forked from the capture and never joined it; "+
				"have the capturing stream %s on it before the end", n.describe().Name, fault.Spell("WaitStream", "wait_stream"))
		}
		for _, earlier := range slices.Concat(recorded[i], n.step.After) {
			joined[earlier] = true
		}
	}
	return nil
}

// reviseEdges adds the edges that the capture could not know of: since then a buffer's address has been
// read, or a table or a Param has been given one.
func (g *Graph) reviseEdges() {
	e, changes := &g.edges, memory.AddressChanges.Load()
	if !e.forked && !e.parallel || e.changes == changes {
		return
	}
	e.changes = changes
	if !g.learnAddresses() {
		return
	}
	before := map[*node]node{}
	for n := range walk(g.nodes) {
		before[n] = *n
	}
	e.order(g.nodes)
	for n, old := range before {
		if n.ordered = old.ordered; !slices.Equal(n.step.After, old.step.After) || !slices.Equal(n.step.FlagAfter, old.step.FlagAfter) {
			g.retireExec(nil)
		}
	}
}

// learnAddresses brings the nodes up to date with what they may reach unseen, and reports whether that grew.
func (g *Graph) learnAddresses() (grew bool) {
	lock.State.Lock()
	defer lock.State.Unlock()
	anyUnseen := false
	for n := range walk(g.nodes) {
		if n.undeclared && !n.unseen {
			var pointedTo memory.Operands
			for _, use := range n.params {
				pointedTo.AddPointedToLocked(kernel.AppendAddress(nil, use.Param.Get()), nil)
			}
			if len(pointedTo) > 0 || memory.Operands(n.operands).HoldAddressesLocked() {
				n.unseen, n.opaque, grew = true, true, true
			}
		}
		anyUnseen = anyUnseen || n.unseen
	}
	for _, o := range g.exe.Footprint {
		if !g.edges.addressed[o.Memory] && o.Memory.AddressedLocked() {
			g.edges.addressed[o.Memory], grew = true, grew || anyUnseen
		}
	}
	return grew
}

// accesses adds to list those of n that can give it an edge.
func (e *edges) accesses(list []access.Access, n *node) []access.Access {
	at := func(address uintptr, write bool) access.Access {
		return access.Access{Span: access.Span{Start: address, End: address + 1}, Write: write}
	}
	for j := range n.operands {
		o := &n.operands[j]
		conflicts := e.forked && !e.parallel && o.Mode != hazard.Unordered
		switch {
		case !o.Memory.IsCode():
			// The streams' own order knows nothing of the memory that temporaries share.
			if conflicts || e.parallel || e.pool.holds(o.Memory) {
				list = append(list, o.Access())
			}
		case conflicts:
			if e.places[o.Memory] == 0 {
				e.places[o.Memory] = unseenAt + 1 + uintptr(len(e.places))
			}
			list = append(list, at(e.places[o.Memory], o.Write))
		}
		if conflicts && e.addressed[o.Memory] {
			list = append(list, at(unseenAt, false))
		}
	}
	if e.forked && n.unseen {
		list = append(list, at(unseenAt, true))
	}
	return list
}

// order settles the edges among sibling nodes, and within their bodies. It returns what they
// access and whether any is opaque, which is what their conditional does.
func (e *edges) order(nodes []*node) (all []access.Access, opaque bool) {
	steps := make([]deps.Step, len(nodes))
	for i, n := range nodes {
		step := &steps[i]
		n.step.FlagAfter = nil // a node of a nested graph has that graph's
		step.Accesses, step.Barrier = e.order(n.body)
		step.Accesses = e.accesses(step.Accesses, n)
		if e.parallel {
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
	if e.parallel && parent != nil && parent.step.Kind == driver.WhileNode {
		steps = append(steps, deps.Step{Accesses: []access.Access{parent.operands[0].Access()}, Barrier: parent.opaque})
	}
	var asked [][]int
	if !e.parallel && e.forked {
		asked = e.withoutConflicts(nodes)
	}
	for i, after := range deps.Order(steps) {
		if i < len(nodes) {
			if nodes[i].ordered = after; !e.parallel && e.forked {
				nodes[i].ordered = asked[i]
			}
			nodes[i].step.After = after
		} else {
			parent.step.FlagAfter = after
		}
	}
	return all, opaque
}

// withoutConflicts returns the edges that siblings would have by their streams and their temporaries alone.
func (e *edges) withoutConflicts(nodes []*node) [][]int {
	plain, steps := edges{pool: e.pool}, make([]deps.Step, len(nodes))
	for i, n := range nodes {
		steps[i].After = n.step.After
		for each := range walk(nodes[i : i+1]) {
			steps[i].Accesses = plain.accesses(steps[i].Accesses, each)
		}
	}
	return deps.Order(steps)
}
