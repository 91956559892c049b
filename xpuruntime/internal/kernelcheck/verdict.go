package kernelcheck

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
)

// patience is how long the caller waits for a kernel that may be polling for what the caller does next.
const patience = time.Second

// A Verdict is what the check of one launch or replay comes to.
type Verdict struct {
	stream    *queue.Stream
	outcome   driver.Outcome
	functions []driver.CheckableFunction
	guards    []*guarded // each has a reference
	guardOf   map[*memory.Allocation]*guarded

	end    access.Point
	stamps []hazard.Stamp
}

// kept holds the verdicts that nobody waits for.
var kept struct {
	sync.Mutex
	verdicts []*Verdict
	any      atomic.Bool
}

// NewVerdict returns one for work that is about to be queued on s.
func NewVerdict(s *queue.Stream) *Verdict {
	return &Verdict{stream: s, guardOf: map[*memory.Allocation]*guarded{}}
}

// Queued is told how queueing went, and returns the verdict unless that failed.
func (v *Verdict) Queued(err error) *Verdict {
	if err != nil {
		v.releaseGuards()
		return nil
	}
	q := v.stream.Queue()
	q.Lock()
	defer q.Unlock()
	v.end, v.stamps = q.Newest(), q.Ends(nil)
	return v
}

// Await returns the finding of this work, or of any earlier work whose verdict was kept. It keeps this one
// if ctx ends first, or if the work may be waiting for the caller. v may be nil.
func (v *Verdict) Await(ctx context.Context) error {
	if v == nil {
		return nil
	}
	earlier, waiting := Overdue(), ctx
	if slices.ContainsFunc(v.stamps, func(s hazard.Stamp) bool { return stall.PossibleAt(&s) }) {
		if semaphore.AnyGateClosed() || kept.any.Load() {
			keep(v)
			return earlier
		}
		for _, f := range v.functions {
			f.BuildChecked() // before the clock starts
		}
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	if earlier != nil {
		keep(v)
		return earlier
	}
	err := queue.WaitFor(waiting, v.end)
	if err != nil && waiting.Err() != nil {
		keep(v)
		return nil
	}
	return cmp.Or(Overdue(), v.conclude(err))
}

func (v *Verdict) conclude(failure error) error {
	if failure == nil {
		v.inspectGuards()
	}
	v.releaseGuards()
	return cmp.Or(v.outcome.Err(), failure)
}

func keep(v *Verdict) {
	kept.Lock()
	defer kept.Unlock()
	kept.verdicts = append(kept.verdicts, v)
	kept.any.Store(true)
}

// Overdue concludes the kept verdicts whose work has ended, and returns the first finding among them.
func Overdue() (first error) {
	if !kept.any.Load() {
		return nil
	}
	kept.Lock()
	defer kept.Unlock()
	kept.verdicts = slices.DeleteFunc(kept.verdicts, func(v *Verdict) bool {
		ended := access.Finished(v.end)
		if ended {
			first = cmp.Or(first, v.conclude(nil))
		}
		return ended
	})
	kept.any.Store(len(kept.verdicts) > 0)
	return first
}
