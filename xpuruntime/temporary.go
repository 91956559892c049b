package xpuruntime

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/arena"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// A draft is an allocation made during a capture.
//
// If it is also freed during the capture, and only the capture ever knew of it, it is a temporary:
// nothing has run, so its block goes straight back to the pool, and the finished graph finds it a
// place in its arena. Whatever outlives the capture keeps its block, and shares it with nothing.
// The fields are guarded by the ledger.
type draft struct {
	capture  *capture
	memory   *allocation
	lane     int
	zeroedBy *node

	temporary      bool
	born, died     int   // by the capture's clock
	bornIn, diedIn *node // the bodies open at those times
}

// noteAllocation makes memory a draft of the lane's capture.
func (l *lane) noteAllocation(memory *allocation) {
	ledger.Lock()
	defer ledger.Unlock()
	if l.capture.open {
		l.addDraft(memory)
	}
}

func (l *lane) addDraft(memory *allocation) {
	c := l.capture
	c.clock++
	memory.draft = &draft{capture: c, memory: memory, lane: slices.Index(c.lanes, l), born: c.clock, bornIn: c.body}
	memory.unwritten = &unwritten{}
	c.drafts = append(c.drafts, memory.draft)
}

// dropped notes that the memory's last buffer is gone.
func (d *draft) dropped() {
	c, memory := d.capture, d.memory
	if d.temporary || !c.held[memory] || memory.holds > 1 || memory.exposed || memory.kind != DeviceMemory {
		return
	}
	c.clock++
	d.temporary, d.died, d.diedIn = true, c.clock, c.body
	memory.giveBack()
}

// lifetime returns when the temporary needs its memory. One that is alive across either end of a
// body needs it all through that body, which may run again.
func (d *draft) lifetime() arena.Temporary {
	t := arena.Temporary{Size: int64(d.memory.size), First: d.born, Last: d.died, Lane: d.lane}
	for body := d.bornIn; body != nil && body.ended < d.died; body = body.parent {
		t.First = body.opened
	}
	for body := d.diedIn; body != nil && body.opened > d.born; body = body.parent {
		t.Last = body.ended
	}
	return t
}

// temporaries returns the capture's temporaries so far, and when each needs its memory.
func (c *capture) temporaries() (memories []*allocation, lifetimes []arena.Temporary) {
	for _, d := range c.drafts {
		if d.temporary {
			memories, lifetimes = append(memories, d.memory), append(lifetimes, d.lifetime())
		}
	}
	return memories, lifetimes
}

// planArena returns each temporary's offset in the arena, and the arena's size.
func planArena(memories []*allocation, lifetimes []arena.Temporary) (map[*allocation]int, int) {
	planned, size := arena.Plan(lifetimes)
	offsets := make(map[*allocation]int, len(memories))
	for i, memory := range memories {
		offsets[memory] = int(planned[i])
	}
	return offsets, int(size)
}

// ReserveTemporaries takes the memory that the open capture's temporaries need so far. End does so
// by itself, but its failure loses the capture; after this one's, the caller can free memory and
// go on. Outside a capture it does nothing.
func (g *GraphCapture) ReserveTemporaries(ctx context.Context) error {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	var lifetimes []arena.Temporary
	ledger.Lock()
	c := g.capture
	if c != nil && c.body == nil {
		_, lifetimes = c.temporaries()
	}
	ledger.Unlock()
	if len(lifetimes) == 0 {
		return nil
	}
	_, size := arena.Plan(lifetimes)
	if err := g.pool.reserve(ctx, g.stream.queue, int(size)); err != nil {
		return fault.During("end capture", err)
	}
	ledger.Lock()
	defer ledger.Unlock()
	if !c.open {
		g.pool.arena.settle()
	} else {
		c.held.add(g.pool.arena)
	}
	return nil
}
