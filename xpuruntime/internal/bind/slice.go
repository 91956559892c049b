package bind

import (
	"context"
	"errors"
	"time"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/timeslice"
)

// Python handles signals only between calls, so a wait returns to C after each slice of
// time. This is the longest slice, in nanoseconds.
//
//bind:shared
const longestSlice = 40_000_000

// within runs call with a context that expires after slice nanoseconds.
func within(slice int64, call func(context.Context) int64) int64 {
	ctx := &timeslice.Context{Length: time.Duration(slice)}
	defer ctx.End()
	longCalls.Add(1)
	defer longCalls.Add(-1)
	return call(ctx)
}

// expired lets a wait succeed only if it has nothing to wait for.
var expired = func() context.Context {
	ctx, cancel := context.WithDeadline(context.Background(), time.Time{})
	cancel()
	return ctx
}()

// synchronize is within for a wait that mostly finds its work done, and then allocates nothing.
func synchronize(slice int64, wait func(context.Context) error) int64 {
	if status := statusOf(wait(expired)); status != statusPending || slice == 0 {
		return status
	}
	return within(slice, func(ctx context.Context) int64 { return statusOf(wait(ctx)) })
}

// outwaitCopy returns statusOK once recording an event on s will not block.
func outwaitCopy(s *xr.Stream) int64 {
	if !s.Copying() {
		return statusOK
	}
	return makeRoom(s)
}

// makeRoom returns statusOK once queueing work on s will not block.
func makeRoom(s *xr.Stream) int64 {
	if !s.Full() {
		return statusOK
	}
	return synchronize(longestSlice, s.WaitForRoom)
}

func init() { xr.DetachBlockedCalls() }

// queued is the status of a call that has queued work on s. If the driver has yet to take that work,
// it is a job that ends when it has. The work will run even if the job is cut short.
func queued(s *xr.Stream, err error) int64 {
	if err != nil || !s.Blocked() {
		return statusOf(err)
	}
	// Most work on a host array ends sooner than a job would start.
	if s.Device().Info().HostAccessible {
		if within(shortestCopySlice, func(ctx context.Context) int64 { return truth(s.WaitForDriver(ctx) == nil, nil) }) == 1 {
			return statusOK
		}
	}
	return startJob(false, func(ctx context.Context) int64 {
		if err := s.WaitForDriver(ctx); !errors.Is(err, context.Canceled) {
			return statusOf(err)
		}
		return statusOK
	})
}
