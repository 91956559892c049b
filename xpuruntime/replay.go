package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// Replay queues the graph's work on s, or, if s is nil, on the stream that it captures on. Replays
// of one graph run one after another. If s is capturing, the work becomes part of that capture.
func (g *GraphCapture) Replay(s *Stream) error {
	if s == nil {
		s = g.stream
	}
	return fault.During("replay", g.replay(s))
}

func (g *GraphCapture) replay(s *Stream) error {
	if s.Full() { // before the lock, which the graph's other calls need
		if err := s.queue.waitForRoom(context.Background()); err != nil {
			return err
		}
	}
	if err := g.lockReady(); err != nil {
		return err
	}
	defer g.pool.mu.Unlock()
	if s.Device() != g.Device() {
		return errWrongDevice("the graph", g.Device(), s.Device())
	}
	if err := g.refresh(s.queue); err != nil {
		return err
	}
	return s.submit(context.Background(), func(w *work) error {
		w.kind, w.graph = replayWork, g
		return nil
	})
}

// refresh brings the executable graph up to date with its Params, its arena and any replacements.
func (g *GraphCapture) refresh(q *queue) error {
	if g.arenaSize > 0 {
		if err := g.pool.reserve(context.Background(), q, g.arenaSize); err != nil {
			return err
		}
		if g.arenaAt != g.pool.arena.address {
			g.arenaAt = g.pool.arena.address
			g.rebindNodes()
		}
	}
	for _, binding := range g.params {
		if value := binding.param.get(); value != binding.value {
			if err := g.setParam(binding, value); err != nil {
				return err
			}
		}
	}
	if len(g.stale) == 0 && g.exec != nil {
		return nil
	}
	if last := g.lastReplay; last.Line != nil && queueOf(last).unsent(last.Seq) {
		// The driver has yet to read the values that are about to change.
		if err := queueOf(last).outwaitCall(context.Background(), last.Seq); err != nil {
			return err
		}
	}
	steps := make([]*driver.Node, len(g.stale))
	for i, n := range g.stale {
		steps[i], n.stale = &n.step, false
	}
	g.stale = g.stale[:0]
	if g.exec != nil {
		if updated, err := g.exec.Update(steps); g.Device().note(err) == nil && updated {
			return nil
		}
	}
	return g.instantiate()
}

func (g *GraphCapture) markStale(n *node) {
	if !n.stale {
		n.stale = true
		g.stale = append(g.stale, n)
	}
}

func (g *GraphCapture) rebindNodes() {
	for n := range walk(g.nodes) {
		if n.rebind() {
			g.markStale(n)
		}
	}
}

// setParam writes value into the nodes that take the Param.
func (g *GraphCapture) setParam(binding *paramBinding, value Arg) error {
	binding.value = Arg{}
	for _, n := range binding.nodes {
		for _, use := range n.params {
			if use.param != binding.param {
				continue
			}
			p := &n.kernel.parameters.Params[use.index]
			var before [8]byte
			packed := n.step.Launch.Args[p.Offset:][:p.Size]
			copy(before[:], packed)
			if err := packValue(packed, p, value); err != nil {
				cause := n.kernel.argumentError(use.index, err).(*Error)
				return fault.New(cause.Kind, "the Param of %s, %s", n.kernel.name, cause.Message)
			}
			if string(before[:p.Size]) != string(packed) {
				g.markStale(n)
			}
		}
	}
	binding.value = value
	return nil
}

// replayed notes that q has been given a replay. The caller holds the graph's lock and submit.
func (g *GraphCapture) replayed(q *queue, replay access.Point) error {
	g.lastReplay, g.pool.last = replay, replay
	if len(g.timed) == 0 {
		return nil
	}
	// The replay is queued, so it has succeeded. Without a fence its events read as not yet replayed.
	var end *fence
	if q.blocked() {
		end, _ = q.recordFence(false, true)
	} else {
		end, _ = q.fenceOwnWork()
	}
	stamp := q.recordStamp()
	ledger.Lock()
	defer ledger.Unlock()
	for _, n := range g.timed {
		switch earlier := n.event.captured; {
		case earlier != nil && earlier.capture.open:
		case end == nil:
			n.event.set(nil, nil)
			n.event.captured = &place{capture: &capture{}}
		default:
			n.event.set(end, n.clock)
			n.event.stamp = stamp
		}
	}
	end.unref()
	return q.device.failure()
}
