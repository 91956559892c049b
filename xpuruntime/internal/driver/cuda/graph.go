package cuda

import (
	"slices"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

type graph struct {
	device *device
	handle *cu.Graph
	nodes  []builtNode // by ID

	// Scratch for Update, which runs before every replay of a graph with a changing argument.
	changes cu.Plan
	steps   []cu.Step
}

// builtNode lists the steps that hold a node's addresses and arguments.
type builtNode struct {
	inBody    bool
	condition int
	steps     []builtStep
	relay     relay
}

type builtStep struct {
	index   int
	kind    cu.StepKind
	context cu.Context
}

func (d *device) NewGraph(nodes []driver.Node) (_ driver.Graph, err error) {
	b := graphBuilder{device: d}
	defer func() {
		if err != nil {
			d.freeRelays(b.nodes)
		}
	}()
	if _, err := b.addAll(nodes, cu.TopLevel, nil); err != nil {
		return nil, err
	}
	if err := d.takeSlots(b.chains); err != nil {
		return nil, err
	}
	handle, status := d.context().BuildGraph(&b.plan)
	if status != cu.OK {
		return nil, buildError(status, nodes)
	}
	return &graph{device: d, handle: handle, nodes: b.nodes}, nil
}

func (d *device) freeRelays(nodes []builtNode) {
	for i := range nodes {
		nodes[i].relay.free(d)
	}
}

// contextOf returns where a node runs, unless that is on its graph's device.
func contextOf(node *driver.Node) cu.Context {
	if node.Device == nil {
		return cu.NoContext
	}
	return node.Device.(*device).context()
}

// stepsOf is nodeSteps on the node's own device.
func (d *device) stepsOf(steps []cu.Step, node *driver.Node, built *builtNode) ([]cu.Step, error) {
	if node.Device == nil {
		return d.nodeSteps(steps, node, built)
	}
	d, first := node.Device.(*device), len(steps)
	steps, err := d.nodeSteps(steps, node, built)
	return d.claim(steps, first), err
}

// nodeSteps appends the steps that hold a node's addresses and arguments. Those of a conditional
// node set its condition: one before it, and for a loop another after each turn.
func (d *device) nodeSteps(steps []cu.Step, node *driver.Node, built *builtNode) (_ []cu.Step, err error) {
	switch node.Kind {
	case driver.KernelNode:
		l := &node.Launch
		f := l.Function.(*function)
		offsets := f.offsets
		if l.Cooperative { // the driver refuses such a node's arguments in one piece
			offsets = f.allOffsets
		}
		return append(steps, cu.Step{
			Kind: cu.KernelStep, Function: f.handle, Programmatic: node.Programmatic && f.waits,
			Grid: l.Grid, Block: l.Block, SharedMemory: l.SharedMemory, Grouping: groupingOf(l), Args: l.Args, Offsets: offsets,
		}), nil
	case driver.CopyNode:
		where := inGraph
		if built.inBody {
			where = inBody
		}
		for i := 0; i < len(node.Copies) && err == nil; i++ {
			steps, err = d.copySteps(steps, &node.Copies[i], where, &built.relay)
		}
		return steps, err
	case driver.FillNode:
		return d.fillSteps(steps, &node.Fill, built.inBody)
	case driver.ForeignNode:
		return append(steps, cu.Step{Kind: cu.ChildStep, Child: node.ChildGraph.(*childGraph).template}), nil
	case driver.EventNode:
		return append(steps, cu.Step{Kind: cu.EventStep, Event: node.Event.(*event).handle}), nil
	}
	kernel, err := d.setterKernel()
	one := [3]uint32{1, 1, 1}
	setter := cu.Step{
		Kind: cu.SetterStep, Function: kernel, Grid: one, Block: one,
		Args: append64(nil, 0, int64(node.Flag)), Condition: built.condition,
	}
	if node.Kind == driver.WhileNode {
		steps = append(steps, setter)
	}
	return append(steps, setter), err
}

func (g *graph) Update(nodes []*driver.Node) (bool, error) {
	g.changes.Reset()
	for _, node := range nodes {
		built := &g.nodes[node.ID]
		steps, err := g.device.stepsOf(g.steps[:0], node, built)
		if err != nil {
			return false, err
		}
		// A new address can call for other steps, such as a kernel in place of a memset.
		if g.steps = steps; len(steps) != len(built.steps) {
			return false, nil
		}
		for i, old := range built.steps {
			if steps[i].Kind != old.kind || steps[i].Context != old.context {
				return false, nil
			}
			g.changes.Set(old.index, &steps[i])
		}
	}
	clear(g.steps) // they point to the caller's bytes
	status := g.device.context().UpdateGraph(g.handle, &g.changes)
	if status != cu.OK && meaningOf(status).sticky {
		return false, check(status, "updating a graph")
	}
	return status == cu.OK, nil
}

func (g *graph) Destroy() {
	g.device.context().DestroyGraph(g.handle)
	g.device.freeRelays(g.nodes)
}

// graphBuilder flattens nodes into a plan. Every node ends in exactly one step, so the plan has
// about as many edges as the nodes have.
type graphBuilder struct {
	device *device
	plan   cu.Plan
	nodes  []builtNode
	chains int
}

// addAll adds nodes under the step parent. It returns the steps that the nodes in wanted end in, or
// if there are none, the steps that nothing follows.
func (b *graphBuilder) addAll(nodes []driver.Node, parent int, wanted []int) (last []int, err error) {
	ends, followed := make([]int, len(nodes)), make([]bool, len(nodes))
	var after []int
	var chains chains
	for i := range nodes {
		after = after[:0]
		for _, earlier := range chains.place(i, nodes[i].After) {
			after, followed[earlier] = append(after, ends[earlier]), true
		}
		if ends[i], err = b.add(&nodes[i], parent, after); err != nil {
			return nil, err
		}
	}
	b.chains += max(len(chains.ends), 1)
	for i, end := range ends {
		if len(wanted) == 0 && !followed[i] || slices.Contains(wanted, i) {
			last = append(last, end)
		}
	}
	if len(wanted) > 0 {
		b.chains++ // what follows them may be a branch of its own
	}
	return last, nil
}

// add adds a node after some steps, and returns the step that it ends in.
func (b *graphBuilder) add(node *driver.Node, parent int, after []int) (end int, err error) {
	conditional := node.Kind == driver.IfNode || node.Kind == driver.WhileNode
	built, context := builtNode{inBody: parent != cu.TopLevel}, contextOf(node)
	defer func() {
		for len(b.nodes) <= node.ID {
			b.nodes = append(b.nodes, builtNode{})
		}
		b.nodes[node.ID] = built
	}()
	if conditional {
		built.condition = b.plan.Add(&cu.Step{Kind: cu.ConditionStep, Context: context}, parent)
	}
	var room [2]cu.Step
	steps, err := b.device.stepsOf(room[:0], node, &built)
	if err != nil {
		return 0, err
	}
	place := func(step *cu.Step, parent int, after []int) []int {
		index := b.plan.Add(step, parent, after...)
		built.steps = append(built.steps, builtStep{index, step.Kind, step.Context})
		return []int{index}
	}

	if conditional {
		kind := cu.IfStep
		if node.Kind == driver.WhileNode {
			kind = cu.WhileStep
		}
		end = b.plan.Add(&cu.Step{Kind: kind, Context: context, Condition: built.condition}, parent, place(&steps[0], parent, after)...)
		last, err := b.addAll(node.Body, end, node.FlagAfter)
		if err != nil {
			return 0, err
		}
		if kind == cu.WhileStep {
			place(&steps[1], end, last)
		} else if len(last) == 0 {
			b.plan.Add(&cu.Step{Kind: cu.EmptyStep}, end)
		}
	} else {
		for i := range steps {
			after = place(&steps[i], parent, after)
		}
		if len(steps) == 0 {
			after = []int{b.plan.Add(&cu.Step{Kind: cu.EmptyStep}, parent, after...)}
		}
		end = after[0]
	}
	return end, nil
}
