package queue_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cpu"
)

// A shared device is a CPU device on which another library has streams, as it would on a GPU.
type shared struct {
	driver.Device
	*testing.T
	ctx     context.Context
	device  *Device
	streams sync.Map
}

// A theirStream fails the test if it is touched after its library has destroyed it.
type theirStream struct {
	driver.Stream
	on                   *shared
	destroyed, capturing atomic.Bool
	records              atomic.Int64
}

func succeed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newShared(t *testing.T) *shared {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	t.Cleanup(cancel)
	n := &shared{Device: succeed(cpu.Open(0)), T: t, ctx: ctx}
	n.device = (*Device)(queue.NewDevice("cpu", 0, n))
	return n
}

func (n *shared) ImportStream(handle uintptr) (driver.ForeignStream, error) {
	s, _ := n.streams.Load(handle)
	return driver.ForeignStream{Stream: s.(*theirStream), NonBlocking: true}, nil
}

func (n *shared) Locate(uintptr) (driver.MemoryKind, int, error) { return DeviceMemory, 0, nil }

func (n *shared) theirStream() *theirStream {
	s := &theirStream{Stream: succeed(n.NewStream(0, true)), on: n}
	n.streams.Store(s.Handle(), s)
	return s
}

func (n *shared) buffer(size int) *Buffer {
	return succeed(n.device.DefaultStream().Allocate(n.ctx, BufferSpec{Shape: []int{size}, DType: Uint8}))
}

func (n *shared) allocated() int64 { return n.device.Memory().Stats(DeviceMemory).Allocated }

// readBlocks reports whether reading the buffer has to wait.
func (n *shared) readBlocks(b *Buffer) bool {
	ctx, cancel := context.WithTimeout(n.ctx, 20*time.Millisecond)
	defer cancel()
	return errors.Is(b.Read(ctx, Host(make([]uint8, b.Bytes()))), context.DeadlineExceeded)
}

// stall queues work that the runtime does not know of, and returns what ends it.
func (s *theirStream) stall() (finish func()) {
	semaphore := succeed(s.on.NewHostSemaphore())
	succeed(0, s.Stream.WaitHostSemaphore(semaphore))
	finish = sync.OnceFunc(semaphore.Signal)
	s.on.Cleanup(finish)
	return finish
}

func (s *theirStream) touch() {
	if s.destroyed.Load() {
		s.on.Error("a destroyed stream was used")
	}
}

func (s *theirStream) Query() (bool, error) {
	s.touch()
	return s.Stream.Query()
}

func (s *theirStream) Record(event driver.Event) error {
	s.touch()
	s.records.Add(1)
	return s.Stream.Record(event)
}

func (s *theirStream) ForeignCapture() bool {
	s.touch()
	return s.capturing.Load()
}
