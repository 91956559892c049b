package cpu

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/workers"
)

// waitSpin is about what it costs to sleep and be woken.
const waitSpin = 50 * time.Microsecond

// counter only rises, by one goroutine at a time.
type counter struct {
	value atomic.Uint64
	// moving says that a goroutine is at work on this counter, so that spinning may pay.
	moving atomic.Bool

	mu      sync.Mutex    // guards waiters, and stores to wakeAt
	wakeAt  atomic.Uint64 // the least value that a waiter wants, or 0
	waiters []*waiter
}

type waiter struct {
	value uint64
	woken chan struct{}
}

var spareWaiters = sync.Pool{New: func() any { return &waiter{woken: make(chan struct{}, 1)} }}

// advance adds one, and reports whether that woke a waiter.
func (c *counter) advance() bool {
	value := c.value.Add(1)
	if at := c.wakeAt.Load(); at == 0 || value < at {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropWaiters(func(w *waiter) bool {
		due := w.value <= value
		if due {
			w.woken <- struct{}{}
		}
		return due
	})
	return true
}

func (c *counter) dropWaiters(drop func(*waiter) bool) {
	c.waiters = slices.DeleteFunc(c.waiters, drop)
	var least uint64
	for _, w := range c.waiters {
		if least == 0 || w.value < least {
			least = w.value
		}
	}
	c.wakeAt.Store(least)
}

// mark is a value that a counter will reach. The zero mark has been reached.
type mark struct {
	counter *counter
	value   uint64
}

func (m mark) reached() bool { return m.counter == nil || m.counter.value.Load() >= m.value }

// wait reports whether m was reached before ctx ended or abandon was closed.
func (m mark) wait(ctx context.Context, abandon <-chan struct{}) bool {
	c := m.counter
	if runtime.NumCPU() > 1 {
		workers.Spin(waitSpin, func() bool { return m.reached() || !c.moving.Load() })
	}
	if m.reached() {
		return true
	}

	w := spareWaiters.Get().(*waiter)
	defer spareWaiters.Put(w)
	w.value = m.value
	c.mu.Lock()
	c.waiters = append(c.waiters, w)
	if at := c.wakeAt.Load(); at == 0 || w.value < at {
		c.wakeAt.Store(w.value)
	}
	c.mu.Unlock()

	// The counter may have passed before it could see wakeAt.
	if !m.reached() {
		select {
		case <-w.woken:
			return true
		case <-ctx.Done():
		case <-abandon:
		}
	}
	c.mu.Lock()
	c.dropWaiters(func(other *waiter) bool { return other == w })
	c.mu.Unlock()
	select {
	case <-w.woken:
	default:
	}
	return m.reached()
}
