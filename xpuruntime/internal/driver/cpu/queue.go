package cpu

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/workers"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

const (
	// lingerTime is how long a drained stream watches for more work before its goroutine ends.
	lingerTime = 50 * time.Microsecond

	dataAlignment = 16 // the strictest of any kernel argument

	// A device keeps this many batches of idle streams, unless a burst has grown them too far.
	keptBatches    = 16
	keptOperations = 4096
	keptData       = 1 << 20
)

// lingering counts the streams that watch for work, which may take up half the cores.
var lingering atomic.Int32

type operationKind uint8

const (
	orderOp operationKind = iota // only waits for its marks
	launchOp
	copyOp
	fillOp
	writeOp
	stampOp
	replayOp
)

type operation struct {
	kind       operationKind
	marks      int // how many of the batch's marks it waits for
	start, end int // its arguments, pattern or bytes, within the batch's data

	launch  driver.Launch
	copy    driver.Copy
	address uintptr
	count   int64
	event   *event
	version *version
}

// batch is a run of operations. A stream fills one while it runs another, then swaps them.
type batch struct {
	operations []operation
	marks      []mark
	data       []byte
}

// follow makes op, which is added next, wait for m.
func (b *batch) follow(op *operation, m mark) {
	if !m.reached() {
		b.marks = append(b.marks, m)
		op.marks++
	}
}

func (b *batch) add(op *operation, data []byte) {
	var padding [dataAlignment]byte
	op.start, op.end = len(b.data), len(b.data)+len(data)
	b.data = append(b.data, data...)
	b.data = append(b.data, padding[:-len(data)&(dataAlignment-1)]...)
	b.operations = append(b.operations, *op)
}

func (b *batch) reset() {
	clear(b.operations)
	clear(b.marks)
	b.operations, b.marks, b.data = b.operations[:0], b.marks[:0], b.data[:0]
}

// spareBatches serve whichever stream is busy next. If each stream kept its own, every recycled
// one would in time hold the memory of the largest burst.
type spareBatches []batch

func (spare *spareBatches) keep(b *batch) {
	if size := cap(b.operations); size > 0 && size <= keptOperations && cap(b.data) <= keptData && len(*spare) < keptBatches {
		*spare = append(*spare, *b)
	}
	*b = batch{}
}

// equip gives memory to a batch that has none for operations.
func (spare *spareBatches) equip(b *batch) {
	if last := len(*spare) - 1; last >= 0 && cap(b.operations) == 0 {
		*b, (*spare)[last], *spare = (*spare)[last], batch{}, (*spare)[:last]
	}
}

// drain runs the stream's work until there is none.
func (s *stream) drain() {
	for s.takeBatch() {
		woke := s.runBatch()
		if s.tail().reached() {
			s.linger(woke)
		}
	}
}

// takeBatch moves the waiting work to running, or retires the goroutine if there is none.
func (s *stream) takeBatch() bool {
	d := s.device
	d.mu.Lock()
	defer d.mu.Unlock()
	more := len(s.waiting.operations) > 0
	s.finished.moving.Store(more)
	if more {
		s.waiting, s.running = s.running, s.waiting
		return true
	}
	d.spare.keep(&s.waiting)
	d.spare.keep(&s.running)
	d.busy = xslices.RemoveAt(d.busy, s.busyIndex, func(moved *stream) { moved.busyIndex = s.busyIndex })
	s.busyIndex = -1
	return false
}

// runBatch reports whether its last operation woke a waiter.
func (s *stream) runBatch() (woke bool) {
	b := &s.running
	marks := b.marks
	for i := range b.operations {
		op := &b.operations[i]
		for _, m := range marks[:op.marks] {
			s.finished.moving.Store(false)
			m.wait(context.Background(), s.device.failed)
			s.finished.moving.Store(true)
		}
		marks = marks[op.marks:]
		// A failed replay still walks its graph, to release the waiters on its events.
		if s.device.err() == nil || op.kind == replayOp {
			s.run(op, b.data[op.start:op.end])
		}
		woke = s.finished.advance()
	}
	b.reset()
	return woke
}

func (s *stream) run(op *operation, data []byte) {
	switch op.kind {
	case launchOp:
		op.launch.Args = data
		s.device.launch(&op.launch)
	case copyOp:
		copyPitched(&op.copy)
	case fillOp:
		fill(op.address, op.count, data)
	case writeOp:
		copy(hostmem.Bytes(op.address, len(data)), data)
	case stampOp:
		op.event.stamp(&s.finished)
	case replayOp:
		op.version.graph.run(op.version)
	}
}

// linger spares the next operation the wake-up of a thread.
func (s *stream) linger(woke bool) {
	if woke {
		runtime.Gosched() // the waiter is next in line for this thread
	}
	if lingering.Add(1) <= int32(s.device.info.Processors/2) {
		finished := s.finished.value.Load()
		workers.Spin(lingerTime, func() bool { return s.queued.Load() > finished })
	}
	lingering.Add(-1)
}
