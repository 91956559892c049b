package extalloc

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
)

// shared holds what other libraries' allocators have taken, on all devices. Its lock is never
// held across a wait.
var shared = struct {
	lock.Mutex[lock.ExternalAllocator]
	lasting     map[deviceStream]*queue.Queue    // has a user for good, so that a free needs no fence
	owners      map[deviceStream][]*queue.Device // see ownersOf
	pools       []*foreignPool
	allocations map[uintptr]allocation // by address
}{lasting: map[deviceStream]*queue.Queue{}, owners: map[deviceStream][]*queue.Device{}, allocations: map[uintptr]allocation{}}

type deviceStream struct {
	device *queue.Device
	handle uintptr
}

// A allocation is a block that another library uses, and the streams that it uses it on.
type allocation struct {
	block     *pool.Block
	timeline  *timeline
	account   *Account // or nil
	requested int64
	held      int64 // the first request for the block, which is what it counts as under the cap

	others []*queue.Queue
	brief  bool           // it is a user of its timeline's queue
	pools  []*foreignPool // those of the graphs that were being captured with it
	// unseen, if not 0, is its one pool's count of beginnings when a thread took it outside a capture.
	// Until that count changes no graph knows the block.
	unseen int
}

// Borrower is described at xpuruntime.Borrower.
type Borrower struct {
	Stream    uintptr
	Thread    uint64
	AnyStream bool
	Lasting   bool
	Account   *Account
}

func Lend(ctx context.Context, m *memory.Manager, size int64, to Borrower) (uintptr, error) {
	address, err := allocate(ctx, m, size, to)
	if err == nil {
		return address, nil
	}
	if errors.Is(err, fault.OutOfMemory) && to.hidesCaptures() && ReleaseUnannouncedPools(m) {
		address, err = allocate(ctx, m, size, to)
	}
	if errors.Is(err, fault.OutOfMemory) && to.Account != nil {
		shared.Lock()
		to.Account.stats.Refusals++
		shared.Unlock()
	}
	return address, fault.During("allocate", err)
}

// hidesCaptures reports whether the borrower may capture graphs without BeginForeignCapture.
func (b *Borrower) hidesCaptures() bool { return !b.Lasting && !b.AnyStream }

func allocate(ctx context.Context, m *memory.Manager, size int64, to Borrower) (uintptr, error) {
	if to.Account != nil && to.Account.memory != m {
		return 0, fault.WrongDevice("the account", to.Account.memory.Device(), m.Device())
	}
	shared.Lock()
	defer shared.Unlock()
	q, err := borrowerQueue(m.Device(), to)
	if err != nil {
		return 0, err
	}
	l := allocation{timeline: timelineOf(m.Device(), to, q), account: to.Account, requested: size, held: size, brief: !to.Lasting}
	if len(shared.pools) > 0 || to.hidesCaptures() {
		l.joinPools(to)
	}
	if l.pools != nil {
		l.block = l.reuseInPool()
	}
	if l.block == nil {
		if err := takeBlock(ctx, m, &l); err != nil {
			l.leaveQueue()
			return 0, m.Device().Note(err)
		}
	}
	l.begin()
	return l.block.Address, nil
}

// begin files an allocation that has its block. The caller holds shared.
func (l *allocation) begin() {
	l.account.count(1, l.requested)
	shared.allocations[l.block.Address] = *l
}

// takeBlock gives l a block of the pool. The caller holds shared, which is let go meanwhile.
func takeBlock(ctx context.Context, m *memory.Manager, l *allocation) (err error) {
	if err := l.account.hold(l.requested); err != nil {
		return err
	}
	on, unordered := &l.timeline.Timeline, l.timeline == stateOf(m.Device()).unordered
	captured := l.pools != nil && l.unseen == 0
	if unordered || captured { // a graph may be replayed on any stream
		on = nil
	}
	if l.block = m.Pool().Cached(driver.DeviceMemory, l.requested, on); l.block != nil {
		return nil
	}
	backlog := stateOf(m.Device()).backlog[0]
	shared.Unlock()
	if unordered {
		_, err = l.timeline.Await(ctx, backlog)
	}
	if err == nil && !captured {
		err = l.account.makeRoom(ctx)
	}
	if err == nil {
		l.block, err = m.Pool().Allocate(ctx, driver.DeviceMemory, l.requested, on)
	}
	shared.Lock()
	if err != nil {
		l.account.release(l.requested)
	}
	l.account.noteReserved()
	return err
}

// borrowerQueue returns the queue of a borrower's stream. The caller holds shared.
func borrowerQueue(d *queue.Device, to Borrower) (*queue.Queue, error) {
	if to.AnyStream || to.Stream <= queue.LastDefaultHandle {
		return d.LegacyQueue(), nil
	}
	if !to.Lasting {
		return d.UseHandle(to.Stream, false)
	}
	key := deviceStream{d, to.Stream}
	if q := shared.lasting[key]; q != nil {
		return q, nil
	}
	q, err := d.UseHandle(to.Stream, false)
	if err != nil {
		return nil, err
	}
	shared.lasting[key] = q
	return q, nil
}

func UseLoanOn(address, stream uintptr) error {
	shared.Lock()
	defer shared.Unlock()
	l, live := shared.allocations[address]
	if !live {
		return nil
	}
	var err error
	for _, d := range ownersOf(l.timeline.queue.Device(), stream) {
		q, refusal := borrowerQueue(d, Borrower{Stream: stream, Lasting: true})
		if err = cmp.Or(err, refusal); refusal == nil && (q != l.timeline.queue || !l.timeline.twin) && !slices.Contains(l.others, q) {
			l.others = append(l.others, q)
			shared.allocations[address] = l
		}
	}
	return fault.During(fault.Spell("UseLoanOn", "record_stream"), err)
}

// findOwners returns the devices that another library's stream may be on, where it names none and d is the
// likeliest. The handle of a default stream is that of every device.
func findOwners(d *queue.Device, handle uintptr) []*queue.Device {
	if d.Context() != nil {
		d.Context().AdmitPeers()
	}
	all := append([]*queue.Device{d}, slices.DeleteFunc(queue.AllDevices(), func(other *queue.Device) bool { return other == d || !other.Reaches(d) })...)
	if handle <= queue.LastDefaultHandle || len(all) == 1 {
		return all
	}
	for i, other := range all {
		if interop, ok := other.Raw().(driver.Interop); ok {
			if raw, err := interop.ImportStream(handle); err == nil && !raw.Elsewhere && !raw.ForeignCapture() {
				return all[i : i+1]
			}
		}
	}
	return all[:1] // any device can fence a stream of an unknown context
}

// ownersOf is findOwners for a lasting stream, of which it asks only once. The caller holds shared.
func ownersOf(d *queue.Device, stream uintptr) []*queue.Device {
	if stream <= queue.LastDefaultHandle {
		return findOwners(d, stream)
	}
	key := deviceStream{d, stream}
	if shared.owners[key] == nil {
		shared.owners[key] = findOwners(d, stream)
	}
	return shared.owners[key]
}

func TakeBack(address uintptr) {
	shared.Lock()
	l, live := shared.allocations[address]
	if !live {
		shared.Unlock()
		return
	}
	delete(shared.allocations, address)
	l.account.count(-1, l.requested)
	kept := l.pools != nil && l.keepInPools()
	if !kept {
		l.leaveAccount()
	}
	shared.Unlock()
	if !kept && !l.tryFree() {
		l.freeLater()
	}
}

// leaveAccount notes that the block is on its way to the pool. The caller holds shared.
func (l *allocation) leaveAccount() {
	l.account.release(l.held)
	if d := l.timeline.queue.Device(); l.timeline == stateOf(d).unordered {
		noteUnorderedFree(d)
	}
}

// freeLater is apart from TakeBack so that only an allocation that needs it moves to the heap.
func (l allocation) freeLater() { reclaim.Defer(l.timeline.queue.Device(), l.tryFree) }

func (l *allocation) tryFree() bool {
	q := l.timeline.queue
	if l.timeline.twin {
		last, ok := q.TryForeignPoint()
		if !ok {
			return false
		}
		access.Raise(&q.Timeline().Handover, last.Seq)
	}
	var few [4]access.Point
	pending := append(few[:0], l.timeline.now())
	for _, other := range l.others {
		last, ok := other.TryForeignPoint()
		if !ok {
			return false
		}
		pending = append(pending, last)
	}
	memory.ManagerOf(q.Device()).Pool().Free(l.block, pending)
	l.leaveQueue()
	return true
}

func (l *allocation) leaveQueue() {
	if l.brief {
		l.brief = false
		l.timeline.queue.Unuse()
	}
}
