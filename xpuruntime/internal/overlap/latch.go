package overlap

import (
	"context"
	"encoding/binary"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// A Latch is a device's kernel that sets guards, and the guards that no graph has taken.
type Latch struct {
	Variant
	guards xslices.Stack[uintptr]
}

var latches = queue.NewDeviceLocal(func(d *queue.Device) *Latch {
	l := new(Latch)
	l.device = d
	l.compile = func(context.Context) error { return nil }
	l.load = func() (driver.Function, error) {
		latcher, ok := d.Raw().(driver.Latcher)
		if !ok {
			return nil, errNoVariant
		}
		function, guards, err := latcher.LoadLatch()
		for _, guard := range guards {
			l.guards.Put(guard)
		}
		return function, err
	}
	return l
})

func LatchOf(d *queue.Device) *Latch { return latches.Of(d) }

// TakeGuard returns the address of a word for one loop, or 0 if the latch is not loaded or all are taken.
func (l *Latch) TakeGuard() uintptr {
	if l.Function() == nil {
		return 0
	}
	return l.guards.Take()
}

// ReturnGuard takes back a word that no graph or replay uses any more.
func (l *Latch) ReturnGuard(guard uintptr) { l.guards.Put(guard) }

// Launch returns the launch that copies a flag to a guard.
func (l *Latch) Launch(flag, guard uintptr) driver.Launch {
	one, args := [3]uint32{1, 1, 1}, binary.NativeEndian.AppendUint64(nil, uint64(flag))
	return driver.Launch{Function: l.Function(), Grid: one, Block: one, Args: driver.WithGuard(args, guard)}
}
