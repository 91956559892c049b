package xpuruntime

import "time"

// compute-sanitizer reports on a stream's kernels when a query finds that stream idle. Our waits ask
// events, which it ignores. So under it the stream is asked too: after each wait, and at exit.

// sanitizerPatience is how long exit waits for the work queued behind what the program waited for.
const sanitizerPatience = 2 * time.Second

// showSanitizer has the sanitizer report on the queue, and returns false if that is still busy.
func (q *queue) showSanitizer() bool {
	if q.borrowed != nil && q.borrowed.unused() {
		return true
	}
	if q.held() {
		return false
	}
	q.probe.Lock()
	defer q.probe.Unlock()
	if q.raw == nil || q.foreignCapture() {
		return true
	}
	idle, err := q.raw.Query()
	return idle || err != nil
}

func showSanitizerAll() {
	deadline := time.Now().Add(sanitizerPatience)
	for _, q := range liveQueues() {
		for q.device.backlog.Sanitized && !q.showSanitizer() && time.Now().Before(deadline) {
			time.Sleep(shortestNap)
		}
	}
}
