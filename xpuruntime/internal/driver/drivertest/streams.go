package drivertest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

func testStreams(f *fixture) {
	handles := map[uintptr]bool{f.device.LegacyStream().Handle(): true}
	for _, priority := range []int{-100, -1, 0, 100} {
		stream, err := f.device.NewStream(priority, priority%2 == 0)
		f.must(err)
		f.later(stream.Destroy)
		if handles[stream.Handle()] || stream.ForeignCapture() {
			f.Errorf("the stream of priority %d has a used handle, or is capturing", priority)
		}
		handles[stream.Handle()] = true
		f.expectDone("a new stream", stream, true)
	}
	if f.device.LegacyStream().ForeignCapture() {
		f.Error("the legacy stream reports a capture")
	}
}

func testEvents(f *fixture) {
	event, producer, x := f.event(false), f.stream(true), f.ints(1, 0)
	f.expectDone("never recorded", event, true)
	f.must(event.Wait(f.deadline()))
	f.must(f.main.WaitEvent(event))
	f.finish(f.main)

	open := f.hold(producer)
	f.store(producer, x, 2)
	f.must(producer.Record(event))
	f.expectDone("recorded behind a semaphore", event, false)
	f.must(f.main.WaitEvent(event))
	f.copy(f.main, x+4, x, 4)

	f.must(f.stream(true).Record(event))
	f.must(event.Wait(f.deadline()))
	f.expectDone("waiting for the earlier record", f.main, false)
	open()
	f.expectInts("copied after the wait", x, 2, 2)
	f.expectDone("a finished stream", f.main, true)
}

func testTiming(f *fixture) {
	const pause = 20 * time.Millisecond
	start, end := f.event(true), f.event(true)
	before := time.Now()
	f.must(f.main.Record(start))
	f.must(start.Wait(f.deadline()))
	time.Sleep(pause)
	f.must(f.main.Record(end))
	f.must(end.Wait(f.deadline()))
	longest := time.Since(before).Seconds() * 1000
	forward, err := end.Since(start)
	f.must(err)
	backward, err := start.Since(end)
	f.must(err)
	if forward < 0.9*pause.Seconds()*1000 || forward > 1.1*longest || backward >= 0 {
		f.Errorf("%v ms, and %v ms reversed, around a pause of %v within %v ms", forward, backward, pause, longest)
	}
}

func testCancelledWaits(f *fixture) {
	open := f.hold(f.main)
	event := f.mark(f.main)
	for name, wait := range map[string]func(context.Context) error{"Wait": event.Wait, "Synchronize": f.device.Synchronize} {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Millisecond)
		if err := wait(ctx); err != context.DeadlineExceeded {
			f.Errorf("%s behind a semaphore gave %v", name, err)
		}
		cancel()
	}
	open()
	f.must(event.Wait(f.deadline()))
	f.must(f.device.Synchronize(f.deadline()))
}

func testSleep(f *fixture) {
	blocking, err := f.device.NewBlockingEvent()
	f.must(err)
	defer blocking.Destroy()
	for name, event := range map[string]driver.Event{"an event": f.event(false), "a blocking event": blocking} {
		f.must(event.Sleep(f.deadline()))
		open := f.hold(f.main)
		f.must(f.main.Record(event))
		time.AfterFunc(5*time.Millisecond, open)
		f.must(event.Sleep(f.deadline()))
		f.expectDone(name+" that was slept for", event, true)
	}
}

func testSynchronize(f *fixture) {
	x := f.allocate(driver.DeviceMemory, 16<<20)
	streams := []driver.Stream{f.main, f.stream(false), f.device.LegacyStream()}
	open := f.hold(streams...)
	for i, stream := range streams {
		f.must(stream.Fill(&driver.Fill{Address: x + uintptr(i)<<22, Count: 4 << 20, Pattern: []byte{1}}))
	}
	time.AfterFunc(time.Millisecond, open)
	f.must(f.device.Synchronize(f.deadline()))
	for i, stream := range streams {
		f.expectDone(fmt.Sprint("stream ", i), stream, true)
	}
}

func testSemaphores(f *fixture) {
	a, b := f.stream(true), f.stream(true)
	openFirst := f.hold(a, b)
	afterFirst := f.mark(a)
	// These open, and may be recycled, before the streams get to them.
	for range 3 {
		f.hold(a, b)()
	}
	openLast := f.hold(b)
	f.expectDone("behind the first semaphore", afterFirst, false)
	openFirst()
	f.finish(a)
	f.expectDone("behind the last semaphore", b, false)
	openLast()
	f.finish(b)
}

// testSemaphoreBlocksNoCall makes each call on a held stream or beside one. The fixture reports any
// that waits for the semaphore.
func testSemaphoreBlocksNoCall(f *fixture) {
	behindSemaphore := func(name string, prepare func(f *fixture) (call func())) {
		f.run(name, func(f *fixture) {
			call := prepare(f)
			f.hold(f.main)
			call()
			f.expectDone("the held stream", f.main, false)
		})
	}
	behindSemaphore("Allocate", func(f *fixture) func() {
		return func() {
			for _, kind := range memoryKinds {
				f.allocate(kind, 8<<20)
			}
		}
	})
	behindSemaphore("Map", func(f *fixture) func() {
		return func() { f.mapPiece(f.reserve(f.device.PageSize()), f.device.PageSize()) }
	})
	behindSemaphore("Destroy", func(f *fixture) func() {
		return func() {
			stream, err := f.device.NewStream(0, true)
			f.must(err)
			stream.Destroy()
			event, err := f.device.NewEvent(true)
			f.must(err)
			event.Destroy()
		}
	})
	behindSemaphore("ManyStreams", func(f *fixture) func() {
		return func() {
			for range 150 {
				f.stream(true)
			}
		}
	})
	behindSemaphore("Prefetch", func(f *fixture) func() {
		managed := f.allocate(driver.ManagedMemory, 1<<20)
		return func() {
			f.must(errors.Join(f.main.Prefetch(managed, 1<<20, false), f.main.Prefetch(managed, 1<<20, true)))
		}
	})
	for _, kind := range memoryKinds {
		behindSemaphore(fmt.Sprint("FillAndCopyTo", kind), func(f *fixture) func() {
			var sources []uintptr
			for _, from := range memoryKinds {
				sources = append(sources, f.allocate(from, 4096))
			}
			dst := f.allocate(kind, 4096)
			return func() {
				for length := 1; length <= 4; length++ {
					f.must(f.main.Fill(&driver.Fill{Address: dst, Count: 9, Pattern: noise(0, length)}))
				}
				for _, src := range sources {
					f.copy(f.main, dst, src, 4096)
					f.must(f.main.Copy(&driver.Copy{Dst: pitched(dst, 7, 70), Src: pitched(src, 13, 52), Width: 5, Height: 3, Depth: 6}))
				}
			}
		})
	}
	for name, conditional := range map[string]bool{"Graph": false, "ConditionalGraph": true} {
		behindSemaphore(name, func(f *fixture) func() {
			x := f.ints(1)
			node := f.appendNode(x, 1)
			if conditional {
				node = driver.Node{Kind: driver.IfNode, Flag: x, Body: []driver.Node{node}}
			}
			return func() {
				f.must(f.main.Replay(f.graph(node)))
			}
		})
	}
}

func testLegacyFollowsBlocking(f *fixture) {
	legacy, blocking, x := f.device.LegacyStream(), f.stream(false), f.ints(1, 0)
	openUnrelated := f.hold(f.stream(true))
	f.finish(legacy)
	openUnrelated()

	open := f.hold(blocking)
	f.store(blocking, x, 2)
	f.expectDone("a record on the legacy stream", f.mark(legacy), false)
	f.copy(legacy, x+4, x, 4)
	f.expectInts("seen from a non-blocking stream", x, 1, 0)
	open()
	f.finish(legacy)
	f.expectInts("copied on the legacy stream", x, 2, 2)
}

func testBlockingFollowsLegacy(f *fixture) {
	legacy, blocking, producer, x := f.device.LegacyStream(), f.stream(false), f.stream(true), f.ints(1, 0)
	open := f.hold(producer)
	f.store(producer, x, 2)
	f.must(legacy.WaitEvent(f.mark(producer)))
	f.expectDone("a record on a blocking stream", f.mark(blocking), false)
	f.copy(blocking, x+4, x, 4)
	open()
	f.finish(blocking)
	f.expectInts("copied on the blocking stream", x, 2, 2)
}

func testLegacyAnswersForBlocking(f *fixture) {
	legacy, blocking := f.device.LegacyStream(), f.stream(false)
	f.finish(legacy)
	f.hold(f.main)
	f.expectDone("beside a non-blocking stream", legacy, true)
	open := f.hold(blocking)
	f.expectDone("beside a blocking stream", legacy, false)
	open()
	f.finish(blocking)
	f.expectDone("afterwards", legacy, true)
}

// onFreshThread makes a call on a thread that ends with it, so no state carries over to the next.
func onFreshThread(call func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- call()
	}()
	return <-result
}

func testFreshThreads(f *fixture) {
	var users sync.WaitGroup
	var counters []uintptr
	for _, stream := range []driver.Stream{f.stream(true), f.stream(false), f.device.LegacyStream()} {
		x, event, ctx := f.ints(9, 9), f.event(false), f.deadline()
		launch, graph := f.appendNode(x, 2).Launch, f.graph(f.appendNode(x, 3))
		counters = append(counters, x)
		users.Go(func() {
			linear := driver.Linear(x+4, x, 4)
			for i, call := range []func() error{
				func() error { return stream.Fill(&driver.Fill{Address: x, Count: 8, Pattern: []byte{0}}) },
				func() error { return stream.Write(x, int32Bytes(1)) },
				func() error { return stream.Launch(&launch) },
				func() error { return stream.Replay(graph) },
				func() error { return stream.Copy(&linear) },
				func() error { return stream.Record(event) },
				func() error { return stream.WaitEvent(event) },
				func() error { _, err := stream.Query(); return err },
				func() error { _, err := f.device.Available(); return err },
				func() error { return event.Wait(ctx) },
			} {
				if err := onFreshThread(call); err != nil {
					f.Errorf("call %d: %v", i, err)
				}
			}
		})
		f.Cleanup(users.Wait)
	}
	users.Wait()
	for _, x := range counters {
		f.expectInts("after one call from each thread", x, 123, 123)
	}
}
