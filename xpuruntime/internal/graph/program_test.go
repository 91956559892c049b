package graph_test

import (
	"errors"
	"slices"
	"testing"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// watched is a device that remembers the last graph that it was given.
type watched struct {
	driver.Device
	nodes []driver.Node
}

func (d *watched) NewGraph(nodes []driver.Node) (driver.Graph, error) {
	d.nodes = nodes
	return d.Device.NewGraph(nodes)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Results cannot show when a loop reads its flag, so this looks at what the driver is told.
func TestOnlyAParallelLoopTestsItsFlagEarly(t *testing.T) {
	raw := &watched{Device: must(cpu.Open(0))}
	device := (*xr.Device)(queue.NewDevice("watched", 0, raw))
	for parallel, want := range map[bool][]int{false: nil, true: {1}} {
		g := must(xr.NewGraphCapture(nil, device, xr.GraphConfig{Parallel: parallel}))
		defer g.Close()
		s, spec := g.Stream(), xr.BufferSpec{Shape: []int{1}, DType: xr.Int32}
		flag, seen := must(s.Allocate(t.Context(), spec)), must(s.Allocate(t.Context(), spec))
		body := func() error {
			return errors.Join(s.Copy(seen, flag), s.Fill(flag, make([]byte, 4)), s.Copy(seen, flag))
		}
		must(0, errors.Join(g.Begin(), g.While(flag, body), g.End()))
		if got := raw.nodes[0].FlagAfter; !slices.Equal(got, want) {
			t.Errorf("with Parallel %t, the flag is read after nodes %v, want %v", parallel, got, want)
		}
	}
}
