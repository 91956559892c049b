package overlap

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/reclaim"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/semaphore"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/stall"
)

// A Variant is a kernel that the user has not asked for, on its way from source to the device.
type Variant struct {
	device  *queue.Device
	compile func(context.Context) error
	load    func() (driver.Function, error)

	begun    sync.Once
	compiled chan struct{} // closed once compile has ended

	function atomic.Pointer[driver.Function]
	failed   atomic.Bool // nobody hears why, since the kernel itself can always run
}

var errNoVariant = errors.New("there is no such variant")

// compilers bounds the builds that run at once.
var compilers = sync.OnceValue(func() chan struct{} { return make(chan struct{}, min(runtime.GOMAXPROCS(0), 8)) })

// Compile starts the build in the background, unless that has been done.
func (v *Variant) Compile() { v.begun.Do(v.begin) }

func (v *Variant) begin() {
	v.compiled = make(chan struct{})
	go func() {
		defer close(v.compiled)
		compilers() <- struct{}{}
		defer func() { <-compilers() }()
		built := false
		reclaim.InBackground(func(ctx context.Context) { built = v.compile(ctx) == nil })
		v.failed.Store(!built)
	}()
}

func (v *Variant) isCompiled() bool {
	select {
	case <-v.compiled:
		return true
	default:
		return false
	}
}

// Settled reports whether the variant is loaded, or never will be.
func (v *Variant) Settled() bool { return v.Function() != nil || v.failed.Load() }

// Function returns the variant if it is loaded, or else nil.
func (v *Variant) Function() driver.Function {
	if f := v.function.Load(); f != nil {
		return *f
	}
	return nil
}

// Loading is read-held while work that may poll is queued, and held by a load.
var Loading sync.RWMutex

// Load puts a compiled variant on the device if that is idle, and reports whether it is now Settled. Loading
// code waits for running kernels, which may in turn wait for the caller, and the user has not asked for it.
func (v *Variant) Load() bool {
	if v.Compile(); !v.Settled() && v.isCompiled() && Loading.TryLock() {
		defer Loading.Unlock()
		if !v.Settled() && v.device.Idle() {
			semaphore.WhileUnblocked(v.loadNow)
		}
	}
	return v.Settled()
}

func (v *Variant) loadNow() {
	if function, err := v.load(); v.device.Note(err) == nil {
		v.function.Store(&function)
	} else {
		v.failed.Store(true)
	}
}

// How long a new graph waits for its variants to compile, and then for the device to be idle.
const (
	compilePatience = 2 * time.Second
	idlePatience    = 5 * time.Millisecond
)

// Await builds and loads variants, and gives up on those that would take long.
func Await(variants []*Variant) {
	for _, v := range variants {
		v.Compile()
	}
	late, cancel := context.WithTimeout(context.Background(), compilePatience)
	defer cancel()
	for _, v := range variants {
		select {
		case <-v.compiled:
		case <-late.Done():
		}
	}
	deadline := time.Now().Add(idlePatience)
	for _, v := range variants {
		for v.isCompiled() && !v.Load() {
			if stall.Possible() || time.Now().After(deadline) {
				return
			}
			time.Sleep(reclaim.ShortestNap)
		}
	}
}
