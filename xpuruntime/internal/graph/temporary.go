package graph

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/arena"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// A captureAlloc is an allocation made during a capture.
//
// If it is also freed during the capture, and only the capture ever knew of it, it is a temporary:
// nothing has run, so its block goes straight back to the pool, and the finished graph finds it a
// place in its arena. Whatever outlives the capture keeps its block, and shares it with nothing.
// The fields are guarded by lock.State.
type captureAlloc struct {
	capture  *capture
	memory   *memory.Allocation
	stream   int
	zeroedBy *node

	temporary      bool
	born, died     int   // by the capture's clock
	bornIn, diedIn *node // the bodies open at those times
}

// NoteAllocation implements memory.Recorder.
func (c *capture) NoteAllocation(q *queue.Queue, alloc *memory.Allocation) {
	lock.State.Lock()
	defer lock.State.Unlock()
	if l := c.streamOfLocked(q); l != nil {
		l.addAlloc(alloc)
	}
}

// allocOf returns the record of memory, if this capture allocated it.
func (c *capture) allocOf(alloc *memory.Allocation) *captureAlloc {
	if d, _ := alloc.CaptureAlloc().(*captureAlloc); d != nil && d.capture == c {
		return d
	}
	return nil
}

func (l *captureStream) addAlloc(alloc *memory.Allocation) {
	c := l.capture
	c.clock++
	d := &captureAlloc{capture: c, memory: alloc, stream: slices.Index(c.streams, l), born: c.clock, bornIn: c.body}
	alloc.BeginCaptureAllocLocked(d)
	c.allocs = append(c.allocs, d)
}

// DroppedLocked implements memory.CaptureAlloc.
func (d *captureAlloc) DroppedLocked() {
	c, alloc := d.capture, d.memory
	if d.temporary || !c.refs[alloc] || !alloc.MovableLocked() {
		return
	}
	c.clock++
	d.temporary, d.died, d.diedIn = true, c.clock, c.body
	alloc.GiveBackLocked()
}

// lifetime returns when the temporary needs its memory. One that is alive across either end of a
// body needs it all through that body, which may run again.
func (d *captureAlloc) lifetime() arena.Temporary {
	t := arena.Temporary{Size: int64(d.memory.Size()), First: d.born, Last: d.died, Stream: d.stream}
	for body := d.bornIn; body != nil && body.ended < d.died; body = body.parent {
		t.First = body.opened
	}
	for body := d.diedIn; body != nil && body.opened > d.born; body = body.parent {
		t.Last = body.ended
	}
	return t
}

// temporaries are those of a capture on one device, and when each needs memory.
type temporaries struct {
	device    *queue.Device
	memory    []*memory.Allocation
	lifetimes []arena.Temporary
}

// temporaries returns the capture's so far.
func (c *capture) temporaries() (all []temporaries) {
	for _, d := range c.allocs {
		if !d.temporary {
			continue
		}
		i := slices.IndexFunc(all, func(t temporaries) bool { return t.device == d.memory.Device() })
		if i < 0 {
			i, all = len(all), append(all, temporaries{device: d.memory.Device()})
		}
		all[i].memory, all[i].lifetimes = append(all[i].memory, d.memory), append(all[i].lifetimes, d.lifetime())
	}
	return all
}

func (g *Graph) ReserveTemporaries(ctx context.Context) error {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	var all []temporaries
	lock.State.Lock()
	c := g.capture
	if c != nil && c.body == nil {
		all = c.temporaries()
	}
	lock.State.Unlock()
	for _, t := range all {
		_, size := arena.Plan(t.lifetimes)
		room := g.pool.arenaOn(t.device)
		if err := reserve(ctx, room, g.stream.Queue(), int(size)); err != nil {
			return fault.During("end capture", err)
		}
		lock.State.Lock()
		if !c.OpenLocked() {
			room.SettleLocked()
		} else {
			c.refs.Add(room)
		}
		lock.State.Unlock()
	}
	return nil
}
