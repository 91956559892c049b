package queue

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
)

const (
	defaultSlots = 1020 // a GPU's, which the CPU device keeps too

	// spareLoad is the room that a full stream leaves, for the operations that wait for none.
	spareLoad = 8 * SlotLoad

	// An operation that interrupts the host takes one of only 56 places.
	interruptsPerQueue = 32

	// doubtfulLoad is how much may be queued on a crowded device before it is surveyed again.
	doubtfulLoad = 32 * SlotLoad

	// No library fills slots faster than one in this time.
	fastestSlot = time.Microsecond
)

// A deviceBacklog is what is known of the load in a device's hardware queues. A stream's own count says
// when to wait. The backlog says when the driver may block all the same.
type deviceBacklog struct {
	driver.Queueing
	bounded  driver.Bounded // nil if the driver never blocks
	capacity uint64         // of one hardware queue

	// allowance is how much any of the streams may queue before the next survey.
	allowance atomic.Int64
	crowded   atomic.Bool // the last survey found that busy streams may have filled a queue together
	sharing   atomic.Bool // they go on sharing one after others have come free

	blocked atomic.Pointer[[]*HostOp] // the detached calls, or nil; set under lock.State
}

func (b *deviceBacklog) init(raw driver.Device) {
	b.Slots, b.HardwareQueues = defaultSlots, math.MaxInt32
	if b.bounded, _ = raw.(driver.Bounded); b.bounded != nil {
		b.Queueing = b.bounded.Queueing()
	}
	b.capacity = uint64(b.Slots) * SlotLoad
}

// InterruptLoad is the load of an operation that interrupts the host.
func (d *Device) InterruptLoad() uint64 {
	return max(d.backlog.capacity, defaultSlots*SlotLoad) / interruptsPerQueue
}

// HasBlockedCall reports whether a detached call has yet to leave the driver.
func (d *Device) HasBlockedCall() bool { return d.backlog.blocked.Load() != nil }

// SharedWithLibraries reports whether another library uses a device whose calls can block.
func (d *Device) SharedWithLibraries() bool {
	return d.backlog.bounded != nil && d.backlog.bounded.UsedByOthers()
}

// MayBlock counts an operation that the queue is about to be given, and reports whether the driver
// may have no room for it. The caller holds the queue's lock.
func (q *Queue) MayBlock(load uint64) bool {
	b := &q.device.backlog
	return b.bounded != nil && (b.allowance.Add(-int64(load)) < 0 || b.crowded.Load() || q.exported.Load()) && q.inDoubt(load)
}

func (q *Queue) inDoubt(load uint64) bool {
	b := &q.device.backlog
	if b.Synchronous || !detachBlocked.Load() {
		return false
	}
	if b.allowance.Load() < 0 {
		q.survey(load)
	}
	if q.outstanding()+load > b.capacity {
		q.pollMarks()
	}
	room := int64(b.capacity - q.outstanding() - load)
	return q.exported.Load() && !q.foreignWorkFits(room) || room < 0 || b.crowded.Load()
}

// survey renews the allowance, of which q takes load. While all the streams' work would fit in one
// hardware queue, or each busy stream has its own, it does not matter which they share.
func (q *Queue) survey(load uint64) {
	b := &q.device.backlog
	room, crowded := q.roomOnDevice(load)
	if crowded {
		for _, other := range q.device.Queues() {
			if other.outstanding() > 0 {
				other.Poll()
			}
		}
		room, crowded = q.roomOnDevice(load)
	}
	if b.crowded.Store(crowded); crowded {
		b.sharing.Store(true)
		b.allowance.Store(doubtfulLoad)
	} else {
		b.allowance.Store(max(room, spareLoad))
	}
}

// roomOnDevice returns what a hardware queue would have left with the work of all the device's
// streams and load more, and whether a shared one may be full.
func (q *Queue) roomOnDevice(load uint64) (room int64, crowded bool) {
	b := &q.device.backlog
	room = int64(b.capacity - load)
	width := 0
	lock.State.Lock()
	defer lock.State.Unlock()
	for _, each := range live.queues {
		if each.device != q.device {
			continue
		}
		if given := each.load.Load(); each.Newest().Done() {
			each.shedToLocked(given)
		}
		if pending := each.outstanding(); pending > 0 || each == q {
			room, width = room-int64(pending), width+max(int(each.width.Load()), 1)
		} else {
			each.width.Store(0)
		}
	}
	if room > int64(b.capacity/2) {
		b.sharing.Store(false)
	}
	return room, room < 0 && (width > b.HardwareQueues || b.sharing.Load())
}

// foreignLoad bounds the load of other libraries on a shared stream, which nobody can count, by the
// time that has passed outside our calls. It is guarded by the queue's lock.
type foreignLoad struct {
	lastCall    time.Duration // since started
	possible    bool          // the stream is shared with a library that exists
	total, shed uint64

	checkpoint   access.Point
	atCheckpoint uint64
}

var started = time.Now()

// foreignWorkFits reports whether other libraries' unfinished work on the queue is sure to take no
// more than room.
func (q *Queue) foreignWorkFits(room int64) bool {
	f, now := &q.foreign, time.Since(started)
	f.total += uint64(min(now-f.lastCall, time.Second) * SlotLoad / fastestSlot)
	f.lastCall = now
	fits := func() bool { return int64(f.total-f.shed) <= room }
	if fits() {
		return true
	}
	if f.possible = !q.legacy || q.device.backlog.bounded.UsedByOthers(); !f.possible {
		f.shed = f.total
		return true
	}
	if f.checkpoint.Timeline != nil {
		if q.pollMarks(); f.checkpoint.Done() {
			f.shed, f.checkpoint = max(f.shed, f.atCheckpoint), access.Point{}
		}
	}
	if !fits() {
		if idle, _ := q.idle(); idle {
			f.shed = f.total
		}
	}
	return fits()
}

// leaveToOthers ends our call on a shared stream, with a mark if that is due. The caller holds the queue's lock.
func (q *Queue) leaveToOthers() {
	f := &q.foreign
	if f.checkpoint.Timeline == nil && f.total-f.shed >= q.device.backlog.capacity/checkpoints {
		q.Mark()
		f.checkpoint, f.atCheckpoint = q.Newest(), f.total
	}
	f.lastCall = time.Since(started)
}
