package cpu

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/drivertest"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

func check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// made unwraps the result of a call that does not fail on a healthy device.
func made[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open() *device { return made(Open(0)).(*device) }

func allocate(t testing.TB, d *device, size int) (uintptr, []byte) {
	address := made(d.Allocate(driver.DeviceMemory, int64(size)))
	t.Cleanup(func() { _ = d.Free(driver.DeviceMemory, address, int64(size)) })
	return address, hostmem.Bytes(address, size)
}

func TestContract(t *testing.T) { drivertest.Run(t, open()) }

func TestOpenRefusesAbsentDevices(t *testing.T) {
	for _, index := range []int{-1, Count} {
		if _, err := Open(index); !errors.Is(err, fault.NoDevice) {
			t.Errorf("cpu:%d gave %v", index, err)
		}
	}
}

func TestUntouchedMemoryStillCounts(t *testing.T) {
	d := open()
	size := made(d.Available()) / 4
	for held := int64(0); held <= d.info.TotalMemory; held += size {
		address, err := d.Allocate(driver.DeviceMemory, size)
		if errors.Is(err, fault.OutOfMemory) {
			return
		}
		check(t, err)
		defer func() { check(t, d.Free(driver.DeviceMemory, address, size)) }()
	}
	t.Fatal("the device handed out more memory than it has")
}

func TestIdleStreamsHaveNoGoroutine(t *testing.T) {
	d := open()
	address, _ := allocate(t, d, 100)
	before := runtime.NumGoroutine()
	for i := range 100 {
		check(t, made(d.NewStream(0, i%2 == 0)).Write(address+uintptr(i), []byte{1}))
	}
	check(t, d.Synchronize(t.Context()))
	for deadline := time.Now().Add(time.Minute); runtime.NumGoroutine() > before; runtime.Gosched() {
		if time.Now().After(deadline) {
			t.Fatalf("%d goroutines remain", runtime.NumGoroutine()-before)
		}
	}
}

func TestAFullQueueBlocks(t *testing.T) {
	d := open()
	s, semaphore := made(d.NewStream(0, true)).(*stream), made(d.NewHostSemaphore())
	address, memory := allocate(t, d, 1)
	check(t, s.WaitHostSemaphore(semaphore))
	for range maxQueued - 1 {
		check(t, s.Write(address, []byte{1}))
	}
	done := make(chan error)
	go func() { done <- s.Write(address, []byte{2}) }()
	for s.finished.wakeAt.Load() == 0 {
		runtime.Gosched()
	}
	if queued := s.queued.Load(); queued != maxQueued {
		t.Fatalf("%d operations are queued", queued)
	}
	semaphore.Signal()
	check(t, <-done, d.Synchronize(t.Context()))
	if memory[0] != 2 {
		t.Fatal("the blocked write was lost")
	}
}

func TestQueueingDoesNotAllocate(t *testing.T) {
	d := open()
	s, event := made(d.NewStream(0, false)), made(d.NewEvent(true))
	address, _ := allocate(t, d, 64)
	f, c := &driver.Fill{Address: address, Count: 8, Pattern: []byte{1, 2}}, new(driver.Linear(address+32, address, 16))
	if n := testing.AllocsPerRun(200, func() {
		check(t, s.Fill(f), s.Copy(c), s.Record(event), d.legacy.WaitEvent(event))
		for idle := false; !idle; idle, _ = d.legacy.Query() {
			runtime.Gosched()
		}
	}); n != 0 {
		t.Fatalf("%v allocations a turn", n)
	}
}

func TestIdleStreamsKeepNoMemoryOfTheirBursts(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	d := open()
	address, _ := allocate(t, d, 64)
	streams, before := make([]driver.Stream, 200), heap()
	for i := range streams {
		streams[i] = made(d.NewStream(0, true))
		semaphore := made(d.NewHostSemaphore())
		check(t, streams[i].WaitHostSemaphore(semaphore))
		for range 500 {
			check(t, streams[i].Write(address, []byte{1}))
		}
		semaphore.Signal()
		check(t, d.Synchronize(t.Context()))
	}
	if grown := heap() - before; grown > 8<<20 {
		t.Errorf("%d idle streams hold %d bytes", len(streams), grown)
	}
	runtime.KeepAlive(streams)
}

func TestACancelledWaitLeavesNoWaiter(t *testing.T) {
	var c counter
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if (mark{&c, 1}).wait(ctx, nil) || len(c.waiters) != 0 || c.wakeAt.Load() != 0 {
		t.Fatalf("the wait succeeded, or left %d waiters", len(c.waiters))
	}
}

func TestLargeCopiesAndFills(t *testing.T) {
	const size = 20 << 20
	d := open()
	from, src := allocate(t, d, size)
	to, dst := allocate(t, d, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(src)
	for _, extents := range [][3]int64{{size - 9, 1, 1}, {3 << 20, 2, 2}, {1000, 70, 50}, {4, 100_000, 5}} {
		width, height, depth := extents[0], extents[1], extents[2]
		c := driver.Copy{
			Dst:   driver.Pitched{Address: to + 1, RowPitch: width + 3, SlicePitch: (width + 3) * (height + 1)},
			Src:   driver.Pitched{Address: from + 2, RowPitch: width + 1, SlicePitch: (width + 1) * height},
			Width: width, Height: height, Depth: depth,
		}
		want := bytes.Clone(dst)
		for z := range depth {
			for y := range height {
				copy(want[1+z*c.Dst.SlicePitch+y*c.Dst.RowPitch:][:width], src[2+z*c.Src.SlicePitch+y*c.Src.RowPitch:])
			}
		}
		check(t, d.legacy.Copy(&c), d.Synchronize(t.Context()))
		if !bytes.Equal(dst, want) {
			t.Errorf("the copy of %v is wrong", extents)
		}
	}
	for _, pattern := range [][]byte{{7}, {1, 2, 3}, {0, 0}, bytes.Clone(src[:3<<20])} {
		count, want := (size-9)/len(pattern), bytes.Clone(dst)
		copy(want[1:], bytes.Repeat(pattern, count))
		check(t, d.legacy.Fill(&driver.Fill{Address: to + 1, Count: int64(count), Pattern: pattern}), d.Synchronize(t.Context()))
		if !bytes.Equal(dst, want) {
			t.Errorf("the fill with %d bytes is wrong", len(pattern))
		}
	}
}

// The host waits for an event in the middle of a replay that cannot end until the host acts.
func TestGraphNodesRunBesideALoop(t *testing.T) {
	d := open()
	flag, _ := allocate(t, d, 4)
	event := made(d.NewEvent(true))
	g := made(d.NewGraph([]driver.Node{
		{Kind: driver.WhileNode, ID: 0, Flag: flag},
		{Kind: driver.EventNode, ID: 1, Event: event},
	}))
	fill(flag, 1, []byte{1})
	check(t, d.legacy.Replay(g), event.Wait(t.Context()))
	if made(d.legacy.Query()) {
		t.Fatal("the loop ended by itself")
	}
	fill(flag, 1, []byte{0})
	check(t, d.Synchronize(t.Context()))
}

func TestAFailedAssertEndsEveryWait(t *testing.T) {
	d, healthy := open(), open()
	image := made(d.Compile(t.Context(), driver.Source{Code: "__global__ void fail() { assert(blockDim.x == 0); }", Names: []string{"fail"}}))
	launch := &driver.Launch{Function: made(d.Load(image)).Functions()[0], Grid: [3]uint32{1, 1, 1}, Block: [3]uint32{1, 1, 1}}
	address, memory := allocate(t, d, 1)
	stalled, failing := made(d.NewStream(0, true)), made(d.NewStream(0, true))
	never, start := made(d.NewHostSemaphore()), made(d.NewHostSemaphore())
	event, inGraph := made(d.NewEvent(false)), made(d.NewEvent(true))
	g := made(d.NewGraph([]driver.Node{{Kind: driver.EventNode, Event: inGraph}}))
	check(t, stalled.WaitHostSemaphore(never), stalled.Record(event),
		failing.WaitHostSemaphore(start), failing.Launch(launch), failing.Write(address, []byte{1}), failing.Replay(g),
		healthy.legacy.WaitEvent(event), healthy.legacy.WaitEvent(inGraph))
	start.Signal()

	waited := event.Wait(t.Context())
	_, queried := failing.Query()
	_, allocated := d.Allocate(driver.DeviceMemory, 1)
	_, created := d.NewStream(0, true)
	for _, err := range []error{waited, queried, allocated, created, d.Synchronize(t.Context()), failing.Launch(launch)} {
		if failure, ok := errors.AsType[*fault.Error](err); !ok || !failure.Sticky || failure.Code != 710 {
			t.Errorf("got %v", err)
		}
	}
	check(t, healthy.Synchronize(t.Context()))
	if memory[0] != 0 {
		t.Error("work ran after the fault")
	}
}

func BenchmarkStream(b *testing.B) {
	d := open()
	s, event := made(d.NewStream(0, true)), made(d.NewEvent(false))
	address, _ := allocate(b, d, 8)
	f := &driver.Fill{Address: address, Count: 8, Pattern: []byte{1}}
	wait := func() { _, _ = s.Record(event), event.Wait(context.Background()) }
	b.Run("queue", func(b *testing.B) {
		for i := 1; b.Loop(); i++ {
			if _ = s.Fill(f); i%1000 == 0 {
				wait()
			}
		}
		wait()
	})
	b.Run("round trip", func(b *testing.B) {
		runtime.LockOSThread() // as a call from Python is
		defer runtime.UnlockOSThread()
		for b.Loop() {
			_ = s.Fill(f)
			wait()
		}
	})
}
