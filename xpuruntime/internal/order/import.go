package order

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/races"
)

// An importUse is what the checker knows of an imported array.
type importUse struct {
	readyAt races.Stamp  // what every stream follows before it uses the array
	touched races.Region // from the first byte used to the last
}

// ImportedLocked notes that b's producer has ordered q after its own stream. Nothing says which that is,
// so any that has been exported may be it.
func (c *Check) ImportedLocked(b *memory.Buffer, q *queue.Queue) {
	t := c.track(q)
	if shadow := c.shadows[b.Allocation().Space()]; shadow != nil {
		onLentStream := func(a *races.Access) bool { return a.Origin.Stream.(*queue.Stream).Queue().Exported() }
		for _, stamp := range shadow.Pending(races.Region{Start: b.Start(), End: b.Start() + b.Bytes()}, onLentStream) {
			t.Wait(stamp)
		}
	}
	c.imports[b.Allocation()] = importUse{readyAt: t.Newest()}
}

func (c *Check) touchImport(alloc *memory.Allocation, r races.Region) {
	use := c.imports[alloc]
	if use.touched.End == 0 {
		use.touched.Start = r.Start
	}
	use.touched.Start, use.touched.End = min(use.touched.Start, r.Start), max(use.touched.End, r.End)
	c.imports[alloc], c.op.After = use, append(c.op.After, use.readyAt)
}

// ReturnedLocked forgets an import that goes back to its owner, who may put another array in its place.
func (c *Check) ReturnedLocked(alloc *memory.Allocation) {
	if shadow := c.shadows[alloc.Space()]; shadow != nil && alloc.Space().IsForeignSpace() {
		shadow.Disown(c.imports[alloc].touched, alloc)
	}
	delete(c.imports, alloc)
}
