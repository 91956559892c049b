package graph

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

// inline records a ready graph's nodes again, as part of q's work in the capture. The copy shares the
// graph's buffers and Params, and has temporaries of its own. The caller holds the graph's lock
// and the queue's.
func (c *capture) inline(q *queue.Queue, g *Graph, unordered bool) error {
	lock.State.Lock()
	defer lock.State.Unlock()
	l := c.streamOfLocked(q)
	if l == nil {
		return submit.ErrCaptureEnded
	}
	if c.body != nil && len(g.timed) > 0 {
		return errTimingInBody
	}
	scratch := map[*memory.Allocation]*memory.Allocation{}
	for _, use := range g.arenas {
		scratch[use.memory] = memory.NewUnowned(use.memory.Device(), use.size, nil)
	}
	copies := copyNodes(g.nodes, nil, scratch)
	for n := range walk(copies) {
		if err := c.checkBody(n); err != nil {
			return err
		}
		if unordered {
			n.unorder()
		}
	}
	if err := l.judgeInlined(copies); err != nil {
		return err
	}
	for _, use := range g.arenas {
		l.addAlloc(scratch[use.memory])
	}
	followed := make([]bool, len(copies))
	for _, n := range copies {
		after := n.step.After
		n.step.After = nil
		c.addLocked(n)
		for _, earlier := range after {
			n.follow(copies[earlier])
			followed[earlier] = true
		}
		if len(after) == 0 {
			l.order(n)
		}
		if n.event != nil {
			n.event.RecordInLocked(c.Capture, &place{c, []*node{n}}, &c.events)
		}
	}
	l.tail = nil
	for i, n := range copies {
		if !followed[i] {
			l.tail = append(l.tail, n)
		}
	}
	for _, use := range g.arenas {
		scratch[use.memory].SettleLocked()
	}
	return nil
}

// copyNodes copies nodes into parent's body, with scratch in place of their arenas.
func copyNodes(nodes []*node, parent *node, scratch map[*memory.Allocation]*memory.Allocation) []*node {
	copies := make([]*node, len(nodes))
	for i, original := range nodes {
		n := *original
		n.parent, n.clock, n.stale = parent, nil, false
		n.step.After, n.operands, n.bound = slices.Clone(n.step.After), slices.Clone(n.operands), slices.Clone(n.bound)
		n.unshare()
		for j := range n.operands {
			if own := scratch[n.operands[j].Memory]; own != nil {
				n.operands[j].Memory = own
			}
		}
		n.body = copyNodes(original.body, &n, scratch)
		copies[i] = &n
	}
	return copies
}
