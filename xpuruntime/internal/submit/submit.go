package submit

import (
	"context"
	"sync"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/overlap"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/profiler"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// Submit is the one path by which work reaches a stream. It has describe fill in the work, and
// then either records it in the stream's capture, or notes what it touches and queues it.
//
// The driver pushes this code out of the processor's caches at every call, so each line of it that
// runs costs time. What is rare therefore lies in functions of its own, behind a test.
func Submit(ctx context.Context, s *queue.Stream, describe func(*Work) error) (err error) {
	c := call{options: s.Options()}
	if queue.AnyCaptureOpen() || s.Queue().Full() {
		if s, err = routeWithRoom(ctx, s); err != nil {
			return err
		}
	}
	if err = c.try(ctx, s, describe); c.unusual {
		return c.finish(ctx, s, describe, err)
	}
	return err
}

// SubmitAtOnce is Submit for the second half of an operation, which waits for no room: the caller
// could not cancel that.
func SubmitAtOnce(ctx context.Context, s *queue.Stream, describe func(*Work) error) error {
	c := call{options: s.Options()}
	return c.finish(ctx, s, describe, c.try(ctx, s, describe))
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

// try submits the work, unless the stream has yet to wait for something.
func (c *call) try(ctx context.Context, s *queue.Stream, describe func(*Work) error) error {
	q := s.Queue()
	if q.Barred() || !q.TryLock() {
		if err := q.LockToQueue(ctx); err != nil {
			return err
		}
	}
	w := &queueStates.Of(q).work
	defer w.end(q)
	if s.Closed() {
		return queue.ErrStreamClosed
	}
	if err := describe(w); err != nil {
		return err
	}
	w.Unordered = c.options.Unordered || order.Current() == order.Unordered
	if w.Kind < HostWork && !w.Unordered && !w.Volatile && q.Prepared() {
		return c.queueDeviceWork(q, w)
	}
	return c.dispatch(q, w)
}

// dispatch gives the work to the capture that takes it, or readies the queue for it.
func (c *call) dispatch(q *queue.Queue, w *Work) error {
	if r := recorderOf(q); r != nil {
		return r.RecordWork(q, w)
	}
	if q.ForeignCapture() {
		return queueInExternalCapture(q, w)
	}
	if err := q.Prepare(false); err != nil {
		return err
	}
	if w.Kind == HostWork {
		return c.queueHostWork(q, w)
	}
	if w.mayPoll() {
		readyForPolling(q.Device())
		overlap.Loading.RLock()
		defer overlap.Loading.RUnlock()
		// No stream waits for unordered work, so a run of it needs no marks between.
		if w.Volatile || queueStates.Of(q).lastUnordered != q.Numbered() {
			q.MarkBeforePolling()
		}
	}
	return c.queueDeviceWork(q, w)
}

var readiedForPolling = queue.NewDeviceLocal(func(*queue.Device) *sync.Once { return new(sync.Once) })

// readyForPolling has the backend load now what it would load for its first semaphore or fill. Loading
// waits for running kernels, and so for ever behind one that polls. A failure meets that later call too.
func readyForPolling(d *queue.Device) {
	readiedForPolling.Of(d).Do(func() {
		if raw, err := d.Raw().NewHostSemaphore(); err == nil {
			raw.Signal()
		}
	})
}

func (c *call) queueDeviceWork(q *queue.Queue, w *Work) error {
	load := w.launchLoad()
	if w.Kind != KernelWork {
		load = weigh(q, w)
	}
	mayBlock := q.MayBlock(load) // before the work has a number, since this may ask how far the queue has come
	q.LockOrder()
	defer q.UnlockOrder()
	err := c.admit(q, w)
	if err != nil {
		return err
	}
	q.NoteUnmarked()
	if p := profiler.Active(); p != nil && w.Kind != externalWork {
		err = q.Issue(w.time(p, q))
	} else if mayBlock && detachable(q, w, load) {
		err = sendAside(q, w)
	} else if w.Kind == KernelWork {
		w.Overlap.Apply(&w.Launch, w.Operands)
		err = q.Issue(q.Raw().Launch(&w.Launch))
	} else {
		err = q.Issue(send(q, w))
	}
	if err == nil {
		q.AddLoad(load)
	}
	if w.Kind == KernelWork && err == nil && !w.wantsFence {
		return nil
	}
	return afterSend(q, w, err)
}

func afterSend(q *queue.Queue, w *Work, refusal error) error {
	// The host will want pinned and managed memory back as soon as a copy ends.
	toHost := w.Kind == CopyWork && (w.Operands[0].Memory.Kind() != driver.DeviceMemory || w.Operands[1].Memory.Kind() != driver.DeviceMemory)
	// The stamp has promised an order against the legacy stream, which takes some call to the driver.
	if w.wantsFence || toHost || !q.NonBlocking() && (refusal != nil || w.empty()) {
		q.Mark()
	}
	if w.Kind == ReplayWork && refusal == nil {
		return w.Graph.Source.Replayed(q, &w.op.Stamp)
	}
	return refusal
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

func (c *call) queueHostWork(q *queue.Queue, w *Work) error {
	q.LockOrder()
	defer q.UnlockOrder()
	turn, err := q.TurnFence()
	if err == nil {
		err = c.admit(q, w)
	}
	if err != nil {
		turn.Release()
		return err
	}
	var timer queue.HostTimer
	if p := profiler.Active(); p != nil {
		timer = p.HostWork(q, w.span())
	}
	h := q.StartHostOp(turn, timer, w.Staged)
	if w.Background != nil {
		return h.RunInBackground(w.Background, nil)
	}
	*w.Started = StartedHostOp{h, w.op.Stamp}
	return nil
}
