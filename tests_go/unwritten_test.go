package conformance

import (
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

func TestABufferMadeInACaptureHasNoValueBeforeAReplay(t *testing.T) {
	onEachDevice(t, func(f *fixture) {
		var made *xr.Buffer
		graph := f.capture(xr.GraphConfig{}, func(*xr.GraphCapture) { made = f.zeros(xr.PinnedMemory, xr.Int32, 2) })
		array := xr.Host(make([]int32, 2))
		for _, err := range []error{
			made.Read(f.ctx, array),
			errorOf(made.HostView(f.ctx)),
			f.stream.CopyToHost(f.ctx, array, made, nil),
			f.stream.Copy(f.ints(0, 0), made),
		} {
			f.wantError(err, xr.ErrCapture, "made in a capture")
		}

		check(f.stream.Copy(f.part(made, 0, 1), f.ints(7)))
		f.wantInts(f.part(made, 0, 1), 7)
		f.wantError(made.Read(f.ctx, array), xr.ErrCapture, "made in a capture")

		check(graph.Replay(f.stream))
		f.wantInts(made, 0, 0)
	})
}
