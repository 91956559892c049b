// Package semaphore counts the host semaphores that streams wait on, which some of the driver's calls
// must keep clear of.
package semaphore

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

// The driver cannot free memory, or load or unload code, while a stream waits on an unsignaled semaphore.
// One device can wait on another, so the count is for all of them.
var (
	unsignaled  atomic.Int64
	closedGates atomic.Int64 // the semaphores among them that only the user can open
	unblocked   sync.RWMutex // read-held by the calls that no semaphore may interrupt
)

// AnyUnsignaled reports whether a stream of any device waits on an unsignaled semaphore.
func AnyUnsignaled() bool { return unsignaled.Load() > 0 }

// AnyGateClosed reports whether one of those is a gate, so that a wait might never end.
func AnyGateClosed() bool { return closedGates.Load() > 0 }

// WhileUnblocked runs call unless a semaphore is unsignaled, and reports whether it ran.
func WhileUnblocked(call func()) bool {
	unblocked.RLock()
	defer unblocked.RUnlock()
	if AnyUnsignaled() {
		return false
	}
	call()
	return true
}

// WhenUnblocked runs call once no semaphore is unsignaled. It does not wait for a gate, which the caller
// may be the one to open: that is an error, which starts with refusal.
func WhenUnblocked(ctx context.Context, refusal string, call func() error) (err error) {
	for !WhileUnblocked(func() { err = call() }) {
		if AnyGateClosed() {
			return fault.New(fault.Runtime, "%s while a stream waits on a closed gate; do it first, or open the gate", refusal)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		time.Sleep(reclaim.ShortestNap)
	}
	return err
}

// RetryUnblocked makes a call that a backend may refuse, as a plain runtime error, only because a
// semaphore is closed. If it does and none of them is a gate, it makes the call again once they open.
func RetryUnblocked(call func() error) error {
	err := call()
	if !errors.Is(err, fault.Runtime) || AnyGateClosed() {
		return err
	}
	return WhenUnblocked(context.Background(), "no more streams or graphs can be made", call)
}

// Expect counts a semaphore that a stream is about to wait on, once no call needs there to be none.
func Expect() {
	unblocked.Lock()
	defer unblocked.Unlock()
	unsignaled.Add(1)
}

// Signaled ends that, and reports whether it was the last.
func Signaled() (last bool) { return unsignaled.Add(-1) == 0 }

// CountGates adds to the number of semaphores that only the user can signal.
func CountGates(change int) { closedGates.Add(int64(change)) }
