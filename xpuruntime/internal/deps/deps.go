package deps

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
)

// Step is one operation of a sequence.
type Step struct {
	Accesses []access.Access
	// Barrier orders the step with every other.
	Barrier bool
	// After lists earlier steps to follow even with no conflict. Like any other, such an edge is
	// left out where a path implies it.
	After []int
}

// none is the absent step. It is below every real one.
const none = -1

// Order returns, for each step, its sorted predecessors: all that its conflicts, barriers and After
// need, and none that others imply.
func Order(steps []Step) [][]int {
	g := newGraph(len(steps))
	m := newMemory(steps, g.chain)
	barrier := none
	var candidates queue
	for i, step := range steps {
		g.begin(i)
		if step.Barrier {
			for earlier := i - 1; earlier >= max(barrier, 0); earlier-- {
				if g.isSink(earlier) {
					g.follow(earlier)
				}
			}
			g.end()
			barrier = i // whatever follows it follows its accesses, so they need no record
			continue
		}
		candidates = candidates[:0]
		for _, earlier := range step.After {
			candidates.push(earlier, none)
		}
		m.propose(i, &candidates)
		reduce(g, m, &candidates, barrier)
		if barrier != none && len(g.before[i]) == 0 {
			g.follow(barrier)
		}
		g.end()
		m.record(i)
	}
	for _, before := range g.before {
		slices.Reverse(before)
	}
	return g.before
}

// reduce makes the current step follow those candidates after the barrier that no other implies.
// Only a later step can imply an earlier one, so it takes them latest first.
func reduce(g *graph, m *memory, candidates *queue, barrier int) {
	previous := none
	for len(*candidates) > 0 && candidates.top() > barrier {
		step, region := candidates.pop()
		switch {
		case region != none:
			r := &m.regions[region]
			if r.witness == g.current {
				continue // two of the step's reads cover it
			}
			if r.witness <= r.lastWrite || !g.follows(r.witness) {
				m.expand(region, candidates)
			}
			r.witness = g.current
		case step == previous:
		case g.follows(step):
			g.remember(step)
			previous = step
		default:
			g.follow(step)
			previous = step
		}
	}
}
