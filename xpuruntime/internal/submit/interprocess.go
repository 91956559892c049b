package submit

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/callback"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/ipc"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

// An interprocess event passes through the host: a callback ends its record, and a wait is a host
// operation. So it is the same on every backend, and no process leaves another's device waiting for good.
//
// Nothing says what the other process touches. So a record and a wait each count as writing all the memory
// that is shared between processes.

// OtherProcess names, for people, what a stream waits for.
const OtherProcess = "another process's work"

var errInterprocessCapture = fault.New(fault.Capture, "an interprocess event cannot be captured; "+
	"wait for it before the replay, and record it after")

// interprocessEvent is that part of an Event.
type interprocessEvent struct {
	records   *ipc.Event    // it has a reference until the event is closed
	recording sync.Mutex    // keeps own in step with the event's fence
	own       atomic.Uint64 // the record that the fence stands for
}

// NewInterprocessEvent takes over the reference.
func NewInterprocessEvent(d *queue.Device, records *ipc.Event) *Event {
	return &Event{device: d, shared: &interprocessEvent{records: records}}
}

func (e *Event) Interprocess() bool { return e.shared != nil }

// Records returns a reference to the records of an interprocess event.
func (e *Event) Records() (*ipc.Event, error) {
	lock.State.Lock()
	defer lock.State.Unlock()
	if e.closed.Load() {
		return nil, errEventClosed
	}
	return e.shared.records.Retain(), nil
}

// An otherRecord is the latest record of an interprocess event, made through another Event. It has a reference.
type otherRecord struct {
	*ipc.Event
	record ipc.Record
}

// latestIfOther returns nil if the event's own fence stands for its latest record, or it is closed.
func (e *Event) latestIfOther() *otherRecord {
	if e.shared == nil {
		return nil
	}
	records, err := e.Records()
	if err != nil {
		return nil
	}
	if latest := records.Latest(); uint64(latest) != e.shared.own.Load() {
		return &otherRecord{records, latest}
	}
	records.Release()
	return nil
}

func (r *otherRecord) query() (bool, error) {
	defer r.Release()
	if err := queue.CheckHostWait(); err != nil {
		return false, err
	}
	return r.Query(r.record)
}

func (r *otherRecord) wait(ctx context.Context) error {
	defer r.Release()
	if err := queue.CheckHostWait(); err != nil {
		return err
	}
	return r.Wait(ctx, r.record)
}

func (r *otherRecord) whenDone(fn func(error)) (cancel func() bool, err error) {
	if err := queue.CheckHostWait(); err != nil {
		r.Release()
		return nil, err
	}
	var taken atomic.Bool
	ctx, stop := context.WithCancel(reclaim.UntilExit())
	go func() {
		defer stop()
		if err := r.wait(ctx); ctx.Err() == nil && !taken.Swap(true) {
			fn(err)
		}
	}()
	return func() bool { stop(); return !taken.Swap(true) }, nil
}

func checkInterprocess(s *queue.Stream) error {
	if s.IsCapturing() || s.Queue().ForeignCapture() {
		return errInterprocessCapture
	}
	return nil
}

func touchInterprocess(w *Work, kind workKind) {
	w.Kind, w.Label = kind, OtherProcess
	lock.State.Lock()
	defer lock.State.Unlock()
	w.Implied.AddInterprocessLocked()
}

func recordInterprocess(s *queue.Stream, e *Event) error {
	if err := checkInterprocess(s); err != nil {
		return err
	}
	if e.device != s.Device() {
		return fault.WrongDevice("the event", e.device, s.Device())
	}
	records, err := e.Records()
	if err != nil {
		return err
	}
	defer records.Release()
	if err := Submit(context.Background(), s, func(w *Work) error { touchInterprocess(w, externalWork); return nil }); err != nil {
		return err
	}
	e.shared.recording.Lock()
	defer e.shared.recording.Unlock()
	if err := record(s, e, e); err != nil {
		return err
	}
	lock.State.Lock()
	f := e.fence.RefLocked()
	lock.State.Unlock()
	if f == nil {
		return errEventClosed
	}
	r, err := records.Begin()
	if err != nil {
		f.Release()
		return err
	}
	e.shared.own.Store(uint64(r))
	TellAfter(f, func() { records.Finish(r) })
	return nil
}

// Untold counts the fences whose end other processes have yet to be told of.
var Untold atomic.Int64

// TellAfter calls tell after the fence, whose reference it takes over, or after a fault.
func TellAfter(f *queue.Fence, tell func()) {
	Untold.Add(1)
	callback.AfterFence(f, func(error) {
		tell()
		Untold.Add(-1)
	})
}

// waitInterprocess reports false if the event's own fence is what the stream must wait for.
func waitInterprocess(s *queue.Stream, e *Event) (bool, error) {
	if err := checkInterprocess(s); err != nil || s.Closed() {
		return err != nil, err
	}
	r := e.latestIfOther()
	if r == nil {
		return false, nil
	}
	if done, err := r.Query(r.record); done || err != nil {
		r.Release()
		return true, err
	}
	var taken atomic.Bool // the reference
	err := Submit(context.Background(), s, func(w *Work) error {
		touchInterprocess(w, HostWork)
		w.Staged, w.Background = false, func(ctx context.Context) error {
			if !taken.Swap(true) {
				defer r.Release()
				_ = r.Wait(ctx, r.record) // a stream goes on after an abandoned record
			}
			return nil
		}
		return nil
	})
	if err != nil && !taken.Swap(true) {
		r.Release()
	}
	return true, err
}
