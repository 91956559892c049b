package profiler

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/timeline"
)

// DefaultMaxSpans is how many spans a profile keeps unless it is told otherwise.
const DefaultMaxSpans = 100_000

// Active returns the profile that is recording, or nil.
func Active() *Profile {
	p, _ := queue.ActiveTracer().(*Profile)
	return p
}

// Profile is what xpuruntime.Profile stands for.
type Profile struct {
	began   time.Time
	untrace func()

	// timing guards the work whose times are not known yet.
	timing   lock.Mutex[lock.Timing]
	stopped  bool
	backlogs map[*queue.Queue]*backlog
	clocks   map[*queue.Device]*deviceClock
	unpolled int
	failure  error

	// log guards the fields below, and is taken under any other lock.
	log         sync.Mutex
	spans       timeline.Ring[loggedSpan]
	memory      timeline.Ring[timeline.MemorySample]
	annotations map[*timeline.Span]bool // the open ones
	hostWork    int                     // spans that the host has begun and not ended
}

// A loggedSpan is in the time of its clock, or of the host if it has none.
type loggedSpan struct {
	timeline.Span
	clock *deviceClock
}

// Start starts recording, and keeps maxSpans, or the default number for 0.
func Start(maxSpans int) (*Profile, error) {
	if maxSpans < 0 {
		return nil, fault.During("profile", fault.New(fault.Value, "%d spans cannot be kept; give 1 or more", maxSpans))
	}
	maxSpans = cmp.Or(maxSpans, DefaultMaxSpans)
	p := &Profile{began: time.Now(), backlogs: map[*queue.Queue]*backlog{}, clocks: map[*queue.Device]*deviceClock{}, annotations: map[*timeline.Span]bool{}}
	p.spans.Limit, p.memory.Limit = maxSpans, maxSpans
	if p.untrace = queue.StartTracer(p); p.untrace == nil {
		return nil, fault.During("profile", fault.New(fault.Runtime, "another profile is recording; end it first, "+
			"and mark parts of it with %s", fault.Spell("Annotate", "annotate")))
	}
	for _, d := range queue.AllDevices() {
		p.setClock(d)
	}
	return p, nil
}

func (p *Profile) now() time.Duration { return time.Since(p.began) }

func (p *Profile) Stop() {
	p.untrace()
	p.timing.Lock()
	p.stopped = true
	p.timing.Unlock()
	p.log.Lock()
	defer p.log.Unlock()
	for open := range p.annotations {
		p.endAnnotation(open)
	}
}

func (p *Profile) Timeline(ctx context.Context) (*timeline.Timeline, error) {
	p.Stop()
	if err := p.awaitTimes(ctx); err != nil {
		return nil, fault.During("profile", err)
	}
	p.timing.Lock()
	defer p.timing.Unlock()
	p.log.Lock()
	defer p.log.Unlock()
	spans := []timeline.Span{}
	for _, logged := range p.spans.Items() {
		if c := logged.clock; c != nil {
			logged.Start, logged.End = logged.Start+c.offset, logged.End+c.offset
		}
		spans = append(spans, logged.Span)
	}
	return &timeline.Timeline{Spans: timeline.Arrange(spans), Memory: p.memory.Items(),
		DroppedSpans: p.spans.Dropped, DroppedSamples: p.memory.Dropped}, nil
}

func (p *Profile) Close() {
	p.untrace()
	// A destructor may call this, and must not wait for a thread that is in the driver.
	go func() {
		p.timing.Lock()
		defer p.timing.Unlock()
		p.stopped = true
		p.releaseEvents()
	}()
}

func (p *Profile) add(span timeline.Span, clock *deviceClock) {
	p.log.Lock()
	defer p.log.Unlock()
	p.spans.Add(loggedSpan{span, clock})
}

// SampleMemory logs how much of one kind of memory is in use now.
func (p *Profile) SampleMemory(d *queue.Device, kind driver.MemoryKind, stats pool.Stats) {
	p.log.Lock()
	defer p.log.Unlock()
	p.memory.Add(timeline.MemorySample{Time: p.now(), Device: d.String(), Kind: kind.String(), Allocated: stats.Allocated, Reserved: stats.Reserved})
}

func Annotate(name string, thread int) (end func()) {
	p := Active()
	if p == nil {
		return func() {}
	}
	span := &timeline.Span{Kind: timeline.Annotation, Name: name, Lane: hostLane(thread), Start: p.now(), Thread: thread}
	span.Queued = span.Start
	p.log.Lock()
	defer p.log.Unlock()
	p.annotations[span] = true
	return func() {
		p.log.Lock()
		defer p.log.Unlock()
		p.endAnnotation(span)
	}
}

// endAnnotation logs an annotation unless it has ended. The caller holds log.
func (p *Profile) endAnnotation(span *timeline.Span) {
	if p.annotations[span] {
		delete(p.annotations, span)
		span.End = p.now()
		p.spans.Add(loggedSpan{Span: *span})
	}
}

func hostLane(thread int) timeline.Lane {
	if thread == 0 {
		return timeline.Lane{Name: "host"}
	}
	return timeline.Lane{ID: thread, Name: fmt.Sprintf("thread %d", thread)}
}
