package staging

import (
	"context"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/workers"
)

// settings say how a transfer is cut up.
type settings struct {
	minChunk, maxChunk int // what the link moves at once; at most halfSlotBytes
	minPiece, maxPiece int // what a worker moves at once; at most hostmem.HugePage
	threads            int // the most workers, if there are cores for them
	bytesPerThread     int // the least work that is worth another worker
	slots              int // the ring's size
	// From these sizes on, the host's writes to the ring, and to a destination, bypass its cache.
	uncachedRing, uncachedDestination int
	// cachedRing has an upload of cachedFrom bytes or more, given cachedThreads, fill the ring through
	// the cache after all. That is faster where the ring stays there, which depends on the host.
	// A smaller upload would spend much of its time bringing the ring in.
	cachedRing bool
	cachedFrom int
	// The end of such an upload bypasses the cache either way. No later work would push it out of
	// the workers' own caches (2 MiB each), which the link reads at a quarter of its speed.
	uncachedTail int
	// From this size on, an upload that another follows at once takes more threads, and has no such tail.
	// Both slow a smaller one.
	pipelinedFrom int
}

var defaults = settings{
	minChunk:            256 << 10,
	maxChunk:            halfSlotBytes,
	minPiece:            32 << 10,
	maxPiece:            256 << 10,
	threads:             12,
	bytesPerThread:      64 << 10,
	slots:               4,
	uncachedRing:        64 << 10,
	uncachedDestination: 16 << 20,
	cachedRing:          true,
	cachedFrom:          128 << 20,
	uncachedTail:        32 << 20,
	pipelinedFrom:       64 << 20,
}

const (
	// freshFrom is the least destination that is checked for pages yet to be faulted in.
	freshFrom = 2 * hostmem.HugePage
	// wakeFrom is the least transfer that repays waking a helper, unless more transfers follow it.
	wakeFrom = 1 << 20
	// cachedThreads is how many workers it takes to fill the ring through the cache at the link's speed.
	cachedThreads = 12
	// piecesPerThread lets the link start early, and the workers end together.
	piecesPerThread = 32
	maxThreads      = 16
)

// Engine makes the host copies of one device. Any number of goroutines may call it at once.
type Engine struct {
	device         driver.Device
	hostAccessible bool
	cores          func() int
	slots          *slotPool
	settings       atomic.Pointer[settings]
	sharing        atomic.Int32 // the staged transfers that want helpers
	created        time.Time
	lastEnd        atomic.Int64 // when the last transfer that could use helpers ended, since created
}

// New returns an engine that holds no memory yet.
func New(device driver.Device) *Engine {
	e := &Engine{
		device: device, hostAccessible: device.Info().HostAccessible,
		cores: workers.RecentCores, slots: newSlotPool(device), created: time.Now(),
	}
	e.settings.Store(&defaults)
	return e
}

// Upload copies src to dst, which has as many bytes and no queued work that conflicts. It returns
// once they have arrived. After an error some may have, and neither side is touched any more.
func (e *Engine) Upload(ctx context.Context, dst layout.Device, kind driver.MemoryKind, src layout.Host) error {
	return e.run(ctx, &transfer{host: src, device: dst, upload: true}, kind, e.settings.Load())
}

type whenReadKey struct{}

// WhenRead returns a context under which a large staged upload calls read, which must not block,
// once it has read all of its source. The link then has about a ring's worth left to move. It is for
// a caller that starts its next upload then.
func WhenRead(ctx context.Context, read func()) context.Context {
	return context.WithValue(ctx, whenReadKey{}, read)
}

// Download is the reverse of Upload.
func (e *Engine) Download(ctx context.Context, dst layout.Host, src layout.Device, kind driver.MemoryKind) error {
	return e.run(ctx, &transfer{host: dst, device: src}, kind, e.settings.Load())
}

// Trim frees the pinned memory that no transfer is using. It may block like Memory.Free.
func (e *Engine) Trim() { e.slots.trim() }

func (e *Engine) run(ctx context.Context, t *transfer, kind driver.MemoryKind, s *settings) error {
	t.ctx, t.engine, t.settings, t.size = ctx, e, s, t.host.Bytes()
	if t.size == 0 {
		return nil
	}
	direct := e.hostAccessible || kind == driver.PinnedMemory
	if t.upload && !direct && t.size >= halfSlotBytes {
		t.read, _ = ctx.Value(whenReadKey{}).(func())
	}
	t.plan(direct)
	if direct {
		t.copyDirectly()
	} else {
		t.stage()
	}
	if t.size >= 2*s.bytesPerThread {
		e.lastEnd.Store(int64(time.Since(e.created)))
	}
	if failure := t.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// inBurst reports whether transfers come so fast that a helper would linger from one to the next.
func (e *Engine) inBurst() bool {
	return time.Since(e.created)-time.Duration(e.lastEnd.Load()) < workers.LingerTime
}

// plan chooses the transfer's workers, its pieces and its way of writing.
func (t *transfer) plan(direct bool) {
	s := t.settings
	t.packed, _ = t.host.Packed()
	destination := t.packed
	t.uncached = t.size >= s.uncachedDestination
	if t.upload && direct {
		destination, _ = t.deviceAsHost().Packed()
	} else if t.upload {
		destination, t.uncached = nil, t.size >= s.uncachedRing
	}
	if len(destination) >= freshFrom && hostmem.Untouched(destination) {
		hostmem.AdviseHugePages(destination)
		t.fresh = destination
	}

	t.cores, t.threads = 1, 1
	if worthwhile := t.size / s.bytesPerThread; worthwhile > 1 && (t.size >= wakeFrom || t.engine.inBurst()) {
		t.cores = min(t.engine.cores(), maxThreads)
		t.threads = min(worthwhile, t.cores)
	}
	switch {
	case t.fresh != nil:
		// Each piece is one huge page, so that no two workers fault in the same one.
		t.piece, t.skew = hostmem.HugePage, int(hostmem.Address(t.fresh))%hostmem.HugePage
	case t.packed == nil:
		// A transposition uses whole cache lines only if its piece has many rows.
		t.piece = min(max(floorPowerOfTwo(t.size/t.threads), s.minPiece), hostmem.HugePage)
	default:
		// The link caps the useful workers only while they do nothing but copy plain memory.
		threads, cachedFrom, uncachedTail := s.threads, s.cachedFrom, s.uncachedTail
		if t.read != nil && t.size >= s.pipelinedFrom {
			// Such uploads follow one another, which keeps the ring in the cache, and downloads compete
			// for the host's memory. One core is left to the caller's other work.
			threads, cachedFrom, uncachedTail = max(threads, t.cores-1), 0, 0
		}
		t.threads = min(t.threads, threads)
		t.piece = min(max(floorPowerOfTwo(t.size/t.threads/piecesPerThread), s.minPiece), s.maxPiece)
		if t.upload && !direct && s.cachedRing && t.threads >= cachedThreads && t.size >= cachedFrom {
			t.uncached, t.uncachedTail = false, uncachedTail
		}
	}
	t.pieces = (t.skew + t.size + t.piece - 1) / t.piece
}

func floorPowerOfTwo(n int) int { return 1 << bits.Len(uint(n)) >> 1 }
