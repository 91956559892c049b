package xpuruntime

import (
	"slices"
	"sync"
)

// ledger guards the bookkeeping that streams share: allocations, fences, events and open
// captures. There is one for all devices, because a copy or a wait may join any two.
//
// It is never held across a driver call, so Free and Close cannot block. docs/architecture.md
// gives the order in which locks are taken.
var ledger struct {
	sync.Mutex
	devices  []*Device
	queues   []*queue
	captures []*capture
}

func liveQueues() []*queue {
	ledger.Lock()
	defer ledger.Unlock()
	return slices.Clone(ledger.queues)
}

// without returns items less the one given.
func without[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(items, func(other T) bool { return other == item })
}
