package pool

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"

// takeFromTwin hands out a block that is queued on the other timeline of line's stream, or nil.
func (p *Pool) takeFromTwin(h *heap, size int64, line *access.Timeline) *Block {
	if line == nil {
		return nil
	}
	twin := line.Twin.Load()
	if p.lineFor(h, twin) == nil {
		return nil
	}
	b := p.takeFit(h, size, twin)
	if b != nil && b.Inherited.Line != nil {
		if b.Inherited = (access.Point{Line: line, Seq: line.Handover.Load()}); b.Inherited.Done() {
			b.Inherited = access.Point{}
		}
	}
	return b
}
