package xpuruntime

import (
	"context"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/extalloc"
)

// Account counts and caps what one library borrows from a [MemoryManager].
type Account extalloc.Account

// Borrower says where another library uses the memory that it asks for.
type Borrower struct {
	// Stream is a CUstream; 0 and 1 are the legacy stream, and 2 is the default stream of Thread.
	Stream uintptr
	// Thread is a number that no other thread ever has, or 0, with which stream 2 counts as AnyStream.
	Thread uint64
	// AnyStream says that the library does not know, so only idle memory will do.
	AnyStream bool
	// Lasting says that the stream is never destroyed. Otherwise it must outlive the loan.
	Lasting bool
	// Account, if not nil, counts and caps the loan.
	Account *Account
}

// Lend returns size bytes of device memory, size > 0, for another library's allocator, to use in
// the order of one stream. They count in the statistics and under the limit until [TakeBack].
func (m *MemoryManager) Lend(ctx context.Context, size int64, to Borrower) (uintptr, error) {
	return extalloc.Lend(ctx, m.impl(), size, extalloc.Borrower{
		Stream: to.Stream, Thread: to.Thread, AnyStream: to.AnyStream, Lasting: to.Lasting, Account: to.Account.impl(),
	})
}

// UseLoanOn notes that the memory that [MemoryManager.Lend] gave at address is also used on a
// stream that is never destroyed, of any device. Any other address is ignored.
func UseLoanOn(address, stream uintptr) error { return extalloc.UseLoanOn(address, stream) }

// TakeBack ends a loan. Its memory is not reused before the work now queued on the whole device has
// finished, except in the order of its stream. It never waits, and ignores any other address.
func TakeBack(address uintptr) { extalloc.TakeBack(address) }

// Tally follows one quantity: its value, its highest, and the sums of its rises and falls.
type Tally = extalloc.Tally

// LoanStats counts loans, their bytes in whole multiples of 512, and the bytes that were asked for.
type LoanStats = extalloc.LoanStats

// AccountStats holds the figures of an [Account].
type AccountStats = extalloc.AccountStats

// NewAccount returns an account with no cap, for a [Borrower] to name.
func (m *MemoryManager) NewAccount() *Account { return (*Account)(extalloc.NewAccount(m.impl())) }

// SetCap bounds the bytes that the account may hold, and that it may make the manager reserve.
// Live loans are not affected.
func (a *Account) SetCap(bytes int64) error { return a.impl().SetCap(bytes) }

// Stats returns the account's figures.
func (a *Account) Stats() AccountStats { return a.impl().Stats() }

// ResetPeak sets each peak to the present value.
func (a *Account) ResetPeak() { a.impl().ResetPeak() }

// ResetTotals sets the sums of rises and falls, and the count of refusals, to zero.
func (a *Account) ResetTotals() { a.impl().ResetTotals() }

// Room returns the most that one more loan could have, by the device, the limit and the cap.
func (a *Account) Room() (int64, error) { return a.impl().Room() }

// LoanInfo describes a block that an [Account] holds.
type LoanInfo = extalloc.LoanInfo

// Loans returns the blocks that the account holds, in no order.
func (a *Account) Loans() (loans []LoanInfo) { return a.impl().Loans() }

// ForeignPoolID is another library's name for the memory of one or more of its graphs.
type ForeignPoolID = extalloc.ForeignPoolID

// BeginForeignCapture says that another library begins to capture a graph. Until
// [MemoryManager.EndForeignCapture], what is lent for a capturing stream belongs to the pool id,
// and serves only that pool's captures until its last graph is released.
func (m *MemoryManager) BeginForeignCapture(id ForeignPoolID) {
	extalloc.BeginForeignCapture(m.impl(), id)
}

// BeginForeignScope is [MemoryManager.BeginForeignCapture] for all that one thread borrows on lasting
// streams, outside a capture. That is how a library gives a graph's inputs a place in its pool.
func (m *MemoryManager) BeginForeignScope(id ForeignPoolID, thread uint64) {
	extalloc.BeginForeignScope(m.impl(), id, thread)
}

// EndForeignCapture ends the pool's open capture, or else its scope.
func (m *MemoryManager) EndForeignCapture(id ForeignPoolID) { extalloc.EndForeignCapture(m.impl(), id) }

// ReleaseForeignGraph says that one of the pool's graphs is gone. After the last, its memory serves
// others once the work now queued on the whole device has finished.
func (m *MemoryManager) ReleaseForeignGraph(id ForeignPoolID) {
	extalloc.ReleaseForeignGraph(m.impl(), id)
}

// InForeignCapture reports whether a capture that [MemoryManager.BeginForeignCapture] began is open.
func (m *MemoryManager) InForeignCapture() bool { return extalloc.InForeignCapture(m.impl()) }

// LendAgain renews the loans at addresses, which were given back to the pool id. A library that has
// replayed a graph does this for its live results, so that the next capture leaves them alone.
func (m *MemoryManager) LendAgain(id ForeignPoolID, addresses []uintptr) error {
	return extalloc.LendAgain(m.impl(), id, addresses)
}
