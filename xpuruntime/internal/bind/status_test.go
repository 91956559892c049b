package bind

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

func failureOf(t *testing.T, status int64) failure {
	t.Helper()
	if -status>>tagShift != tagReply {
		t.Fatalf("status %d is no failure", status)
	}
	return decode[failure](TakeReply(-status))
}

func TestErrorsBecomeFailures(t *testing.T) {
	for kind := fault.Runtime; kind <= fault.Index; kind++ {
		got := failureOf(t, statusOf(&fault.Error{Kind: kind, Op: "op", Message: "cause", Code: 7, Name: "SEVEN"}))
		if want := (failure{exceptions[kind], "op: cause", 7, "SEVEN"}); got != want || got.Class == "" {
			t.Errorf("%v became %+v", kind, got)
		}
	}
	if got := failureOf(t, statusOf(errors.New("plain"))); got.Class != "XpuRuntimeError" {
		t.Errorf("a plain error became %+v", got)
	}
}

func TestAStaleIDIsAClosedError(t *testing.T) {
	gate := NewGate()
	Drop(gate)
	ask := func() (status int64) {
		defer Rescue(&status)
		return GateIsOpen(gate)
	}
	if got := failureOf(t, ask()); got.Class != "ClosedError" {
		t.Errorf("got %+v", got)
	}
}

func TestAPanicInAJobIsAFailure(t *testing.T) {
	id := startJob(false, func(context.Context) int64 { panic("on purpose") })
	if got := failureOf(t, AwaitJob(id, int64(time.Minute))); !strings.Contains(got.Message, "on purpose") {
		t.Errorf("got %+v", got)
	}
}

func TestAnAbandonedJobIsJoinedAndItsResultDropped(t *testing.T) {
	gate := xr.NewGate()
	id := startJob(true, func(ctx context.Context) int64 {
		<-ctx.Done()
		return gates.add(gate)
	})
	if status := AwaitJob(id, 0); status != statusPending {
		t.Fatalf("a running job gave %d", status)
	}
	AbandonJob(id)
	if !gate.IsOpen() {
		t.Error("the job's result was not dropped")
	}
}

func TestASliceEndsAsPending(t *testing.T) {
	wait := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	if status := synchronize(int64(time.Millisecond), wait); status != statusPending {
		t.Errorf("got %d", status)
	}
}

func TestAWaitWithNothingToWaitForAllocatesNothing(t *testing.T) {
	device, err := xr.OpenDevice("cpu")
	if err != nil {
		t.Fatal(err)
	}
	stream := NewStream(devices.add(device), 0, 1, 0, 0)
	defer Drop(stream)
	if n := testing.AllocsPerRun(100, func() { SynchronizeStream(stream, longestSlice) }); n != 0 {
		t.Errorf("%v allocations a call", n)
	}
}
