package cuda

import (
	"cmp"
	"sync"
	"sync/atomic"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

const (
	queueEntries    = 1024
	reservedEntries = 4 // the driver's own

	defaultConnections = 8
	copyQueues         = 4 // copies to and from the host have fewer

	// The kernels of a chain go as one entry. Any other node ends that run, and takes one itself.
	interruptionSlots = 2
)

// scaledEntries lists the values of CUDA_SCALE_LAUNCH_QUEUES. The driver ignores any other.
var scaledEntries = map[string]int{
	"0.25x": queueEntries / 4, "0.5x": queueEntries / 2, "2x": queueEntries * 2, "4x": queueEntries * 4,
}

var settings = sync.OnceValue(cu.ReadSettings)

// usedByOthers is set once a thread has had a context current. We leave none so; other libraries do.
var usedByOthers atomic.Bool

func connections(s cu.Settings) int {
	if s.MaxConnections < 1 {
		return defaultConnections
	}
	return min(s.MaxConnections, defaultConnections)
}

func queueingOf(s cu.Settings) driver.Queueing {
	return driver.Queueing{
		Slots:          cmp.Or(scaledEntries[s.QueueScale], queueEntries) - reservedEntries,
		HardwareQueues: min(connections(s), copyQueues),
		Synchronous:    s.LaunchBlocking,
		Sanitized:      s.UnderSanitizer,
	}
}

func (d *device) Queueing() driver.Queueing { return queueingOf(settings()) }

func (d *device) UsedByOthers() bool {
	if !usedByOthers.Load() && cu.AnyContextCurrent() {
		usedByOthers.Store(true)
	}
	return usedByOthers.Load()
}

func (d *device) ReplayCost(nodes []driver.Node) (slots, width int) {
	return replayCost(nodes, connections(settings()))
}

// replayCost deals the chains among the hardware queues, as the driver does.
func replayCost(nodes []driver.Node, queues int) (slots, width int) {
	var chains chains
	for i := range nodes {
		node := &nodes[i]
		chains.place(i, node.After)
		switch node.Kind {
		case driver.KernelNode:
		case driver.CopyNode:
			slots += len(node.Copies)
		case driver.ForeignNode:
			g := node.ChildGraph.(*childGraph)
			slots, width = slots+g.slots, width+g.branches
		default:
			slots += interruptionSlots
		}
	}
	width += max(len(chains.ends), 1)
	return slots + (width+queues-1)/queues, width
}

// weigh notes what the child graph's nodes add to the cost of a replay.
func (g *childGraph) weigh() {
	roots := 0
	for _, node := range g.nodes {
		kind, before, after := node.Describe()
		switch kind {
		case cu.KernelNode, cu.EmptyNode:
		case cu.CopyNode:
			g.slots++
		default:
			g.slots += interruptionSlots
		}
		if g.branches += max(after-1, 0); before == 0 {
			roots++
		}
	}
	g.branches += max(roots-1, 0)
}
