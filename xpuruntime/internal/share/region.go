package share

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/ipc"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

const streamName = "interprocess"

// A region is an allocation that other processes may map, under one id in all of them.
type region struct {
	id     ipc.ID
	memory *memory.Allocation
	pages  driver.SharedMemory

	cleared    access.Point // until then the pages may hold other buffers' bytes
	conversion hazard.Stamp // which the host's own loads and stores must not meet

	mustMove, registered bool
}

// The regions of this process, guarded by lock.State.
var (
	regionsByID     = map[ipc.ID]*region{}
	regionsByMemory = map[*memory.Allocation]*region{}
	writesLeft      []access.Point // to those that have ended here, and may live on elsewhere
)

func (r *region) registerLocked() {
	regionsByID[r.id], regionsByMemory[r.memory], r.registered = r, r, true
	ipc.Offer(r.id, r.send)
}

// addWritesLocked adds this process's unfinished writes of the region, and drops the points that are done.
func (r *region) addWritesLocked(work []access.Point) []access.Point {
	for _, use := range new(r.memory.All()).NearLocked() {
		if use.Write && use.Name != submit.OtherProcess {
			work = access.Latest(work, use.Point())
		}
	}
	return slices.DeleteFunc(work, access.Point.Done)
}

func (r *region) endLocked() {
	writesLeft = r.addWritesLocked(writesLeft)
	delete(regionsByID, r.id)
	delete(regionsByMemory, r.memory)
	ipc.Withdraw(r.id)
}

// findRegion returns the region with a reference to its memory, or nil.
func findRegion(id ipc.ID) *region {
	lock.State.Lock()
	defer lock.State.Unlock()
	r := regionsByID[id]
	if r != nil {
		r.memory.RefLocked()
	}
	return r
}

// send is the region's ipc.Source.
func (r *region) send(ctx context.Context, send func(ipc.Piece, int) error) error {
	if findRegion(r.id) == nil {
		return ipc.ErrStale
	}
	defer r.memory.Unref()
	if err := queue.WaitFor(ctx, r.cleared); err != nil {
		return err
	}
	span := r.pages.Span()
	piece := ipc.Piece{Total: span.Size(), Start: int(r.memory.Address() - span.Start), Bytes: r.memory.Size()}
	return r.pages.Export(func(fd int, size int64) error {
		piece.Size = size
		return send(piece, fd)
	})
}

// turns lets one goroutine at a time work on each key.
type turns[K comparable] map[K]chan struct{} // guarded by lock.State

func (t turns[K]) take(ctx context.Context, key K) (end func(), err error) {
	for {
		lock.State.Lock()
		earlier, own := t[key], make(chan struct{})
		if earlier == nil {
			t[key] = own
		}
		if lock.State.Unlock(); earlier == nil {
			return func() {
				lock.State.Lock()
				defer lock.State.Unlock()
				delete(t, key)
				close(own)
			}, nil
		}
		select {
		case <-earlier:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
