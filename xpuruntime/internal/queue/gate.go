package queue

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/gate"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
)

var errSynchronousGate = fault.New(fault.Runtime, "CUDA_LAUNCH_BLOCKING=1 makes each launch wait for its kernel, so a "+
	"GPU's stream cannot wait for a closed gate, or for work that one may hold; open the gate first, or unset that variable")

func (s *Stream) WaitGate(g *gate.Gate) error {
	if g == nil {
		return fault.Nil("gate")
	}
	s = s.Routed()
	q := s.queue
	if err := s.MakeRoom(context.Background()); err != nil {
		return err
	}
	q.Lock()
	defer q.Unlock()
	switch {
	case s.closed.Load():
		return ErrStreamClosed
	case q.Capturing():
		return fault.New(fault.Capture, "a gate cannot be captured; wait on it before the replay instead")
	case q.ForeignCapture():
		return ErrForeignCapture
	case g.IsOpen():
		return nil
	case q.device.backlog.Synchronous:
		return errSynchronousGate
	}
	if err := q.PlaceHostOp(); err != nil {
		return err
	}
	q.markAllQueues(true)
	q.number()
	var raw driver.HostSemaphore
	err := q.traceWait(nil, nil, func() (err error) {
		raw, err = q.waitOnNewSemaphore()
		return err
	})
	if err == nil {
		lock.State.Lock()
		stall.NoteGateLocked(g, q.TrackLocked().Foreign(q.Numbered()), q.legacy)
		lock.State.Unlock()
		if g.OnOpen(func() { signalSemaphore(raw) }); g.IsOpen() { // meanwhile
			stall.NoteOpen(g)
		}
	}
	return q.Issue(err)
}
