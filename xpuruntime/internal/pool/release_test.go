package pool

import (
	"errors"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

func TestTrimKeepsAtMostWhatItIsTold(t *testing.T) {
	eachSource(t, func(t *testing.T, r *rig) {
		s := newStream()
		blocks := []*Block{r.get(pinned, 16*mib, s), r.get(managed, 16*mib, s)}
		for range 6 {
			blocks = append(blocks, r.get(device, 16*mib, s))
		}
		for _, b := range blocks[1:] {
			r.put(b)
		}
		r.put(blocks[0], s)
		for _, keep := range []int64{200 * mib, 128 * mib, 100 * mib, 16 * mib} {
			r.trimTo(keep)
			if cached := r.total(allKinds).Cached; cached != min(keep/(16*mib)*16*mib, 128*mib) || r.awaits != 0 {
				t.Fatalf("keeping %d left %d, after %d waits", keep, cached, r.awaits)
			}
		}
		r.checkEmptiesCompletely()
	})
}

func TestTrimReturnsPagesAroundLiveBlocksAndMapsThemAgain(t *testing.T) {
	r := newRig(t, 2*mib)
	first, _, last := r.get(device, 100*mib, nil), r.get(device, kib, nil), r.get(device, 100*mib, nil)
	start := r.put(first).Start
	r.put(last)
	r.trimTo(0)
	r.wantReserved(device, 2*mib)
	if r.get(device, 100*mib, nil).Address != start || len(r.ranges) != 1 {
		t.Fatal("the hole was not used again")
	}
	r.checkBooks()
}

func TestResumeFinishesWhatASemaphorePrevented(t *testing.T) {
	eachSource(t, func(t *testing.T, r *rig) {
		s := newStream()
		idle, busy := r.get(device, 8*mib, s), r.get(pinned, 8*mib, s)
		r.put(idle)
		r.put(busy, s)
		r.setBlocked(true)
		r.trimTo(0)
		r.trimTo(64 * mib)
		r.Resume()
		r.wantReserved(device, 8*mib)
		r.setBlocked(false)
		r.Resume()
		r.wantReserved(device, 0)
		r.wantReserved(pinned, 0)

		r.put(r.get(device, 8*mib, s))
		r.Resume()
		r.wantReserved(device, 8*mib)
	})
}

func TestDriverErrorsPassThroughAndLoseNothing(t *testing.T) {
	eachSource(t, func(t *testing.T, r *rig) {
		r.put(r.get(device, 80*mib, nil))
		broken := fault.New(fault.Device, "broken")
		r.refuse = func(string) error { return broken }
		if _, err := r.try(device, 200*mib, nil); err != broken {
			t.Fatalf("Allocate gave %v", err)
		}
		if err := r.Trim(t.Context(), 0); err != broken {
			t.Fatalf("Trim gave %v", err)
		}
		r.wantReserved(device, 80*mib)
		r.refuse = nil
		r.checkEmptiesCompletely()
	})
}

func TestSegmentsStandInWhereAddressesCannotBeReserved(t *testing.T) {
	r := newRig(t, 2*mib)
	r.refuse = func(call string) error {
		if call == "Reserve" {
			return errDriverFull
		}
		return nil
	}
	r.put(r.get(device, 8*mib, nil))
	r.checkEmptiesCompletely()
}

func TestTheEnvironmentChoosesTheSource(t *testing.T) {
	for _, c := range []struct {
		name            string
		blocked, mapped bool
	}{{"virtual", true, true}, {"segments", false, false}} {
		r := newRig(t, 2*mib)
		t.Setenv(sourceVariable, c.name)
		r.Pool = New(fakeMemory{r}, r)
		r.setBlocked(c.blocked)
		if r.get(device, mib, nil).region.mapped != c.mapped {
			t.Errorf("wrong source for %+v", c)
		}
	}
	r := newRig(t, 2*mib)
	t.Setenv(sourceVariable, "best")
	r.Pool = New(fakeMemory{r}, r)
	if _, err := r.try(device, mib, nil); !errors.Is(err, fault.Value) {
		t.Fatalf("an unknown source gave %v", err)
	}
}

func TestATinyBlockDoesNotSplitMappedMemory(t *testing.T) {
	r := newRig(t, 2*mib)
	r.put(r.get(device, 64*mib, nil))
	first := r.get(device, 32*mib, nil)
	r.get(device, 4, nil)
	r.put(first)
	before := r.Stats(device).Reserved
	r.put(r.get(device, 64*mib, nil))
	r.wantReserved(device, before)
	r.trimTo(0)
	r.wantReserved(device, segmentUnit)
}
