package bind

import (
	"context"
	"sync"
	"time"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

type streamPool struct {
	*xr.StreamPool
	ids streamIDs

	mu      sync.Mutex
	retired []*xr.Stream // left open, since a user may still have one
}

// drop leaves open the streams that Python has, which outlive a pool that was never closed.
func (p *streamPool) drop() { p.close(false) }

func (p *streamPool) close(pythonsToo bool) {
	p.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.retired {
		if pythons := p.ids.forget(s) != 0; pythonsToo || !pythons {
			s.Release()
		}
	}
	p.retired = nil
}

// Python's submit has no timeout, so its wait for a stream must end by itself.
const poolSpares = 32

// NewStreamPool returns the id of a pool. idleTime is in nanoseconds.
func NewStreamPool(device, size, maxSize, priority, idleTime int64) int64 {
	p := new(streamPool)
	var err error
	p.StreamPool, err = devices.get(device).NewStreamPool(xr.StreamPoolConfig{
		Size: int(size), MaxSize: int(maxSize), Priority: int(priority), IdleTime: time.Duration(idleTime),
		Spares: poolSpares,
		Retire: func(s *xr.Stream) {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.retired = append(p.retired, s)
		},
	})
	return addPattern(p, err)
}

func (p *streamPool) idOf(s *xr.Stream, err error) int64 {
	if s == nil || err != nil {
		return statusOf(err)
	}
	return p.ids.of(s)
}

// GetPoolStream returns the least loaded stream, ordered after another.
func GetPoolStream(pool, after int64) int64 {
	p := patternOf[*streamPool](pool)
	return p.idOf(p.Get(streams.get(after)))
}

// MarkForPool returns the id of an event that stands for what is queued on a stream.
func MarkForPool(pool, after int64) int64 {
	return events.made(patternOf[*streamPool](pool).Mark(streams.get(after)))
}

// AcquirePoolStream waits for an idle stream, and returns its id.
//
//bind:wait
func AcquirePoolStream(pool, slice int64) int64 {
	p := patternOf[*streamPool](pool)
	return within(slice, func(ctx context.Context) int64 { return p.idOf(p.Acquire(ctx)) })
}

// PutPoolStream gives an acquired stream back.
func PutPoolStream(pool, stream int64) {
	patternOf[*streamPool](pool).Put(streams.get(stream))
}

// TakeRetiredStreams replies with the ids of the streams that a pool has let go since last asked.
func TakeRetiredStreams(pool int64) int64 {
	p := patternOf[*streamPool](pool)
	p.mu.Lock()
	defer p.mu.Unlock()
	ids := []int64{}
	for _, s := range p.retired {
		ids = append(ids, p.ids.forget(s))
	}
	p.retired = nil
	return reply(ids, nil)
}

// StreamPoolStats replies with a pool's statistics.
func StreamPoolStats(pool int64) int64 {
	return reply(patternOf[*streamPool](pool).Stats())
}

// SynchronizeStreamPool waits for the work on a pool's streams.
//
//bind:wait
func SynchronizeStreamPool(pool, slice int64) int64 {
	p := patternOf[*streamPool](pool)
	return within(slice, func(ctx context.Context) int64 { return statusOf(p.Synchronize(ctx)) })
}

// CloseStreamPool closes a pool and its streams.
func CloseStreamPool(pool int64) {
	patternOf[*streamPool](pool).close(true)
}
