package xpuruntime

import (
	"context"
	"math"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/timeline"
)

const (
	// pollEvery is how many spans are queued between two looks at which have finished.
	pollEvery = 8

	// The driver gives times as float32 milliseconds, so they are read against a recent event.
	anchorLife = time.Second

	// maxLead bounds the correction for a slow call, in case its thread was only descheduled.
	maxLead = 20 * time.Microsecond
)

// A timedSpan is a span between two timing events of its stream.
//
// The events get no number on the queue, so profiling does not change what the runtime waits for.
// While a stream is busy, one span's end is the next one's start.
type timedSpan struct {
	Span
	profile    *Profile
	start, end *fence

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
	anchor     *fence
	anchorTime time.Duration

	// offset leads to the host's time. No event happens before its call, and on an idle GPU they
	// happen at once, so the least offset that keeps them all in order is within microseconds.
	offset time.Duration
}

func (c *deviceClock) read(f *fence) (time.Duration, error) {
	if c.anchor == nil {
		c.anchor = f.retain()
	}
	ms, err := f.event.Since(c.anchor.event)
	since := time.Duration(ms * float64(time.Millisecond))
	at := c.anchorTime + since
	if err == nil && since > anchorLife {
		c.anchor.release()
		c.anchor, c.anchorTime = f.retain(), at
	}
	return at, f.device.note(err)
}

// retain is ref for a caller that does not hold the ledger.
func (f *fence) retain() *fence {
	ledger.Lock()
	defer ledger.Unlock()
	return f.ref()
}

// setClock times nothing on an idle stream, which ties the clock of a busy device to the host's.
func (p *Profile) setClock(d *Device) {
	if closedLatches.Load() > 0 {
		return // making a stream could block
	}
	s, err := d.NewStream(StreamConfig{NonBlocking: true})
	if err != nil {
		return // the device's work will meet the error too
	}
	defer s.Release()
	s.queue.submit.Lock()
	defer s.queue.submit.Unlock()
	p.beginSpan(s.queue, Span{Queued: p.now()}, true).finish(s.queue, nil)
}

// timeWork sends the operation numbered last, as a span. The caller holds submit.
func (p *Profile) timeWork(q *queue, w *work) error {
	queued := p.now()
	s := p.beginSpan(q, Span{}, w.kind != replayWork)
	err := q.send(w)
	if s != nil {
		s.stop(q, err)
		s.Span = p.spanOf(q, w) // only now, so that the device does not wait for it
		s.Queued = queued
		p.keep(q, s)
	}
	return err
}

// profileWait begins the span of a wait for another queue, or for a gate if that is nil, or returns
// nil. The caller holds submit, hands the wait to the driver and then calls finish.
func (q *queue) profileWait(on *queue) *timedSpan {
	if p := activeProfile.Load(); p != nil {
		return p.beginSpan(q, p.newSpan(q.profileLane(), timeline.Wait, waitName(on)), false)
	}
	return nil
}

// beginSpan starts timing the operation numbered last. startsAtReturn says that an idle GPU begins
// it only as the host's call ends.
func (p *Profile) beginSpan(q *queue, span Span, startsAtReturn bool) *timedSpan {
	s := &timedSpan{Span: span, profile: p}
	drained := !q.lent.Load() && q.line.Finished()+1 >= q.numbered.Load()
	if !drained {
		if s.start = p.runningEnd(q); s.start != nil {
			return s
		}
	}
	if startsAtReturn && !q.device.info.HostAccessible {
		if s.idle = drained; !drained {
			s.idle, _ = q.raw.Query() // the work itself meets any fault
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
func (p *Profile) runningEnd(q *queue) *fence {
	p.timing.Lock()
	defer p.timing.Unlock()
	b := p.backlogs[q]
	if b == nil || q.lent.Load() || b.seq+1 != q.numbered.Load() ||
		!q.nonBlocking && b.legacySeq != q.device.legacy.queue.numbered.Load() {
		return nil
	}
	end := b.spans[len(b.spans)-1].end
	if done, err := end.event.Query(); done || err != nil {
		return nil
	}
	return end.retain()
}

// endAsFence returns a reference to the end of the queue's newest operation, if that is a span, as a
// fence. A wait then has no second event to pass. The caller holds submit.
func (p *Profile) endAsFence(q *queue) *fence {
	p.timing.Lock()
	defer p.timing.Unlock()
	b := p.backlogs[q]
	if b == nil || b.seq != q.numbered.Load() {
		return nil
	}
	ledger.Lock()
	defer ledger.Unlock()
	end := b.spans[len(b.spans)-1].end
	end.point, end.load = q.newest(), q.load.Load()
	q.setLast(end)
	return end.ref()
}

// recordTime returns a timing event that is recorded now, or nil. The caller holds submit.
func (p *Profile) recordTime(q *queue) *fence {
	f, err := q.device.takeFence(true)
	if err == nil {
		if err = q.device.note(q.raw.Record(f.event)); err == nil {
			q.addSlot() // it takes room in the driver's queue, as work does
			return f
		}
	}
	f.release()
	p.timing.Lock()
	defer p.timing.Unlock()
	p.failure = err
	return nil
}

// finish ends the span, which may be nil, unless the driver refused its work.
func (s *timedSpan) finish(q *queue, refusal error) {
	if s != nil {
		s.stop(q, refusal)
		s.profile.keep(q, s)
	}
}

func (s *timedSpan) stop(q *queue, refusal error) {
	if s.idle {
		s.lead = min(s.lead+s.profile.now(), maxLead)
	}
	if refusal == nil {
		s.end = s.profile.recordTime(q)
	}
}

// keep adds a stopped span to the queue's backlog.
func (p *Profile) keep(q *queue, s *timedSpan) {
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
	b.spans, b.seq, b.legacySeq = append(b.spans, s), q.numbered.Load(), q.device.legacy.queue.numbered.Load()
	if p.unpolled++; p.unpolled >= pollEvery+len(p.backlogs) {
		p.readTimes(4 * p.unpolled)
	}
}

func (s *timedSpan) releaseEvents() {
	s.start.release()
	s.end.release()
}

// readTimes logs up to limit finished spans of each queue. The caller holds timing.
func (p *Profile) readTimes(limit int) {
	p.unpolled = 0
	for q, b := range p.backlogs {
		for range min(limit, len(b.spans)) {
			s := b.spans[0]
			done, err := s.end.event.Query()
			if err == nil && !done {
				break
			}
			if err == nil {
				err = p.logTimed(q.device, s)
			}
			if err != nil {
				p.failure = q.device.note(err)
			}
			s.releaseEvents()
			b.spans[0], b.spans = nil, b.spans[1:]
		}
		if len(b.spans) == 0 {
			delete(p.backlogs, q)
		}
	}
}

func (p *Profile) logTimed(d *Device, s *timedSpan) (err error) {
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
	if exact, ok := s.start.event.(driver.HostTimed); ok {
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
		if err := checkHostWait(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(shortestNap):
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
		c.anchor.release()
		c.anchor = nil
	}
}
