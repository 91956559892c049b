package submit

import (
	"context"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

// A library's stream can be made to follow an operation only once the driver has that. For a call that
// was detached, a goroutine does so, and the stream counts as blocked until it has.

var leadsUnderWay atomic.Int64 // spares Blocked the look at its queue

// leadLater calls lead in the background, after any earlier one of the queue.
func leadLater(q *queue.Queue, lead func() error) {
	done := make(chan struct{})
	leadsUnderWay.Add(1)
	earlier := queueStates.Of(q).leading.Swap(&done)
	go func() {
		if earlier != nil {
			<-*earlier
		}
		reclaim.InBackground(func(context.Context) { _ = lead() }) // the device keeps a fault for the next call
		queueStates.Of(q).leading.CompareAndSwap(&done, nil)
		leadsUnderWay.Add(-1)
		close(done)
	}()
}

// Blocked reports whether a call that has returned is still being made.
func Blocked(s *queue.Stream) bool {
	return s.Blocked() || leadsUnderWay.Load() > 0 && queueStates.Of(s.Queue()).leading.Load() != nil
}

// WaitForDriver waits until it is not. What is left once the driver has the work takes only a moment.
func WaitForDriver(ctx context.Context, s *queue.Stream) error {
	done := queueStates.Of(s.Queue()).leading.Load()
	err := s.WaitForDriver(ctx)
	if err == nil && done != nil {
		<-*done
	}
	return err
}
