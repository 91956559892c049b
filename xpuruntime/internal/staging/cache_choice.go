package staging

import "sync"

const (
	// firstTrials is how many uploads try the two ways in turn. The very first is often slow by itself.
	firstTrials = 4
	// retryEvery is how often the slower way is tried after that.
	retryEvery = 16
)

// cacheChoice learns whether large uploads should fill the ring through the processor's cache.
//
// That is a fifth faster where the ring stays in the cache, and a third slower where it does not.
// The cache's size does not tell which, since other virtual machines may be using it.
type cacheChoice struct {
	mu               sync.Mutex
	uploads          int
	cached, uncached float64 // recent rates, or 0
}

// best reports whether the cache is known to help.
func (c *cacheChoice) best() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.uncached > 0 && c.cached > c.uncached
}

// next is best for an upload that will be timed, and so sometimes gives the other way.
func (c *cacheChoice) next() bool {
	best := c.best()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.uploads++; c.uploads <= firstTrials {
		return c.uploads%2 == 0
	}
	return best != (c.uploads%retryEvery == 0)
}

// record trusts a fast upload more than a slow one, which anything may have held up.
func (c *cacheChoice) record(cached bool, rate float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := &c.uncached
	if cached {
		known = &c.cached
	}
	*known = max(rate, *known-(*known-rate)/4)
}
