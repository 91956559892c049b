package pool

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"

// takeFromTwin hands out a block that is queued on the other timeline of the same stream, or nil.
func (p *Pool) takeFromTwin(h *heap, size int64, timeline *access.Timeline) *Block {
	if timeline == nil {
		return nil
	}
	twin := timeline.Twin.Load()
	if p.cacheFor(h, twin) == nil {
		return nil
	}
	b := p.takeFit(h, size, twin)
	if b != nil && b.Inherited.Timeline != nil {
		if b.Inherited = (access.Point{Timeline: timeline, Seq: timeline.Handover.Load()}); b.Inherited.Done() {
			b.Inherited = access.Point{}
		}
	}
	return b
}
