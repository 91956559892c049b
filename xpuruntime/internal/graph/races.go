package graph

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/races"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/site"
)

// A nodeOrigin says who captured a node. Its site is known only if the checker was on.
type nodeOrigin struct {
	stream   *queue.Stream
	site     uint64
	unjudged bool // the checker was suspended
}

func (n *node) accessOrigin() races.Origin {
	name := "the flag of a condition"
	switch {
	case n.kernel != nil:
		name = n.kernel.Name()
	case len(n.step.Copies) > 0:
		name = "copy"
	case n.bytes > 0:
		name = "fill"
	}
	return races.Origin{Name: name, Stream: n.origin.stream, Site: n.origin.site}
}

// JudgeLocked implements submit.Replayable. A race among the graph's own branches counts too.
func (g *Graph) JudgeLocked(c *order.Check, q *queue.Queue) error {
	if !g.branchesJudged && !c.Suspended() {
		if err := judgeBranches(g.nodes); err != nil {
			return err
		}
		g.branchesJudged = true
	}
	origin := c.Begin(q, "", g.pool.lastStamp)
	origin.Replayed = true
	for n := range walk(g.nodes) {
		origin.Name, origin.NodeSite = n.accessOrigin().Name, n.origin.site
		for i := range n.operands {
			if o := &n.operands[i]; o.Memory != g.pool.arena {
				c.Touch(o, origin, n.origin.unjudged)
			}
		}
	}
	stamp, err := c.Commit(q, false, false)
	if err == nil {
		g.replayStamp, g.pool.lastStamp = stamp, stamp
	}
	return err
}

// branches judges the nodes of one body against one another.
type branches struct {
	graph   races.Graph
	shadows order.Shadows
}

// operation returns all that nodes and their bodies access, as one operation.
func (b *branches) operation(nodes ...*node) *races.Operation {
	if b.shadows == nil {
		b.shadows = order.Shadows{}
	}
	op := &races.Operation{}
	for n := range walk(nodes) {
		for i := range n.operands {
			if a, matters := b.shadows.Access(&n.operands[i], n.accessOrigin(), n.origin.unjudged); matters {
				op.Accesses = append(op.Accesses, a)
			}
		}
	}
	return op
}

// judgeBranches returns a race among the nodes of a finished graph.
func judgeBranches(nodes []*node) error {
	var b branches
	for _, n := range nodes {
		op := b.operation(n)
		if race := b.graph.Check(op, n.step.After); race != nil {
			return order.RaceError(race, true)
		}
		b.graph.Add(op, n.step.After)
		if err := judgeBranches(n.body); err != nil {
			return err
		}
	}
	return nil
}

// judgeLocked returns a race that nodes would be part of if the stream took them next. Only their siblings
// matter, since a conditional follows all that came before it.
func (l *captureStream) judgeLocked(nodes ...*node) error {
	c, check := l.capture, order.Active()
	if check == nil || check.Suspended() || c.parallel {
		return nil
	}
	if c.branches == nil {
		c.branches = map[*node]*branches{}
	}
	if c.branches[c.body] == nil {
		c.branches[c.body] = new(branches)
	}
	b, siblings := c.branches[c.body], c.nodes
	if c.body != nil {
		siblings = c.body.body
	}
	for _, n := range siblings[b.graph.Len():] {
		b.graph.Add(b.operation(n), n.step.After)
	}

	trial := &node{parent: c.body}
	for _, earlier := range l.tail {
		trial.follow(earlier)
	}
	for n := range walk(nodes) {
		for i := range n.operands {
			c.followZeroing(trial, n.operands[i].Memory)
		}
	}
	if race := b.graph.Check(b.operation(nodes...), trial.step.After); race != nil {
		return order.RaceError(race, true)
	}
	return nil
}

// originLocked returns the origin of a node that the stream records now.
func (l *captureStream) originLocked() nodeOrigin {
	origin := nodeOrigin{stream: l.queue.Owner()}
	if check := order.Active(); check != nil {
		origin.site, origin.unjudged = site.Current(), check.Suspended()
	}
	return origin
}

// judgeInlined is judge for the nodes of a graph that is replayed in the stream.
func (l *captureStream) judgeInlined(nodes []*node) error {
	replay := l.originLocked()
	for n := range walk(nodes) {
		n.origin.stream, n.origin.unjudged = replay.stream, n.origin.unjudged || replay.unjudged
		if replay.site != 0 {
			n.origin.site = replay.site
		}
	}
	return l.judgeLocked(nodes...)
}
