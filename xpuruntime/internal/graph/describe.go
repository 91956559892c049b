package graph

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dot"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

func (g *Graph) Describe() (nodes []dot.Node, edges [][2]int, err error) {
	if err := g.lockReady(); err != nil {
		return nil, nil, err
	}
	defer g.pool.mu.Unlock()
	for n := range walk(g.nodes) {
		nodes = append(nodes, n.describe())
		for _, earlier := range n.step.After {
			edges = append(edges, [2]int{g.siblings(n)[earlier].step.ID, n.step.ID})
		}
	}
	return nodes, edges, nil
}

func (g *Graph) ProgrammaticEdges() (edges [][2]int, err error) {
	if err := g.lockReady(); err != nil {
		return nil, err
	}
	defer g.pool.mu.Unlock()
	for n := range walk(g.nodes) {
		if n.step.Programmatic {
			edges = append(edges, [2]int{g.siblings(n)[n.step.After[0]].step.ID, n.step.ID})
		}
	}
	return edges, nil
}

// Reach is what xpuruntime.GraphReach stands for.
type Reach struct {
	Uses   []memory.LocatedUse // distinct, and none of its temporaries
	Events bool                // it stands in for a function that records some
	// A kernel may reach buffers through a table of pointers: now, or once their addresses have been read.
	Tables, MayBeTables bool
}

func (g *Graph) Reach() (Reach, error) {
	if err := g.lockReady(); err != nil {
		return Reach{}, fault.During("graph uses", err)
	}
	defer g.pool.mu.Unlock()
	lock.State.Lock()
	defer lock.State.Unlock()
	r := Reach{Events: len(g.events) > 0}
	for n := range walk(g.nodes) {
		table, foreign := n.kernel != nil && n.unseen, n.step.Kind == driver.ForeignNode
		r.Tables = r.Tables || table && memory.AnyAddressedLocked(n.device)
		r.MayBeTables = r.MayBeTables || table || n.undeclared && n.kernel.TakesWideIntegers()
		for _, o := range n.operands {
			if o.Size == 0 || foreign && o.Memory.IsCode() || g.pool.holds(o.Memory) {
				continue
			}
			use := o.UseLocked(foreign || n.step.Kind == driver.KernelNode)
			n.kernel.NoteStores(&use, o.Slot)
			r.Uses = append(r.Uses, use)
		}
	}
	r.Uses = xslices.Distinct(r.Uses)
	return r, nil
}
