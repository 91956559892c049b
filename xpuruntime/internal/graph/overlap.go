package graph

import (
	"math/bits"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/overlap"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// overlaps is what a program has, and still lacks, for its programmatic edges.
type overlaps struct {
	guards  []uintptr // of the executable form's unrolled loops
	lacking []*overlap.Variant
	tries   uint
}

// planOverlap gives the kernels their variants and programmatic edges, as far as the variants are loaded.
// With patience, it first waits a little for the others.
func (g *Graph) planOverlap(patience bool) {
	wanted := map[*node]driver.Variant{}
	chooseVariants(g.nodes, wanted)
	var (
		variants []*overlap.Variant
		loops    []*node
		count    int
	)
	for n := range walk(g.nodes) {
		if which, ok := wanted[n]; ok {
			variants = append(variants, n.overlap.Variant(which))
		} else if n.device == g.Device() && mayUnroll(n) {
			variants, loops = append(variants, g.variantsToUnroll(n)...), append(loops, n)
		}
		count++
	}
	if variants = xslices.Distinct(slices.DeleteFunc(variants, (*overlap.Variant).Settled)); patience {
		overlap.Await(variants)
	}
	g.overlaps = overlaps{lacking: slices.DeleteFunc(variants, (*overlap.Variant).Settled)}
	for n := range walk(g.nodes) {
		if n.unrolled = nil; n.overlap == nil {
			continue
		}
		n.step.Launch.Function, n.step.Programmatic = n.overlap.Original(), false
		if which, ok := wanted[n]; ok {
			if function := n.overlap.For(which, &n.step.Launch); function != nil {
				n.step.Launch.Function, n.step.Programmatic = function, soleKernelBefore(n, g.siblings(n)) != nil
			}
		}
	}
	for _, loop := range loops {
		count = g.unroll(loop, count)
	}
}

// reviseOverlap has the graph built again once the variants that it lacked are there. It tries
// ever more rarely, and only on an idle device, where that can hold nothing up.
func (g *Graph) reviseOverlap() {
	o := &g.overlaps
	if !g.lastReplay.Point().Done() {
		return
	}
	if o.tries++; bits.OnesCount(o.tries) > 1 || !g.Device().Idle() {
		return
	}
	if o.lacking = slices.DeleteFunc(o.lacking, (*overlap.Variant).Load); len(o.lacking) == 0 {
		g.retireExec(nil)
	}
}

func (g *Graph) siblings(n *node) []*node {
	if n.parent != nil {
		return n.parent.body
	}
	return g.nodes
}

func (n *node) suitsVariants() bool { return n.overlap.Suits(&n.step.Launch, n.operands) }

// soleKernelBefore returns the node that n follows, if that is its only one, and a plain launch on its device.
func soleKernelBefore(n *node, siblings []*node) *node {
	if len(n.step.After) == 1 {
		if before := siblings[n.step.After[0]]; before.step.Kind == driver.KernelNode && before.step.Launch.Plain() && before.device == n.device {
			return before
		}
	}
	return nil
}

// chooseVariants says which variant each of some siblings, and of the nodes of their bodies, should run as.
func chooseVariants(nodes []*node, wanted map[*node]driver.Variant) {
	early := map[*node]uint64{} // the blocks of each one's dependents
	for _, n := range nodes {
		chooseVariants(n.body, wanted)
		if before := soleKernelBefore(n, nodes); before != nil && n.suitsVariants() {
			wanted[n] = driver.Waiting
			early[before] += n.step.Launch.Blocks()
		}
	}
	if len(early) == 0 {
		return
	}
	// Blocks that are placed early stay where they are, so each must find a multiprocessor of its own, beside
	// those of the other branches. Behind a kernel that polls they could keep out the work that it waits for.
	chains := width(nodes)
	for n, dependents := range early {
		room := uint64(n.device.Info().Processors / chains)
		if !n.mayPoll && n.suitsVariants() && n.step.Launch.Blocks()+dependents <= room {
			wanted[n] = driver.Releasing
		}
	}
}

// width returns the number of chains that siblings fall into, which is at least how many can run at once.
func width(nodes []*node) (chains int) {
	continued := make([]bool, len(nodes))
	for _, n := range nodes {
		if i := slices.IndexFunc(n.step.After, func(earlier int) bool { return !continued[earlier] }); i >= 0 {
			continued[n.step.After[i]] = true
		} else {
			chains++
		}
	}
	return chains
}
