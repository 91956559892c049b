// Package conformance tests the public Go API, unchanged on every kind of device.
package conformance

import (
	"context"
	"errors"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// patience bounds a test's waits, so that a bug fails that test instead of hanging them all.
const patience = 30 * time.Second

var kernelNames = []string{"nop", "increment", "store", "append", "add", "countDown"}

const kernelSource = `
__global__ void nop() {}
__global__ void increment(int* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += 1;
}
__global__ void store(int* x, int value) { *x = value; }
// Shifts a decimal digit in, so the result spells the order in which launches ran.
__global__ void append(int* number, int digit) { *number = *number * 10 + digit; }
__global__ void add(const int* x, const int* y, int* sum) { *sum = *x + *y; }
__global__ void countDown(int* x) { *x -= 1; }
`

var (
	oneThread   = xr.LaunchConfig{Grid: xr.Dim(1), Block: xr.Dim(1)}
	memoryKinds = []xr.MemoryKind{xr.DeviceMemory, xr.PinnedMemory, xr.ManagedMemory}
	modules     = map[*xr.Device]*xr.Module{}
)

// fixture is one test on one device. What its methods make is released when the test ends.
type fixture struct {
	*testing.T
	ctx    context.Context
	device *xr.Device
	stream *xr.Stream // non-blocking
	gates  []*xr.Gate

	endCheck func()
}

// onEachDevice runs test on the CPU and on the GPU, and checks that it has no race and leaks
// no memory.
func onEachDevice(t *testing.T, test func(f *fixture)) {
	for _, spec := range []string{"cpu", "cuda"} {
		t.Run(spec, func(t *testing.T) {
			defer reportPanic(t)
			if spec == "cuda" {
				requireGPU(t)
			}
			ctx, cancel := context.WithTimeout(context.Background(), patience)
			t.Cleanup(cancel)
			f := &fixture{T: t, ctx: ctx, device: must(xr.OpenDevice(spec))}
			if modules[f.device] == nil {
				modules[f.device] = must(f.device.Compile(ctx, xr.Source{Code: kernelSource, Names: kernelNames}))
			}
			f.endCheck = xr.CheckRaces(true)
			t.Cleanup(f.endCheck)
			before := f.allocated()
			t.Cleanup(func() { f.wantAllocated(before) })
			f.stream = f.newStream()
			defer f.openGates()
			test(f)
		})
	}
}

func requireGPU(t *testing.T) {
	if xr.CUDAAvailable() {
		return
	}
	if os.Getenv("XPURUNTIME_REQUIRE_GPU") == "1" {
		t.Fatal("XPURUNTIME_REQUIRE_GPU=1, but there is no CUDA device")
	}
	t.Skip("there is no CUDA device")
}

// check and must keep the steps of a test short. reportPanic makes their panic a failure.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func reportPanic(t *testing.T) {
	if cause := recover(); cause != nil {
		t.Errorf("%v\n%s", cause, debug.Stack())
	}
}

func errorOf[T any](_ T, err error) error { return err }

// allowRaces is for a test that races on purpose.
func (f *fixture) allowRaces() { f.Cleanup(xr.CheckRaces(false)) }

func (f *fixture) otherDevice() *xr.Device { return must(xr.OpenDevice("cpu:1")) }

func (f *fixture) newStream() *xr.Stream {
	return f.streamOn(f.device, xr.StreamConfig{NonBlocking: true})
}

func (f *fixture) streamOn(device *xr.Device, config xr.StreamConfig) *xr.Stream {
	stream := must(device.NewStream(config))
	f.Cleanup(stream.Release)
	return stream
}

func (f *fixture) newEvent(timing bool) *xr.Event {
	event := must(f.device.NewEvent(xr.EventConfig{Timing: timing}))
	f.Cleanup(event.Close)
	return event
}

// record returns a new event that is recorded on stream.
func (f *fixture) record(stream *xr.Stream, timing bool) *xr.Event {
	event := f.newEvent(timing)
	check(stream.Record(event))
	return event
}

// stall holds the streams behind a new gate.
func (f *fixture) stall(streams ...*xr.Stream) *xr.Gate {
	gate := xr.NewGate()
	f.gates = append(f.gates, gate)
	for _, stream := range streams {
		check(stream.WaitGate(gate))
	}
	return gate
}

func (f *fixture) openGates() {
	for _, gate := range f.gates {
		gate.Open()
	}
}

// own takes the result of a call that makes a Buffer.
func (f *fixture) own(buffer *xr.Buffer, err error) *xr.Buffer {
	check(err)
	f.Cleanup(buffer.Release)
	return buffer
}

func (f *fixture) zeros(kind xr.MemoryKind, dtype xr.DType, shape ...int) *xr.Buffer {
	return f.own(f.stream.Allocate(f.ctx, xr.BufferSpec{Shape: shape, DType: dtype, Kind: kind, Zero: true}))
}

func (f *fixture) ints(values ...int32) *xr.Buffer {
	return f.own(f.stream.ToDevice(f.ctx, xr.Host(values, len(values))))
}

func (f *fixture) part(buffer *xr.Buffer, start, stop int) *xr.Buffer {
	return f.own(buffer.Slice(xr.Range{Start: start, Stop: stop, Step: 1}))
}

func (f *fixture) kernel(name string) *xr.Kernel { return must(modules[f.device].Kernel(name)) }

func (f *fixture) compile(code string, names ...string) *xr.Module {
	module := must(f.device.Compile(f.ctx, xr.Source{Code: code, Names: names}))
	f.Cleanup(module.Close)
	return module
}

// run launches one thread of a kernel of kernelSource.
func (f *fixture) run(stream *xr.Stream, name string, args ...any) {
	check(stream.Launch(f.kernel(name), oneThread, args...))
}

func (f *fixture) newGraph(stream *xr.Stream, config xr.GraphConfig) *xr.GraphCapture {
	graph := must(xr.NewGraphCapture(stream, f.device, config))
	f.Cleanup(graph.Close)
	return graph
}

// capture returns the graph of what body queues on the fixture's stream.
func (f *fixture) capture(config xr.GraphConfig, body func(graph *xr.GraphCapture)) *xr.GraphCapture {
	graph := f.newGraph(f.stream, config)
	check(graph.Begin())
	body(graph)
	check(graph.End())
	return graph
}

func read[T xr.Number](f *fixture, buffer *xr.Buffer) []T {
	values := make([]T, buffer.Size())
	check(buffer.Read(f.ctx, xr.Host(values, buffer.Shape()...)))
	return values
}

func want[T comparable](f *fixture, what string, got, expected T) {
	f.Helper()
	if got != expected {
		f.Errorf("%s is %v, want %v", what, got, expected)
	}
}

func wantSlice[T comparable](f *fixture, what string, got []T, expected ...T) {
	f.Helper()
	if !slices.Equal(got, expected) {
		f.Errorf("%s is %v, want %v", what, got[:min(len(got), 32)], expected[:min(len(expected), 32)])
	}
}

func (f *fixture) wantInts(buffer *xr.Buffer, expected ...int32) {
	f.Helper()
	wantSlice(f, "the buffer", read[int32](f, buffer), expected...)
}

// wantError checks an error's kind, and that it names its operation and has these words.
func (f *fixture) wantError(err, kind error, words ...string) {
	f.Helper()
	var detail *xr.Error
	if !errors.Is(err, kind) || !errors.As(err, &detail) {
		f.Errorf("the error is %v, want one of kind %q", err, kind)
		return
	}
	if detail.Op == "" {
		f.Errorf("the error %q names no operation", err)
	}
	for _, word := range words {
		if !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(word)) {
			f.Errorf("the error %q lacks %q", err, word)
		}
	}
}

// wantBlocked checks that a wait lasts until its context ends.
func (f *fixture) wantBlocked(wait func(context.Context) error) {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.ctx, 20*time.Millisecond)
	defer cancel()
	if err := wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
		f.Errorf("the wait ended with %v, want it to time out", err)
	}
}

// eventually polls for something that the runtime does in the background.
func eventually(condition func() bool) bool {
	for deadline := time.Now().Add(10 * time.Second); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (f *fixture) allocated() (bytes int64) {
	for _, kind := range memoryKinds {
		bytes += f.device.Memory().Stats(kind).Allocated
	}
	return bytes
}

func (f *fixture) wantAllocated(bytes int64) {
	f.Helper()
	if err := f.device.Synchronize(f.ctx); err != nil {
		f.Error(err)
	}
	if !eventually(func() bool { return f.allocated() <= bytes }) {
		f.Errorf("%d bytes are allocated, want %d", f.allocated(), bytes)
	}
}
