package cpu

import (
	"encoding/binary"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// A checkedGraph is a graph for one checked replay.
type checkedGraph struct {
	*graph
	version *version
}

func (g *graph) Checked(checks map[int]*driver.Check, scratch []driver.View) driver.Graph {
	v := &version{graph: g, nodes: slices.Clone(g.current.nodes), scratch: scratch}
	for id, check := range checks {
		node := *v.nodes[id]
		node.Launch.Function = node.Launch.Function.(driver.CheckableFunction).Checked(check)
		v.nodes[id], v.outcome = &node, check.Outcome
	}
	return checkedGraph{g, v}
}

func versionOf(g driver.Graph) *version {
	if checked, ok := g.(checkedGraph); ok {
		return checked.version
	}
	return g.(*graph).current
}

func poison(v driver.View) {
	fill(v.Address, int64(v.Size/4), binary.NativeEndian.AppendUint32(nil, driver.Poison))
}
