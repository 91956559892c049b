package xpuruntime

import (
	"context"
	"math"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
)

// largestSmallLoan divides an account's figures, where PyTorch divides its own.
const largestSmallLoan = 1 << 20

// Account counts and caps what one library borrows from a [MemoryManager].
type Account struct {
	memory *MemoryManager

	// Guarded by lending.
	stats AccountStats
	held  int64 // its loans, and what its graphs keep
	cap   int64
}

// Tally follows one quantity: its value, its highest, and the sums of its rises and falls.
type Tally struct{ Current, Peak, Allocated, Freed int64 }

func (t *Tally) add(change int64) {
	t.Current += change
	t.Peak = max(t.Peak, t.Current)
	t.Allocated += max(change, 0)
	t.Freed += max(-change, 0)
}

// LoanStats counts loans, their bytes in whole multiples of 512, and the bytes that were asked for.
type LoanStats struct{ Count, Bytes, Requested Tally }

func (s *LoanStats) add(sign, requested int64) {
	s.Count.add(sign)
	s.Bytes.add(sign * pool.Rounded(requested))
	s.Requested.add(sign * requested)
}

// AccountStats holds the figures of an [Account].
type AccountStats struct {
	All, Small, Large LoanStats // a small loan has at most 1 MiB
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

// NewAccount returns an account with no cap, for a [Borrower] to name.
func (m *MemoryManager) NewAccount() *Account { return &Account{memory: m, cap: math.MaxInt64} }

// SetCap bounds the bytes that the account may hold, and that it may make the manager reserve.
// Live loans are not affected.
func (a *Account) SetCap(bytes int64) error {
	if bytes < 0 {
		return fault.During("set cap", fault.New(ErrValue, "the cap %d is negative", bytes))
	}
	lending.Lock()
	defer lending.Unlock()
	a.cap = bytes
	return nil
}

// Stats returns the account's figures.
func (a *Account) Stats() AccountStats {
	lending.Lock()
	defer lending.Unlock()
	a.noteReserved()
	return a.stats
}

// ResetPeak sets each peak to the present value.
func (a *Account) ResetPeak() {
	lending.Lock()
	defer lending.Unlock()
	a.noteReserved()
	for _, t := range a.stats.tallies() {
		t.Peak = t.Current
	}
}

// ResetTotals sets the sums of rises and falls, and the count of refusals, to zero.
func (a *Account) ResetTotals() {
	lending.Lock()
	defer lending.Unlock()
	a.noteReserved()
	a.stats.Refusals = 0
	for _, t := range a.stats.tallies() {
		t.Allocated, t.Freed = 0, 0
	}
}

// Room returns the most that one more loan could have, by the device, the limit and the cap.
func (a *Account) Room() (int64, error) {
	free, err := a.memory.device.FreeMemory()
	stats := a.memory.Stats(DeviceMemory)
	room := free + stats.Cached
	if limit, ok := a.memory.Limit(); ok {
		room = min(room, limit-stats.Allocated-a.memory.Stats(ManagedMemory).Allocated)
	}
	lending.Lock()
	defer lending.Unlock()
	return max(min(room, a.cap-a.held), 0), err
}

// LoanInfo describes a block that an [Account] holds.
type LoanInfo struct {
	Address, Stream uintptr // the stream is 0 for a default one
	Size, Requested int64
	Lent            bool // or else it was given back, and a graph keeps it
	Pools           []ForeignPoolID
}

// Loans returns the blocks that the account holds, in no order.
func (a *Account) Loans() (loans []LoanInfo) {
	lending.Lock()
	defer lending.Unlock()
	list := func(l loan, lent bool) {
		if l.account != a {
			return
		}
		info := LoanInfo{Address: l.block.Address, Size: l.block.Size, Requested: l.requested, Lent: lent}
		if q := l.line.queue; !q.legacy {
			info.Stream = q.raw.Handle()
		}
		for _, p := range l.pools {
			info.Pools = append(info.Pools, p.id)
		}
		loans = append(loans, info)
	}
	for l := range lending.loans.all {
		list(l, true)
	}
	for _, p := range lending.pools {
		for _, l := range p.kept() {
			list(l, false)
		}
	}
	return loans
}

// The methods below do nothing for a nil account. The caller holds lending.

// count notes that a loan begins, for sign 1, or ends, for -1.
func (a *Account) count(sign, requested int64) {
	if a == nil {
		return
	}
	a.stats.All.add(sign, requested)
	if requested <= largestSmallLoan {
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
		return fault.New(ErrOutOfMemory, "out of memory: requested %s, but it does not fit the library's cap "+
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
		reserved := a.held + min(a.memory.Stats(DeviceMemory).Cached, max(a.cap-a.held, 0))
		a.stats.Reserved.add(reserved - a.stats.Reserved.Current)
		a.stats.Reserved.Peak = max(a.stats.Reserved.Peak, a.stats.All.Bytes.Peak)
	}
}

// makeRoom gives back as much of the cache as would take the account past its cap if the pool
// grew by a request that it holds already. The caller does not hold lending.
func (a *Account) makeRoom(ctx context.Context) error {
	if a == nil {
		return nil
	}
	lending.Lock()
	room := max(a.cap-a.held, 0)
	lending.Unlock()
	if a.memory.Stats(DeviceMemory).Cached <= room {
		return nil
	}
	return a.memory.pool.Trim(ctx, room)
}
