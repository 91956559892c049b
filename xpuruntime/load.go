package xpuruntime

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"

// Load is room in one of the driver's hardware queues. That has a number of entries, and a buffer
// for their commands, and is full when either is. So load is in bytes, and an entry counts as its
// share of that buffer.
const (
	slotLoad = 4 << 10

	launchCommands = 2 << 10 // what goes with a launch's arguments

	// An operation that interrupts the host takes one of only 56 places.
	interruptsPerQueue = 32

	slicesPerSlot = 32  // of a copy with three axes
	fillPiece     = 512 // a longer pattern is written in pieces of this size
)

// commandLoad is the load of an operation that carries bytes. The driver never quite fills its buffer.
func commandLoad(bytes int) uint64 { return uint64(max(slotLoad, bytes+bytes/8)) }

func (w *work) launchLoad() uint64 { return commandLoad(len(w.launch.Args) + launchCommands) }

// weigh returns the load of any other work, and notes a graph's width. The caller holds submit.
func (q *queue) weigh(w *work) (load uint64) {
	switch w.kind {
	case copyWork:
		for i := range w.copies {
			if load += slotLoad; w.copies[i].Depth > 1 {
				load += slotLoad * uint64(1+w.copies[i].Depth/slicesPerSlot)
			}
		}
		return load
	case fillWork:
		if len(w.fill.Pattern) > fillPiece {
			return slotLoad * uint64(2+len(w.fill.Pattern)/fillPiece)
		}
	case writeWork:
		return commandLoad(len(w.data))
	case prefetchWork:
		return max(q.device.backlog.capacity, defaultSlots*slotLoad) / interruptsPerQueue
	case replayWork:
		if width := int64(w.graph.width); width > q.width.Load() {
			q.width.Store(width)
		}
		return w.graph.load
	}
	return slotLoad
}

// weigh works out what a replay of the nodes takes.
func (p *program) weigh(d *Device, nodes []driver.Node) {
	slots, width := 1, 1
	if bounded, ok := d.raw.(driver.Bounded); ok {
		slots, width = bounded.ReplayCost(nodes)
	}
	p.load, p.width = uint64(slots)*slotLoad, width
}
