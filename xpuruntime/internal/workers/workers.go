package workers

import (
	"os"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

const (
	// LingerTime is how long a helper waits for another job.
	LingerTime = 200 * time.Microsecond

	joinSpin   = 500 * time.Microsecond // about the slowest piece of a copy
	coresLast  = 10 * time.Millisecond
	yieldAfter = 30 * time.Microsecond // longer than a small copy, whose end a yield could miss
	maxIdle    = 64
	anyCore    = -1
)

var (
	pid = os.Getpid()

	started = time.Now()
	recent  struct{ cores, until atomic.Int64 }

	// A lingering helper watches a mailbox of its own: with a shared channel, they would all sleep on its lock.
	mailboxes [maxIdle]mailbox
	waiting   = new(Team) // in a mailbox whose helper has no job yet
)

type mailbox struct {
	job atomic.Pointer[Team] // nil while the mailbox is vacant
	_   cpu.CacheLinePad
}

// Cores returns how many cores the process may use now.
func Cores() int {
	cores := runtime.GOMAXPROCS(0)
	// GOMAXPROCS follows the affinity late, and not at all once it has been set.
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(pid, &allowed) == nil {
		cores = min(cores, allowed.Count())
	}
	return cores
}

// RecentCores is Cores as of some milliseconds ago, which mostly saves the system call.
func RecentCores() int {
	if now := int64(time.Since(started)); now >= recent.until.Load() {
		recent.cores.Store(int64(Cores()))
		recent.until.Store(now + int64(coresLast))
	}
	return int(recent.cores.Load())
}

// Spin polls ready for at most limit, and reports whether it came true.
func Spin(limit time.Duration, ready func() bool) bool { return spin(limit, anyCore, ready) }

// spin yields to other threads only while it runs on core, which may be anyCore.
func spin(limit time.Duration, core int, ready func() bool) bool {
	if ready() {
		return true
	}
	for start := time.Now(); ; {
		if ready() {
			return true
		}
		if spun := time.Since(start); spun >= limit {
			return false
		} else if spun > yieldAfter && runsOn(core) {
			// The thread that would end the wait may be waiting for this very core.
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
	}
}

func runsOn(core int) bool { return core == anyCore || core == currentCore() }

// currentCore returns anyCore if the system does not say.
func currentCore() int {
	var core uint32
	if _, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0); errno != 0 {
		return anyCore
	}
	return int(core)
}

// Team is the helpers of one job.
type Team struct {
	help   func()
	core   int          // where its helpers yield while they linger
	state  atomic.Int32 // the helpers at work, and the flags below
	joined chan struct{}
}

const (
	closed = 1 << 30 // no more helpers may start
	asleep = 1 << 29 // the caller waits on joined
)

// NewTeam returns a team whose helpers each call help once.
//
// Afterwards they linger, and yield only on the core that the caller has now. Elsewhere a thread that
// merely spins, as OpenMP's do after their work, would keep the core for milliseconds.
func NewTeam(help func()) *Team { return &Team{help: help, core: currentCore()} }

// Recruit asks for more helpers. They may start late, or never.
func (t *Team) Recruit(helpers int) {
	for i := 0; i < len(mailboxes) && helpers > 0; i++ {
		if job := &mailboxes[i].job; job.Load() == waiting && job.CompareAndSwap(waiting, t) {
			helpers--
		}
	}
	for range helpers {
		go serve(t)
	}
}

// Join turns away the helpers that have not started, and waits for the rest.
func (t *Team) Join() {
	t.state.Or(closed)
	if Spin(joinSpin, func() bool { return t.state.Load() == closed }) {
		return
	}
	t.joined = make(chan struct{})
	if t.state.Or(asleep) != closed {
		<-t.joined
	}
}

// Each calls do(0) to do(count-1) on the caller and at most threads-1 helpers.
func Each(count, threads int, do func(i int)) {
	if min(threads, count) <= 1 {
		for i := range count {
			do(i)
		}
		return
	}
	var next atomic.Int64
	work := func() {
		for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
			do(i)
		}
	}
	team := &Team{help: work, core: anyCore} // the caller may be a stream, which another thread awaits
	team.Recruit(min(threads, count) - 1)
	work()
	team.Join()
}

func (t *Team) enter() bool {
	for {
		state := t.state.Load()
		if state&closed != 0 {
			return false
		}
		if t.state.CompareAndSwap(state, state+1) {
			return true
		}
	}
}

func (t *Team) leave() {
	if t.state.Add(-1) == closed|asleep {
		close(t.joined)
		runtime.Gosched() // the caller is next in line for this thread
	}
}

func serve(t *Team) {
	limit := min(runtime.GOMAXPROCS(0)-1, maxIdle)
	for t != nil {
		entered := t.enter()
		if entered {
			t.help()
		}
		// It takes a mailbox before it leaves, so that the caller's very next job finds this helper.
		m := takeMailbox(limit)
		if entered {
			t.leave()
		}
		if m == nil {
			return
		}
		t = m.linger(t.core)
	}
}

// takeMailbox returns nil if the first limit mailboxes are taken.
func takeMailbox(limit int) *mailbox {
	for i := range limit {
		if m := &mailboxes[i]; m.job.Load() == nil && m.job.CompareAndSwap(nil, waiting) {
			return m
		}
	}
	return nil
}

// linger vacates the mailbox, and returns the next job, or nil if none comes soon.
func (m *mailbox) linger(core int) *Team {
	spin(LingerTime, core, func() bool { return m.job.Load() != waiting })
	if next := m.job.Swap(nil); next != waiting {
		return next
	}
	return nil
}
