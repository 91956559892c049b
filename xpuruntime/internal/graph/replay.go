package graph

import (
	"cmp"
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernelcheck"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/submit"
)

// Replay returns the verdict to wait for, if the replay is checked.
func (g *Graph) Replay(s *queue.Stream) (*kernelcheck.Verdict, error) {
	if s = cmp.Or(s, g.stream); !kernelcheck.Applies(s) {
		return nil, g.replay(s, nil)
	}
	v := kernelcheck.NewVerdict(s)
	err := g.replay(s, v)
	return v.Queued(err), err
}

func (g *Graph) replay(s *queue.Stream, v *kernelcheck.Verdict) error {
	if err := s.MakeRoom(context.Background()); err != nil { // before the lock, which the graph's other calls need
		return err
	}
	if err := g.lockReady(); err != nil {
		return err
	}
	defer g.pool.mu.Unlock()
	if s.Device() != g.Device() {
		return fault.WrongDevice("the graph", g.Device(), s.Device())
	}
	for {
		if err := g.refresh(s.Queue()); err != nil {
			return err
		}
		g.exe.After = g.pool.last
		describe := func(w *submit.Work) error { return g.describeReplay(w, v) }
		if err := submit.Submit(context.Background(), s, describe); err != submit.ErrDescribeAgain {
			return err
		}
	}
}

func (g *Graph) describeReplay(w *submit.Work, v *kernelcheck.Verdict) error {
	if g.moves != memory.Moves.Load() {
		return submit.ErrDescribeAgain
	}
	w.Kind, w.Graph = submit.ReplayWork, &g.exe
	if v != nil {
		w.Graph = g.checked(v)
	}
	w.Volatile, w.Addresses = g.volatile, append(w.Addresses, g.addresses...)
	return nil
}

// refresh brings the executable graph up to date with its Params, its arena and any replacements.
func (g *Graph) refresh(q *queue.Queue) error {
	for i := range g.arenas {
		use := &g.arenas[i]
		if err := reserve(context.Background(), use.memory, q, use.size); err != nil {
			return err
		}
		if use.at != use.memory.Address() {
			use.at, g.moved = use.memory.Address(), true
		}
	}
	if moves := memory.Moves.Load(); g.moves != moves {
		g.moves, g.moved = moves, true
	}
	if g.moved {
		if err := g.rebindNodes(); err != nil {
			return err
		}
	}
	g.addresses = g.addresses[:0]
	for _, binding := range g.params {
		if value := binding.param.Get(); value != binding.value {
			if err := g.setParam(binding, value); err != nil {
				return err
			}
			if kernel.AppendAddress(nil, value) != nil {
				g.edges.changes = 0
			}
		}
		g.addresses = kernel.AppendAddress(g.addresses, binding.value)
	}
	if memory.AddressChanges.Load() > 0 {
		lock.State.Lock()
		g.exe.MayBeTables.SearchHostWritesLocked()
		lock.State.Unlock()
	}
	g.reviseEdges()
	if len(g.overlaps.lacking) > 0 {
		g.reviseOverlap()
	}
	if len(g.stale) == 0 && g.exe.Exec != nil {
		return nil
	}
	if last := g.lastReplay.Point(); last.Timeline != nil && queue.Of(last).Unsent(last.Seq) {
		// The driver has yet to read the values that are about to change.
		if err := queue.Of(last).OutwaitCall(context.Background(), last.Seq); err != nil {
			return err
		}
	}
	steps := make([]*driver.Node, len(g.stale))
	for i, n := range g.stale {
		steps[i], n.stale = &n.step, false
		steps = appendFurtherTurns(steps, n)
	}
	g.stale = g.stale[:0]
	if g.exe.Exec != nil {
		if updated, err := g.exe.Exec.Update(steps); g.Device().Note(err) == nil && updated {
			return nil
		}
	}
	return g.instantiate(false)
}

func (g *Graph) markStale(n *node) {
	if !n.stale {
		n.stale = true
		g.stale = append(g.stale, n)
	}
}

func (g *Graph) rebindNodes() error {
	for n := range walk(g.nodes) {
		moved, err := n.rebind()
		if moved {
			g.markStale(n)
		}
		if err != nil {
			return err
		}
	}
	g.moved = false
	return nil
}

// setParam writes value into the nodes that take the Param.
func (g *Graph) setParam(binding *paramBinding, value kernel.Arg) error {
	binding.value = kernel.Arg{}
	for _, n := range binding.nodes {
		for _, use := range n.params {
			if use.Param != binding.param {
				continue
			}
			p := &n.kernel.Parameters().Params[use.Index]
			var before [8]byte
			packed := n.step.Launch.Args[p.Offset:][:p.Size]
			copy(before[:], packed)
			if err := kernel.PackValue(packed, p, value); err != nil {
				cause := n.kernel.ArgumentError(use.Index, err).(*fault.Error)
				return fault.New(cause.Kind, "the Param of %s, %s", n.kernel.Name(), cause.Message)
			}
			if string(before[:p.Size]) != string(packed) {
				g.markStale(n)
			}
		}
	}
	binding.value = value
	return nil
}

// Replayed implements submit.Replayable.
func (g *Graph) Replayed(q *queue.Queue, replay *hazard.Stamp) error {
	g.lastReplay, g.pool.last = *replay, *replay
	for _, d := range g.exe.Elsewhere {
		d.NoteReplay(replay.Point())
	}
	if len(g.timed) == 0 {
		return nil
	}
	// The replay is queued, so it has succeeded. Without a fence its events read as not yet replayed.
	end, _ := q.FenceLast()
	lock.State.Lock()
	defer lock.State.Unlock()
	for _, n := range g.timed {
		n.event.NoteReplayLocked(end, n.clock, replay)
	}
	end.UnrefLocked()
	return q.Device().Failure()
}

func (g *Graph) PostponeEvents(end *submit.Event) {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	g.events.Postpone(end)
}

// CheckValuesLocked implements submit.Replayable. Memory that the graph writes itself does not count, since
// a conditional's body may not run.
func (g *Graph) CheckValuesLocked() error {
	lacking := map[*memory.Allocation]bool{}
	for _, o := range g.exe.Footprint {
		if o.Memory.LacksValueLocked(o.Start, o.Size) {
			lacking[o.Memory.Space()] = true
		}
	}
	for _, o := range g.exe.Footprint {
		if o.Write {
			delete(lacking, o.Memory.Space())
		}
	}
	for i := 0; i < len(g.nodes) && len(lacking) > 0; i++ {
		for _, o := range g.nodes[i].operands {
			if lacking[o.Memory.Space()] && o.Memory.LacksValueLocked(o.Start, o.Size) {
				return memory.ErrUnwritten
			}
		}
	}
	return nil
}
