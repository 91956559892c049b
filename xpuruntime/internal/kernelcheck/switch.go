package kernelcheck

import (
	"os"
	"sync"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/memory"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/xslices"
)

var (
	switching sync.Mutex
	scopes    []*bool // the newest decides
)

// On reports whether kernels are checked now.
func On() bool { return memory.Guarding.Load() }

// ReadSetting runs at the first use, so that a program can set the variable itself.
var ReadSetting = sync.OnceFunc(func() {
	if os.Getenv("XPURUNTIME_CHECK_KERNELS") == "1" {
		open(true)
	}
})

// Open switches the check on or off, in the whole process, until restore is called.
func Open(enabled bool) (restore func()) {
	ReadSetting()
	return open(enabled)
}

func open(enabled bool) (restore func()) {
	changeScopes(func() { scopes = append(scopes, &enabled) })
	return func() { changeScopes(func() { scopes = xslices.Without(scopes, &enabled) }) }
}

func changeScopes(change func()) {
	switching.Lock()
	defer switching.Unlock()
	change()
	memory.Guarding.Store(len(scopes) > 0 && *scopes[len(scopes)-1])
}
