package memory

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"

// An Observer hears of the changes to memory that no operation shows.
type Observer interface {
	// FreedLocked says that the allocation's block has gone back to the pool.
	FreedLocked(*Allocation)
	// ImportedLocked says that a new import's producer has ordered q after its own stream.
	ImportedLocked(b *Buffer, q *queue.Queue)
	// ReturnedLocked says that an import has gone back to its owner.
	ReturnedLocked(*Allocation)
}

var observer Observer // guarded by lock.State

// SetObserverLocked replaces the observer with o, which may be nil.
func SetObserverLocked(o Observer) { observer = o }
