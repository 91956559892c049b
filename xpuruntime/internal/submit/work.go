package submit

import (
	"context"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/profiler"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/timeline"
)

type workKind uint8

const (
	KernelWork workKind = iota
	CopyWork
	FillWork
	WriteWork // a small copy from ordinary memory
	prefetchWork
	ReplayWork
	externalWork // one end of another library's calls
	HostWork     // becomes a host operation
)

// Work describes one operation for Submit: what it touches, and what the driver is to do.
type Work struct {
	Kind      workKind
	Operands  memory.Operands
	Implied   memory.Operands // what else it touches, which needs no check and is no part of the driver's call
	Unordered bool

	op         order.Op
	wantsFence bool

	// Initialises says that the first operand is a new buffer, which other streams must not use
	// before this is done.
	Initialises bool
	takeover    *Takeover

	Label string // names work that is no kernel, where its kind does not

	kernel.Call // of KernelWork

	Copies []driver.Copy
	Fill   driver.Fill
	Data   []byte      // of WriteWork
	toHost bool        // of prefetchWork
	Graph  *Executable // of ReplayWork

	// Of HostWork: what to run in the background, or where to leave the host operation for the caller to run.
	Background func(context.Context) error
	Started    *StartedHostOp
	Staged     bool // it passes through a GPU's staging ring

	Closing bool // of externalWork: the calls have been made
}

// queueState is what this package keeps for a queue, under the queue's lock.
type queueState struct {
	work          Work                          // scratch, so that queueing allocates nothing
	leading       atomic.Pointer[chan struct{}] // see leadLater; needs no lock
	met           atomic.Int64                  // see LibrariesMet; needs no lock
	lastUnordered uint64                        // the number of the last unordered work that may poll
	moves         uint64                        // memory.Moves at the last look; guarded by lock.State too
	capture       *externalCapture              // in the last capture that another library made there
}

var queueStates = queue.NewLocal[queueState]()

// end empties the work, keeping the capacity of its slices, and lets go of the queue's lock.
func (w *Work) end(q *queue.Queue) {
	for i := range w.Operands {
		o := &w.Operands[i]
		o.Memory, o.Buffer, o.Items = nil, nil, nil
	}
	w.Operands = w.Operands[:0]
	w.Params = w.Params[:0]
	w.Launch.Args = w.Launch.Args[:0]
	if len(w.Implied) > 0 {
		clear(w.Implied)
		w.Implied = w.Implied[:0]
	}
	w.Addresses = w.Addresses[:0]
	w.Initialises, w.Opaque, w.Tables, w.Volatile, w.wantsFence = false, false, false, false, false
	if w.Kind != KernelWork {
		w.Copies, w.Data, w.Graph, w.Background, w.Started = w.Copies[:0], nil, nil, nil, nil
		w.takeover, w.Label = nil, ""
	}
	q.Unlock()
}

// touched returns what the work is known to touch.
func (w *Work) touched() memory.Operands {
	if w.Kind == ReplayWork {
		return w.Graph.Footprint
	}
	return w.Operands
}

// implies reports whether more than its operands may order the work.
func (w *Work) implies() bool {
	return len(w.Addresses)+len(w.Implied) > 0 || w.Tables || w.Volatile || w.Unordered || w.Kind == ReplayWork && !w.Graph.plain(w.op.Stamp)
}

// ReachesUnseenLocked reports whether the work may touch whatever has a known address.
func (w *Work) ReachesUnseenLocked() bool {
	if w.Kind == ReplayWork {
		return w.Graph.Unseen || w.Graph.MayBeTables.HoldAddressesLocked()
	}
	if w.Kind == KernelWork && !w.Undeclared {
		return w.Operands.OmitTargetsLocked()
	}
	return w.Kind == KernelWork && (w.Tables || w.Operands.HoldAddressesLocked())
}

// FollowAddressesLocked adds to Implied what a kernel's arguments point into, and notes the addresses
// that it may store.
func (w *Work) FollowAddressesLocked() {
	if w.Kind != KernelWork {
		return
	}
	if w.Operands.SearchHostWritesLocked(); w.Tables {
		w.NoteStoredLocked(w.Operands)
	}
	if w.Implied.AddPointedToLocked(w.Addresses, w.Operands); len(w.Implied) > 0 || w.Operands.HoldAddressesLocked() {
		w.Operands.SpreadAddressesLocked()
	}
}

// mayPoll reports whether the work may wait for something that the runtime knows nothing of.
func (w *Work) mayPoll() bool {
	return w.Volatile || w.Unordered && (w.Kind == KernelWork || w.Kind == ReplayWork)
}

// empty reports whether the driver hears nothing of the work.
func (w *Work) empty() bool {
	return w.Kind == CopyWork && len(w.Copies) == 0 || w.Kind == FillWork && w.Fill.Count == 0 || w.Kind == prefetchWork || w.Kind == externalWork
}

// kernelNames returns the kernels that the work runs, one a line.
func (w *Work) kernelNames() string {
	switch w.Kind {
	case KernelWork:
		return w.Kernel.Name()
	case ReplayWork:
		return w.Graph.KernelNames
	}
	return ""
}

// time sends the work, which has its number, as a span of p. The caller holds the queue's lock.
func (w *Work) time(p *profiler.Profile, q *queue.Queue) error {
	return p.Time(q, w.Kind != ReplayWork, func() error { return send(q, w) }, w.span)
}

// span returns the work's kind, name and bytes, for a profile.
func (w *Work) span() timeline.Span {
	span := timeline.Span{Kind: timeline.Copy, Name: w.name()}
	switch w.Kind {
	case KernelWork:
		span.Kind = timeline.Kernel
		return span
	case ReplayWork:
		span.Kind = timeline.Replay
		return span
	}
	if w.Label == OtherProcess {
		span.Kind = timeline.Wait
	}
	if w.Label != "" {
		return span
	}
	first := &w.Operands[0]
	if span.Bytes = int64(first.Size); first.Items != nil {
		span.Bytes = int64(first.Items.Bytes())
	}
	switch {
	case w.Kind == FillWork:
		span.Kind = timeline.Fill
	case w.Kind == prefetchWork:
	case len(w.Operands) > 1:
		span.Name = memory.Direction(w.Operands[1].Memory, first.Memory)
		span.Bytes = min(span.Bytes, int64(w.Operands[1].Size)) // a step of a bounce copy moves only a part
	case first.Write:
		span.Name = memory.Direction(nil, first.Memory)
	default:
		span.Name = memory.Direction(first.Memory, nil)
	}
	return span
}

// name says what the work is, for people.
func (w *Work) name() string {
	switch {
	case w.Kind == KernelWork:
		return w.Kernel.Name()
	case w.Label != "":
		return w.Label
	case w.Kind == FillWork:
		return "fill"
	case w.Kind == prefetchWork:
		return "prefetch"
	case w.Kind == ReplayWork:
		return w.Graph.Name
	case w.Kind == externalWork:
		return "an external call"
	}
	return "copy"
}

// A StartedHostOp is host work that has its place in a stream, and its stamp.
type StartedHostOp struct {
	*queue.HostOp
	Stamp hazard.Stamp
}

// checkValuesLocked refuses work that reads bytes with no value.
func (w *Work) checkValuesLocked() error {
	switch w.Kind {
	case prefetchWork, externalWork:
		return nil
	case ReplayWork:
		return w.Graph.Source.CheckValuesLocked()
	}
	for i := range w.Operands {
		if o := &w.Operands[i]; !o.Write && o.Memory.LacksValueLocked(o.Start, o.Size) {
			return memory.ErrUnwritten
		}
	}
	return nil
}
