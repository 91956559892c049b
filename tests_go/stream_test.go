package conformance

import (
	"context"
	"errors"
	"testing"
	"time"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

func TestStreamSettings(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		least, greatest, err := f.device.PriorityRange()
		if err != nil || greatest >= least {
			f.Fatalf("the priorities run from %d to %d (%v)", least, greatest, err)
		}
		for asked, granted := range map[int]int{-1: -1, 100: least, -100: greatest} {
			stream := f.streamOn(f.device, xr.StreamConfig{Priority: asked, NonBlocking: true, Name: "decoder"})
			want(f, "the priority", stream.Priority(), granted)
			want(f, "NonBlocking", stream.NonBlocking(), true)
			want(f, "the name", stream.Name(), "decoder")
			want(f, "the device", stream.Device(), f.device)
		}
	})
}

func TestNoTwoOpenStreamsHaveOneHandle(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		open := map[uintptr]bool{must(f.device.DefaultStream().Handle()): true}
		for turn := range 50 {
			stream := f.newStream()
			handle := must(stream.Handle())
			want(f, "that an open stream has the handle", open[handle], false)
			if open[handle] = turn%2 != 0; !open[handle] {
				check(stream.Close())
			}
		}
	})
}

func TestWorkRunsLaterAndInOrder(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		number := f.ints(0)
		gate := f.stall(f.stream)
		for digit := 1; digit <= 9; digit++ {
			f.run(f.stream, "append", number, digit)
		}
		want(f, "the query", must(f.stream.Query()), false)
		f.wantBlocked(f.stream.Synchronize)
		want(f, "IsOpen", gate.IsOpen(), false)
		gate.Open()
		gate.Open()
		want(f, "IsOpen", gate.IsOpen(), true)
		check(f.stream.WaitGate(gate))
		check(f.stream.Synchronize(f.ctx))
		want(f, "the query", must(f.stream.Query()), true)
		f.wantInts(number, 123456789)
	})
}

func TestWhichStreamsFollowEachOther(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		streams := map[string]*xr.Stream{
			"default":      f.device.DefaultStream(),
			"blocking":     f.streamOn(f.device, xr.StreamConfig{}),
			"blocking too": f.streamOn(f.device, xr.StreamConfig{}),
			"non-blocking": f.stream,
		}
		for first, stalled := range streams {
			for second, other := range streams {
				gate := f.stall(stalled)
				f.run(other, "nop")
				follows := first == second ||
					(first == "default" || second == "default") && !stalled.NonBlocking() && !other.NonBlocking()
				f.Logf("%s after %s", second, first)
				if follows {
					f.wantBlocked(other.Synchronize)
				} else {
					check(other.Synchronize(f.ctx))
				}
				gate.Open()
				check(f.device.Synchronize(f.ctx))
			}
		}
	})
}

func TestWaitStreamFollowsTheWorkQueuedSoFar(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		foreign := f.streamOn(f.otherDevice(), xr.StreamConfig{})
		for _, pair := range [][2]*xr.Stream{{f.stream, f.newStream()}, {f.stream, foreign}, {foreign, f.stream}} {
			leader, follower := pair[0], pair[1]
			before := f.stall(leader)
			check(follower.WaitStream(leader))
			after := f.stall(leader)
			f.wantBlocked(follower.Synchronize)
			before.Open()
			check(follower.Synchronize(f.ctx))
			after.Open()
		}
	})
}

func TestAClosedStreamFinishesItsWorkAndRefusesMore(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		stream, number := f.newStream(), f.ints(0)
		gate := f.stall(stream)
		f.run(stream, "store", number, 7)
		check(stream.Close())
		check(stream.Close())
		want(f, "Closed", stream.Closed(), true)
		for _, err := range []error{
			errorOf(stream.Query()),
			errorOf(stream.Handle()),
			errorOf(stream.RecordEvent()),
			errorOf(stream.Allocate(f.ctx, xr.BufferSpec{Shape: []int{1}, DType: xr.Int32})),
			stream.Synchronize(f.ctx),
			stream.WaitGate(gate),
			stream.WaitStream(f.stream),
			stream.Fill(number, make([]byte, 4)),
			stream.Launch(f.kernel("nop"), oneThread),
			f.stream.WaitStream(stream),
		} {
			f.wantError(err, xr.ErrClosed)
		}
		check(f.newStream().Synchronize(f.ctx))
		gate.Open()
		f.wantInts(number, 7)

		check(f.device.DefaultStream().Close())
		f.run(f.device.DefaultStream(), "nop")
	})
}

func TestAFullStreamMakesRoomAsItRuns(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		number, launched := f.ints(0), int32(0)
		check(f.stream.Synchronize(f.ctx)) // or the end of earlier work would make room
		gate := f.stall(f.stream)
		for ; !f.stream.Full(); launched++ {
			if launched > 100_000 {
				f.Fatal("the stream never fills")
			}
			f.run(f.stream, "increment", number, 1)
		}
		f.wantBlocked(f.stream.WaitForRoom)
		gate.Open()
		check(f.stream.WaitForRoom(f.ctx))
		want(f, "Full", f.stream.Full(), false)
		f.wantInts(number, launched)
	})
}

func TestEveryWaitEndsWithItsContextAndCanBeMadeAgain(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		number, host := f.zeros(xr.PinnedMemory, xr.Int32, 1), []int32{0}
		start := f.record(f.stream, true)
		gate := f.stall(f.stream)
		f.run(f.stream, "store", number, 7)
		end := f.record(f.stream, true)
		waits := []func(context.Context) error{
			f.stream.Synchronize,
			f.device.Synchronize,
			end.Synchronize,
			func(ctx context.Context) error { return errorOf(start.ElapsedTime(ctx, end)) },
			func(ctx context.Context) error { return number.Read(ctx, xr.Host(host, 1)) },
			func(ctx context.Context) error { return f.stream.CopyToHost(ctx, xr.Host(host, 1), number, nil) },
			func(ctx context.Context) error {
				view, err := number.HostView(ctx)
				if err == nil {
					view.Close()
				}
				return err
			},
		}
		for index, wait := range waits {
			ctx, cancel := context.WithCancel(f.ctx)
			time.AfterFunc(5*time.Millisecond, cancel)
			if err := wait(ctx); !errors.Is(err, context.Canceled) {
				f.Errorf("wait %d ended with %v, want it cancelled", index, err)
			}
		}
		gate.Open()
		check(f.stream.Synchronize(f.ctx))
		want(f, "the array of the cancelled copies", host[0], 0)
		for _, wait := range waits {
			check(wait(f.ctx))
		}
		want(f, "the array", host[0], 7)
	})
}

func TestAnEventStandsForItsLastRecord(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		for _, timing := range []bool{false, true} {
			event, follower := f.newEvent(timing), f.newStream()
			want(f, "Timing", event.Timing(), timing)
			want(f, "the device", event.Device(), f.device)
			want(f, "the query before any record", must(event.Query()), true)
			check(event.Synchronize(f.ctx))
			check(follower.WaitEvent(event))

			first := f.stall(f.stream)
			check(f.stream.Record(event))
			check(follower.WaitEvent(event))
			second := f.stall(f.stream)
			check(f.stream.Record(event))
			f.wantBlocked(follower.Synchronize)
			first.Open()
			check(follower.Synchronize(f.ctx))
			want(f, "the query", must(event.Query()), false)
			second.Open()
			check(event.Synchronize(f.ctx))
			want(f, "the query", must(event.Query()), true)
		}
	})
}

func TestElapsedTimeLiesWithinTheHosts(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		began := time.Now()
		start := f.record(f.stream, true)
		check(start.Synchronize(f.ctx))
		time.AfterFunc(50*time.Millisecond, f.stall(f.stream).Open)
		end := f.record(f.stream, true)
		elapsed := must(start.ElapsedTime(f.ctx, end))
		if host := time.Since(began).Seconds() * 1e3; elapsed < 49.5 || elapsed > host*1.01 {
			f.Errorf("events measured %v ms, want 50 to %v", elapsed, host)
		}
		want(f, "the time reversed is negative", must(end.ElapsedTime(f.ctx, start)) < 0, true)
	})
}

func TestEventMisuse(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		timed, closed := f.record(f.stream, true), must(f.stream.RecordEvent())
		f.wantError(errorOf(timed.ElapsedTime(f.ctx, closed)), xr.ErrValue, "EventConfig.Timing")
		f.wantError(errorOf(timed.ElapsedTime(f.ctx, f.newEvent(true))), xr.ErrValue, "record")
		f.wantError(f.otherDevice().DefaultStream().Record(timed), xr.ErrValue, "cpu:1")
		closed.Close()
		closed.Close()
		for _, err := range []error{
			errorOf(closed.Query()), closed.Synchronize(f.ctx), f.stream.Record(closed), f.stream.WaitEvent(closed),
		} {
			f.wantError(err, xr.ErrClosed)
		}
	})
}
