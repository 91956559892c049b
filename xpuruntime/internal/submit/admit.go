package submit

import (
	"cmp"
	"context"
	"errors"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/order"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
)

// ErrAskLibraries says that nothing was queued, because the work shares memory with libraries whose
// current streams the caller has yet to give.
var ErrAskLibraries = errors.New("the work needs other libraries' current streams")

// errMustWait says that nothing was queued, because the stream has yet to make the call's waits.
var errMustWait = errors.New("the stream must wait first")

// A call is one Submit, which tries again after each round of waits: fencing another queue needs that
// one's lock, so ours has to be let go.
type call struct {
	options queue.Options
	unusual bool // finish has something to do
	rest    *unusualCall
}

type unusualCall struct {
	waits     []order.Wait
	libraries memory.Libraries
	met       bool // the stream follows the libraries' streams
	stamp     hazard.Stamp
}

func (c *call) more() *unusualCall {
	if c.unusual = true; c.rest == nil {
		c.rest = new(unusualCall)
	}
	return c.rest
}

// admit gives the work its number and its stamp, and records its uses, unless it returns what is in the
// way. The caller holds the queue's lock.
func (c *call) admit(q *queue.Queue, w *Work) error {
	op, operands := &w.op, w.touched()
	op.Name, op.OnHost = w.name(), w.Started != nil
	lock.State.Lock()
	defer lock.State.Unlock()
	track := q.TrackLocked()
	track.Next(&op.Stamp, q.Numbered()+1)
	if w.implies() || c.options.Libraries != nil || hazard.Checking() || !operands.PlainLocked(q, track, &op.Stamp) {
		if err := c.admitUnusualLocked(q, w); err != nil {
			return err
		}
	} else {
		operands.NotePlainLocked(&op.Op)
	}
	q.NumberWorkLocked(w.kernelNames())
	track.Commit(&op.Stamp)
	if w.Initialises {
		w.initialiseLocked()
	}
	if queue.AnyCaptureOpen() && w.Kind != prefetchWork {
		queue.NoteEscapedWorkLocked()
	}
	return nil
}

func (w *Work) initialiseLocked() {
	if w.Operands[0].Memory.SetReadyLocked(&w.op.Stamp); w.takeover != nil {
		w.takeover.Commit(&w.op.Stamp)
	}
}

func (c *call) admitUnusualLocked(q *queue.Queue, w *Work) error {
	if err := cmp.Or(w.Operands.CheckOpenLocked(), w.checkValuesLocked(), c.checkCurrentLocked(q, w)); err != nil {
		return err
	}
	op, operands := &w.op, w.touched()
	op.Queue, op.Unordered, op.Waits = q, w.Unordered, nil
	op.BeginLocked()
	w.FollowAddressesLocked()
	if !w.Unordered {
		w.Implied.AddEndsLocked(w.Addresses, w.Operands)
		anything := w.ReachesUnseenLocked()
		w.Implied.AddUnseenLocked(q.Device(), operands, anything)
		if anything && w.Kind == ReplayWork {
			for _, d := range w.Graph.Elsewhere {
				w.Implied.AddUnseenLocked(d, nil, true)
			}
		}
	}
	if w.takeover != nil {
		w.followAllUsesLocked()
	}
	var nodes []order.Node
	if w.Kind == ReplayWork {
		op.AfterLocked(w.Graph.After.Point(), &w.Graph.After)
		if hazard.Checking() {
			var err error
			if operands, nodes, err = w.Graph.Source.JudgedLocked(); err != nil {
				return err
			}
		}
	}
	all := func(yield func(*memory.Operand, *order.Node) bool) {
		for i := range operands {
			var node *order.Node
			if nodes != nil {
				node = &nodes[i]
			}
			if !yield(&operands[i], node) {
				return
			}
		}
		for i := 0; i < len(w.Implied) && yield(&w.Implied[i], nil); i++ {
		}
	}

	var libraries memory.Libraries
	for o := range all {
		op.AfterLocked(o.Memory.ReadyAtLocked(), o.Memory.ReadyLocked())
		if !w.Unordered && o.Mode != hazard.Unordered {
			libraries.AddLocked(o, q.Device())
		}
	}
	if err := c.meetLocked(q, w, &libraries); err != nil {
		return err
	}
	for o, node := range all {
		if err := op.ExamineLocked(o, node); err != nil {
			// After a fault every wait fails and so orders nothing. The fault is the cause.
			return cmp.Or(q.Device().Failure(), err)
		}
	}
	if len(op.Waits) > 0 {
		c.more().waits = op.Waits
		return errMustWait
	}

	for o, node := range all {
		op.NoteLocked(o, node)
		w.wantsFence = o.WantsFenceLocked() || w.wantsFence
	}
	operands.NoteWritesLocked()
	w.Implied.NoteWritesLocked()
	if w.mayPoll() {
		stall.NotePollingLocked(&op.Stamp)
		if w.Unordered {
			queueStates.Of(q).lastUnordered = q.Numbered() + 1
		}
	}
	if c.rest != nil && !op.OnHost { // that ends within the call
		c.rest.stamp = op.Stamp
	}
	return nil
}

// finish makes the waits that the work needs and tries again, until it is queued. Then it has the
// libraries that share its memory follow it.
func (c *call) finish(ctx context.Context, s *queue.Stream, describe func(*Work) error, err error) error {
	q := s.Queue()
	for ; err == errMustWait; err = c.try(ctx, s, describe) {
		waits := c.rest.waits
		c.rest.waits = nil
		if err := cmp.Or(c.followLibraries(ctx, q), order.Follow(ctx, q, waits)); err != nil {
			return err
		}
	}
	if err != nil || c.rest == nil || c.rest.stamp.Point().Timeline == nil {
		return err
	}
	if q.Unsent(c.rest.stamp.Point().Seq) {
		later := *c
		leadLater(q, func() error { return later.leadLibraries(q) })
		return nil
	}
	return c.leadLibraries(q)
}
