package order

import (
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

// A Scope is one open request for a way to treat conflicts. The newest decides.
type Scope uint8

// The scopes. The last two leave a check that is on as it is, and judge nothing themselves.
const (
	Waiting   Scope = iota // waits are added, as with no scope
	Checking               // conflicts are races
	Unordered              // all work is unordered
)

var (
	// Guarded by lock.State.
	scopes    []*Scope
	lastCheck uint64

	current atomic.Uint32 // the newest scope
)

// Current returns how conflicts are treated now.
func Current() Scope { return Scope(current.Load()) }

// ReadSetting runs at the first use, so that a program can set the variable itself.
var ReadSetting = sync.OnceFunc(func() {
	if os.Getenv("XPURUNTIME_CHECK_RACES") == "1" {
		open(Checking)
	}
})

// Open has conflicts treated one way, in the whole process, until restore is called.
func Open(scope Scope) (restore func()) {
	ReadSetting()
	return open(scope)
}

func open(scope Scope) (restore func()) {
	lock.State.Lock()
	defer lock.State.Unlock()
	setScopesLocked(append(scopes, &scope))
	return func() {
		lock.State.Lock()
		defer lock.State.Unlock()
		setScopesLocked(xslices.Without(scopes, &scope))
	}
}

func setScopesLocked(open []*Scope) {
	if scopes = open; len(scopes) == 0 {
		current.Store(uint32(Waiting))
	} else {
		current.Store(uint32(*scopes[len(scopes)-1]))
	}
	if !slices.ContainsFunc(scopes, func(s *Scope) bool { return *s == Checking }) {
		hazard.SetCheck(0)
	} else if !hazard.Checking() {
		lastCheck++
		hazard.SetCheck(lastCheck)
	}
}
