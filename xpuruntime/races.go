package xpuruntime

import (
	"cmp"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/races"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/site"
)

// activeCheck is nil unless races are being checked. It is set under the ledger.
var activeCheck atomic.Pointer[raceCheck]

// raceScopes says of each open call of CheckRaces, oldest first, whether it enabled the check.
// It is guarded by the ledger, as is lastCheckID.
var (
	raceScopes  []*bool
	lastCheckID uint64
)

// A raceCheck is what the checker has learnt since it was switched on. It is guarded by the ledger.
type raceCheck struct {
	id        uint64
	suspended bool
	devices   map[*Device]*races.Device
	shadows   shadows
	onHost    map[*allocation]bool // those with a shadow that the host can reach
	imports   map[*allocation]importUse
	op        races.Operation // scratch
}

// readRaceSetting runs at the first use, so that a program can set the variable itself.
var readRaceSetting = sync.OnceFunc(func() {
	if os.Getenv("XPURUNTIME_CHECK_RACES") == "1" {
		openRaceScope(true)
	}
})

// CheckRaces switches the race checker on, for the whole process, until restore is called. While it
// is on, an access that nothing orders against an earlier conflicting one fails with [ErrRace]
// where it is queued, and changes nothing. XPURUNTIME_CHECK_RACES=1 switches it on from the start.
//
// Calls nest, and the newest decides. With enabled false, what is queued meanwhile races with
// nothing, and a check that is already on goes on following the order.
func CheckRaces(enabled bool) (restore func()) {
	readRaceSetting()
	return openRaceScope(enabled)
}

func openRaceScope(enabled bool) (restore func()) {
	scope := &enabled
	ledger.Lock()
	defer ledger.Unlock()
	setRaceScopes(append(raceScopes, scope))
	return func() {
		ledger.Lock()
		defer ledger.Unlock()
		setRaceScopes(without(raceScopes, scope))
	}
}

// CheckingRaces reports whether the race checker is on, even if it is suspended.
func CheckingRaces() bool {
	readRaceSetting()
	return activeCheck.Load() != nil
}

func setRaceScopes(scopes []*bool) {
	raceScopes = scopes
	if !slices.ContainsFunc(scopes, func(enabled *bool) bool { return *enabled }) {
		activeCheck.Store(nil)
		return
	}
	c := activeCheck.Load()
	if c == nil {
		lastCheckID++
		c = &raceCheck{id: lastCheckID, devices: map[*Device]*races.Device{}, shadows: shadows{},
			onHost: map[*allocation]bool{}, imports: map[*allocation]importUse{}}
		activeCheck.Store(c)
	}
	c.suspended = !*scopes[len(scopes)-1]
}

// A queueTrack is a queue's order in one check. A queue that serves a new Stream starts a new one:
// that it was idle by then is timing, not order.
type queueTrack struct {
	*races.Track
	check uint64
	owner *Stream
}

func (c *raceCheck) device(d *Device) *races.Device {
	if c.devices[d] == nil {
		c.devices[d] = new(races.Device)
	}
	return c.devices[d]
}

func (c *raceCheck) track(q *queue) *races.Track {
	if owner := q.owner.Load(); q.track.check != c.id || q.track.owner != owner {
		class := races.Blocking
		if q.legacy {
			class = races.Legacy
		} else if q.nonBlocking {
			class = races.NonBlocking
		}
		q.track = queueTrack{c.device(q.device).NewTrack(class), c.id, owner}
	}
	return q.track.Track
}

type shadows map[*allocation]*races.Shadow

// access describes an operand to the checker. It reports false for one that does not matter.
func (s shadows) access(o *operand, origin races.Origin, unjudged bool) (races.Access, bool) {
	// A kernel lists all its module's variables, but nothing says which of them it uses.
	if o.size == math.MaxInt {
		if unjudged = true; !o.write {
			return races.Access{}, false
		}
	}
	shadow := s[o.memory.space()]
	if shadow == nil {
		shadow = new(races.Shadow)
		s[o.memory.space()] = shadow
	}
	region := races.Region{Start: o.start, End: o.start + o.size, Items: o.items}
	return races.Access{Shadow: shadow, Region: region, Write: o.write, Unjudged: unjudged, Owner: o.memory, Origin: origin}, true
}

func (c *raceCheck) touch(o *operand, origin races.Origin, unjudged bool) {
	if a, matters := c.shadows.access(o, origin, unjudged || c.suspended); matters {
		c.op.Accesses = append(c.op.Accesses, a)
		if space := o.memory.space(); space.kind != DeviceMemory {
			c.onHost[space] = true
		}
		if o.memory.home != nil {
			c.touchImport(o.memory, a.Region)
		}
	}
}

// admit notes w as the queue's next operation, or returns its race. The caller holds submit.
func (c *raceCheck) admit(q *queue, w *work) error {
	c.op = races.Operation{Accesses: c.op.Accesses[:0], After: c.op.After[:0], Initialises: w.initialises, Provisional: w.started != nil}
	origin := races.Origin{Name: w.name(), Stream: q.owner.Load(), Site: site.Current()}
	if w.kind == replayWork {
		if err := c.describeReplay(w.graph, origin); err != nil {
			return err
		}
	}
	for i := range w.operands {
		c.touch(&w.operands[i], origin, w.kind == prefetchWork)
	}
	t := c.track(q)
	if race := t.Queue(&c.op); race != nil {
		// After a fault every wait fails and so orders nothing. The fault is the cause.
		return cmp.Or(q.device.failure(), raceError(race, false))
	}
	if w.kind == replayWork {
		w.graph.replayStamp, w.graph.pool.lastStamp = t.Newest(), t.Newest()
	}
	return nil
}

// name says what the work is, for people.
func (w *work) name() string {
	switch w.kind {
	case kernelWork:
		return w.kernel.name
	case fillWork:
		return "fill"
	case prefetchWork:
		return "prefetch"
	}
	return "copy"
}

// forget drops the record of memory that has gone back to the pool: the runtime itself orders its
// next owner.
func (c *raceCheck) forget(memory *allocation) {
	if shadow := c.shadows[memory]; shadow != nil {
		shadow.Free()
		delete(c.shadows, memory)
		delete(c.onHost, memory)
	}
}

// recordStamp returns the stamp of an event that is recorded now, or nil if there is no check.
func (q *queue) recordStamp() *races.Stamp {
	c := activeCheck.Load()
	if c == nil {
		return nil
	}
	ledger.Lock()
	defer ledger.Unlock()
	stamp := c.track(q).Record()
	return &stamp
}

// noteWait orders the queue's later work after stamps.
func (q *queue) noteWait(stamps ...races.Stamp) {
	if c := activeCheck.Load(); c != nil {
		ledger.Lock()
		defer ledger.Unlock()
		for _, stamp := range stamps {
			c.track(q).Wait(stamp)
		}
	}
}

// newestStamp returns the stamp of the queue's last call, if there is a check. The caller holds submit.
func (q *queue) newestStamp() races.Stamp {
	c := activeCheck.Load()
	if c == nil {
		return races.Stamp{}
	}
	ledger.Lock()
	defer ledger.Unlock()
	return c.track(q).Newest()
}
