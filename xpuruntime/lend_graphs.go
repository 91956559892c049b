package xpuruntime

import (
	"cmp"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
)

// ForeignPoolID is another library's name for the memory of one or more of its graphs.
type ForeignPoolID [2]uint64

// A foreignPool keeps the memory that was lent during another library's captures, which their
// replays go on using after it is given back. Its fields are guarded by lending.
type foreignPool struct {
	device   *Device
	id       ForeignPoolID
	graphs   int
	captures int // open ones

	beginnings int    // of captures and scopes
	thread     uint64 // the one whose loans all belong to it now, or 0

	unannounced bool // it has no id, and stands for all graphs that were captured on one line

	spare  []loan // given back and fit for reuse, smallest first
	parked []loan // given back, but in use on several streams or by several pools
}

// findPool returns the pool of that name, or nil. The caller holds lending.
func (m *MemoryManager) findPool(id ForeignPoolID) *foreignPool {
	for _, p := range lending.pools {
		if p.device == m.device && p.id == id && !p.unannounced {
			return p
		}
	}
	return nil
}

// BeginForeignCapture says that another library begins to capture a graph. Until
// [MemoryManager.EndForeignCapture], what is lent for a capturing stream belongs to the pool id,
// and serves only that pool's captures until its last graph is released.
func (m *MemoryManager) BeginForeignCapture(id ForeignPoolID) {
	m.device.fences.mu.Lock() // a device fence that is being placed would spoil the capture
	defer m.device.fences.mu.Unlock()
	lending.Lock()
	defer lending.Unlock()
	m.joinPool(id).captures++
}

// BeginForeignScope is [MemoryManager.BeginForeignCapture] for all that one thread borrows on lasting
// streams, outside a capture. That is how a library gives a graph's inputs a place in its pool.
func (m *MemoryManager) BeginForeignScope(id ForeignPoolID, thread uint64) {
	lending.Lock()
	defer lending.Unlock()
	m.joinPool(id).thread = thread
}

// joinPool counts one more graph of a pool, which it makes if need be. The caller holds lending.
func (m *MemoryManager) joinPool(id ForeignPoolID) *foreignPool {
	p := m.findPool(id)
	if p == nil {
		p = &foreignPool{device: m.device, id: id}
		lending.pools = append(lending.pools, p)
	}
	p.graphs++
	p.beginnings++
	return p
}

// EndForeignCapture ends the pool's open capture, or else its scope.
func (m *MemoryManager) EndForeignCapture(id ForeignPoolID) {
	lending.Lock()
	defer lending.Unlock()
	if p := m.findPool(id); p != nil && p.captures > 0 {
		p.captures--
	} else if p != nil {
		p.thread = 0
	}
}

// ReleaseForeignGraph says that one of the pool's graphs is gone. After the last, its memory serves
// others once the work now queued on the whole device has finished.
func (m *MemoryManager) ReleaseForeignGraph(id ForeignPoolID) {
	lending.Lock()
	defer lending.Unlock()
	if p := m.findPool(id); p != nil {
		p.dropGraph()
	}
}

// InForeignCapture reports whether a capture that [MemoryManager.BeginForeignCapture] began is open.
func (m *MemoryManager) InForeignCapture() bool {
	lending.Lock()
	defer lending.Unlock()
	return slices.ContainsFunc(lending.pools, func(p *foreignPool) bool { return p.device == m.device && p.captures > 0 })
}

// joinPools finds the pools that a new loan belongs to. The caller holds lending.
func (l *loan) joinPools(to Borrower) {
	if l.pools = l.line.capturingPools(to.hidesCaptures()); l.pools != nil || !to.Lasting || to.Thread == 0 {
		return
	}
	for _, p := range lending.pools {
		if p.device == l.line.queue.device && p.thread == to.Thread {
			l.pools, l.unseen = []*foreignPool{p}, p.beginnings
		}
	}
}

// capturingPools returns the pools that memory for the line must belong to now. With several captures
// open, nothing says which has the stream, so it is all of them. The caller holds lending.
func (l *loanLine) capturingPools(unannouncedToo bool) (pools []*foreignPool) {
	q := l.queue
	if q.legacy && l.twin || l == q.device.loanLines.unordered {
		return nil
	}
	for _, p := range lending.pools {
		if p.device == q.device && p.captures > 0 {
			pools = append(pools, p)
		}
	}
	if pools == nil && !unannouncedToo || !q.raw.ForeignCapture() {
		return nil
	}
	if pools != nil {
		return pools
	}
	if l.captured == nil || l.captured.graphs == 0 {
		l.captured = &foreignPool{device: q.device, graphs: 1, unannounced: true}
		lending.pools = append(lending.pools, l.captured)
	}
	return []*foreignPool{l.captured}
}

func (p *foreignPool) firstSpare(size int64) int {
	i, _ := slices.BinarySearchFunc(p.spare, size, func(l loan, size int64) int { return cmp.Compare(l.block.Size, size) })
	return i
}

// reuseInPool takes a block that the loan's stream gave back to its pool, if one is less than
// twice too large. The caller holds lending.
func (l *loan) reuseInPool() *pool.Block {
	if len(l.pools) > 1 {
		return nil
	}
	const smallestBlock = 512
	p, size := l.pools[0], l.requested
	for i := p.firstSpare(size); i < len(p.spare) && p.spare[i].block.Size <= max(2*size, smallestBlock); i++ {
		if spare := p.spare[i]; spare.line == l.line && spare.account == l.account {
			p.spare = slices.Delete(p.spare, i, i+1)
			l.held, l.unseen = spare.held, 0
			return spare.block
		}
	}
	return nil
}

// keepInPools files a loan that has been given back, and reports false if no graph is left to
// replay it. A replay may still run then, on a stream that nobody has named. The caller holds lending.
func (l *loan) keepInPools() bool {
	if l.unseen != 0 && l.unseen == l.pools[0].beginnings {
		return false
	}
	l.unseen = 0
	l.leaveQueue()
	l.pools = slices.DeleteFunc(slices.Clone(l.pools), func(p *foreignPool) bool { return p.graphs == 0 })
	if len(l.pools) == 0 {
		l.line, l.others = l.line.queue.device.loanLines.unordered, nil
		return false
	}
	if p := l.pools[0]; len(l.pools) == 1 && l.others == nil {
		p.spare = slices.Insert(p.spare, p.firstSpare(l.block.Size), *l)
	} else {
		p.parked = append(p.parked, *l)
	}
	return true
}

func (p *foreignPool) kept() []loan { return slices.Concat(p.spare, p.parked) }

// dropGraph counts one graph less, and after the last frees what no other pool needs. The caller
// holds lending.
func (p *foreignPool) dropGraph() {
	p.graphs--
	if p.captures = min(p.captures, p.graphs); p.graphs > 0 {
		return
	}
	lending.pools = without(lending.pools, p)
	for _, l := range p.kept() {
		if !l.keepInPools() {
			l.leaveAccount()
			l.tryFree() // which cannot fail for a loan on no stream
		}
	}
	p.spare, p.parked = nil, nil
}

// releaseUnannouncedPools frees the memory of the graphs whose end nobody reports, as their
// library's own pool does when it is emptied or runs out. It reports whether there were any.
func (m *MemoryManager) releaseUnannouncedPools() bool {
	if m.device.capturesForeignWork() {
		return false
	}
	lending.Lock()
	defer lending.Unlock()
	released := slices.DeleteFunc(slices.Clone(lending.pools), func(p *foreignPool) bool { return p.device != m.device || !p.unannounced })
	for _, p := range released {
		p.dropGraph()
	}
	return len(released) > 0
}

// LendAgain renews the loans at addresses, which were given back to the pool id. A library that has
// replayed a graph does this for its live results, so that the next capture leaves them alone.
func (m *MemoryManager) LendAgain(id ForeignPoolID, addresses []uintptr) error {
	lending.Lock()
	defer lending.Unlock()
	sought := map[uintptr]bool{}
	for _, address := range addresses {
		sought[address] = true
	}
	wanted := func(l loan) bool { return sought[l.block.Address] }
	var found []loan
	holders := slices.DeleteFunc(slices.Clone(lending.pools), func(p *foreignPool) bool { return p.device != m.device })
	for _, p := range holders {
		for _, l := range p.kept() {
			if wanted(l) && slices.Contains(l.pools, m.findPool(id)) {
				found = append(found, l)
			}
		}
	}
	if len(found) != len(sought) {
		return fault.During("allocate", fault.New(ErrValue, "%d of the blocks are not free in the graph's pool; "+
			"drop the earlier results of its graphs first", len(sought)-len(found)))
	}
	for _, p := range holders {
		p.spare, p.parked = slices.DeleteFunc(p.spare, wanted), slices.DeleteFunc(p.parked, wanted)
	}
	for _, l := range found {
		l.begin()
	}
	return nil
}
