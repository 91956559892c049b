package cuda

import (
	"testing"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

func TestTheQueuesFollowTheDriversSettings(t *testing.T) {
	for settings, want := range map[cu.Settings]driver.Queueing{
		{}:                    {Slots: 1020, HardwareQueues: 4},
		{QueueScale: "0.25x"}: {Slots: 252, HardwareQueues: 4},
		{QueueScale: "4x"}:    {Slots: 4092, HardwareQueues: 4},
		{QueueScale: "3x"}:    {Slots: 1020, HardwareQueues: 4},
		{MaxConnections: 1}:   {Slots: 1020, HardwareQueues: 1},
	} {
		if got := queueingOf(settings); got != want {
			t.Errorf("%+v gives %+v, want %+v", settings, got, want)
		}
	}
}

func TestAReplayCostsNoLessThanTheDriverTakes(t *testing.T) {
	graph := func(chained bool, count int, node driver.Node) (nodes []driver.Node) {
		for i := range count {
			if chained && i > 0 {
				node.After = []int{i - 1}
			}
			nodes = append(nodes, node)
		}
		return nodes
	}
	for name, c := range map[string]struct {
		nodes         []driver.Node
		queues, taken int
	}{
		"a chain":          {graph(true, 2000, driver.Node{}), 8, 1},
		"64 branches":      {graph(false, 64, driver.Node{}), 8, 8},
		"8 in one queue":   {graph(false, 8, driver.Node{}), 1, 8},
		"32 conditionals":  {graph(true, 32, driver.Node{Kind: driver.IfNode}), 8, 64},
		"32 fills":         {graph(true, 32, driver.Node{Kind: driver.FillNode}), 8, 64},
		"64 pinned copies": {graph(true, 64, driver.Node{Kind: driver.CopyNode, Copies: make([]driver.Copy, 1)}), 8, 64},
	} {
		if slots, _ := replayCost(c.nodes, c.queues); slots < c.taken || slots > c.taken+1 {
			t.Errorf("%s: %d slots, where the driver takes %d", name, slots, c.taken)
		}
	}
}
