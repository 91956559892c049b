package xpuruntime

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// The driver cannot free memory, or load or unload code, while a stream waits on a closed latch.
// One device can wait on another, so the count is for all of them.
var (
	closedLatches atomic.Int64
	closedGates   atomic.Int64 // the latches among them that only the user can open
	latchGuard    sync.RWMutex // read-held by the calls that no latch may interrupt
)

// withoutLatches runs call unless a latch is closed, and reports whether it ran.
func withoutLatches(call func()) bool {
	latchGuard.RLock()
	defer latchGuard.RUnlock()
	if closedLatches.Load() > 0 {
		return false
	}
	call()
	return true
}

// waitOnNewLatch holds up the driver's stream until openLatch. The caller holds submit.
func (q *queue) waitOnNewLatch() (driver.Latch, error) {
	latchGuard.Lock()
	closedLatches.Add(1)
	latchGuard.Unlock()
	latch, err := q.device.raw.NewLatch()
	if err != nil {
		closedLatches.Add(-1)
		return nil, err
	}
	if err := q.raw.WaitLatch(latch); err != nil {
		openLatch(latch)
		return nil, err
	}
	q.addSlot()
	return latch, nil
}

// openLatch opens a latch. The last one lets the memory go back that had to stay meanwhile.
func openLatch(latch driver.Latch) {
	latch.Open()
	if closedLatches.Add(-1) > 0 {
		return
	}
	ledger.Lock()
	devices := slices.Clone(ledger.devices)
	ledger.Unlock()
	for _, d := range devices {
		later(d, func() bool { d.memory.pool.Resume(); return true })
	}
}

// whenNoLatches runs call once no latch is closed. It does not wait for a gate, which the caller
// may be the one to open: that is an error, which starts with refusal.
func whenNoLatches(ctx context.Context, refusal string, call func() error) (err error) {
	for !withoutLatches(func() { err = call() }) {
		if closedGates.Load() > 0 {
			return fault.New(ErrRuntime, "%s while a stream waits on a closed gate; do it first, or open the gate", refusal)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		time.Sleep(shortestNap)
	}
	return err
}

// outwaitLatches makes a call that a backend may refuse, as a plain runtime error, only because a
// latch is closed. If it does and none of them is a gate, it makes the call again once they open.
func outwaitLatches(call func() error) error {
	err := call()
	if !errors.Is(err, ErrRuntime) || closedGates.Load() > 0 {
		return err
	}
	return whenNoLatches(context.Background(), "no more streams or graphs can be made", call)
}
