package memory

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// Spec is described at xpuruntime.BufferSpec.
type Spec struct {
	Shape []int
	DType dtype.Type
	Kind  driver.MemoryKind
	Zero  bool

	// Scratch says that the buffer serves an operation that must only queue, and so waits for no pile.
	Scratch bool
}

// TakeBuffer returns a new buffer for first use on s. It does not clear it.
func TakeBuffer(ctx context.Context, s *queue.Stream, spec Spec) (*Buffer, error) {
	size, err := checkSpec(s, spec)
	if err != nil {
		return nil, err
	}
	if Guarding.Load() && wantsGuards(s, spec, size) {
		return takeGuarded(ctx, s, spec, size)
	}
	block, err := takeBlockFor(ctx, s, spec, size)
	if err != nil {
		return nil, err
	}
	return newBuffer(s, spec, size, block), nil
}

func takeBlockFor(ctx context.Context, s *queue.Stream, spec Spec, size int) (block *pool.Block, err error) {
	if size > 0 && !spec.Scratch {
		if block = ManagerOf(s.Device()).pool.Cached(spec.Kind, int64(size), s.Queue().Timeline()); block == nil {
			block, err = takeFromPile(ctx, s.Queue(), spec.Kind, int64(size))
		}
	}
	if size > 0 && block == nil && err == nil {
		block, err = TakeBlock(ctx, s.Queue(), spec.Kind, size)
	}
	return block, err
}

func AllocateCached(s *queue.Stream, spec Spec) (*Buffer, error) {
	size, err := checkSpec(s, spec)
	if err != nil || spec.Zero || size == 0 || Guarding.Load() {
		return nil, fault.During("allocate", err)
	}
	block := ManagerOf(s.Queue().Device()).pool.Cached(spec.Kind, int64(size), s.Queue().Timeline())
	if block == nil {
		return nil, nil
	}
	return newBuffer(s, spec, size, block), nil
}

func TakeBlock(ctx context.Context, q *queue.Queue, kind driver.MemoryKind, size int) (*pool.Block, error) {
	if q.Device().HasBlockedCall() {
		if block := ManagerOf(q.Device()).pool.Cached(kind, int64(size), q.Timeline()); block != nil {
			return block, nil
		}
		if err := q.Device().OutwaitCalls(ctx); err != nil {
			return nil, err
		}
	}
	block, err := ManagerOf(q.Device()).pool.Allocate(ctx, kind, int64(size), q.Timeline())
	return block, q.Device().Note(err)
}

func checkSpec(s *queue.Stream, spec Spec) (size int, err error) {
	if s.Closed() {
		return 0, queue.ErrStreamClosed
	}
	if spec.Kind > driver.ManagedMemory {
		return 0, fault.New(fault.Value, "%d is no kind of memory; use DeviceMemory, PinnedMemory or ManagedMemory", spec.Kind)
	}
	return dtype.ByteSize(spec.Shape, spec.DType)
}

func newBuffer(s *queue.Stream, spec Spec, size int, block *pool.Block) *Buffer {
	both := new(struct {
		buffer Buffer
		memory Allocation
	})
	b, alloc := &both.buffer, &both.memory
	alloc.device, alloc.kind, alloc.handles = s.Queue().Device(), spec.Kind, 1
	b.memory, b.bytes, b.dtype, b.owner = alloc, size, spec.DType, true
	b.setShape(spec.Shape)
	if block != nil {
		alloc.Adopt(block, size)
		block.Home = s.Queue().Timeline()
		q := s.OrStandIn().Queue()
		if c := q.Capture(); c != nil {
			c.Recorder().(Recorder).NoteAllocation(q, alloc)
		}
	}
	return b
}
