package submit

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

var (
	errParamOfTheirs = fault.New(fault.Capture, "another library is capturing on this stream, and its replays "+
		"would not follow a Param; pass the value, or use GraphCapture")
	errNotReadyInTheirs = fault.New(fault.Capture, "another library is capturing on this stream, and cannot wait for "+
		"the work still queued on a new buffer; synchronize before that capture")
)

// ReplayingLibraries has a bit for each library on whose current stream such a graph may be replayed. Only
// a binding, which can answer ErrAskLibraries, sets it.
var ReplayingLibraries uint8

// An externalCapture is what our work in another library's graph needs, for as long as that graph exists.
// Its maps are guarded by lock.State.
type externalCapture struct {
	graph  driver.ForeignGraph
	refs   memory.RefSet
	shared map[access.Access]*memory.Export // which order our later work with its replays
}

// queueInExternalCapture gives w to the capture that another library has open on the queue. We will not hear
// of its replays, so the work gets no number. The caller holds the queue's lock.
func queueInExternalCapture(q *queue.Queue, w *Work) error {
	capturer, ok := q.Device().Raw().(driver.Capturer)
	switch {
	case !ok || q.Legacy() || q.DriverCaptured() || w.Kind != KernelWork && w.Kind != CopyWork && w.Kind != FillWork && w.Kind != externalWork:
		return queue.ErrForeignCapture
	case len(w.Params) > 0:
		return errParamOfTheirs
	}
	for i := range w.Operands {
		lock.State.Lock()
		ready := w.Operands[i].Memory.ReadyAtLocked()
		lock.State.Unlock()
		if !q.Follows(ready) && !access.Finished(ready) {
			return errNotReadyInTheirs
		}
	}
	if err := keepForTheirGraph(q, capturer, w); err != nil {
		return err
	}
	return q.Device().Note(send(q, w))
}

func keepForTheirGraph(q *queue.Queue, capturer driver.Capturer, w *Work) error {
	state := queueStates.Of(q)
	if state.capture == nil || !state.capture.graph.IsCapturing(q.Raw()) {
		theirs, err := capturer.WatchGraph(q.Raw())
		if err != nil {
			return q.Device().Note(err)
		}
		state.capture = &externalCapture{theirs, memory.RefSet{}, map[access.Access]*memory.Export{}}
		reclaim.Defer(q.Device(), state.capture.end)
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	if state.capture.refs == nil {
		return ErrCaptureEnded
	}
	if err := w.Operands.CheckOpenLocked(); err != nil {
		return err
	}
	w.FollowAddressesLocked()
	for _, o := range slices.Concat(w.Operands, w.Implied) {
		o.Memory.PinLocked()
		state.capture.refs.Add(o.Memory)
		if shared := state.capture.shared; ReplayingLibraries != 0 && !o.Memory.IsCode() && shared[o.Access()] == nil {
			shared[o.Access()] = o.ShareLocked(ReplayingLibraries)
		}
	}
	w.Operands.NoteWritesLocked() // we will not hear when they happen
	return nil
}

// end lets the memory go if the graph is gone, and reports whether it is.
func (s *externalCapture) end() bool {
	if !s.graph.Gone() {
		return false
	}
	lock.State.Lock()
	shared := s.shared
	s.refs.Release()
	s.refs, s.shared = nil, nil
	lock.State.Unlock()
	for _, e := range shared {
		e.Remove(access.Point{})
	}
	return true
}
