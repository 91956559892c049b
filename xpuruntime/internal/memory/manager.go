package memory

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/staging"
)

// Manager is what xpuruntime.MemoryManager stands for.
type Manager struct {
	device  *queue.Device
	pool    *pool.Pool
	staging *staging.Engine
	addresses

	retiring atomic.Bool // the reclaimer has a release for the pool's retired blocks
}

func (m *Manager) Pool() *pool.Pool         { return m.pool }
func (m *Manager) Staging() *staging.Engine { return m.staging }

var managers = queue.NewDeviceLocal(func(d *queue.Device) *Manager {
	m := &Manager{device: d, pool: pool.New(d.Raw(), poolHost{}), staging: staging.New(d.Raw())}
	m.unseen.device = d
	d.OnUnblocked(m.pool.Resume)
	return m
})

// ManagerOf returns the device's one manager.
func ManagerOf(d *queue.Device) *Manager { return managers.Of(d) }

func (m *Manager) Device() *queue.Device { return m.device }

// EmptyCache gives the idle blocks and the staging buffers back to the driver.
func (m *Manager) EmptyCache(ctx context.Context) error {
	if err := m.pool.Trim(ctx, 0); err != nil {
		return m.device.Note(err)
	}
	trimStaging := func() bool { return semaphore.WhileUnblocked(m.staging.Trim) }
	if !trimStaging() {
		reclaim.Defer(m.device, trimStaging)
	}
	return nil
}

// WithRoom makes a driver call that needs memory which the cache may be holding, and if it finds
// none, makes it again with the cache given back.
func WithRoom(ctx context.Context, d *queue.Device, call func() error) error {
	err := call()
	if errors.Is(err, fault.OutOfMemory) && ManagerOf(d).pool.Trim(ctx, 0) == nil {
		return call()
	}
	return err
}

// A coarseQueue is behind a timeline that is no stream's. Await reports false where it might never end.
type coarseQueue interface {
	Await(ctx context.Context, seq uint64) (bool, error)
}

// poolHost implements pool.Host.
type poolHost struct{}

func (poolHost) Quiet(free func()) bool { return semaphore.WhileUnblocked(free) }

func (poolHost) Await(ctx context.Context, p access.Point) (bool, error) {
	if semaphore.AnyGateClosed() {
		return false, nil
	}
	if p.Timeline != nil && p.Timeline.Coarse {
		return p.Timeline.Queue.(coarseQueue).Await(ctx, p.Seq)
	}
	err := queue.WaitFor(ctx, p)
	return err == nil, err
}
