package profiler

import (
	"github.com/xpuruntime/xpuruntime/cgo/caller"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/timeline"
)

func laneOf(q *queue.Queue) timeline.Lane {
	lane := timeline.Lane{Device: q.Device().String(), Name: "stream"}
	if s := q.Owner(); s != nil {
		if lane.ID, lane.Name = s.Number(), s.Name(); s.Name() == "" {
			lane.Name = s.String()
		}
	}
	return lane
}

// place returns a span that has its kind and name as queued now, on q, or on the host if that is nil.
func (p *Profile) place(q *queue.Queue, span timeline.Span) timeline.Span {
	if span.Lane, span.Queued, span.Thread = hostLane(0), p.now(), caller.Thread(); q != nil {
		span.Lane = laneOf(q)
	}
	return span
}

// A hostSpan is a span that the host carries out and times.
type hostSpan struct {
	span    timeline.Span
	profile *Profile
}

// HostWork returns the timer of work that the host is to do in q's order, or in none if that is nil.
func (p *Profile) HostWork(q *queue.Queue, span timeline.Span) queue.HostTimer {
	span = p.place(q, span)
	p.log.Lock()
	defer p.log.Unlock()
	p.hostWork++
	return &hostSpan{span, p}
}

// HostWait implements queue.Tracer.
func (p *Profile) HostWait(q, on *queue.Queue, why *queue.AddedWait) queue.HostTimer {
	return p.HostWork(q, p.waitSpan(q, on, why))
}

func (s *hostSpan) Begin() { s.span.Start = s.profile.now() }

func (s *hostSpan) End(done bool) {
	p := s.profile
	s.span.End = p.now()
	p.log.Lock()
	defer p.log.Unlock()
	if p.hostWork--; done {
		p.spans.Add(loggedSpan{Span: s.span})
	}
}

// waitSpan returns the span of a wait for another queue, or for a gate if that is nil.
func (p *Profile) waitSpan(q, on *queue.Queue, why *queue.AddedWait) timeline.Span {
	name := "a gate"
	if on != nil {
		name = laneOf(on).Name
	}
	if why != nil {
		name += " (added: " + why.Later + " after " + why.Earlier + ")"
	}
	return p.place(q, timeline.Span{Kind: timeline.Wait, Name: "wait for " + name})
}

// SkippedWait logs a wait that the driver never hears of, because it would change nothing.
func (p *Profile) SkippedWait(q, on *queue.Queue) {
	span := p.waitSpan(q, on, nil)
	span.Start, span.End = span.Queued, span.Queued
	p.add(span, nil)
}
