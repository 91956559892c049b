package profiler

import (
	"context"
	"math"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/timeline"
)

const (
	// pollEvery is how many spans are queued between two looks at which have finished.
	pollEvery = 8

	// The driver gives times as float32 milliseconds, so they are read against a recent event.
	referenceLife = time.Second

	// maxLead bounds the correction for a slow call, in case its thread was only descheduled.
	maxLead = 20 * time.Microsecond
)

// A timedSpan is a span between two timing events of its stream.
//
// The events get no number on the queue, so profiling does not change what the runtime waits for.
// While a stream is busy, one span's end is the next one's start.
type timedSpan struct {
	timeline.Span
	profile    *Profile
	start, end *queue.Fence

	// lead is how long the idle device waited, after the start event, for the host's call.
	idle bool
	lead time.Duration
}

// A backlog is the spans of a queue whose times have not been read, oldest first.
type backlog struct {
	spans []*timedSpan
	// The queue's operation that the newest span is, and the legacy queue's newest at that time.
	seq, legacySeq uint64
}

// A deviceClock turns a device's events into times since the first of them.
type deviceClock struct {
	reference     *queue.Fence
	referenceTime time.Duration

	// offset leads to the host's time. No event happens before its call, and on an idle GPU they
	// happen at once, so the least offset that keeps them all in order is within microseconds.
	offset time.Duration
}

func (c *deviceClock) read(f *queue.Fence) (time.Duration, error) {
	if c.reference == nil {
		c.reference = f.Retain()
	}
	ms, err := f.Event().Since(c.reference.Event())
	since := time.Duration(ms * float64(time.Millisecond))
	at := c.referenceTime + since
	if err == nil && since > referenceLife {
		c.reference.Release()
		c.reference, c.referenceTime = f.Retain(), at
	}
	return at, f.Device().Note(err)
}

// setClock times nothing on an idle stream, which ties the clock of a busy device to the host's.
func (p *Profile) setClock(d *queue.Device) {
	if semaphore.AnyUnsignaled() {
		return // making a stream could block
	}
	s, err := d.NewStream(queue.StreamConfig{NonBlocking: true})
	if err != nil {
		return // the device's work will meet the error too
	}
	defer s.Release()
	s.Queue().Lock()
	defer s.Queue().Unlock()
	p.beginSpan(s.Queue(), timeline.Span{Queued: p.now()}, true).finish(s.Queue(), nil)
}

// Time calls send for the operation numbered last, as a span. describe gives its kind, name and
// bytes, afterwards, so that the device does not wait for them. startsAtReturn is as for beginSpan.
// The caller holds the queue's lock.
func (p *Profile) Time(q *queue.Queue, startsAtReturn bool, send func() error, describe func() timeline.Span) error {
	queued := p.now()
	s := p.beginSpan(q, timeline.Span{}, startsAtReturn)
	err := send()
	if s != nil {
		s.stop(q, err)
		s.Span = p.place(q, describe())
		s.Queued = queued
		p.keep(q, s)
	}
	return err
}

// BeginWait implements queue.Tracer.
func (p *Profile) BeginWait(q, on *queue.Queue, why *queue.AddedWait) func(error) {
	s := p.beginSpan(q, p.waitSpan(q, on, why), false)
	return func(refusal error) { s.finish(q, refusal) }
}

// beginSpan starts timing the operation numbered last. startsAtReturn says that an idle GPU begins
// it only as the host's call ends.
func (p *Profile) beginSpan(q *queue.Queue, span timeline.Span, startsAtReturn bool) *timedSpan {
	s := &timedSpan{Span: span, profile: p}
	drained := !q.Exported() && q.Timeline().Finished()+1 >= q.Numbered()
	if !drained {
		if s.start = p.runningEnd(q); s.start != nil {
			return s
		}
	}
	if startsAtReturn && !q.Device().HostAccessible() {
		if s.idle = drained; !drained {
			s.idle, _ = q.Raw().Query() // the work itself meets any fault
		}
	}
	if s.start = p.recordTime(q); s.start == nil {
		return nil
	}
	if s.idle {
		s.lead = -p.now()
	}
	return s
}

// runningEnd returns a reference to the end of the queue's last span, if the next operation will
// start right there: the span is still running, and nothing else can come between them.
func (p *Profile) runningEnd(q *queue.Queue) *queue.Fence {
	p.timing.Lock()
	defer p.timing.Unlock()
	b := p.backlogs[q]
	if b == nil || q.Exported() || b.seq+1 != q.Numbered() ||
		!q.NonBlocking() && b.legacySeq != q.Device().LegacyQueue().Numbered() {
		return nil
	}
	end := b.spans[len(b.spans)-1].end
	if done, err := end.Event().Query(); done || err != nil {
		return nil
	}
	return end.Retain()
}

// EndAsFence implements queue.Tracer.
func (p *Profile) EndAsFence(q *queue.Queue) *queue.Fence {
	p.timing.Lock()
	defer p.timing.Unlock()
	b := p.backlogs[q]
	if b == nil || b.seq != q.Numbered() {
		return nil
	}
	return q.AdoptTime(b.spans[len(b.spans)-1].end)
}

// recordTime returns a timing event that is recorded now, or nil. The caller holds the queue's lock.
func (p *Profile) recordTime(q *queue.Queue) *queue.Fence {
	f, err := q.RecordTime()
	if err != nil {
		p.timing.Lock()
		defer p.timing.Unlock()
		p.failure = err
	}
	return f
}

// finish ends the span, which may be nil, unless the driver refused its work.
func (s *timedSpan) finish(q *queue.Queue, refusal error) {
	if s != nil {
		s.stop(q, refusal)
		s.profile.keep(q, s)
	}
}

func (s *timedSpan) stop(q *queue.Queue, refusal error) {
	if s.idle {
		s.lead = min(s.lead+s.profile.now(), maxLead)
	}
	if refusal == nil {
		s.end = s.profile.recordTime(q)
	}
}

// keep adds a stopped span to the queue's backlog.
func (p *Profile) keep(q *queue.Queue, s *timedSpan) {
	p.timing.Lock()
	defer p.timing.Unlock()
	if s.end == nil || p.stopped {
		s.releaseEvents()
		return
	}
	b := p.backlogs[q]
	if b == nil {
		b = &backlog{}
		p.backlogs[q] = b
	}
	b.spans, b.seq, b.legacySeq = append(b.spans, s), q.Numbered(), q.Device().LegacyQueue().Numbered()
	if p.unpolled++; p.unpolled >= pollEvery+len(p.backlogs) {
		p.readTimes(4 * p.unpolled)
	}
}

func (s *timedSpan) releaseEvents() {
	s.start.Release()
	s.end.Release()
}

// readTimes logs up to limit finished spans of each queue. The caller holds timing.
func (p *Profile) readTimes(limit int) {
	p.unpolled = 0
	for q, b := range p.backlogs {
		for range min(limit, len(b.spans)) {
			s := b.spans[0]
			done, err := s.end.Event().Query()
			if err == nil && !done {
				break
			}
			if err == nil {
				err = p.logTimed(q.Device(), s)
			}
			if err != nil {
				p.failure = q.Device().Note(err)
			}
			s.releaseEvents()
			b.spans[0], b.spans = nil, b.spans[1:]
		}
		if len(b.spans) == 0 {
			delete(p.backlogs, q)
		}
	}
}

func (p *Profile) logTimed(d *queue.Device, s *timedSpan) (err error) {
	c := p.clocks[d]
	if c == nil {
		c = &deviceClock{offset: math.MinInt64}
		p.clocks[d] = c
	}
	if s.Start, err = c.read(s.start); err != nil {
		return err
	}
	if s.End, err = c.read(s.end); err != nil {
		return err
	}
	if exact, ok := s.start.Event().(driver.HostTimed); ok {
		c.offset = exact.Time().Sub(p.began) - s.Start
	} else {
		c.offset = max(c.offset, s.Queued-s.Start)
	}
	if s.Start = min(s.Start+s.lead, s.End); s.Kind != "" {
		p.add(s.Span, c)
	}
	return nil
}

// awaitTimes waits until every span of a stopped profile is logged.
func (p *Profile) awaitTimes(ctx context.Context) error {
	for {
		p.timing.Lock()
		p.readTimes(math.MaxInt)
		p.log.Lock()
		done, err := len(p.backlogs) == 0 && p.hostWork == 0, p.failure
		p.log.Unlock()
		if done {
			p.releaseEvents()
		}
		p.timing.Unlock()
		if done || err != nil {
			return err
		}
		if err := queue.CheckHostWait(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(reclaim.ShortestNap):
		}
	}
}

// releaseEvents gives back every event. The caller holds timing.
func (p *Profile) releaseEvents() {
	for _, b := range p.backlogs {
		for _, s := range b.spans {
			s.releaseEvents()
		}
	}
	clear(p.backlogs)
	for _, c := range p.clocks {
		c.reference.Release()
		c.reference = nil
	}
}
