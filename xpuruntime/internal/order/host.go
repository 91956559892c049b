package order

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/layout"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/races"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/site"
)

// Awaited is the work that a wait or a query by the host covers. It is taken before the wait, so
// that it leaves out what other threads queue meanwhile, and is nil while there is no check.
type Awaited []races.Stamp

// FinishedIf tells the checker that the host has seen the work finish, if it has.
func (a Awaited) FinishedIf(done bool) {
	if a != nil && done {
		a.finished()
	}
}

func (a Awaited) finished() {
	lock.State.Lock()
	defer lock.State.Unlock()
	for _, stamp := range a {
		stamp.Finished()
	}
}

// Awaiting returns what covers finds, under lock.State, if there is a check.
func Awaiting(covers func(*Check) Awaited) Awaited {
	c := Active()
	if c == nil {
		return nil
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	return covers(c)
}

func OfQueue(q *queue.Queue) Awaited {
	return Awaiting(func(c *Check) Awaited { return c.track(q).Ends() })
}

func OfDevice(d *queue.Device) Awaited {
	return Awaiting(func(c *Check) Awaited { return c.device(d).Ends() })
}

// OfRangeLocked is the checker's view of [allocation.pending].
func OfRangeLocked(a *memory.Allocation, start, size int, readers bool) Awaited {
	if c := Active(); c != nil && c.shadows[a.Space()] != nil {
		conflicts := func(earlier *races.Access) bool { return earlier.Write || readers }
		return c.shadows[a.Space()].Pending(races.Region{Start: start, End: start + size}, conflicts)
	}
	return nil
}

// OfBuffer returns what a new user of the buffer's bytes is made to follow.
func OfBuffer(b *memory.Buffer) Awaited {
	return Awaiting(func(*Check) Awaited {
		return OfRangeLocked(b.Allocation(), b.Start(), b.Bytes(), !b.Allocation().ReadOnly())
	})
}

// HostCopyEnded tells the checker how a copy to or from an array has ended, whose stamp is the last
// that its stream had. One that was given up orders nothing, and touches nothing any more.
func HostCopyEnded(stamp races.Stamp, alloc *memory.Allocation, done bool) {
	c := Active()
	if c == nil {
		return
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if done {
		stamp.Finished()
	} else if shadow := c.shadows[alloc.Space()]; shadow != nil {
		shadow.Withdraw(stamp)
	}
}

// CheckArray is CheckHostAccess for an access in q's order, or by the host now if q is nil.
func CheckArray(host layout.Host, write bool, q *queue.Queue) error {
	c := Active()
	if c == nil {
		return nil
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if c.suspended || len(c.onHost) == 0 || host.Bytes() == 0 {
		return nil
	}
	array := memory.Forward(host)
	_, extent := memory.HostRange(host)
	for alloc := range c.onHost {
		if array.Address < alloc.Address() || array.Address >= alloc.Address()+uintptr(alloc.Size()) {
			continue
		}
		o := memory.Operand{Memory: alloc, Start: int(array.Address - alloc.Address()), Size: extent, Write: write}
		o.Items = memory.Sparse(array.Strided)
		origin := races.Origin{Name: "the host", Site: site.Current()}
		check := races.CheckHost
		if q != nil {
			origin.Name, origin.Stream = "copy", q.Owner()
			check = func(op *races.Operation) *races.Race { return c.track(q).Check(op) }
		}
		c.op = races.Operation{Accesses: c.op.Accesses[:0]}
		c.Touch(&o, origin, false)
		if race := check(&c.op); race != nil {
			return RaceError(race, false)
		}
	}
	return nil
}

// Drain drains the queue, and counts that as order.
func Drain(ctx context.Context, q *queue.Queue) error {
	work := OfQueue(q)
	err := q.Drain(ctx)
	work.FinishedIf(err == nil)
	return err
}
