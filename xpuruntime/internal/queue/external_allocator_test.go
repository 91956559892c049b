package queue_test

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/xpuruntime/xpuruntime/xpuruntime"
)

const loanSize = 4 << 20

func (n *shared) lend(on *theirStream) uintptr {
	return succeed(n.device.Memory().Lend(n.ctx, loanSize, Borrower{Stream: on.Handle(), Lasting: true}))
}

// capture runs body as the capture of a graph of the pool id.
func (n *shared) capture(s *theirStream, id ForeignPoolID, body func()) {
	n.device.Memory().BeginForeignCapture(id)
	s.capturing.Store(true)
	body()
	s.capturing.Store(false)
	n.device.Memory().EndForeignCapture(id)
}

func TestALoanIsReusedAtOnceOnlyOnItsOneStream(t *testing.T) {
	n := newShared(t)
	first, second := n.theirStream(), n.theirStream()
	address := n.lend(first)
	finishFirst, finishSecond := first.stall(), second.stall()
	for range 5000 {
		if TakeBack(address); n.lend(first) != address {
			t.Fatal("the stream did not get its own block again")
		}
	}
	if records := first.records.Load(); records > 0 {
		t.Errorf("the frees recorded %d events", records)
	}
	if TakeBack(address); n.lend(second) == address {
		t.Error("another stream got a block with work pending")
	}

	finishFirst()
	address = n.lend(first)
	succeed(0, UseLoanOn(address, second.Handle()))
	if TakeBack(address); n.lend(first) == address {
		t.Error("a block was reused under the work of its second stream")
	}
	finishSecond()
}

func TestTheStreamOfABriefLoanMayGoWithIt(t *testing.T) {
	n := newShared(t)
	theirs := n.theirStream()
	address := succeed(n.device.Memory().Lend(n.ctx, loanSize, Borrower{Stream: theirs.Handle()}))
	finish := theirs.stall()
	TakeBack(address)
	theirs.destroyed.Store(true)
	other := n.buffer(loanSize)
	if succeed(other.Address()) == address {
		t.Error("the block was reused under its stream's work")
	}
	other.Free()
	finish()
	succeed(0, n.device.Memory().EmptyCache(n.ctx))
	if reserved := n.device.Memory().Stats(DeviceMemory).Reserved; reserved != 0 {
		t.Errorf("%d bytes are still reserved", reserved)
	}
}

func TestAForeignGraphKeepsItsTemporariesUntilThePoolsLastGraphGoes(t *testing.T) {
	n := newShared(t)
	m, captured, beside, id := n.device.Memory(), n.theirStream(), n.theirStream(), ForeignPoolID{0, 1}
	var temporary, output uintptr
	n.capture(captured, id, func() {
		temporary, output = n.lend(captured), n.lend(captured)
		TakeBack(temporary)
		TakeBack(n.lend(beside))
	})
	n.capture(captured, id, func() {
		again := n.lend(captured)
		if TakeBack(again); again != temporary {
			t.Error("the pool's second graph did not share the first's temporary")
		}
	})
	m.ReleaseForeignGraph(id)
	succeed(0, m.EmptyCache(n.ctx))
	if n.allocated() != 2*loanSize {
		t.Errorf("%d bytes are held for a graph with two blocks", n.allocated())
	}

	m.ReleaseForeignGraph(id)
	succeed(0, m.SetLimit(m.Stats(DeviceMemory).Reserved))
	var loans []uintptr
	var err error
	for err == nil {
		var address uintptr
		address, err = m.Lend(n.ctx, loanSize, Borrower{})
		loans = append(loans, address)
	}
	if !errors.Is(err, ErrOutOfMemory) {
		t.Errorf("a loan beyond the limit gave %v", err)
	}
	for _, address := range append(loans, output) {
		TakeBack(address)
	}
	if n.allocated() != 0 {
		t.Errorf("running out left %d bytes with graphs that are gone", n.allocated())
	}
}

func TestMemoryOfSimultaneousCapturesBelongsToBoth(t *testing.T) {
	n := newShared(t)
	m, first, second := n.device.Memory(), n.theirStream(), n.theirStream()
	ids := []ForeignPoolID{{0, 1}, {0, 2}}
	n.capture(first, ids[0], func() { n.capture(second, ids[1], func() { TakeBack(n.lend(second)) }) })
	for i, left := range []int64{loanSize, 0} {
		m.ReleaseForeignGraph(ids[i])
		if succeed(0, m.EmptyCache(n.ctx)); n.allocated() != left {
			t.Errorf("%d bytes are held after %d of two graphs went", n.allocated(), i+1)
		}
	}
}

func TestManyLoansAllComeBack(t *testing.T) {
	n := newShared(t)
	m, first, second := n.device.Memory(), n.theirStream(), n.theirStream()
	before := m.Stats(DeviceMemory).Allocated
	addresses := make([]uintptr, 8192)
	for i := range addresses {
		addresses[i] = succeed(m.Lend(n.ctx, 512, Borrower{Stream: first.Handle(), Lasting: true}))
		if i%7 == 0 {
			succeed(0, UseLoanOn(addresses[i], second.Handle()))
		}
	}
	for i, address := range addresses {
		for _, given := range []uintptr{0, address + 1, address, address} {
			TakeBack(given)
		}
		if got, want := m.Stats(DeviceMemory).Allocated-before, int64(len(addresses)-i-1)*512; got != want {
			t.Fatalf("after %d frees %d bytes are lent, not %d", i+1, got, want)
		}
	}
}

func TestABriefLoanLeavesItsStreamBeforeItReturnsEvenBesideAPoll(t *testing.T) {
	n := newShared(t)
	theirs := n.theirStream()
	finish := theirs.stall()
	address := succeed(n.device.Memory().Lend(n.ctx, loanSize, Borrower{Stream: theirs.Handle()}))
	q := inner(n.device).Handles()[theirs.Handle()]
	locked := make(chan struct{})
	go func() {
		q.Lock()
		time.AfterFunc(time.Millisecond, q.Unlock)
		close(locked)
	}()
	<-locked
	TakeBack(address)
	theirs.destroyed.Store(true)
	if !q.Unused() {
		t.Error("the stream is still in use, though its library may now destroy it")
	}
	finish()
	succeed(0, n.device.Memory().EmptyCache(n.ctx))
}

// stalledElsewhere keeps the device busy on a stream that the runtime has never heard of.
func (n *shared) stalledElsewhere() (finish func()) { return n.theirStream().stall() }

func (n *shared) lendTo(to Borrower) uintptr {
	return succeed(n.device.Memory().Lend(n.ctx, loanSize, to))
}

func TestALoanPassesToOthersOnlyAfterTheWholeDevice(t *testing.T) {
	for name, borrower := range map[string]func(*shared, uint64) Borrower{
		"streams": func(n *shared, _ uint64) Borrower {
			return Borrower{Stream: n.theirStream().Handle(), Lasting: true}
		},
		"threads": func(_ *shared, i uint64) Borrower { return Borrower{Stream: 2, Thread: i} },
		"nobody":  func(*shared, uint64) Borrower { return Borrower{AnyStream: true} },
	} {
		t.Run(name, func(t *testing.T) {
			n := newShared(t)
			m, first, second := n.device.Memory(), borrower(n, 1), borrower(n, 2)
			address, finish := n.lendTo(first), n.stalledElsewhere()
			TakeBack(address)
			if n.lendTo(second) == address || succeed(n.buffer(loanSize).Address()) == address {
				t.Fatal("the block changed streams while the device was busy")
			}
			if again := n.lendTo(first); (again == address) == first.AnyStream {
				t.Errorf("its own borrower got %#x after %#x", again, address)
			}
			TakeBack(address)
			finish()
			succeed(0, m.SetLimit(m.Stats(DeviceMemory).Reserved))
			if n.lendTo(second) != address {
				t.Error("the block did not pass on once the device was idle")
			}
		})
	}
}

func TestLoansAndBuffersOfOneStreamShareBlocksAtOnce(t *testing.T) {
	n := newShared(t)
	theirs := n.theirStream()
	s, address := succeed(n.device.ExternalStream(theirs.Handle())), n.lend(theirs)
	theirs.stall()
	replaceLoan := func() *Buffer {
		TakeBack(address)
		buffer := succeed(s.Allocate(n.ctx, BufferSpec{Shape: []int{loanSize}, DType: Uint8}))
		if succeed(buffer.Address()) != address {
			t.Fatal("a buffer did not take the loan's block")
		}
		return buffer
	}
	if replaceLoan().Free(); n.lend(theirs) != address {
		t.Fatal("a loan did not take the buffer's block")
	}
	buffer := replaceLoan()
	if succeed(0, n.device.DefaultStream().Fill(buffer, []byte{1})); !n.readBlocks(buffer) {
		t.Error("another stream did not wait for the work that came with the block")
	}
}

func TestABorrowerOfAnyStreamWaitsRatherThanRunFarAhead(t *testing.T) {
	n := newShared(t)
	n.stalledElsewhere()
	for range 10 { // as many as Numba's own allocator leaves pending
		TakeBack(n.lendTo(Borrower{AnyStream: true}))
	}
	ctx, cancel := context.WithTimeout(n.ctx, 20*time.Millisecond)
	defer cancel()
	if _, err := n.device.Memory().Lend(ctx, loanSize, Borrower{AnyStream: true}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("one more loan gave %v", err)
	}
}

func TestAnUnannouncedGraphKeepsItsTemporariesUntilTheCacheIsEmptied(t *testing.T) {
	n := newShared(t)
	theirs := n.theirStream()
	theirs.capturing.Store(true)
	address := n.lendTo(Borrower{Stream: theirs.Handle()})
	if TakeBack(address); n.lendTo(Borrower{Stream: theirs.Handle()}) != address {
		t.Error("the capture did not reuse its temporary")
	}
	TakeBack(address)
	theirs.destroyed.Store(true)
	if n.allocated() != loanSize {
		t.Errorf("%d bytes are kept for the graph", n.allocated())
	}
	succeed(0, n.device.Memory().EmptyCache(n.ctx))
	if reserved := n.device.Memory().Stats(DeviceMemory).Reserved; reserved != 0 {
		t.Errorf("%d bytes are still reserved", reserved)
	}
}

func TestAScopeKeepsOnlyWhatAGraphMayKnow(t *testing.T) {
	n := newShared(t)
	m, theirs, id := n.device.Memory(), n.theirStream(), ForeignPoolID{0, 1}
	to := Borrower{Stream: theirs.Handle(), Thread: 1, Lasting: true}
	n.capture(theirs, id, func() {})
	m.BeginForeignScope(id, to.Thread)
	TakeBack(n.lendTo(to))
	input, bystander := n.lendTo(to), n.lend(theirs)
	m.EndForeignCapture(id)
	m.ReleaseForeignGraph(id)
	n.capture(theirs, id, func() { TakeBack(input) })
	if TakeBack(bystander); n.allocated() != loanSize {
		t.Fatalf("%d bytes are kept for a graph with one input", n.allocated())
	}

	if err := m.LendAgain(id, []uintptr{input, bystander}); !errors.Is(err, ErrValue) {
		t.Errorf("renewing a block of no pool gave %v", err)
	}
	succeed(0, m.LendAgain(id, []uintptr{input}))
	n.capture(theirs, id, func() {
		if n.lendTo(to) == input {
			t.Error("a capture got a block that was lent again")
		}
		if TakeBack(input); n.lendTo(to) != input {
			t.Error("the block did not return to its pool")
		}
	})
}

func TestAnAccountCountsAndCapsOnlyItsOwnLoans(t *testing.T) {
	n := newShared(t)
	m := n.device.Memory()
	account := m.NewAccount()
	succeed(0, account.SetCap(2*loanSize))
	n.lendTo(Borrower{})
	to := Borrower{Account: account}
	small, large := succeed(m.Lend(n.ctx, 100, to)), n.lendTo(to)
	if _, err := m.Lend(n.ctx, loanSize, to); !errors.Is(err, ErrOutOfMemory) {
		t.Errorf("a loan beyond the cap gave %v", err)
	}
	if room := succeed(account.Room()); room != loanSize-512 || len(account.Loans()) != 2 {
		t.Errorf("there is room for %d bytes beside %v", room, account.Loans())
	}
	TakeBack(large)
	stats := account.Stats()
	if stats.All.Bytes != (Tally{Current: 512, Peak: loanSize + 512, Allocated: loanSize + 512, Freed: loanSize}) || stats.Small.Requested.Current != 100 ||
		stats.Refusals != 1 || stats.Reserved.Peak > 2*loanSize {
		t.Errorf("the figures are %+v", stats)
	}
	TakeBack(small)
	account.ResetPeak()
	if account.ResetTotals(); account.Stats().All != (LoanStats{}) {
		t.Errorf("the figures start again at %+v", account.Stats())
	}
}
