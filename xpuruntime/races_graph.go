package xpuruntime

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/races"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/site"
)

// A nodeOrigin says who captured a node. Its site is known only if the checker was on.
type nodeOrigin struct {
	stream   *Stream
	site     uint64
	unjudged bool // the checker was suspended
}

func (n *node) accessOrigin() races.Origin {
	name := "the flag of a condition"
	switch {
	case n.kernel != nil:
		name = n.kernel.name
	case len(n.step.Copies) > 0:
		name = "copy"
	case n.bytes > 0:
		name = "fill"
	}
	return races.Origin{Name: name, Stream: n.origin.stream, Site: n.origin.site}
}

// describeReplay makes the graph's accesses the operation to be judged, unless the graph's own
// branches race. The caller holds the graph's lock.
func (c *raceCheck) describeReplay(g *GraphCapture, origin races.Origin) error {
	if !g.branchesJudged && !c.suspended {
		if err := judgeBranches(g.nodes); err != nil {
			return err
		}
		g.branchesJudged = true
	}
	c.op.After, origin.Replayed = append(c.op.After, g.pool.lastStamp), true
	for n := range walk(g.nodes) {
		origin.Name, origin.NodeSite = n.accessOrigin().Name, n.origin.site
		for i := range n.operands {
			if o := &n.operands[i]; o.memory != g.pool.arena {
				c.touch(o, origin, n.origin.unjudged)
			}
		}
	}
	return nil
}

// branches judges the nodes of one body against one another.
type branches struct {
	graph   races.Graph
	shadows shadows
}

// operation returns all that nodes and their bodies access, as one operation.
func (b *branches) operation(nodes ...*node) *races.Operation {
	if b.shadows == nil {
		b.shadows = shadows{}
	}
	op := &races.Operation{}
	for n := range walk(nodes) {
		for i := range n.operands {
			if a, matters := b.shadows.access(&n.operands[i], n.accessOrigin(), n.origin.unjudged); matters {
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
			return raceError(race, true)
		}
		b.graph.Add(op, n.step.After)
		if err := judgeBranches(n.body); err != nil {
			return err
		}
	}
	return nil
}

// judge returns a race that nodes would be part of if the lane took them next. Only their siblings
// matter, since a conditional follows all that came before it. The caller holds the ledger.
func (l *lane) judge(nodes ...*node) error {
	c, check := l.capture, activeCheck.Load()
	if check == nil || check.suspended || c.parallel {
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
			c.followZeroing(trial, n.operands[i].memory)
		}
	}
	if race := b.graph.Check(b.operation(nodes...), trial.step.After); race != nil {
		return raceError(race, true)
	}
	return nil
}

// origin returns the origin of a node that the lane records now. The caller holds the ledger.
func (l *lane) origin() nodeOrigin {
	origin := nodeOrigin{stream: l.queue.owner.Load()}
	if check := activeCheck.Load(); check != nil {
		origin.site, origin.unjudged = site.Current(), check.suspended
	}
	return origin
}

// judgeInlined is judge for the nodes of a graph that is replayed in the lane.
func (l *lane) judgeInlined(nodes []*node) error {
	replay := l.origin()
	for n := range walk(nodes) {
		n.origin.stream, n.origin.unjudged = replay.stream, n.origin.unjudged || replay.unjudged
		if replay.site != 0 {
			n.origin.site = replay.site
		}
	}
	return l.judge(nodes...)
}
