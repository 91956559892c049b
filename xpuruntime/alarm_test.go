package xpuruntime

import (
	"testing"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/faulty"
)

func TestOnlyAWaitAfterABriefOneGoesWithoutAnAlarm(t *testing.T) {
	// A wait that is made in the future counts as brief on any machine.
	cases := map[string]struct {
		made   time.Duration
		alarms int
	}{"after a brief wait": {time.Hour, 0}, "after a long wait": {-time.Hour, 1}}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			runTrial(t, cpuBackend, openRaw(t, cpuBackend), faulty.Plan{}, func(r *trial) {
				r.stream.queue.watch.finish(&stop{fence: new(fence), made: time.Now().Add(c.made)}, nil)
				r.check(r.stream.Fill(r.filled(1, 1), []byte{2}))
				done := make(chan error, 1)
				_, err := r.stream.WhenDone(func(err error) { done <- err })
				r.check(err)
				r.check(<-done)
				if made := r.device.alarms.made; made != c.alarms {
					r.fail("%d alarms were made, not %d", made, c.alarms)
				}
			})
		})
	}
}
