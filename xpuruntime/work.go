package xpuruntime

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
)

type workKind uint8

const (
	kernelWork workKind = iota
	copyWork
	fillWork
	writeWork // a small copy from ordinary memory
	prefetchWork
	replayWork
	hostWork // becomes a hold
)

// An operand is a range of an allocation that an operation reads, or may write.
type operand struct {
	memory      *allocation
	start, size int
	write       bool
	items       *layout.Strided // the parts of the range that it touches, if not all

	// buffer is the handle that the caller gave, to be checked; nil once a graph holds the memory.
	buffer *Buffer

	// For a kernel: the place of the address in its arguments, or hidden, and its alignment.
	slot, align int32
}

// hidden is the slot of memory that a kernel reaches without being handed its address.
const hidden = -1

func (o *operand) address() uintptr { return o.memory.address + uintptr(o.start) }

func (o *operand) access() access.Access {
	start := o.address()
	return access.Access{Span: access.Span{Start: start, End: start + uintptr(o.size)}, Write: o.write}
}

// work describes one operation for submit: what it touches, and what the driver is to do.
type work struct {
	kind     workKind
	operands []operand

	// initialises says that the first operand is a new buffer, which other streams must not use
	// before this is done.
	initialises bool

	kernel *Kernel
	launch driver.Launch
	params []paramUse
	opaque bool // the kernel may touch more than its operands

	copies []driver.Copy
	fill   driver.Fill
	data   []byte // of writeWork
	toHost bool   // of prefetchWork
	graph  *GraphCapture

	// Of hostWork: what to run in the background, or where to leave the hold for the caller to run.
	background func(context.Context) error
	started    **hold
	staged     bool // it passes through a GPU's staging ring
}

// touch adds the whole of b to the operands.
func (w *work) touch(b *Buffer, write bool) {
	w.operands = append(w.operands, operand{memory: b.memory, start: b.offset, size: b.bytes, write: write, buffer: b, slot: hidden})
}

// grow makes room for that many more bytes of arguments, and operands.
//
//go:noinline
func (w *work) grow(bytes, operands int) {
	w.launch.Args, w.operands = slices.Grow(w.launch.Args, bytes), slices.Grow(w.operands, operands)
}

// addOperand returns the next operand, for which there is room. The caller sets every field.
func (w *work) addOperand() *operand {
	w.operands = w.operands[:len(w.operands)+1]
	return &w.operands[len(w.operands)-1]
}

// set makes o the whole of b, as an argument of a kernel.
func (o *operand) set(b *Buffer, write bool, slot, align int32) {
	o.start, o.size, o.write, o.slot, o.align = b.offset, b.bytes, write, slot, align
	o.memory, o.buffer, o.items = b.memory, b, nil
}

// endSubmit empties the queue's work, keeping the capacity of its slices, and lets go of submit.
func (q *queue) endSubmit() {
	w := &q.work
	for i := range w.operands {
		o := &w.operands[i]
		o.memory, o.buffer, o.items = nil, nil, nil
	}
	w.operands = w.operands[:0]
	w.params = w.params[:0]
	w.launch.Args = w.launch.Args[:0]
	w.initialises, w.opaque = false, false
	if w.kind != kernelWork {
		w.copies, w.data, w.graph, w.background, w.started = w.copies[:0], nil, nil, nil, nil
	}
	q.submit.Unlock()
}

// submit is the one path by which work reaches a stream. It has describe fill in the work, and
// then either records it in the stream's capture, or notes what it touches and queues it.
//
// The driver pushes this code out of the processor's caches at every call, so each line of it that
// runs costs time. What is rare therefore lies in functions of its own, behind a test.
func (s *Stream) submit(ctx context.Context, describe func(*work) error) (err error) {
	if openCaptures.Load() > 0 || s.queue.full() {
		if s, err = s.routeWithRoom(ctx); err != nil {
			return err
		}
	}
	blocker, err := s.trySubmit(ctx, nil, describe)
	if blocker.Line != nil {
		return s.submitAfter(ctx, blocker, describe)
	}
	return err
}

// submitAtOnce is submit for the second half of an operation, which waits for no room: the caller
// could not cancel that.
func (s *Stream) submitAtOnce(ctx context.Context, describe func(*work) error) error {
	blocker, err := s.trySubmit(ctx, nil, describe)
	if blocker.Line != nil {
		return s.submitAfter(ctx, blocker, describe)
	}
	return err
}

// routeWithRoom returns the stream that takes this one's work, once it has room.
func (s *Stream) routeWithRoom(ctx context.Context) (_ *Stream, err error) {
	if openCaptures.Load() > 0 {
		s.queue.awaitStandIn()
		if s, err = s.route(); err != nil {
			return nil, err
		}
	}
	if s.Full() {
		err = s.queue.waitForRoom(ctx)
	}
	return s, err
}

// submitAfter submits work that must follow other queues' operations, of which blocker is the first.
func (s *Stream) submitAfter(ctx context.Context, blocker access.Point, describe func(*work) error) error {
	for {
		// Fencing the other queue needs its lock, so ours had to be let go.
		first, err := fenceAfter(ctx, blocker)
		if err != nil {
			return err
		}
		blocker, err = s.trySubmit(ctx, first, describe)
		first.release()
		if blocker.Line == nil {
			return err
		}
	}
}

// trySubmit follows first, if any, and submits the work, unless it returns another queue's
// operation that the stream has yet to follow.
func (s *Stream) trySubmit(ctx context.Context, first *fence, describe func(*work) error) (access.Point, error) {
	q := s.queue
	if q.held() || !q.submit.TryLock() {
		if err := q.lockToQueue(ctx); err != nil {
			return access.Point{}, err
		}
	}
	defer q.endSubmit()
	if s.closed.Load() {
		return access.Point{}, errStreamClosed
	}
	w := &q.work
	if err := describe(w); err != nil {
		return access.Point{}, err
	}
	if first == nil && w.kind != hostWork && q.lane.Load() == nil && !q.lent.Load() && q.prepared() {
		return q.queueDeviceWork(w)
	}
	return q.dispatch(w, first)
}

// dispatch gives the work to the capture that takes it, or queues it after first, if any.
func (q *queue) dispatch(w *work, first *fence) (access.Point, error) {
	if lane := q.lane.Load(); lane != nil {
		return access.Point{}, lane.recordWork(w)
	}
	if q.foreignCapture() {
		return access.Point{}, q.queueAsGuest(w)
	}
	if first != nil {
		if err := q.follow(first); err != nil {
			return access.Point{}, err
		}
	}
	if err := q.prepare(false); err != nil {
		return access.Point{}, err
	}
	if w.kind == hostWork {
		return q.queueHostWork(w)
	}
	return q.queueDeviceWork(w)
}

// admit numbers the work and notes its operands, unless one is closed or returns a point to follow.
// The caller holds submit.
func (q *queue) admit(w *work) (blocker access.Point, err error) {
	operands := w.operands
	if w.kind == replayWork {
		operands = w.graph.footprint
		if previous := w.graph.pool.last; !q.follows(previous) {
			return previous, nil
		}
	}
	ledger.Lock()
	defer ledger.Unlock()
	clean := 0
	for ; clean < len(operands); clean++ {
		if o := &operands[clean]; o.closed() || o.forbidden() || o.memory.space().unwritten != nil ||
			o.memory.birth.Line != &q.line && !o.memory.birth.Done() {
			break
		}
	}
	if clean < len(operands) || activeCheck.Load() != nil {
		if blocker, err = q.examine(w, operands); blocker.Line != nil || err != nil {
			return blocker, err
		}
		noteWrites(operands)
	}
	point := q.number()
	if kernels := w.kernelNames(); !q.flights.extend(kernels, point.Seq) {
		q.flights.note(kernels, point)
	}
	for i := range operands {
		if o := &operands[i]; !o.memory.renewUse(o, point) {
			o.memory.addUse(o, point)
		}
	}
	if w.initialises {
		operands[0].memory.birth = point
	}
	if openCaptures.Load() > 0 && w.kind != prefetchWork {
		noteEscapedWork()
	}
	return access.Point{}, nil
}

// examine returns what keeps the work from being admitted. The caller holds submit and the ledger.
func (q *queue) examine(w *work, operands []operand) (blocker access.Point, err error) {
	if err := w.checkOpen(); err != nil {
		return access.Point{}, err
	}
	if err := w.checkValues(); err != nil {
		return access.Point{}, err
	}
	for i := range operands {
		if birth := operands[i].memory.birth; !q.follows(birth) {
			return birth, nil
		}
	}
	if check := activeCheck.Load(); check != nil {
		return access.Point{}, check.admit(q, w)
	}
	return access.Point{}, nil
}

func (o *operand) closed() bool    { return o.buffer != nil && o.buffer.closed || o.memory.freed }
func (o *operand) forbidden() bool { return o.memory.readOnly && o.write }

// checkOpen says which operand has been freed, or may not be written. The caller holds the ledger.
func (w *work) checkOpen() error {
	for i := range w.operands {
		switch o := &w.operands[i]; {
		case o.closed() && o.memory.code != nil:
			return errModuleClosed
		case o.closed():
			return errBufferFreed
		case o.forbidden():
			return errReadOnly
		}
	}
	return nil
}

func (q *queue) queueDeviceWork(w *work) (access.Point, error) {
	load := w.launchLoad()
	if w.kind != kernelWork {
		load = q.weigh(w)
	}
	mayBlock := q.mayBlock(load) // before the work has a number, since this may ask how far the queue has come
	blocker, err := q.admit(w)
	if blocker.Line != nil || err != nil {
		return blocker, err
	}
	point := q.newest()
	if !q.unmarked.Load() {
		q.unmarked.Store(true)
	}
	if p := activeProfile.Load(); p != nil {
		err = q.issue(p.timeWork(q, w))
	} else if mayBlock && q.detachable(w, load) {
		err = q.sendAside(w)
	} else if w.kind == kernelWork {
		err = q.issue(q.raw.Launch(&w.launch))
	} else {
		err = q.issue(q.send(w))
	}
	if err != nil {
		return access.Point{}, err
	}
	if q.addLoad(load); q.foreign.possible {
		q.leaveToOthers()
	}
	if w.kind == replayWork {
		return access.Point{}, w.graph.replayed(q, point)
	}
	if w.kind == copyWork && (w.operands[0].memory.kind != DeviceMemory || w.operands[1].memory.kind != DeviceMemory) {
		q.mark() // the host will want this memory back as soon as the copy ends
	}
	return access.Point{}, nil
}

// send hands admitted work to the driver.
func (q *queue) send(w *work) (err error) {
	switch w.kind {
	case kernelWork:
		err = q.raw.Launch(&w.launch)
	case copyWork:
		for i := 0; i < len(w.copies) && err == nil; i++ {
			err = q.raw.Copy(&w.copies[i])
		}
	case fillWork:
		if w.fill.Count > 0 {
			err = q.raw.Fill(&w.fill)
		}
	case writeWork:
		err = q.raw.Write(w.operands[0].address(), w.data)
	case prefetchWork:
		err = q.raw.Prefetch(w.operands[0].address(), int64(w.operands[0].size), w.toHost)
	case replayWork:
		err = q.raw.Replay(w.graph.exec)
	}
	return err
}

func (q *queue) queueHostWork(w *work) (access.Point, error) {
	turn, err := q.turnFence()
	if err != nil {
		return access.Point{}, err
	}
	if blocker, err := q.admit(w); blocker.Line != nil || err != nil {
		turn.release()
		return blocker, err
	}
	h := q.startHold(turn, q.profileHostWork(w), w.staged)
	if w.background != nil {
		return access.Point{}, h.runInBackground(w.background, nil)
	}
	h.stamp, *w.started = q.newestStamp(), h
	return access.Point{}, nil
}

// checkBuffer says why the stream's kernels and fills cannot use b.
func (s *Stream) checkBuffer(b *Buffer) error {
	switch {
	case b == nil:
		return errNil("buffer")
	case b.memory.device != s.queue.device:
		return errWrongDevice("the buffer", b.memory.device, s.queue.device)
	}
	return nil
}

var errForeignCapture = fault.New(ErrCapture, "another library is capturing on this stream, and its graph can "+
	"take only launches, fills and copies between buffers; end that capture first, or use another stream")
