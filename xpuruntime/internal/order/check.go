package order

import (
	"cmp"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/races"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/site"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// activeCheck is nil unless races are being checked. It is set under lock.State.
var activeCheck atomic.Pointer[Check]

// Active returns the check that is on, or nil.
func Active() *Check { return activeCheck.Load() }

// raceScopes says of each open call of CheckRaces, oldest first, whether it enabled the check.
// It is guarded by lock.State, as is lastCheckID.
var (
	raceScopes  []*bool
	lastCheckID uint64
)

// A Check is what the checker has learnt since it was switched on. It is guarded by lock.State.
type Check struct {
	id        uint64
	suspended bool
	devices   map[*queue.Device]*races.Device
	shadows   Shadows
	onHost    map[*memory.Allocation]bool // those with a shadow that the host can reach
	imports   map[*memory.Allocation]importUse
	op        races.Operation // scratch
}

func (c *Check) Suspended() bool { return c.suspended }

// ReadRaceSetting runs at the first use, so that a program can set the variable itself.
var ReadRaceSetting = sync.OnceFunc(func() {
	if os.Getenv("XPURUNTIME_CHECK_RACES") == "1" {
		openRaceScope(true)
	}
})

func CheckRaces(enabled bool) (restore func()) {
	ReadRaceSetting()
	return openRaceScope(enabled)
}

func openRaceScope(enabled bool) (restore func()) {
	scope := &enabled
	lock.State.Lock()
	defer lock.State.Unlock()
	setRaceScopes(append(raceScopes, scope))
	return func() {
		lock.State.Lock()
		defer lock.State.Unlock()
		setRaceScopes(xslices.Without(raceScopes, scope))
	}
}

func CheckingRaces() bool {
	ReadRaceSetting()
	return Active() != nil
}

func setRaceScopes(scopes []*bool) {
	raceScopes = scopes
	if !slices.ContainsFunc(scopes, func(enabled *bool) bool { return *enabled }) {
		activeCheck.Store(nil)
		memory.SetObserverLocked(nil)
		return
	}
	c := Active()
	if c == nil {
		lastCheckID++
		c = &Check{id: lastCheckID, devices: map[*queue.Device]*races.Device{}, shadows: Shadows{},
			onHost: map[*memory.Allocation]bool{}, imports: map[*memory.Allocation]importUse{}}
		activeCheck.Store(c)
		memory.SetObserverLocked(c)
	}
	c.suspended = !*scopes[len(scopes)-1]
}

// A queueTrack is a queue's order in one check. A queue that serves a new Stream starts a new one:
// that it was idle by then is timing, not order.
type queueTrack struct {
	*races.Track
	check uint64
	owner *queue.Stream
}

func (c *Check) device(d *queue.Device) *races.Device {
	if c.devices[d] == nil {
		c.devices[d] = new(races.Device)
	}
	return c.devices[d]
}

var tracks = queue.NewLocal[queueTrack]() // guarded by lock.State

func (c *Check) track(q *queue.Queue) *races.Track {
	t := tracks.Of(q)
	if owner := q.Owner(); t.check != c.id || t.owner != owner {
		class := races.Blocking
		if q.Legacy() {
			class = races.Legacy
		} else if q.NonBlocking() {
			class = races.NonBlocking
		}
		*t = queueTrack{c.device(q.Device()).NewTrack(class), c.id, owner}
	}
	return t.Track
}

type Shadows map[*memory.Allocation]*races.Shadow

// Access describes an operand to the checker. It reports false for one that does not matter.
func (s Shadows) Access(o *memory.Operand, origin races.Origin, unjudged bool) (races.Access, bool) {
	// A kernel lists all its module's variables, but nothing says which of them it uses.
	if o.Size == math.MaxInt {
		if unjudged = true; !o.Write {
			return races.Access{}, false
		}
	}
	shadow := s[o.Memory.Space()]
	if shadow == nil {
		shadow = new(races.Shadow)
		s[o.Memory.Space()] = shadow
	}
	region := races.Region{Start: o.Start, End: o.Start + o.Size, Items: o.Items}
	return races.Access{Shadow: shadow, Region: region, Write: o.Write, Unjudged: unjudged, Owner: o.Memory, Origin: origin}, true
}

// Touch adds an operand to the operation being described.
func (c *Check) Touch(o *memory.Operand, origin races.Origin, unjudged bool) {
	if a, matters := c.shadows.Access(o, origin, unjudged || c.suspended); matters {
		c.op.Accesses = append(c.op.Accesses, a)
		if space := o.Memory.Space(); space.Kind() != driver.DeviceMemory {
			c.onHost[space] = true
		}
		if o.Memory.IsImport() {
			c.touchImport(o.Memory, a.Region)
		}
	}
}

// Begin starts to describe q's next operation, which follows after. Call touch for its operands and
// then commit, all under lock.State.
func (c *Check) Begin(q *queue.Queue, name string, after ...races.Stamp) races.Origin {
	c.op = races.Operation{Accesses: c.op.Accesses[:0], After: append(c.op.After[:0], after...)}
	return races.Origin{Name: name, Stream: q.Owner(), Site: site.Current()}
}

// Commit adds the operation to the queue and returns its stamp, or returns its race.
func (c *Check) Commit(q *queue.Queue, initialises, provisional bool) (races.Stamp, error) {
	c.op.Initialises, c.op.Provisional = initialises, provisional
	t := c.track(q)
	if race := t.Queue(&c.op); race != nil {
		// After a fault every wait fails and so orders nothing. The fault is the cause.
		return races.Stamp{}, cmp.Or(q.Device().Failure(), RaceError(race, false))
	}
	return t.Newest(), nil
}

// FreedLocked drops the record of memory that has gone back to the pool: the runtime itself orders its
// next owner.
func (c *Check) FreedLocked(alloc *memory.Allocation) {
	if shadow := c.shadows[alloc]; shadow != nil {
		shadow.Free()
		delete(c.shadows, alloc)
		delete(c.onHost, alloc)
	}
}

// RecordStamp returns the stamp of an event that is recorded now, or nil if there is no check.
func RecordStamp(q *queue.Queue) *races.Stamp {
	c := Active()
	if c == nil {
		return nil
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	stamp := c.track(q).Record()
	return &stamp
}

// NoteWait orders the queue's later work after stamps.
func NoteWait(q *queue.Queue, stamps ...races.Stamp) {
	if c := Active(); c != nil {
		lock.State.Lock()
		defer lock.State.Unlock()
		for _, stamp := range stamps {
			c.track(q).Wait(stamp)
		}
	}
}

// NewestStamp returns the stamp of the queue's last call, if there is a check. The caller holds the queue's lock.
func NewestStamp(q *queue.Queue) races.Stamp {
	c := Active()
	if c == nil {
		return races.Stamp{}
	}
	lock.State.Lock()
	defer lock.State.Unlock()
	return c.track(q).Newest()
}
