package graph

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/arena"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/overlap"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// A program is a finished capture: its nodes, the driver's executable form, and what both need.
type program struct {
	nodes    []*node
	edges    edges
	overlaps overlaps
	exe      submit.Executable

	moves uint64 // memory.Moves when the nodes were last bound

	arenas []arenaUse
	moved  bool // operands have moved since the nodes were last bound

	params []*paramBinding
	timed  []*node
	events submit.Recorded
	stale  []*node

	volatile  bool      // a kernel takes such a pointer
	addresses []uintptr // the values of its Params that may be some

	branchesJudged bool // the race checker found its nodes in order
}

// An arenaUse is what a program needs of one device's arena.
type arenaUse struct {
	memory *memory.Allocation
	size   int
	at     uintptr // where it lay when the nodes were last bound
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
	places, err := g.placeTemporaries(c)
	if err != nil {
		return err
	}
	g.nodes, g.events = c.nodes, c.events
	id := 0
	for n := range walk(g.nodes) {
		n.step.ID, n.step.Device = id, nil
		id++
		if n.device != g.Device() {
			n.step.Device, g.exe.Elsewhere = n.device.Raw(), xslices.Distinct(append(g.exe.Elsewhere, n.device))
		}
		for i := range n.operands {
			o := &n.operands[i]
			if place, temporary := places[o.Memory]; temporary {
				o.Memory, o.Start = place.Memory, place.Start+o.Start
			}
		}
		if _, err := n.rebind(); err != nil {
			return err
		}
	}
	g.refFootprint()
	if err := g.settleEdges(c); err != nil {
		return err
	}
	g.bindParams()
	g.summarise()
	if err := g.takeClocks(); err != nil {
		return err
	}
	return g.instantiate(true)
}

// placeTemporaries reserves the arenas, and returns where each temporary starts in one.
func (g *Graph) placeTemporaries(c *capture) (map[*memory.Allocation]memory.Operand, error) {
	places := map[*memory.Allocation]memory.Operand{}
	for _, t := range c.temporaries() {
		offsets, size := arena.Plan(t.lifetimes)
		room := g.pool.arenaOn(t.device)
		if err := reserve(context.Background(), room, c.streams[0].queue, int(size)); err != nil {
			return nil, err
		}
		lock.State.Lock()
		c.refs.Add(room) // in case the next one fails
		lock.State.Unlock()
		g.arenas = append(g.arenas, arenaUse{room, int(size), room.Address()})
		for i, temporary := range t.memory {
			places[temporary] = memory.Operand{Memory: room, Start: int(offsets[i])}
		}
	}
	return places, nil
}

// summarise fills in what streams know of the graph without its nodes.
func (g *Graph) summarise() {
	var names []string
	for n := range walk(g.nodes) {
		if n.kernel != nil {
			names = append(names, n.kernel.Name())
		}
		g.exe.Unseen, g.volatile = g.exe.Unseen || n.unseen, g.volatile || n.mayPoll
		g.exe.Opaque = g.exe.Opaque || n.opaque && n.step.Kind != driver.EventNode
	}
	g.exe.Source, g.exe.KernelNames, g.exe.Name = g, strings.Join(xslices.Distinct(names), "\n"), "graph: "+g.nodes[0].describe().Name
	if more := len(g.nodes) - 1; more > 0 {
		g.exe.Name += fmt.Sprintf(" +%d", more)
	}
}

// refFootprint works the footprint out from the nodes, and moves the references over to it.
func (g *Graph) refFootprint() {
	type key struct {
		memory *memory.Allocation
		write  bool
		mode   hazard.Mode
	}
	var keys []key
	ranges, listed := map[key]memory.Operands{}, map[*memory.Allocation]bool{}
	g.exe.MayBeTables = nil
	var fixed []*memory.Allocation
	foreign := foreignSize(g.nodes) > 0
	for n := range walk(g.nodes) {
		for _, o := range n.operands {
			if foreign || n.kernel != nil && o.Slot == memory.Hidden {
				fixed = append(fixed, o.Memory)
			}
			if n.undeclared && !listed[o.Memory] {
				listed[o.Memory], g.exe.MayBeTables = true, append(g.exe.MayBeTables, o)
			}
			k := key{o.Memory, o.Write, o.Mode}
			if list := ranges[k]; list == nil {
				keys, ranges[k] = append(keys, k), memory.Operands{o}
			} else if last := list[len(list)-1]; last.Start != o.Start || last.Size != o.Size || last.Items != o.Items {
				ranges[k] = append(list, o)
			}
		}
	}
	footprint := make(memory.Operands, 0, len(keys))
	for _, k := range keys {
		footprint = appendMerged(footprint, ranges[k], g.pool.holds(k.memory))
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	for i := range footprint {
		footprint[i].Memory.RefForGraphLocked()
	}
	for _, a := range fixed {
		a.FixLocked()
	}
	g.releaseFootprintLocked()
	g.exe.Footprint = footprint
}

// appendMerged adds the bytes of like operands to footprint, in as few as will do. With gaps, one does.
func appendMerged(footprint, operands memory.Operands, gaps bool) memory.Operands {
	slices.SortFunc(operands, func(a, b memory.Operand) int { return cmp.Compare(a.Start, b.Start) })
	open := -1
	for _, o := range operands {
		if gaps {
			o.Items = nil
		}
		if o.Items != nil || open < 0 || !gaps && o.Start > footprint[open].Start+footprint[open].Size {
			if footprint = append(footprint, o); o.Items == nil {
				open = len(footprint) - 1
			}
		} else {
			footprint[open].Size = max(footprint[open].Size, o.Start+o.Size-footprint[open].Start)
		}
	}
	return footprint
}

// releaseFootprintLocked drops the footprint's references.
func (g *Graph) releaseFootprintLocked() {
	for i := range g.exe.Footprint {
		g.exe.Footprint[i].Memory.UnrefForGraphLocked()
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
			if n.clock, err = n.device.TakeFence(true); err != nil {
				return err
			}
			n.step.Event = n.clock.Event()
			g.timed = append(g.timed, n)
		}
	}
	return nil
}

// instantiate makes the executable form of the nodes, in place of any earlier one.
func (g *Graph) instantiate(first bool) error {
	g.retireExec(nil)
	g.planOverlap(first)
	nodes := driverNodes(g.nodes)
	g.exe.Measure(g.Device(), nodes)
	build := func() error {
		exec, err := g.Device().Raw().NewGraph(nodes)
		if err == nil {
			g.exe.Exec = exec
		}
		return g.Device().Note(err)
	}
	return memory.WithRoom(context.Background(), g.Device(), func() error { return semaphore.RetryUnblocked(build) })
}

func driverNodes(nodes []*node) []driver.Node {
	steps := make([]driver.Node, len(nodes))
	for i, n := range nodes {
		steps[i] = n.step
		steps[i].Body = driverNodes(n.body)
		if n.unrolled != nil {
			n.unrolled.extend(&steps[i], n)
		}
	}
	return steps
}

// retireExec has the executable form destroyed, and its guards and the clocks of timed nodes
// released, once the last replay is over.
func (g *Graph) retireExec(timed []*node) {
	exec, replay, guards, d := g.exe.Exec, g.lastReplay.Point(), g.overlaps.guards, g.Device()
	if g.exe.Exec, g.overlaps.guards = nil, nil; exec == nil && timed == nil && guards == nil {
		return
	}
	reclaim.Defer(d, func() bool {
		if !access.Finished(replay) || exec != nil && !semaphore.WhileUnblocked(exec.Destroy) {
			return false
		}
		for _, n := range timed {
			n.clock.Release()
		}
		for _, guard := range guards {
			overlap.LatchOf(d).ReturnGuard(guard)
		}
		return true
	})
}

// discardLocked lets go of the program. The caller holds the graph's lock too.
func (g *Graph) discardLocked() {
	g.retireExec(slices.Clone(g.timed))
	g.releaseFootprintLocked()
	g.program, g.lastReplay, g.state = program{}, hazard.Stamp{}, Uninitialized
}
