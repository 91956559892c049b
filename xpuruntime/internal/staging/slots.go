package staging

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

const (
	// MaxPinnedBytes is the most pinned memory that an engine ever holds.
	MaxPinnedBytes = 128 << 20

	halfSlotBytes = 4 << 20 // the unit in which a ring is used again
	slotBytes     = 2 * halfSlotBytes
	maxSlots      = MaxPinnedBytes / slotBytes
)

// A slot is the least that a transfer needs. It gets its stream and events when it first leads a ring.
type slot struct {
	address uintptr // of slotBytes of pinned memory
	stream  driver.Stream
	events  []driver.Event
	copies  []driver.Copy // scratch
}

// A ring is the memory of some slots, through which an array passes round and round.
type ring struct {
	slots [maxSlots / 2]*slot
	count int
}

// take waits for one slot, and adds others up to wanted while that leaves as many for other transfers.
func (r *ring) take(ctx context.Context, p *slotPool, wanted int) error {
	first, err := p.take(ctx)
	if err != nil {
		return err
	}
	if err := p.equip(first); err != nil {
		p.give(first)
		return err
	}
	r.slots[0], r.count = first, 1
	for ; r.count < min(wanted, p.spare(), len(r.slots)) && p.tryPermit(); r.count++ {
		if r.slots[r.count], err = p.idleOrNew(); err != nil {
			break // a smaller ring will do
		}
	}
	return nil
}

// give returns the first slot last, so that it leads the next ring too.
func (r *ring) give(p *slotPool) {
	for _, s := range slices.Backward(r.slots[:r.count]) {
		p.give(s)
	}
}

func (r *ring) size() int { return r.count * slotBytes }

// address returns where an offset of the C-order image passes through.
func (r *ring) address(offset int) uintptr {
	return r.slots[offset/slotBytes%r.count].address + uintptr(offset%slotBytes)
}

// withinHalfSlot cuts s at the end of the half-slot in which it starts.
func withinHalfSlot(s span) span {
	return span{s.start, min(s.end, (s.start/halfSlotBytes+1)*halfSlotBytes)}
}

// slotPool makes slots as they are needed, since pinning is slow, and keeps them.
type slotPool struct {
	device  driver.Device
	permits chan struct{} // one for each slot that is not idle

	idle xslices.Stack[*slot] // the one used last is the likeliest to be in the cache
}

func newSlotPool(device driver.Device) *slotPool {
	return &slotPool{device: device, permits: make(chan struct{}, maxSlots)}
}

// take waits for a slot.
func (p *slotPool) take(ctx context.Context) (*slot, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if p.tryPermit() {
		return p.idleOrNew()
	}
	select {
	case p.permits <- struct{}{}:
		return p.idleOrNew()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *slotPool) give(s *slot) {
	p.idle.Put(s)
	<-p.permits
}

// spare returns how many more slots could be taken now.
func (p *slotPool) spare() int { return cap(p.permits) - len(p.permits) }

// trim holds a permit for the slot that it is freeing, so that the bound holds meanwhile.
func (p *slotPool) trim() {
	for range maxSlots {
		if !p.tryPermit() {
			return
		}
		if s := p.idle.Take(); s != nil && !p.destroy(s) {
			p.give(s) // for the next trim
			return
		}
		<-p.permits
	}
}

func (p *slotPool) tryPermit() bool {
	select {
	case p.permits <- struct{}{}:
		return true
	default:
		return false
	}
}

// idleOrNew turns a permit into a slot, or gives the permit up.
func (p *slotPool) idleOrNew() (*slot, error) {
	if s := p.idle.Take(); s != nil {
		return s, nil
	}
	address, err := p.device.Allocate(driver.PinnedMemory, slotBytes)
	if err != nil {
		<-p.permits
		return nil, err
	}
	return &slot{address: address}, nil
}

// equip gives a slot what it still lacks to lead a ring.
func (p *slotPool) equip(s *slot) error {
	if s.stream == nil {
		stream, err := p.device.NewStream(0, true)
		if err != nil {
			return err
		}
		s.stream = stream
	}
	for len(s.events) < maxWatched {
		event, err := p.device.NewEvent(false)
		if err != nil {
			return err
		}
		s.events = append(s.events, event)
	}
	return nil
}

// destroy reports false, and leaves the slot whole, if the driver refuses its memory.
func (p *slotPool) destroy(s *slot) bool {
	if p.device.Free(driver.PinnedMemory, s.address, slotBytes) != nil {
		return false
	}
	if s.stream != nil {
		s.stream.Destroy()
	}
	for _, event := range s.events {
		event.Destroy()
	}
	return true
}
