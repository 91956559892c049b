package lock

import (
	"context"
	"runtime"
	"time"
)

// LockContext takes the lock, or gives up with ctx: its holder may be blocked in the driver.
func (m *Mutex[R]) LockContext(ctx context.Context) error {
	const spins = 200
	m.checkOrder()
	for tries := 0; !m.TryLock(); tries++ {
		if ctx.Done() == nil {
			m.Lock()
			break
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if tries < spins {
			runtime.Gosched()
		} else {
			time.Sleep(time.Millisecond)
		}
	}
	return nil
}
