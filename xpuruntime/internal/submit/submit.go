package submit

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/profiler"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// Submit is the one path by which work reaches a stream. It has describe fill in the work, and
// then either records it in the stream's capture, or notes what it touches and queues it.
//
// The driver pushes this code out of the processor's caches at every call, so each line of it that
// runs costs time. What is rare therefore lies in functions of its own, behind a test.
func Submit(ctx context.Context, s *queue.Stream, describe func(*Work) error) (err error) {
	if queue.AnyCaptureOpen() || s.Queue().Full() {
		if s, err = routeWithRoom(ctx, s); err != nil {
			return err
		}
	}
	blocker, err := trySubmit(ctx, s, nil, describe)
	if blocker.Timeline != nil {
		return submitAfter(ctx, s, blocker, describe)
	}
	return err
}

// SubmitAtOnce is submit for the second half of an operation, which waits for no room: the caller
// could not cancel that.
func SubmitAtOnce(ctx context.Context, s *queue.Stream, describe func(*Work) error) error {
	blocker, err := trySubmit(ctx, s, nil, describe)
	if blocker.Timeline != nil {
		return submitAfter(ctx, s, blocker, describe)
	}
	return err
}

// routeWithRoom returns the stream that takes this one's work, once it has room.
func routeWithRoom(ctx context.Context, s *queue.Stream) (_ *queue.Stream, err error) {
	if queue.AnyCaptureOpen() {
		s.Queue().AwaitStandIn()
		if s, err = s.Route(); err != nil {
			return nil, err
		}
	}
	return s, s.MakeRoom(ctx)
}

// submitAfter submits work that must follow other queues' operations, of which blocker is the first.
func submitAfter(ctx context.Context, s *queue.Stream, blocker access.Point, describe func(*Work) error) error {
	for {
		// Fencing the other queue needs its lock, so ours had to be let go.
		first, err := queue.FenceAfter(ctx, blocker)
		if err != nil {
			return err
		}
		blocker, err = trySubmit(ctx, s, first, describe)
		first.Release()
		if blocker.Timeline == nil {
			return err
		}
	}
}

// trySubmit follows first, if any, and submits the work, unless it returns another queue's
// operation that the stream has yet to follow.
func trySubmit(ctx context.Context, s *queue.Stream, first *queue.Fence, describe func(*Work) error) (access.Point, error) {
	q := s.Queue()
	if q.Barred() || !q.TryLock() {
		if err := q.LockToQueue(ctx); err != nil {
			return access.Point{}, err
		}
	}
	w := &queueStates.Of(q).work
	defer w.end(q)
	if s.Closed() {
		return access.Point{}, queue.ErrStreamClosed
	}
	if err := describe(w); err != nil {
		return access.Point{}, err
	}
	if first == nil && w.Kind != HostWork && q.Prepared() {
		return queueDeviceWork(q, w)
	}
	return dispatch(q, w, first)
}

// dispatch gives the work to the capture that takes it, or queues it after first, if any.
func dispatch(q *queue.Queue, w *Work, first *queue.Fence) (access.Point, error) {
	if r := recorderOf(q); r != nil {
		return access.Point{}, r.RecordWork(q, w)
	}
	if q.ForeignCapture() {
		return access.Point{}, queueInExternalCapture(q, w)
	}
	if first != nil {
		if err := q.Follow(first); err != nil {
			return access.Point{}, err
		}
	}
	if err := q.Prepare(false); err != nil {
		return access.Point{}, err
	}
	if w.Kind == HostWork {
		return queueHostWork(q, w)
	}
	return queueDeviceWork(q, w)
}

// admit numbers the work and notes its operands, unless one is closed or returns a point to follow.
// The caller holds the queue's lock.
func admit(q *queue.Queue, w *Work) (blocker access.Point, err error) {
	operands := w.Operands
	if w.Kind == ReplayWork {
		operands = w.Graph.Footprint
		if previous := w.Graph.After; !q.Follows(previous) {
			return previous, nil
		}
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if !operands.PlainLocked(q) || order.Active() != nil {
		if blocker, err = examineLocked(q, w, operands); blocker.Timeline != nil || err != nil {
			return blocker, err
		}
		operands.NoteWritesLocked()
	}
	point := q.NumberWorkLocked(w.kernelNames())
	operands.NoteUsesLocked(point)
	if w.Initialises {
		operands[0].Memory.SetReadyAtLocked(point)
	}
	if queue.AnyCaptureOpen() && w.Kind != prefetchWork {
		queue.NoteEscapedWorkLocked()
	}
	return access.Point{}, nil
}

// examineLocked returns what keeps the work from being admitted. The caller holds the queue's lock too.
func examineLocked(q *queue.Queue, w *Work, operands []memory.Operand) (blocker access.Point, err error) {
	if err := w.Operands.CheckOpenLocked(); err != nil {
		return access.Point{}, err
	}
	if err := w.checkValuesLocked(); err != nil {
		return access.Point{}, err
	}
	for i := range operands {
		if ready := operands[i].Memory.ReadyAtLocked(); !q.Follows(ready) {
			return ready, nil
		}
	}
	if check := order.Active(); check != nil {
		return access.Point{}, w.judgeLocked(check, q)
	}
	return access.Point{}, nil
}

func queueDeviceWork(q *queue.Queue, w *Work) (access.Point, error) {
	load := w.launchLoad()
	if w.Kind != KernelWork {
		load = weigh(q, w)
	}
	mayBlock := q.MayBlock(load) // before the work has a number, since this may ask how far the queue has come
	blocker, err := admit(q, w)
	if blocker.Timeline != nil || err != nil {
		return blocker, err
	}
	point := q.Newest()
	q.NoteUnmarked()
	if p := profiler.Active(); p != nil {
		err = q.Issue(w.time(p, q))
	} else if mayBlock && detachable(q, w, load) {
		err = sendAside(q, w)
	} else if w.Kind == KernelWork {
		err = q.Issue(q.Raw().Launch(&w.Launch))
	} else {
		err = q.Issue(send(q, w))
	}
	if err != nil {
		return access.Point{}, err
	}
	q.AddLoad(load)
	if w.Kind == ReplayWork {
		return access.Point{}, w.Graph.Source.Replayed(q, point)
	}
	if w.Kind == CopyWork && (w.Operands[0].Memory.Kind() != driver.DeviceMemory || w.Operands[1].Memory.Kind() != driver.DeviceMemory) {
		q.Mark() // the host will want this memory back as soon as the copy ends
	}
	return access.Point{}, nil
}

// send hands admitted work to the driver.
func send(q *queue.Queue, w *Work) (err error) {
	switch w.Kind {
	case KernelWork:
		err = q.Raw().Launch(&w.Launch)
	case CopyWork:
		for i := 0; i < len(w.Copies) && err == nil; i++ {
			err = q.Raw().Copy(&w.Copies[i])
		}
	case FillWork:
		if w.Fill.Count > 0 {
			err = q.Raw().Fill(&w.Fill)
		}
	case WriteWork:
		err = q.Raw().Write(w.Operands[0].Address(), w.Data)
	case prefetchWork:
		err = q.Raw().Prefetch(w.Operands[0].Address(), int64(w.Operands[0].Size), w.toHost)
	case ReplayWork:
		err = q.Raw().Replay(w.Graph.Exec)
	}
	return err
}

func queueHostWork(q *queue.Queue, w *Work) (access.Point, error) {
	turn, err := q.TurnFence()
	if err != nil {
		return access.Point{}, err
	}
	if blocker, err := admit(q, w); blocker.Timeline != nil || err != nil {
		turn.Release()
		return blocker, err
	}
	var timer queue.HostTimer
	if p := profiler.Active(); p != nil {
		timer = p.HostWork(q, w.span())
	}
	h := q.StartHostOp(turn, timer, w.Staged)
	if w.Background != nil {
		return access.Point{}, h.RunInBackground(w.Background, nil)
	}
	*w.Started = StartedHostOp{h, order.NewestStamp(q)}
	return access.Point{}, nil
}
