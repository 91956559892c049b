package bind

import (
	"context"
	"time"
)

// A job is a call that cannot be cut into slices. It runs on a goroutine, and the
// caller waits for it in slices.
type job struct {
	cancel  context.CancelFunc
	borrows bool // it uses the caller's memory
	done    chan struct{}
	status  int64
}

func startJob(borrows bool, call func(context.Context) int64) int64 {
	ctx, cancel := context.WithCancel(context.Background())
	j := &job{cancel: cancel, borrows: borrows, done: make(chan struct{})}
	longCalls.Add(1)
	go func() {
		defer longCalls.Add(-1)
		defer close(j.done)
		defer cancel()
		defer Rescue(&j.status)
		j.status = call(ctx)
	}()
	return jobs.add(j)
}

// tryThenStartJob first makes the call on the caller's thread, whose capture may forbid it,
// and starts a job only if that takes longer than the slice.
func tryThenStartJob(slice int64, borrows bool, call func(context.Context) int64) int64 {
	if status := within(slice, call); status != statusPending {
		return status
	}
	return startJob(borrows, call)
}

// AwaitJob returns the status of a job's call, which ends the job, or statusPending.
//
//bind:entry
func AwaitJob(id, slice int64) int64 {
	j := jobs.get(id)
	select {
	case <-j.done:
		return jobs.take(id).status
	case <-time.After(time.Duration(slice)):
		return statusPending
	}
}

// StopJob cancels a job whose call heeds that at once, and returns its status.
//
//bind:entry
func StopJob(id int64) int64 {
	j := jobs.take(id)
	j.cancel()
	<-j.done
	return j.status
}

// AbandonJob cancels a job and drops its result. It returns once the caller's memory is
// no longer in use.
//
//bind:entry
func AbandonJob(id int64) {
	j := jobs.take(id)
	j.cancel()
	discard := func() {
		defer Rescue(new(int64)) // nobody is left to hear of it
		<-j.done
		Drop(j.status)
	}
	if j.borrows {
		discard()
	} else {
		go discard() // a compiler may not stop when asked
	}
}
