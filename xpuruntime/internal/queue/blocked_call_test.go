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
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/faulty"
)

// jammable is a GPU whose queue somebody else can fill: fills, replays and records then block.
type jammable struct {
	*faulty.Device
	queueing driver.Queueing
	jam      sync.RWMutex
	queries  atomic.Int64 // those that found a stream idle
}

type jammableStream struct {
	driver.Stream
	device *jammable
}

func (d *jammable) Queueing() driver.Queueing                     { return d.queueing }
func (d *jammable) UsedByOthers() bool                            { return true }
func (d *jammable) ReplayCost(nodes []driver.Node) (slots, _ int) { return len(nodes), 1 }
func (d *jammable) LegacyStream() driver.Stream                   { return jammableStream{d.Device.LegacyStream(), d} }

func (d *jammable) NewStream(priority int, nonBlocking bool) (driver.Stream, error) {
	s, err := d.Device.NewStream(priority, nonBlocking)
	return jammableStream{s, d}, err
}

func (s jammableStream) pass() driver.Stream {
	s.device.jam.RLock()
	defer s.device.jam.RUnlock()
	return s.Stream
}

func (s jammableStream) Fill(f *driver.Fill) error   { return s.pass().Fill(f) }
func (s jammableStream) Replay(g driver.Graph) error { return s.pass().Replay(g) }

func (s jammableStream) Query() (bool, error) {
	idle, err := s.Stream.Query()
	if idle {
		s.device.queries.Add(1)
	}
	return idle, err
}

func onJammable(t *testing.T, queueing driver.Queueing, test func(r *trial, d *jammable)) {
	ctx, cancel := context.WithTimeout(t.Context(), patience/3)
	defer cancel()
	r := &trial{T: t, ctx: ctx, backend: faulty.Wrap(openRaw(t, cpu.Backend))}
	d := &jammable{Device: r.backend, queueing: queueing}
	r.device = (*Device)(queue.NewDevice("jammable", 0, d))
	DetachBlockedCalls()
	defer queue.DetachBlocked.Store(false)
	defer r.finish()
	r.stream = r.newStream()
	test(r, d)
}

var smallQueues = driver.Queueing{Slots: 64, HardwareQueues: 1}

// jammed makes the driver block until the result is called.
func (d *jammable) jammed(r *trial) (free func()) {
	d.jam.Lock()
	free = sync.OnceFunc(d.jam.Unlock)
	r.atEnd(free)
	return free
}

// busy holds the stream up as another library's long kernel would, for long enough to fill it.
func busy(r *trial, s *Stream) (end func()) {
	semaphore, err := r.backend.NewHostSemaphore()
	r.check(err, queueOf(s).Raw().WaitHostSemaphore(semaphore))
	queueOf(s).SetExported(true) // and not for good, as Handle would have it
	r.atEnd(func() { queueOf(s).SetExported(false) })
	end = sync.OnceFunc(semaphore.Signal)
	r.atEnd(end)
	for start := time.Now(); time.Since(start) <= time.Duration(inner(r.device).Slots())*queue.FastestSlot; {
	}
	return end
}

func wantPending(r *trial, waits ...func(context.Context) error) {
	r.Helper()
	for i, wait := range waits {
		ctx, cancel := context.WithTimeout(r.ctx, time.Millisecond)
		if err := wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
			r.Errorf("wait %d gave %v, not its context's error", i, err)
		}
		cancel()
	}
}

func TestACallThatAnotherLibraryBlocksKeepsItsPlaceAndItsArguments(t *testing.T) {
	onJammable(t, smallQueues, func(r *trial, d *jammable) {
		x, copied, other := r.filled(8, 1), r.filled(8, 0), r.newStream()
		r.check(r.stream.Synchronize(r.ctx))
		end, free, pattern := busy(r, r.stream), d.jammed(r), []byte{2}
		r.check(r.stream.Fill(x, pattern))
		pattern[0] = 3
		end()
		if idle, _ := r.stream.Query(); idle || !r.stream.Blocked() || !r.stream.Full() {
			r.Error("the stream does not show its blocked call")
		}
		wantPending(r, r.stream.WaitForDriver, r.stream.WaitForRoom, r.stream.Synchronize, r.device.Synchronize,
			func(ctx context.Context) error { return x.Read(ctx, Host(make([]byte, 8))) },
			x.WaitForDriver,
			func(ctx context.Context) error {
				_, err := x.Export(ctx, Consumer{Unordered: true})
				return err
			},
			func(ctx context.Context) error {
				_, err := other.Allocate(ctx, BufferSpec{Shape: []int{64 << 20}, DType: Uint8})
				return err
			})
		r.check(copied.WaitForDriver(r.ctx))
		free()
		r.check(r.stream.Copy(copied, x))
		r.expect(copied, 2)
	})
}

func TestGivingUpOnABlockedCallIsAnErrorIfAnotherLibraryHasItsMemory(t *testing.T) {
	for name, share := range map[string]func(*trial, *Buffer){
		"export": func(r *trial, b *Buffer) {
			export, err := b.Export(r.ctx, Consumer{})
			r.check(err)
			r.atEnd(export.Close)
		},
		"address": func(r *trial, b *Buffer) {
			_, err := b.Address()
			r.check(err)
		},
	} {
		for _, replayed := range []bool{false, true} {
			onJammable(t, smallQueues, func(r *trial, d *jammable) {
				x := r.filled(8, 1)
				queue := func() error { return r.stream.Fill(x, []byte{2}) }
				if replayed {
					graph, err := NewGraphCapture(r.stream, nil, GraphConfig{})
					r.check(err, graph.Begin(), queue(), graph.End())
					defer graph.Close()
					queue = func() error { return graph.Replay(nil) }
				}
				share(r, x)
				r.check(r.stream.Synchronize(r.ctx))
				end, free := busy(r, r.stream), d.jammed(r)
				r.check(queue())
				end()
				ctx, cancel := context.WithCancel(r.ctx)
				cancel()
				if err := r.stream.WaitForDriver(ctx); !errors.Is(err, ErrRuntime) || errors.Is(err, context.Canceled) {
					r.Errorf("%s, replayed %v: got %v", name, replayed, err)
				}
				free()
				r.check(r.stream.WaitForDriver(r.ctx))
				r.expect(x, 2)
			})
		}
	}
}

func TestTheLegacyStreamFollowsABlockedCall(t *testing.T) {
	onJammable(t, smallQueues, func(r *trial, d *jammable) {
		blocking, err := r.device.NewStream(StreamConfig{})
		r.check(err)
		r.atEnd(blocking.Release)
		x, copied, legacy := r.filled(8, 1), r.filled(8, 0), r.device.DefaultStream()
		r.check(r.stream.Synchronize(r.ctx))
		end, free := busy(r, blocking), d.jammed(r)
		r.check(blocking.Fill(x, []byte{2}))
		end()
		if !legacy.Full() || r.stream.Full() {
			r.Error("only the streams that follow the call should wait")
		}
		wantPending(r, legacy.WaitForRoom, legacy.Synchronize)
		free()
		r.check(legacy.Copy(copied, x))
		r.expect(copied, 2)
	})
}

func TestTheEventsOfABlockedReplayWaitForIt(t *testing.T) {
	onJammable(t, smallQueues, func(r *trial, d *jammable) {
		x, copied, other := r.filled(8, 1), r.filled(8, 0), r.newStream()
		event, err := r.device.NewEvent(EventConfig{Timing: true})
		r.check(err)
		defer event.Close()
		graph, err := NewGraphCapture(r.stream, nil, GraphConfig{})
		r.check(err, graph.Begin())
		defer graph.Close()
		for range 2 * smallQueues.Slots { // more than even an empty queue takes
			r.check(r.stream.Fill(x, []byte{2}))
		}
		r.check(r.stream.Record(event), graph.End(), r.stream.Synchronize(r.ctx))

		free := d.jammed(r)
		r.check(graph.Replay(nil))
		if done, _ := event.Query(); done {
			r.Error("the event has passed before the replay")
		}
		wantPending(r, event.Synchronize)
		r.check(other.WaitEvent(event), other.Copy(copied, x))
		wantPending(r, other.Synchronize)
		free()
		r.expect(copied, 2)
	})
}

func TestStreamsThatShareAHardwareQueueFillItTogether(t *testing.T) {
	onJammable(t, smallQueues, func(r *trial, d *jammable) {
		x, y, other, gate := r.filled(8, 0), r.filled(8, 0), r.newStream(), NewGate()
		defer gate.Open()
		r.check(r.stream.Synchronize(r.ctx), r.stream.WaitGate(gate), other.WaitGate(gate))
		for range smallQueues.Slots/2 + queue.SpareLoad/queue.SlotLoad {
			r.check(r.stream.Fill(x, []byte{1}), other.Fill(y, []byte{1}))
		}
		free := d.jammed(r)
		r.check(other.Fill(y, []byte{2}))
		wantPending(r, other.WaitForDriver)
		free()
		gate.Open()
		r.expect(y, 2)
	})
}

func TestSynchronousLaunchesRefuseToWaitForAGate(t *testing.T) {
	onJammable(t, driver.Queueing{Slots: 64, HardwareQueues: 1, Synchronous: true}, func(r *trial, _ *jammable) {
		far, gate := foreignStream(r), NewGate()
		defer gate.Open()
		r.check(far.WaitGate(gate))
		for _, err := range []error{r.stream.WaitGate(gate), r.stream.WaitStream(far)} {
			if !errors.Is(err, ErrRuntime) {
				r.Errorf("got %v, not a refusal", err)
			}
		}
		gate.Open()
		r.check(r.stream.WaitGate(gate), r.stream.WaitStream(far))
		r.expect(r.filled(8, 1), 1)
	})
}

func TestAWaitShowsTheSanitizerAnIdleStream(t *testing.T) {
	onJammable(t, driver.Queueing{Slots: 64, HardwareQueues: 1, Sanitized: true}, func(r *trial, d *jammable) {
		r.filled(8, 1)
		before := d.queries.Load()
		r.check(r.stream.Synchronize(r.ctx))
		if queue.ShowSanitizerAll(); d.queries.Load() == before {
			r.Error("no query found the stream idle")
		}
	})
}

func TestALibrarysStreamFollowsABlockedCallThatStillReturns(t *testing.T) {
	onJammable(t, smallQueues, func(r *trial, d *jammable) {
		x, theirs := r.filled(8, 1), r.newStream()
		queueOf(theirs).SetExported(true)
		defer queueOf(theirs).SetExported(false)
		handle := queueOf(theirs).Raw().Handle()
		inner(r.device).Handles()[handle] = queueOf(theirs)
		export, err := x.Export(r.ctx, Consumer{Stream: handle})
		r.check(err, r.device.Synchronize(r.ctx))
		defer export.Close()
		end, free := busy(r, r.stream), d.jammed(r)
		r.check(r.stream.Fill(x, []byte{2}))
		ctx, cancel := context.WithCancel(r.ctx)
		cancel()
		if err := r.stream.WaitForDriver(ctx); !errors.Is(err, ErrRuntime) {
			r.Errorf("giving up gave %v", err)
		}
		free()
		r.check(r.stream.WaitForDriver(r.ctx))
		wantPending(r, theirs.Synchronize)
		end()
		r.expect(x, 2)
	})
}
