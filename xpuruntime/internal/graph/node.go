package graph

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dot"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/overlap"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

// A node is one recorded operation of a graph.
type node struct {
	// step is what the driver is given. ID, Device, the edges and Body are filled in when the capture ends.
	step   driver.Node
	device *queue.Device // which runs it

	ordered []int // the edges that the program asked for, without those that conflicts added

	parent *node // the conditional whose body holds it
	index  int   // its place in that body, or at the top level

	// Of a conditional: its nodes, and the capture's clock when the body opened and ended.
	body          []*node
	opened, ended int
	unrolled      *unrolled // of a loop whose body the driver is given several times

	operands   []memory.Operand
	bound      []uintptr // for each operand, the address that step holds
	opaque     bool      // it may touch more than its operands
	unseen     bool      // that may be whatever has a known address
	undeclared bool      // it is unseen once an operand holds addresses
	mayPoll    bool      // it may wait for something that the runtime knows nothing of
	stale      bool      // the executable graph has not seen step's present values

	origin  nodeOrigin
	kernel  *kernel.Kernel
	overlap *overlap.Kernel
	params  []kernel.ParamUse
	bytes   int // of a copy or fill

	event *submit.Event
	clock *queue.Fence // the driver event that each replay records for it
}

// walk yields nodes and the nodes of their bodies, in capture order.
func walk(nodes []*node) iter.Seq[*node] {
	return func(yield func(*node) bool) { visit(nodes, yield) }
}

func visit(nodes []*node, yield func(*node) bool) bool {
	for _, n := range nodes {
		if !yield(n) || !visit(n.body, yield) {
			return false
		}
	}
	return true
}

// nodeOf returns a node that does w, or nil if there is nothing for a graph to do.
func nodeOf(w *submit.Work) *node {
	n := &node{}
	switch {
	case w.Kind == submit.KernelWork:
		n.step = driver.Node{Kind: driver.KernelNode, Launch: w.Launch}
		n.overlap = w.Overlap
		n.kernel, n.params, n.opaque, n.undeclared = w.Kernel, slices.Clone(w.Params), w.Opaque, w.Undeclared
	case w.Kind == submit.CopyWork && len(w.Copies) > 0:
		n.step = driver.Node{Kind: driver.CopyNode, Copies: w.Copies}
		for _, c := range w.Copies {
			n.bytes += int(c.Width * c.Height * c.Depth)
		}
	case w.Kind == submit.FillWork && w.Fill.Count > 0:
		n.step = driver.Node{Kind: driver.FillNode, Fill: w.Fill}
		n.step.Fill.Pattern, n.bytes = slices.Clone(w.Fill.Pattern), w.Operands[0].Size
	default:
		return nil
	}
	n.unshare()
	n.setOperands(w.Operands)
	return n
}

// unshare gives the node its own copy of the parts of step that rebinding changes.
func (n *node) unshare() {
	n.step.Launch.Args, n.step.Copies = slices.Clone(n.step.Launch.Args), slices.Clone(n.step.Copies)
}

func (n *node) setOperands(operands []memory.Operand) {
	n.operands, n.bound = slices.Clone(operands), make([]uintptr, len(operands))
	for i := range n.operands {
		o := &n.operands[i]
		// Any kernel of the module may read a variable without being handed it.
		n.opaque = n.opaque || o.Memory.IsCode() && o.Buffer != nil
		o.Buffer, n.bound[i] = nil, o.Address()
	}
}

// addHidden adds operands whose addresses the node has in no place that we know.
func (n *node) addHidden(operands ...memory.Operand) {
	for _, o := range operands {
		n.operands, n.bound = append(n.operands, o), append(n.bound, o.Address())
	}
}

// unorder makes all the node's accesses unordered.
func (n *node) unorder() {
	n.unseen, n.undeclared, n.mayPoll = false, false, n.kernel != nil
	for i := range n.operands {
		n.operands[i].Mode = hazard.Unordered
	}
}

// rebind brings step up to date with where the operands now lie, and reports whether any had moved.
func (n *node) rebind() (moved bool, err error) {
	for i := range n.operands {
		o := &n.operands[i]
		address := o.Address()
		if address == n.bound[i] {
			continue
		}
		switch n.step.Kind {
		case driver.KernelNode:
			if o.Slot != memory.Hidden {
				if err := n.kernel.Repack(n.step.Launch.Args, o, n.device); err != nil {
					return moved, err
				}
			}
		case driver.CopyNode:
			for j := range n.step.Copies {
				c := &n.step.Copies[j]
				[...]*driver.Pitched{&c.Dst, &c.Src}[i].Address += address - n.bound[i]
			}
		case driver.FillNode:
			n.step.Fill.Address = address
		default:
			n.step.Flag = address
		}
		n.bound[i], moved = address, true
	}
	return moved, nil
}

// follow orders n after an earlier node. Across bodies, it orders the conditionals that hold them.
func (n *node) follow(earlier *node) {
	for a := n; a != nil; a = a.parent {
		for b := earlier; b != nil; b = b.parent {
			if a.parent != b.parent {
				continue
			}
			if a != b && !slices.Contains(a.step.After, b.index) {
				a.step.After = append(a.step.After, b.index)
			}
			return
		}
	}
}

func (n *node) topLevel() *node {
	for n.parent != nil {
		n = n.parent
	}
	return n
}

func (n *node) describe() dot.Node {
	described := n.describeWork()
	if n.step.Device != nil {
		described.Detail = strings.TrimPrefix(described.Detail+", on "+n.device.String(), ", ")
	}
	return described
}

func (n *node) describeWork() dot.Node {
	described := dot.Node{Parent: -1}
	if n.parent != nil {
		described.Parent = n.parent.step.ID
	}
	switch launch := &n.step.Launch; n.step.Kind {
	case driver.KernelNode:
		described.Kind, described.Name = "kernel", n.kernel.Name()
		described.Detail = fmt.Sprintf("grid %s, block %s", formatExtents(launch.Grid), formatExtents(launch.Block))
		if c := launch.Cluster; c[0] != 0 {
			described.Detail += ", cluster " + formatExtents([3]uint32{uint32(c[0]), uint32(c[1]), uint32(c[2])})
		}
		if launch.Cooperative {
			described.Detail += ", cooperative"
		}
		return described
	case driver.CopyNode:
		described.Kind = "copy"
		described.Detail = fmt.Sprintf("%s, %s to %s", dtype.FormatBytes(n.bytes), n.operands[1].Memory.Kind(), n.operands[0].Memory.Kind())
	case driver.FillNode:
		described.Kind, described.Detail = "fill", dtype.FormatBytes(n.bytes)
	case driver.ForeignNode:
		described.Kind, described.Detail = "foreign", fmt.Sprintf("%d operation(s) of other libraries", n.step.ChildGraph.Size())
	case driver.EventNode:
		described.Kind = "event"
	case driver.IfNode:
		described.Kind = "if"
	case driver.WhileNode:
		described.Kind = "while"
	}
	described.Name = described.Kind
	return described
}

func formatExtents(extents [3]uint32) string {
	switch {
	case extents[2] > 1:
		return fmt.Sprintf("%d×%d×%d", extents[0], extents[1], extents[2])
	case extents[1] > 1:
		return fmt.Sprintf("%d×%d", extents[0], extents[1])
	}
	return fmt.Sprint(extents[0])
}
