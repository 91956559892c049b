package extalloc

import (
	"context"
	"math"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
)

// largestSmall divides an account's figures, where PyTorch divides its own.
const largestSmall = 1 << 20

// Account is what xpuruntime.Account stands for.
type Account struct {
	memory *memory.Manager

	// Guarded by shared.
	stats AccountStats
	held  int64 // its allocations, and what its graphs keep
	cap   int64
}

// Tally is what xpuruntime.Tally stands for.
type Tally struct{ Current, Peak, Allocated, Freed int64 }

func (t *Tally) add(change int64) {
	t.Current += change
	t.Peak = max(t.Peak, t.Current)
	t.Allocated += max(change, 0)
	t.Freed += max(-change, 0)
}

// LoanStats is what xpuruntime.LoanStats stands for.
type LoanStats struct{ Count, Bytes, Requested Tally }

func (s *LoanStats) add(sign, requested int64) {
	s.Count.add(sign)
	s.Bytes.add(sign * pool.Rounded(requested))
	s.Requested.add(sign * requested)
}

// AccountStats is what xpuruntime.AccountStats stands for.
type AccountStats struct {
	All, Small, Large LoanStats // a small allocation has at most 1 MiB
	// Reserved is what the account holds, and as much of the cache as its cap would let it take.
	Reserved Tally
	// Refusals counts the requests that found no memory.
	Refusals int64
}

func (s *AccountStats) tallies() []*Tally {
	all := []*Tally{&s.Reserved}
	for _, each := range []*LoanStats{&s.All, &s.Small, &s.Large} {
		all = append(all, &each.Count, &each.Bytes, &each.Requested)
	}
	return all
}

func NewAccount(m *memory.Manager) *Account { return &Account{memory: m, cap: math.MaxInt64} }

func (a *Account) SetCap(bytes int64) error {
	if bytes < 0 {
		return fault.During("set cap", fault.New(fault.Value, "the cap %d is negative", bytes))
	}
	shared.Lock()
	defer shared.Unlock()
	a.cap = bytes
	return nil
}

func (a *Account) Stats() AccountStats {
	shared.Lock()
	defer shared.Unlock()
	a.noteReserved()
	return a.stats
}

func (a *Account) ResetPeak() {
	shared.Lock()
	defer shared.Unlock()
	a.noteReserved()
	for _, t := range a.stats.tallies() {
		t.Peak = t.Current
	}
}

func (a *Account) ResetTotals() {
	shared.Lock()
	defer shared.Unlock()
	a.noteReserved()
	a.stats.Refusals = 0
	for _, t := range a.stats.tallies() {
		t.Allocated, t.Freed = 0, 0
	}
}

func (a *Account) Room() (int64, error) {
	free, err := a.memory.Device().Raw().Available()
	stats := a.memory.Pool().Stats(driver.DeviceMemory)
	room := free + stats.Cached
	if limit, ok := a.memory.Pool().Limit(); ok {
		room = min(room, limit-stats.Allocated-a.memory.Pool().Stats(driver.ManagedMemory).Allocated)
	}
	shared.Lock()
	defer shared.Unlock()
	return max(min(room, a.cap-a.held), 0), fault.During("free memory", a.memory.Device().Note(err))
}

// LoanInfo is what xpuruntime.LoanInfo stands for.
type LoanInfo struct {
	Address, Stream uintptr // the stream is 0 for a default one
	Size, Requested int64
	Lent            bool // or else it was given back, and a graph keeps it
	Pools           []ForeignPoolID
}

func (a *Account) Loans() (loans []LoanInfo) {
	shared.Lock()
	defer shared.Unlock()
	list := func(l allocation, live bool) {
		if l.account != a {
			return
		}
		info := LoanInfo{Address: l.block.Address, Size: l.block.Size, Requested: l.requested, Lent: live}
		if q := l.timeline.queue; !q.Legacy() {
			info.Stream = q.Raw().Handle()
		}
		for _, p := range l.pools {
			info.Pools = append(info.Pools, p.id)
		}
		loans = append(loans, info)
	}
	for _, l := range shared.allocations {
		list(l, true)
	}
	for _, p := range shared.pools {
		for _, l := range p.kept() {
			list(l, false)
		}
	}
	return loans
}

// count notes that an allocation begins, for sign 1, or ends, for -1.
func (a *Account) count(sign, requested int64) {
	if a == nil {
		return
	}
	a.stats.All.add(sign, requested)
	if requested <= largestSmall {
		a.stats.Small.add(sign, requested)
	} else {
		a.stats.Large.add(sign, requested)
	}
}

// hold counts a request against the cap, or refuses it.
func (a *Account) hold(size int64) error {
	if a == nil {
		return nil
	}
	if room := a.cap - a.held; a.cap != math.MaxInt64 && (size > room || pool.Rounded(size) > room) {
		return fault.New(fault.OutOfMemory, "out of memory: requested %s, but it does not fit the library's cap "+
			"(used %s, cap %s); free memory, ask for less or raise the cap",
			pool.FormatBytes(size), pool.FormatBytes(a.held), pool.FormatBytes(a.cap))
	}
	a.held += pool.Rounded(size)
	return nil
}

func (a *Account) release(size int64) {
	if a != nil {
		a.held -= pool.Rounded(size)
	}
}

func (a *Account) noteReserved() {
	if a != nil {
		reserved := a.held + min(a.memory.Pool().Stats(driver.DeviceMemory).Cached, max(a.cap-a.held, 0))
		a.stats.Reserved.add(reserved - a.stats.Reserved.Current)
		a.stats.Reserved.Peak = max(a.stats.Reserved.Peak, a.stats.All.Bytes.Peak)
	}
}

// makeRoom gives back as much of the cache as would take the account past its cap if the pool
// grew by a request that it holds already. The caller does not hold shared.
func (a *Account) makeRoom(ctx context.Context) error {
	if a == nil {
		return nil
	}
	shared.Lock()
	room := max(a.cap-a.held, 0)
	shared.Unlock()
	if a.memory.Pool().Stats(driver.DeviceMemory).Cached <= room {
		return nil
	}
	return a.memory.Pool().Trim(ctx, room)
}
