package conformance

import (
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

func TestACaptureStandsInForAStreamOnItsOwnThreadOnly(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		mine, theirs, caller := f.ints(0), f.ints(0), f.newStream()
		graph := f.capture(xr.GraphConfig{}, func(graph *xr.GraphCapture) {
			check(graph.StandInFor(caller))
			f.run(caller, "append", mine, 1)
			other := make(chan error)
			go func() { other <- caller.Launch(f.kernel("append"), oneThread, theirs, 2) }()
			check(<-other)
			err := f.newStream().Launch(f.kernel("append"), oneThread, mine, 3)
			f.wantError(err, xr.ErrCapture, "capturing stream")
		})
		f.wantInts(mine, 0)
		check(graph.Replay(caller))
		check(graph.Replay(caller))
		f.wantInts(mine, 11)
		f.wantInts(theirs, 2)
	})
}

func TestUsesListsWhatAGraphTouchesApartFromTemporaries(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		x := f.ints(1, 2, 3)
		graph := f.capture(xr.GraphConfig{}, func(*xr.GraphCapture) {
			temporary := f.zeros(xr.DeviceMemory, xr.Int32, 1)
			check(f.stream.Copy(temporary, f.part(x, 0, 1)))
			check(f.stream.Copy(f.part(x, 2, 3), temporary))
			check(f.stream.Copy(f.part(x, 2, 3), temporary))
			temporary.Free()
		})
		id, _ := x.Identity()
		wantSlice(f, "the list of uses", must(graph.Uses()),
			xr.GraphUse{Allocation: id, Start: 0, End: 4}, xr.GraphUse{Allocation: id, Start: 8, End: 12, Write: true})
	})
}
