package pool

import (
	"math"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

const noLimit = math.MaxInt64

// Limit returns the bound on reserved device and managed memory together, if there is one.
// Pinned memory is the host's, and does not count.
func (p *Pool) Limit() (int64, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.limit == noLimit {
		return 0, false
	}
	return p.limit, true
}

// SetLimit sets the limit. If more is reserved already, the next allocation gives the cache back.
func (p *Pool) SetLimit(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = max(bytes, 0)
}

// ClearLimit removes the limit.
func (p *Pool) ClearLimit() { p.SetLimit(noLimit) }

func (p *Pool) overLimit(kind driver.MemoryKind) bool {
	return p.stats[driver.DeviceMemory].Reserved+p.stats[driver.ManagedMemory].Reserved > p.limit &&
		kind != driver.PinnedMemory
}

// roomInLimit returns how much more of a kind may be reserved.
func (p *Pool) roomInLimit(kind driver.MemoryKind) int64 {
	if kind == driver.PinnedMemory {
		return noLimit
	}
	return p.limit - p.total(onDevice).Reserved - p.growing[driver.DeviceMemory] - p.growing[driver.ManagedMemory]
}

// fitsLimit reports whether r and the live blocks together fit the limit.
func (p *Pool) fitsLimit(r request) bool {
	return r.kind == driver.PinnedMemory || p.total(onDevice).Allocated+r.size <= p.limit
}

// kindSet is a set of memory kinds.
type kindSet uint8

const (
	onDevice kindSet = 1<<driver.DeviceMemory | 1<<driver.ManagedMemory
	onHost   kindSet = 1 << driver.PinnedMemory
	allKinds         = onDevice | onHost
)

// competingKinds returns the kinds that take their room from the same place as kind.
func competingKinds(kind driver.MemoryKind) kindSet {
	if kind == driver.PinnedMemory {
		return onHost
	}
	return onDevice
}

func (s kindSet) has(kind driver.MemoryKind) bool { return s&(1<<kind) != 0 }

func (s kindSet) all(yield func(driver.MemoryKind) bool) {
	for kind := range driver.MemoryKind(kindCount) {
		if s.has(kind) && !yield(kind) {
			return
		}
	}
}
