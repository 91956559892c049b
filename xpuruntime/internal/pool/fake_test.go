package pool

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30

	device  = driver.DeviceMemory
	pinned  = driver.PinnedMemory
	managed = driver.ManagedMemory
)

// rig is a pool over a fake device that has addresses but no bytes. It is the pool's driver.Memory
// and its Host, and fails the test when the pool breaks either contract.
type rig struct {
	*Pool
	t    testing.TB
	page int64

	quiet sync.Mutex // held during Quiet

	fake      sync.Mutex // guards the rest
	capacity  int64
	next      uintptr
	held      map[uintptr]holding
	ranges    []access.Span
	blocked   bool
	calls     int // that get memory
	releases  int
	awaits    int
	refuse    func(call string) error // may fail a driver call
	onRelease func(access.Span)
}

type holding struct {
	kind   driver.MemoryKind
	size   int64
	mapped bool
}

func newRig(t testing.TB, page int64) *rig {
	t.Setenv(sourceVariable, "")
	r := &rig{t: t, page: page, capacity: 16 * gib, next: 1 << 30, held: map[uintptr]holding{}}
	r.Pool = New(fakeMemory{r}, r)
	r.hostAvailable = func() int64 { return 16*gib - r.inUse(pinned) }
	return r
}

// eachSource runs test on mapped memory and on segments.
func eachSource(t *testing.T, test func(t *testing.T, r *rig)) {
	t.Run("virtual", func(t *testing.T) { test(t, newRig(t, 2*mib)) })
	t.Run("segments", func(t *testing.T) { test(t, newRig(t, 0)) })
}

func (r *rig) get(kind driver.MemoryKind, size int64, s *stream) *Block {
	r.t.Helper()
	b, err := r.try(kind, size, s)
	if err != nil {
		r.t.Fatalf("allocating %d bytes: %v", size, err)
	}
	return b
}

func (r *rig) try(kind driver.MemoryKind, size int64, s *stream) (*Block, error) {
	if s == nil {
		return r.Allocate(context.Background(), kind, size, nil)
	}
	return r.Allocate(context.Background(), kind, size, &s.Timeline)
}

// put frees b with one more operation pending on each stream, and returns the span that it had.
func (r *rig) put(b *Block, users ...*stream) access.Span {
	span := spanOf(b)
	var pending []access.Point
	for _, s := range users {
		pending = append(pending, s.work())
	}
	r.Free(b, pending)
	return span
}

func (r *rig) trimTo(keep int64) {
	r.t.Helper()
	if err := r.Trim(context.Background(), keep); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) wantReserved(kind driver.MemoryKind, want int64) {
	r.t.Helper()
	if got, held := r.Stats(kind).Reserved, r.inUse(kind); got != want || held != want {
		r.t.Fatalf("%d bytes of %v memory are reserved and the driver gave %d, want %d", got, kind, held, want)
	}
}

func spanOf(b *Block) access.Span { return access.Span{Start: b.Address, End: b.end()} }

func (r *rig) inUse(kind driver.MemoryKind) (size int64) {
	r.fake.Lock()
	defer r.fake.Unlock()
	for h := range maps.Values(r.held) {
		if h.kind == kind {
			size += h.size
		}
	}
	return size
}

func (r *rig) setBlocked(blocked bool) {
	r.quiet.Lock()
	defer r.quiet.Unlock()
	r.fake.Lock()
	defer r.fake.Unlock()
	r.blocked = blocked
}

func (r *rig) Quiet(free func()) bool {
	r.quiet.Lock()
	defer r.quiet.Unlock()
	if !r.blocked {
		free()
	}
	return !r.blocked
}

func (r *rig) Await(ctx context.Context, p access.Point) (bool, error) {
	r.fake.Lock()
	defer r.fake.Unlock()
	if r.blocked || ctx.Err() != nil {
		return false, ctx.Err()
	}
	if p.Timeline == nil {
		return true, nil
	}
	r.awaits++
	p.Timeline.Queue.(*stream).finishTo(p.Seq)
	return true, nil
}

// fakeMemory counts only device memory against the capacity, like managed memory that is untouched.
type fakeMemory struct{ *rig }

func (m fakeMemory) PageSize() int64 { return m.page }

func (m fakeMemory) Available() (int64, error) { return m.capacity - m.inUse(device), nil }

func (m fakeMemory) Allocate(kind driver.MemoryKind, size int64) (uintptr, error) {
	address := m.addresses(size)
	return address, m.pendingUse("Allocate", address, holding{kind, size, false})
}

func (m fakeMemory) Free(kind driver.MemoryKind, address uintptr, size int64) error {
	return m.drop("Free", address, holding{kind, size, false})
}

func (m fakeMemory) Reserve(size int64) (uintptr, error) {
	if err := m.refusal("Reserve"); err != nil {
		return 0, err
	}
	address := m.addresses(size)
	m.fake.Lock()
	defer m.fake.Unlock()
	m.ranges = append(m.ranges, access.Span{Start: address, End: address + uintptr(size)})
	return address, nil
}

func (m fakeMemory) Unreserve(uintptr, int64) error {
	m.t.Error("a range was given up, although the pool keeps them")
	return nil
}

func (m fakeMemory) Map(address uintptr, size int64) error {
	piece := access.Span{Start: address, End: address + uintptr(size)}
	m.fake.Lock()
	valid := size > 0 && (int64(address)|size)%m.page == 0 &&
		slices.ContainsFunc(m.ranges, func(r access.Span) bool { return r.Start <= piece.Start && piece.End <= r.End })
	for start, h := range m.held {
		valid = valid && !piece.Overlaps(access.Span{Start: start, End: start + uintptr(h.size)})
	}
	m.fake.Unlock()
	if !valid {
		m.t.Errorf("Map(%#x, %d) is not whole, reserved, unmapped pages", address, size)
	}
	return m.pendingUse("Map", address, holding{device, size, true})
}

func (m fakeMemory) Unmap(address uintptr, size int64) error {
	return m.drop("Unmap", address, holding{device, size, true})
}

func (m fakeMemory) addresses(size int64) uintptr {
	m.fake.Lock()
	defer m.fake.Unlock()
	address := m.next
	m.next += uintptr(roundUp(size, 2*mib))
	return address
}

func (m fakeMemory) refusal(call string) error {
	if m.refuse == nil {
		return nil
	}
	return m.refuse(call)
}

func (m fakeMemory) pendingUse(call string, address uintptr, h holding) error {
	if err := m.refusal(call); err != nil {
		return err
	}
	available, _ := m.Available()
	m.fake.Lock()
	defer m.fake.Unlock()
	m.calls++
	if h.kind == device && h.size > available {
		return errDriverFull
	}
	m.held[address] = h
	return nil
}

var errDriverFull = fault.New(fault.OutOfMemory, "the driver has no more")

func (m fakeMemory) drop(call string, address uintptr, h holding) error {
	if m.quiet.TryLock() {
		m.quiet.Unlock()
		m.t.Errorf("%s outside Quiet", call)
	}
	if err := m.refusal(call); err != nil {
		return err
	}
	m.fake.Lock()
	defer m.fake.Unlock()
	if m.held[address] != h {
		m.t.Errorf("%s(%#x, %+v) returns what was given as %+v", call, address, h, m.held[address])
	}
	if m.onRelease != nil {
		m.onRelease(access.Span{Start: address, End: address + uintptr(h.size)})
	}
	m.releases++
	delete(m.held, address)
	return nil
}

// stream is a queue whose work finishes when the test says so. Its Timeline learns of it in Poll.
type stream struct {
	access.Timeline
	mu               sync.Mutex
	queued, finished uint64
	polls            int
}

func newStream() *stream {
	s := new(stream)
	s.Queue = s
	return s
}

func (s *stream) work() access.Point {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queued++
	return access.Point{Timeline: &s.Timeline, Seq: s.queued}
}

func (s *stream) finishTo(seq uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = max(s.finished, min(seq, s.queued))
}

func (s *stream) finish() { s.finishTo(^uint64(0)) }

func (s *stream) Poll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.polls++
	s.Advance(s.finished)
}
