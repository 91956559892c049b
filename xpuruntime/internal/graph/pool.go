package graph

import (
	"context"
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
	mu    lock.Mutex[lock.GraphPool]
	arena *memory.Allocation // grows by moving, so graphs check its address before a replay
	last  hazard.Stamp       // the last replay of any of the graphs
}

func (p *Pool) bind(d *queue.Device) error {
	if p.device.CompareAndSwap(nil, d); p.device.Load() != d {
		return fault.New(fault.Value, "the pool is for graphs on %s, not %s; use one pool for each device", p.device.Load(), d)
	}
	return nil
}

// reserve makes the arena at least size bytes, for first use on q. The caller holds mu.
func (p *Pool) reserve(ctx context.Context, q *queue.Queue, size int) error {
	if p.arena == nil {
		p.arena = memory.NewUnowned(q.Device(), 0, nil)
	}
	if size == 0 || p.arena.HasBlock() && p.arena.Size() >= size {
		return nil
	}
	// It holds nothing between replays, so the old block can go first and be part of the new.
	lock.State.Lock()
	p.arena.GiveBackLocked()
	lock.State.Unlock()
	block, err := memory.TakeBlock(ctx, q, driver.DeviceMemory, size)
	if err != nil {
		return err
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	p.arena.Adopt(block, size)
	return nil
}
