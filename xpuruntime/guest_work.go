package xpuruntime

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

var (
	errParamOfTheirs = fault.New(ErrCapture, "another library is capturing on this stream, and its replays "+
		"would not follow a Param; pass the value, or use GraphCapture")
	errUnbornInTheirs = fault.New(ErrCapture, "another library is capturing on this stream, and cannot wait for "+
		"the work still queued on a new buffer; synchronize before that capture")
)

// A guestStay is what our work in another library's graph needs, for as long as that graph exists.
// Its map is guarded by the ledger.
type guestStay struct {
	graph driver.TheirGraph
	held  holdSet
}

// queueAsGuest gives w to the capture that another library has open on the queue. We will not hear
// of its replays, so the work gets no number. The caller holds submit.
func (q *queue) queueAsGuest(w *work) error {
	tapper, ok := q.device.raw.(driver.Tapper)
	switch {
	case !ok || q.legacy || q.tapped.Load() || w.kind != kernelWork && w.kind != copyWork && w.kind != fillWork:
		return errForeignCapture
	case len(w.params) > 0:
		return errParamOfTheirs
	}
	for i := range w.operands {
		ledger.Lock()
		birth := w.operands[i].memory.birth
		ledger.Unlock()
		if !q.follows(birth) && !finished(birth) {
			return errUnbornInTheirs
		}
	}
	if err := q.holdForTheirGraph(tapper, w); err != nil {
		return err
	}
	return q.device.note(q.send(w))
}

func (q *queue) holdForTheirGraph(tapper driver.Tapper, w *work) error {
	if q.stay == nil || !q.stay.graph.IsCapturing(q.raw) {
		graph, err := tapper.WatchGraph(q.raw)
		if err != nil {
			return q.device.note(err)
		}
		q.stay = &guestStay{graph, holdSet{}}
		later(q.device, q.stay.end)
	}
	ledger.Lock()
	defer ledger.Unlock()
	if q.stay.held == nil {
		return errCaptureEnded
	}
	if err := w.checkOpen(); err != nil {
		return err
	}
	for _, o := range w.operands {
		o.memory.exposed = true
		q.stay.held.add(o.memory)
	}
	noteWrites(w.operands) // we will not hear when they happen
	return nil
}

// end lets the memory go if the graph is gone, and reports whether it is.
func (s *guestStay) end() bool {
	if !s.graph.Gone() {
		return false
	}
	ledger.Lock()
	defer ledger.Unlock()
	s.held.release()
	s.held = nil
	return true
}
