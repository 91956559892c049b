package queue_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/faulty"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

const patience = time.Minute

// A trial is one run of an operation on a new device, so that every cache starts empty.
type trial struct {
	*testing.T
	ctx     context.Context
	plan    faulty.Plan
	backend *faulty.Device
	device  *Device
	stream  *Stream
	closers []func()
	failed  string // the driver call that the plan hit
}

// TestEveryDriverCallMayFail fails the Nth driver call of each operation, for every N.
func TestEveryDriverCallMayFail(t *testing.T) {
	plans := []faulty.Plan{{Kind: ErrDevice}, {Kind: ErrOutOfMemory}, {Kind: ErrDevice, Lasting: true}}
	for _, b := range []*driver.Backend{cpu.Backend, cuda.Backend} {
		t.Run(b.Name, func(t *testing.T) {
			raw := openRaw(t, b)
			for name, operation := range operations {
				t.Run(name, func(t *testing.T) {
					var hit []string
					for _, plan := range plans {
						for plan.At = 1; ; plan.At++ {
							failed := runTrial(t, b, raw, plan, operation)
							if failed == "" {
								break
							}
							hit = append(hit, failed)
						}
					}
					if len(hit) == 0 {
						t.Error("the operation made no driver call")
					}
					t.Log(len(hit), "failures of", xslices.Distinct(hit))
				})
			}
		})
	}
}

// A backend may refuse for a moment: for a passing semaphore, or for memory that the cache holds.
func TestAPassingRefusalIsNoError(t *testing.T) {
	for _, kind := range []fault.Kind{ErrRuntime, ErrOutOfMemory} {
		runTrial(t, cpu.Backend, openRaw(t, cpu.Backend), faulty.Plan{}, func(r *trial) {
			g, x := r.newGraph(), r.filled(1, 1)
			r.check(g.Begin(), r.stream.Fill(x, []byte{2}))
			r.backend.Arm(faulty.Plan{At: 1, Kind: kind})
			r.check(g.End())
			if failed := r.backend.Disarm(); failed != "NewGraph" {
				r.fail("%q failed", failed)
			}
			r.backend.Arm(faulty.Plan{At: 1, Kind: ErrRuntime})
			r.newStream()
		})
	}
}

// No caller is left to hear of a failure in the background, so the device must stop instead.
func TestALastingFailureInTheBackground(t *testing.T) {
	raw := openRaw(t, cpu.Backend)
	r := &trial{T: t, ctx: t.Context(), backend: faulty.Wrap(raw)}
	r.device = (*Device)(queue.NewDevice("faulty", 0, r.backend))
	defer r.dismantle()
	r.stream = r.newStream()
	// The copy is staged on a CPU device's stream. That device stops, so it is one of this test's own.
	host := &trial{T: t, ctx: r.ctx, backend: faulty.Wrap(raw)}
	host.device = (*Device)(queue.NewDevice("host", 0, raw))
	defer host.dismantle()
	host.stream = host.newStream()
	dst, src := r.filled(1, 1), host.filled(1, 2)
	r.check(r.stream.Synchronize(r.ctx))
	gate := host.stall()
	r.check(host.stream.Copy(dst, src))
	r.backend.Arm(faulty.Plan{At: 1, Lasting: true, Kind: ErrOutOfMemory})
	gate.Open()
	for deadline := time.Now().Add(patience); semaphore.AnyUnsignaled() && time.Now().Before(deadline); {
		time.Sleep(reclaim.ShortestNap)
	}
	r.backend.Disarm()
	err := dst.Read(r.ctx, Host(make([]byte, 1)))
	if !errors.Is(err, ErrDevice) || !strings.Contains(err.Error(), "restart") || !strings.Contains(err.Error(), faulty.Cause) {
		t.Errorf("reading what was never copied gave %v", err)
	}
}

func openRaw(t *testing.T, b *driver.Backend) driver.Device {
	if _, err := b.Count(); err != nil {
		if os.Getenv("XPURUNTIME_REQUIRE_GPU") == "1" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
	raw, err := b.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

func runTrial(t *testing.T, b *driver.Backend, raw driver.Device, plan faulty.Plan, operation func(*trial)) string {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	r := &trial{T: t, ctx: ctx, plan: plan, backend: faulty.Wrap(raw)}
	// A backend of its own makes the real devices foreign to it, as a GPU and the CPU device are.
	r.device = (*Device)(queue.NewDevice("faulty-"+b.Name, 0, r.backend))
	defer r.finish()
	r.stream = r.newStream()
	operation(r)
	return r.failed
}

// attempt makes a call under the plan. If it fails, it must say why, and work when made again.
func (r *trial) attempt(call func() error) {
	r.Helper()
	r.backend.Arm(r.plan)
	err := call()
	r.failed = r.backend.Disarm()
	if err == nil {
		return
	}
	e, ours := errors.AsType[*Error](err)
	if !ours || r.failed == "" || e.Op == "" || e.Kind != r.plan.Kind || !strings.Contains(e.Message, faulty.Cause) {
		r.fail("the error does not name the operation and the cause: %#v", err)
	}
	r.check(call())
}

func (r *trial) fail(format string, args ...any) {
	r.Helper()
	r.Fatalf("%+v hit %s: %s", r.plan, r.failed, fmt.Sprintf(format, args...))
}

func (r *trial) check(errs ...error) {
	r.Helper()
	if err := errors.Join(errs...); err != nil {
		r.fail("%v", err)
	}
}

// atEnd has close called before the search for leaks.
func (r *trial) atEnd(close func()) { r.closers = append(r.closers, close) }

// finish checks that the device still works, and that closing all the trial's objects leaves nothing.
func (r *trial) finish() {
	defer r.dismantle()
	r.backend.Disarm()
	if !r.Failed() {
		probe := r.filled(1, 9)
		r.expect(probe, 9)
	}
	for _, close := range slices.Backward(r.closers) {
		close()
	}
	if r.Failed() {
		return
	}
	for deadline := time.Now().Add(patience / 6); ; time.Sleep(reclaim.ShortestNap / 4) {
		r.check(r.device.Synchronize(r.ctx), r.device.Memory().EmptyCache(r.ctx))
		live, cached := r.backend.Live(), r.cached()
		stray := queue.Stray()
		if live == cached && !stray {
			return
		}
		if time.Now().After(deadline) {
			r.fail("leaked: %+v are live and %+v cached, and stray semaphores, gates or captures: %v", live, cached, stray)
		}
	}
}

func (r *trial) newStream() *Stream {
	s, err := r.device.NewStream(StreamConfig{NonBlocking: true})
	r.check(err)
	r.atEnd(s.Release)
	return s
}

func (r *trial) newEvent(timing bool) *Event {
	e, err := r.device.NewEvent(EventConfig{Timing: timing})
	r.check(err)
	r.atEnd(e.Close)
	return e
}

func (r *trial) newGraph() *GraphCapture {
	g, err := NewGraphCapture(r.stream, nil, GraphConfig{})
	r.check(err)
	r.atEnd(g.Close)
	return g
}

// filled returns a buffer of bytes whose filling is queued on the trial's stream.
func (r *trial) filled(size int, value byte) *Buffer {
	return r.filledOn(r.stream, DeviceMemory, size, value)
}

func (r *trial) filledOn(s *Stream, kind MemoryKind, size int, value byte) *Buffer {
	b, err := s.Allocate(r.ctx, BufferSpec{Shape: []int{size}, DType: Uint8, Kind: kind})
	r.check(err)
	r.atEnd(b.Free)
	r.check(s.Fill(b, []byte{value}))
	return b
}

func (r *trial) expect(b *Buffer, want byte) {
	r.Helper()
	got := make([]byte, b.Size())
	r.check(b.Read(r.ctx, Host(got)))
	r.expectBytes(got, want)
}

func (r *trial) expectBytes(got []byte, want byte) {
	r.Helper()
	if strings.Count(string(got), string([]byte{want})) != len(got) {
		i := slices.IndexFunc(got, func(b byte) bool { return b != want })
		r.fail("byte %d is %d, not %d", i, got[i], want)
	}
}

var addSource = Source{Names: []string{"add"}, Code: "__global__ void add(unsigned char* x, int n) { *x += n; }"}

// add returns a call that adds n to the first byte of b, so that a repeated effect shows.
func (r *trial) add() func(b *Buffer, n any) error {
	m, err := r.device.Compile(r.ctx, addSource)
	r.check(err)
	r.atEnd(m.Close)
	return func(b *Buffer, n any) error {
		return r.stream.Launch(succeed(m.Kernel("add")), LaunchConfig{Grid: Dim(1), Block: Dim(1)}, b, n)
	}
}

// stall holds the trial's stream until the gate opens.
func (r *trial) stall() *Gate {
	gate := NewGate()
	r.atEnd(gate.Open)
	r.check(r.stream.WaitGate(gate))
	return gate
}

// capturing records work, and gives the capture up if that fails.
func capturing(g *GraphCapture, work func() error) error {
	err := g.Begin()
	if err == nil {
		err = work()
	}
	if err != nil {
		g.Abort()
		return err
	}
	return g.End()
}

// cached returns the streams and events that the device keeps for reuse.
func (r *trial) cached() faulty.Live {
	streams, events := inner(r.device).Cached()
	return faulty.Live{Streams: int64(streams), Events: int64(events)}
}

func (r *trial) dismantle() {
	inner(r.device).Dismantle()
	r.backend.Close()
}

func inner(d *Device) *queue.Device  { return (*queue.Device)(d) }
func queueOf(s *Stream) *queue.Queue { return (*queue.Stream)(s).Queue() }
