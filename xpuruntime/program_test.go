package xpuruntime

import (
	"errors"
	"slices"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/faulty"
)

// Results cannot show when a loop reads its flag, so this looks at what the driver is told.
func TestOnlyAParallelLoopTestsItsFlagEarly(t *testing.T) {
	for parallel, want := range map[bool][]int{false: nil, true: {1}} {
		runTrial(t, cpuBackend, openRaw(t, cpuBackend), faulty.Plan{}, func(r *trial) {
			flag, err := r.filled(4, 1).View(Int32)
			r.check(err)
			seen, err := r.filled(4, 1).View(Int32)
			r.check(err)
			g, err := NewGraphCapture(r.stream, nil, GraphConfig{Parallel: parallel})
			r.check(err)
			r.atEnd(g.Close)
			r.check(capturing(g, func() error {
				return g.While(flag, func() error {
					return errors.Join(r.stream.Copy(seen, flag), r.stream.Fill(flag, make([]byte, 4)), r.stream.Copy(seen, flag))
				})
			}))
			if got := g.nodes[0].step.FlagAfter; !slices.Equal(got, want) {
				t.Errorf("with Parallel %t, the flag is read after nodes %v, want %v", parallel, got, want)
			}
		})
	}
}
