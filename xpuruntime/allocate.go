package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
)

// BufferSpec describes a new buffer.
type BufferSpec struct {
	Shape []int
	DType DType
	Kind  MemoryKind
	// Zero clears the buffer, in the stream's order. Otherwise its contents are arbitrary.
	Zero bool
}

// Allocate returns a new buffer for use on any stream. It may be given memory that this stream's
// earlier work still uses; other streams then wait for that work by themselves.
//
// A buffer that is both allocated and freed within a capture is a temporary of that graph.
func (s *Stream) Allocate(ctx context.Context, spec BufferSpec) (*Buffer, error) {
	b, err := s.allocate(ctx, spec)
	return b, fault.During("allocate", err)
}

func (s *Stream) allocate(ctx context.Context, spec BufferSpec) (*Buffer, error) {
	size, err := s.checkSpec(spec)
	if err != nil {
		return nil, err
	}
	var block *pool.Block
	if size > 0 {
		if block, err = s.queue.takeBlock(ctx, spec.Kind, size); err != nil {
			return nil, err
		}
	}
	b := s.newBuffer(spec, size, block)
	if spec.Zero && size > 0 {
		if err := s.fill(ctx, b, []byte{0}, true); err != nil {
			b.Free()
			return nil, err
		}
	}
	return b, nil
}

// AllocateCached is Allocate that never blocks: it returns nil, and no error, where Allocate would
// have to call the driver.
func (s *Stream) AllocateCached(spec BufferSpec) (*Buffer, error) {
	size, err := s.checkSpec(spec)
	if err != nil || spec.Zero || size == 0 {
		return nil, fault.During("allocate", err)
	}
	block := s.queue.device.memory.pool.Cached(spec.Kind, int64(size), &s.queue.line)
	if block == nil {
		return nil, nil
	}
	return s.newBuffer(spec, size, block), nil
}

func (q *queue) takeBlock(ctx context.Context, kind MemoryKind, size int) (*pool.Block, error) {
	if q.device.backlog.blocked.Load() != nil {
		if block := q.device.memory.pool.Cached(kind, int64(size), &q.line); block != nil {
			return block, nil
		}
		if err := q.device.outwaitCalls(ctx); err != nil {
			return nil, err
		}
	}
	block, err := q.device.memory.pool.Allocate(ctx, kind, int64(size), &q.line)
	return block, q.device.note(err)
}

func (s *Stream) checkSpec(spec BufferSpec) (size int, err error) {
	if s.closed.Load() {
		return 0, errStreamClosed
	}
	if spec.Kind > ManagedMemory {
		return 0, fault.New(ErrValue, "%d is no kind of memory; use device, pinned or managed", spec.Kind)
	}
	return dtype.ByteSize(spec.Shape, spec.DType)
}

func (s *Stream) newBuffer(spec BufferSpec, size int, block *pool.Block) *Buffer {
	both := new(struct {
		buffer Buffer
		memory allocation
	})
	b, memory := &both.buffer, &both.memory
	memory.device, memory.kind, memory.handles = s.queue.device, spec.Kind, 1
	b.memory, b.bytes, b.dtype, b.owner = memory, size, spec.DType, true
	b.setShape(spec.Shape)
	if block != nil {
		memory.adopt(block, size)
		if lane := s.orStandIn().queue.lane.Load(); lane != nil {
			lane.noteAllocation(memory)
		}
	}
	return b
}

// Fill sets every item of b to pattern, which holds the bytes of one item.
func (s *Stream) Fill(b *Buffer, pattern []byte) error {
	err := s.checkBuffer(b)
	if err == nil && len(pattern) != b.dtype.Size() {
		err = fault.New(ErrValue, "the pattern has %d bytes, but an item of %s has %d", len(pattern), b.dtype, b.dtype.Size())
	}
	if err == nil {
		err = s.fill(context.Background(), b, pattern, false)
	}
	return fault.During("fill", err)
}

func (s *Stream) fill(ctx context.Context, b *Buffer, pattern []byte, initialises bool) error {
	return s.submit(ctx, func(w *work) error {
		w.kind, w.initialises = fillWork, initialises
		w.touch(b, true)
		w.fill = driver.Fill{Address: b.address(), Count: int64(b.bytes / len(pattern)), Pattern: append(w.fill.Pattern[:0], pattern...)}
		return nil
	})
}

// Prefetch queues the migration of managed memory to the stream's device, or to the host.
// It is only a hint, and a capture leaves it out.
func (s *Stream) Prefetch(b *Buffer, toHost bool) error {
	err := s.checkBuffer(b)
	if err == nil && b.Kind() != ManagedMemory {
		err = fault.New(ErrValue, "the buffer is %s memory; only managed memory migrates", b.Kind())
	}
	if err == nil && b.bytes > 0 {
		err = s.submit(context.Background(), func(w *work) error {
			w.kind, w.toHost = prefetchWork, toHost
			w.touch(b, false)
			return nil
		})
	}
	return fault.During("prefetch", err)
}
