package submit

import (
	"context"
	"errors"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

const takeoverLabel = "sharing with other processes"

// A Takeover makes work follow every earlier use of its first operand, even an unordered one, and precede
// every later one. Its functions are called with lock.State.
type Takeover struct {
	// Check may refuse the work, or return ErrDescribeAgain.
	Check func() error
	// Commit is called once the work has its place, before any other can have one.
	Commit func(*hazard.Stamp)
}

// ErrDescribeAgain says that what the work was described from has changed.
var ErrDescribeAgain = errors.New("the work must be described again")

// TakeOver makes w such work on all of an allocation.
func (w *Work) TakeOver(a *memory.Allocation, t *Takeover) {
	w.Operands, w.Implied = append(w.Operands, a.All(), a.All()), append(w.Implied, a.All())
	w.Initialises, w.takeover, w.Label = true, t, takeoverLabel
}

// checkCurrentLocked has work described again if it may hold an address from before a move.
func (c *call) checkCurrentLocked(q *queue.Queue, w *Work) (err error) {
	if state, moves := queueStates.Of(q), memory.Moves.Load(); state.moves != moves {
		state.moves, err = moves, ErrDescribeAgain
	} else if w.takeover != nil {
		err = w.takeover.Check()
	}
	if err == ErrDescribeAgain {
		c.more()
		return errMustWait
	}
	return err
}

func (w *Work) followAllUsesLocked() {
	for _, r := range w.Operands[0].NearLocked() {
		if !r.Point().Done() {
			w.op.AfterLocked(r.Point(), new(hazard.Stamp))
		}
	}
}

// Clear queues a fill of memory that is no allocation's.
func Clear(s *queue.Stream, fill driver.Fill) error {
	return Submit(context.Background(), s, func(w *Work) error {
		w.Kind, w.Fill, w.Label = FillWork, fill, takeoverLabel
		return nil
	})
}
