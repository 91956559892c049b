package xpuruntime

import (
	"context"
	"errors"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
)

// MemoryStats holds the sizes, in bytes, and the counts of one kind of memory.
type MemoryStats = pool.Stats

// Segment is a range of memory taken from the driver, and the blocks that it is cut into.
type Segment = pool.Segment

// MemoryManager controls and shows a device's memory cache. [Stream.Allocate] takes from it.
type MemoryManager struct {
	device *Device
	pool   *pool.Pool
}

// Device returns the device whose memory this manages.
func (m *MemoryManager) Device() *Device { return m.device }

// Stats returns the figures for one kind of memory.
func (m *MemoryManager) Stats(kind MemoryKind) MemoryStats { return m.pool.Stats(kind) }

// Snapshot returns every segment that the manager holds.
func (m *MemoryManager) Snapshot() []Segment { return m.pool.Snapshot() }

// ResetPeak sets the peaks in the statistics to the present values.
func (m *MemoryManager) ResetPeak() { m.pool.ResetPeak() }

// Limit returns the most device memory that the manager may reserve, if there is a limit.
func (m *MemoryManager) Limit() (int64, bool) { return m.pool.Limit() }

// SetLimit bounds the device memory that the manager may reserve. Live buffers are not affected.
func (m *MemoryManager) SetLimit(bytes int64) error {
	if bytes < 0 {
		return fault.During("set limit", fault.New(ErrValue, "the limit %d is negative", bytes))
	}
	m.pool.SetLimit(bytes)
	return nil
}

// ClearLimit removes the limit.
func (m *MemoryManager) ClearLimit() { m.pool.ClearLimit() }

// EmptyCache gives all idle cached memory back to the driver, the staging buffers of host copies
// included. While a stream waits on a closed gate, that happens when it opens.
func (m *MemoryManager) EmptyCache(ctx context.Context) error {
	m.releaseUnannouncedPools()
	if err := m.pool.Trim(ctx, 0); err != nil {
		return fault.During("empty_cache", m.device.note(err))
	}
	trimStaging := func() bool { return withoutLatches(m.device.staging.Trim) }
	if !trimStaging() {
		later(m.device, trimStaging)
	}
	return nil
}

// TrimCache gives idle cached memory back to the driver until at most keep bytes are cached.
func (m *MemoryManager) TrimCache(ctx context.Context, keep int64) error {
	if keep < 0 {
		return fault.During("trim_cache", fault.New(ErrValue, "the size %d is negative", keep))
	}
	return fault.During("trim_cache", m.device.note(m.pool.Trim(ctx, keep)))
}

// withRoom makes a driver call that needs memory which the cache may be holding, and if it finds
// none, makes it again with the cache given back.
func (d *Device) withRoom(ctx context.Context, call func() error) error {
	err := call()
	if errors.Is(err, ErrOutOfMemory) && d.memory.pool.Trim(ctx, 0) == nil {
		return call()
	}
	return err
}

// poolHost implements pool.Host.
type poolHost struct{}

func (poolHost) Quiet(free func()) bool { return withoutLatches(free) }

func (poolHost) Await(ctx context.Context, p access.Point) (bool, error) {
	if closedGates.Load() > 0 {
		return false, nil
	}
	if p.Line != nil && p.Line.Coarse {
		return p.Line.Queue.(*loanLine).await(ctx, p.Seq)
	}
	err := waitFor(ctx, p)
	return err == nil, err
}
