package workers

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

func TestEachVisitsEveryIndexOnce(t *testing.T) {
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for count := range 300 {
				visits := make([]int, count)
				Each(count, 1+count%5, func(i int) { visits[i]++ })
				for i, n := range visits {
					if n != 1 {
						t.Errorf("index %d of %d was visited %d times", i, count, n)
					}
				}
			}
		})
	}
	callers.Wait()
}

func TestJoinWaitsForAHelperThatStarted(t *testing.T) {
	started := make(chan struct{})
	finished := false
	var team *Team
	team = NewTeam(func() {
		close(started)
		for team.state.Load()&asleep == 0 {
			runtime.Gosched()
		}
		finished = true
	})
	team.Recruit(1)
	<-started
	team.Join()
	if !finished {
		t.Fatal("Join returned before its helper")
	}
}

func TestLateHelpersAreTurnedAway(t *testing.T) {
	var helped atomic.Bool
	team := NewTeam(func() { helped.Store(true) })
	team.Join()
	serve(team)
	if helped.Load() {
		t.Fatal("a helper worked after Join")
	}
}

func TestATeamKnowsItsCallersCore(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	defer unix.SchedSetaffinity(0, &allowed)
	for core, left := 0, allowed.Count(); left > 0; core++ {
		if !allowed.IsSet(core) {
			continue
		}
		left--
		var only unix.CPUSet
		only.Set(core)
		if err := unix.SchedSetaffinity(0, &only); err != nil {
			t.Fatal(err)
		}
		if team := NewTeam(nil); team.core != core || !runsOn(core) || runsOn(core+1) || !runsOn(anyCore) {
			t.Errorf("on core %d, the team has %d, or runsOn is wrong", core, team.core)
		}
	}
}

func TestCoresFollowsGOMAXPROCS(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	if got := Cores(); got != 1 {
		t.Fatalf("got %d cores with one processor", got)
	}
	runtime.GOMAXPROCS(runtime.NumCPU() + 5)
	if got := Cores(); got != runtime.NumCPU() {
		t.Fatalf("got %d cores, but the affinity allows %d", got, runtime.NumCPU())
	}
}
