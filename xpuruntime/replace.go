package xpuruntime

import (
	"cmp"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// Replace makes later replays use each of replacements wherever they used the same entry of old, or
// a view of it. All are replaced at once, so a swap works. Each matches its entry in shape, type,
// kind and device, and none may come to overlap other memory of the graph.
func (g *GraphCapture) Replace(old, replacements []*Buffer) error {
	return fault.During("replace", g.replace(old, replacements))
}

// A move is one buffer's replacement.
type move struct {
	from, to *Buffer
	used     bool
}

func (g *GraphCapture) replace(old, replacements []*Buffer) error {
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
	if err := holdTargets(moves); err != nil {
		return err
	}
	defer func() {
		for _, m := range moves {
			m.to.memory.releaseHold()
		}
	}()
	sources, err := indexMoves(moves, func(m *move) *Buffer { return m.from }, "buffers to replace")
	if err != nil {
		return err
	}
	targets, err := indexMoves(moves, func(m *move) *Buffer { return m.to }, "new buffers")
	if err != nil {
		return err
	}

	type change struct {
		operand *operand
		move    *move
	}
	var changes []change
	for n := range walk(g.nodes) {
		for i := range n.operands {
			o := &n.operands[i]
			m := sources.overlapping(o)
			if m == nil && targets.overlapping(o) != nil {
				return fault.New(ErrValue, "a new buffer overlaps memory that the graph goes on using; replace that too, or use another")
			}
			if m != nil {
				if err := m.check(n, o); err != nil {
					return err
				}
				m.used, changes = true, append(changes, change{o, m})
			}
		}
	}
	if slices.ContainsFunc(moves, func(m *move) bool { return !m.used && m.from.bytes > 0 }) {
		return fault.New(ErrValue, "the graph does not use a buffer to be replaced; name the ones that it uses now")
	}
	for _, c := range changes {
		c.operand.memory, c.operand.start = c.move.to.memory, c.move.newStart(c.operand)
	}
	g.rebindNodes()
	g.holdFootprint()
	return nil
}

func pairUp(old, replacements []*Buffer) ([]*move, error) {
	if len(old) != len(replacements) {
		return nil, fault.New(ErrValue, "%d buffers cannot replace %d", len(replacements), len(old))
	}
	moves := make([]*move, len(old))
	for i, from := range old {
		to := replacements[i]
		switch {
		case from == nil || to == nil:
			return nil, errNil("buffer")
		case from.dtype != to.dtype || !slices.Equal(from.shape, to.shape) || from.Kind() != to.Kind() || from.Device() != to.Device():
			return nil, fault.New(ErrValue, "%s cannot replace %s; they must match", to.describe(), from.describe())
		case to.memory.code != nil || from.memory.code != nil:
			return nil, fault.New(ErrValue, "a module's variable has a fixed place; copy to it instead")
		}
		moves[i] = &move{from: from, to: to}
	}
	return moves, nil
}

func (b *Buffer) describe() string {
	return b.dtype.String() + " " + dtype.FormatShape(b.shape) + " in " + b.Kind().String() + " memory of " + b.Device().String()
}

// holdTargets adds a hold on each new buffer's memory, if all the buffers are open.
func holdTargets(moves []*move) error {
	ledger.Lock()
	defer ledger.Unlock()
	for _, m := range moves {
		if err := cmp.Or(m.from.checkOpen(), m.to.checkOpen()); err != nil {
			return err
		}
	}
	for _, m := range moves {
		m.to.memory.holds++
	}
	return nil
}

// A moveIndex finds moves by the bytes of one of their sides.
type moveIndex struct {
	side  func(*move) *Buffer
	moves map[*allocation][]*move // in order of offset
}

func indexMoves(moves []*move, side func(*move) *Buffer, what string) (moveIndex, error) {
	index := moveIndex{side, make(map[*allocation][]*move, len(moves))}
	byOffset := func(a, b *move) int { return cmp.Compare(side(a).offset, side(b).offset) }
	for _, m := range slices.SortedFunc(slices.Values(moves), byOffset) {
		b := side(m)
		earlier := index.moves[b.memory.space()]
		if len(earlier) > 0 && side(earlier[len(earlier)-1]).Overlaps(b) {
			return index, fault.New(ErrValue, "two of the %s overlap; use separate ones", what)
		}
		if b.bytes > 0 {
			index.moves[b.memory.space()] = append(earlier, m)
		}
	}
	return index, nil
}

// overlapping returns the first move whose side shares a byte with o, or nil.
func (index moveIndex) overlapping(o *operand) *move {
	moves := index.moves[o.memory.space()]
	i, _ := slices.BinarySearchFunc(moves, o.start, func(m *move, start int) int {
		b := index.side(m)
		return cmp.Compare(b.offset+b.bytes, start+1)
	})
	if o.size > 0 && i < len(moves) && index.side(moves[i]).offset < o.start+o.size {
		return moves[i]
	}
	return nil
}

func (m *move) newStart(o *operand) int { return o.start - m.from.offset + m.to.offset }

// check says why the move cannot take n's operand o along.
func (m *move) check(n *node, o *operand) error {
	switch address := m.to.memory.address + uintptr(m.newStart(o)); {
	case o.start < m.from.offset || o.start+o.size > m.from.offset+m.from.bytes:
		return fault.New(ErrValue, "%s uses memory both inside and outside a buffer to be replaced; replace the whole of it",
			n.describe().Name)
	case n.step.Kind == driver.KernelNode && o.slot == hidden:
		return fault.New(ErrValue, "%s reaches a buffer to be replaced through an address that the graph cannot see; "+
			"pass the buffer as an argument", n.describe().Name)
	case o.write && m.to.memory.readOnly:
		return errReadOnly
	case o.align > 1 && address%uintptr(o.align) != 0:
		return errMisaligned(int(o.align))
	}
	return nil
}
