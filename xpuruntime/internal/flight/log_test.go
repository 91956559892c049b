package flight

import (
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
)

func TestTheFlightLogKeepsOnlyWhatMayStillRun(t *testing.T) {
	const depth = 100
	var log Log
	var line access.Timeline
	kernels := [2]string{"a", "b"}
	seq := uint64(0)
	launch := func() {
		for range 10 * depth {
			if seq++; seq > depth {
				line.Advance(seq - depth)
			}
			log.Note(kernels[seq%2], access.Point{Timeline: &line, Seq: seq})
		}
	}
	if allocations := testing.AllocsPerRun(5, launch); allocations > 0 {
		t.Errorf("a warm log made %v allocations", allocations)
	}
	if pending := log.after(line.Finished()); len(pending) != depth || cap(log) > 4*depth {
		t.Errorf("%d entries are pending and there is room for %d, with %d in flight", len(pending), cap(log), depth)
	}
}
