package xpuruntime

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
)

// lending holds what other libraries' allocators have taken, on all devices. Its lock is never
// held across a wait, and is taken before any other.
var lending struct {
	sync.Mutex
	lasting map[deviceStream]*queue // has a user for good, so that a free needs no fence
	pools   []*foreignPool
	loans   loanTable
}

type deviceStream struct {
	device *Device
	handle uintptr
}

// A loan is a block that another library uses, and the streams that it uses it on.
type loan struct {
	lentBlock
	others []*queue
	brief  bool           // it is a user of its line's queue
	pools  []*foreignPool // those of the graphs that were being captured with it
	// unseen, if not 0, is its one pool's count of beginnings when a thread took it outside a capture.
	// Until that count changes no graph knows the block.
	unseen int
}

// lentBlock is what every loan has.
type lentBlock struct {
	block     *pool.Block
	line      *loanLine
	account   *Account // or nil
	requested int64
	held      int64 // the first request for the block, which is what it counts as under the cap
}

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
	address, err := m.lend(ctx, size, to)
	if err == nil {
		return address, nil
	}
	if errors.Is(err, ErrOutOfMemory) && to.hidesCaptures() && m.releaseUnannouncedPools() {
		address, err = m.lend(ctx, size, to)
	}
	if errors.Is(err, ErrOutOfMemory) && to.Account != nil {
		lending.Lock()
		to.Account.stats.Refusals++
		lending.Unlock()
	}
	return address, fault.During("allocate", err)
}

// hidesCaptures reports whether the borrower may capture graphs without BeginForeignCapture.
func (b *Borrower) hidesCaptures() bool { return !b.Lasting && !b.AnyStream }

func (m *MemoryManager) lend(ctx context.Context, size int64, to Borrower) (uintptr, error) {
	if to.Account != nil && to.Account.memory != m {
		return 0, errWrongDevice("the account", to.Account.memory.device, m.device)
	}
	lending.Lock()
	defer lending.Unlock()
	q, err := m.device.borrowerQueue(to)
	if err != nil {
		return 0, err
	}
	l := loan{lentBlock: lentBlock{line: m.device.lineOf(to, q), account: to.Account, requested: size, held: size}, brief: !to.Lasting}
	if len(lending.pools) > 0 || to.hidesCaptures() {
		l.joinPools(to)
	}
	if l.pools != nil {
		l.block = l.reuseInPool()
	}
	if l.block == nil {
		if err := m.fillLoan(ctx, &l); err != nil {
			l.leaveQueue()
			return 0, m.device.note(err)
		}
	}
	l.begin()
	return l.block.Address, nil
}

// begin files a loan that has its block. The caller holds lending.
func (l *loan) begin() {
	l.account.count(1, l.requested)
	lending.loans.put(l)
}

// fillLoan gives l a block of the pool. The caller holds lending, which is let go meanwhile.
func (m *MemoryManager) fillLoan(ctx context.Context, l *loan) (err error) {
	if err := l.account.hold(l.requested); err != nil {
		return err
	}
	line, unordered := &l.line.Timeline, l.line == m.device.loanLines.unordered
	captured := l.pools != nil && l.unseen == 0
	if unordered || captured { // a graph may be replayed on any stream
		line = nil
	}
	if l.block = m.pool.Cached(DeviceMemory, l.requested, line); l.block != nil {
		return nil
	}
	backlog := m.device.loanLines.backlog[0]
	lending.Unlock()
	if unordered {
		_, err = l.line.await(ctx, backlog)
	}
	if err == nil && !captured {
		err = l.account.makeRoom(ctx)
	}
	if err == nil {
		l.block, err = m.pool.Allocate(ctx, DeviceMemory, l.requested, line)
	}
	lending.Lock()
	if err != nil {
		l.account.release(l.requested)
	}
	l.account.noteReserved()
	return err
}

// borrowerQueue returns the queue of a borrower's stream. The caller holds lending.
func (d *Device) borrowerQueue(to Borrower) (*queue, error) {
	if to.AnyStream || to.Stream <= lastDefaultHandle {
		return d.legacy.queue, nil
	}
	if !to.Lasting {
		return d.useHandle(to.Stream, false)
	}
	key := deviceStream{d, to.Stream}
	if q := lending.lasting[key]; q != nil {
		return q, nil
	}
	q, err := d.useHandle(to.Stream, false)
	if err != nil {
		return nil, err
	}
	if lending.lasting == nil {
		lending.lasting = map[deviceStream]*queue{}
	}
	lending.lasting[key] = q
	return q, nil
}

// UseLoanOn notes that the memory that [MemoryManager.Lend] gave at address is also used on a
// stream that is never destroyed. Any other address is ignored.
func UseLoanOn(address, stream uintptr) error {
	lending.Lock()
	defer lending.Unlock()
	l, lent := lending.loans.take(address)
	if !lent {
		return nil
	}
	defer lending.loans.put(&l)
	q, err := l.line.queue.device.borrowerQueue(Borrower{Stream: stream, Lasting: true})
	if err == nil && (q != l.line.queue || !l.line.twin) && !slices.Contains(l.others, q) {
		l.others = append(l.others, q)
	}
	return fault.During("record_stream", err)
}

// TakeBack ends a loan. Its memory is not reused before the work now queued on the whole device has
// finished, except in the order of its stream. It never waits, and ignores any other address.
func TakeBack(address uintptr) {
	lending.Lock()
	l, lent := lending.loans.take(address)
	if !lent {
		lending.Unlock()
		return
	}
	l.account.count(-1, l.requested)
	kept := l.pools != nil && l.keepInPools()
	if !kept {
		l.leaveAccount()
	}
	lending.Unlock()
	if !kept && !l.tryFree() {
		l.freeLater()
	}
}

// leaveAccount notes that the block is on its way to the pool. The caller holds lending.
func (l *loan) leaveAccount() {
	l.account.release(l.held)
	if d := l.line.queue.device; l.line == d.loanLines.unordered {
		d.noteUnorderedFree()
	}
}

// freeLater is apart from TakeBack so that only a loan that needs it moves to the heap.
func (l loan) freeLater() { later(l.line.queue.device, l.tryFree) }

func (l *loan) tryFree() bool {
	q := l.line.queue
	if l.line.twin {
		last, ok := q.tryForeignPoint()
		if !ok {
			return false
		}
		access.Raise(&q.line.Handover, last.Seq)
	}
	var few [4]access.Point
	pending := append(few[:0], l.line.now())
	for _, other := range l.others {
		last, ok := other.tryForeignPoint()
		if !ok {
			return false
		}
		pending = append(pending, last)
	}
	q.device.memory.pool.Free(l.block, pending)
	l.leaveQueue()
	return true
}

func (l *loan) leaveQueue() {
	if l.brief {
		l.brief = false
		l.line.queue.unuse()
	}
}
