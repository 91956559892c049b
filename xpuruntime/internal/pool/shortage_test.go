package pool

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

func (r *rig) wantOutOfMemory(kind driver.MemoryKind, size int64, s *stream, phrases ...string) {
	r.t.Helper()
	_, err := r.try(kind, size, s)
	if !errors.Is(err, fault.OutOfMemory) {
		r.t.Fatalf("%d bytes of %v memory: got %v, want out of memory", size, kind, err)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			r.t.Fatalf("%q does not say %q", err, phrase)
		}
	}
}

func TestShortageReclaimsTheCacheAndThenWaits(t *testing.T) {
	for name, bound := range map[string]func(*rig){
		"limit":  func(r *rig) { r.SetLimit(100 * mib) },
		"driver": func(r *rig) { r.capacity = 100 * mib },
	} {
		t.Run(name, func(t *testing.T) {
			eachSource(t, func(t *testing.T, r *rig) {
				bound(r)
				a, b := newStream(), newStream()
				r.put(r.get(device, 60*mib, a))
				r.put(r.get(device, 80*mib, a), a)
				if r.awaits != 0 {
					t.Fatal("the host waited although the cache was idle")
				}
				if got := r.get(device, 90*mib, b); r.awaits != 1 || got.Inherited != (access.Point{}) {
					t.Fatalf("got %+v after %d waits", got, r.awaits)
				}
			})
		})
	}
}

func TestOutOfMemoryGivesTheSizesAndChangesNothing(t *testing.T) {
	eachSource(t, func(t *testing.T, r *rig) {
		r.SetLimit(100 * mib)
		s := newStream()
		kept := r.get(device, 60*mib, s)
		r.put(r.get(device, 10*mib, s), s)
		r.wantOutOfMemory(device, 50*mib, s, "requested 50.0 MiB", "used 60.0 MiB", "cached 10.0 MiB", "limit 100.0 MiB")
		if r.awaits != 0 {
			t.Fatal("the host waited for memory that could not be enough")
		}
		r.put(kept)
		r.get(device, 100*mib, s)
		r.checkBooks()
	})
}

func TestRoundingDoesNotRefuseWhatFitsTheLimit(t *testing.T) {
	for _, limit := range []int64{1, 1000, mib, 3*mib + 1, 101 * mib} {
		for _, kind := range []driver.MemoryKind{device, managed} {
			eachSource(t, func(t *testing.T, r *rig) {
				r.SetLimit(limit)
				r.put(r.get(kind, 1, nil))
				r.put(r.get(kind, limit, nil))
				r.put(r.get(kind, limit, nil))
				r.wantOutOfMemory(kind, limit+1, nil)
				r.checkBooks()
			})
		}
	}
}

func TestLimitCanBeFilledInSteps(t *testing.T) {
	for _, step := range []int64{kib, mib, 3 * mib, 5*mib + 512} {
		for count := int64(1); count < 8; count++ {
			eachSource(t, func(t *testing.T, r *rig) {
				// A block cannot lie partly in mapped pages and partly in the limit's last fraction of one.
				limit := count * step
				if r.page > 0 && count > 1 && r.page%step != 0 {
					limit = roundUp(limit, r.page)
				}
				r.SetLimit(limit)
				for range count {
					r.get(device, step, nil)
				}
				r.wantOutOfMemory(device, limit-count*step+1, nil)
				r.checkBooks()
			})
		}
	}
}

func TestLimitCountsManagedButNotPinnedMemory(t *testing.T) {
	r := newRig(t, 2*mib)
	r.SetLimit(100 * mib)
	r.get(pinned, 200*mib, nil)
	b := r.get(managed, 60*mib, nil)
	r.wantOutOfMemory(device, 60*mib, nil, "used 60.0 MiB")
	r.put(b)
	r.get(device, 60*mib, nil)
	r.wantReserved(managed, 0)
}

func TestLoweredLimitTakesHoldAtTheNextAllocation(t *testing.T) {
	eachSource(t, func(t *testing.T, r *rig) {
		r.put(r.get(device, 200*mib, nil))
		r.SetLimit(50 * mib)
		r.wantOutOfMemory(device, 200*mib, nil)
		r.get(device, 10*mib, nil)
		r.wantReserved(device, 10*mib)
		r.ClearLimit()
		if _, limited := r.Limit(); limited {
			t.Fatal("the limit is still set")
		}
		r.get(device, 200*mib, nil)
	})
}

func TestAbsurdSizesFailAtOnce(t *testing.T) {
	eachSource(t, func(t *testing.T, r *rig) {
		s := newStream()
		r.put(r.get(device, 8*mib, s), s)
		calls := r.calls
		for kind := range allKinds.all {
			for _, size := range []int64{1 << 40, maxRequest, maxRequest + 1, math.MaxInt64 - 511, math.MaxInt64} {
				r.wantOutOfMemory(kind, size, s)
			}
			if _, err := r.try(kind, -1, s); !errors.Is(err, fault.Value) {
				t.Fatalf("a negative size gave %v", err)
			}
		}
		if r.calls != calls || r.releases != 0 || r.awaits != 0 {
			t.Fatal("a hopeless request reached the driver, or waited")
		}
	})
}

func TestManagedMemoryNeverExceedsWhatTheDeviceHasFree(t *testing.T) {
	r := newRig(t, 2*mib)
	r.capacity = 100 * mib
	r.get(device, 30*mib, nil)
	untouched := r.get(managed, 40*mib, nil)
	calls := r.calls
	r.wantOutOfMemory(managed, 31*mib, nil, "the device has 30.0 MiB to spare")
	if r.calls != calls {
		t.Fatal("the request reached the driver")
	}
	r.put(untouched)
	r.get(managed, 70*mib, nil)
}

func TestPinnedMemoryIsCloseToTheSizeAskedFor(t *testing.T) {
	r := newRig(t, 2*mib)
	for size := int64(mib + 1); size < 8*gib; size += size / 3 {
		b := r.get(pinned, size, nil)
		if reserved := r.Stats(pinned).Reserved; reserved > size+size/32 {
			t.Fatalf("%d bytes took %d", size, reserved)
		}
		r.put(b)
		r.checkEmptiesCompletely()
	}
	r.get(pinned, 10*gib, nil)
	calls := r.calls
	r.wantOutOfMemory(pinned, 7*gib, nil, "the host has 6.0 GiB to spare")
	if r.calls != calls {
		t.Fatal("the request reached the driver")
	}
}

func TestClosedGateFailsARequestInsteadOfHangingIt(t *testing.T) {
	eachSource(t, func(t *testing.T, r *rig) {
		r.SetLimit(100 * mib)
		stalled, s := newStream(), newStream()
		r.put(r.get(device, 60*mib, stalled), stalled)
		r.setBlocked(true)
		r.wantOutOfMemory(device, 80*mib, s, "gate", "cached 60.0 MiB")
		r.setBlocked(false)
		r.get(device, 80*mib, s)
	})
}

// passingSemaphore is a Host with a semaphore that is signaled by itself after a few refusals.
type passingSemaphore struct {
	*rig
	refusals int
}

func (h *passingSemaphore) Quiet(free func()) bool {
	h.refusals--
	return h.refusals < 0 && h.rig.Quiet(free)
}

func TestShortageOutwaitsASemaphoreThatIsSignaledSoon(t *testing.T) {
	r := newRig(t, 0)
	r.host = &passingSemaphore{r, 3}
	r.SetLimit(100 * mib)
	r.put(r.get(device, 60*mib, nil))
	r.get(device, 80*mib, nil)
}

func TestCancelledRequestLeavesTheDriverToFinish(t *testing.T) {
	r := newRig(t, 0)
	r.SetLimit(100 * mib)
	r.put(r.get(device, 60*mib, nil))
	ctx, cancel := context.WithCancel(t.Context())
	proceed := make(chan struct{})
	r.refuse = func(call string) error {
		if call == "Free" {
			cancel()
			<-proceed
		}
		return nil
	}
	if _, err := r.Allocate(ctx, device, 80*mib, nil); err != context.Canceled {
		t.Fatalf("got %v", err)
	}
	close(proceed)
	r.get(device, 80*mib, nil)
	r.checkBooks()
}
