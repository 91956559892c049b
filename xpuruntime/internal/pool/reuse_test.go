package pool

import (
	"runtime"
	"slices"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

func TestDeviceBlockGoesToItsOwnStreamAtOnce(t *testing.T) {
	eachSource(t, func(t *testing.T, r *rig) {
		own, other := newStream(), newStream()
		old := r.put(r.get(device, 8*mib, own), own)
		if r.Cached(device, 8*mib, &other.Timeline) != nil || r.Cached(device, 8*mib, nil) != nil {
			t.Fatal("a block in use went to another stream")
		}
		for _, size := range []int64{8 * mib, 8 * mib, 2 * mib} {
			b := r.Cached(device, size, &own.Timeline)
			if b == nil || b.Address != old.Start || b.Inherited != (access.Point{Timeline: &own.Timeline, Seq: own.queued}) {
				t.Fatalf("got %+v, want the freed block with its last operation", b)
			}
			r.put(b, own)
		}
	})
}

func TestBlockOfSeveralStreamsWaitsUntilOneIsLeft(t *testing.T) {
	eachSource(t, func(t *testing.T, r *rig) {
		a, b, c := newStream(), newStream(), newStream()
		old := r.put(r.get(device, 8*mib, a), a, b, c)
		c.finish()
		if spanOf(r.get(device, 8*mib, b)).Overlaps(old) {
			t.Fatal("a block that two streams use was handed out")
		}
		a.finish()
		if got := r.get(device, 8*mib, b); spanOf(got) != old || got.Inherited.Timeline != &b.Timeline {
			t.Fatalf("got %+v, want the block that only this stream still uses", got)
		}
		if r.awaits != 0 {
			t.Fatal("the host waited")
		}
	})
}

func TestHostVisibleBlocksAreReusedOnlyWhenIdle(t *testing.T) {
	for _, kind := range []driver.MemoryKind{pinned, managed} {
		r, s := newRig(t, 2*mib), newStream()
		old := r.put(r.get(kind, 8*mib, s), s)
		if spanOf(r.get(kind, 8*mib, s)).Overlaps(old) {
			t.Fatalf("%v memory in use was handed out", kind)
		}
		s.finish()
		if got := r.get(kind, 8*mib, s); spanOf(got) != old || got.Inherited != (access.Point{}) {
			t.Fatalf("got %+v, want the idle %v block", got, kind)
		}
	}
}

func TestFinishedBlocksMoveBetweenStreams(t *testing.T) {
	eachSource(t, func(t *testing.T, r *rig) {
		for range 100 {
			s := newStream()
			r.put(r.get(device, 64*mib, s), s)
			s.finish()
		}
		r.wantReserved(device, 64*mib)
	})
}

func TestIdleAndPendingNeighboursServeOneRequest(t *testing.T) {
	eachSource(t, func(t *testing.T, r *rig) {
		s := newStream()
		whole := r.put(r.get(device, 40*mib, s))
		var parts []*Block
		for range 5 {
			parts = append(parts, r.get(device, 8*mib, s))
		}
		for i, part := range parts {
			r.put(part, []*stream{s}[:i%2]...)
		}
		other := r.get(device, 8*mib, newStream())
		r.put(other)
		got := r.get(device, 40*mib, s)
		if spanOf(got) != whole || got.Inherited.Seq != 2 {
			t.Fatalf("got %+v, want all five parts and the later of their operations", got)
		}
		r.wantReserved(device, 40*mib)
	})
}

func TestGrowingRequestsMapOnlyTheDifference(t *testing.T) {
	r, s := newRig(t, 2*mib), newStream()
	for size := int64(10 * mib); size <= 200*mib; size += 10 * mib {
		r.put(r.get(device, size, s), s)
	}
	r.wantReserved(device, 200*mib)
	if r.releases != 0 {
		t.Fatal("an ordinary allocation gave memory back")
	}
}

func TestTheBlockThatCanGrowIsUsedLast(t *testing.T) {
	r := newRig(t, 2*mib)
	inner, _, last := r.get(device, 16*mib, nil), r.get(device, 2*mib, nil), r.get(device, 8*mib, nil)
	r.put(last)
	if want := r.put(inner).Start; r.get(device, 4*mib, nil).Address != want {
		t.Fatal("the free block at the end of the range was split")
	}
}

func TestWarmPathsStayOffTheHeap(t *testing.T) {
	r, a, b := newRig(t, 2*mib), newStream(), newStream()
	r.put(r.get(device, 64*mib, a))
	r.put(r.get(device, kib, nil))
	pending := make([]access.Point, 2)
	round := func() {
		x, y, z := r.Cached(device, mib, &a.Timeline), r.Cached(device, 3*mib, &a.Timeline), r.Cached(device, kib, nil)
		pending[0], pending[1] = a.work(), b.work()
		r.Free(x, pending[:1])
		r.Free(z, pending)
		r.Free(y, nil)
		a.Advance(pending[0].Seq)
		b.Advance(pending[1].Seq)
	}
	for range 100 {
		round()
	}
	if allocations := testing.AllocsPerRun(100, round); allocations != 0 {
		t.Fatalf("a round made %v heap allocations", allocations)
	}
}

func TestFinishedStreamsAreForgottenWithoutAMiss(t *testing.T) {
	r := newRig(t, 2*mib)
	r.put(r.get(device, kib, nil))
	for i := range 1000 {
		s := newStream()
		r.put(r.Cached(device, int64(1+i%2)*kib, &s.Timeline), s)
		r.put(r.Cached(device, 4*kib, nil))
		s.Advance(s.queued)
	}
	if len(r.caches.all) > 4*maxSpareCaches {
		t.Fatalf("%d streams are kept", len(r.caches.all))
	}
}

func TestAStreamThatHandsItsBlocksToAnotherSeldomPolls(t *testing.T) {
	for _, c := range []struct {
		name                             string
		size, limit, mostPolls, mostHeld int64
	}{
		{"small blocks", mib, noLimit, 1000/requestsPerPoll + 1, maxPile / 2},
		{"large blocks", maxPile / 2, noLimit, 1000, maxPile / 2},
		{"under a limit", mib, gib, 1000, 2 * mib},
	} {
		t.Run(c.name, func(t *testing.T) {
			r, producer, consumer := newRig(t, 2*mib), newStream(), newStream()
			r.limit = c.limit
			for range 4 {
				consumer.polls = 0
				for range 1000 {
					b := r.get(device, c.size, producer)
					b.Home = &producer.Timeline
					r.put(b, consumer)
					consumer.finish()
				}
			}
			if held := r.Stats(device).Reserved; int64(consumer.polls) > c.mostPolls || held > c.mostHeld {
				t.Errorf("1000 requests made %d polls, and the pool holds %s", consumer.polls, FormatBytes(held))
			}
		})
	}
}

func TestFreeingTwicePanics(t *testing.T) {
	r := newRig(t, 2*mib)
	b := r.get(device, mib, nil)
	r.Free(b, nil)
	defer func() {
		if problem := recover(); problem == nil {
			t.Fatal("no panic")
		} else if _, accidental := problem.(runtime.Error); accidental {
			t.Fatal(problem)
		}
		r.checkEmptiesCompletely()
	}()
	r.Free(b, nil)
}

func TestStatsAndSnapshot(t *testing.T) {
	const first = 100 * kib
	r, s := newRig(t, 2*mib), newStream()
	kept, freed := r.get(device, first-24, s), r.get(device, mib, s)
	host := r.get(pinned, 4*mib, s)
	r.put(freed, s)
	want := Stats{
		Allocated: first, Cached: 2*mib - first, Reserved: 2 * mib,
		PeakAllocated: mib + first, PeakReserved: 2 * mib, AllocationCount: 2, DeallocationCount: 1,
	}
	if got := r.Stats(device); got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
	segments := r.Snapshot()
	blocks := []BlockInfo{
		{kept.Address, first, first - 24, "allocated"},
		{kept.Address + first, mib, 0, "pending"},
		{kept.Address + first + mib, mib - first, 0, "free"},
	}
	if len(segments) != 2 || segments[0].Size != 2*mib || !slices.Equal(segments[0].Blocks, blocks) ||
		segments[1].Kind != pinned || segments[1].Address != host.Address {
		t.Fatalf("got %+v", segments)
	}
	if r.ResetPeak(); r.Stats(device).PeakAllocated != first {
		t.Fatal("the peak was not reset")
	}
}
