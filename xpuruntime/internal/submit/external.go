package submit

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// ExportHandle returns the driver's stream for other libraries to use from now on.
func ExportHandle(s *queue.Stream) (uintptr, error) {
	s = s.OrStandIn()
	q := s.Queue()
	lock.State.Lock()
	closed := s.Closed()
	if !closed {
		q.ExportLocked()
	}
	lock.State.Unlock()
	if closed {
		return 0, queue.ErrStreamClosed
	}
	if err := ShareWithCapture(q); err != nil {
		return 0, err
	}
	return q.Raw().Handle(), nil
}

// HandOut says that other libraries may use known addresses on the stream from now on, and has them
// follow the work on those.
func HandOut(s *queue.Stream) error {
	return lead(s.Queue(), memory.HandOut(s))
}

// Address is the buffer's, and has the streams whose handle is out follow the work on it.
func Address(b *memory.Buffer) (uintptr, error) {
	lock.State.Lock()
	known := b.Allocation().AddressedLocked()
	lock.State.Unlock()
	address, err := b.Address()
	if known || err != nil {
		return address, err
	}
	lock.State.Lock()
	queues, work := b.Allocation().HandedOutLocked(false), b.Allocation().AddressedWorkLocked()
	lock.State.Unlock()
	for _, q := range queues {
		if q.Use() {
			err = cmp.Or(err, lead(q, work))
			q.Unuse()
		}
	}
	return address, fault.During("buffer address", err)
}

func lead(q *queue.Queue, work []hazard.Stamp) error {
	if len(work) == 0 || q.Capturing() || q.ForeignCapture() {
		return nil
	}
	return q.FollowAll(context.Background(), work...)
}

// External is what xpuruntime.External stands for.
type External struct {
	stream   *queue.Stream
	handle   uintptr
	operands memory.Operands // each with a reference
	ended    atomic.Bool
}

// BeginExternal orders the stream for other libraries' calls that touch those buffers.
func BeginExternal(ctx context.Context, s *queue.Stream, reads, writes []*memory.Buffer) (e *External, err error) {
	e = &External{stream: s}
	for i, b := range slices.Concat(reads, writes) {
		if err := b.CheckOn(s.Device()); err != nil {
			return nil, err
		}
		e.operands.Touch(b, i >= len(reads))
	}
	if e.handle, err = ExportHandle(s); err != nil {
		return nil, err
	}
	lock.State.Lock()
	if err = e.operands.CheckOpenLocked(); err == nil {
		for i := range e.operands {
			e.operands[i].Buffer = nil
			e.operands[i].Memory.RefLocked()
			e.operands[i].Memory.PinLocked()
		}
	}
	lock.State.Unlock()
	if err != nil {
		return nil, err
	}
	if err := e.submit(ctx, false); err != nil {
		e.release()
		return nil, err
	}
	return e, nil
}

func (e *External) submit(ctx context.Context, closing bool) error {
	return Submit(ctx, e.stream, func(w *Work) error {
		w.Kind, w.Closing, w.Implied = externalWork, closing, append(w.Implied, e.operands...)
		return nil
	})
}

func (e *External) Handle() uintptr { return e.handle }

func (e *External) End() error {
	if e.ended.Swap(true) {
		return nil
	}
	defer e.release()
	return e.submit(context.Background(), true)
}

func (e *External) release() {
	for i := range e.operands {
		e.operands[i].Memory.Unref()
	}
}

// IsExternal reports whether the work is one end of other libraries' calls, which touch its Implied.
func (w *Work) IsExternal() bool { return w.Kind == externalWork }
