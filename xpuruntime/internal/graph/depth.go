package graph

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/deps"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// Spared returns how many nodes would leave the graph's longest chain if it were parallel.
func (g *Graph) Spared() (int, error) {
	if err := g.lockReady(); err != nil {
		return 0, fault.During("graph depth", err)
	}
	defer g.pool.mu.Unlock()
	return spared(g.nodes), nil
}

func spared(nodes []*node) (count int) {
	conflicts, steps := edges{parallel: true}, make([]deps.Step, len(nodes))
	asked := make([][]int, len(nodes))
	for i, n := range nodes {
		for each := range walk(nodes[i : i+1]) {
			steps[i].Accesses = conflicts.accesses(steps[i].Accesses, each)
			steps[i].Barrier = steps[i].Barrier || each.opaque
		}
		asked[i] = n.step.After
		count += spared(n.body)
	}
	return count + max(longestChain(asked)-longestChain(deps.Order(steps)), 0)
}

func longestChain(after [][]int) (longest int) {
	depths := make([]int, len(after))
	for i, earlier := range after {
		for _, j := range earlier {
			depths[i] = max(depths[i], depths[j])
		}
		depths[i]++
		longest = max(longest, depths[i])
	}
	return longest
}
