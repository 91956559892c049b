package conformance

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

func (f *fixture) receive(done <-chan error) {
	f.Helper()
	select {
	case err := <-done:
		check(err)
	case <-f.ctx.Done():
		panic(f.ctx.Err())
	}
}

func TestCallbacksRunInOrderAndCostNoGoroutines(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		gate, goroutines := f.stall(f.stream), runtime.NumGoroutine()
		var order, expected []int
		for i := range 5000 {
			if i%50 == 0 {
				f.run(f.stream, "nop")
			}
			cancel := must(f.stream.WhenDone(func(error) { order = append(order, i) }))
			if i%3 != 0 {
				expected = append(expected, i)
			} else if !cancel() || cancel() {
				f.Error("a pending callback must be cancelled exactly once")
			}
		}
		if grown := runtime.NumGoroutine() - goroutines; grown > 5 {
			f.Errorf("the waits took %d goroutines", grown)
		}
		done := f.stream.Done()
		gate.Open()
		f.receive(done)
		wantSlice(f, "the order", order, expected...)
	})
}

func TestAWaitIsHeldUpByNoLaterOrUnrelatedWork(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		other, first := f.newStream(), f.stall(f.stream)
		event := f.record(f.stream, false)
		f.stall(f.stream, other)
		whole, unrelated, early := f.stream.Done(), other.Done(), event.Done()
		time.AfterFunc(20*time.Millisecond, first.Open) // long enough for the wait to sleep
		f.receive(early)
		f.receive(f.newEvent(false).Done())
		want(f, "the outcomes that came early", len(whole)+len(unrelated), 0)
		check(other.Close())
		f.wantError(<-other.Done(), xr.ErrClosed)
		f.openGates()
		f.receive(whole)
		f.receive(unrelated)
	})
}

func TestGoroutinesWaitOnSharedStreams(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		streams := []*xr.Stream{f.stream, f.newStream(), f.device.DefaultStream()}
		f.together(6, func(worker int) {
			for turn := range 200 {
				stream := streams[(worker+turn)%len(streams)]
				f.run(stream, "nop")
				event := must(stream.RecordEvent())
				must(event.WhenDone(func(error) {}))()
				f.receive(stream.Done())
				want(f, "the event's state", must(event.Query()), true)
				event.Close()
			}
		})
	})
}

func TestAPoolGivesTasksOnlyIdleStreams(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		pool := must(f.device.NewStreamPool(xr.StreamPoolConfig{Size: 1, MaxSize: 2, IdleTime: 10 * time.Millisecond}))
		defer pool.Close()
		// Each worker has its own counter, so that no task waits for another.
		counters := []*xr.Buffer{f.ints(0), f.ints(0), f.ints(0), f.ints(0)}
		check(f.stream.Synchronize(f.ctx))
		stalled := must(pool.Get(nil))
		f.stall(stalled)
		f.together(len(counters), func(worker int) {
			for range 25 {
				f.receive(must(pool.Submit(f.ctx, f.stream, func(s *xr.Stream) error {
					want(f, "whether the stalled stream was chosen", s == stalled, false)
					return s.Launch(f.kernel("increment"), oneThread, counters[worker], 1)
				})))
			}
		})
		for _, counter := range counters {
			f.wantInts(counter, 25)
		}

		f.stall(must(pool.Get(nil)))
		f.wantBlocked(func(ctx context.Context) error { return errorOf(pool.Acquire(ctx)) })
		f.wantBlocked(pool.Synchronize)
		f.openGates()
		want(f, "whether it shrank", eventually(func() bool { return must(pool.Stats()).Size == 1 }), true)
		pool.Close()
		f.wantError(errorOf(pool.Get(nil)), xr.ErrClosed)
		f.wantError(errorOf(f.device.NewStreamPool(xr.StreamPoolConfig{})), xr.ErrValue)
	})
}

func TestAStalledPoolResortsToItsSpares(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		pool := must(f.device.NewStreamPool(xr.StreamPoolConfig{Size: 1, Spares: 2}))
		defer pool.Close()
		used := map[*xr.Stream]bool{}
		for range 5 {
			s := must(pool.Acquire(f.ctx))
			used[s] = true
			f.stall(s)
			pool.Put(s)
		}
		want(f, "the streams used", len(used), 3)
		want(f, "the peak size", must(pool.Stats()).PeakSize, 1)
		f.openGates()
		check(pool.Synchronize(f.ctx))
		f.wantError(errorOf(f.device.NewStreamPool(xr.StreamPoolConfig{Size: 1, Spares: -1})), xr.ErrValue)
	})
}

func TestATaskGraphRunsFailsAndIsCaptured(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		x, y := f.ints(0), f.ints(0)
		var tasks xr.TaskGraph
		defer tasks.Close()
		var failure error
		add := func(name string, b *xr.Buffer, value int, after ...*xr.Task) *xr.Task {
			return must(tasks.Add(func(s *xr.Stream) error { f.run(s, name, b, value); return nil }, after...))
		}
		top := add("store", x, 1)
		left := add("append", x, 2, top)
		right := must(tasks.Add(func(*xr.Stream) error { return failure }, add("store", y, 3, top)))
		add("append", x, 4, left, right)
		add("append", y, 5, right)

		gate := f.stall(f.stream)
		check(tasks.Run(f.ctx, f.stream))
		gate.Open()
		f.wantInts(x, 124)
		f.wantInts(y, 35)

		graph := f.capture(xr.GraphConfig{}, func(*xr.GraphCapture) { check(tasks.Run(f.ctx, f.stream)) })
		failure = errors.New("refused")
		want(f, "whether the task's error came back", errors.Is(tasks.Run(f.ctx, f.stream), failure), true)
		f.wantInts(x, 12)
		f.wantInts(y, 3)
		check(graph.Replay(nil))
		f.wantInts(x, 124)
		f.wantError(errorOf(new(xr.TaskGraph).Add(nil, top)), xr.ErrValue)
	})
}

func TestAChannelPassesEveryItemOnce(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		channel := must(f.stream.NewChannel(f.ctx, xr.BufferSpec{Shape: []int{1}, DType: xr.Int32}, 3))
		defer channel.Release()
		f.wantBlocked(func(ctx context.Context) error {
			return channel.Consume(ctx, f.stream, func(*xr.Buffer) error { return nil })
		})
		sums := []*xr.Buffer{f.ints(0), f.ints(0), f.ints(0)}
		streams := []*xr.Stream{f.newStream(), f.newStream(), f.newStream(), f.newStream(), f.newStream()}
		var finished atomic.Int32
		f.together(len(streams), func(worker int) {
			s := streams[worker]
			for worker < len(sums) {
				err := channel.Consume(f.ctx, s, func(b *xr.Buffer) error {
					return s.Launch(f.kernel("add"), oneThread, b, sums[worker], sums[worker])
				})
				if err != nil {
					f.wantError(err, xr.ErrClosed)
					return
				}
			}
			for value := 1; value <= 200; value++ {
				check(channel.Produce(f.ctx, s, func(b *xr.Buffer) error { return s.Launch(f.kernel("store"), oneThread, b, value) }))
			}
			if finished.Add(1) == 2 {
				channel.Close()
			}
		})
		want(f, "the total", read[int32](f, sums[0])[0]+read[int32](f, sums[1])[0]+read[int32](f, sums[2])[0], 200*201)
	})
}

// counting yields ever longer batches, each full of its own number.
func counting(yield func([]xr.HostArray) bool) {
	for number := int32(0); ; number++ {
		values := make([]int32, 1+number*5000)
		for i := range values {
			values[i] = number
		}
		if !yield([]xr.HostArray{xr.Host(values)}) {
			return
		}
	}
}

func (f *fixture) incrementStage(s *xr.Stream, inputs []*xr.Buffer) ([]*xr.Buffer, error) {
	n := inputs[0].Size()
	return inputs, s.Launch(f.kernel("increment"), xr.LaunchConfig{Grid: xr.Dim(n/256 + 1), Block: xr.Dim(256)}, inputs[0], n)
}

func TestAPipelineYieldsInOrderUntilItIsStopped(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		for depth := 1; depth <= 4; depth++ {
			pipeline := xr.Pipeline{Stages: []xr.Stage{f.incrementStage, f.incrementStage}, Depth: depth, ReadAhead: depth%2 == 0}
			number := int32(0)
			for outputs, err := range pipeline.Map(f.ctx, f.stream, counting) {
				check(err)
				values := read[int32](f, outputs[0])
				outputs[0].Free()
				want(f, "the length, first and last", [3]int32{int32(len(values)), values[0], values[len(values)-1]},
					[3]int32{1 + number*5000, number + 2, number + 2})
				if number++; number == 12 {
					break
				}
			}
		}
	})
}

func TestAPipelineEndsWithItsFailureOrItsContext(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		drain := func(ctx context.Context, stage xr.Stage) (results int, last error) {
			pipeline := xr.Pipeline{Stages: []xr.Stage{f.incrementStage, stage}, Depth: 3}
			for outputs, err := range pipeline.Map(ctx, f.stream, counting) {
				if last = err; err == nil {
					results++
					outputs[0].Free()
				}
			}
			return results, last
		}
		refused := errors.New("refused")
		results, err := drain(f.ctx, func(_ *xr.Stream, inputs []*xr.Buffer) ([]*xr.Buffer, error) {
			if inputs[0].Size() > 20000 {
				return nil, refused
			}
			return inputs, nil
		})
		want(f, "the number of results", results, 4)
		if where, ok := errors.AsType[*xr.PipelineError](err); !ok || *where != (xr.PipelineError{Batch: 4, Stage: 1, Err: refused}) {
			f.Errorf("the error is %v", err)
		}
		f.wantBlocked(func(ctx context.Context) error {
			return errorOf(drain(ctx, func(s *xr.Stream, inputs []*xr.Buffer) ([]*xr.Buffer, error) {
				f.stall(s)
				return inputs, nil
			}))
		})
	})
}
