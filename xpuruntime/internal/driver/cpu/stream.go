package cpu

import (
	"context"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// maxQueued is the most unfinished operations that a stream holds. The next call blocks.
const maxQueued = 1 << 16

// lastHandle starts above the values that CUDA reserves for its default streams.
var lastHandle atomic.Uintptr

const handleStep = 0x100

type stream struct {
	device   *device
	blocking bool // ordered against the legacy stream, which itself is not blocking
	handle   uintptr
	start    func() // drain, bound once so that starting it allocates nothing

	queued   atomic.Uint64 // stored under device.mu
	finished counter

	// Guarded by device.mu.
	waiting    batch
	busyIndex  int    // the place in device.busy, or -1
	legacySeen uint64 // how much of the legacy stream this one already follows
	legacyTold uint64 // how much of this stream the legacy one already follows

	running batch // belongs to the draining goroutine
}

func newStream(d *device, blocking bool) *stream {
	s := &stream{device: d, blocking: blocking, handle: lastHandle.Add(handleStep), busyIndex: -1}
	s.start = s.drain
	return s
}

func (s *stream) Launch(l *driver.Launch) error {
	op := operation{kind: launchOp, launch: driver.Launch{
		Function: l.Function, Grid: l.Grid, Block: l.Block, SharedMemory: l.SharedMemory, Cooperative: l.Cooperative,
	}}
	return s.enqueue(&op, l.Args, mark{})
}

func (s *stream) Copy(c *driver.Copy) error {
	return s.enqueue(&operation{kind: copyOp, copy: *c}, nil, mark{})
}

func (s *stream) Fill(f *driver.Fill) error {
	return s.enqueue(&operation{kind: fillOp, address: f.Address, count: f.Count}, f.Pattern, mark{})
}

func (s *stream) Write(dst uintptr, data []byte) error {
	return s.enqueue(&operation{kind: writeOp, address: dst}, data, mark{})
}

func (s *stream) Replay(g driver.Graph) error {
	return s.enqueue(&operation{kind: replayOp, version: versionOf(g)}, nil, mark{})
}

// Prefetch has nothing to move, but still takes its place in the order.
func (s *stream) Prefetch(uintptr, int64, bool) error {
	return s.enqueue(&operation{}, nil, mark{})
}

func (s *stream) Record(e driver.Event) error {
	op := operation{event: e.(*event)}
	if op.event.timing {
		op.kind = stampOp
	}
	return s.enqueue(&op, nil, mark{})
}

func (s *stream) WaitEvent(e driver.Event) error {
	record, _ := e.(*event).current()
	return s.enqueue(&operation{}, nil, record)
}

func (s *stream) WaitHostSemaphore(h driver.HostSemaphore) error {
	return s.enqueue(&operation{}, nil, mark{&h.(*hostSemaphore).opened, 1})
}

func (s *stream) Query() (bool, error) {
	d := s.device
	idle := s.tail().reached()
	if idle && s == d.legacy {
		d.mu.Lock()
		for _, other := range d.busy {
			idle = idle && (!other.blocking || other.tail().reached())
		}
		d.mu.Unlock()
	}
	if err := d.err(); err != nil {
		return false, err
	}
	return idle, nil
}

func (s *stream) ForeignCapture() bool { return false }

func (s *stream) Handle() uintptr { return s.handle }

// Destroy has nothing to do: an idle stream is only memory.
func (s *stream) Destroy() {}

// tail marks the end of the work queued so far.
func (s *stream) tail() mark { return mark{&s.finished, s.queued.Load()} }

// enqueue adds op, with a copy of data, to run once after is reached.
func (s *stream) enqueue(op *operation, data []byte, after mark) error {
	d := s.device
	if queued := s.queued.Load(); queued >= maxQueued {
		mark{&s.finished, queued - maxQueued + 1}.wait(context.Background(), d.failed)
	}
	if err := d.err(); err != nil {
		return err
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	d.spare.equip(&s.waiting)
	s.waiting.follow(op, after)
	s.followLegacyRule(op)
	if op.kind != orderOp || op.marks > 0 {
		s.waiting.add(op, data)
		s.queued.Add(1)
		if s.busyIndex < 0 {
			s.busyIndex = len(d.busy)
			d.busy = append(d.busy, s)
			go s.start()
		}
	} else if s.busyIndex < 0 {
		d.spare.keep(&s.waiting)
	}
	// The lock keeps op from running before its events know of it.
	if op.event != nil {
		op.event.setRecord(s.tail())
	}
	if op.version != nil {
		op.version.graph.recordEvents(op.version)
	}
	return nil
}

// followLegacyRule orders op behind the legacy stream, or behind the blocking streams.
func (s *stream) followLegacyRule(op *operation) {
	legacy := s.device.legacy
	switch {
	case s.blocking:
		if tail := legacy.tail(); tail.value > s.legacySeen {
			s.legacySeen = tail.value
			s.waiting.follow(op, tail)
		}
	case s == legacy:
		for _, other := range s.device.busy {
			if tail := other.tail(); other.blocking && tail.value > other.legacyTold {
				other.legacyTold = tail.value
				s.waiting.follow(op, tail)
			}
		}
	}
}
