package ipc

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xpuruntime/xpuruntime/cgo/forkclose"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

// An Event is this process's hold on the records of an event, which any of its holders may make.
//
// Each holder has a number, and locks that byte of the event's file. Such a lock ends with its process,
// and no child inherits it. It also ends when the process closes any descriptor of the file, so a process
// opens an event only once.
type Event struct {
	id     ID
	fd     int
	page   *eventPage
	holder uint32
	refs   int // guarded by events
}

// A Record is its maker's number, above a serial number. The zero Record has finished.
type Record uint64

const maxUnfinished = 8184 // so that the page has 64 KiB

// eventPage lies in shared memory. Records may finish in any order, so each unfinished one has a slot.
type eventPage struct {
	latest            atomic.Uint64
	holders, serials  atomic.Uint32
	changes, sleepers atomic.Uint32 // a futex
	unfinished        [maxUnfinished]atomic.Uint64
}

const eventPageSize = int64(unsafe.Sizeof(eventPage{}))

var events = struct {
	sync.Mutex // taken before the server's, and under any other lock
	open       map[ID]*Event
}{open: map[ID]*Event{}}

// ErrAbandoned says that a record will never finish.
var ErrAbandoned = fault.New(fault.Runtime, "the process that recorded the event has ended before its work did, so "+
	"what that work writes may be incomplete; write it again, and record the event again")

// NewEvent returns an event with one reference.
func NewEvent() (*Event, error) {
	fd, err := hostmem.NewFile(eventPageSize)
	if err != nil {
		return nil, systemError(err)
	}
	return holdEvent(NewID(), fd)
}

// OpenEvent returns a reference to the handle's event. Calls for one event must not overlap.
func (h *Handle) OpenEvent(ctx context.Context) (e *Event, err error) {
	if e = findEvent(h.Offer); e != nil {
		return e, nil
	}
	err = h.Fetch(ctx, func(next func() (Piece, int, error)) error {
		_, fd, err := next()
		if err == nil {
			e, err = holdEvent(h.Offer, fd)
		}
		return err
	})
	return e, err
}

// findEvent returns a reference to an event that this process holds, or nil.
func findEvent(id ID) *Event {
	events.Lock()
	defer events.Unlock()
	e := events.open[id]
	if e != nil {
		e.refs++
	}
	return e
}

// holdEvent takes over the descriptor.
func holdEvent(id ID, fd int) (*Event, error) {
	address, err := hostmem.MapFile(fd, 0, eventPageSize, 0)
	if err != nil {
		forkclose.Close(fd)
		return nil, systemError(err)
	}
	e := &Event{id: id, fd: fd, page: (*eventPage)(hostmem.Pointer(address)), refs: 1}
	e.holder = e.page.holders.Add(1)
	if err := unix.FcntlFlock(uintptr(fd), unix.F_SETLK, holderLock(e.holder)); err != nil {
		e.destroy()
		return nil, systemError(err)
	}
	events.Lock()
	defer events.Unlock()
	events.open[id] = e
	Offer(id, func(_ context.Context, send func(Piece, int) error) error {
		e := findEvent(id)
		if e == nil {
			return ErrStale
		}
		defer e.Release()
		return send(Piece{}, e.fd)
	})
	return e, nil
}

func holderLock(holder uint32) *unix.Flock_t {
	return &unix.Flock_t{Type: unix.F_WRLCK, Start: int64(holder), Len: 1}
}

func (e *Event) ID() ID { return e.id }

// Retain adds a reference. The caller has one.
func (e *Event) Retain() *Event { return findEvent(e.id) }

// Release drops a reference. It never waits.
func (e *Event) Release() {
	events.Lock()
	defer events.Unlock()
	if e.refs--; e.refs == 0 {
		delete(events.open, e.id)
		Withdraw(e.id)
		e.destroy()
	}
}

func (e *Event) destroy() {
	_ = unix.MunmapPtr(unsafe.Pointer(e.page), uintptr(eventPageSize)) // it is a whole mapping
	forkclose.Close(e.fd)
}

func (e *Event) slot(r Record) *atomic.Uint64 { return &e.page.unfinished[uint32(r)%maxUnfinished] }

// Begin makes a new record the latest. It has a reference until Finish.
func (e *Event) Begin() (Record, error) {
	for range maxUnfinished {
		r := Record(e.holder)<<32 | Record(e.page.serials.Add(1))
		if old := e.slot(r).Load(); (old == 0 || !e.held(Record(old))) && e.slot(r).CompareAndSwap(old, uint64(r)) {
			e.Retain()
			e.page.latest.Store(uint64(r))
			return r, nil
		}
	}
	return 0, fault.New(fault.Runtime, "the event has %d unfinished records; wait for it first", maxUnfinished)
}

const futexWait, futexWake = 0, 1

// Finish ends a record that Begin gave.
func (e *Event) Finish(r Record) {
	e.slot(r).Store(0)
	if e.page.changes.Add(1); e.page.sleepers.Load() > 0 {
		e.futex(futexWake, math.MaxInt32, nil)
	}
	e.Release()
}

// futex reports nothing: whoever sleeps looks again in any case.
func (e *Event) futex(op uintptr, value uint32, timeout *unix.Timespec) {
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&e.page.changes)), op, uintptr(value), uintptr(unsafe.Pointer(timeout)), 0, 0)
}

// Latest returns the record that was begun last, by any process.
func (e *Event) Latest() Record { return Record(e.page.latest.Load()) }

// held reports whether the record's maker still holds the event.
func (e *Event) held(r Record) bool {
	lock := holderLock(uint32(r >> 32))
	return uint32(r>>32) == e.holder || unix.FcntlFlock(uintptr(e.fd), unix.F_GETLK, lock) != nil || lock.Type != unix.F_UNLCK
}

// Query reports whether the record has finished, or returns ErrAbandoned.
func (e *Event) Query(r Record) (bool, error) {
	finished := func() bool { return r == 0 || e.slot(r).Load() != uint64(r) }
	switch {
	case finished():
		return true, nil
	case e.held(r):
		return false, nil
	case finished(): // just before its maker let go
		return true, nil
	}
	return false, ErrAbandoned
}

// longestSleep bounds how late a wait notices that its context, or the record's maker, has ended.
const longestSleep = 10 * time.Millisecond

// Wait waits until Query has an answer.
func (e *Event) Wait(ctx context.Context, r Record) error {
	e.page.sleepers.Add(1)
	defer e.page.sleepers.Add(math.MaxUint32)
	for {
		changes := e.page.changes.Load()
		if done, err := e.Query(r); done || err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		e.futex(futexWait, changes, new(unix.NsecToTimespec(int64(longestSleep))))
	}
}
