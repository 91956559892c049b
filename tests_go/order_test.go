package conformance

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// Both run until the host sets a flag. Only of poll does the runtime know that, so hold is just a long kernel.
const holdSource = `
__global__ void hold(const int* flag) { while (!*(const volatile int*)flag) {} }
__global__ void poll(const volatile int* flag) { while (!*flag) {} }
`

// keptModules are never unloaded, since a GPU would wait for a later test's hold.
var keptModules = map[[2]any]*xr.Module{}

func (f *fixture) kept(code string, names ...string) *xr.Module {
	key := [2]any{f.device, code + strings.Join(names, " ")}
	if keptModules[key] == nil {
		keptModules[key] = must(f.device.Compile(f.ctx, xr.Source{Code: code, Names: names}))
	}
	return keptModules[key]
}

// hold returns a function that holds a stream up with a kernel of holdSource, and one that ends those kernels.
func (f *fixture) hold(name string) (hold func(*xr.Stream), release func()) {
	kernel, flag := must(f.kept(holdSource, "hold", "poll").Kernel(name)), f.zeros(xr.PinnedMemory, xr.Int32, 1)
	f.stall(f.stream).Open() // a GPU's first gate loads code, which waits for running kernels
	view := must(flag.HostView(f.ctx))
	f.Cleanup(view.Close)
	release = func() { atomic.StoreInt32((*int32)(unsafe.Pointer(&view.Bytes()[0])), 1) }
	f.Cleanup(release)
	limit := time.AfterFunc(patience/3, release) // no context ends a call that is blocked in the driver
	f.Cleanup(func() {
		if !limit.Stop() {
			f.Error("the test was held up by its kernel")
		}
	})
	return func(s *xr.Stream) { check(s.Launch(kernel, oneThread, flag)) }, release
}

// byDefault has waits added for the rest of the test, as in a program that checks no races.
func (f *fixture) byDefault() { f.endCheck() }

// onEachDeviceByDefault is onEachDevice with no race check.
func onEachDeviceByDefault(t *testing.T, test func(f *fixture)) {
	onEachDevice(t, func(f *fixture) {
		f.byDefault()
		test(f)
	})
}

// settled returns a buffer that no work is pending on.
func (f *fixture) settled(values ...int32) *xr.Buffer {
	b := f.ints(values...)
	check(f.stream.Synchronize(f.ctx))
	return b
}

// The reader follows the writer, but not what the writer's stream has been held up by since.
func TestAnAddedWaitIsNeverEndless(t *testing.T) {
	for _, cause := range []string{"gate", "volatile", "unordered"} {
		for _, where := range []string{"same stream", "third stream", "legacy stream", "behind the legacy stream"} {
			t.Run(cause+"/"+where, func(t *testing.T) {
				onEachDeviceByDefault(t, func(f *fixture) {
					slow, releaseWriter := f.hold("hold")
					hold, release := f.hold(map[bool]string{true: "poll", false: "hold"}[cause == "volatile"])
					stall := func(s *xr.Stream) {
						switch cause {
						case "gate":
							release = f.stall(s).Open
						case "volatile":
							hold(s)
						default:
							hold(s.Unordered())
						}
					}
					x, sum, writer, reader := f.settled(0), f.settled(0), f.newStream(), f.newStream()
					third, blocking, legacy := f.newStream(), f.streamOn(f.device, xr.StreamConfig{}), f.device.DefaultStream()
					switch where {
					case "legacy stream":
						writer = blocking
					case "behind the legacy stream":
						writer = legacy
					}
					slow(writer)
					f.run(writer, "store", x, 7)
					switch where {
					case "same stream":
						stall(writer)
					case "third stream":
						stall(third)
						check(writer.WaitStream(third))
					case "legacy stream":
						stall(legacy)
					default:
						stall(blocking)
					}
					f.run(writer, "nop")
					f.run(reader, "add", x, x, sum)
					f.wantBlocked(reader.Synchronize)
					releaseWriter()
					f.wantInts(sum, 14)
					release()
				})
			})
		}
	}
}

func TestUnorderedWorkGetsNoWaitAndCausesNone(t *testing.T) {
	onEachDeviceByDefault(t, func(f *fixture) {
		x, y, other := f.settled(0), f.settled(0), f.newStream()
		gate := f.stall(f.stream)
		f.run(f.stream, "append", x, 1)
		f.run(other.Unordered(), "append", x, 2)
		f.run(f.stream.Unordered(), "append", y, 1)
		f.run(other, "append", y, 2)
		check(other.Synchronize(f.ctx))
		f.wantBlocked(func(ctx context.Context) error { return y.Read(ctx, xr.Host(make([]int32, 1))) })
		gate.Open()
		f.wantInts(x, 21)
		f.wantInts(y, 21)
	})
}

func TestAVolatileParameterIsUnorderedEvenFromTheCache(t *testing.T) {
	t.Setenv("XPURUNTIME_CACHE_DIR", t.TempDir())
	onEachDeviceByDefault(t, func(f *fixture) {
		for range 2 {
			module := f.compile(`__global__ void both(volatile int* free, int* kept) { *free = *free * 10 + 2; *kept = *kept * 10 + 2; }`, "both")
			f.wantOnlyFirstParameterUnordered(must(module.Kernel("both")))
		}
	})
}

func (f *fixture) wantOnlyFirstParameterUnordered(both *xr.Kernel) {
	x, spare, other := f.settled(0), f.settled(0), f.newStream()
	gate := f.stall(f.stream)
	f.run(f.stream, "append", x, 1)
	check(other.Launch(both, oneThread, x, spare))
	check(other.Synchronize(f.ctx))
	check(other.Launch(both, oneThread, spare, x))
	f.wantBlocked(other.Synchronize)
	gate.Open()
	f.wantInts(x, 212)
}

func TestALoadedKernelsSignatureMaySayVolatile(t *testing.T) {
	onEachDeviceByDefault(t, func(f *fixture) {
		if f.device.Kind() == "cpu" {
			f.Skip("the CPU device loads no PTX")
		}
		module := must(f.device.Load([]byte(storePTX), "store", "volatile int* out, int value"))
		defer module.Close()
		x, other := f.settled(0), f.newStream()
		gate := f.stall(f.stream)
		f.run(f.stream, "append", x, 1)
		check(other.Launch(must(module.Kernel("store")), oneThread, x, 2))
		check(other.Synchronize(f.ctx))
		gate.Open()
		f.wantInts(x, 21)
	})
}

const addressSource = `
struct Box { long long digit; int* number; };
__device__ void shift(int* number) { *number = *number * 10 + 2; }
__global__ void integer(unsigned long long address) { shift((int*)address); }
__global__ void field(Box box) { shift(box.number); }
__global__ void table(int* const* numbers) { shift(numbers[0]); }
__global__ void untyped(const unsigned long long* numbers) { shift((int*)numbers[0]); }
`

func TestWorkThatReachesABufferByItsAddressIsOrdered(t *testing.T) {
	names := []string{"integer", "field", "table", "untyped"}
	for _, name := range append(names, "param") {
		t.Run(name, func(t *testing.T) {
			onEachDeviceByDefault(t, func(f *fixture) {
				module, x, second, third := f.kept(addressSource, names...), f.settled(0, 0), f.newStream(), f.newStream()
				number := f.part(x, 1, 2)
				address := uint64(must(number.Address()))
				var argument any = address
				switch name {
				case "field":
					argument = xr.StructArg(binary.NativeEndian.AppendUint64(make([]byte, 8), address))
				case "table", "untyped":
					argument = f.own(f.stream.ToDevice(f.ctx, xr.Host([]uint64{address})))
				}
				reach := func() error { return second.Launch(must(module.Kernel(name)), oneThread, argument) }
				if name == "param" {
					param := must(xr.NewParam(xr.UintArg(uint64(must(f.settled(0).Address())))))
					graph := f.capture(xr.GraphConfig{}, func(*xr.GraphCapture) {
						check(f.stream.Launch(must(module.Kernel("integer")), oneThread, param))
					})
					check(graph.Replay(second))
					check(param.Set(xr.UintArg(address)))
					reach = func() error { return graph.Replay(second) }
				}
				check(f.device.Synchronize(f.ctx))

				first, later := f.stall(f.stream), f.stall(second)
				f.run(f.stream, "append", number, 1)
				check(reach())
				f.run(third, "append", number, 3)
				first.Open()
				f.wantBlocked(third.Synchronize)
				later.Open()
				f.wantInts(x, 0, 123)

				gate := f.stall(f.stream)
				f.run(f.stream, "append", number, 1)
				check(reach())
				f.wantBlocked(second.Synchronize)
				gate.Open()
				f.wantInts(x, 0, 12312)
			})
		})
	}
}

func TestATableWaitsForTheWorkThatANewBufferCarries(t *testing.T) {
	onEachDeviceByDefault(t, func(f *fixture) {
		kernel, other := must(f.kept(addressSource, "table").Kernel("table")), f.newStream()
		old, sum := f.settled(7), f.settled(0)
		gate := f.stall(f.stream)
		f.run(f.stream, "add", old, old, sum)
		old.Free()
		reused := f.own(f.stream.Allocate(f.ctx, xr.BufferSpec{Shape: []int{1}, DType: xr.Int32}))
		table := f.own(other.ToDevice(f.ctx, xr.Host([]uint64{uint64(must(reused.Address()))})))
		check(other.Launch(kernel, oneThread, table))
		f.wantBlocked(other.Synchronize)
		gate.Open()
		f.wantInts(sum, 14)
	})
}

func TestExternalCallsAreOrderedByWhatTheyDeclare(t *testing.T) {
	onEachDeviceByDefault(t, func(f *fixture) {
		x, y, sum := f.settled(0), f.settled(0), f.settled(0)
		theirs, reader, writer := f.newStream(), f.newStream(), f.newStream()
		gate := f.stall(f.stream)
		f.run(f.stream, "store", x, 7)
		check(theirs.External(f.ctx, nil, []*xr.Buffer{y}, func(uintptr) error { return nil }))
		check(theirs.Synchronize(f.ctx))

		// Unordered work stands in for the library's, of which the runtime hears nothing.
		check(theirs.External(f.ctx, []*xr.Buffer{x}, []*xr.Buffer{y}, func(uintptr) error {
			return theirs.Unordered().Launch(f.kernel("add"), oneThread, x, x, y)
		}))
		f.run(reader, "add", y, y, sum)
		f.run(writer, "store", x, 0)
		f.wantBlocked(reader.Synchronize)
		gate.Open()
		f.wantInts(sum, 28)
	})
}

func TestTheHostWaitsOnlyForWorkThatConflictsWithItsAccess(t *testing.T) {
	onEachDeviceByDefault(t, func(f *fixture) {
		pinned := f.zeros(xr.PinnedMemory, xr.Int32, 3)
		view := must(pinned.HostView(f.ctx))
		defer view.Close()
		items := unsafe.Slice((*int32)(unsafe.Pointer(&view.Bytes()[0])), 3)
		access := func(i int, write bool) func(context.Context) error {
			return func(ctx context.Context) error { return xr.WaitForHostAccess(ctx, xr.Host(items[i:i+1]), write) }
		}
		items[0] = 4
		gate := f.stall(f.stream)
		f.run(f.stream, "add", f.part(pinned, 0, 1), f.part(pinned, 0, 1), f.part(pinned, 1, 2))
		check(access(0, false)(f.ctx))
		check(access(2, true)(f.ctx))
		f.wantBlocked(access(0, true))
		f.wantBlocked(access(1, false))
		gate.Open()
		check(access(1, false)(f.ctx))
		want(f, "the sum", items[1], 8)
	})
}

func TestAProfileShowsAddedWaits(t *testing.T) {
	onEachDeviceByDefault(t, func(f *fixture) {
		x, sum, other := f.settled(0), f.settled(0), f.newStream()
		profile := must(xr.StartProfile(xr.ProfileConfig{}))
		defer profile.Close()
		gate := f.stall(f.stream)
		f.run(f.stream, "store", x, 7)
		f.run(other, "add", x, x, sum)
		f.run(other, "add", x, x, sum)
		gate.Open()
		check(f.device.Synchronize(f.ctx))
		profile.Stop()
		added := slices.DeleteFunc(must(profile.Timeline(f.ctx)).Spans, func(s xr.Span) bool { return !strings.Contains(s.Name, "added") })
		if len(added) != 1 || !strings.Contains(added[0].Name, "add after store") {
			f.Errorf("the added waits are %v", added)
		}
	})
}

func TestGoroutinesShareBuffersOnEveryKindOfStream(t *testing.T) {
	onEachDeviceByDefault(t, func(f *fixture) {
		const goroutines, turns = 8, 200
		counts, blocking := f.settled(0, 0), f.streamOn(f.device, xr.StreamConfig{})
		parts := []*xr.Buffer{f.part(counts, 0, 1), f.part(counts, 1, 2)}
		var group sync.WaitGroup
		for i := range goroutines {
			streams := []*xr.Stream{f.device.DefaultStream(), blocking, f.streamOn(f.device, xr.StreamConfig{}), f.newStream()}
			group.Go(func() {
				defer reportPanic(f.T)
				for turn := range turns {
					f.run(streams[(i+turn/3)%len(streams)], "increment", parts[turn%2], 1)
					if turn%50 == i {
						read[int32](f, parts[0])
					}
				}
			})
		}
		group.Wait()
		f.wantInts(counts, goroutines*turns/2, goroutines*turns/2)
	})
}
