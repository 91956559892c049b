package graph

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// Pool is what xpuruntime.GraphPool stands for.
type Pool struct {
	device atomic.Pointer[queue.Device]

	// mu guards the fields below, and is the lock of each graph in the pool.
	mu     lock.Mutex[lock.GraphPool]
	arenas []*memory.Allocation // one for each device. They grow by moving, so graphs check before a replay
	last   hazard.Stamp         // the last replay of any of the graphs
}

func (p *Pool) bind(d *queue.Device) error {
	if p.device.CompareAndSwap(nil, d); p.device.Load() != d {
		return fault.New(fault.Value, "the pool is for graphs on %s, not %s; use one pool for each device", p.device.Load(), d)
	}
	return nil
}

// holds reports whether memory is an arena of the pool, which may be nil. The caller holds mu.
func (p *Pool) holds(a *memory.Allocation) bool { return p != nil && slices.Contains(p.arenas, a) }

// arenaOn returns the device's arena. The caller holds mu.
func (p *Pool) arenaOn(d *queue.Device) *memory.Allocation {
	if i := slices.IndexFunc(p.arenas, func(a *memory.Allocation) bool { return a.Device() == d }); i >= 0 {
		return p.arenas[i]
	}
	p.arenas = append(p.arenas, memory.NewUnowned(d, 0, nil))
	return p.arenas[len(p.arenas)-1]
}

// reserve makes an arena at least size bytes, for first use by a replay on q. The caller holds its pool's lock.
func reserve(ctx context.Context, arena *memory.Allocation, q *queue.Queue, size int) error {
	if size == 0 || arena.HasBlock() && arena.Size() >= size {
		return nil
	}
	if q.Device() != arena.Device() {
		q = arena.Device().LegacyQueue() // the replay waits for what the block inherits there
	}
	// It holds nothing between replays, so the old block can go first and be part of the new.
	lock.State.Lock()
	arena.GiveBackLocked()
	lock.State.Unlock()
	block, err := memory.TakeBlock(ctx, q, driver.DeviceMemory, size)
	if err != nil {
		return err
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	arena.Adopt(block, size)
	return nil
}
