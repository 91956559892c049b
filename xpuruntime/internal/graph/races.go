package graph

import (
	"cmp"
	"iter"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/site"
)

// A nodeOrigin says who captured a node. Its site is known only if the checker was on.
type nodeOrigin struct {
	stream   *queue.Stream
	site     uint64
	unjudged bool // the checker was suspended
}

func (n *node) accessName() string {
	switch {
	case n.kernel != nil:
		return n.kernel.Name()
	case len(n.step.Copies) > 0:
		return "copy"
	case n.bytes > 0:
		return "fill"
	}
	return "the flag of a condition"
}

// JudgedLocked implements submit.Replayable.
func (g *Graph) JudgedLocked() (operands memory.Operands, nodes []order.Node, err error) {
	if !g.branchesJudged && order.Current() == order.Checking {
		if err := judgeBranches(g.nodes); err != nil {
			return nil, nil, err
		}
		g.branchesJudged = true
	}
	for n := range walk(g.nodes) {
		for _, o := range n.operands {
			unjudged := n.origin.unjudged || g.pool.holds(o.Memory)
			operands, nodes = append(operands, o), append(nodes, order.Node{Name: n.accessName(), Site: n.origin.site, Unjudged: unjudged})
		}
	}
	return operands, nodes, nil
}

// branches judges the nodes of one body against one another.
type branches struct {
	graph   hazard.Graph
	shadows map[*memory.Allocation]*hazard.Shadow
}

// accesses yields those of nodes and their bodies that a check judges, each with its shadow.
func (b *branches) accesses(nodes ...*node) iter.Seq2[*hazard.Shadow, hazard.Access] {
	return func(yield func(*hazard.Shadow, hazard.Access) bool) {
		for n := range walk(nodes) {
			for _, o := range n.operands {
				if n.origin.unjudged || o.Mode != hazard.Certain {
					continue
				}
				space := o.Memory.Space()
				if b.shadows[space] == nil {
					b.shadows[space] = new(hazard.Shadow)
				}
				origin := &hazard.Origin{Name: n.accessName(), Stream: n.origin.stream, Site: n.origin.site, Owner: o.Memory}
				if !yield(b.shadows[space], hazard.Access{Region: o.Region(), Write: o.Write, Origin: origin}) {
					return
				}
			}
		}
	}
}

func newBranches() *branches { return &branches{shadows: map[*memory.Allocation]*hazard.Shadow{}} }

// check returns a race that nodes would be part of if they followed those siblings.
func (b *branches) check(after []int, nodes ...*node) error {
	at := b.graph.Next(after)
	for shadow, a := range b.accesses(nodes...) {
		for _, r := range shadow.Near(a.Region, a.Write) {
			if r.Judged() && !at.Follows(&r.Stamp) {
				return order.RaceError(r.Access, a, true)
			}
		}
	}
	return nil
}

func (b *branches) add(n *node, after []int) {
	op := hazard.Op{Stamp: b.graph.Next(after)}
	b.graph.Add(&op.Stamp)
	for shadow, a := range b.accesses(n) {
		shadow.Add(&a, &op)
	}
}

// judgeBranches returns a race among the nodes of a finished graph, as their streams ordered them.
func judgeBranches(nodes []*node) error {
	b := newBranches()
	for _, n := range nodes {
		if err := cmp.Or(b.check(n.ordered, n), judgeBranches(n.body)); err != nil {
			return err
		}
		b.add(n, n.ordered)
	}
	return nil
}

// judgeLocked returns a race that nodes would be part of if the stream took them next. Only their siblings
// matter, since a conditional follows all that came before it.
func (l *captureStream) judgeLocked(nodes ...*node) error {
	c := l.capture
	if order.Current() != order.Checking || c.parallel {
		return nil
	}
	if c.branches == nil {
		c.branches = map[*node]*branches{}
	}
	if c.branches[c.body] == nil {
		c.branches[c.body] = newBranches()
	}
	b, siblings := c.branches[c.body], c.nodes
	if c.body != nil {
		siblings = c.body.body
	}
	for _, n := range siblings[b.graph.Len():] {
		b.add(n, n.step.After)
	}

	trial := &node{parent: c.body}
	l.order(trial)
	for n := range walk(nodes) {
		for i := range n.operands {
			c.followZeroing(trial, n.operands[i].Memory)
		}
	}
	return b.check(trial.step.After, nodes...)
}

// originLocked returns the origin of a node that the stream records now.
func (l *captureStream) originLocked() nodeOrigin {
	origin := nodeOrigin{stream: l.queue.Owner()}
	if hazard.Checking() {
		origin.site, origin.unjudged = site.Current(), order.Current() != order.Checking
	}
	return origin
}

// judgeInlined is judgeLocked for the nodes of a graph that is replayed in the stream.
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
