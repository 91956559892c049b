package xpuruntime

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

const maxPoolStreams = 1024

var (
	errPoolClosed    = fault.New(ErrClosed, "the stream pool is closed; make a new one")
	errPoolInCapture = fault.New(ErrCapture, "a stream pool chooses by the work that is running, which a graph "+
		"cannot repeat; capture a TaskGraph instead")
)

// StreamPoolConfig describes a new pool of non-blocking streams.
type StreamPoolConfig struct {
	// Size is how many streams the pool always has.
	Size int
	// MaxSize is how many it may grow to while all are busy. 0 is Size.
	MaxSize  int
	Priority int
	// IdleTime is how long a stream beyond Size stays once it has no work. 0 is one second.
	IdleTime time.Duration
	// Spares is how many streams beyond MaxSize Acquire may resort to where its wait might never end.
	// With 0, only its context ends such a wait.
	Spares int
	// Retire takes over a stream that the pool lets go, as it shrinks or closes, and must not call
	// the pool. If it is nil the stream is closed.
	Retire func(*Stream)
}

// StreamPoolStats describes a pool at one moment.
type StreamPoolStats struct {
	Size, PeakSize int
	// Busy counts the streams that have unfinished work, or are acquired.
	Busy int
	// Outstanding is, for each stream, how many operations are not known to have finished.
	Outstanding []int
	// Requests counts the streams handed out; Grown and Shrunk those added and retired.
	Requests, Grown, Shrunk int
}

// StreamPool spreads independent work over streams, by what each has yet to finish.
type StreamPool struct {
	device *Device
	config StreamPoolConfig

	acquiring atomic.Int32 // the calls of Acquire under way

	mu      lock.Mutex[lock.Pattern] // guards the fields below and those of the members
	members []*poolMember
	spares  []*poolMember
	stats   StreamPoolStats
	changed chan struct{} // closed, and replaced, when a stream may have become free
	closed  bool
}

type poolMember struct {
	handedOut time.Time
	stream    *Stream
	load      int
	lastBusy  time.Time
	request   int // the last one that it served
	holders   int // the calls that have acquired it
	watched   bool
}

// NewStreamPool returns a pool of the device's streams.
func (d *Device) NewStreamPool(config StreamPoolConfig) (*StreamPool, error) {
	const op = "create stream pool"
	config.MaxSize, config.IdleTime = cmp.Or(config.MaxSize, config.Size), cmp.Or(config.IdleTime, time.Second)
	if config.Size < 1 || config.MaxSize < config.Size || config.MaxSize > maxPoolStreams {
		return nil, fault.During(op, fault.New(ErrValue, "the size is %d and the maximum %d; keep 1 <= size <= maximum <= %d",
			config.Size, config.MaxSize, maxPoolStreams))
	}
	if config.IdleTime < 0 {
		return nil, fault.During(op, fault.New(ErrValue, "the idle time is %v; give a positive one", config.IdleTime))
	}
	if config.Spares < 0 || config.Spares > maxPoolStreams {
		return nil, fault.During(op, fault.New(ErrValue, "there are %d spares; give 0 to %d", config.Spares, maxPoolStreams))
	}
	if config.Retire == nil {
		config.Retire = (*Stream).Release
	}
	p := &StreamPool{device: d, config: config, changed: make(chan struct{})}
	if err := p.survey(); err != nil {
		p.Close()
		return nil, fault.During(op, err)
	}
	return p, nil
}

// Get returns the least loaded stream, ordered after what is queued on after, which may be nil.
// The stream stays the pool's: use it at once, and ask again for the next piece of work.
func (p *StreamPool) Get(after *Stream) (_ *Stream, err error) {
	defer fault.Name("get pool stream", &err)
	start, err := p.Mark(after)
	if err != nil {
		return nil, err
	}
	defer start.Close()
	p.mu.Lock()
	m, err := p.choose()
	if err == nil {
		p.handOut(m)
	}
	p.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return m.stream, m.stream.WaitEvent(start)
}

// Mark returns an event, which the caller closes, for a pool's stream to wait on so that it
// follows what is now queued on after. It refuses in a capture.
func (p *StreamPool) Mark(after *Stream) (*Event, error) {
	const op = "use stream pool"
	if queue.CheckHostWait() != nil || after != nil && after.IsCapturing() {
		return nil, fault.During(op, errPoolInCapture)
	}
	if after != nil {
		event, err := submit.MarkIfBusy(after.impl())
		if err != nil {
			return nil, fault.During(op, err)
		}
		return (*Event)(event), nil
	}
	return new(p.device.blankEvent()), nil
}

// Submit waits for an idle stream, and calls task to queue its work there, after what is queued on
// after. Nothing says how long work will take, so only choosing this late keeps short tasks from
// queueing behind a long one. The channel receives the outcome of the work, as from [Stream.Done].
func (p *StreamPool) Submit(ctx context.Context, after *Stream, task func(*Stream) error) (<-chan error, error) {
	if task == nil {
		return nil, fault.During("submit", fault.Nil("task"))
	}
	start, err := p.Mark(after)
	if err != nil {
		return nil, err
	}
	defer start.Close()
	s, err := p.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer p.Put(s)
	if err := s.WaitEvent(start); err != nil {
		return nil, err
	}
	if err := task(s); err != nil {
		return nil, err
	}
	return s.Done(), nil
}

// Acquire waits for an idle stream, which no other call acquires until [StreamPool.Put]. Only a
// pool that has run out of [StreamPoolConfig].Spares hands out one that is in use.
func (p *StreamPool) Acquire(ctx context.Context) (*Stream, error) {
	// Only the first in line polls, so that waiters cost one core and no newcomer overtakes a sleeper.
	first := p.acquiring.Add(1) == 1
	defer p.acquiring.Add(-1)
	for first && p.expectsShortTasks() && ctx.Err() == nil {
		if s, err := p.TryAcquire(); s != nil || err != nil {
			return s, err
		}
		runtime.Gosched()
	}
	for {
		s, changed, err := p.tryAcquire(true)
		if s != nil || err != nil {
			return s, err
		}
		select {
		case <-changed:
		case <-time.After(reclaim.LongestNap): // nothing announces the end of a member's capture
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// shortTask is how long Acquire polls after a stream was handed out. A sleeping thread hears of a
// task's end up to half a millisecond late, which only a short task notices.
const shortTask = 2 * time.Millisecond

// expectsShortTasks is never true of the CPU device, whose tasks need the core that would poll.
func (p *StreamPool) expectsShortTasks() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.device.impl().HostAccessible() && slices.ContainsFunc(p.members, func(m *poolMember) bool {
		return time.Since(m.handedOut) < shortTask
	})
}

// TryAcquire is Acquire that returns nil, and no error, where it would wait.
func (p *StreamPool) TryAcquire() (*Stream, error) {
	s, _, err := p.tryAcquire(false)
	return s, err
}

func (p *StreamPool) tryAcquire(watch bool) (*Stream, <-chan struct{}, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	m, err := p.choose()
	if err == nil && m.load > 0 {
		m, err = p.spareIfStalled()
	}
	if err == nil && m != nil {
		m.holders++
		p.handOut(m)
		return m.stream, nil, nil
	}
	if watch && err == nil {
		for _, m := range p.all() {
			err = cmp.Or(err, p.watch(m))
		}
	}
	return nil, p.changed, fault.During("acquire pool stream", err)
}

func (p *StreamPool) all() []*poolMember { return slices.Concat(p.members, p.spares) }

// How long after the last task's start a pool counts as stalled. Behind a closed gate or a kernel that
// polls, that is likely. Otherwise the time doubles with each busy spare, so that long tasks get few.
const (
	likelyStall   = 20 * time.Millisecond
	unlikelyStall = 10 * time.Second
)

// spareIfStalled returns a spare if the busy streams may be waiting for the caller, and otherwise nil.
func (p *StreamPool) spareIfStalled() (*poolMember, error) {
	if p.config.Spares == 0 {
		return nil, nil
	}
	var lastStart time.Time // stays zero if only tasks that are being called hold streams: the caller may be one
	for _, m := range p.all() {
		if m.load > 0 && m.holders == 0 && m.handedOut.After(lastStart) {
			lastStart = m.handedOut
		}
	}
	var best *poolMember
	busy := 0
	for _, m := range p.spares {
		busy += min(m.load, 1)
		if best == nil || cmp.Or(m.holders-best.holders, m.load-best.load) < 0 {
			best = m
		}
	}
	patience, exhausted := unlikelyStall<<min(busy, 16), busy == p.config.Spares
	if stall.Possible() {
		if patience = likelyStall; exhausted {
			patience = 0
		}
	}
	switch {
	case time.Since(lastStart) < patience:
		return nil, nil
	case busy < len(p.spares) || exhausted:
		return best, nil
	}
	m, err := p.newMember(fmt.Sprintf("pool spare %d", len(p.spares)))
	if err == nil {
		p.spares = append(p.spares, m)
	}
	return m, err
}

// watch has the end of a member's present work announced. The caller holds mu.
func (p *StreamPool) watch(m *poolMember) error {
	if m.watched || m.load == 0 || m.holders > 0 || m.stream.IsCapturing() {
		return nil
	}
	_, err := submit.WhenDone(m.stream.impl(), func(error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		m.watched = false
		p.announce()
	}, false)
	m.watched = err == nil
	return err
}

// Put gives back an acquired stream. It counts as busy until its work is done.
func (p *StreamPool) Put(s *Stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.all() {
		if m.stream == s {
			m.holders, m.lastBusy = max(m.holders-1, 0), time.Now()
		}
	}
	p.announce()
}

func (p *StreamPool) announce() {
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *StreamPool) handOut(m *poolMember) {
	p.stats.Requests++
	now := time.Now()
	m.request, m.lastBusy, m.handedOut = p.stats.Requests, now, now
}

// choose returns the least loaded member, which is new if all are busy and the pool may grow.
func (p *StreamPool) choose() (*poolMember, error) {
	if err := p.survey(); err != nil {
		return nil, err
	}
	// Idle streams take turns, but only the first Size of them: the rest must be able to retire.
	best := slices.MinFunc(p.members[:p.config.Size], func(a, b *poolMember) int {
		return cmp.Or(a.load-b.load, a.request-b.request)
	})
	for _, m := range p.members[p.config.Size:] {
		if m.load < best.load {
			best = m
		}
	}
	if best.load == 0 || len(p.members) == p.config.MaxSize {
		return best, nil
	}
	added, err := p.add()
	if err == nil {
		p.stats.Grown++
	}
	return added, err
}

// survey measures every member, retires those that are not needed and replaces closed ones.
func (p *StreamPool) survey() error {
	if p.closed {
		return errPoolClosed
	}
	size := len(p.members)
	p.members, p.spares = p.sift(p.members, p.config.Size), p.sift(p.spares, 0)
	p.stats.Shrunk += size - len(p.members)
	for len(p.members) < p.config.Size {
		if _, err := p.add(); err != nil {
			return err
		}
	}
	return nil
}

// sift measures members, and retires the closed ones and those after the first few that have long been idle.
func (p *StreamPool) sift(members []*poolMember, few int) []*poolMember {
	now := time.Now()
	for i, m := range slices.Backward(members) {
		if m.load = m.measure(); m.load > 0 {
			m.lastBusy = now
		}
		if surplus := i >= few && now.Sub(m.lastBusy) >= p.config.IdleTime; surplus || m.stream.Closed() {
			members = slices.Delete(members, i, i+1)
			p.config.Retire(m.stream)
		}
	}
	return members
}

// measure returns 0 for a free stream, else about how many operations it has yet to finish.
func (m *poolMember) measure() int {
	load := m.stream.impl().Queue().Unfinished()
	if m.holders > 0 {
		return max(load, 1)
	}
	return load
}

func (p *StreamPool) newMember(name string) (*poolMember, error) {
	s, err := p.device.NewStream(StreamConfig{Priority: p.config.Priority, NonBlocking: true, Name: name})
	if err != nil {
		return nil, err
	}
	return &poolMember{stream: s, lastBusy: time.Now()}, nil
}

func (p *StreamPool) add() (*poolMember, error) {
	m, err := p.newMember(fmt.Sprintf("pool %d", len(p.members)))
	if err != nil {
		return nil, err
	}
	p.members = append(p.members, m)
	p.stats.PeakSize = max(p.stats.PeakSize, len(p.members))
	return m, nil
}

// Stats measures the pool.
func (p *StreamPool) Stats() (StreamPoolStats, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.survey(); err != nil {
		return StreamPoolStats{}, fault.During("stream pool statistics", err)
	}
	stats := p.stats
	stats.Size = len(p.members)
	for _, m := range p.members {
		stats.Outstanding = append(stats.Outstanding, m.load)
		stats.Busy += min(m.load, 1)
	}
	return stats, nil
}

// Synchronize waits for the work queued so far on all the pool's streams.
func (p *StreamPool) Synchronize(ctx context.Context) error {
	p.mu.Lock()
	members, err := p.all(), queue.CheckHostWait()
	if p.closed {
		err = errPoolClosed
	}
	p.mu.Unlock()
	for i := 0; i < len(members) && err == nil; i++ {
		err = members[i].stream.impl().Queue().Drain(ctx)
	}
	return fault.During("synchronize stream pool", err)
}

// Close closes the pool and retires its streams. Their queued work still runs.
func (p *StreamPool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range p.all() {
		p.config.Retire(m.stream)
	}
	p.members, p.spares, p.closed = nil, nil, true
	p.announce()
}
