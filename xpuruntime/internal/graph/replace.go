package graph

import (
	"cmp"
	"maps"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
)

// A move is one buffer's replacement.
type move struct {
	from, to *memory.Buffer
	used     bool
}

func (g *Graph) Replace(old, replacements []*memory.Buffer) error {
	if err := g.lockReady(); err != nil {
		return err
	}
	defer g.pool.mu.Unlock()
	if foreignSize(g.nodes) > 0 {
		return errForeignReplace
	}
	moves, err := pairUp(old, replacements)
	if err != nil {
		return err
	}
	if err := refTargets(moves); err != nil {
		return err
	}
	defer func() {
		for _, m := range moves {
			m.to.Allocation().Unref()
		}
	}()
	sources, err := indexMoves(moves, func(m *move) *memory.Buffer { return m.from }, "buffers to replace")
	if err != nil {
		return err
	}
	targets, err := indexMoves(moves, func(m *move) *memory.Buffer { return m.to }, "new buffers")
	if err != nil {
		return err
	}

	type change struct {
		operand *memory.Operand
		move    *move
	}
	var changes []change
	for n := range walk(g.nodes) {
		for i := range n.operands {
			o := &n.operands[i]
			m := sources.overlapping(o)
			if m == nil && targets.overlapping(o) != nil {
				return fault.New(fault.Value, "a new buffer overlaps memory that the graph goes on using; replace that too, or use another")
			}
			if m != nil {
				if err := m.check(n, o); err != nil {
					return err
				}
				m.used, changes = true, append(changes, change{o, m})
			}
		}
	}
	if slices.ContainsFunc(moves, func(m *move) bool { return !m.used && m.from.Bytes() > 0 }) {
		return fault.New(fault.Value, "the graph does not use a buffer to be replaced; name the ones that it uses now")
	}
	for _, c := range changes {
		c.operand.Memory, c.operand.Start = c.move.to.Allocation(), c.move.newStart(c.operand)
	}
	g.moved = true
	g.refFootprint()
	g.edges.changes = 0
	maps.DeleteFunc(g.edges.addressed, func(a *memory.Allocation, _ bool) bool { return sources.moves[a.Space()] != nil })
	return nil
}

func pairUp(old, replacements []*memory.Buffer) ([]*move, error) {
	if len(old) != len(replacements) {
		return nil, fault.New(fault.Value, "%d buffers cannot replace %d", len(replacements), len(old))
	}
	moves := make([]*move, len(old))
	for i, from := range old {
		to := replacements[i]
		switch {
		case from == nil || to == nil:
			return nil, fault.Nil("buffer")
		case from.DType() != to.DType() || !slices.Equal(from.Extents(), to.Extents()) || from.Kind() != to.Kind() || from.Device() != to.Device():
			return nil, fault.New(fault.Value, "%s cannot replace %s; they must match", to.Describe(), from.Describe())
		case to.Allocation().IsCode() || from.Allocation().IsCode():
			return nil, fault.New(fault.Value, "a module's variable has a fixed place; copy to it instead")
		}
		moves[i] = &move{from: from, to: to}
	}
	return moves, nil
}

// refTargets adds a reference on each new buffer's memory, if all the buffers are open.
func refTargets(moves []*move) error {
	lock.State.Lock()
	defer lock.State.Unlock()
	for _, m := range moves {
		if err := cmp.Or(m.from.CheckOpenLocked(), m.to.CheckOpenLocked()); err != nil {
			return err
		}
	}
	for _, m := range moves {
		m.to.Allocation().RefLocked()
	}
	return nil
}

// A moveIndex finds moves by the bytes of one of their sides.
type moveIndex struct {
	side  func(*move) *memory.Buffer
	moves map[*memory.Allocation][]*move // in order of offset
}

func indexMoves(moves []*move, side func(*move) *memory.Buffer, what string) (moveIndex, error) {
	index := moveIndex{side, make(map[*memory.Allocation][]*move, len(moves))}
	byOffset := func(a, b *move) int { return cmp.Compare(side(a).Start(), side(b).Start()) }
	for _, m := range slices.SortedFunc(slices.Values(moves), byOffset) {
		b := side(m)
		earlier := index.moves[b.Allocation().Space()]
		if len(earlier) > 0 && side(earlier[len(earlier)-1]).Overlaps(b) {
			return index, fault.New(fault.Value, "two of the %s overlap; use separate ones", what)
		}
		if b.Bytes() > 0 {
			index.moves[b.Allocation().Space()] = append(earlier, m)
		}
	}
	return index, nil
}

// overlapping returns the first move whose side shares a byte with o, or nil.
func (index moveIndex) overlapping(o *memory.Operand) *move {
	moves := index.moves[o.Memory.Space()]
	i, _ := slices.BinarySearchFunc(moves, o.Start, func(m *move, start int) int {
		b := index.side(m)
		return cmp.Compare(b.Start()+b.Bytes(), start+1)
	})
	if o.Size > 0 && i < len(moves) && index.side(moves[i]).Start() < o.Start+o.Size {
		return moves[i]
	}
	return nil
}

func (m *move) newStart(o *memory.Operand) int { return o.Start - m.from.Start() + m.to.Start() }

// check says why the move cannot take n's operand o along.
func (m *move) check(n *node, o *memory.Operand) error {
	switch address := m.to.Allocation().Address() + uintptr(m.newStart(o)); {
	case o.Start < m.from.Start() || o.Start+o.Size > m.from.Start()+m.from.Bytes():
		return fault.New(fault.Value, "%s uses memory both inside and outside a buffer to be replaced; replace the whole of it",
			n.describe().Name)
	case n.step.Kind == driver.KernelNode && o.Slot == memory.Hidden:
		return fault.New(fault.Value, "%s reaches a buffer to be replaced through an address that the graph cannot see; "+
			"pass the buffer as an argument", n.describe().Name)
	case o.Write && m.to.Allocation().ReadOnly():
		return memory.ErrReadOnly
	case o.Align > 1 && address%uintptr(o.Align) != 0:
		return memory.ErrMisaligned(int(o.Align))
	}
	return nil
}
