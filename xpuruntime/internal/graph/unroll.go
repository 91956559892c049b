package graph

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/overlap"
)

// No edge is programmatic across the end of a loop's body, where the driver takes as long as for four
// small kernels. So a short chain of kernels stands in the body several times. Before each further turn a
// latch copies the flag to a guard, and that turn's kernels end at once if it is 0.
type unrolled struct {
	turns   int
	guard   uintptr
	latch   *overlap.Latch
	guarded []driver.Function // for each node of the body
	firstID int               // of the further turns' nodes
}

// turnsByLength gives the turns to a body of so many kernels. The end of a loop skips at most nine.
var turnsByLength = [...]int{1: 4, 2: 4, 3: 3, 4: 2}

// mayUnroll reports whether a node is such a loop. One inside another might pay for its end many times.
func mayUnroll(loop *node) bool {
	if loop.step.Kind != driver.WhileNode || len(loop.body) == 0 || len(loop.body) >= len(turnsByLength) {
		return false
	}
	for outer := loop.parent; outer != nil; outer = outer.parent {
		if outer.step.Kind == driver.WhileNode {
			return false
		}
	}
	return !slices.ContainsFunc(loop.body, func(n *node) bool {
		chained := n.index == 0 || slices.Equal(n.step.After, []int{n.index - 1})
		return !chained || !n.suitsVariants() || !n.overlap.IsResident(&n.step.Launch) || len(n.step.Launch.Args) > driver.MaxGuardedArgs
	})
}

// variantsToUnroll returns what a loop needs for it.
func (g *Graph) variantsToUnroll(loop *node) []*overlap.Variant {
	variants := []*overlap.Variant{&overlap.LatchOf(g.Device()).Variant}
	for _, n := range loop.body {
		variants = append(variants, n.overlap.Variant(driver.Guarded))
	}
	return variants
}

// unroll does it if all of those are loaded, and returns the next free ID.
func (g *Graph) unroll(loop *node, id int) int {
	u := &unrolled{turns: turnsByLength[len(loop.body)], latch: overlap.LatchOf(g.Device()), firstID: id}
	for _, n := range loop.body {
		u.guarded = append(u.guarded, n.overlap.For(driver.Guarded, &n.step.Launch))
	}
	if slices.Contains(u.guarded, nil) {
		return id
	}
	if u.guard = u.latch.TakeGuard(); u.guard == 0 {
		return id
	}
	loop.unrolled, g.overlaps.guards = u, append(g.overlaps.guards, u.guard)
	return id + (u.turns-1)*(len(loop.body)+1)
}

// step returns a node of a further turn, counted from 1: the latch at place -1, or else a kernel of the body.
func (u *unrolled) step(loop *node, turn, place int) driver.Node {
	index := turn*(len(loop.body)+1) + place
	step := driver.Node{Kind: driver.KernelNode, ID: u.firstID + index - len(loop.body), After: []int{index - 1}, Programmatic: true}
	if place < 0 {
		step.Launch = u.latch.Launch(loop.step.Flag, u.guard)
	} else {
		step.Launch = loop.body[place].step.Launch
		step.Launch.Function, step.Launch.Args = u.guarded[place], driver.WithGuard(step.Launch.Args, u.guard)
	}
	return step
}

// extend adds the further turns to the driver's form of the loop.
func (u *unrolled) extend(step *driver.Node, loop *node) {
	for turn := 1; turn < u.turns; turn++ {
		for place := -1; place < len(loop.body); place++ {
			step.Body = append(step.Body, u.step(loop, turn, place))
		}
	}
	// The flag may be read early only in the last turn.
	lastTurn, after := len(step.Body)-len(loop.body), step.FlagAfter
	if step.FlagAfter = nil; len(after) > 0 {
		step.FlagAfter = []int{lastTurn + slices.Max(after)}
	}
}

// appendFurtherTurns adds the steps of an unrolled loop that hold the same values as n's own.
func appendFurtherTurns(steps []*driver.Node, n *node) []*driver.Node {
	loop, place := n, -1
	if n.unrolled == nil && n.parent != nil {
		loop, place = n.parent, n.index
	}
	for turn := 1; loop.unrolled != nil && turn < loop.unrolled.turns; turn++ {
		step := loop.unrolled.step(loop, turn, place)
		steps = append(steps, &step)
	}
	return steps
}
