package queue

import (
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

// sanitizerPatience is how long exit waits for the work queued behind what the program waited for.
const sanitizerPatience = 2 * time.Second

// showSanitizer has the sanitizer report on the queue, and returns false if that is still busy.
func (q *Queue) showSanitizer() bool {
	if q.external != nil && q.external.Unused() {
		return true
	}
	if q.Barred() {
		return false
	}
	q.probe.Lock()
	defer q.probe.Unlock()
	if q.raw == nil || q.ForeignCapture() {
		return true
	}
	idle, err := q.raw.Query()
	return idle || err != nil
}

func ShowSanitizerAll() {
	deadline := time.Now().Add(sanitizerPatience)
	for _, q := range All() {
		for q.device.backlog.Sanitized && !q.showSanitizer() && time.Now().Before(deadline) {
			time.Sleep(reclaim.ShortestNap)
		}
	}
}
