package xpuruntime

const loanSlotBits = 12

// A loanTable finds loans by address. A framework's work between two allocations leaves the
// processor's caches cold, so most loans lie in a slot that one memory access reaches.
type loanTable struct {
	slots [1 << loanSlotBits]plainLoan
	rest  map[uintptr]loan // those that are not plain, or whose slot is taken
}

// A plainLoan is used on one lasting stream, and by no graph.
type plainLoan struct {
	address uintptr
	lentBlock
}

func (t *loanTable) slot(address uintptr) *plainLoan {
	const goldenRatio = 0x9e3779b97f4a7c15
	return &t.slots[uint64(address>>9)*goldenRatio>>(64-loanSlotBits)]
}

func (t *loanTable) put(l *loan) {
	address := l.block.Address
	if s := t.slot(address); s.block == nil && !l.brief && l.others == nil && l.pools == nil {
		*s = plainLoan{address, l.lentBlock}
		return
	}
	if t.rest == nil {
		t.rest = map[uintptr]loan{}
	}
	t.rest[address] = *l
}

func (t *loanTable) all(yield func(loan) bool) {
	for i := range t.slots {
		if s := &t.slots[i]; s.block != nil && !yield(loan{lentBlock: s.lentBlock}) {
			return
		}
	}
	for _, l := range t.rest {
		if !yield(l) {
			return
		}
	}
}

// take removes the loan at address, if there is one.
func (t *loanTable) take(address uintptr) (l loan, lent bool) {
	if s := t.slot(address); s.address == address && s.block != nil {
		l.lentBlock, *s = s.lentBlock, plainLoan{}
		return l, true
	}
	l, lent = t.rest[address]
	delete(t.rest, address)
	return l, lent
}
