package xpuruntime

import (
	"context"
	"sync"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

var errSynchronousGate = fault.New(ErrRuntime, "CUDA_LAUNCH_BLOCKING=1 makes each launch wait for its kernel, so a "+
	"GPU's stream cannot wait for a closed gate, or for work that one may hold; open the gate first, or unset that variable")

// Gate holds up streams until the host opens it. It is for tests: it makes "still running"
// repeatable. While a stream waits on a closed gate no kernel can be loaded, and memory goes back
// to the driver only later.
type Gate struct {
	mu      sync.Mutex
	open    bool
	latches []driver.Latch
}

// NewGate returns a closed gate, for streams of any device.
func NewGate() *Gate { return &Gate{} }

// Open releases the streams that wait on the gate. It stays open.
func (g *Gate) Open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open = true
	for _, latch := range g.latches {
		openLatch(latch)
		closedGates.Add(-1)
	}
	g.latches = nil
}

// IsOpen reports whether Open has been called.
func (g *Gate) IsOpen() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.open
}

// WaitGate holds the stream's later work until the gate opens.
func (s *Stream) WaitGate(gate *Gate) error { return fault.During("wait_gate", s.waitGate(gate)) }

func (s *Stream) waitGate(gate *Gate) error {
	if gate == nil {
		return errNil("gate")
	}
	s = s.routed()
	q := s.queue
	if s.Full() {
		if err := q.waitForRoom(context.Background()); err != nil {
			return err
		}
	}
	q.submit.Lock()
	defer q.submit.Unlock()
	switch {
	case s.closed.Load():
		return errStreamClosed
	case q.lane.Load() != nil:
		return fault.New(ErrCapture, "a gate cannot be captured; wait on it before the replay instead")
	case q.foreignCapture():
		return errForeignCapture
	case gate.IsOpen():
		return nil
	case q.device.backlog.Synchronous:
		return errSynchronousGate
	}
	if err := q.placeHold(); err != nil {
		return err
	}
	q.markAllQueues(true)
	q.number()
	span := q.profileWait(nil)
	latch, err := q.waitOnNewLatch()
	span.finish(q, err)
	if err == nil {
		gate.add(latch)
	}
	return q.issue(err)
}

func (g *Gate) add(latch driver.Latch) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open {
		openLatch(latch)
		return
	}
	closedGates.Add(1)
	g.latches = append(g.latches, latch)
}

// AnyGateClosed reports whether a stream of any device waits on a closed gate, so that a wait which
// the user did not ask for might never end.
func AnyGateClosed() bool { return closedGates.Load() > 0 }
