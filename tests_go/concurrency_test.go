package conformance

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// together runs work on many goroutines and waits for them all.
func (f *fixture) together(count int, work func(worker int)) {
	var group sync.WaitGroup
	for worker := range count {
		group.Go(func() {
			defer reportPanic(f.T)
			work(worker)
		})
	}
	group.Wait()
}

func TestGoroutinesShareAStreamAnEventAndAGraph(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		number, event := f.ints(0), f.newEvent(false)
		graph := f.capture(xr.GraphConfig{}, func(*xr.GraphCapture) { f.run(f.stream, "increment", number, 1) })
		f.together(32, func(int) {
			for turn := range 100 {
				f.run(f.stream, "increment", number, 1)
				check(graph.Replay(f.stream))
				check(f.stream.Record(event))
				must(event.Query())
				if turn%25 == 0 {
					check(event.Synchronize(f.ctx))
				}
			}
		})
		f.wantInts(number, 32*100*2)
	})
}

// Each worker hands a value from stream to stream through blocks that it frees at once, while the
// others do the same on the same streams. Any reuse that comes too early spoils a count.
func TestBlocksPassSafelyAmongSharedStreams(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		streams := []*xr.Stream{f.stream, f.newStream(), f.streamOn(f.device, xr.StreamConfig{}), f.device.DefaultStream()}
		f.together(16, func(worker int) {
			random, stream := rand.New(rand.NewPCG(1, uint64(worker))), f.stream
			value := must(stream.ToDevice(f.ctx, xr.Host([]int32{int32(worker) * 1000}, 1)))
			defer func() { value.Free() }()
			for range 100 {
				previous := stream
				stream = streams[random.IntN(len(streams))]
				spec := xr.BufferSpec{Shape: []int{1}, DType: xr.Int32, Kind: memoryKinds[random.IntN(2)]}
				next := must(stream.Allocate(f.ctx, spec))
				check(stream.WaitStream(previous))
				check(stream.Copy(next, value))
				value.Free()
				value = next
				f.run(stream, "increment", value, 1)
			}
			f.wantInts(value, int32(worker)*1000+100)
		})
	})
}

func TestCapturesAndOtherWorkGoOnSideBySide(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		f.together(8, func(worker int) {
			stream := f.streamOn(f.device, xr.StreamConfig{NonBlocking: worker < 4})
			number := f.own(stream.ToDevice(f.ctx, xr.Host([]int32{0}, 1)))
			graph := must(xr.NewGraphCapture(stream, f.device, xr.GraphConfig{Mode: xr.CaptureGlobal}))
			defer graph.Close()
			for range 25 {
				if worker%2 == 0 {
					check(graph.Begin())
					f.run(stream, "increment", number, 1)
					check(graph.End())
					check(graph.Replay(stream))
					check(graph.Reset())
					continue
				}
				must(stream.Allocate(f.ctx, xr.BufferSpec{Shape: []int{1000}, DType: xr.Uint8, Kind: xr.PinnedMemory})).Free()
				f.run(stream, "increment", number, 1)
				must(stream.Query())
				check(f.device.Synchronize(f.ctx))
			}
			f.wantInts(number, 25)
		})
	})
}

func TestClosingRacesSafelyWithUse(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		for turn := range 60 {
			stream, event, buffer := f.newStream(), f.newEvent(turn%8 < 4), f.ints(0)
			graph := f.capture(xr.GraphConfig{}, func(*xr.GraphCapture) { f.run(f.stream, "increment", buffer, 1) })
			closeOne := []func(){stream.Release, event.Close, buffer.Free, graph.Close}[turn%4]
			f.together(4, func(worker int) {
				for calls := 0; ; calls++ {
					if worker < 2 && calls == 3 {
						closeOne()
					}
					for _, err := range []error{
						stream.Launch(f.kernel("increment"), oneThread, buffer, 1),
						graph.Replay(stream),
						stream.Record(event),
						f.stream.WaitEvent(event),
						event.Synchronize(f.ctx),
					} {
						if errors.Is(err, xr.ErrClosed) {
							return
						}
						check(err)
					}
				}
			})
		}
	})
}

func TestAKernelLoadsOnceOnASecondDevice(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		module := f.compile("__device__ int calls; __global__ void count() { atomicAdd(&calls, 1); }", "count")
		f.together(8, func(int) {
			check(f.streamOn(f.otherDevice(), xr.StreamConfig{}).Launch(must(module.Kernel("count")), oneThread))
		})
		check(f.otherDevice().Synchronize(f.ctx))
		f.wantInts(f.own(f.own(module.Symbol("calls", f.otherDevice())).View(xr.Int32)), 8)
	})
}

func TestLaunchArgsDoesNotAllocate(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		kernel, number := f.kernel("increment"), f.ints(0)
		launch := func() {
			config := xr.LaunchConfig{Grid: xr.Dim(1), Block: xr.Dim(32)}
			check(f.stream.LaunchArgs(kernel, &config, []xr.Arg{xr.BufferArg(number), xr.IntArg(1)}))
		}
		for range 3000 {
			launch()
		}
		want(f, "the number of allocations a launch", testing.AllocsPerRun(2999, launch), 0)
		f.wantInts(number, 6000)
	})
}

func TestClosedObjectsLeaveNoHeapOrGoroutinesBehind(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		// A gate costs a GPU some milliseconds, so patience bounds each wait and not their sum.
		f.ctx = context.WithoutCancel(f.ctx)
		patiently := func(wait func(context.Context) error) error {
			ctx, cancel := context.WithTimeout(f.ctx, patience)
			defer cancel()
			return wait(ctx)
		}
		kept := f.ints(0)
		churn := func(turns int) (heap int64, goroutines int) {
			for range turns {
				stream := must(f.device.NewStream(xr.StreamConfig{NonBlocking: true}))
				buffer := must(stream.Allocate(f.ctx, xr.BufferSpec{Shape: []int{1}, DType: xr.Int32, Zero: true}))
				graph, gate := must(xr.NewGraphCapture(stream, f.device, xr.GraphConfig{})), xr.NewGate()
				check(graph.Begin())
				f.run(stream, "add", kept, buffer, buffer)
				check(graph.End())
				check(stream.WaitGate(gate))
				check(graph.Replay(stream))
				event := must(stream.RecordEvent())
				check(f.stream.WaitEvent(event))
				graph.Close()
				event.Close()
				buffer.Free()
				check(stream.Close())
				gate.Open()
				check(patiently(f.stream.Synchronize))
			}
			check(patiently(f.device.Synchronize))
			check(patiently(func(ctx context.Context) error { return f.device.Memory().TrimCache(ctx, 0) }))
			runtime.GC()
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc), runtime.NumGoroutine()
		}
		// The memory pool keeps 40 kB for each of 16 streams to come, so fill that store first.
		for range 20 {
			stream := f.newStream()
			f.stall(stream)
			must(stream.Allocate(f.ctx, xr.BufferSpec{Shape: []int{1}, DType: xr.Int32, Zero: true})).Free()
		}
		f.openGates()
		const turns = 5000
		heapBefore, goroutinesBefore := churn(turns / 4)
		heap, goroutines := churn(turns)
		if !eventually(func() bool {
			heap, goroutines = churn(0)
			return heap-heapBefore < 100*turns && goroutines-goroutinesBefore < turns/20
		}) {
			f.Errorf("%d turns left %d bytes and %d goroutines", turns, heap-heapBefore, goroutines-goroutinesBefore)
		}
	})
}
