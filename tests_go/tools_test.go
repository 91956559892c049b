package conformance

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

func TestEachSourceOfOrderPreventsARace(t *testing.T) {
	sources := map[string]func(f *fixture, first, second *xr.Stream, x *xr.Buffer){
		"event":       func(f *fixture, a, b *xr.Stream, _ *xr.Buffer) { check(b.WaitEvent(f.record(a, false))) },
		"stream wait": func(_ *fixture, a, b *xr.Stream, _ *xr.Buffer) { check(b.WaitStream(a)) },
		"host wait":   func(f *fixture, a, _ *xr.Stream, _ *xr.Buffer) { check(a.Synchronize(f.ctx)) },
		"device wait": func(f *fixture, _, _ *xr.Stream, _ *xr.Buffer) { check(f.device.Synchronize(f.ctx)) },
		"query":       func(_ *fixture, a, _ *xr.Stream, _ *xr.Buffer) { eventually(func() bool { return must(a.Query()) }) },
		"callback":    func(_ *fixture, a, _ *xr.Stream, _ *xr.Buffer) { check(<-a.Done()) },
		"read":        func(f *fixture, _, _ *xr.Stream, x *xr.Buffer) { read[int32](f, x) },
		"buffer wait": func(f *fixture, _, b *xr.Stream, x *xr.Buffer) { check(b.WaitBuffer(f.ctx, x)) },
	}
	for name, order := range sources {
		t.Run(name, func(t *testing.T) {
			onEachDevice(t, func(f *fixture) {
				x, other := f.ints(0), f.newStream()
				f.run(f.stream, "append", x, 1)
				f.wantError(other.Launch(f.kernel("append"), oneThread, x, 9), xr.ErrRace)
				order(f, f.stream, other, x)
				f.run(other, "append", x, 2)
				f.wantInts(x, 12)
			})
		})
	}
}

func TestARaceNamesBothAccessesAndTheRemedy(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		producer := f.streamOn(f.device, xr.StreamConfig{NonBlocking: true, Name: "producer"})
		consumer := f.streamOn(f.device, xr.StreamConfig{NonBlocking: true, Name: "consumer"})
		x, y := f.ints(1, 2), f.ints(3)
		_, file, line, _ := runtime.Caller(0)
		check(producer.Fill(x, make([]byte, 4)))
		err := consumer.Copy(y, f.part(x, 1, 2))
		f.wantError(err, xr.ErrRace, `fill writes bytes 0:8 on stream "producer"`, `copy reads bytes 4:8 on stream "consumer"`,
			fmt.Sprintf("%s:%d\n", file, line+1), fmt.Sprintf("%s:%d\n", file, line+2), "consumer.WaitStream(producer)")
		f.wantInts(y, 3)
	})
}

func TestTheCheckerIsOffOutsideItsScope(t *testing.T) {
	before := xr.CheckingRaces()
	outer, inner := xr.CheckRaces(true), xr.CheckRaces(true)
	outer()
	outer()
	if !xr.CheckingRaces() {
		t.Error("ending one scope twice ended the other")
	}
	if inner(); xr.CheckingRaces() != before {
		t.Error("the checker stayed on")
	}
}

func TestASuspendedCheckLetsARaceThrough(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		f.allowRaces()
		x, config := f.ints(0), oneThread
		config.Writes = []*xr.Buffer{x}
		check(f.stream.Launch(f.kernel("nop"), config))
		check(f.newStream().Launch(f.kernel("nop"), config))
	})
}

func TestProfileRecordsWorkInItsOrder(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		x, other := f.ints(0), f.streamOn(f.device, xr.StreamConfig{NonBlocking: true, Name: "other"})
		p := must(xr.StartProfile(xr.ProfileConfig{}))
		defer p.Close()
		f.wantError(errorOf(xr.StartProfile(xr.ProfileConfig{})), xr.ErrRuntime, "another profile")
		gate, end := f.stall(f.stream), xr.Annotate("step")
		f.run(f.stream, "store", x, 1)
		check(other.WaitStream(f.stream))
		f.run(other, "append", x, 2)
		end()
		p.Stop()
		f.run(other, "nop")
		f.wantBlocked(func(ctx context.Context) error { return errorOf(p.Timeline(ctx)) })
		gate.Open()

		timeline := must(p.Timeline(f.ctx))
		find := func(kind, name string) xr.Span {
			return timeline.Spans[slices.IndexFunc(timeline.Spans, func(s xr.Span) bool { return s.Kind == kind && s.Name == name })]
		}
		stalled, store, appended := find("wait", "wait for a gate"), find("kernel", "store"), find("kernel", "append")
		want(f, "the number of spans", len(timeline.Spans), 7)
		want(f, "the second kernel's stream", appended.Lane.Name, "other")
		if step := find("annotation", "step"); f.device.Kind() == "cpu" && step.End > stalled.End ||
			stalled.End > store.Start || store.Start > appended.End {
			f.Errorf("the spans are out of order: %+v", timeline.Spans)
		}
		want(f, "the streams in the summary", len(timeline.Summary().Streams), 2)
		var trace bytes.Buffer
		check(timeline.WriteChromeTrace(&trace))
		want(f, "the trace being JSON", json.Valid(trace.Bytes()), true)
	})
}

func TestToolsSwitchWhileOtherGoroutinesWork(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		const workers, launches = 3, 300
		done := make(chan error, workers)
		var counters []*xr.Buffer
		for range workers {
			x, s, increment := f.ints(0), f.newStream(), f.kernel("increment")
			counters = append(counters, x)
			go func() {
				var err error
				for i := 0; i < launches && err == nil; i++ {
					end := xr.Annotate("launch")
					if err = s.Launch(increment, oneThread, x, 1); err == nil && i%10 == 0 {
						err = f.stream.WaitStream(s)
					}
					end()
				}
				done <- err
			}()
		}
		for len(done) < workers {
			restore, p := xr.CheckRaces(true), must(xr.StartProfile(xr.ProfileConfig{MaxSpans: 50}))
			runtime.Gosched()
			must(p.Timeline(f.ctx))
			p.Close()
			restore()
		}
		for _, x := range counters {
			check(<-done)
			f.wantInts(x, launches)
		}
	})
}
