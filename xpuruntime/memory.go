package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/extalloc"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

// MemoryManager controls and shows a device's memory cache. [Stream.Allocate] takes from it.
type MemoryManager memory.Manager

// BufferSpec describes a new buffer.
type BufferSpec struct {
	Shape []int
	DType DType
	Kind  MemoryKind
	// Zero clears the buffer, in the stream's order. Otherwise its contents are arbitrary.
	Zero bool
}

func (s BufferSpec) impl() memory.Spec {
	return memory.Spec{Shape: s.Shape, DType: s.DType.impl(), Kind: s.Kind, Zero: s.Zero}
}

// Allocate returns a new buffer for use on any stream. It may be given memory that this stream's
// earlier work still uses; other streams then wait for that work by themselves. If the stream has run
// far ahead of those that use its freed buffers, it waits for the oldest, or the call does.
//
// A buffer that is both allocated and freed within a capture is a temporary of that graph.
func (s *Stream) Allocate(ctx context.Context, spec BufferSpec) (*Buffer, error) {
	b, err := submit.Allocate(ctx, s.impl(), spec.impl())
	return (*Buffer)(b), fault.During("allocate", err)
}

// AllocateCached is Allocate that never blocks: it returns nil, and no error, where Allocate would
// have to call the driver. For bindings.
func (s *Stream) AllocateCached(spec BufferSpec) (*Buffer, error) {
	return asBuffer(memory.AllocateCached(s.impl(), spec.impl()))
}

// MemoryKind says where a buffer's memory lives.
type MemoryKind = driver.MemoryKind

// The kinds of memory. The host can read and write the last two, through [Buffer.HostView].
const (
	DeviceMemory  = driver.DeviceMemory
	PinnedMemory  = driver.PinnedMemory
	ManagedMemory = driver.ManagedMemory
)

// MemoryStats holds the sizes, in bytes, and the counts of one kind of memory.
type MemoryStats = pool.Stats

// Segment is a range of memory taken from the driver, and the blocks that it is cut into.
type Segment = pool.Segment

// Device returns the device whose memory this manages.
func (m *MemoryManager) Device() *Device { return (*Device)(m.impl().Device()) }

// Stats returns the figures for one kind of memory.
func (m *MemoryManager) Stats(kind MemoryKind) MemoryStats { return m.impl().Pool().Stats(kind) }

// Snapshot returns every segment that the manager holds.
func (m *MemoryManager) Snapshot() []Segment { return m.impl().Pool().Snapshot() }

// ResetPeak sets the peaks in the statistics to the present values.
func (m *MemoryManager) ResetPeak() { m.impl().Pool().ResetPeak() }

// Limit returns the most device memory that the manager may reserve, if there is a limit.
func (m *MemoryManager) Limit() (int64, bool) { return m.impl().Pool().Limit() }

// SetLimit bounds the device memory that the manager may reserve. Live buffers are not affected.
func (m *MemoryManager) SetLimit(bytes int64) error {
	if bytes < 0 {
		return fault.During("set limit", fault.New(ErrValue, "the limit %d is negative", bytes))
	}
	m.impl().Pool().SetLimit(bytes)
	return nil
}

// ClearLimit removes the limit.
func (m *MemoryManager) ClearLimit() { m.impl().Pool().ClearLimit() }

// EmptyCache gives all idle cached memory back to the driver, the staging buffers of host copies
// included. While a stream waits on a closed gate, that happens when it opens.
func (m *MemoryManager) EmptyCache(ctx context.Context) error {
	extalloc.ReleaseUnannouncedPools(m.impl())
	return fault.During(fault.Spell("EmptyCache", "empty_cache"), m.impl().EmptyCache(ctx))
}

// TrimCache gives idle cached memory back to the driver until at most keep bytes are cached.
func (m *MemoryManager) TrimCache(ctx context.Context, keep int64) error {
	if keep < 0 {
		return fault.During(fault.Spell("TrimCache", "trim_cache"), fault.New(ErrValue, "the size %d is negative", keep))
	}
	return fault.During(fault.Spell("TrimCache", "trim_cache"), m.impl().Device().Note(m.impl().Pool().Trim(ctx, keep)))
}
