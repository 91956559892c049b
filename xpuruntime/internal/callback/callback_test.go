package callback

import (
	"testing"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

type alarmCounter struct {
	driver.Device
	made int
}

func (d *alarmCounter) NewBlockingEvent() (driver.Event, error) {
	d.made++
	return d.Device.NewBlockingEvent()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestOnlyAWaitAfterABriefOneGoesWithoutAnAlarm(t *testing.T) {
	// A wait that is made in the future counts as brief on any machine.
	for made, alarms := range map[time.Duration]int{time.Hour: 0, -time.Hour: 1} {
		raw := &alarmCounter{Device: must(cpu.Open(0))}
		s := must(queue.NewDevice("counting", 0, raw).NewStream(queue.StreamConfig{NonBlocking: true}))
		q, done := s.Queue(), make(chan error, 1)
		watches.Of(q).finish(&stop{fence: new(queue.Fence), made: time.Now().Add(made)}, nil)
		must(q.ForeignPoint(t.Context())) // work that is not known to have finished
		q.Lock()
		must(AfterQueue(q, func(err error) { done <- err }))
		q.Unlock()
		if err := <-done; err != nil || raw.made != alarms {
			t.Errorf("after a wait made in %v, %d alarms were made, not %d; the error is %v", made, raw.made, alarms, err)
		}
	}
}
