package overlap

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// A kernel gets its variant for streams after this many launches, and looks for it as often after that.
const launchesPerTry = 256

// waiting is that variant, and what each launch asks about it.
type waiting struct {
	function   driver.Function
	raw        driver.Overlappable
	singlePass bool
}

// Apply gives a plain launch the variant that waits, if that is loaded and serves it. What follows on
// a stream may be another library's, so nothing there releases early.
func (k *Kernel) Apply(l *driver.Launch, operands memory.Operands) {
	if k == nil || !l.Plain() {
		return
	}
	if w := k.waiting.Load(); w == nil {
		if !k.settled.Load() && k.launches.Load() < launchesPerTry && k.IsResident(l) {
			k.launches.Add(1)
		}
	} else if k.isResident(w.raw, l) && (!w.singlePass || isSinglePass(l, operands)) {
		l.Function = w.function
	}
}

// Prepare brings that variant a step closer, before a launch on q. The caller holds no lock.
func (k *Kernel) Prepare(q *queue.Queue) {
	if k != nil && k.launches.Load() >= launchesPerTry {
		k.prepare(q)
	}
}

func (k *Kernel) prepare(q *queue.Queue) {
	v := k.Variant(driver.Waiting)
	// Right after a wait for the stream, the whole device is likely to be idle.
	if v.Compile(); v.isCompiled() && q.Newest().Done() {
		k.settled.Store(v.Load())
		k.launches.Store(0)
	}
}
