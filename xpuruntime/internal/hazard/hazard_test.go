package hazard

import (
	"slices"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
)

// A stream is a track whose work never finishes, unless the test says so.
type stream struct {
	Track
	timeline access.Timeline
}

func newStream(d *Device, class Class) *stream {
	s := new(stream)
	d.InitTrack(&s.Track, class, &s.timeline, s)
	return s
}

func checking(t *testing.T) *Device {
	SetCheck(1)
	t.Cleanup(func() { SetCheck(0) })
	d := new(Device)
	newStream(d, Legacy)
	return d
}

// races reports whether a write by the stream would race.
func (s *stream) races(shadow *Shadow, start, end int) bool {
	var at Stamp
	s.Next(&at, s.newest.seq+1)
	return slices.ContainsFunc(shadow.Near(Region{Start: start, End: end}, true), func(r *Record) bool {
		return r.Judged() && !at.Follows(&r.Stamp)
	})
}

func (s *stream) write(t *testing.T, shadow *Shadow, start, end int, origin *Origin) {
	if s.races(shadow, start, end) {
		t.Fatalf("invented a race on %d:%d", start, end)
	}
	var op Op
	s.Next(&op.Stamp, s.newest.seq+1)
	s.Commit(&op.Stamp)
	shadow.Add(&Access{Region: Region{Start: start, End: end}, Write: true, Origin: origin}, &op)
}

func (s *stream) finish() { s.timeline.Advance(s.newest.seq) }

func TestRepeatedWorkAllocatesNothingEvenBetweenTheLegacyStreamAndOthers(t *testing.T) {
	d, origin := checking(t), new(Origin)
	var shadow Shadow
	streams := []*stream{d.legacy.Owner.(*stream), newStream(d, Blocking), d.legacy.Owner.(*stream), newStream(d, Blocking)}
	if allocations := testing.AllocsPerRun(100, func() {
		for _, s := range streams {
			s.write(t, &shadow, 0, 64, origin)
		}
	}); allocations > 0 {
		t.Errorf("four operations make %v allocations", allocations)
	}
}

// The host never waits here, so nothing is retired but by the record's own doing.
func TestStateStaysLevelWhileStreamsComeAndGo(t *testing.T) {
	d := checking(t)
	var shadow Shadow
	last := newStream(d, Blocking)
	for i := range 100_000 {
		next := newStream(d, Blocking)
		next.Wait(&last.newest)
		next.write(t, &shadow, i%8, i%8+1, new(Origin))
		next.finish()
		last = next
	}
	clock, listed := len(last.newest.after.all()), max(len(d.lists[sinceBarrier].tracks), len(d.lists[withJudged].tracks))
	if shadow.size > 16 || clock > 16 || listed > 64 {
		t.Errorf("kept %d records, a clock of %d and %d tracks", shadow.size, clock, listed)
	}
}

func TestTooManyRangesForgetTheOldestAndInventNothing(t *testing.T) {
	const rows = 5 * MaxJudged
	d := checking(t)
	var shadow Shadow
	writer, other := newStream(d, NonBlocking), newStream(d, NonBlocking)
	for i := range rows {
		writer.write(t, &shadow, i, i+1, new(Origin))
		if writer.finish(); shadow.size > MaxJudged+MaxJudged/8+1 {
			t.Fatalf("the shadow has grown to %d records", shadow.size)
		}
	}
	if !other.races(&shadow, rows-MaxJudged/2, rows-MaxJudged/2+1) {
		t.Error("missed a race with a recent write")
	}
	other.Wait(&writer.newest)
	if other.write(t, &shadow, 0, rows, new(Origin)); len(shadow.All()) != 1 {
		t.Errorf("a write of everything left %d records", shadow.size)
	}
}

func TestAnUnfinishedAccessIsNeverForgotten(t *testing.T) {
	const rows = 3 * MaxJudged
	d := checking(t)
	var shadow Shadow
	writer := newStream(d, NonBlocking)
	for i := range rows {
		writer.write(t, &shadow, i, i+1, new(Origin))
	}
	if kept := len(shadow.All()); kept != rows {
		t.Errorf("%d of %d are left", kept, rows)
	}
}
