package xpuruntime

import (
	"fmt"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/timeline"
)

func (q *queue) profileLane() Lane {
	lane := Lane{Device: q.device.String(), Name: "stream"}
	if s := q.owner.Load(); s != nil {
		if lane.ID, lane.Name = s.number, s.name; s.name == "" {
			lane.Name = s.String()
		}
	}
	return lane
}

func (p *Profile) newSpan(lane Lane, kind, name string) Span {
	return Span{Kind: kind, Name: name, Lane: lane, Queued: p.now(), Thread: currentThread()}
}

// spanOf describes work that is about to be queued.
func (p *Profile) spanOf(q *queue, w *work) Span {
	span := p.newSpan(q.profileLane(), timeline.Copy, w.name())
	switch w.kind {
	case kernelWork:
		span.Kind = timeline.Kernel
		return span
	case replayWork:
		span.Kind, span.Name = timeline.Replay, "graph: "+w.graph.nodes[0].describe().Name
		if more := len(w.graph.nodes) - 1; more > 0 {
			span.Name += fmt.Sprintf(" +%d", more)
		}
		return span
	}
	first := &w.operands[0]
	if span.Bytes = int64(first.size); first.items != nil {
		span.Bytes = int64(first.items.Bytes())
	}
	switch {
	case w.kind == fillWork:
		span.Kind = timeline.Fill
	case w.kind == prefetchWork:
	case len(w.operands) > 1:
		span.Name = direction(w.operands[1].memory, first.memory)
		span.Bytes = min(span.Bytes, int64(w.operands[1].size)) // a step of a relay moves only a part
	case first.write:
		span.Name = direction(nil, first.memory)
	default:
		span.Name = direction(first.memory, nil)
	}
	return span
}

// direction names a copy by its ends. nil is an ordinary array.
func direction(from, to *allocation) string {
	place := func(a *allocation) string {
		if a == nil || a.kind == PinnedMemory {
			return "host"
		}
		if from != nil && to != nil && from.device != to.device {
			return a.device.String()
		}
		return a.kind.String()
	}
	return place(from) + " to " + place(to)
}

// A hostSpan is a span that the host carries out and times. Its methods do nothing on nil.
type hostSpan struct {
	Span
	profile *Profile
}

func (p *Profile) expect(span Span) *hostSpan {
	p.log.Lock()
	defer p.log.Unlock()
	p.hostWork++
	return &hostSpan{span, p}
}

// profileHostWork returns the span of work that becomes a hold. The caller holds submit.
func (q *queue) profileHostWork(w *work) *hostSpan {
	if p := activeProfile.Load(); p != nil {
		return p.expect(p.spanOf(q, w))
	}
	return nil
}

// profileHostWait returns the span of a wait that becomes a hold. The caller holds submit.
func (q *queue) profileHostWait(on *queue) *hostSpan {
	if p := activeProfile.Load(); p != nil {
		return p.expect(p.newSpan(q.profileLane(), timeline.Wait, waitName(on)))
	}
	return nil
}

// profileRead begins the span of a read that belongs to no stream.
func (b *Buffer) profileRead() *hostSpan {
	p := activeProfile.Load()
	if p == nil {
		return nil
	}
	s := p.expect(p.newSpan(hostLane(0), timeline.Copy, direction(b.memory, nil)))
	s.Bytes = int64(b.bytes)
	s.begin()
	return s
}

func (s *hostSpan) begin() {
	if s != nil {
		s.Start = s.profile.now()
	}
}

// end logs the span, unless its work was given up.
func (s *hostSpan) end(done bool) {
	if s == nil {
		return
	}
	p := s.profile
	s.End = p.now()
	p.log.Lock()
	defer p.log.Unlock()
	if p.hostWork--; done {
		p.spans.Add(loggedSpan{Span: s.Span})
	}
}

// waitName names a wait by the queue that it is for, or nil for a gate.
func waitName(on *queue) string {
	if on == nil {
		return "wait for a gate"
	}
	return "wait for " + on.profileLane().Name
}

// profileSkippedWait logs a wait that the driver never hears of, because it would change nothing.
func (p *Profile) profileSkippedWait(q, on *queue) {
	span := p.newSpan(q.profileLane(), timeline.Wait, waitName(on))
	span.Start, span.End = span.Queued, span.Queued
	p.add(span, nil)
}
