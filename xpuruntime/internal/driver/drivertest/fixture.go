package drivertest

import (
	"bytes"
	"context"
	"encoding/binary"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

// patience is how long a semaphore may stay unsignaled. A wait may take twice as long.
const patience = 5 * time.Second

var memoryKinds = []driver.MemoryKind{driver.DeviceMemory, driver.PinnedMemory, driver.ManagedMemory}

// fixture makes one subtest's objects, and releases them once their work has finished.
type fixture struct {
	*testing.T
	device driver.Device
	shared *kernels
	main   driver.Stream // non-blocking

	staging  []byte // pinned
	streams  []driver.Stream
	openers  []func()
	releases []func()
}

func newFixture(t *testing.T, device driver.Device, shared *kernels) *fixture {
	f := &fixture{T: t, device: device, shared: shared}
	t.Cleanup(f.release)
	f.main = f.stream(true)
	return f
}

func (f *fixture) run(name string, test func(*fixture)) {
	f.Run(name, func(t *testing.T) { test(newFixture(t, f.device, f.shared)) })
}

func (f *fixture) release() {
	for _, open := range f.openers {
		open()
	}
	for _, stream := range append(f.streams, f.device.LegacyStream()) {
		f.finish(stream)
	}
	for _, release := range slices.Backward(f.releases) {
		release()
	}
}

func (f *fixture) later(release func()) { f.releases = append(f.releases, release) }

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) stream(nonBlocking bool) driver.Stream {
	f.Helper()
	stream, err := f.device.NewStream(0, nonBlocking)
	f.must(err)
	f.streams = append(f.streams, stream)
	f.later(stream.Destroy)
	return stream
}

func (f *fixture) event(timing bool) driver.Event {
	f.Helper()
	event, err := f.device.NewEvent(timing)
	f.must(err)
	f.later(event.Destroy)
	return event
}

// mark returns an event recorded on the stream.
func (f *fixture) mark(stream driver.Stream) driver.Event {
	f.Helper()
	event := f.event(false)
	f.must(stream.Record(event))
	return event
}

// hold stalls the streams on one semaphore, until open is called.
func (f *fixture) hold(streams ...driver.Stream) (open func()) {
	f.Helper()
	semaphore, err := f.device.NewHostSemaphore()
	f.must(err)
	release := sync.OnceFunc(semaphore.Signal)
	stuck := make(chan []byte, 1)
	rescue := time.AfterFunc(patience, func() {
		stacks := make([]byte, 16<<10)
		stuck <- stacks[:runtime.Stack(stacks, true)]
		release()
	})
	open = sync.OnceFunc(func() {
		if !rescue.Stop() {
			f.Errorf("something waited for an unsignaled semaphore:\n%s", <-stuck)
		}
		release()
	})
	f.openers = append(f.openers, open)
	for _, stream := range streams {
		f.must(stream.WaitHostSemaphore(semaphore))
	}
	return open
}

func (f *fixture) deadline() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	f.later(cancel)
	return ctx
}

func (f *fixture) finish(stream driver.Stream) {
	f.Helper()
	f.must(f.mark(stream).Wait(f.deadline()))
}

// expectDone checks a stream or an event. Before it expects unfinished work, it lets a backend that
// ignored an ordering get ahead.
func (f *fixture) expectDone(what string, it interface{ Query() (bool, error) }, want bool) {
	f.Helper()
	if !want {
		f.finish(f.stream(true))
	}
	if done, err := it.Query(); done != want || err != nil {
		f.Errorf("%s: Query() = %v, %v; want %v", what, done, err, want)
	}
}

func (f *fixture) allocate(kind driver.MemoryKind, size int64) uintptr {
	f.Helper()
	address, err := f.device.Allocate(kind, size)
	f.must(err)
	f.later(func() { f.must(f.device.Free(kind, address, size)) })
	return address
}

func (f *fixture) stage(size int) (data []byte, address uintptr) {
	if size > len(f.staging) {
		f.staging = hostmem.Bytes(f.allocate(driver.PinnedMemory, int64(size)), size)
	}
	return f.staging[:size], hostmem.Address(f.staging)
}

func (f *fixture) copy(stream driver.Stream, dst, src uintptr, size int) {
	f.Helper()
	c := driver.Linear(dst, src, int64(size))
	f.must(stream.Copy(&c))
}

// put and get move bytes on the main stream, and wait.
func (f *fixture) put(address uintptr, data []byte) {
	f.Helper()
	staged, from := f.stage(len(data))
	copy(staged, data)
	f.copy(f.main, address, from, len(data))
	f.finish(f.main)
}

func (f *fixture) get(address uintptr, size int) []byte {
	f.Helper()
	staged, to := f.stage(size)
	f.copy(f.main, to, address, size)
	f.finish(f.main)
	return bytes.Clone(staged)
}

func (f *fixture) expectBytes(what string, address uintptr, want []byte) {
	f.Helper()
	for i, got := range f.get(address, len(want)) {
		if got != want[i] {
			f.Errorf("%s: byte %d of %d is %d, want %d", what, i, len(want), got, want[i])
			return
		}
	}
}

func int32Bytes(values ...int32) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return data
}

// ints returns new device memory that holds the values.
func (f *fixture) ints(values ...int32) uintptr {
	f.Helper()
	address := f.allocate(driver.DeviceMemory, int64(4*len(values)))
	f.put(address, int32Bytes(values...))
	return address
}

func (f *fixture) expectInts(what string, address uintptr, want ...int32) {
	f.Helper()
	got := make([]int32, len(want))
	_, err := binary.Decode(f.get(address, 4*len(want)), binary.LittleEndian, got)
	if err != nil || !slices.Equal(got, want) {
		f.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// store queues the writing of one int32.
func (f *fixture) store(stream driver.Stream, address uintptr, value int32) {
	f.Helper()
	f.must(stream.Fill(&driver.Fill{Address: address, Count: 1, Pattern: int32Bytes(value)}))
}
