package graph

import (
	"math"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dot"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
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

// GraphUse is what xpuruntime.GraphUse stands for.
type GraphUse struct {
	// Allocation and the offsets are those of [Buffer.Identity].
	Allocation uint64
	Start, End int
	Write      bool
	// Hidden says that a kernel was not handed the address, so the bytes cannot be replaced.
	Hidden bool
}

// LocatedUse is what xpuruntime.LocatedUse stands for.
type LocatedUse struct {
	GraphUse
	Address  uintptr
	Imported bool // the memory is another library's, and not read-only
	// The kernel may reach buffers through a table of pointers: now, or once their addresses have been read.
	Tables, MayBeTables bool
}

func (g *Graph) LocatedUses() ([]LocatedUse, error) {
	if err := g.lockReady(); err != nil {
		return nil, fault.During("graph uses", err)
	}
	defer g.pool.mu.Unlock()
	lock.State.Lock()
	defer lock.State.Unlock()
	uses := []LocatedUse{}
	seen := map[LocatedUse]bool{}
	for n := range walk(g.nodes) {
		for _, o := range n.operands {
			if o.Size == 0 || n.step.Kind == driver.ForeignNode && o.Memory.IsCode() || g.pool.holds(o.Memory) {
				continue
			}
			unseen := (n.step.Kind == driver.KernelNode || n.step.Kind == driver.ForeignNode) && o.Slot == memory.Hidden
			table := n.kernel != nil && n.unseen
			use := LocatedUse{GraphUse{o.Memory.IdentityLocked(), o.Start, o.Start + o.Size, o.Write, unseen}, o.Address(),
				o.Memory.IsWritableImport(), table && memory.AnyAddressedLocked(n.device), table || n.undeclared && n.kernel.TakesWideIntegers()}
			if o.Size == math.MaxInt {
				use.Address = 0
			}
			if !seen[use] {
				seen[use], uses = true, append(uses, use)
			}
		}
	}
	return uses, nil
}
