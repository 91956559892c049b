package extalloc

import (
	"cmp"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// ForeignPoolID is what xpuruntime.ForeignPoolID stands for.
type ForeignPoolID [2]uint64

// A foreignPool keeps the memory that was exported during another library's captures, which their
// replays go on using after it is given back. Its fields are guarded by shared.
type foreignPool struct {
	device   *queue.Device
	id       ForeignPoolID
	graphs   int
	captures int // open ones

	beginnings int    // of captures and scopes
	thread     uint64 // the one whose allocations all belong to it now, or 0

	unannounced bool // it has no id, and stands for all graphs that were captured on one timeline

	spare  []allocation // given back and fit for reuse, smallest first
	parked []allocation // given back, but in use on several streams or by several pools
}

// findPool returns the pool of that name, or nil. The caller holds shared.
func findPool(m *memory.Manager, id ForeignPoolID) *foreignPool {
	for _, p := range shared.pools {
		if p.device == m.Device() && p.id == id && !p.unannounced {
			return p
		}
	}
	return nil
}

func BeginForeignCapture(m *memory.Manager, id ForeignPoolID) {
	stateOf(m.Device()).fences.mu.Lock() // a device fence that is being placed would spoil the capture
	defer stateOf(m.Device()).fences.mu.Unlock()
	shared.Lock()
	defer shared.Unlock()
	joinPool(m, id).captures++
}

func BeginForeignScope(m *memory.Manager, id ForeignPoolID, thread uint64) {
	shared.Lock()
	defer shared.Unlock()
	joinPool(m, id).thread = thread
}

// joinPool counts one more graph of a pool, which it makes if need be. The caller holds shared.
func joinPool(m *memory.Manager, id ForeignPoolID) *foreignPool {
	p := findPool(m, id)
	if p == nil {
		p = &foreignPool{device: m.Device(), id: id}
		shared.pools = append(shared.pools, p)
	}
	p.graphs++
	p.beginnings++
	return p
}

func EndForeignCapture(m *memory.Manager, id ForeignPoolID) {
	shared.Lock()
	defer shared.Unlock()
	if p := findPool(m, id); p != nil && p.captures > 0 {
		p.captures--
	} else if p != nil {
		p.thread = 0
	}
}

func ReleaseForeignGraph(m *memory.Manager, id ForeignPoolID) {
	shared.Lock()
	defer shared.Unlock()
	if p := findPool(m, id); p != nil {
		p.dropGraph()
	}
}

func InForeignCapture(m *memory.Manager) bool {
	shared.Lock()
	defer shared.Unlock()
	return slices.ContainsFunc(shared.pools, func(p *foreignPool) bool { return p.device == m.Device() && p.captures > 0 })
}

// joinPools finds the pools that a new allocation belongs to. The caller holds shared.
func (l *allocation) joinPools(to Borrower) {
	if l.pools = l.timeline.capturingPools(to.hidesCaptures()); l.pools != nil || !to.Lasting || to.Thread == 0 {
		return
	}
	for _, p := range shared.pools {
		if p.device == l.timeline.queue.Device() && p.thread == to.Thread {
			l.pools, l.unseen = []*foreignPool{p}, p.beginnings
		}
	}
}

// capturingPools returns the pools that memory for the timeline must belong to now. With several captures
// open, nothing says which has the stream, so it is all of them. The caller holds shared.
func (l *timeline) capturingPools(unannouncedToo bool) (pools []*foreignPool) {
	q := l.queue
	if q.Legacy() && l.twin || l == stateOf(q.Device()).unordered {
		return nil
	}
	for _, p := range shared.pools {
		if p.device == q.Device() && p.captures > 0 {
			pools = append(pools, p)
		}
	}
	if pools == nil && !unannouncedToo || !q.Raw().ForeignCapture() {
		return nil
	}
	if pools != nil {
		return pools
	}
	if l.captured == nil || l.captured.graphs == 0 {
		l.captured = &foreignPool{device: q.Device(), graphs: 1, unannounced: true}
		shared.pools = append(shared.pools, l.captured)
	}
	return []*foreignPool{l.captured}
}

func (p *foreignPool) firstSpare(size int64) int {
	i, _ := slices.BinarySearchFunc(p.spare, size, func(l allocation, size int64) int { return cmp.Compare(l.block.Size, size) })
	return i
}

// reuseInPool takes a block that the allocation's stream gave back to its pool, if one is less than
// twice too large. The caller holds shared.
func (l *allocation) reuseInPool() *pool.Block {
	if len(l.pools) > 1 {
		return nil
	}
	const smallestBlock = 512
	p, size := l.pools[0], l.requested
	for i := p.firstSpare(size); i < len(p.spare) && p.spare[i].block.Size <= max(2*size, smallestBlock); i++ {
		if spare := p.spare[i]; spare.timeline == l.timeline && spare.account == l.account {
			p.spare = slices.Delete(p.spare, i, i+1)
			l.held, l.unseen = spare.held, 0
			return spare.block
		}
	}
	return nil
}

// keepInPools files an allocation that has been given back, and reports false if no graph is left to
// replay it. A replay may still run then, on a stream that nobody has named. The caller holds shared.
func (l *allocation) keepInPools() bool {
	if l.unseen != 0 && l.unseen == l.pools[0].beginnings {
		return false
	}
	l.unseen = 0
	l.leaveQueue()
	l.pools = slices.DeleteFunc(slices.Clone(l.pools), func(p *foreignPool) bool { return p.graphs == 0 })
	if len(l.pools) == 0 {
		l.timeline, l.others = stateOf(l.timeline.queue.Device()).unordered, nil
		return false
	}
	if p := l.pools[0]; len(l.pools) == 1 && l.others == nil {
		p.spare = slices.Insert(p.spare, p.firstSpare(l.block.Size), *l)
	} else {
		p.parked = append(p.parked, *l)
	}
	return true
}

func (p *foreignPool) kept() []allocation { return slices.Concat(p.spare, p.parked) }

// dropGraph counts one graph less, and after the last frees what no other pool needs. The caller
// holds shared.
func (p *foreignPool) dropGraph() {
	p.graphs--
	if p.captures = min(p.captures, p.graphs); p.graphs > 0 {
		return
	}
	shared.pools = xslices.Without(shared.pools, p)
	for _, l := range p.kept() {
		if !l.keepInPools() {
			l.leaveAccount()
			l.tryFree() // which cannot fail for an allocation on no stream
		}
	}
	p.spare, p.parked = nil, nil
}

// ReleaseUnannouncedPools frees the memory of the graphs whose end nobody reports, as their
// library's own pool does when it is emptied or runs out. It reports whether there were any.
func ReleaseUnannouncedPools(m *memory.Manager) bool {
	if capturesForeignWork(m.Device()) {
		return false
	}
	shared.Lock()
	defer shared.Unlock()
	released := slices.DeleteFunc(slices.Clone(shared.pools), func(p *foreignPool) bool { return p.device != m.Device() || !p.unannounced })
	for _, p := range released {
		p.dropGraph()
	}
	return len(released) > 0
}

func LendAgain(m *memory.Manager, id ForeignPoolID, addresses []uintptr) error {
	shared.Lock()
	defer shared.Unlock()
	sought := map[uintptr]bool{}
	for _, address := range addresses {
		sought[address] = true
	}
	wanted := func(l allocation) bool { return sought[l.block.Address] }
	var found []allocation
	holders := slices.DeleteFunc(slices.Clone(shared.pools), func(p *foreignPool) bool { return p.device != m.Device() })
	for _, p := range holders {
		for _, l := range p.kept() {
			if wanted(l) && slices.Contains(l.pools, findPool(m, id)) {
				found = append(found, l)
			}
		}
	}
	if len(found) != len(sought) {
		return fault.During("allocate", fault.New(fault.Value, "%d of the blocks are not free in the graph's pool; "+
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
