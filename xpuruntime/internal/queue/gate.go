package queue

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
)

var errSynchronousGate = fault.New(fault.Runtime, "CUDA_LAUNCH_BLOCKING=1 makes each launch wait for its kernel, so a "+
	"GPU's stream cannot wait for a closed gate, or for work that one may hold; open the gate first, or unset that variable")

// Gate is what xpuruntime.Gate stands for.
type Gate struct {
	mu         lock.Mutex[lock.Gate]
	open       bool
	semaphores []driver.HostSemaphore
}

func (g *Gate) Open() {
	defer stall.NoteOpen(g)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open = true
	for _, raw := range g.semaphores {
		signalSemaphore(raw)
		semaphore.CountGates(-1)
	}
	g.semaphores = nil
}

func (g *Gate) IsOpen() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.open
}

func (s *Stream) WaitGate(gate *Gate) error {
	if gate == nil {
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
	case gate.IsOpen():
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
		stall.NoteGateLocked(gate, q.TrackLocked().Foreign(q.Numbered()), q.legacy)
		lock.State.Unlock()
		if gate.add(raw); gate.IsOpen() { // meanwhile
			stall.NoteOpen(gate)
		}
	}
	return q.Issue(err)
}

func (g *Gate) add(raw driver.HostSemaphore) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open {
		signalSemaphore(raw)
		return
	}
	semaphore.CountGates(1)
	g.semaphores = append(g.semaphores, raw)
}
